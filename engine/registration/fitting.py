"""The robust point-to-plane fit. It takes eight poses at a time, one to each lane of a vector."""

from typing import Any, NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import inlined, kernel
from sonostream.engine.simd import LANES, filled, load, root, store, whole

_STRIDE = 1.5  # Reweighted least squares takes steps that are too short, so lengthen those near the end.
# Each point has this many vectors of work. They begin with its position, and then hold its equation.
_FIELDS = 9
_POSITION = 0
_DIRECTION = 3
_DISTANCE = 6
_WEIGHT = 7
_SAMPLE = 3  # Until its direction is known: the nearest point and its normal.


class Lattice(NamedTuple):
    """A surface's points, and which is nearest to each cell of a box.

    nearest: for each cell, a row of `samples`. samples: (n, 6) float32, the surface's points and normals.
    """

    nearest: Array
    samples: Array
    cell_mm: float


def fit(lattice: Lattice, poses: Array, points: Array, scales_mm: Array) -> Array:
    """Improves the (n, 3, 4) poses in place. The last scale takes no step. Returns (n, points) distances."""
    grouped = _in_lanes(poses.reshape(-1, 12), 12)
    distances = _fit(*lattice, grouped, np.ascontiguousarray(points, np.float32), np.array(scales_mm, np.float32))
    poses[:] = _in_rows(grouped, len(poses)).reshape(-1, 3, 4)
    return _in_rows(distances, len(poses))


def offsets(lattice: Lattice, points: Array) -> Array:
    """(n, 4): the unit direction away from the surface, and the distance."""
    work = _in_lanes(points, _FIELDS)
    _measure(*lattice, work)
    return _in_rows(work[:, _DIRECTION : _DISTANCE + 1], len(points)).astype(float)


