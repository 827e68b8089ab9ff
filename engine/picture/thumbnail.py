"""A frame's summary on a fixed lattice, which is all that most checks of the picture read.

Each cell is a run of eight pixels of one row. Its sum follows the echoes and averages a frame grabber's noise away.
"""

from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.geometry.region import Region
from sonostream.engine.jit import kernel
from sonostream.engine.picture.pixels import read_only

SHAPE = (96, 64)
RUN = 8
EVERYWHERE = np.ones(SHAPE, bool)

FLAT_SPREAD = 5
"""The spread that noise alone gives a run of one colour."""
DARK_SUM = 12 * RUN
_CHANGED_SHARE = 0.06


class Thumbnail(msgspec.Struct, frozen=True):
    """Arrays of `SHAPE`, never changed once made.

    sums: of each run. spreads: its highest level less its lowest.
    ripples: its sum with alternating signs, which cancels echoes and leaves white noise.
    """

    sums: np.ndarray
    spreads: np.ndarray
    ripples: np.ndarray


class CellPositions(NamedTuple):
    """Each row of cells' y in the frame, and each column's first x."""

    y_px: Array
    x_px: Array


@lru_cache(maxsize=16)
def lattice(frame_shape: tuple[int, ...]) -> CellPositions:
    """Where the cells of a frame of this size lie."""
    rows, columns = frame_shape
    y = (np.arange(SHAPE[0]) + 0.5) * rows / SHAPE[0]
    x = (np.arange(SHAPE[1]) + 0.5) * columns / SHAPE[1] - RUN / 2
    return CellPositions(y.astype(np.int64), np.clip(x.round(), 0, columns - RUN).astype(np.int64))


def cells_inside(region: Region, frame_shape: tuple[int, ...]) -> Array:
    """Which cells lie wholly in a region."""
    y, x = lattice(frame_shape)
    return np.asarray(region.contains(x, y[:, None]) & region.contains(x + RUN - 1, y[:, None]))


def summarise(grey: Array) -> Thumbnail:
    """The thumbnail of a (rows, columns) uint8 frame."""
    return Thumbnail(*_summarise(read_only(grey), *lattice(grey.shape)))


def is_unchanged(before: Thumbnail, after: Thumbnail, inside: Array) -> bool:
    """Whether the cells inside differ by no more than a frame grabber's noise and a counter or two."""
    changed, speckled = _count_changes(before.sums, before.ripples, after.sums, after.spreads, after.ripples, inside)
    return changed <= _CHANGED_SHARE * speckled


@kernel
def _summarise(grey: Array, y_px: Array, x_px: Array) -> tuple[Array, Array, Array]:
    cells = SHAPE[0] * SHAPE[1]
    runs = np.empty(cells * RUN, np.uint8)
    for row in range(SHAPE[0]):
        line = grey[y_px[row]]
        for column in range(SHAPE[1]):
            x = np.uint64(x_px[column])
            at = np.uint64((row * SHAPE[1] + column) * RUN)
            for n in range(RUN):
                runs[at + np.uint64(n)] = line[x + np.uint64(n)]
    sums = np.empty(cells, np.int16)
    spreads = np.empty(cells, np.uint8)
    ripples = np.empty(cells, np.int16)
    for cell in range(cells):
        even = odd = np.int16(0)
        highest = lowest = runs[cell * RUN]
        for n in range(0, RUN, 2):
            first = runs[cell * RUN + n]
            second = runs[cell * RUN + n + 1]
            even = np.int16(even + first)
            odd = np.int16(odd + second)
            highest = max(highest, first, second)
            lowest = min(lowest, first, second)
        sums[cell] = even + odd
        ripples[cell] = even - odd
        spreads[cell] = highest - lowest
    return sums.reshape(SHAPE), spreads.reshape(SHAPE), ripples.reshape(SHAPE)


@kernel
def _count_changes(
    old_sums: Array, old_ripples: Array, sums: Array, spreads: Array, ripples: Array, inside: Array
) -> tuple[int, int]:
    """How many cells changed by more than the noise, and how many hold speckle."""
    ripple = counted = speckled = np.int32(0)
    for row in range(SHAPE[0]):
        for column in range(SHAPE[1]):
            lit = np.int32(inside[row, column] & (sums[row, column] > DARK_SUM))
            ripple = np.int32(ripple + lit * abs(np.int16(ripples[row, column] - old_ripples[row, column])))
            counted = np.int32(counted + lit)
            speckled = np.int32(speckled + (lit & (spreads[row, column] > FLAT_SPREAD)))
    noise = np.int16(min(max(3.5 * ripple / max(int(counted), 1), 14.0), 25.0))
    changed = 0
    for row in range(SHAPE[0]):
        in_row = width = np.int32(0)
        for column in range(SHAPE[1]):
            moved = abs(np.int16(sums[row, column] - old_sums[row, column])) > noise
            in_row = np.int32(in_row + (inside[row, column] & moved))
            width = np.int32(width + inside[row, column])
        changed += int(in_row)
        if in_row > 0.7 * width and width > 16:
            changed += sums.size  # No counter is as wide as the image.
    return changed, int(speckled)
