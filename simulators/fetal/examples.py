"""Simulated volumes for training: lifelike heads, wildly varied ones, and volumes with no head."""

import numpy as np

from sonostream.engine.fetal.boxes import Annotation
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.training.examples import Example
from sonostream.engine.volume.dense import Volume
from sonostream.simulators.fetal.canvas import coarse_noise
from sonostream.simulators.fetal.head import MAY_BE_ABSENT
from sonostream.simulators.fetal.scan import simulate_scan

FIRST_SEED = 1_000_000  # Lower seeds are never trained on.
_ABSENT_SHARE = 0.06  # For each anatomy.
_CROWDED_SHARE = 0.12  # Of wild heads, on top of that.
_STRIPPED_SHARE = 0.35  # Of wild heads.


def simulated_example(index: int, seed: int = 0) -> Example:
    """One of an endless, repeatable series of training examples."""
    volume, annotation = simulated_volume(index, seed)
    return Example(Pyramid(volume), annotation)


def simulated_volume(index: int, seed: int = 0) -> tuple[Volume, Annotation]:
    """Three in five are wild, one in seven has no head, and one in thirty is mere blobs."""
    own_seed = FIRST_SEED * (seed + 1) + index
    rng = np.random.default_rng(own_seed)
    if index % 30 == 29:
        blobs = np.maximum(coarse_noise(rng, (90, 90, 90), rng.uniform(1, 25, 3)), rng.uniform(-3, 1.5))
        voxel_mm = rng.uniform(0.6, 1.8)
        return Volume(blobs, np.diag([voxel_mm, voxel_mm, voxel_mm, 1])), {}
    wild = index % 5 < 3
    with_head = index % 7 != 6
    absent = [key for key in MAY_BE_ABSENT if rng.random() < _ABSENT_SHARE]
    if wild and rng.random() < _CROWDED_SHARE:
        absent.append("cisterna_magna")
    stripped = wild and with_head and rng.random() < _STRIPPED_SHARE
    scan = simulate_scan(own_seed, shape=None, wild=wild, with_head=with_head, absent=absent, stripped=stripped)
    return scan.volume, scan.annotation
