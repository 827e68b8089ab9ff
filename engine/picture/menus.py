"""Notices a menu or a dialog over the image: a drawn area, with straight edges, where echoes belong."""

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel
from sonostream.engine.picture.body import CellBox, extent
from sonostream.engine.picture.text import Cleaned
from sonostream.engine.picture.thumbnail import DARK_SUM, FLAT_SPREAD, RUN, SHAPE, Thumbnail, lattice

_GREY_SUM = 28 * RUN
"""Shadow and a scanner's noise floor can be flat too, but only below this."""
_WHITE_SUM = 250 * RUN
_SMALLEST_WITH_TEXT = 0.015
_SMALLEST_BARE = 0.04
_THICKEST_ECHO_MM = 6.0
_MOST_NEW_LINES = 2


def find_menu(
    frame: Cleaned, before: Thumbnail | None, lines_before: int, inside: Array, row_mm: float
) -> CellBox | None:
    """The cells that a menu covers, or None.

    before, lines_before: the last live frame, if any, and its count of lines of text.
    inside: the cells of the imaged region. row_mm: from one row of cells to the next.
    """
    now = frame.as_shown
    earlier = before or now
    drawn, count, speckled, cells = _newly_drawn(
        now.sums, now.spreads, earlier.sums, earlier.spreads, inside, before is not None
    )
    new_lines = len(frame.boxes) - lines_before
    if count < _SMALLEST_WITH_TEXT * cells and new_lines <= _MOST_NEW_LINES:
        return None
    text = _text_cells(frame)
    if before is None:
        speckled -= int(np.count_nonzero(text & inside & (now.spreads > FLAT_SPREAD)))
    if new_lines > _MOST_NEW_LINES and (before is not None or speckled < 0.05 * cells):
        return extent(text | drawn)  # A menu that the image shows through, or a page of text.
    if speckled < 0.1 * cells:
        return None  # A drawing has no speckle, and is flat everywhere.
    labels, _ = ndimage.label(drawn | text)
    areas = np.bincount(labels.ravel())
    for number in np.flatnonzero(areas[1:] >= _SMALLEST_WITH_TEXT * cells) + 1:
        part = labels == number
        is_thin = np.count_nonzero(part.any(axis=1)) * row_mm < _THICKEST_ECHO_MM
        if is_thin and not (part & text).any():
            continue  # It may be a drawn or a saturated echo.
        if _is_menu(part & drawn, part & text, now, inside):
            return extent(part)
    return None


def _text_cells(frame: Cleaned) -> Array:
    y, x = lattice(frame.grey.shape)
    cells = np.zeros(SHAPE, bool)
    for left, top, right, bottom in frame.boxes.tolist():
        cells[np.ix_((y >= top) & (y < bottom), (x + RUN > left) & (x < right))] = True
    return cells


