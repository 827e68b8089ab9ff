"""Small filters on (depth, line) float32 arrays. Edges repeat."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel
from sonostream.engine.simd import LANES, filled, load, store

_RUN = 4 * LANES


@lru_cache(maxsize=256)
def gaussian(sigma_cells: float) -> Array:
    """The taps of a Gaussian blur."""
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
def _correlated(padded: Array, taps: Array, stride: int, count: int) -> Array:
    """The first `count` sums of taps `stride` apart. `padded` has `_RUN` more elements than they need."""
    result = np.empty(count + _RUN, np.float32)
    for first in range(0, count, _RUN):
        a = b = c = d = filled(0)
        for k in range(len(taps)):
            at = first + k * stride
            tap = taps[k]
            a = a + tap * load(padded, at)
            b = b + tap * load(padded, at + LANES)
            c = c + tap * load(padded, at + 2 * LANES)
            d = d + tap * load(padded, at + 3 * LANES)
        store(result, first, a)
        store(result, first + LANES, b)
        store(result, first + 2 * LANES, c)
        store(result, first + 3 * LANES, d)
    return result[:count]


@kernel
def along_depth(cells: Array, taps: Array) -> Array:
    """Correlate each line with an odd number of taps."""
    depths, lines = cells.shape
    padded = np.empty((depths + len(taps) + _RUN // lines, lines), np.float32)
    for depth in range(len(padded)):
        source = cells[min(max(depth - len(taps) // 2, 0), depths - 1)]
        out = padded[depth]
        for line in range(lines):
            out[line] = source[line]
    return _correlated(padded, taps, lines, cells.size).reshape(cells.shape)


@kernel
def across_lines(cells: Array, taps: Array) -> Array:
    """Correlate each depth with an odd number of taps."""
    depths, lines = cells.shape
    radius = len(taps) // 2
    width = lines + len(taps) - 1
    padded = np.zeros((depths + 2 + _RUN // width, width), np.float32)
    result = np.empty_like(cells)
    for depth in range(depths):
        source = cells[depth]
        row = padded[depth]
        middle = padded[depth, radius:]
        for line in range(lines):
            middle[line] = source[line]
        for k in range(radius):
            row[k] = source[0]
            middle[lines + k] = source[lines - 1]
    sums = _correlated(padded, taps, 1, depths * width)
    for depth in range(depths):
        source = sums[depth * width :]
        out = result[depth]
        for line in range(lines):
            out[line] = source[line]
    return result


def weighted_sum(terms: Sequence[Array], weights: Sequence[float], constant: float) -> Array:
    """The sum of weighted arrays and a constant.

    It is not itself a kernel, since numba would compile one for each number of terms, and stall a live server.
    """
    total = np.full(terms[0].shape, constant, np.float32)
    factors = [*weights, 0.0, 0.0]
    padded = (*terms, terms[0], terms[0])
    for n in range(0, len(terms), 3):  # Three at a time, since storing each sum costs more than making it.
        _add_three(total, padded[n], padded[n + 1], padded[n + 2], *factors[n : n + 3])
    return total


@kernel
def _add_three(total: Array, first: Array, second: Array, third: Array, x: float, y: float, z: float) -> None:
    sums = total.ravel()
    a = first.ravel()
    b = second.ravel()
    c = third.ravel()
    for i in range(len(sums)):
        sums[i] += np.float32(x) * a[i] + np.float32(y) * b[i] + np.float32(z) * c[i]


@kernel
def bounded(cells: Array, low: float, high: float, scale: float, shift: float) -> Array:
    """`cells * scale + shift`, clipped, in one pass. What is not a number becomes `low`."""
    source = cells.ravel()
    result = np.empty(cells.size, np.float32)
    least = np.float32(low)
    most = np.float32(high)
    factor = np.float32(scale)
    offset = np.float32(shift)
    for i in range(len(result)):
        value = source[i] * factor + offset
        result[i] = (value if value < most else most) if value > least else least
    return result.reshape(cells.shape)


@kernel
def scan_lines(cells: Array) -> tuple[Array, Array, Array, Array, Array]:
    """For each cell, itself included: the sum and the mean above it, the same below it, and the maximum below it."""
    depths, lines = cells.shape
    above, mean_above, below, mean_below, peak = np.empty((5, depths, lines), np.float32)
    start = np.zeros(lines, np.float32)
    for depth in range(depths):
        up = depths - 1 - depth
        share = np.float32(1 / (depth + 1))
        for sums, means, at, step in ((above, mean_above, depth, -1), (below, mean_below, up, 1)):
            before = sums[at + step] if depth else start
            here = cells[at]
            total = sums[at]
            mean = means[at]
            for line in range(lines):
                total[line] = before[line] + here[line]
                mean[line] = (before[line] + here[line]) * share
        before = peak[up + 1] if depth else cells[up]
        here = cells[up]
        out = peak[up]
        for line in range(lines):
            out[line] = here[line] if here[line] > before[line] else before[line]
    return above, mean_above, below, mean_below, peak
