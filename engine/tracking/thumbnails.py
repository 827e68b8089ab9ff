"""A few pixels of an image: enough to tell whether the probe has moved, when the tracker's word is in doubt."""

import numpy as np

from sonostream.engine.arrays import Array

_SIDE = 32
_NOISE = 20  # Grey levels. A still probe keeps its speckle, and electronic noise stays below this.


def thumbnail(grey: Array) -> bytes:
    """At most 32 x 32 single pixels of an 8-bit image. They are not averaged, so that the speckle remains."""
    rows, columns = grey.shape
    return grey[:: rows // _SIDE + 1, :: columns // _SIDE + 1].tobytes()


def changed_share(first: bytes, second: bytes, flicker: float = 0.0) -> float:
    """The share of the lit pixels that differ by more than noise between two thumbnails.

    flicker: a difference of up to this share of a pixel's brightness is noise too.
    """
    if len(first) != len(second):
        return 1.0
    before = np.frombuffer(first, np.uint8)
    after = np.frombuffer(second, np.uint8)
    brighter = np.maximum(before, after)
    difference = brighter - np.minimum(before, after)
    changed = (difference > _NOISE) & (difference > flicker * brighter)
    lit = int(np.count_nonzero(brighter > _NOISE))
    return int(np.count_nonzero(changed)) / max(lit, 1)
