"""What a refining network sees and says."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.sampling import Pyramid, lattice

HEAD_BLOCK = 32
INNER_BLOCK = 24
"""The cells on each side of a network's input."""

OUTPUTS = ("shift_0", "shift_1", "shift_2", "log_size", "turn_0", "turn_1", "turn_2", "log_odds", "shows")
"""A network gives `Box.step_to` in units of `STEP_SCALES`, the log-odds that this is the anatomy's place in a head,
and the log-odds that the anatomy shows there. One from 0.1.0 lacks the last, and gives one answer to both."""
STEP = slice(0, 7)
PLACE = 7
SHOWS = -1
STEP_SCALES = np.array([0.04, 0.04, 0.04, 0.1, 0.15, 0.15, 0.15])


def block(pyramid: Pyramid, box: Box, view: float, cells: int) -> Array:
    """The (1, cells, cells, cells) grey around a box, along its axes.

    view: the block's side, over the box's size, which is taken as the head's length.
    """
    shape = (cells, cells, cells)
    return pyramid.sample(lattice(box.centre, box.axes * (box.size * view / cells), shape), shape)[None]


def standardised(patches: Array) -> Array:
    """Give each of a batch of patches a mean of 0, and a deviation of nearly 1 unless it is blank."""
    flat = patches.reshape(len(patches), -1)
    flat = flat - flat.mean(axis=1, keepdims=True)
    deviations = np.sqrt(np.vecdot(flat, flat) / np.float32(flat.shape[1]))
    flat *= 1 / (deviations[:, None] + np.float32(4))
    return np.asarray(flat.reshape(patches.shape))
