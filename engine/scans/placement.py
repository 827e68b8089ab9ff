"""Where a tracked 3-D scan lies. It needs no kernel."""

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Scan
from sonostream.engine.tracking.transforms import FramePoses

CALIBRATION_RULE = (
    "A 3-D image's calibration must be in millimetres, and its third column must be the step between slices."
)

_SAME_SIZE = 0.05
_VOXEL_MM = (0.02, 5.0)
_LEAST_SQUARENESS = 0.5


def scan_placement(scan: Scan, poses: FramePoses) -> Matrix:
    """A tracked scan's `voxel_to_reference`. Raises UnusableFrameError, with the cause, if it has none.

    The image's frame is its voxel indices, as in PLUS. Where the chain holds no voxel size, the volume's own matrix
    takes them to that frame.
    """
    chain = poses.voxel_to_reference()
    own = scan.volume.voxel_to_reference
    chain_mm = np.linalg.norm(chain[:3, :3], axis=0)
    states_a_size = not np.allclose(scan.volume.spacing_mm, 1)
    if np.allclose(chain_mm, 1, atol=0.02):
        if not states_a_size:
            raise UnusableFrameError("implausible_scale", "Neither the calibration nor the scan gives a voxel size.")
        chain = chain @ own
    elif states_a_size and not np.allclose(chain_mm, scan.volume.spacing_mm, rtol=_SAME_SIZE):
        raise UnusableFrameError(
            "implausible_scale",
            f"The scan's voxels are {_sizes(scan.volume.spacing_mm)} mm, but the calibration's are {_sizes(chain_mm)}. "
            "Is it the calibration of a 2-D image?",
        )
    voxel_mm = np.linalg.norm(chain[:3, :3], axis=0)
    if not (voxel_mm.min() >= _VOXEL_MM[0] and voxel_mm.max() <= _VOXEL_MM[1]):
        raise UnusableFrameError(
            "implausible_scale", f"The calibration makes voxels of {_sizes(voxel_mm)} mm. {CALIBRATION_RULE}"
        )
    if abs(np.linalg.det(chain[:3, :3])) < _LEAST_SQUARENESS * voxel_mm.prod():
        raise UnusableFrameError("invalid_pose", "The scan's axes are far from perpendicular.")
    return chain


def _sizes(voxel_mm: Array) -> str:
    return " x ".join(f"{size:.3g}" for size in voxel_mm)
