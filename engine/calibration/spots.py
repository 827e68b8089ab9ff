"""Finds the bright spots where wires cross an image, and which of them form the phantom's Ns.

Sizes follow the frame's size, and levels its brightest spot, so the user has nothing to tune.
"""

import itertools

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array

_WORKING_ROWS = 200
_PEAK_WINDOW = 5
_SPOT_REACH = 9
_BACKGROUND_WINDOW = 21
_LEAST_CONTRAST = 4.0
_FAINTEST_SHARE = 0.03
_SPARE_SPOTS = 8
_MOST_PEAKS = 100
_CENTRE_LEVEL = 0.2
_OFF_LINE = 0.03  # Of an N's width.
_LEAST_GAP = 0.04
_STEEPEST_SLOPE = 1.5
_MOST_LINES = 24
_OFF_PATTERN = 0.03


def find_spots(grey: Array, wires: int) -> Array:
    """The brightest spots of a frame, brightest first, as (n, 3): column, row and contrast."""
    block = max(len(grey) // _WORKING_ROWS, 1)
    rows = len(grey) // block
    columns = grey.shape[1] // block
    bands = grey[: rows * block, : columns * block].reshape(rows, block, -1).sum(axis=1, dtype=np.float32)
    small = sum(bands[:, offset::block] for offset in range(block)) / block**2
    smooth = ndimage.gaussian_filter(small, 1.0)
    # An opening keeps whatever is long either way, such as the tank's floor or a panel's edge.
    background = np.maximum(
        ndimage.grey_opening(smooth, size=(1, 2 * _BACKGROUND_WINDOW)),
        ndimage.grey_opening(smooth, size=(_BACKGROUND_WINDOW, 1)),
    )
    contrast = smooth - background
    least = max(_LEAST_CONTRAST, _FAINTEST_SHARE * contrast.max())
    peaks = np.argwhere((contrast > least) & (contrast == ndimage.maximum_filter(contrast, _PEAK_WINDOW)))
    spots: list[tuple[float, float, float]] = []
    for row, column in peaks[np.argsort(-contrast[tuple(peaks.T)], kind="stable")][:_MOST_PEAKS]:
        centre = _centre(contrast, row, column)
        if centre is None:
            continue
        x, y = (centre + 0.5) * block - 0.5
        if all(max(abs(x - other[0]), abs(y - other[1])) > _PEAK_WINDOW * block / 2 for other in spots):
            spots.append((x, y, contrast[row, column]))
        if len(spots) == wires + _SPARE_SPOTS:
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


def best_pattern(spots: Array, candidates: Array, section: Array) -> Array | None:
    """The brightest candidate that looks like the phantom, as (count, 3, 2) pixels.

    section: (count, 2, 2), where the left and right wire of each N cross a plane square to them. Any other plane
        shows an affine copy of that.
    """
    design = np.column_stack([section.reshape(-1, 2), np.ones(2 * len(section))])
    pixels = spots[candidates, :2]
    sides = pixels[:, :, [0, 2]].reshape(len(candidates), len(design), 2)
    misses = np.linalg.norm(design @ np.linalg.pinv(design) @ sides - sides, axis=2).max(axis=1)
    widths = np.linalg.norm(pixels[:, :, 2] - pixels[:, :, 0], axis=2).max(axis=1)
    fitting = np.flatnonzero(misses < _OFF_PATTERN * widths)
    return pixels[fitting[0]] if len(fitting) else None
