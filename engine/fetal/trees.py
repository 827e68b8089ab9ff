"""Probabilistic boosting trees (Tu 2005) over 3-D Haar features and steerable features.

A feature is a row of 12 numbers. A Haar feature has two boxes, each a low and a high corner in cells from the
centre. A steerable one has a point and a step in the box's own frame, three weights for the samples before,
at and after that point, and a flag for taking the absolute value. Both are divided by the local mean.
"""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import inlined, kernel

FEATURE = 12
WINDOW = 14  # Half the side of the cube that Haar features lie in, in cells.
_NEGLIGIBLE = 0.1  # A branch with less weight than this is not followed.
_REJECTED = 0.05


class Cube:
    """Voxels on a cubic lattice, with their integral volume. Positions are indices, in the array's order."""

    def __init__(self, voxels: Array) -> None:
        self.voxels, self.integral = voxels, _integral(voxels)


class Tree(NamedTuple):
    """Node n's children are 2n + 1, for "no", and 2n + 2.

    stumps: (nodes, most, FEATURE + 3): a feature, its threshold, and the votes below and above it.
    counts: each node's stumps; a leaf has none. shares: each node's share of positive examples.
    """

    stumps: Array
    counts: Array
    shares: Array

    def probability(self, cube: Cube, centres: Array, frames: Array | None = None) -> Array:
        """frames: (n, 3, 3), whose rows are each box's axes times its side; None for a tree of Haar features."""
        result, reaching = np.zeros(len(centres)), {0: (np.arange(len(centres)), np.ones(len(centres)))}
        while reaching:
            node, (boxes, weights) = reaching.popitem()
            stumps = self.stumps[node, : self.counts[node]]
            values = features(stumps, cube, centres[boxes], None if frames is None else frames[boxes])
            yes = 1 / (1 + np.exp(-2 * _votes(stumps, values)))
            for child, passed in ((2 * node + 1, weights * (1 - yes)), (2 * node + 2, weights * yes)):
                # A box that is all but rejected already gains nothing from a closer look.
                follow = (passed >= _NEGLIGIBLE) & (self.counts[child] > 0) & (yes > _REJECTED)
                result[boxes] += np.where(follow, 0, passed * self.shares[child])
                if follow.any():
                    reaching[child] = boxes[follow], passed[follow]
        return result


def features(table: Array, cube: Cube, centres: Array, frames: Array | None = None) -> Array:
    """(n, features)."""
    return _features(table, cube.voxels, cube.integral, *_placed(centres, frames))


def _placed(centres: Array, frames: Array | None) -> tuple[Array, Array]:
    return np.ascontiguousarray(centres, np.float32), np.ascontiguousarray(
        np.empty((0, 3, 3)) if frames is None else frames, np.float32
    )


@kernel
def _integral(voxels: Array) -> Array:
    sums = np.zeros((voxels.shape[0] + 1, voxels.shape[1] + 1, voxels.shape[2] + 1))
    for a in range(voxels.shape[0]):
        for b in range(voxels.shape[1]):
            run = 0.0
            for c in range(voxels.shape[2]):
                run += voxels[a, b, c]
                sums[a + 1, b + 1, c + 1] = run + sums[a + 1, b, c + 1] + sums[a, b + 1, c + 1] - sums[a, b, c + 1]
    return sums


@inlined
def _box_mean(sums: Array, n0: int, n1: int, n2: int, a0: int, b0: int, c0: int, a1: int, b1: int, c1: int) -> float:
    """sums: the integral volume of n0 x n1 x n2 cells, flattened. Outside the cube is black."""
    i, x = min(max(a0, 0), n0) * (n1 + 1) * (n2 + 1), min(max(a1, 0), n0) * (n1 + 1) * (n2 + 1)
    j, y = min(max(b0, 0), n1) * (n2 + 1), min(max(b1, 0), n1) * (n2 + 1)
    k, z = min(max(c0, 0), n2), min(max(c1, 0), n2)
    far = (
        sums[np.uint64(x + y + z)]
        - sums[np.uint64(x + j + z)]
        - sums[np.uint64(x + y + k)]
        + sums[np.uint64(x + j + k)]
    )
    near = (
        sums[np.uint64(i + y + z)]
        - sums[np.uint64(i + j + z)]
        - sums[np.uint64(i + y + k)]
        + sums[np.uint64(i + j + k)]
    )
    return (far - near) / ((a1 - a0) * (b1 - b0) * (c1 - c0))


@kernel
def _features(table: Array, voxels: Array, integral: Array, centres: Array, frames: Array) -> Array:
    result, sums, (n0, n1, n2) = np.empty((len(centres), len(table)), np.float32), integral.ravel(), voxels.shape
    whole = table.astype(np.int64)
    for n in range(len(centres)):
        a, b, c = int(centres[n, 0]), int(centres[n, 1]), int(centres[n, 2])
        gain = 1 / (_box_mean(sums, n0, n1, n2, a - 9, b - 9, c - 9, a + 10, b + 10, c + 10) + 10)
        if not len(frames):
            for f in range(len(table)):
                value = 0.0
                for at in range(0, 12, 6):
                    a0, b0, c0 = a + whole[f, at], b + whole[f, at + 1], c + whole[f, at + 2]
                    a1, b1, c1 = a + whole[f, at + 3], b + whole[f, at + 4], c + whole[f, at + 5]
                    value = _box_mean(sums, n0, n1, n2, a0, b0, c0, a1, b1, c1) - value
                result[n, f] = gain * value
            continue
        for f in range(len(table)):
            value = 0.0
            for tap in range(3):
                if table[f, 6 + tap] != 0:
                    u, v, w = (
                        table[f, 0] + (tap - 1) * table[f, 3],
                        table[f, 1] + (tap - 1) * table[f, 4],
                        table[f, 2] + (tap - 1) * table[f, 5],
                    )
                    x = centres[n, 0] + u * frames[n, 0, 0] + v * frames[n, 1, 0] + w * frames[n, 2, 0] + 0.5
                    y = centres[n, 1] + u * frames[n, 0, 1] + v * frames[n, 1, 1] + w * frames[n, 2, 1] + 0.5
                    z = centres[n, 2] + u * frames[n, 0, 2] + v * frames[n, 1, 2] + w * frames[n, 2, 2] + 0.5
                    if 0 <= x < n0 and 0 <= y < n1 and 0 <= z < n2:
                        value += table[f, 6 + tap] * voxels[np.uint64(int(x)), np.uint64(int(y)), np.uint64(int(z))]
            result[n, f] = gain * (abs(value) if table[f, 9] else value)
    return result


@kernel
def _votes(stumps: Array, values: Array) -> Array:
    totals = np.zeros(len(values))
    for n in range(len(values)):
        for f in range(len(stumps)):
            totals[n] += stumps[f, FEATURE + 2] if values[n, f] > stumps[f, FEATURE] else stumps[f, FEATURE + 1]
    return totals
