"""Bricks as they leave the sparse volume, and the dense volume that they add up to. NumPy only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.errors import SonostreamError

BRICK = 8
MAX_DENSE_VOXELS = 1_000_000_000

Channel = Literal["bone", "intensity", "coverage"]


@dataclass(frozen=True)
class Volume:
    """voxels: (z, y, x). voxel_to_reference: takes (x, y, z) indices to RAS millimetres."""

    voxels: Array
    voxel_to_reference: Matrix

    @property
    def spacing_mm(self) -> Array:
        """Along x, y and z."""
        return np.asarray(np.linalg.norm(self.voxel_to_reference[:3, :3], axis=0))

    def around(self, mask: Array, margin_mm: float) -> "Volume":
        """The box that holds the mask's voxels, which must be some, and a margin. It is a view."""
        margins = np.ceil(margin_mm / self.spacing_mm[::-1]).astype(int)
        used = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
        box = tuple(slice(max(u[0] - margin, 0), u[-1] + 1 + margin) for u, margin in zip(used, margins, strict=True))
        shifted = self.voxel_to_reference.copy()
        shifted[:, 3] = shifted @ [box[2].start, box[1].start, box[0].start, 1]
        return Volume(self.voxels[box], shifted)

    def sample(self, points_mm: Array) -> Array:
        """Trilinear values at (..., 3) points. The edge repeats."""
        from scipy.ndimage import map_coordinates

        indices = transform_points(np.linalg.inv(self.voxel_to_reference), points_mm)
        return np.asarray(map_coordinates(self.voxels, np.moveaxis(indices, -1, 0)[::-1], np.float32, 1, "nearest"))


@dataclass(frozen=True)
class Bricks:
    """positions: (n, 3) int32 x, y, z, counted in bricks. values: (n, z, y, x) float32.

    Voxel (x, y, z) of a brick lies at `(position * BRICK + (x, y, z)) * spacing_mm`.
    """

    positions: Array
    values: Array


def assemble(batches: Sequence[Bricks], spacing_mm: float) -> Volume:
    """The smallest dense volume that holds every brick."""
    if not sum(len(batch.positions) for batch in batches):
        raise SonostreamError("The volume is empty: no frame has been compounded.")
    positions = np.concatenate([batch.positions for batch in batches]).astype(np.int64)
    first = positions.min(axis=0)
    nx, ny, nz = (positions.max(axis=0) - first + 1).tolist()
    if nx * ny * nz * BRICK**3 > MAX_DENSE_VOXELS:
        size = " x ".join(f"{n * BRICK * spacing_mm:.0f}" for n in (nx, ny, nz))
        raise SonostreamError(
            f"The volume spans {size} mm, over {MAX_DENSE_VOXELS:,} voxels. Use larger voxels (--spacing)."
        )
    voxels = np.zeros((nz, BRICK, ny, BRICK, nx, BRICK), np.float32)
    for batch in batches:
        x, y, z = (batch.positions - first).T
        voxels[z, :, y, :, x, :] = batch.values
    voxel_to_reference = np.diag([spacing_mm, spacing_mm, spacing_mm, 1.0])
    voxel_to_reference[:3, 3] = first * BRICK * spacing_mm
    return Volume(voxels.reshape(nz * BRICK, ny * BRICK, nx * BRICK), voxel_to_reference)
