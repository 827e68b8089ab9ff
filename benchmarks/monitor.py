"""The monitor's drawing rate, lag, processor share and memory on a 60 Hz feed, and what monitors cost the server.

Usage: monitor.py [SECONDS]. Run it on Linux with a display, such as xvfb-run's, and nothing else running.
"""

import os
import signal
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np

from sonostream import Control, Sender

from timing import memory_mb, serve, to_and_fro


def watch(address, seconds, launched_at):
    """Open a monitor in this process, and report on the different frames that it takes up."""
    from sonostream.clients.monitor.launch import show

    lags_ms = {}  # By the frame's number.
    memory_by_sixth = {}
    opened_at = cpu_at_opening_s = None

    def tick(window):
        nonlocal opened_at, cpu_at_opening_s
        now = time.time()
        if opened_at is None:
            opened_at = now
            cpu_at_opening_s = time.process_time()
        if update := window.feed.state.update:
            lags_ms.setdefault(update.seq, 1000 * (now - update.time_s))
        elapsed_s = now - opened_at
        memory_by_sixth.setdefault(int(6 * elapsed_s / seconds), memory_mb(os.getpid()))
        if elapsed_s > seconds and window.isVisible():
            share = (time.process_time() - cpu_at_opening_s) / elapsed_s
            lags = list(lags_ms.values())
            print(f"Opens in {opened_at - launched_at:.1f} s and draws {len(lags) / elapsed_s:.1f} frames a second")
            print(f"Lag behind the sender: median {np.median(lags):.0f} ms, last {np.median(lags[-30:]):.0f} ms")
            print(f"Share of a core: {share:.2f}. MB through the run:", *memory_by_sixth.values(), flush=True)
            window.close()

    show(address, None, on_tick=tick)


def feed(sender, frames, control, going):
    """Sends at 60 Hz while `going()`. Returns the server's median latency."""
    latencies = []
    start = time.monotonic()
    for n, frame in enumerate(to_and_fro(frames, lambda _: time.time())):
        sender.send(frame)
        if n % 30 == 29:
            latencies.append(control.status().details["live"].latency_ms)
            if not going():
                return np.median(latencies)
        time.sleep(max(start + (n + 1) / 60 - time.monotonic(), 0))


def lasting(seconds):
    """A function that is true for this long."""
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


def main(seconds=600):
    from sonostream.simulators.bone.phantom import BonePhantom
    from sonostream.simulators.bone.probes import SimulatedProbe

    phantom = BonePhantom(probe=SimulatedProbe.linear(64, 48), frames=300, seed=78)
    frames = list(phantom)
    monitors = []
    with TemporaryDirectory() as folder:
        server, address = serve(folder, "--port", 0)
        try:
            with Sender(phantom.config, address) as sender, Control(address) as control:
                alone_ms = feed(sender, frames, control, lasting(10))
                command = [sys.executable, "-m", "sonostream", "monitor", "--server", address]
                monitors = [subprocess.Popen(command) for _ in range(5)]
                feed(sender, frames, control, lasting(12))
                monitors[0].send_signal(signal.SIGSTOP)
                watched_ms = feed(sender, frames, control, lasting(10))
                print(f"Server latency: {alone_ms:.1f} ms alone, {watched_ms:.1f} ms with five monitors, one frozen")
                print("Skipped frames:", control.status().probes["live"].skipped, flush=True)
                for monitor in monitors:
                    monitor.kill()
                monitors = [subprocess.Popen([sys.executable, __file__, str(seconds), address, str(time.time())])]
                feed(sender, frames, control, lambda: monitors[0].poll() is None)
        finally:
            for process in (server, *monitors):
                process.kill()


if __name__ == "__main__":
    if len(sys.argv) == 4:
        watch(sys.argv[2], int(sys.argv[1]), float(sys.argv[3]))
    else:
        main(*map(int, sys.argv[1:]))
