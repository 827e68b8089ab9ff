"""Time per frame on one core, beside the yardstick, and the server's throughput, latency and memory.

Run it on Linux, with nothing else running. The frames are simulated, from a seed that nothing was tuned on.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import platform
import time
from tempfile import TemporaryDirectory

import numpy as np
from scipy import ndimage

from sonostream import Pipeline, Sender, Subscriber, open_sweep, read_config
from sonostream.clients.datasets import data_folder
from sonostream.engine.bone.models import load_model
from sonostream.engine.config import Config
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import SimulatedProbe

from servers import memory_mb, serve

PLUS_YARDSTICKS = 12.7  # PLUS's Foroughi filter and linear compounding, at 640 x 480 and 0.5 mm.
ROUNDS = 5


def each_ms(work, items):
    times = []
    for item in items:
        start = time.perf_counter()
        work(item)
        times.append(1000 * (time.perf_counter() - start))
    return times


def per_frame(name, probe, model="default", spacing_mm=0.5):
    phantom = BonePhantom(probe=probe, seed=77)
    frames, config, loaded = list(phantom), Config(phantom.config.transforms, spacing_mm=spacing_mm), load_model(model)
    standard = [np.resize(frames[0].pixels, (480, 640))] * 30
    each_ms(Pipeline(config, loaded).process, frames[:5])
    ours, yardstick = [], []
    for _ in range(ROUNDS):  # Each round grows a new volume. Alternating lets both see the same machine.
        ours += each_ms(Pipeline(config, loaded).process, frames)
        yardstick += each_ms(lambda pixels: ndimage.gaussian_filter(pixels.astype(np.float32), 3), standard)
    median, unit = np.median(ours), np.median(yardstick)
    print(f"| {name} | {median:.2f} | {np.percentile(ours, 99):.1f} | {unit:.2f} | {median / unit:.2f} |", flush=True)
    return median / unit


def through_server(name, config, frames):
    with TemporaryDirectory() as folder:
        server, address = serve(folder, "--port", 0)
        try:
            start = time.perf_counter()
            with Sender(config, address, source="replay") as sender:
                for frame in frames:
                    sender.send(frame)
            rate = len(frames) / (time.perf_counter() - start)
            peak = memory_mb(server.pid, "VmHWM")
            latencies = []
            with Subscriber(address, "live") as subscriber, Sender(config, address) as sender:
                for frame in frames:
                    latencies += each_ms(lambda f: (sender.send(f), subscriber.receive(5)), [frame])
                    time.sleep(max(1 / 60 - latencies[-1] / 1000, 0))
        finally:
            server.kill()
    print(f"| {name} | {rate:.0f} | {np.median(latencies):.1f} | {np.percentile(latencies, 99):.1f} | {peak} |")


def main():
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores\n")
    print("| Map and compounding | Median ms | 99th percentile ms | Yardstick ms | Yardsticks |\n|---|---|---|---|---|")
    standard = SimulatedProbe.linear(64, 48)
    ratio = per_frame("640 x 480, 0.1 mm pixels, 0.5 mm voxels", standard)
    per_frame("The same, `--model classic`", standard, "classic")
    per_frame("The same, `--model paper`", standard, "paper")
    per_frame("The same, 0.25 mm voxels", standard, spacing_mm=0.25)
    per_frame("256 x 256, 40 mm deep", SimulatedProbe.linear(40, 40, (256, 256)))
    per_frame("1920 x 1080, 48 mm deep", SimulatedProbe.linear(64, 48, (1080, 1920)))
    per_frame("640 x 480, curvilinear, 90 mm deep", SimulatedProbe.curvilinear())
    print(f"\nPLUS, converted by the yardstick, takes {PLUS_YARDSTICKS / ratio:.0f} times as long as the first row.\n")
    print("| Through the server | Frames a second | Median latency ms | 99th percentile ms | Peak MB |")
    print("|---|---|---|---|---|")
    phantom = BonePhantom(probe=standard, frames=500, seed=78)
    through_server("640 x 480, simulated", phantom.config, list(phantom))
    if folder := data_folder():
        sweep = open_sweep(folder / "fibula/sweep.igs.mha")
        through_server("Fibula, real", read_config(folder / "fibula/config.xml"), list(sweep))


if __name__ == "__main__":
    main()
