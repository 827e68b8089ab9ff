"""Whether two frames show one picture. This module does not import numba."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.picture.pixels import GreyScale

_NOISE = 3
_DARK = 12
_CHANGED_SHARE = 0.04


def is_same_picture(first: Array, second: Array) -> bool:
    """Whether two frames differ by no more than a frame grabber's noise and a few characters of text.

    first, second: pixels in any accepted layout. Live tissue under a still probe is never the same.
    """
    if first.shape[:2] != second.shape[:2]:
        return False
    step = max(first.shape[:2]) // 128 + 1
    one = GreyScale()(first)[::step, ::step].astype(np.int16)
    other = GreyScale()(second)[::step, ::step].astype(np.int16)
    changed = np.count_nonzero(np.abs(one - other) > _NOISE)
    lit = np.count_nonzero(np.maximum(one, other) > _DARK)
    return bool(changed <= _CHANGED_SHARE * lit)
