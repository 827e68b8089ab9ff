"""The time of a fetal query, and the time and accuracy of following a moving head, on simulated volumes."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import time

import numpy as np

from sonostream import detect
from sonostream.engine.fetal.following import Follower
from sonostream.simulators.fetal.scan import simulate_scan

THREE = ("cerebellum", "cisterna_magna", "lateral_ventricles")
FETUSES = 4
VOLUMES = 8


def moving_head(seed):
    """Volumes of 250 x 200 x 150 voxels, between which the head moves by about 2.5 mm and 6 degrees."""
    rng = np.random.default_rng(seed)
    turns_deg = rng.normal(0, 3.5, (VOLUMES, 3)).cumsum(axis=0)
    shifts_mm = rng.normal(0, 1.5, (VOLUMES, 3)).cumsum(axis=0)
    return [
        simulate_scan(seed, 19 + 3 * (seed % FETUSES), side_on=True, turn_deg=turn, shift_mm=shift)
        for turn, shift in zip(turns_deg, shifts_mm, strict=True)
    ]


def timed(function, *arguments):
    """The call's CPU time in milliseconds."""
    start = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - start)


def main():
    query_ms = []
    following_ms = []
    errors_mm = {key: [] for key in THREE}
    with_head = 0
    for seed in range(8000, 8000 + FETUSES):
        scans = moving_head(seed)
        follower = Follower(THREE)
        follower.add_volume(scans[0].volume)
        following_ms += [timed(follower.add_volume, scan.volume) for scan in scans[1:]]
        query_ms += [timed(detect, scan.volume, THREE) for scan in scans]
        followed = follower.best().result.followed
        with_head += followed.with_head
        for value in followed.values:
            true_sizes = [box.size for scan in scans for box in scan.annotation[value.key]]
            errors_mm[value.key].append(min(abs(value.value_mm - size) for size in true_sizes))
    print(f"Three anatomies: median {np.median(query_ms):.0f} ms, slowest {max(query_ms):.0f}")
    print(f"Following them: median {np.median(following_ms):.0f} ms a volume, slowest {max(following_ms):.0f}")
    print(f"The head was held in {with_head} of {FETUSES * VOLUMES} volumes")
    for key, errors in errors_mm.items():
        print(f"{key}: {len(errors)} followed values, off by at most {max(errors, default=np.nan):.2f} mm")


if __name__ == "__main__":
    main()
