"""Probabilistic boosting trees (Tu 2005) over 3-D Haar features and steerable features.

A feature is a row of 12 numbers. A Haar feature has two boxes, each a low and a high corner in cells from the
centre. A steerable one has a point and a step in the box's own frame, three weights for the samples before,
at and after that point, and a flag for taking the absolute value. Both are divided by the local mean.
"""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel

FEATURE = 12
WINDOW = 14  # Half the side of the cube that Haar features lie in, in cells.
_NEGLIGIBLE = 0.1  # A branch with less weight than this is not followed.
_REJECTED = 0.05
_SURROUNDINGS = np.array([[0] * 6 + [-9] * 3 + [10] * 3], np.int32)
_BLOCK = 128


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
            yes = 1 / (1 + np.exp(-2 * _votes(stumps, values.T)))
            for child, passed in ((2 * node + 1, weights * (1 - yes)), (2 * node + 2, weights * yes)):
                # A box that is all but rejected already gains nothing from a closer look.
                follow = (passed >= _NEGLIGIBLE) & (self.counts[child] > 0) & (yes > _REJECTED)
                result[boxes] += np.where(follow, 0, passed * self.shares[child])
                if follow.any():
                    reaching[child] = boxes[follow], passed[follow]
        return result


def features(table: Array, cube: Cube, centres: Array, frames: Array | None = None) -> Array:
    """(n, features). They are stored feature by feature, which lets the kernels take many boxes at once."""
    places = np.ascontiguousarray(centres.T, np.float32)
    cells = places.astype(np.int32)
    gains = 1 / (_haar(_SURROUNDINGS, cube.integral, cells)[0] + 10)
    if frames is None:
        return np.asarray(_haar(table[:, :FEATURE].astype(np.int32), cube.integral, cells) * gains).T
    axes = np.ascontiguousarray(frames.transpose(1, 2, 0), np.float32)
    return np.asarray(_steerable(table, cube.voxels, places, axes) * gains).T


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


@kernel
def _haar(table: Array, integral: Array, cells: Array) -> Array:
    """Each row's second box's mean, less its first's. Outside the cube is black."""
    result, sums = np.zeros((len(table), cells.shape[1]), np.float32), integral.reshape(-1)
    ends = np.empty((3, 2, _BLOCK), np.uint32)
    strides = integral.shape[1] * integral.shape[2], integral.shape[2], 1
    for start in range(0, cells.shape[1], _BLOCK):
        count = min(_BLOCK, cells.shape[1] - start)
        for feature in range(len(table)):
            out = result[feature, start:]
            for box in range(2):
                size = 2 * box - 1
                for axis in range(3):
                    low, high = table[feature, 6 * box + axis], table[feature, 6 * box + 3 + axis]
                    along, last, stride = (
                        cells[axis, start:],
                        np.int32(integral.shape[axis] - 1),
                        np.int32(strides[axis]),
                    )
                    size *= high - low
                    for n in range(count):
                        ends[axis, 0, n] = min(max(np.int32(along[n] + low), np.int32(0)), last) * stride
                        ends[axis, 1, n] = min(max(np.int32(along[n] + high), np.int32(0)), last) * stride
                for n in range(count if size else 0):
                    i, x, j, y = ends[0, 0, n], ends[0, 1, n], ends[1, 0, n], ends[1, 1, n]
                    k, z = ends[2, 0, n], ends[2, 1, n]
                    far = sums[x + y + z] - sums[x + j + z] - sums[x + y + k] + sums[x + j + k]
                    near = sums[i + y + z] - sums[i + j + z] - sums[i + y + k] + sums[i + j + k]
                    out[n] += (far - near) / size
    return result


@kernel
def _steerable(table: Array, voxels: Array, places: Array, axes: Array) -> Array:
    result, flat, count = np.zeros((len(table), places.shape[1]), np.float32), voxels.reshape(-1), places.shape[1]
    index, weights = np.empty(count, np.uint32), np.empty(count, np.float32)
    for feature in range(len(table)):
        row, out = table[feature], result[feature]
        for tap in range(3):
            if row[6 + tap] == 0:
                continue
            step = np.float32(tap - 1)
            u, v, w = row[0] + step * row[3], row[1] + step * row[4], row[2] + step * row[5]
            index[:], weights[:] = 0, row[6 + tap]
            for axis in range(3):
                side = np.int32(voxels.shape[axis])
                for n in range(count):
                    at = places[axis, n] + u * axes[0, axis, n] + v * axes[1, axis, n] + w * axes[2, axis, n]
                    at += np.float32(0.5)
                    inside = (at >= np.float32(0)) & (at < np.float32(side))
                    index[n] = index[n] * side + np.int32(at if inside else np.float32(0))
                    weights[n] *= np.float32(inside)
            for n in range(count):
                out[n] += weights[n] * flat[index[n]]
        for n in range(count if row[9] else 0):
            out[n] = abs(out[n])
    return result


@kernel
def _votes(stumps: Array, values: Array) -> Array:
    """values: (features, n)."""
    totals = np.zeros(values.shape[1])
    for feature in range(len(stumps)):
        threshold, below, above = stumps[feature, FEATURE], stumps[feature, FEATURE + 1], stumps[feature, FEATURE + 2]
        for n in range(len(totals)):
            totals[n] += above if values[feature, n] > threshold else below
    return totals
