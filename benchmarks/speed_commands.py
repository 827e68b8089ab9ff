"""The command line: how soon it starts, a frame's cost from each kind of file, and batches."""

import itertools
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sonostream import SequenceWriter
from sonostream.stream.formats.configurations.config_file import write_config

from exports import cine, pose_rows, write_pictures, write_table, write_video
from timing import heading, memory_mb, real_or_simulated, row, serving, timed, to_and_fro

ONE_CORE = ("taskset", "--cpu-list", "0")


def report_start(home):
    """How soon the command line and a server are ready."""
    heading("Start", "Seconds", "Peak MB")
    row("`--help`", *min(timed(home, "--help") for _ in range(5)))
    cold = os.environ | {"NUMBA_CACHE_DIR": str(home / "cache")}
    for name in ("Server ready, the first time ever", "Server ready, warm"):
        start = time.perf_counter()
        with serving(environment=cold) as (server, address):
            row(name, time.perf_counter() - start, memory_mb(server.pid, "VmHWM"))
            status = min(timed(home, "status", "--server", address) for _ in range(5))
    row("`status`", *status)


def write_sequence(path, frames, compress=False):
    """Save the frames as a PLUS sequence, and return its path."""
    with SequenceWriter(path, compress) as writer:
        for frame in frames:
            writer.write(frame)
    return path


def saved_as(kind, frames, path):
    """Save the frames in one kind of file. Returns the arguments that name them to a command."""
    if kind in ("uncompressed", "compressed"):
        return [write_sequence(path.with_suffix(".mha"), frames, compress=kind == "compressed")]
    images = [frame.pixels for frame in frames]
    if kind == "DICOM":
        path = path.with_suffix(".dcm")
        cine(images).save_as(path, enforce_file_format=True)
    elif kind == "PNG":
        path = write_pictures(path, images)
    else:
        path = write_video(path.with_suffix(".mp4"), images, preset="veryfast")
    poses = pose_rows([frame.transforms["ProbeToReference"] for frame in frames], "quaternion")
    return [path, "--poses", write_table(path.with_suffix(".csv"), *poses)]


def report_frames(home, frames):
    """The cost of a frame from each kind of file, from the difference between a short sweep and a long one."""
    further = ("Each further frame, ms", "The same on every core")
    heading("Real frames, on one core", "100 frames, s", "Many frames", *further, "Peak MB: 100, many")
    with serving() as (_, address):
        for kind, count, commands in (
            ("uncompressed", 4000, ("reconstruct", "bone", "replay")),
            *((kind, 2000, ["reconstruct"]) for kind in ("compressed", "PNG", "DICOM", "MP4")),
        ):
            with TemporaryDirectory(dir=home) as folder:
                sweeps = [
                    saved_as(kind, list(itertools.islice(to_and_fro(frames), n)), Path(folder, str(n)))
                    for n in (100, count)
                ]
                for command in commands:
                    ending = ("--speed", "max", "--server", address) if command == "replay" else ("-o", "out.mha")
                    few, many = ((command, *sweep, "--config", home / "c.toml", *ending) for sweep in sweeps)
                    few_s, few_mb = min(timed(folder, *few, before=ONE_CORE) for _ in range(3))
                    many_s, many_mb = timed(folder, *many, before=ONE_CORE)
                    unbound_s, _ = timed(folder, *many)
                    each_ms = [1000 * (seconds - few_s) / (count - 100) for seconds in (many_s, unbound_s)]
                    row(f"`{command}`, {kind}", few_s, f"{count:,}", *each_ms, f"{few_mb}, {many_mb}")


def report_batch(home, frames):
    """A batch on one core and on two, and run again."""
    sweep = write_sequence(home / "sweep.mha", frames)
    names = [f"sweep{n}.mha" for n in range(50)]
    for name in names[3:]:
        (home / name).symlink_to(sweep)
    for name in names[:3]:
        (home / name).write_text("broken")
    heading("`reconstruct` of 240-frame sweeps", "Seconds", "Largest process, MB")

    def run(some, jobs, *more):
        options = ("--config", "c.toml", "-o", f"out-{len(some)}-{jobs}", "--jobs", jobs, *more)
        return timed(home, "reconstruct", *some, *options, fails=True)

    rounds = np.array([[run(names, jobs, "--redo") for jobs in (1, 2)] for _ in range(3)])
    one, two = np.median(rounds, axis=0)
    row("50, three of them broken, on one core", *one)
    row("The same on two cores", *two)
    row("The same again, with nothing to repeat", *run(names, 2))
    row("10 on two cores", *run(names[:10], 2))
    print("\nTwo cores against one, in each round:", *(rounds[:, 0, 0] / rounds[:, 1, 0]).round(2))


def main():
    phantom, frames = real_or_simulated()
    with TemporaryDirectory() as folder:
        home = Path(folder)
        write_config(home / "c.toml", phantom.config)
        report_start(home)
        report_frames(home, frames)
        report_batch(home, frames[:240])
