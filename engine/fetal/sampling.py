"""A volume at several resolutions, sampled along any axes."""

from typing import Any

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.bone.filters import bounded
from sonostream.engine.jit import inlined, kernel
from sonostream.engine.volume.dense import Volume

_LEVELS_MM = (0.9, 1.8, 3.6)
_BLOCK = 256


def lattice(centre: Array, steps: Array, shape: tuple[int, ...]) -> Matrix:
    """Takes indices to positions, for a lattice with this centre. steps: one row per index."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = steps.T, centre - (np.array(shape) - 1) / 2 @ steps
    return matrix


class Pyramid:
    """8-bit copies of a volume, averaged to about 1, 2 and 4 mm. Outside the volume is black."""

    def __init__(self, volume: Volume) -> None:
        level = Volume(_as_bytes(volume.voxels), volume.voxel_to_reference)
        self.original = level
        self._levels = [(0.0, level.voxels, np.linalg.inv(level.voxel_to_reference))]
        for cell_mm in _LEVELS_MM:
            steps = np.clip((1.25 * cell_mm / level.spacing_mm).astype(int), 1, np.array(level.voxels.shape[::-1]) // 4)
            if steps.max() > 1:
                to_finer = np.diag([*steps, 1.0])
                to_finer[:3, 3] = (steps - 1) / 2
                level = Volume(_block_means(level.voxels, *steps), level.voxel_to_reference @ to_finer)
                self._levels.append(
                    (level.spacing_mm[steps > 1].max(), level.voxels, np.linalg.inv(level.voxel_to_reference))
                )

    def sample(self, index_to_reference: Matrix, shape: tuple[int, ...]) -> Array:
        """Float32 of this shape, indexed as the matrix is, from the coarsest level that its cells allow."""
        cell_mm = np.sqrt((index_to_reference[:3, :3] ** 2).sum(axis=0).min())
        _, voxels, to_voxel = next(level for level in reversed(self._levels) if level[0] <= 1.15 * cell_mm)
        return resample(voxels, to_voxel @ index_to_reference, *shape)


def _as_bytes(voxels: Array) -> Array:
    """Stretched between the darkest and nearly the brightest value, so that the number type does not matter."""
    step = max(3, round((voxels.size / 1e6) ** (1 / 3)))
    some = voxels[::step, ::step, ::step]
    some = some[np.isfinite(some)]
    low, high = np.percentile(some, [0.05, 99.95]) if some.size else (0, 0)
    result, gain = np.empty(voxels.shape, np.uint8), float(255 / (high - low or 1))
    for plane, out in zip(voxels, result, strict=True):
        out[:] = bounded(plane.astype(np.float32, "C") - np.float32(low), 0.5, 255.5, gain, 0.5)
    return result


@kernel
def _block_means(voxels: Array, sx: int, sy: int, sz: int) -> Array:
    result = np.empty((voxels.shape[0] // sz, voxels.shape[1] // sy, voxels.shape[2] // sx), np.uint8)
    sums, scale = np.empty(voxels.shape[2], np.int32), 1 / (sx * sy * sz)
    for z in range(result.shape[0]):
        for y in range(result.shape[1]):
            sums[:] = 0
            for k in range(z * sz, (z + 1) * sz):
                for j in range(y * sy, (y + 1) * sy):
                    row = voxels[k, j]
                    for i in range(len(row)):
                        sums[i] += row[i]
            for x in range(result.shape[2]):
                total = 0
                for i in range(x * sx, (x + 1) * sx):
                    total += sums[i]
                result[z, y, x] = np.uint8(total * scale + 0.5)
    return result


@kernel
def resample(voxels: Array, to_voxel: Matrix, first: int, second: int, third: int) -> Array:
    """Trilinear values of (z, y, x) voxels. `to_voxel` takes the result's three indices to x, y, z."""
    result, flat, m = np.zeros((first, second * third), np.float32), voxels.ravel(), to_voxel.astype(np.float32)
    if min(voxels.shape) < 2:
        return result.reshape(first, second, third)
    one, row, plane = np.uint64(1), np.uint64(voxels.shape[2]), np.uint64(voxels.shape[2] * voxels.shape[1])
    in_plane = np.empty((3, second * third), np.float32)
    for axis in range(3):
        for b in range(second):
            for c in range(third):
                in_plane[axis, b * third + c] = m[axis, 1] * np.float32(b) + m[axis, 2] * np.float32(c)
    # Placing, reading and blending have loops of their own, since only those without look-ups are vectorised.
    index, inside = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.float32)
    parts, corners = np.empty((3, _BLOCK), np.float32), np.empty((8, _BLOCK), flat.dtype)
    for a in range(first):
        for start in range(0, second * third, _BLOCK):
            out = result[a, start : start + _BLOCK]
            index[:], inside[:] = 0, 1
            for axis in range(2, -1, -1):
                side, shift, along = (
                    np.int32(voxels.shape[2 - axis]),
                    m[axis, 0] * np.float32(a) + m[axis, 3],
                    in_plane[axis, start:],
                )
                for n in range(len(out)):
                    at = along[n] + shift
                    within = (at >= np.float32(0)) & (at < np.float32(side - 1))
                    cell = np.int32(at if within else np.float32(0))
                    index[n], parts[axis, n] = index[n] * side + cell, at - np.float32(cell)
                    inside[n] *= np.float32(within)
            for n in range(len(out)):
                near, far = np.uint64(index[n]), index[n] + plane
                corners[0, n], corners[1, n] = flat[near], flat[near + one]
                corners[2, n], corners[3, n] = flat[near + row], flat[near + row + one]
                corners[4, n], corners[5, n] = flat[far], flat[far + one]
                corners[6, n], corners[7, n] = flat[far + row], flat[far + row + one]
            for n in range(len(out)):
                x, y, z = parts[0, n], parts[1, n], parts[2, n]
                front = _mix(_mix(corners[0, n], corners[1, n], x), _mix(corners[2, n], corners[3, n], x), y)
                back = _mix(_mix(corners[4, n], corners[5, n], x), _mix(corners[6, n], corners[7, n], x), y)
                out[n] = _mix(front, back, z) if inside[n] else np.float32(0)
    return result.reshape(first, second, third)


@inlined
def _mix(low: Any, high: Any, part: Any) -> Any:
    return np.float32(low) + part * (np.float32(high) - np.float32(low))
