import functools
import gc
import io
import locale
import logging
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from in_process import InThisProcess

from sonostream import Config, Control, Pipeline, Sender
from sonostream.clients.batch import workers
from sonostream.clients.cli.main import main
from sonostream.engine.bone.models import load_model
from sonostream.engine.warmup import warm_up_steps
from sonostream.simulators.bone.files import write_phantom
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.stream import connection
from sonostream.stream.server.settings import Settings
from sonostream.stream.server.sockets import Server

from faulty_disk import FaultyDisk
from scenes import PATIENCE_S, free_port
from wire import Wire

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=20_000)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever modules are loaded, so examples would depend on the tests before.
providers._get_local_constants = providers.Constants

DISPLAYS = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
# While one process compiles the pipeline's kernels for the first of these files, another has the rest, which need none.
FIRST_FILES = ("test_bone_cues.py", "test_calibration_methods.py", "test_dicom_volumes.py", "test_self_checks.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in FIRST_FILES)


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """The tests' own home folder, where servers keep their tokens. They use none of the user's keys or servers."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "USERPROFILE"):
            patch.setenv(name, str(folder))
        for name in ("SONOSTREAM_KEY", "SONOSTREAM_TOKEN"):
            patch.delenv(name, raising=False)
        patch.setattr(connection, "DEFAULT_PORT", free_port())
        yield folder


@pytest.fixture(scope="session", autouse=True)
def patient_clients():
    """Clients wait for a server that a busy machine holds up. Those of daemon threads try again by themselves."""
    request = Control.request
    wait = Sender._wait

    @functools.wraps(request)
    def patient_request(*arguments, patience_s=0):
        if not threading.current_thread().daemon:
            patience_s = max(patience_s, PATIENCE_S)
        return request(*arguments, patience_s=patience_s)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Control, "request", patient_request)
        patch.setattr(Sender, "_wait", lambda sender, patience_s: wait(sender, max(patience_s, PATIENCE_S)))
        yield


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """Hides what earlier files have loaded from the collector. Walking it would stall every thread for a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def no_earlier_corrections(home):
    """A correction follows its scan anywhere, and many files measure the same fetus."""
    shutil.rmtree(home / ".sonostream" / "corrections", ignore_errors=True)


@pytest.fixture(autouse=True)
def same_locale():
    """SimpleITK's DICOM writer leaves the process in the C locale, in which later tests would read text as ASCII."""
    before = locale.setlocale(locale.LC_CTYPE)
    yield
    locale.setlocale(locale.LC_CTYPE, before)


@pytest.fixture(scope="session")
def model():
    loaded = load_model()
    for step in warm_up_steps(loaded):
        step()
    return loaded


@pytest.fixture(scope="session")
def phantom():
    return BonePhantom(probe=SimulatedProbe.linear(60, 48, (240, 320)), frames=150, seed=3)


@pytest.fixture(scope="session")
def frames(phantom):
    return list(phantom)


@pytest.fixture(scope="session")
def reconstructed(phantom, frames, model):
    pipeline = Pipeline(phantom.config, model)
    for frame in frames:
        pipeline.process(frame)
    return pipeline


@pytest.fixture(scope="session")
def recording(phantom, tmp_path_factory):
    """The paths of the phantom's sweep, configuration, labels and bone."""
    return write_phantom(tmp_path_factory.mktemp("recording") / "sweep.igs.mha", phantom)


@pytest.fixture
def serving(model, tmp_path):
    @contextmanager
    def start(port=None, config=None, keys=None, **settings):
        settings = Settings(tmp_path / "cases", {"": config or Config()}, **settings)
        with Server(port or free_port(), keys=keys) as server, ThreadPoolExecutor(1) as thread:
            ready = threading.Event()
            running = thread.submit(server.run, model, settings, ready.set)
            running.add_done_callback(lambda _: ready.set())
            ready.wait()
            if running.done():
                running.result()
            try:
                yield server
            finally:
                server.stop()
            running.result()

    return start


@pytest.fixture
def wire(model, tmp_path):
    """A hub without sockets, to which the sender `s` has said hello for the probe `p`."""
    with Wire(model, tmp_path / "cases") as hub:
        yield hub


@pytest.fixture
def address(serving):
    with serving() as server:
        yield server.address


@pytest.fixture
def launch(model, tmp_path):
    """Starts a command in the test's folder. Returns its process and the last word of its first line."""
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "sonostream", *map(str, arguments)]
            process = subprocess.Popen(
                command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8"
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            words = process.stdout.readline().split()
            assert words, process.stderr.read()
            return process, words[-1]

        yield start


@pytest.fixture
def program(tmp_path):
    """Runs a command as a process, in the test's folder. It must exit as expected, and never with a traceback.

    Returns its output or, if it is to fail, its errors.
    """

    def run(*arguments, fails=False):
        environment = {name: value for name, value in os.environ.items() if name not in DISPLAYS}
        command = [sys.executable, "-m", "sonostream", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8", timeout=600
        )
        assert (done.returncode != 0) == fails, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if fails else done.stdout

    return run


@pytest.fixture
def batches_here(monkeypatch):
    """Has the commands in this process run their batches in it too."""
    monkeypatch.setattr(workers, "LocalWorkers", lambda capacity: InThisProcess())


@pytest.fixture
def cli(tmp_path, batches_here):
    """As `program`, but in this process, which saves a second or two. It is not for commands that handle signals."""

    def run(*arguments, fails=False):
        output = io.StringIO()
        errors = io.StringIO()
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(errors):
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["sonostream", *map(str, arguments)])
            patch.setattr(logging.getLogger("sonostream"), "handlers", [logging.StreamHandler(errors)])
            for name in (*DISPLAYS, "SONOSTREAM_KEY"):  # Commands set these too.
                patch.setenv(name, "")
            with pytest.raises(SystemExit) as ending:
                main()
        if isinstance(ending.value.code, str):
            print(ending.value.code, file=errors)
        assert bool(ending.value.code) == fails, errors.getvalue()
        assert "Traceback" not in errors.getvalue()
        return errors.getvalue() if fails else output.getvalue()

    return run


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SONOSTREAM_DATA"):
        pytest.skip("SONOSTREAM_DATA is not set")
    return Path(os.environ["SONOSTREAM_DATA"])


@pytest.fixture
def faulty_disk(monkeypatch):
    return FaultyDisk(monkeypatch)
