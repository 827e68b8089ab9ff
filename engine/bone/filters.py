"""Small filters on (depth, line) float32 arrays. Edges repeat."""

from functools import lru_cache

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel


@lru_cache(maxsize=256)
def gaussian(sigma_cells: float) -> Array:
    radius = min(max(round(2.2 * sigma_cells), 1), 24)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma_cells, 1e-3)) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def smooth(cells: Array, depth_sigma: float, line_sigma: float) -> Array:
    """Gaussian blur; the widths are in cells."""
    return across_lines(along_depth(cells, gaussian(depth_sigma)), gaussian(line_sigma))


@lru_cache(maxsize=256)
def _shifted_rows(depths: int, shift: int) -> Array:
    return np.clip(np.arange(depths) + shift, 0, depths - 1)


def deeper(cells: Array, shift: int) -> Array:
    """For each cell, the value `shift` cells farther down its line."""
    return cells.take(_shifted_rows(len(cells), shift), axis=0)


@kernel
def along_depth(cells: Array, taps: Array) -> Array:
    """Correlate each line with an odd number of taps."""
    depths, lines = cells.shape
    result, padded = np.zeros_like(cells), np.zeros(len(taps) + 2, np.float32)
    for k in range(len(taps)):
        padded[k] = taps[k]
    for depth in range(depths):
        out = result[depth]
        for k in range(0, len(taps), 3):  # Three at a time, since storing each sum costs more than making it.
            first = depth + k - len(taps) // 2
            a, tap_a = cells[min(max(first, 0), depths - 1)], padded[k]
            b, tap_b = cells[min(max(first + 1, 0), depths - 1)], padded[k + 1]
            c, tap_c = cells[min(max(first + 2, 0), depths - 1)], padded[k + 2]
            for line in range(lines):
                out[line] += tap_a * a[line] + tap_b * b[line] + tap_c * c[line]
    return result


@kernel
def across_lines(cells: Array, taps: Array) -> Array:
    """Correlate each depth with an odd number of taps."""
    depths, lines = cells.shape
    radius = len(taps) // 2
    result = np.zeros_like(cells)
    padded = np.empty(lines + 2 * radius, np.float32)
    for depth in range(depths):
        out, source, middle = result[depth], cells[depth], padded[radius:]
        for line in range(lines):
            middle[line] = source[line]
        for k in range(radius):
            padded[k], middle[lines + k] = source[0], source[lines - 1]
        for k in range(len(taps)):
            shifted, tap = padded[k:], taps[k]
            for line in range(lines):
                out[line] += tap * shifted[line]
    return result


@kernel
def add_scaled(total: Array, cells: Array, weight: float) -> None:
    """`total += weight * cells`, without the temporary array."""
    flat, source, factor = total.ravel(), cells.ravel(), np.float32(weight)
    for i in range(len(flat)):
        flat[i] += factor * source[i]


@kernel
def scan_lines(cells: Array) -> tuple[Array, Array, Array]:
    """For each cell, itself included: the sum above it, the sum below it and the maximum below it."""
    depths, lines = cells.shape
    above, below, peak = cells.copy(), cells.copy(), cells.copy()
    for depth in range(1, depths):
        up = depths - 1 - depth
        for line in range(lines):
            above[depth, line] += above[depth - 1, line]
        for line in range(lines):
            below[up, line] += below[up + 1, line]
        for line in range(lines):
            peak[up, line] = max(peak[up, line], peak[up + 1, line])
    return above, below, peak
