"""3-D ultrasound volumes, as scanners export them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.voxel_size import ADVICE, check_voxel_size
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.sweeps.opening import holds_volumes
from sonostream.stream.formats.sweeps.vendors import is_dicom, refuse_private
from sonostream.stream.formats.volumes import images as volumes

_FILE_SUFFIXES = (*volumes.SUFFIXES, ".mhd", ".nhdr")


def volume_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name.lower().endswith(_FILE_SUFFIXES))


def read_scans(path: str | Path, voxel_mm: Sequence[float] | None = None) -> Iterator[Volume]:
    """Each volume of a file, a 4-D file, a DICOM folder or a folder of volume files.

    voxel_mm: one or three sizes, in place of the file's.
    """
    path = Path(path)
    if path.is_dir() and (files := volume_files(path)):
        for file in files:
            yield from read_scans(file, voxel_mm)
        return
    for file in sorted(path.iterdir())[:8] if path.is_dir() else [path]:
        refuse_private(file)
    if path.exists() and not (is_dicom(path) or holds_volumes(path)):
        raise SonostreamError(
            f"{path} holds 2-D frames, not a volume. `sonostream reconstruct` makes a volume of a sweep."
        )
    image = volumes.read_image(path)
    stated_mm = stated_size(image)
    if voxel_mm is None and stated_mm is None:
        raise SonostreamError(
            f"{path} gives no voxel size, or exactly 1 mm, which programs write when they know none. {ADVICE}"
        )
    for part in (image[..., n] for n in range(image.GetSize()[3])) if image.GetDimension() == 4 else [image]:
        volume = volumes.as_volume(part, path)
        wanted_mm = np.broadcast_to(np.asarray(voxel_mm or stated_mm, float), 3)
        volume = Volume(volume.voxels, volume.voxel_to_reference @ np.diag([*wanted_mm / volume.spacing_mm, 1]))
        check_voxel_size(volume)
        yield volume


def read_scan(path: str | Path, voxel_mm: Sequence[float] | None = None) -> Volume:
    scans = read_scans(path, voxel_mm)
    first = next(scans)
    if next(scans, None):
        raise SonostreamError(f"{path} holds several volumes. Give one, or `sonostream replay` them to a server.")
    return first


def stated_size(image: sitk.Image) -> Sequence[float] | None:
    def tag(key: str) -> list[float]:
        try:
            return [float(word) for word in image.GetMetaData(key).split("\\")] if image.HasMetaDataKey(key) else []
        except ValueError:
            return []

    spacing = list(image.GetSpacing()[:3])
    if image.HasMetaDataKey("0008|0016"):
        # For ultrasound's older DICOM classes ITK reports 1 mm, even between the frames of a 2-D cine loop.
        in_plane, between = tag("0028|0030"), tag("0018|0088") or tag("0018|0050")
        if len(in_plane) == 2 and between and spacing[-1] == 1:
            return [in_plane[1], in_plane[0], abs(between[0])]
        return None if 1 in spacing else spacing
    return None if np.allclose(spacing, 1, atol=1e-5) else spacing
