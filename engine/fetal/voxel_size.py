"""A measurement is only as good as the voxel size, so a doubtful one is refused."""

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume

_VOXEL_MM = (0.05, 3.0)
_SIDE_MM = (15.0, 800.0)
ADVICE = "Give the true one with --voxel-mm MM, or --voxel-mm X,Y,Z."


def check_voxel_size(volume: Volume) -> None:
    matrix = volume.voxel_to_reference
    if volume.voxels.ndim != 3 or min(volume.voxels.shape) < 8:
        raise SonostreamError(f"The volume has the shape {volume.voxels.shape}; it needs 8 or more voxels each way.")
    if not (np.abs(matrix).max() < 1e6 and abs(np.linalg.det(matrix[:3, :3])) > 0.5 * volume.spacing_mm.prod()):
        raise SonostreamError("The volume's axes are not finite, or are far from perpendicular.")
    spacing, sides = volume.spacing_mm, volume.spacing_mm * volume.voxels.shape[::-1]
    if not (
        _VOXEL_MM[0] <= spacing.min() <= spacing.max() <= _VOXEL_MM[1] and _SIDE_MM[0] <= sides.max() <= _SIDE_MM[1]
    ):
        voxel, size = (" x ".join(f"{mm:.3g}" for mm in lengths) for lengths in (spacing, sides))
        raise SonostreamError(f"A voxel size of {voxel} mm, making the volume {size} mm, is not believable. {ADVICE}")
