"""Erases text that is written over the image, since a bright line of it looks like bone.

A beam is wide, so echoes have no sharp upright edges. A line of text has many, all in one ink.
"""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import inlined, kernel
from sonostream.engine.picture.pixels import read_only
from sonostream.engine.picture.thumbnail import SHAPE, Thumbnail, lattice, summarise

_STEP = 70
"""The least rise or fall over two pixels at a letter's edge."""
_MOST_LINES = 48
_FEWEST_EDGES = 6
_TALLEST_PX = 40


class Cleaned(NamedTuple):
    """A frame without its text, that frame's thumbnail, the text's (lines, 4) boxes, and the thumbnail as it came."""

    grey: Array
    thumbnail: Thumbnail
    boxes: Array
    as_shown: Thumbnail


def without_text(grey: Array, inside: Array) -> Cleaned:
    """Erase the text that reaches into these cells of the thumbnail. The given frame is left as it is."""
    thumbnail = summarise(grey)
    boxes, erased = _erased(read_only(grey), thumbnail.spreads, inside, *lattice(grey.shape))
    if not len(boxes):
        return Cleaned(grey, thumbnail, boxes, thumbnail)
    return Cleaned(erased, summarise(erased), boxes, thumbnail)


@kernel
def _erased(grey: Array, spreads: Array, inside: Array, y_px: Array, x_px: Array) -> tuple[Array, Array]:
    """The boxes of the lines of text and, if there are any, a copy of the frame with them painted over."""
    boxes = np.empty((_MOST_LINES, 4), np.int64)
    sharp = np.zeros(SHAPE[0], np.int32)
    for row in range(SHAPE[0]):
        in_row = np.int32(0)
        for column in range(SHAPE[1]):
            in_row = np.int32(in_row + (inside[row, column] & (spreads[row, column] >= _STEP + 20)))
        sharp[row] = in_row
    count = len(boxes[:0])  # A plain 0 would have numba compile the callee twice.
    if sharp.sum() < 0.3 * inside.sum():  # Otherwise the whole image is that rough.
        for row in range(SHAPE[0]):
            y = y_px[row]
            if sharp[row] >= 2 and 0 < y < len(grey) - 1:
                count = _find_in_row(grey, y, spreads[row], inside[row], x_px, boxes, count)
    if count == 0:
        return boxes[:0], np.empty((0, 0), np.uint8)
    erased = np.empty(grey.shape, np.uint8)
    for y in range(len(grey)):
        for x in range(grey.shape[1]):
            erased[y, x] = grey[y, x]
    for index in range(count):
        _paint_over(grey, erased, boxes[index])
    return boxes[:count], erased


@kernel
def _find_in_row(grey: Array, y: int, spreads: Array, inside: Array, x_px: Array, boxes: Array, count: int) -> int:
    """Add a box for each new line of text that this row crosses. Returns the new count of boxes."""
    columns = grey.shape[1]
    gap = max(columns // 20, 28)
    reached = 0
    for column in range(SHAPE[1]):
        start = x_px[column]
        if start < reached or spreads[column] < _STEP + 20 or not inside[column] or count == _MOST_LINES:
            continue
        if _is_in_a_box(boxes, count, start + 4, y):
            continue
        first = last = -1
        edges = rises = ink = same_ink = 0
        x = max(start - gap // 2, reached, 1)
        while x < min(max(last + gap, start + 8), columns - 3):
            step = _upright_edge(grey, y, x)
            if step != 0:
                level = int(max(grey[y, x - 1], grey[y, x], grey[y, x + 2], grey[y, x + 3]))
                if level > ink + 20:
                    ink = level
                    same_ink = 0
                same_ink += level >= ink - 20
                edges += 1
                rises += step > 0
                first = x if first < 0 else first
                last = x
                x += 1
            x += 1
        reached = x
        is_dense = last - first < 14 * edges
        if same_ink >= max(_FEWEST_EDGES, edges // 2) and min(rises, edges - rises) >= 2 and is_dense:
            _grow(grey, y, first, last + 3, ink, boxes[count])
            count += 1
    return count


@inlined
def _is_in_a_box(boxes: Array, count: int, x: int, y: int) -> bool:
    found = False
    for index in range(count):
        found |= boxes[index, 0] <= x < boxes[index, 2] and boxes[index, 1] <= y < boxes[index, 3]
    return found


@inlined
def _upright_edge(grey: Array, y: int, x: int) -> int:
    """The step from x to x + 2, if it is sharp, deep and the same in the rows above and below. Otherwise zero."""
    left = np.int64(grey[y, x])
    right = np.int64(grey[y, x + 2])
    step = right - left
    if abs(step) < _STEP or min(left, right) > 0.65 * max(left, right):
        return 0
    side = x + 2 if step > 0 else x
    ink = max(left, right)
    for other in (y - 1, y + 1):
        other_step = np.int64(grey[other, x + 2]) - np.int64(grey[other, x])
        if other_step * step < 0.6 * step * step or abs(np.int64(grey[other, side]) - ink) > 12:
            return 0
    return int(step)


@kernel
def _holds_ink(grey: Array, left: int, top: int, right: int, bottom: int, ink: int) -> bool:
    """Whether a box holds a pixel near the ink's level that stands out from its row."""
    rows, columns = grey.shape
    for y in range(max(top, 0), min(bottom, rows)):
        for x in range(max(left, 2), min(right, columns - 2)):
            level = np.int64(grey[y, x])
            if level > 0.8 * ink and level - min(grey[y, x - 2], grey[y, x + 2]) >= _STEP:
                return True
    return False


@kernel
def _grow(grey: Array, y: int, left: int, right: int, ink: int, box: Array) -> None:
    """Set the box to the whole line of text that has edges between these columns of one row."""
    rows, columns = grey.shape
    top = y
    bottom = y + 1
    for _ in range(2):
        while y - top < _TALLEST_PX and _holds_ink(grey, left, top - 2, right, top, ink):
            top -= 1
        while bottom - y < _TALLEST_PX and _holds_ink(grey, left, bottom, right, bottom + 2, ink):
            bottom += 1
        space = min(bottom - top, 24)
        while _holds_ink(grey, left - space, top, left, bottom, ink):
            left -= space // 2 + 1
        while _holds_ink(grey, right, top, right + space, bottom, ink):
            right += space // 2 + 1
    box[0] = max(left - 3, 0)
    box[1] = max(top - 2, 0)
    box[2] = min(right + 3, columns)
    box[3] = min(bottom + 2, rows)


@kernel
def _paint_over(grey: Array, erased: Array, box: Array) -> None:
    """Fill each column of a box with the darker of the pixels just above and just below it."""
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    above = top - 1 if top > 0 else min(bottom, len(grey) - 1)
    below = bottom if bottom < len(grey) else above
    for y in range(top, bottom):
        for x in range(left, right):
            erased[y, x] = min(grey[above, x], grey[below, x])
