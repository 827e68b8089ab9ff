"""What the benchmarks share: a server in its own process, its memory, and an endless sweep."""

import itertools
import subprocess
import sys
from dataclasses import replace
from pathlib import Path


def serve(folder, *options):
    command = [sys.executable, "-m", "sonostream", "serve", *map(str, options)]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    return process, process.stdout.readline().split()[-1]


def memory_mb(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 // 10**6


def to_and_fro(frames, time_s=lambda n: n / 30):
    return (replace(frame, time_s=time_s(n)) for n, frame in enumerate(itertools.cycle(frames + frames[-2:0:-1])))
