"""A volume at several resolutions, sampled along any axes."""

from typing import Any, NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.bone.filters import bounded
from sonostream.engine.fetal.views import grey_range
from sonostream.engine.jit import inlined, kernel
from sonostream.engine.volume.dense import Volume

_LEVELS_MM = (0.9, 1.8, 3.6)
_BLOCK = 256


def lattice(centre: Array, steps: Array, shape: tuple[int, ...]) -> Matrix:
    """The matrix from indices to positions, for a lattice with this centre. steps: one row for each index."""
    matrix = np.eye(4)
    matrix[:3, :3] = steps.T
    matrix[:3, 3] = centre - (np.array(shape) - 1) / 2 @ steps
    return matrix


class _Level(NamedTuple):
    cell_mm: float
    voxels: Array
    reference_to_voxel: Matrix


class Pyramid:
    """A volume in 8 bits, with copies averaged to about 1, 2 and 4 mm.

    Samples run from 0 to 255 over the volume's `grey_range`, and are 0 outside it.
    original: the finest level.
    """

    def __init__(self, volume: Volume) -> None:
        voxels = volume.voxels
        black, white = grey_range(voxels)
        if voxels.dtype != np.uint8:
            voxels = _as_bytes(voxels, black, white)
            black = 0
            white = 255
        self._black = np.float32(black)
        self._gain = np.float32(255 / (white - black))
        level = Volume(_read_only(voxels), volume.voxel_to_reference)
        self.original = level
        self._levels = [_Level(0.0, level.voxels, np.linalg.inv(level.voxel_to_reference))]
        for cell_mm in _LEVELS_MM:
            most_steps = np.maximum(np.array(level.voxels.shape[::-1]) // 4, 1)
            steps = np.clip((1.25 * cell_mm / level.spacing_mm).astype(int), 1, most_steps)
            if steps.max() > 1:
                to_finer = np.diag([*steps, 1.0])
                to_finer[:3, 3] = (steps - 1) / 2
                level = Volume(_read_only(_block_means(level.voxels, *steps)), level.voxel_to_reference @ to_finer)
                reached_mm = level.spacing_mm[steps > 1].max()
                self._levels.append(_Level(reached_mm, level.voxels, np.linalg.inv(level.voxel_to_reference)))

    def holds(self, point: Array) -> bool:
        """Whether a point lies within the volume."""
        index = self._levels[0].reference_to_voxel[:3] @ np.append(point, 1)
        return bool(((index >= 0) & (index <= np.array(self.original.voxels.shape[::-1]) - 1)).all())

    def sample(self, index_to_reference: Matrix, shape: tuple[int, ...]) -> Array:
        """Float32 of this shape, indexed as the matrix is, from the coarsest level that its cells allow."""
        cell_mm = np.sqrt((index_to_reference[:3, :3] ** 2).sum(axis=0).min())
        level = next(level for level in reversed(self._levels) if level.cell_mm <= 1.15 * cell_mm)
        values = resample(level.voxels, level.reference_to_voxel @ index_to_reference, *shape)
        _stretch(values.reshape(-1), self._black, self._gain)
        return values


def _read_only(voxels: Array) -> Array:
    """Numba compiles a kernel again for arrays that cannot be written, so give it that one kind only."""
    view = np.ascontiguousarray(voxels).view()
    view.flags.writeable = False
    return view


def _as_bytes(voxels: Array, black: float, white: float) -> Array:
    result = np.empty(voxels.shape, np.uint8)
    gain = 255 / (white - black)
    for plane, out in zip(voxels, result, strict=True):
        out[:] = bounded(plane.astype(np.float32, "C") - np.float32(black), 0.5, 255.5, gain, 0.5)
    return result


@kernel
def _stretch(values: Array, black: np.float32, gain: np.float32) -> None:
    for n in range(len(values)):
        values[n] = min(max((values[n] - black) * gain, np.float32(0)), np.float32(255))


@kernel
def _block_means(voxels: Array, step_x: int, step_y: int, step_z: int) -> Array:
    result = np.empty((voxels.shape[0] // step_z, voxels.shape[1] // step_y, voxels.shape[2] // step_x), np.uint8)
    sums = np.empty(voxels.shape[2], np.int32)
    totals = np.empty(result.shape[2], np.int32)
    scale = np.float32(1 / (step_x * step_y * step_z))
    for z in range(result.shape[0]):
        for y in range(result.shape[1]):
            sums[:] = 0
            for k in range(z * step_z, (z + 1) * step_z):
                for j in range(y * step_y, (y + 1) * step_y):
                    row = voxels[k, j]
                    for i in range(len(row)):
                        sums[i] += row[i]
            totals[:] = 0
            for i in range(step_x):
                for x in range(len(totals)):
                    totals[x] += sums[np.uint64(x * step_x + i)]
            out = result[z, y]
            for x in range(len(totals)):
                out[x] = np.uint8(np.float32(totals[x]) * scale + np.float32(0.5))
    return result


@kernel
def resample(voxels: Array, to_voxel: Matrix, first: int, second: int, third: int) -> Array:
    """Trilinear values of (z, y, x) voxels, and 0 outside them.

    to_voxel: takes the result's three indices to x, y, z.
    first, second, third: the result's shape.
    """
    result = np.zeros((first, second * third), np.float32)
    if min(voxels.shape) < 2:
        return result.reshape(first, second, third)
    flat = voxels.ravel()
    matrix = to_voxel.astype(np.float32)
    one = np.uint64(1)
    row = np.uint64(voxels.shape[2])
    plane = np.uint64(voxels.shape[2] * voxels.shape[1])
    in_plane = np.empty((3, second * third), np.float32)
    for axis in range(3):
        for b in range(second):
            for c in range(third):
                in_plane[axis, b * third + c] = matrix[axis, 1] * np.float32(b) + matrix[axis, 2] * np.float32(c)
    # Placing, reading and blending have loops of their own, since only those without look-ups are vectorised.
    index = np.empty(_BLOCK, np.uint32)
    inside = np.empty(_BLOCK, np.float32)
    parts = np.empty((3, _BLOCK), np.float32)
    corners = np.empty((8, _BLOCK), flat.dtype)
    for a in range(first):
        for start in range(0, second * third, _BLOCK):
            out = result[a, start : start + _BLOCK]
            index[:] = 0
            inside[:] = 1
            for axis in range(2, -1, -1):
                side = np.int32(voxels.shape[2 - axis])
                shift = matrix[axis, 0] * np.float32(a) + matrix[axis, 3]
                along = in_plane[axis, start:]
                for n in range(len(out)):
                    at = along[n] + shift
                    within = (at >= np.float32(0)) & (at < np.float32(side - 1))
                    cell = np.int32(at if within else np.float32(0))
                    index[n] = index[n] * side + cell
                    parts[axis, n] = at - np.float32(cell)
                    inside[n] *= np.float32(within)
            for n in range(len(out)):
                near = np.uint64(index[n])
                far = near + plane
                corners[0, n] = flat[near]
                corners[1, n] = flat[near + one]
                corners[2, n] = flat[near + row]
                corners[3, n] = flat[near + row + one]
                corners[4, n] = flat[far]
                corners[5, n] = flat[far + one]
                corners[6, n] = flat[far + row]
                corners[7, n] = flat[far + row + one]
            for n in range(len(out)):
                x = parts[0, n]
                y = parts[1, n]
                front = _mix(_mix(corners[0, n], corners[1, n], x), _mix(corners[2, n], corners[3, n], x), y)
                back = _mix(_mix(corners[4, n], corners[5, n], x), _mix(corners[6, n], corners[7, n], x), y)
                out[n] = _mix(front, back, parts[2, n]) if inside[n] else np.float32(0)
    return result.reshape(first, second, third)


@inlined
def _mix(low: Any, high: Any, part: Any) -> Any:
    return np.float32(low) + part * (np.float32(high) - np.float32(low))
