PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)-lowest
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
LOWEST_TESTS := tests/released tests/sweeps tests/volumes tests/test_docs.py tests/monitor/test_monitor.py

# The benchmarks save their inputs as the tests do.
bench accuracy: export PYTHONPATH = tests

# Each test process has one core, on which more threads would only spin.
test test-lowest fuzz: export OPENBLAS_NUM_THREADS = 1
test test-lowest fuzz: export OMP_NUM_THREADS = 1
# Otherwise every process that a test starts would compile the whole source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-lowest lint bench bench-monitor accuracy soak fuzz

demo: $(VENV)/product
	$(BIN)/sonostream demo

docs: $(VENV)/product
	$(BIN)/python docs/make_reference.py

test: $(VENV)/installed
	$(BIN)/python $(PYTEST)

# The oldest versions that pyproject.toml allows, with the tests that lean most on libraries.
# Each version of numba would discard the other's cache, so this one has its own.
test-lowest: export NUMBA_CACHE_DIR = $(abspath $(LOWEST))/numba-cache
test-lowest: $(VENV)/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --only-binary :all: -r pyproject.toml
	$(BIN)/uv pip install --quiet --python $(LOWEST) --editable . hypothesis onnx pyigtl pytest "pytest-xdist>=3.8"
	$(LOWEST)/bin/python $(PYTEST) -m "not parser" $(LOWEST_TESTS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/case_on_disk.py
	$(BIN)/python benchmarks/damaged_sweeps.py
	$(BIN)/python benchmarks/ct_files.py
	$(BIN)/python benchmarks/navigation.py speed

bench-monitor: $(VENV)/installed
	$(BIN)/python benchmarks/monitor.py

accuracy: $(VENV)/installed
	$(BIN)/python benchmarks/bone_accuracy.py
	$(BIN)/python benchmarks/recordings.py
	$(BIN)/python benchmarks/pose_faults.py
	$(BIN)/python benchmarks/picture_faults.py
	$(BIN)/python benchmarks/volume_probes.py
	$(BIN)/python benchmarks/calibration_accuracy.py
	$(BIN)/python benchmarks/case_from_nothing.py
	$(BIN)/python benchmarks/registration_accuracy.py
	$(BIN)/python benchmarks/navigation.py accuracy
	$(BIN)/python benchmarks/bone_side.py
	$(BIN)/python benchmarks/fetal_accuracy.py
	$(BIN)/python benchmarks/fetal_planes.py
	$(BIN)/python benchmarks/fetal_look.py
	$(BIN)/python benchmarks/fetal_following.py
	$(BIN)/sonostream evaluate fetal --seed 1000 --count 100

soak: $(VENV)/installed
	$(BIN)/python benchmarks/soak.py

# pytest would keep every log record, and through a rejected message's error, that case's whole server.
fuzz: $(VENV)/installed
	$(BIN)/python -m pytest -p no:logging --hypothesis-profile long -m parser

$(VENV)/installed: $(VENV)/product
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(VENV)/product: pyproject.toml
	$(PYTHON) -c "import sys; sys.exit('Sonostream needs Python 3.11 or later. Try: make PYTHON=python3.11' if sys.version_info < (3, 11) else 0)"
	$(PYTHON) -m venv $(VENV)
	@echo "Installing Sonostream and its libraries into $(VENV). This takes a minute or two."
	$(BIN)/python -m pip install --editable .
	touch $@
