"""A volume at several resolutions, sampled along any axes."""

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.jit import kernel
from sonostream.engine.volume.dense import Volume

_LEVELS_MM = (0.9, 1.8, 3.6)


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
    some = voxels[::3, ::3, ::3]
    some = some[np.isfinite(some)]
    low, high = np.percentile(some, [0.05, 99.95]) if some.size else (0, 0)
    result = np.empty(voxels.shape, np.uint8)
    for plane, out in zip(voxels, result, strict=True):
        scaled = (plane.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low or 1))
        out[:] = np.fmin(np.fmax(scaled, 0), 255) + np.float32(0.5)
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
    result, flat, m = np.zeros((first, second, third), np.float32), voxels.ravel(), to_voxel.astype(np.float32)
    nz, ny, nx = voxels.shape
    one, row, plane = np.uint64(1), np.uint64(nx), np.uint64(nx * ny)
    for a in range(first):
        for b in range(second):
            x0 = m[0, 0] * np.float32(a) + m[0, 1] * np.float32(b) + m[0, 3]
            y0 = m[1, 0] * np.float32(a) + m[1, 1] * np.float32(b) + m[1, 3]
            z0 = m[2, 0] * np.float32(a) + m[2, 1] * np.float32(b) + m[2, 3]
            for c in range(third):
                x, y, z = x0 + m[0, 2] * np.float32(c), y0 + m[1, 2] * np.float32(c), z0 + m[2, 2] * np.float32(c)
                if not (0 <= x < nx - 1 and 0 <= y < ny - 1 and 0 <= z < nz - 1):
                    continue
                i, j, k = np.int32(x), np.int32(y), np.int32(z)
                x, y, z = x - np.float32(i), y - np.float32(j), z - np.float32(k)
                at, w = np.uint64((k * ny + j) * nx + i), np.float32(1) - x
                near = np.float32(flat[at]) * w + np.float32(flat[at + one]) * x
                near += y * (np.float32(flat[at + row]) * w + np.float32(flat[at + row + one]) * x - near)
                at += plane
                far = np.float32(flat[at]) * w + np.float32(flat[at + one]) * x
                far += y * (np.float32(flat[at + row]) * w + np.float32(flat[at + row + one]) * x - far)
                result[a, b, c] = near + z * (far - near)
    return result
