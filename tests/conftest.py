import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from sonostream import Config, Pipeline
from sonostream.engine.bone.models import load_model
from sonostream.engine.warmup import warm_up_steps
from sonostream.simulators.bone.files import write_phantom
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.stream.server.settings import Settings
from sonostream.stream.server.sockets import Server

from faulty_disk import FaultyDisk
from wire import Wire

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=20_000)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Servers keep their tokens in the home folder, and the tests' must stay out of the user's."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "USERPROFILE"):
            patch.setenv(name, str(folder))
        yield folder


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
    def start(port=0, config=None, keys=None, **settings):
        settings = Settings(tmp_path / "cases", {"": config or Config()}, **settings)
        with Server(port, keys=keys) as server, ThreadPoolExecutor(1) as thread:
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
def cli(tmp_path):
    """Runs the real command in the test's folder. It must exit as expected, and never with a traceback."""

    def run(*arguments, fails=False):
        environment = {
            k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
        }
        command = [sys.executable, "-m", "sonostream", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8", timeout=280
        )
        assert (done.returncode != 0) == fails, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if fails else done.stdout

    return run


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SONOSTREAM_DATA"):
        pytest.skip("SONOSTREAM_DATA is not set")
    return Path(os.environ["SONOSTREAM_DATA"])


@pytest.fixture
def faulty_disk(monkeypatch):
    return FaultyDisk(monkeypatch)
