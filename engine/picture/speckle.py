"""Whether two thumbnails hold the same speckle. Shapes may come again in live tissue, but its speckle does not."""

import math

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import inlined, kernel
from sonostream.engine.picture.thumbnail import DARK_SUM, RUN, SHAPE, Thumbnail

_LIKENESS = 0.95
_LIKENESS_ONCE_FROZEN = 0.9
_FEWEST_CELLS = 400
_MOST_CONTRAST = 0.25
"""A bright line counts for no more than strong speckle does."""
_SATURATED_SUM = 215 * RUN
_MOST_REDRAWN_SHARE = 0.012
_LEAST_GRAIN = 3 * RUN
_LEAST_GRAINY_SHARE = 0.14


def is_same_but_degraded(before: Thumbnail, after: Thumbnail, inside: Array, is_frozen: bool) -> bool:
    """Whether one picture has only been through a lossy codec or a change of gain.

    is_frozen: the picture is already known to be frozen, so it takes more to show that it is live again.
    """
    likeness, cells, redrawn = _correlate(before.sums, after.sums, inside)
    if cells < _FEWEST_CELLS:
        return False
    if is_frozen:
        return likeness > _LIKENESS_ONCE_FROZEN
    return likeness > _LIKENESS and redrawn <= _MOST_REDRAWN_SHARE * cells


def has_lasting_speckle(before: Thumbnail, after: Thumbnail, inside: Array, may_be_sparse: bool) -> bool:
    """Whether a fair part of both pictures has one and the same grain. A drawing has none, and noise is fresh.

    may_be_sparse: a fair part of the echoes will do, however few they are, as in a water bath.
    """
    shared = np.sum(_grain(before.sums) * _grain(after.sums), where=inside)
    cells = inside & (after.sums > DARK_SUM) if may_be_sparse else inside
    return bool(shared > _LEAST_GRAINY_SHARE * np.count_nonzero(cells))


def grain_strength(thumbnail: Thumbnail, inside: Array) -> float:
    """The standard deviation of white noise in the sums that would look as grainy as the lit cells do."""
    curvature = _curvature(thumbnail.sums)[inside & (thumbnail.sums > DARK_SUM)]
    return float(np.median(np.abs(curvature)) / 4) if curvature.size else 0.0


def _curvature(sums: Array) -> Array:
    """How each cell stands out from its neighbours. Level and plumb lines give 0."""
    return np.pad(np.diff(np.diff(sums.astype(np.int32), 2, axis=0), 2, axis=1), 1)


def _grain(sums: Array) -> Array:
    """The sign of each lit cell's curvature, or 0 where that is faint."""
    curvature = _curvature(sums)
    return np.asarray(np.sign(curvature) * (np.abs(curvature) > _LEAST_GRAIN) * (sums > DARK_SUM))


@inlined
def _contrast(upper: np.int16, lower: np.int16) -> np.float32:
    """How two cells differ, whatever the gain."""
    contrast = np.float32(upper - lower) / (np.float32(upper + lower) + np.float32(DARK_SUM))
    return min(max(contrast, np.float32(-_MOST_CONTRAST)), np.float32(_MOST_CONTRAST))


@kernel
def _correlate(old_sums: Array, sums: Array, inside: Array) -> tuple[float, int, int]:
    """The correlation of the lit cells' contrasts with the cells below, their count, and how many changed outright."""
    product = old_power = new_power = np.float32(0)
    cells = redrawn = np.int32(0)
    for row in range(SHAPE[0] - 1):
        for column in range(SHAPE[1]):
            old_upper = old_sums[row, column]
            old_lower = old_sums[row + 1, column]
            upper = sums[row, column]
            lower = sums[row + 1, column]
            is_lit = inside[row, column] & (min(old_upper, upper) > DARK_SUM)
            was_white = max(old_upper, old_lower) > _SATURATED_SUM
            is_white = max(upper, lower) > _SATURATED_SUM
            weight = np.float32(is_lit & ~was_white & ~is_white)
            old = _contrast(old_upper, old_lower)
            new = _contrast(upper, lower)
            product += weight * old * new
            old_power += weight * old * old
            new_power += weight * new * new
            cells = np.int32(cells + is_lit)
            redrawn = np.int32(redrawn + (inside[row, column] & (abs(new - old) > np.float32(0.8 * _MOST_CONTRAST))))
    return float(product) / math.sqrt(old_power * new_power + 1e-9), int(cells), int(redrawn)
