"""What every reader of a volume file gives."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume

MAX_VOXELS = 1_000_000_000
NOT_A_VOLUME = "It is not a 3-D volume with one value per voxel."
_FARTHEST_MM = 1e9


class UnknownTypeError(SonostreamError):
    """A file, or what a folder holds, is of no type that is read."""


@dataclass(frozen=True)
class Segment:
    """A named part of a segmentation: the voxels of one layer that hold its label."""

    name: str
    label: float
    layer: int = 0


@dataclass(frozen=True)
class StoredImage:
    """The content of a volume file: one or more arrays on one grid.

    layers: each (z, y, x). They are the moments of a sequence, or the layers that hold overlapping segments.
    voxel_to_reference: takes (x, y, z) indices to RAS millimetres.
    segments: those that the file names.
    is_sized: False if the header leaves out a voxel size, which is then 1 mm.
    is_sweep: the slices are really the frames of a PLUS sequence.
    note: what was done to put the file on one grid.
    ambiguity: why the position cannot be relied on, if it cannot.
    """

    layers: Sequence[Array]
    voxel_to_reference: Matrix
    segments: Sequence[Segment] = ()
    is_sized: bool = True
    is_sweep: bool = False
    note: str = ""
    ambiguity: str = ""

    def __post_init__(self) -> None:
        matrix = self.voxel_to_reference
        if not np.abs(matrix).max() < _FARTHEST_MM or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
            raise SonostreamError("Its header gives a voxel size, direction or position that is impossible.")

    def volume(self, layer: int = 0) -> Volume:
        """One layer, in its place."""
        return Volume(self.layers[layer], self.voxel_to_reference)

    @property
    def states_voxel_size(self) -> bool:
        """Whether to believe the voxel size. Programs that know none write 1 mm on every axis."""
        return self.is_sized and not np.allclose(self.volume().spacing_mm, 1, atol=1e-5)


def describes_frames(field_names: Iterable[str]) -> bool:
    """Whether a header has PLUS's fields for a second frame."""
    return any(name.lower().startswith("seq_frame0001_") for name in field_names)


def check_shape(shape: Sequence[int]) -> None:
    """Refuse a declared shape that is empty, or too large to hold."""
    if min(shape) < 1:
        raise SonostreamError("Its header declares no voxels.")
    if math.prod(shape) > MAX_VOXELS:
        raise SonostreamError(f"It has over {MAX_VOXELS:,} voxels. Crop or resample it.")
