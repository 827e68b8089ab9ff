"""What it costs to keep a case on the disk, and to bring one back. Run it on Linux, with nothing else running.

Usage: case_on_disk.py [latency] [resume] [apart] [air]. The first and the third use real frames from SONOSTREAM_DATA.
"""

import itertools
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from speed_server import FRAMES, at_60_hz, measured, subscribe

from sonostream import Control, Frame, Sender, open_sweep, read_config, read_mesh
from sonostream.simulators.bone.phantom import rigid

from timing import heading, memory_mb, row, serve, serving, simulated, timed

# The product has no such option, so the comparison takes a server whose saves never come due.
NEVER_SAVING = "from sonostream.stream.storage import saver; saver.INTERVAL_S = 1e9"


def fibula():
    folder = Path(os.environ["SONOSTREAM_DATA"], "fibula")
    return read_config(folder / "config.xml"), list(open_sweep(folder / "sweep.igs.mha"))


def moved(frames, shift_mm):
    shift = rigid((0, 0, 0), shift_mm)
    return [
        replace(frame, transforms={name: shift @ pose for name, pose in frame.transforms.items()}) for frame in frames
    ]


def latency():
    from sonostream.stream import outbox, sender

    outbox.MAX_BYTES = sender.MAX_BYTES = 1 << 40  # Or a sender would ask the server that never saves to save.
    config, frames = fibula()
    heading("Real frames at 60 Hz", "Median ms", "99th percentile ms", "Arrived and compounded", "Server's peak MB")
    with TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(NEVER_SAVING)
        search_path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        never_saving = os.environ | {"PYTHONPATH": search_path}
        trials = (
            ("Not saving", (), never_saving),
            ("Saving", (), None),
            ("Recording too", ("--record", "cases"), None),
        )
        for name, options, environment in trials * 3:
            with serving(*options, environment=environment) as (server, address), Sender(config, address) as scanner:  # noqa: SIM117
                with measured(name, subscribe, address, FRAMES, server):
                    for frame in at_60_hz(frames):
                        scanner.send(frame)


def resume():
    phantom, frames = simulated()
    heading("Resuming", "Volume MB", "Seconds to ready", "Of which a plain start")
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        server, address = serve(folder, "--port", 0)
        plain_s = time.perf_counter() - start
        with Control(address) as control:
            for number in itertools.count():
                with Sender(phantom.config, address, source="replay") as scanner:
                    for frame in moved(frames, (80 * (number % 5), 80 * (number // 5), 0)):
                        scanner.send(frame)
                if (volume_bytes := control.status().details["replay"].volume_bytes) >= 1e9:
                    break
        for _ in range(3):
            server.kill()
            server.wait()
            start = time.perf_counter()
            server, address = serve(folder, "--port", 0, "--resume")
            row("After a kill", volume_bytes // 10**6, time.perf_counter() - start, plain_s)
            with Control(address) as control:
                assert control.status().details["replay"].volume_bytes == volume_bytes
        server.kill()


def apart():
    config, frames = fibula()
    ct = Path(os.environ["SONOSTREAM_DATA"], "fibula", "Fibula.stl").absolute()
    heading("A fibula, and half of it again a metre away", "Seconds", "Peak MB")
    for name, shift_mm in (("along an axis", (1000, 0, 0)), ("diagonally", (577, 577, 577))):
        with serving() as (server, address), TemporaryDirectory() as folder:
            with Sender(config, address, source="replay") as scanner:
                for frame in frames + moved(frames[:250], shift_mm):
                    scanner.send(frame)
            row(f"save --surface, {name}", *timed(folder, "save", "v.nrrd", "--surface", "v.stl", "--server", address))
            assert np.ptp(read_mesh(Path(folder, "v.stl")).vertices, axis=0).max() > 550
            row("register the volume's file", *timed(folder, "register", "v.nrrd", ct))
            row("register the surface's file", *timed(folder, "register", "v.stl", ct))
            seconds, _ = timed(folder, "register", ct, "--server", address)
            workers = subprocess.check_output(["pgrep", "-P", str(server.pid)], text=True).split()
            row("register live: the worker", seconds, max(memory_mb(pid, "VmHWM") for pid in workers))
            seconds, _ = timed(folder, "case", "--server", address)
            row("a new case: the server", seconds, memory_mb(server.pid, "VmHWM"))


def air():
    """Ten minutes at 30 Hz of a simulated probe that rings in air while it is waved about."""
    rng = np.random.default_rng(0)
    depth_px = np.arange(480)[:, None]
    ring_down = 180 * np.exp(-depth_px / 35) * (0.55 + 0.45 * np.cos(depth_px / 2.5))
    pictures = [np.clip(ring_down + rng.normal(5, 2, (480, 640)), 0, 255).astype(np.uint8) for _ in range(101)]
    heading("A tracked probe in air", "Volume MB", "Growth of the server's MB", "Its folder's MB", "Fates")
    with TemporaryDirectory() as folder:
        server, address = serve(folder, "--port", 0)
        with Sender(server=address, source="replay") as scanner, Control(address) as control:
            for number in range(18_000):
                time_s = number / 30
                pose = rigid(
                    40 * np.sin(time_s * np.array([0.31, 0.47, 0.23])),
                    300 * np.sin(time_s * np.array([0.2, 0.13, 0.17])),
                )
                scanner.send(
                    Frame(pictures[number % 101], {"ImageToReference": pose @ np.diag([0.1, 0.1, 1, 1])}, time_s)
                )
                if number == 300:
                    before_mb = memory_mb(server.pid)
            scanner.flush()
            volume_mb = control.status().details["replay"].volume_bytes / 1e6
        folder_mb = sum(path.stat().st_size for path in Path(folder).rglob("*")) / 1e6
        row("18,000 frames", volume_mb, memory_mb(server.pid) - before_mb, folder_mb, dict(scanner.fates))
        server.kill()


if __name__ == "__main__":
    parts = {"latency": latency, "resume": resume, "apart": apart, "air": air}
    for part in sys.argv[1:] or parts:
        parts[part]()
