"""Finds a scale bar: evenly spaced ticks down one column of the screen."""

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel
from sonostream.engine.picture.pixels import read_only

_CONTRAST = 50
_REACH_PX = 4
_WIDEST_PX = 24
_CLOSEST_PX = 8
_FEWEST_TICKS = 3
_MOST_TICKS = 256


class Ruler(msgspec.Struct, frozen=True):
    """A scale bar's column, and the row of each of its ticks."""

    x_px: int
    y_px: tuple[int, ...]

    @property
    def tick_px(self) -> float:
        """The rows from one tick to the next."""
        return (self.y_px[-1] - self.y_px[0]) / (len(self.y_px) - 1)

    def is_shown(self, grey: Array) -> bool:
        """Whether its ticks are still in their places. A focus marker may hide one."""
        missing = 0
        some = self.y_px[:: len(self.y_px) // 6 + 1]
        for y in some:
            missing += grey.item(y, self.x_px) - grey.item(y - _REACH_PX, self.x_px) < _CONTRAST // 2
        return missing <= len(some) // 4


def find_ruler(grey: Array) -> Ruler | None:
    """The longest scale bar in a frame, by its finest ticks."""
    x, ticks = _longest_ruler(read_only(grey))
    if len(ticks) < _FEWEST_TICKS:
        return None
    return Ruler(int(x), tuple(ticks.tolist()))


@kernel
def _longest_ruler(grey: Array) -> tuple[int, Array]:
    rows, columns = grey.shape
    ticks = np.zeros((columns, _MOST_TICKS), np.int16)
    counts = np.zeros(columns, np.int64)
    for y in range(_REACH_PX, rows - _REACH_PX):
        for x in range(columns):
            level = np.int64(grey[y, x])
            if level - max(grey[y - _REACH_PX, x], grey[y + _REACH_PX, x]) < _CONTRAST or counts[x] == _MOST_TICKS:
                continue
            is_long = grey[y, max(x - _WIDEST_PX, 0)] > level - 25 and x >= _WIDEST_PX
            is_long |= grey[y, min(x + _WIDEST_PX, columns - 1)] > level - 25 and x + _WIDEST_PX < columns
            if not is_long and (counts[x] == 0 or y - ticks[x, counts[x] - 1] > _REACH_PX):
                ticks[x, counts[x]] = y
                counts[x] += 1
    best_x = 0
    best = ticks[0, :0]
    best_score = 0.0
    for x in range(columns):
        even = _evenly_spaced(grey[:, x], ticks[x, : counts[x]])
        if len(even) < max(_FEWEST_TICKS, 0.6 * counts[x]) or even[-1] - even[0] < 0.35 * rows:
            continue
        if len(even) < 5 and not _are_drawn(grey, x, even):
            continue
        score = float(even[-1] - even[0]) + len(even)
        if score > best_score:
            best_x = x
            best = even
            best_score = score
    return best_x, best


@kernel
def _evenly_spaced(column: Array, marks: Array) -> Array:
    """The longest run of marks with one spacing and one brightness."""
    best = marks[:0]
    start = 0
    while start < len(marks) - 1:
        spacing = marks[start + 1] - marks[start]
        ink = np.int64(column[marks[start] : marks[start] + _REACH_PX].max())
        end = start + 1
        while end < len(marks) and spacing >= _CLOSEST_PX and abs(marks[end] - marks[end - 1] - spacing) <= 1:
            if abs(np.int64(column[marks[end] : marks[end] + _REACH_PX].max()) - ink) > 6:
                break
            end += 1
        if end - start > len(best):
            best = marks[start:end]
        start = max(end - 1, start + 1)
    return best


@kernel
def _are_drawn(grey: Array, x: int, ticks: Array) -> bool:
    """Whether a few marks are so alike, and so even along their rows, that they are not speckle."""
    if x + 2 >= grey.shape[1]:
        return False
    ink = np.int64(grey[ticks[0], x])
    worst = 0
    for y in ticks:
        for column in range(x, x + 3):
            worst = max(worst, int(abs(np.int64(grey[y, column]) - ink)))
    return worst <= 4
