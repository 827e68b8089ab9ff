"""3-D ultrasound volumes, as scanners export them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.voxel_size import VoxelSizeError, check_voxel_size
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.sweeps import opening
from sonostream.stream.formats.sweeps.pictures import natural_order
from sonostream.stream.formats.sweeps.vendors import is_dicom, refuse_private
from sonostream.stream.formats.volumes.images import read_placed
from sonostream.stream.formats.volumes.images import volume_files as volume_files

_FILES_CHECKED_FOR_VENDOR = 8
_ADVICE = "Give the true one with --voxel-mm MM, or --voxel-mm X,Y,Z."


class NoVoxelSizeError(SonostreamError):
    """A volume does not say how large its voxels are, and the user has not said either."""


def read_scans(path: str | Path, voxel_mm: Sequence[float] | None = None) -> Iterator[Volume]:
    """Read each volume of a file, a 4-D file, a DICOM folder or a folder of volume files.

    voxel_mm: one or three sizes, in place of the file's.
    """
    path = Path(path)
    if path.is_dir() and (files := volume_files(path)):
        for index in natural_order([file.name for file in files]):
            yield from read_scans(files[index], voxel_mm)
        return
    _refuse_other_kinds(path)
    image = read_placed(path)
    if voxel_mm is None and not image.states_voxel_size:
        raise NoVoxelSizeError(
            f"{path} gives no voxel size, or exactly 1 mm, which programs write when they know none. {_ADVICE}"
        )
    voxel_to_reference = image.voxel_to_reference
    if voxel_mm is not None:
        sizes_mm = np.ravel(voxel_mm)
        if len(sizes_mm) not in (1, 3) or not (sizes_mm > 0).all():
            raise SonostreamError(f"The voxel size is {voxel_mm}; give one or three sizes above zero.")
        factors = sizes_mm / image.volume().spacing_mm
        voxel_to_reference = voxel_to_reference @ np.diag([*factors, 1])
    for voxels in image.layers:
        volume = Volume(np.ascontiguousarray(voxels), voxel_to_reference)
        try:
            check_voxel_size(volume)
        except VoxelSizeError as error:
            raise SonostreamError(f"{error} {_ADVICE}") from error
        yield volume


def read_scan(path: str | Path, voxel_mm: Sequence[float] | None = None) -> Volume:
    """Read the only volume of a file or folder. voxel_mm: one or three sizes, in place of the file's."""
    scans = read_scans(path, voxel_mm)
    first = next(scans)
    if next(scans, None):
        raise SonostreamError(f"{path} holds several volumes. Save the one that you mean by itself.")
    return first


def _refuse_other_kinds(path: Path) -> None:
    """Refuse a vendor's private format, and 2-D frames."""
    files = sorted(path.iterdir())[:_FILES_CHECKED_FOR_VENDOR] if path.is_dir() else [path]
    for file in files:
        refuse_private(file)
    if is_dicom(path):
        # Frames without times may be a volume whose voxel size the user gives.
        if not opening.holds_volumes(path) and opening.open_sweep(path).times_s() is not None:
            raise SonostreamError(f"{path} is a cine loop of 2-D frames, not a volume.")
        return
    may_be_sweep = path.is_dir() or (path.is_file() and path.suffix.lower() in opening.SUFFIXES)
    if may_be_sweep and not opening.holds_volumes(path) and not opening.open_sweep(path).holds_scans:
        raise SonostreamError(
            f"{path} holds 2-D frames, not a volume. `sonostream reconstruct` makes a volume of a sweep."
        )
