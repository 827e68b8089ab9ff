"""A simulated case from nothing, through the commands alone: how far is the tool from its target?

Each seed is another probe, stylus, phantom and patient. The simulated tip is put exactly on the true target, so the
distance that the guidance shows is the error of the whole chain. Then the probe slips 3 mm, and the case is repeated.

Usage: case_from_nothing.py [SEEDS]
"""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np

from timing import heading, row

LANDMARK = "L4 spinous process"
SCREW = "L4 left"
READINGS = 30


class Lab:
    """The commands, run in one folder against one server."""

    def __init__(self, folder, seed):
        self.folder = folder
        self.seed = ("--seed", str(seed))
        self.server = ()

    @contextmanager
    def started(self, *words):
        command = [sys.executable, "-m", "sonostream", *words, *self.server]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.folder, **pipes) as process:
            try:
                yield process
            finally:
                process.terminate()

    def run(self, *words, may_fail=False):
        with self.started(*words) as process:
            printed, errors = process.communicate()
        if process.returncode and not (may_fail and printed):
            sys.exit(errors)
        return printed

    def calibrate(self, subject, *words):
        with self.started(*words, "--headless", "--json") as process:
            next(line for line in process.stderr if line.startswith("Listening"))
            self.run("simulate", subject, *self.seed, "--speed", "max")
            printed, errors = process.communicate()
        return json.loads(printed)["error_mm"] if printed else sys.exit(errors)

    @contextmanager
    def resting(self, subject, name, arrives_s):
        """Yields the tool's readings from when it has come to rest."""
        with (
            self.started("tools", "--watch", "--json") as tools,
            self.started("simulate", subject, *self.seed, "--name", name, "--hold", "120"),
        ):
            readings = map(json.loads, tools.stdout)
            next(reading for reading in readings if 0 < reading.get("time_s", 0) < arrives_s)
            yield (reading["tools"]["Stylus"] for reading in readings if reading.get("time_s", 0) > arrives_s + 1)

    def sweep_and_check(self, slip_mm):
        self.run("reset")
        self.run("simulate", "spine", *self.seed, "--speed", "max", "--slip-mm", str(slip_mm))
        self.run("register", "lab/bones.seg.nrrd", "--each-bone")
        self.run("plan", "lab/plan.mrk.json")
        self.run("landmarks", "lab/landmarks.mrk.json")
        with self.resting("landmark", LANDMARK, arrives_s=2) as readings:
            next(readings)
            check = json.loads(self.run("check-landmark", LANDMARK, "--json", may_fail=True))
        time.sleep(1)
        return f"{check['error_mm']:.2f}, {'passed' if check['passed'] else 'failed'}"

    def target_errors_mm(self):
        """The tip's distance from the target: of its mean place, and the mean and the worst of single readings."""
        (screw,) = (own for own in json.loads(self.run("plan", "--json"))["screws"] if own["name"] == SCREW)
        with self.resting("screw", SCREW, arrives_s=4) as readings:
            offsets_mm = np.array([next(readings)["in_ct"]["tip_mm"] for _ in range(READINGS)]) - screw["target_mm"]
        distances_mm = np.linalg.norm(offsets_mm, axis=1)
        return np.linalg.norm(offsets_mm.mean(axis=0)), distances_mm.mean(), distances_mm.max()


def case(seed):
    with TemporaryDirectory() as folder:
        lab = Lab(folder, seed)
        lab.run("simulate", "lab", *lab.seed, "-o", "lab")
        with lab.started("serve", "--port", "0") as server:
            lab.server = ("--server", server.stdout.readline().split()[-1])
            lab.calibrate("pivot", "calibrate-pivot")
            if seed % 2:
                probe_mm = lab.calibrate("tip", "calibrate-probe")
            else:
                lab.calibrate("touches", "calibrate-phantom", "--config", "lab/phantom.xml")
                probe_mm = lab.calibrate("wires", "calibrate-probe", "--config", "lab/phantom.xml")
            check = lab.sweep_and_check(slip_mm=0)
            errors_mm = lab.target_errors_mm()
            row(seed, "stylus" if seed % 2 else "wires", probe_mm, check, *errors_mm, lab.sweep_and_check(slip_mm=3))


if __name__ == "__main__":
    heading(
        "Seed",
        "Probe calibrated on",
        "Its held-out error, mm",
        "Landmark, mm",
        "Tip from target, mm",
        "One reading, mean",
        "One reading, worst",
        "Landmark after a slip of 3 mm",
    )
    for number in range(int(sys.argv[1]) if sys.argv[1:] else 6):
        case(number)
