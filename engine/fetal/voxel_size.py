"""A measurement is only as good as the voxel size, so a doubtful one is refused."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume

_FINEST_MM = 0.05
_COARSEST_MM = 3.0
_SHORTEST_SIDE_MM = 15.0
_LONGEST_SIDE_MM = 800.0


class VoxelSizeError(SonostreamError):
    """The size of the voxels or pixels cannot be true."""


def check_voxel_size(volume: Volume) -> None:
    """Refuse a volume whose shape, axes or voxel size no scan of a fetus has."""
    if volume.voxels.ndim != 3 or min(volume.voxels.shape) < 8:
        raise SonostreamError(f"The volume has the shape {volume.voxels.shape}; it needs 8 or more voxels each way.")
    matrix = volume.voxel_to_reference
    spacing_mm = volume.spacing_mm
    if not (np.abs(matrix).max() < 1e6 and abs(np.linalg.det(matrix[:3, :3])) > 0.5 * spacing_mm.prod()):
        raise SonostreamError("The volume's axes are not finite, or are far from perpendicular.")
    sides_mm = spacing_mm * volume.voxels.shape[::-1]
    is_believable = spacing_mm.min() >= _FINEST_MM and spacing_mm.max() <= _COARSEST_MM
    if not (is_believable and _SHORTEST_SIDE_MM <= sides_mm.max() <= _LONGEST_SIDE_MM):
        raise VoxelSizeError(
            f"A voxel size of {_by(spacing_mm)} mm, making the volume {_by(sides_mm)} mm, is not believable."
        )


def check_pixel_size(shape: tuple[int, ...], pixel_mm: float) -> None:
    """Refuse a pixel size that makes a picture of this shape too small or too large to be a scan of a fetus."""
    width_mm = max(shape) * pixel_mm
    if not _SHORTEST_SIDE_MM <= width_mm <= _LONGEST_SIDE_MM:
        raise VoxelSizeError(
            f"A pixel size of {pixel_mm:g} mm, making the image {width_mm:.3g} mm wide, is not believable."
        )


def _by(lengths: Array) -> str:
    return " x ".join(f"{length:.3g}" for length in lengths)
