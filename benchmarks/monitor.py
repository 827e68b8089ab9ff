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


def watch(address, seconds, launched_s):
    """Runs in a process of its own, and counts the different frames that the window takes up."""
    from sonostream.clients.monitor.launch import show

    shown, lags_s, memory, first = set(), [], {}, []

    def tick(window):
        now, update = time.time(), window.feed.state.update
        if not first:
            first.extend((now, time.process_time()))
        if update and update.seq not in shown:
            shown.add(update.seq)
            lags_s.append(now - update.time_s)
        elapsed = now - first[0]
        memory.setdefault(int(6 * elapsed / seconds), memory_mb(os.getpid()))
        if elapsed > seconds and window.isVisible():
            share, lags_ms = (time.process_time() - first[1]) / elapsed, 1000 * np.array(lags_s)
            print(f"Opens in {first[0] - launched_s:.1f} s and draws {len(shown) / elapsed:.1f} frames a second")
            print(f"Lag behind the sender: median {np.median(lags_ms):.0f} ms, last {np.median(lags_ms[-30:]):.0f} ms")
            print(f"Share of a core: {share:.2f}. Memory in MB, through the run:", *memory.values(), flush=True)
            window.close()

    show(address, None, tick)


def feed(sender, frames, control, going):
    """Sends at 60 Hz while `going()`. Returns the server's median latency."""
    latencies, start = [], time.monotonic()
    for n, frame in enumerate(to_and_fro(frames, lambda _: time.time())):
        sender.send(frame)
        if n % 30 == 29:
            latencies.append(control.status().details["live"].latency_ms)
            if not going():
                return np.median(latencies)
        time.sleep(max(start + (n + 1) / 60 - time.monotonic(), 0))


def lasting(seconds):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


def main(seconds=600):
    from sonostream.simulators.bone.phantom import BonePhantom
    from sonostream.simulators.bone.probes import SimulatedProbe

    phantom = BonePhantom(probe=SimulatedProbe.linear(64, 48), frames=300, seed=78)
    frames, monitors = list(phantom), []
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
