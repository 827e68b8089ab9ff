"""Notices a linear image that is upside down. A fan shows that by its outline, and the region finder sees it."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.geometry.region import Region


def is_upside_down(grey: Array, region: Region, was_before: bool = False) -> bool:
    """Whether the skin and the lens's echo are at the bottom, and the faded far field is at the top.

    was_before: if the last frame was, this one is too as long as its echoes fade upwards.
    """
    left, top, right, bottom = region.box
    levels = grey[top:bottom, left : right : (right - left) // 48 + 1].astype(np.float32)
    rows = len(levels)
    if region.fan or rows < 128:
        return False
    fades_upwards = levels[: rows // 3].mean() < (0.9 if was_before else 0.7) * levels[-rows // 3 :].mean()
    if was_before or not fades_upwards:
        return bool(fades_upwards)
    upper = levels[: rows // 6]
    lower = levels[-rows // 6 :]
    is_duller_above = upper.mean() < 0.6 * lower.mean() and _detail(upper) < 0.6 * _detail(lower)
    # A tank's floor can lie at the bottom too, but only water lies above it.
    holds_tissue = np.mean(levels[rows // 2 : -rows // 6] > 12) > 0.4
    ends_in_a_line = _line(levels[-rows // 10 :]) > max(2 * _line(levels[rows // 10 :: -1]), 6)
    return bool(is_duller_above and holds_tissue and ends_in_a_line)


def _detail(levels: Array) -> float:
    return float(np.abs(levels[2:] - levels[:-2]).mean())


def _line(levels: Array) -> float:
    """By how much the plainest line that runs right across these rows stands out. A drawn one does not count."""
    padded = np.pad(levels, ((0, 3), (0, 0)))  # The lens's echo may be the image's very last row.
    crests = padded[3:-3] - np.maximum(padded[:-6], padded[6:])
    heights = np.sort(crests, axis=1)[:, levels.shape[1] // 4]
    is_drawn = np.mean(np.diff(levels[3:], axis=1) == 0, axis=1) > 0.85
    return float(heights[~is_drawn].max(initial=0))
