"""What the networks see: a block around a box, and a strip along its calipers."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.sampling import Pyramid, lattice

STEP_SCALES = np.array([0.04, 0.04, 0.04, 0.1, 0.15, 0.15, 0.15])
"""A refining network gives `Box.step_to` in these units, then the log-odds that the anatomy is there."""
STRIP = (5, 96, 24)
"""Through the plane, along the calipers and across them."""
_STRIP_STEPS = (0.018, 0.013)  # Through and across, in head lengths.


def block_side(key: str) -> int:
    return 32 if key == HEAD else 24


def block(pyramid: Pyramid, key: str, box: Box) -> Array:
    """The box's size is taken as the head's length."""
    shape = (block_side(key),) * 3
    return pyramid.sample(lattice(box.centre, box.axes * box.size * ANATOMIES[key].view / shape[0], shape), shape)[None]


def strip_step_mm(key: str, box: Box) -> float:
    return box.size * ANATOMIES[key].strip / STRIP[1]


def strip(pyramid: Pyramid, key: str, box: Box) -> Array:
    """The box's size is taken as the head's length."""
    steps = np.array([_STRIP_STEPS[0] * box.size, strip_step_mm(key, box), _STRIP_STEPS[1] * box.size])
    return pyramid.sample(lattice(box.centre, box.axes[[2, 0, 1]] * steps[:, None], STRIP), STRIP)


def standardised(patch: Array) -> Array:
    return (patch - patch.mean()) / (patch.std() + np.float32(4))