def _in_lanes(rows: Array, width: int) -> Array:
    padded = np.zeros((-(-len(rows) // LANES) * LANES, width), np.float32)
    padded[: len(rows), : rows.shape[1]] = rows
    return padded.reshape(-1, LANES, width).transpose(0, 2, 1).copy()


def _in_rows(groups: Array, count: int) -> Array:
    return groups.transpose(0, 2, 1).reshape(-1, groups.shape[1])[:count]


@inlined
def _get(vectors: Array, index: int) -> Any:
    return load(vectors, index * LANES)


@inlined
def _put(vectors: Array, index: int, vector: Any) -> None:
    store(vectors, index * LANES, vector)


@inlined
def _three(vectors: Array, first: int) -> tuple[Any, Any, Any]:
    return load(vectors, first * LANES), load(vectors, (first + 1) * LANES), load(vectors, (first + 2) * LANES)


@inlined
def _put_three(vectors: Array, first: int, values: tuple[Any, Any, Any]) -> None:
    for n in range(3):
        store(vectors, (first + n) * LANES, values[n])


@inlined
def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _cross(a: Any, b: Any) -> tuple[Any, Any, Any]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def _moved(a: Any, times: Any, b: Any) -> tuple[Any, Any, Any]:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


@kernel
def _measure(nearest: Array, samples: Array, cell_mm: float, work: Array) -> None:
    """From each position to its direction and distance. Look-ups have loops of their own, so that they overlap."""
    rows = np.empty((len(work), LANES), np.uint32)
    flat = nearest.reshape(-1)
    for n in range(len(work)):
        cell = whole(filled(0))
        for axis in range(3):
            along = _get(work, n * _FIELDS + _POSITION + axis) * (1 / cell_mm)
            cell = cell * nearest.shape[axis] + whole(min(max(along, 0), nearest.shape[axis] - 1))
        _put(rows, n, cell)
    for n in range(len(work)):
        for lane in range(LANES):
            rows[n, lane] = flat[rows[n, lane]]
    for n in range(len(work)):
        for lane in range(LANES):
            row = rows[n, lane]
            for field in range(6):
                work[n, _SAMPLE + field, lane] = samples[row, field]
    for at in range(0, len(work) * _FIELDS, _FIELDS):
        away = _moved(_three(work, at + _POSITION), -1, _three(work, at + _SAMPLE))
        normal = _three(work, at + _SAMPLE + 3)
        height = _dot(away, normal)
        aside = _moved(away, 0 - height, normal)
        # Sideways distance within a cell or two only says that the samples are apart; beyond, the surface has ended.
        kept = max(1 - 2 * cell_mm / root(_dot(aside, aside) + 1e-12), 0)
        x, y, z = _moved((kept * aside[0], kept * aside[1], kept * aside[2]), height + 1e-7, normal)
        distance = root(x * x + y * y + z * z + 1e-20)
        inverse = 1 / distance
        _put_three(work, at + _DIRECTION, (x * inverse, y * inverse, z * inverse))
        _put(work, at + _DISTANCE, distance)


@kernel
def _equations(work: Array, pose: Array, scale_mm: float, system: Array) -> None:
    """The (6, 7) normal equations of a turn and a shift that would take the distances away."""
    total = filled(1e-3)
    end = len(work) * _FIELDS
    shift = _get(pose, 3), _get(pose, 7), _get(pose, 11)
    for at in range(0, end, _FIELDS):
        ratio = _get(work, at + _DISTANCE) * (1 / scale_mm)
        weight = max(1 - ratio * ratio * (1 / 64), 0) / (1 + ratio * ratio)  # Cauchy's, tapered to nothing for strays.
        _put(work, at + _WEIGHT, weight)
        _put_three(work, at, _cross(_moved(_three(work, at + _POSITION), -1, shift), _three(work, at + _DIRECTION)))
        total += weight
    for row in range(6):
        turn = slide = (filled(0), filled(0), filled(0))
        gap = filled(0)
        for at in range(0, end, _FIELDS):
            own = _get(work, at + _WEIGHT) * _get(work, at + row)
            turn = _moved(turn, own, _three(work, at))
            slide = _moved(slide, own, _three(work, at + _DIRECTION))
            gap += own * _get(work, at + _DISTANCE)
        _put_three(system, 7 * row, turn)
        _put_three(system, 7 * row + 3, slide)
        _put(system, 7 * row + 6, 0 - gap)
        # Holds a direction that slides freely.
        _put(system, 8 * row, _get(system, 8 * row) * 1.00002 + total * (0.3 if row < 3 else 1e-3))


@kernel
def _solve(system: Array) -> None:
    """Gauss-Jordan, for a positive definite system. The last column becomes the answer."""
    for pivot in range(6):
        inverse = 1 / _get(system, 8 * pivot)
        for column in range(pivot + 1, 7):
            own = _get(system, 7 * pivot + column) * inverse
            for row in range(6):
                reduced = _get(system, 7 * row + column) - _get(system, 7 * row + pivot) * own
                _put(system, 7 * row + column, own if row == pivot else reduced)


@kernel
def _advance(pose: Array, system: Array, stride: float) -> None:
    """Turns about the scan's origin by the answer's first half, and shifts by its second."""
    half = _get(system, 6) * (stride / 2), _get(system, 13) * (stride / 2), _get(system, 20) * (stride / 2)
    gain = 2 / (1 + _dot(half, half))
    for axis in range(3):
        column = _get(pose, axis), _get(pose, 4 + axis), _get(pose, 8 + axis)
        once = _cross(half, column)
        column = _moved(column, gain, _moved(once, 1, _cross(half, once)))
        for row in range(3):
            _put(pose, 4 * row + axis, column[row])
        _put(pose, 4 * axis + 3, _get(pose, 4 * axis + 3) + _get(system, 7 * axis + 27) * stride)


@kernel
def _fit(nearest: Array, samples: Array, cell_mm: float, poses: Array, points: Array, scales: Array) -> Array:
    distances = np.empty((len(poses), len(points), LANES), np.float32)
    work = np.empty((len(points), _FIELDS, LANES), np.float32)
    system = np.empty((6, 7, LANES), np.float32)
    for group in range(len(poses)):
        pose = poses[group]
        for step in range(len(scales)):
            for axis in range(3):
                turn = _three(pose, 4 * axis)
                shift = _get(pose, 4 * axis + 3)
                for n in range(len(points)):
                    point = points[n, 0], points[n, 1], points[n, 2]
                    _put(work, n * _FIELDS + _POSITION + axis, _dot(turn, point) + shift)
            _measure(nearest, samples, cell_mm, work)
            if step < len(scales) - 1:
                _equations(work, pose, scales[step], system)
                _solve(system)
                _advance(pose, system, _STRIDE if step > 3 else 1.0)
        for n in range(len(points)):
            _put(distances, group * len(points) + n, _get(work, n * _FIELDS + _DISTANCE))
    return distances
