"""Every feature's speed through every interface, beside the peers and the yardstick.

Usage: speed.py [frames] [server] [commands] [jobs]. Run it on Linux, with nothing else running.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import platform
import sys
from importlib import import_module

import numpy as np

from timing import yardstick_ms

if __name__ == "__main__":
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores")
    for part in sys.argv[1:] or ("frames", "server", "commands", "jobs"):
        import_module(f"speed_{part}").main()
        print(f"\nThe yardstick now takes {np.median(yardstick_ms(50)):.2f} ms.")
