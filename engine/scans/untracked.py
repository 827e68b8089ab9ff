"""A 3-D scan that no tracker placed, made ready for the pipeline."""

import numpy as np

from sonostream.engine.arguments import check_kind
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Scan
from sonostream.engine.volume.dense import Volume

BEAMS = ("+x", "-x", "+y", "-y", "+z", "-z")


def placed_scan(volume: Volume, beam: str) -> Scan:
    """The volume, turned so that its beam runs along +y, at the place that its own matrix gives it.

    beam: the axis of its voxel indices along which the sound travels, such as `+y`. Without a sign it is `+`.
    """
    check_kind(volume, Volume, "a Volume, as read_scan gives")
    signed = beam.lower() if beam.startswith(("+", "-")) else f"+{beam.lower()}"
    if signed not in BEAMS:
        raise SonostreamError(f"The beam's direction is {beam!r}; it must be one of {', '.join(BEAMS)}.")
    along = "xyz".index(signed[1])
    # The planes are sharpest along the finer of the two other axes.
    across, through = sorted(
        (axis for axis in range(3) if axis != along), key=lambda axis: volume.spacing_mm[axis].round(3)
    )
    voxels = volume.voxels.transpose(2 - through, 2 - along, 2 - across)
    matrix = volume.voxel_to_reference[:, [across, along, through, 3]]
    if signed[0] == "-":
        voxels = voxels[:, ::-1]
        matrix[:, 3] += (voxels.shape[1] - 1) * matrix[:, 1]
        matrix[:, 1] *= -1
    in_millimetres = np.diag([*np.linalg.norm(matrix[:3, :3], axis=0), 1])
    return Scan(Volume(voxels, in_millimetres), {"ImageToReference": matrix})
