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
_SURROUNDINGS = np.array([[0] * 6 + [-9] * 3 + [10] * 3], np.float32)
_NO_AXES = np.empty((3, 3, 0), np.float32)
_BLOCK = 128


class Cube:
    """Voxels on a cubic lattice, with their integral volume. Positions are indices, in the array's order."""

    def __init__(self, voxels: Array) -> None:
        self.voxels = voxels
        self.integral = _integral(voxels)


class Tree(NamedTuple):
    """A tree of boosted classifiers. Node n's children are 2n + 1, for "no", and 2n + 2.

    stumps: (nodes, most, FEATURE + 3): a feature, its threshold, and the votes below and above it.
    counts: each node's stumps; a leaf has none.
    shares: each node's share of positive examples.
    """

    stumps: Array
    counts: Array
    shares: Array

    def is_sound(self) -> bool:
        """Whether its arrays fit together. Kernels do not check their indices."""
        nodes, most, width = self.stumps.shape
        if width != FEATURE + 3 or not self.counts.shape == self.shares.shape == (nodes,):
            return False
        leaves = self.counts[(nodes - 1) // 2 :]
        return bool(self.counts[0] > 0 and self.counts.max() <= most and not leaves.any())

    def root(self) -> "Tree":
        """The tree cut down to its first node, which is quick and rough."""
        counts = np.zeros_like(self.counts)
        counts[0] = self.counts[0]
        return self._replace(counts=counts)

    def probability(self, cube: Cube, centres: Array, frames: Array | None = None) -> Array:
        """The probability of the anatomy being in each of n boxes.

        centres: (n, 3) cells.
        frames: (n, 3, 3), whose rows are each box's axes times its side. None for a tree of Haar features.
        """
        places = np.ascontiguousarray(centres.T, np.float32)
        axes = _NO_AXES if frames is None else np.ascontiguousarray(frames.transpose(1, 2, 0), np.float32)
        return _walk(*self, cube.voxels, cube.integral, places, axes, _gains(cube, places))


def features(table: Array, cube: Cube, centres: Array, frames: Array | None = None) -> Array:
    """The (n, features) values of a table of features, for boxes given as in `Tree.probability`.

    They are stored feature by feature, which lets the kernels take many boxes at once.
    """
    places = np.ascontiguousarray(centres.T, np.float32)
    gains = _gains(cube, places)
    if frames is None:
        return np.asarray(_haar(table, cube.integral, places.astype(np.int32)) * gains).T
    axes = np.ascontiguousarray(frames.transpose(1, 2, 0), np.float32)
    return np.asarray(_steerable(table, cube.voxels, places, axes) * gains).T


def _gains(cube: Cube, places: Array) -> Array:
    """What divides the features at (3, n) places by the local mean."""
    return np.asarray(1 / (_haar(_SURROUNDINGS, cube.integral, places.astype(np.int32))[0] + 10))


@kernel
def _walk(
    stumps: Array,
    counts: Array,
    shares: Array,
    voxels: Array,
    integral: Array,
    places: Array,
    axes: Array,
    gains: Array,
) -> Array:
    """Pass every box down a tree, one node at a time. axes: (3, 3, n), or empty for Haar features."""
    result = np.zeros(len(gains))
    reaching = np.zeros((len(counts) // 2 + 1, len(gains)))  # Each box's weight at each node that is no leaf.
    reaching[0] = 1
    for node in range(len(reaching)):
        boxes = np.flatnonzero(reaching[node])
        if not len(boxes):
            continue
        own = stumps[node, : counts[node]]
        if axes.size:
            own_axes = _columns(axes.reshape(9, -1), boxes).reshape(3, 3, -1)
            values = _steerable(own, voxels, _columns(places, boxes), own_axes)
        else:
            values = _haar(own, integral, _columns(places, boxes).astype(np.int32))
        votes = _votes(own, values, gains[boxes])
        for n, box in enumerate(boxes):
            yes = 1 / (1 + np.exp(-2 * votes[n]))
            for child, share in ((2 * node + 1, 1 - yes), (2 * node + 2, yes)):
                passed = reaching[node, box] * share
                # A box that is all but rejected already gains nothing from a closer look.
                if passed >= _NEGLIGIBLE and counts[child] > 0 and yes > _REJECTED:
                    reaching[child, box] = passed
                else:
                    result[box] += passed * shares[child]
    return result


@kernel
def _columns(rows: Array, indices: Array) -> Array:
    result = np.empty((len(rows), len(indices)), np.float32)
    for row in range(len(rows)):
        for n in range(len(indices)):
            result[row, n] = rows[row, indices[n]]
    return result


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
    result = np.zeros((len(table), cells.shape[1]), np.float32)
    sums = integral.reshape(-1)
    ends = np.empty((3, 2, _BLOCK), np.uint32)
    strides = integral.shape[1] * integral.shape[2], integral.shape[2], 1
    for start in range(0, cells.shape[1], _BLOCK):
        count = min(_BLOCK, cells.shape[1] - start)
        for feature in range(len(table)):
            out = result[feature, start:]
            for box in range(2):
                size = 2 * box - 1  # The box's cells, negative for the first.
                for axis in range(3):
                    low = np.int32(table[feature, 6 * box + axis])
                    high = np.int32(table[feature, 6 * box + 3 + axis])
                    along = cells[axis, start:]
                    last = np.int32(integral.shape[axis] - 1)
                    stride = np.int32(strides[axis])
                    size *= int(high - low)
                    for n in range(count):
                        ends[axis, 0, n] = min(max(np.int32(along[n] + low), np.int32(0)), last) * stride
                        ends[axis, 1, n] = min(max(np.int32(along[n] + high), np.int32(0)), last) * stride
                if size == 0:
                    continue
                share = 1 / size
                for n in range(count):
                    a0 = ends[0, 0, n]
                    a1 = ends[0, 1, n]
                    b0 = ends[1, 0, n]
                    b1 = ends[1, 1, n]
                    c0 = ends[2, 0, n]
                    c1 = ends[2, 1, n]
                    far = sums[a1 + b1 + c1] - sums[a1 + b0 + c1] - sums[a1 + b1 + c0] + sums[a1 + b0 + c0]
                    near = sums[a0 + b1 + c1] - sums[a0 + b0 + c1] - sums[a0 + b1 + c0] + sums[a0 + b0 + c0]
                    out[n] += (far - near) * share
    return result


@kernel
def _steerable(table: Array, voxels: Array, places: Array, axes: Array) -> Array:
    """Each row's weighted sum of three nearest voxels. places: (3, n). axes: (3, 3, n)."""
    count = places.shape[1]
    result = np.zeros((len(table), count), np.float32)
    flat = voxels.reshape(-1)
    index = np.empty(count, np.uint32)
    weights = np.empty(count, np.float32)
    for feature in range(len(table)):
        row = table[feature]
        out = result[feature]
        for tap in range(3):
            if row[6 + tap] == 0:
                continue
            step = np.float32(tap - 1)
            u = row[0] + step * row[3]
            v = row[1] + step * row[4]
            w = row[2] + step * row[5]
            index[:] = 0
            weights[:] = row[6 + tap]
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
        if row[9]:
            for n in range(count):
                out[n] = abs(out[n])
    return result


@kernel
def _votes(stumps: Array, values: Array, gains: Array) -> Array:
    """The stumps' total vote for each box, from (features, n) values."""
    totals = np.zeros(values.shape[1])
    for feature in range(len(stumps)):
        threshold, below, above = stumps[feature, FEATURE:]
        for n in range(len(totals)):
            totals[n] += above if values[feature, n] * gains[n] > threshold else below
    return totals
