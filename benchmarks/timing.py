"""What the benchmarks share: clocks, the yardstick, commands in processes of their own, and sweeps."""

import itertools
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

COMMAND = [sys.executable, "-m", "sonostream"]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.


def each_ms(work, items):
    """The milliseconds that the work takes on each item."""
    times = []
    for item in items:
        start = time.perf_counter()
        work(item)
        times.append(1000 * (time.perf_counter() - start))
    return times


def yardstick_ms(count=20):
    """Times of one fixed Gaussian blur. Dividing by them makes figures from different machines comparable."""
    from scipy import ndimage

    pixels = np.random.default_rng(0).integers(0, 255, (480, 640), np.uint8)
    return each_ms(lambda frame: ndimage.gaussian_filter(frame.astype(np.float32), 3), [pixels] * count)


def heading(*names):
    """Print the head of a Markdown table."""
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|", flush=True)


def row(*cells):
    """Print a row of that table."""
    print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def timed(folder, *arguments, fails=False, before=()):
    """A command's seconds and peak MB. GNU time measures it, since a child of this process would inherit its peak."""
    command = ["/usr/bin/time", "-f", "%M", *before, *COMMAND, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert bool(done.returncode) == fails, done.stderr
    return time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024 // 10**6


def free_port():
    """A loopback port that nothing is using."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def serve(folder, *options, environment=None):
    """Start a server in the folder. Returns its process and its address, once it is ready."""
    process = subprocess.Popen(
        [*COMMAND, "serve", *map(str, options)],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    return process, process.stdout.readline().split()[-1]


@contextmanager
def serving(*options, environment=None):
    """Yields a server's process and its address."""
    with TemporaryDirectory() as folder:
        process, address = serve(folder, "--port", 0, *options, environment=environment)
        with process:
            try:
                yield process, address
            finally:
                process.kill()


def memory_mb(pid, field="VmRSS"):
    """A process's resident memory, or with `VmHWM` its peak."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 // 10**6


def volume_of(frames, config):
    from sonostream import Pipeline

    pipeline = Pipeline(config)
    for frame in frames:
        pipeline.process(frame)
    return pipeline.volume.snapshot()


def to_and_fro(frames, time_s=lambda n: n / 30):
    """The frames forwards and backwards for ever, with the nth stamped `time_s(n)`."""
    return (replace(frame, time_s=time_s(n)) for n, frame in enumerate(itertools.cycle(frames + frames[-2:0:-1])))


class RealSweep(NamedTuple):
    """What stands in for a phantom, where the frames are real."""

    config: object


@cache
def real_or_simulated():
    """The real fibula's 500 frames, resampled to 640 x 480, or without the public data `simulated()`."""
    from PIL import Image

    from sonostream import Config, open_sweep, read_config
    from sonostream.clients.datasets import data_folder

    folder = data_folder()
    if folder is None:
        print("\nSONOSTREAM_DATA is not set, so the rows that say real are simulated.")
        return simulated()
    frames = list(open_sweep(folder / "fibula/sweep.igs.mha"))
    scales = np.array(frames[0].pixels.shape[::-1]) / (640, 480)
    to_stored_px = np.diag([*scales, 1, 1])
    to_stored_px[:2, 3] = scales / 2 - 0.5
    calibration = read_config(folder / "fibula/config.xml").transforms["ImageToProbe"] @ to_stored_px
    resized = [replace(frame, pixels=np.array(Image.fromarray(frame.pixels).resize((640, 480)))) for frame in frames]
    return RealSweep(Config({"ImageToProbe": calibration.tolist()})), resized


@cache
def simulated(shape=(480, 640), fan=False):
    """A freehand sweep of 240 frames, which no model or setting was fitted to. Returns the phantom and its frames."""
    from sonostream.simulators.bone.phantom import BonePhantom
    from sonostream.simulators.bone.probes import SimulatedProbe

    linear = SimulatedProbe.linear(*((40, 40) if shape[0] == shape[1] else (64, 48)), shape)
    phantom = BonePhantom(probe=SimulatedProbe.curvilinear() if fan else linear, seed=77)
    return phantom, list(phantom)
