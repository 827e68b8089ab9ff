"""Finds the bright spots where wires cross an image, and which of them form the phantom's Ns.

Sizes follow the frame's size, and levels its brightest spot, so the user has nothing to tune.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array

_WORKING_ROWS = 200
_PEAK_WINDOW = 5
_SPOT_REACH = 9
_BACKGROUND_WINDOW = 21
_LEAST_CONTRAST = 4.0
_FAINTEST_SHARE = 0.03
_STAYING_SHARE = 0.3
_SPARE_SPOTS = 8
_MOST_PEAKS = 100
_CENTRE_LEVEL = 0.2
_OFF_LINE = 0.03  # Of an N's width.
_LEAST_GAP = 0.04
_STEEPEST_SLOPE = 1.5
_MOST_LINES = 24
_OFF_PATTERN = 0.03


class ShrunkFrame(NamedTuple):
    """A frame at the size at which echoes are looked for.

    grey: float32, smoothed. block: how many of the frame's pixels make one of its own, each way.
    """

    grey: Array
    block: int

    def in_frame(self, points: Array) -> Array:
        """The frame's own columns and rows, for (n, 2) of this one's."""
        return (points + 0.5) * self.block - 0.5


def shrunk(grey: Array) -> ShrunkFrame:
    """A frame, averaged down to 200 to 400 rows."""
    block = max(len(grey) // _WORKING_ROWS, 1)
    rows = len(grey) // block
    columns = grey.shape[1] // block
    bands = grey[: rows * block, : columns * block].reshape(rows, block, -1).sum(axis=1, dtype=np.float32)
    small = sum(bands[:, offset::block] for offset in range(block)) / block**2
    return ShrunkFrame(ndimage.gaussian_filter(small, 1.0), block)


def find_spots(frame: ShrunkFrame, darkest: Array, wires: int) -> Array:
    """The likeliest spots of a frame, as (n, 3): column, row and weight.

    darkest: each pixel's least value over the sweep. A spot that never leaves is most likely text on the screen,
        though a stepper can keep a wire in place too. So a few such spots are kept, with hardly any weight.
    """
    # An opening keeps whatever is long either way, such as the tank's floor or a panel's edge.
    background = np.maximum(
        ndimage.grey_opening(frame.grey, size=(1, 2 * _BACKGROUND_WINDOW)),
        ndimage.grey_opening(frame.grey, size=(_BACKGROUND_WINDOW, 1)),
    )
    contrast = frame.grey - background
    peaks = find_peaks(contrast)
    heights = contrast[tuple(peaks.T)]
    stays = (frame.grey - darkest)[tuple(peaks.T)] < _STAYING_SHARE * heights
    is_clear = heights > _FAINTEST_SHARE * heights[~stays].max(initial=0)
    moving = _spots_at(contrast, peaks[is_clear & ~stays], wires + _SPARE_SPOTS)
    staying = _spots_at(contrast, peaks[is_clear & stays], wires - wires // 3)
    staying[:, 2] = _LEAST_CONTRAST
    spots = np.vstack([moving, staying])
    spots[:, :2] = frame.in_frame(spots[:, :2])
    return spots


def find_peaks(contrast: Array) -> Array:
    """The row and the column of each local maximum that stands out, highest first."""
    peaks = np.argwhere((contrast > _LEAST_CONTRAST) & (contrast == ndimage.maximum_filter(contrast, _PEAK_WINDOW)))
    return peaks[np.argsort(-contrast[tuple(peaks.T)], kind="stable")]


def _spots_at(contrast: Array, peaks: Array, most: int) -> Array:
    """The column, row and contrast of the spots that the first peaks belong to."""
    spots: list[tuple[float, float, float]] = []
    for row, column in peaks[:_MOST_PEAKS]:
        centre = _centre(contrast, row, column)
        if centre is None:
            continue
        x, y = centre
        if all(max(abs(x - other[0]), abs(y - other[1])) > _PEAK_WINDOW / 2 for other in spots):
            spots.append((x, y, contrast[row, column]))
        if len(spots) == most:
            break
    return np.array(spots).reshape(-1, 3)


def _centre(contrast: Array, row: int, column: int) -> Array | None:
    """The weighted column and row of the bright patch round a peak. None if the patch is a stretch of a line."""
    top = max(row - _SPOT_REACH, 0)
    left = max(column - 2 * _SPOT_REACH, 0)
    window = contrast[top : row + _SPOT_REACH + 1, left : column + 2 * _SPOT_REACH + 1]
    above = window - _CENTRE_LEVEL * contrast[row, column]
    patches, _ = ndimage.label(above > 0)
    ys, xs = np.nonzero(patches == patches[row - top, column - left])
    if xs.min() == 0 and xs.max() == window.shape[1] - 1:
        return None
    weights = above[ys, xs]
    return np.array([left + xs @ weights / weights.sum(), top + ys @ weights / weights.sum()])


def find_lines(spots: Array) -> Array:
    """Each three spots that lie on one line, as (n, 3) indices from left to right. The brightest come first."""
    triples = np.array(list(itertools.combinations(np.argsort(spots[:, 0]), 3)), int).reshape(-1, 3)
    left, middle, right = (spots[triples[:, place], :2] for place in range(3))
    span = right - left
    step = middle - left
    squared_width = np.maximum((span**2).sum(axis=1), 1)
    share = (step * span).sum(axis=1) / squared_width
    off_line = np.abs(step[:, 0] * span[:, 1] - step[:, 1] * span[:, 0]) / squared_width
    is_level = np.abs(span[:, 1]) < _STEEPEST_SLOPE * span[:, 0]
    lines = triples[is_level & (off_line < _OFF_LINE) & (share > _LEAST_GAP) & (share < 1 - _LEAST_GAP)]
    return lines[np.argsort(-np.log(spots[lines, 2]).sum(axis=1), kind="stable")][:_MOST_LINES]


def candidate_patterns(spots: Array, count: int) -> Array:
    """Each pick of `count` lines that share no spot, as (n, count, 3) indices from the top down, brightest first."""
    lines = find_lines(spots)
    lines = lines[np.argsort(spots[lines, 1].mean(axis=1))]
    picks = lines[np.array(list(itertools.combinations(range(len(lines)), count)), int).reshape(-1, count)]
    ordered = np.sort(picks.reshape(-1, 3 * count), axis=1)
    picks = picks[(np.diff(ordered, axis=1) > 0).all(axis=1)]
    return picks[np.argsort(-np.log(spots[picks, 2]).sum(axis=(1, 2)), kind="stable")]


def best_pattern(spots: Array, candidates: Array, to_misses: Array) -> Array | None:
    """The brightest candidate that looks like the phantom, as (count, 3, 2) pixels. to_misses: from `affine_misses`."""
    pixels = spots[candidates, :2]
    sides = pixels[:, :, [0, 2]].reshape(len(candidates), len(to_misses), 2)
    misses = np.linalg.norm(to_misses @ sides, axis=2).max(axis=1)
    widths = np.linalg.norm(pixels[:, :, 2] - pixels[:, :, 0], axis=2).max(axis=1)
    fitting = np.flatnonzero(misses < _OFF_PATTERN * widths)
    return pixels[fitting[0]] if len(fitting) else None


def affine_misses(section: Array) -> Array:
    """The matrix that takes the spots of the parallel wires to their misses from the nearest possible picture.

    section: (count, 2, 2), where the left and right wire of each N cross a plane square to them. Any other plane
        shows an affine copy of that.
    """
    design = np.column_stack([section.reshape(-1, 2), np.ones(2 * len(section))])
    return np.asarray(design @ np.linalg.pinv(design) - np.eye(len(design)))
