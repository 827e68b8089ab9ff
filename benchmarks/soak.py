"""A long run on loopback: injected faults, a stalled monitor, reconnecting senders, and kills at random moments.

Usage: soak.py [FRAMES [KILLS]]. It reads memory from /proc, so it runs on Linux. It fails if a frame is lost.
"""

import itertools
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sonostream import Control, Frame, Sender, Subscriber, open_sweep
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.faults import FAULTS, with_faults

from timing import free_port, memory_mb, serve, to_and_fro

FRAMES_PER_SENDER = 2500


def endure(folder, config, frames, total):
    server, address = serve(folder, "--port", 0)
    events, sent, fates, memory = with_faults(to_and_fro(frames), FAULTS.keys() - {"lag"}), 0, Counter(), []
    try:
        with Subscriber(address, frames=True), Control(address) as control:
            while sent < total:
                with Sender(config, address, source="replay") as sender:
                    for event in events:
                        if not isinstance(event, Frame):
                            control.connection.try_send(event)
                            control.connection.receive(5)
                            continue
                        sender.send(event)
                        sent += 1
                        if sent % FRAMES_PER_SENDER == 0 or sent == total:
                            break
                fates += sender.fates
                memory.append((memory_mb(server.pid), control.status().details["replay"].volume_bytes // 10**6))
            status = control.status()
    finally:
        server.kill()
    counts = status.probes["replay"]
    print(
        f"{sent} frames from {len(memory)} senders: {dict(fates)}; {status.rejected_messages} damaged messages rejected"
    )
    print("The server's and its volume's MB, through the run:", *memory[:: max(len(memory) // 8, 1)], memory[-1])
    assert counts.received == sent and Counter(counts.skipped, compounded=counts.compounded) == fates


def survive(folder, config, frames, kills):
    options = ("--port", free_port(), "--record", "cases")
    (server, address), rng, restarts_s = serve(folder, *options), np.random.default_rng(0), []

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


def main(total=100_000, kills=20):
    phantom = BonePhantom(probe=SimulatedProbe.linear(60, 48, (240, 320)), frames=200, seed=9)
    frames = list(phantom)
    with TemporaryDirectory() as folder:
        endure(folder, phantom.config, frames, total)
        replay_memory(folder, survive(folder, phantom.config, frames, kills))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
