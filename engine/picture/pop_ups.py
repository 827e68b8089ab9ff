"""Notices anything that opens over moving tissue: one rectangle changes at once, and the rest goes on as before.

This needs no flat colour and no text, so it also sees dark, shaded and see-through menus.
"""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel
from sonostream.engine.picture.body import CellBox, extent
from sonostream.engine.picture.thumbnail import DARK_SUM, RUN, SHAPE

_LEAP = 24 * RUN
_DRIFT = 9 * RUN
_SMALLEST = 0.02
_SHARP = 1.7
"""How much larger the step across a pop-up's border is than the steps in the tissue beside it."""


def find_pop_up(before: Array, now: Array, inside: Array) -> CellBox | None:
    """The rectangle that has opened between two thumbnails' sums, if one has."""
    drifts, leaps, great_leaps, cells = _count_changes(before, now, inside)
    if leaps < _SMALLEST * cells or (leaps < drifts / 3 and great_leaps < _SMALLEST * cells):
        return None
    changes = np.abs(now - before) * inside
    has_leapt = changes > max(_LEAP, 4 * np.median(changes[inside][::5]))
    if not has_leapt.any():
        return None
    in_rows = has_leapt.sum(axis=1)
    in_columns = has_leapt.sum(axis=0)
    box = extent((in_rows > 0.25 * in_rows.max())[:, None] & (in_columns > 0.25 * in_columns.max()))
    left, top, right, bottom = box
    lit = inside & (np.maximum(before, now) > DARK_SUM)
    rest = lit.copy()
    rest[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = False
    if np.count_nonzero(rest) < 0.25 * np.count_nonzero(lit) or bottom - top < 4 or right - left < 6:
        return None
    within = changes[top:bottom, left:right][inside[top:bottom, left:right]]
    elsewhere = changes[rest].mean()
    if elsewhere > within.mean() / 3 or np.mean(within > _LEAP) < 0.5:
        return None
    # Real tissue changes a little from frame to frame. In a drawn scene it stays as it is, or is wholly new.
    from_place_to_place = np.abs(now[:, 2:] - now[:, :-2])[rest[:, 2:] & rest[:, :-2]]
    if not from_place_to_place.size or not RUN / 4 < np.median(changes[rest]) < 0.75 * np.median(from_place_to_place):
        return None
    beneath = np.s_[bottom + 1 : bottom + 7, left:right]
    if right - left > 0.9 * np.count_nonzero(inside[top]) and inside[beneath].any() and not lit[beneath].any():
        return None  # A flat bone, or a tank's floor, has moved.
    under_face = np.s_[top + 8 :, left + 1 : right - 1]
    is_at_face = top <= extent(inside)[1] + 8 and inside[under_face].any()
    if is_at_face and any(np.mean(sums[under_face][inside[under_face]] > DARK_SUM) < 0.1 for sums in (before, now)):
        return None  # Part of the probe has left the skin or met it, or the sector's width has been changed.
    is_level = _ends_sharply(changes, box, inside)
    is_plumb = _ends_sharply(changes.T, (top, left, bottom, right), inside.T)
    return box if is_level and is_plumb and is_still_open(box, now, inside) else None


def _ends_sharply(changes: Array, box: CellBox, inside: Array) -> bool:
    """Whether the change fills the box to its top or bottom and ends there, as no anatomy's does.

    A box that reaches the region's edge on both of those sides needs neither.
    """
    left, top, right, bottom = box
    has_tissue_beyond = False
    for within, beyond in ((top + 1, top - 2), (bottom - 2, bottom + 1)):
        if not 0 <= beyond < len(changes):
            continue
        counted = inside[within, left:right] & inside[beyond, left:right]
        if np.count_nonzero(counted) < max(4, 0.3 * (right - left)):
            continue
        has_tissue_beyond = True
        is_sharp = changes[within, left:right] > 3 * changes[beyond, left:right] + RUN
        if is_sharp[counted].mean() > 0.7:
            return True
    return not has_tissue_beyond


def is_still_open(box: CellBox, sums: Array, inside: Array) -> bool:
    """Whether a rectangle's border still stands out."""
    left, top, right, bottom = box
    across = beside = 0
    sides = (
        (sums[: top + 1, left:right][::-1], inside[: top + 1, left:right][::-1]),
        (sums[bottom - 1 :, left:right], inside[bottom - 1 :, left:right]),
        (sums[top:bottom, : left + 1].T[::-1], inside[top:bottom, : left + 1].T[::-1]),
        (sums[top:bottom, right - 1 :].T, inside[top:bottom, right - 1 :].T),
    )
    for outwards, is_inside in sides:  # Each runs from the rectangle's last cells out into the tissue.
        if len(outwards) > 4:
            counted = is_inside[0] & is_inside[4]
            across += int(np.abs(outwards[0] - outwards[2])[counted].sum())
            beside += int(np.abs(outwards[2] - outwards[4])[counted].sum())
    return across > _SHARP * beside


@kernel
def _count_changes(before: Array, now: Array, inside: Array) -> tuple[int, int, int, int]:
    """How many of the cells inside changed by a drift or more, a leap or more and two leaps or more, and all."""
    drifts = leaps = great_leaps = cells = np.int32(0)
    for row in range(SHAPE[0]):
        for column in range(SHAPE[1]):
            change = np.int16(abs(np.int16(now[row, column] - before[row, column])) * inside[row, column])
            drifts = np.int32(drifts + (change > _DRIFT))
            leaps = np.int32(leaps + (change > _LEAP))
            great_leaps = np.int32(great_leaps + (change > 2 * _LEAP))
            cells = np.int32(cells + inside[row, column])
    return int(drifts), int(leaps), int(great_leaps), int(cells)
