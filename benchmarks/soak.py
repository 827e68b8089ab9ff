"""A four-hour case as fast as the server can take it, and then kills at random moments.

Usage: soak.py [FRAMES [KILLS]]. It reads memory from /proc, so it runs on Linux. It fails if a frame is lost.
"""

import itertools
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sonostream import Control, Frame, Sender, Subscriber, open_sweep
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.faults import FAULTS, with_faults

from timing import COMMAND, free_port, heading, memory_mb, row, serve, to_and_fro

FRAMES_PER_SENDER = 2500
FOUR_HOURS = 4 * 3600 * 30


def with_stylus(frames, tip_mm):
    """The frames, each with the pose of a stylus that circles about a point."""
    for frame in frames:
        pose = np.eye(4)
        pose[:3, 3] = tip_mm + 5 * np.array([np.sin(frame.time_s), np.cos(frame.time_s), 0])
        yield replace(frame, transforms={**frame.transforms, "StylusTipToReference": pose})


@contextmanager
def monitoring(address):
    """Yields the process of a monitor, which draws with no display."""
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    with subprocess.Popen([*COMMAND, "monitor", "--server", address], env=environment) as monitor:
        try:
            yield monitor
        finally:
            monitor.kill()


def send_some(events, count, sender, control):
    """Send this many frames, and the damaged messages among them."""
    while count:
        event = next(events)
        if isinstance(event, Frame):
            sender.send(event)
            count -= 1
        else:
            control.connection.try_send(event)
            control.connection.receive(5)


def endure(folder, phantom, frames, total):
    """One long case with faults, a CT, a stylus, a monitor and a subscriber that never reads."""
    server, address = serve(folder, "--port", 0)
    tracked = with_stylus(to_and_fro(frames), phantom.mesh.vertices.mean(axis=0))
    events = iter(with_faults(tracked, FAULTS.keys() - {"lag"}))
    fates = Counter()
    memory = []
    try:
        with Subscriber(address, frames=True), Control(address) as control, monitoring(address) as monitor:
            for first in range(0, total, FRAMES_PER_SENDER):
                with Sender(phantom.config, address, source="replay") as sender:
                    send_some(events, min(FRAMES_PER_SENDER, total - first), sender, control)
                if not first:
                    control.load_ct(from_mesh(phantom.mesh))
                fates += sender.fates
                workers_mb = sum(map(memory_mb, children(server.pid)))
                memory.append((fates.total(), memory_mb(server.pid), workers_mb, memory_mb(monitor.pid)))
            status = control.status()
    finally:
        server.kill()
    print(f"{total} frames from {len(memory)} senders: {dict(fates)}")
    print(f"{status.rejected_messages} damaged messages were rejected. The registration: {status.registration}")
    heading("Frames", "Server MB", "Its workers MB", "Monitor MB")
    for reading in [*memory[:: max(len(memory) // 10, 1)], memory[-1]]:
        row(*reading)
    counts = status.probes["replay"]
    assert counts.received == total
    assert Counter(counts.skipped, compounded=counts.compounded) == fates


def children(pid):
    """The processes that any thread of this one has started."""
    return [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]


def survive(folder, config, frames, kills):
    options = ("--port", free_port(), "--record", "cases")
    server, address = serve(folder, *options)
    rng = np.random.default_rng(0)
    restarts_s = []

    def kill_and_resume():
        nonlocal server
        for _ in range(kills):
            time.sleep(rng.uniform(0.3, 2))
            server.kill()
            server.wait()
            start = time.perf_counter()
            server, _ = serve(folder, *options, "--resume")
            restarts_s.append(time.perf_counter() - start)

    try:
        with Sender(config, address, source="replay", timeout_s=120) as sender:
            (killer := threading.Thread(target=kill_and_resume)).start()
            sent = sum(
                1 for _ in map(sender.send, itertools.takewhile(lambda _: killer.is_alive(), to_and_fro(frames)))
            )
        with Control(address) as control:
            counts = control.status().probes["replay"]
    finally:
        server.kill()
    (recording,) = Path(folder, "cases").rglob("*.mcap")
    recorded = len(open_sweep(recording))
    print(
        f"{kills} kills: {sent} frames sent, {sender.fates.total()} acknowledged, "
        f"{counts.compounded} compounded, {recorded} recorded"
    )
    print(f"From restart to ready: median {np.median(restarts_s):.1f} s, worst {max(restarts_s):.1f} s")
    assert sent == sender.fates["compounded"] == counts.compounded == counts.received == recorded
    return recording


def replay_memory(folder, recording):
    """The peak of `reconstruct` on the recording's first seconds, and on all of it."""
    report = (
        "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
    )
    program = [sys.executable, "-c", f"{report}; from sonostream.clients.cli.main import main; main()"]
    for until in (("--until", "9"), ()):
        command = [*program, "reconstruct", recording, "-o", "v.nrrd", *until]
        words = subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL, text=True).split()
        print(f"Reconstructing {words[0]} recorded frames peaks at {int(words[-1]) * 1024 // 10**6} MB")


def main(total=FOUR_HOURS, kills=20):
    phantom = BonePhantom(probe=SimulatedProbe.linear(60, 48, (240, 320)), frames=200, seed=9)
    frames = list(phantom)
    with TemporaryDirectory() as folder:
        endure(folder, phantom, frames, total)
        if kills:
            replay_memory(folder, survive(folder, phantom.config, frames, kills))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
