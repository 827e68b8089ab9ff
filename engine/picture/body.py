"""Which cells of a screen hold echoes, as against its background, panels, bars and text."""

from functools import reduce

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array

CellBox = tuple[int, int, int, int]
"""Left, top, right, bottom in cells. Right and bottom are excluded."""

_BRIGHTEST_BACKGROUND = 48
FLAT_DIFFERENCE = 3
"""Grey levels by which a frame grabber's noise may set two neighbours apart."""
_SMALLEST_BODY = 0.03
_SMALLEST_PANEL = 0.004


def background_level(brightest: Array) -> int:
    """The level of the screen's darkest patches, with the little that a frame grabber's noise may add to it."""
    rows, columns = (side // 6 for side in brightest.shape)
    if not rows or not columns:
        return 0
    lines = reduce(np.maximum, (brightest[n : rows * 6 : 6] for n in range(0, 6, 2)))
    patches = reduce(np.maximum, (lines[:, n : columns * 6 : 6] for n in range(0, 6, 2)))
    darkest = _third_percentile(brightest[::3, ::3])
    with_noise = _third_percentile(patches)
    is_speckle = with_noise > darkest + 2 * FLAT_DIFFERENCE
    return min(darkest if is_speckle else with_noise, _BRIGHTEST_BACKGROUND)


def find_panels(brightest: Array, rough: Array, background: int) -> Array:
    """The cells of evenly coloured panels, bars and margins, with whatever is written on them.

    brightest, rough: each cell's highest level, and whether it has ever differed from its neighbours.
    """
    panels = np.zeros(brightest.shape, bool)
    lit = brightest > background + 1
    flat = opened(lit & ~rough, side=3)
    if np.count_nonzero(flat) < _SMALLEST_PANEL * flat.size:
        return panels
    if not _has_speckle(brightest, lit & rough):
        return panels  # This is a drawing, and its flat parts are its tissue.
    labels, _ = ndimage.label(flat)
    areas = np.bincount(labels.ravel())
    for number, window in enumerate(ndimage.find_objects(labels), start=1):
        if areas[number] < _SMALLEST_PANEL * flat.size:
            continue
        if _is_an_echo(window, rough):
            continue
        part = labels[window] == number
        at_border = any(side.start == 0 or side.stop == size for side, size in zip(window, flat.shape, strict=True))
        lowest, highest = np.percentile(brightest[window][part][::7], [10, 90])
        is_margin = at_border and lowest > _BRIGHTEST_BACKGROUND and highest - lowest <= FLAT_DIFFERENCE
        if is_margin or _is_rectangle(part):
            panels[window] |= _with_small_holes(part, _SMALLEST_BODY * flat.size)
    return dilated(panels, 3) & (panels | ~_continues_inwards(brightest, panels))


def find_body(lit: Array) -> Array | None:
    """The lit cells that belong to the ultrasound image, or None if too few are lit to tell.

    Text and scale marks are thin, so an opening removes them. Echoes above a layer of fluid are kept.
    """
    labels, count = ndimage.label(opened(lit))
    if not count:
        return None
    areas = np.bincount(labels.ravel())[1:]
    if areas.max() < _SMALLEST_BODY * lit.size:
        return None
    kept = areas >= 0.2 * areas.max()
    windows = ndimage.find_objects(labels)
    _, main = windows[int(areas.argmax())]
    width = main.stop - main.start
    for index in np.flatnonzero(~kept & (areas >= 0.015 * areas.max())):
        _, columns = windows[index]
        shared = min(columns.stop, main.stop) - max(columns.start, main.start)
        kept[index] = shared >= max(0.15 * width, 0.7 * (columns.stop - columns.start))
    return np.append(False, kept).take(labels)


def mended(lit: Array, body: Array) -> Array:
    """The body with the gaps closed that dark speckle and lost contact leave in it."""
    labels, count = ndimage.label(opened(~opened(~lit)))
    touched = np.bincount(labels[body], minlength=count + 1) > 0
    touched[0] = False
    return np.asarray(touched.take(labels) | body)


def extent(mask: Array) -> CellBox:
    """The box of a mask that is not empty."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def dilated(mask: Array, side: int, outside: bool = False) -> Array:
    """The mask grown by a square of an odd side. SciPy's filters would hold a frame up for milliseconds."""
    rows, columns = mask.shape
    reach = side // 2
    padded = np.full((rows + 2 * reach, columns + 2 * reach), outside)
    padded[reach : reach + rows, reach : reach + columns] = mask
    tall = reduce(np.logical_or, (padded[n : n + rows] for n in range(side)))
    return np.asarray(reduce(np.logical_or, (tall[:, n : n + columns] for n in range(side))))


def opened(mask: Array, side: int = 5) -> Array:
    """The mask without whatever is thinner than a square of this side."""
    return dilated(~dilated(~mask, side), side)


def _third_percentile(levels: Array) -> int:
    rank = levels.size * 3 // 100
    return int(np.partition(levels.ravel(), rank)[rank])


def _continues_inwards(brightest: Array, panels: Array) -> Array:
    """Cells whose level is not that of a panel beside them. The others are the panel's rim, which is not flat."""
    same = np.zeros(panels.shape, bool)
    levels = brightest.astype(np.int16)
    same[1:] |= panels[:-1] & (np.abs(levels[1:] - levels[:-1]) <= FLAT_DIFFERENCE)
    same[:, 1:] |= panels[:, :-1] & (np.abs(levels[:, 1:] - levels[:, :-1]) <= FLAT_DIFFERENCE)
    return ~same


def _has_speckle(brightest: Array, rough: Array) -> bool:
    """Whether a fair area is rough, and rises and falls along its rows as a drawn slope does not."""
    area = opened(dilated(rough, 3), side=11)
    if np.count_nonzero(area) < _SMALLEST_BODY * area.size / 3:
        return False
    slopes = np.sign(np.diff(brightest[::2].astype(np.int16), axis=1))
    turns = slopes[:, 1:] * slopes[:, :-1] < 0
    return bool(np.count_nonzero(turns & area[::2, 1:-1]) > 0.04 * np.count_nonzero(area[::2]))


def _is_an_echo(window: tuple[slice, slice], rough: Array) -> bool:
    """Whether a flat part is a thin band under speckle, as a saturated echo is, and no bar along the screen's edge."""
    rows, columns = window
    is_thin = rows.stop - rows.start < 0.1 * len(rough)
    if not is_thin or rows.start < 8 or rows.stop >= len(rough) - 1:
        return False
    return bool(rough[rows.start - 8 : rows.start - 2, columns].mean() > 0.4)


def _is_rectangle(part: Array) -> bool:
    """Whether a mask runs along all four sides of its bounding box."""
    sides = (part[:2].any(axis=0), part[-2:].any(axis=0), part[:, :2].any(axis=1), part[:, -2:].any(axis=1))
    shares = sorted(side.mean() for side in sides)
    return bool(shares[1] > 0.9 or shares[0] > 0.75)


def _with_small_holes(part: Array, largest_hole: float) -> Array:
    labels, _ = ndimage.label(~part)
    is_small = np.bincount(labels.ravel()) < largest_hole
    is_small[0] = True
    return is_small.take(labels)
