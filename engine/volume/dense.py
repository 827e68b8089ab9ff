"""Bricks as they leave the sparse volume, and the dense volume that they add up to. It needs no kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.memory import reserved

BRICK = 8
MAX_DENSE_VOXELS = 1_000_000_000

Channel = Literal["bone", "intensity", "coverage"]


@dataclass(frozen=True)
class Volume:
    """A box of voxels, placed in the reference frame.

    voxels: (z, y, x).
    voxel_to_reference: takes (x, y, z) indices to RAS millimetres.
    """

    voxels: Array
    voxel_to_reference: Matrix

    def __post_init__(self) -> None:
        check_kind(self.voxels, np.ndarray, "a volume's voxels as a NumPy array")
        # A registration gives its matrix as lists.
        object.__setattr__(self, "voxel_to_reference", np.asarray(self.voxel_to_reference, float))

    @property
    def spacing_mm(self) -> Array:
        """The voxel size along x, y and z."""
        return np.asarray(np.linalg.norm(self.voxel_to_reference[:3, :3], axis=0))

    def _repr_png_(self) -> bytes:
        from sonostream.engine.previews import volume_preview

        return volume_preview(self.voxels, self.spacing_mm)

    def around(self, mask: Array, margin_mm: float) -> "Volume":
        """A view of the box that holds the mask's voxels, which must be some, and a margin."""
        margins = np.ceil(margin_mm / self.spacing_mm[::-1]).astype(int)
        box = []
        for margin, other_axes in zip(margins, ((1, 2), (0, 2), (0, 1)), strict=True):
            used = np.flatnonzero(mask.any(axis=other_axes))
            box.append(slice(max(used[0] - margin, 0), used[-1] + 1 + margin))
        shifted = self.voxel_to_reference.copy()
        shifted[:, 3] = shifted @ [box[2].start, box[1].start, box[0].start, 1]
        return Volume(self.voxels[tuple(box)], shifted)

    def sample(self, points_mm: Array) -> Array:
        """The trilinear values at (..., 3) points. The edge repeats."""
        from scipy.ndimage import map_coordinates

        indices = transform_points(np.linalg.inv(self.voxel_to_reference), points_mm)
        coordinates = np.moveaxis(indices, -1, 0)[::-1]
        return np.asarray(map_coordinates(self.voxels, coordinates, output=np.float32, order=1, mode="nearest"))


@dataclass(frozen=True)
class Bricks:
    """Some bricks of one channel.

    positions: (n, 3) int32 x, y, z, counted in bricks.
    values: (n, z, y, x) float32. Voxel (x, y, z) of a brick lies at `(position * BRICK + (x, y, z)) * spacing_mm`.
    """

    positions: Array
    values: Array

    @classmethod
    def joined(cls, batches: Sequence["Bricks"]) -> "Bricks":
        """Several batches as one."""
        positions = [np.empty((0, 3), np.int32), *(batch.positions for batch in batches)]
        values = [np.empty((0, BRICK, BRICK, BRICK), np.float32), *(batch.values for batch in batches)]
        return cls(np.concatenate(positions), np.concatenate(values))

    def where(self, chosen: Array) -> "Bricks":
        """The bricks that a mask or an array of indices picks."""
        return Bricks(self.positions[chosen], self.values[chosen])


def assemble(batches: Sequence[Bricks], spacing_mm: float) -> Volume:
    """The smallest dense volume that holds every brick. `boxes.py` keeps distant bricks out of one volume."""
    if not sum(len(batch.positions) for batch in batches):
        raise SonostreamError("The volume is empty: no frame has been compounded.")
    positions = np.concatenate([batch.positions for batch in batches]).astype(np.int64)
    first = positions.min(axis=0)
    nx, ny, nz = (positions.max(axis=0) - first + 1).tolist()
    if nx * ny * nz * BRICK**3 > MAX_DENSE_VOXELS:
        size = " x ".join(f"{count * BRICK * spacing_mm:.0f}" for count in (nx, ny, nz))
        raise SonostreamError(f"The volume spans {size} mm, over {MAX_DENSE_VOXELS:,} voxels.")
    voxels = reserved((nz, BRICK, ny, BRICK, nx, BRICK), np.float32)  # Most of a box is usually empty.
    for batch in batches:
        x, y, z = (batch.positions - first).T
        voxels[z, :, y, :, x, :] = batch.values
    voxel_to_reference = np.diag([spacing_mm, spacing_mm, spacing_mm, 1.0])
    voxel_to_reference[:3, 3] = first * BRICK * spacing_mm
    return Volume(voxels.reshape(nz * BRICK, ny * BRICK, nx * BRICK), voxel_to_reference)