def _is_menu(drawn: Array, text: Array, now: Thumbnail, inside: Array) -> bool:
    """Whether flat cells, and the text that joins them, have a menu's size, shape and colour."""
    if not drawn.any():
        return False
    sums = now.sums
    speckled = now.spreads > FLAT_SPREAD
    part = drawn | text
    has_text = bool(text.any())
    left, top, right, bottom = extent(part)
    region_left, region_top, region_right, region_bottom = extent(inside)
    share = np.count_nonzero(drawn) / np.count_nonzero(inside)
    height = (bottom - top) / (region_bottom - region_top)
    if share < (_SMALLEST_WITH_TEXT if has_text else _SMALLEST_BARE) or height < (0.09 if has_text else 0.12):
        return False
    if not has_text and _is_bone_and_shadow(
        sums[max(top - 6, 0) : bottom, left:right], sums[inside & speckled & ~part]
    ):
        return False
    level = np.median(sums[drawn])
    is_one_grey = level > _GREY_SUM and np.median(np.abs(sums[drawn] - level)) <= RUN
    if share > 0.6:
        return bool(has_text or is_one_grey)
    if has_text and is_one_grey and level < _WHITE_SUM:
        return True
    if not _has_straight_edges(part, inside):
        return False
    lower = drawn & (np.arange(SHAPE[0])[:, None] >= (top + bottom) // 2)
    if not lower.any() or np.median(sums[lower]) > _GREY_SUM:
        return True
    # It is dark. Bone's shadow reaches the far edge, and a margin runs along one.
    reaches_far_edge = bottom >= region_bottom - 1
    if has_text:
        return bool(not reaches_far_edge or np.count_nonzero(text.any(axis=1)) > 0.25 * (bottom - top))
    is_enclosed = top > region_top and left > region_left and right < region_right and not reaches_far_edge
    has_tissue_above = np.median(sums[max(top - 4, 0) : top + 1, left:right].max(axis=0)) > DARK_SUM
    return is_enclosed and bool(has_tissue_above)  # Otherwise the probe has lost contact there.


def _is_bone_and_shadow(window: Array, others: Array) -> bool:
    """Whether a window of sums holds a bright echo with only darkness under it, as against the other cells' tissue."""
    lit = others[others > DARK_SUM]
    if not lit.size:
        return False
    tissue = np.median(lit)
    is_bright = window > 1.7 * tissue
    if is_bright.any(axis=0).mean() < 0.6:
        return False
    under_echo = np.arange(len(window))[:, None] > is_bright.argmax(axis=0) + 9
    return bool(not under_echo.any() or np.mean(window[under_echo] > 0.75 * tissue) < 0.1)


def _has_straight_edges(part: Array, inside: Array) -> bool:
    """Whether a part has a level edge and a plumb one. Where the region's own edge cuts it, it needs none."""
    left, top, right, bottom = extent(part)
    region_left, region_top, region_right, region_bottom = extent(inside)
    padded = np.pad(part | ~inside, 1)
    tops = (part & ~padded[:-2, 1:-1]).sum(axis=1)
    bottoms = (part & ~padded[2:, 1:-1]).sum(axis=1)
    lefts = (part & ~padded[1:-1, :-2]).sum(axis=0)
    rights = (part & ~padded[1:-1, 2:]).sum(axis=0)
    is_level = _is_straight(tops, bottoms, right - left) or bottom - top > 0.9 * (region_bottom - region_top)
    is_plumb = _is_straight(lefts, rights, bottom - top) or right - left > 0.9 * (region_right - region_left)
    return is_level and is_plumb


def _is_straight(first: Array, second: Array, length: int) -> bool:
    """Whether one of two opposite edges is straight for most of a part's length, or both for most of their own.

    first, second: how many of the edge's cells lie in each row, or in each column.
    """
    if max(first.max(), second.max()) >= max(0.6 * length, 4):
        return True
    return bool(first.max() + second.max() >= max(0.8 * (first.sum() + second.sum()), 6))


@kernel
def _newly_drawn(
    sums: Array, spreads: Array, old_sums: Array, old_spreads: Array, inside: Array, has_before: bool
) -> tuple[Array, int, int, int]:
    """The flat cells that were not so before, their count, the count with speckle then or now, and all cells'."""
    drawn = np.zeros(SHAPE, np.bool_)
    count = speckled = cells = np.int32(0)
    for row in range(SHAPE[0]):
        for column in range(SHAPE[1]):
            level = sums[row, column]
            old_level = old_sums[row, column]
            was_speckled = (old_spreads[row, column] > FLAT_SPREAD + 2) & (old_level > DARK_SUM)
            is_new = was_speckled | (abs(np.int16(level - old_level)) > DARK_SUM)
            if not has_before:
                is_new = level > _GREY_SUM
            is_drawn = inside[row, column] & is_new & (spreads[row, column] <= FLAT_SPREAD)
            drawn[row, column] = is_drawn
            count = np.int32(count + is_drawn)
            speckled = np.int32(speckled + (inside[row, column] & was_speckled))
            cells = np.int32(cells + inside[row, column])
    if count >= _SMALLEST_WITH_TEXT * cells:
        count = np.int32(_keep_even_runs(drawn, sums))
    return drawn, int(count), int(speckled), max(int(cells), 1)


@kernel
def _keep_even_runs(drawn: Array, sums: Array) -> int:
    """Clear the cells that are not among three of one level in a row, as smooth tissue's are not. Count the rest."""
    count = 0
    for row in range(SHAPE[0]):
        start = 0
        for column in range(1, SHAPE[1] + 1):
            goes_on = column < SHAPE[1] and drawn[row, column] and drawn[row, start]
            if goes_on and abs(sums[row, column] - sums[row, column - 1]) <= RUN + 2:
                continue
            if column - start < 3:
                drawn[row, start:column] = False
            else:
                count += column - start
            start = column
    return count
