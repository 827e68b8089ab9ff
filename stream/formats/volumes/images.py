"""Reading and writing volume files of any type. In memory, positions are RAS millimetres.

Every file is opened by Python, never by a C library, so any path works on any system and a full disk is noticed.
"""

from os import PathLike
from pathlib import Path

import numpy as np

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import LPS_TO_RAS as LPS_TO_RAS
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.files.outputs import check_output, replacing
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.volumes.metaimage import read_metaimage, write_metaimage
from sonostream.stream.formats.volumes.nrrd_files import read_nrrd, write_nrrd
from sonostream.stream.formats.volumes.stored import StoredImage, UnknownTypeError

SUFFIXES = (".nrrd", ".nii", ".nii.gz", ".mha")
"""Of the files that are written."""
READ_SUFFIXES = (*SUFFIXES, ".nhdr", ".mhd", ".hdr")
"""DICOM is known by its content."""
TYPES = "NIfTI (.nii, .nii.gz), NRRD (.nrrd, .nhdr, .seg.nrrd, .seq.nrrd), MetaImage (.mha, .mhd) or DICOM"


def write_volume(path: str | Path, volume: Volume) -> None:
    """Write a volume as .nrrd, .nii, .nii.gz or .mha, in its own number type."""
    check_kind(path, str | PathLike, "the file's path first")
    check_kind(volume, Volume, "a Volume, as a pipeline's volume.snapshot gives")
    path = Path(path)
    suffix = check_output(path, SUFFIXES)
    if volume.voxels.ndim != 3 or volume.voxels.dtype.kind not in "biuf":
        raise SonostreamError(f"Cannot write {path}: the voxels are not a 3-D array of real numbers.")
    if volume.voxels.dtype == bool:
        volume = Volume(volume.voxels.view(np.uint8), volume.voxel_to_reference)
    elif volume.voxels.dtype == np.float16:
        volume = Volume(volume.voxels.astype(np.float32), volume.voxel_to_reference)
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".nrrd":
            write_nrrd(file, volume)
        elif suffix == ".mha":
            write_metaimage(file, volume)
        else:
            from sonostream.stream.formats.volumes.nifti import write_nifti

            write_nifti(file, volume, compress=suffix == ".nii.gz")


def read_volume(path: str | Path) -> Volume:
    """Read one volume: a NIfTI, NRRD, MetaImage or DICOM file, or a folder that holds a DICOM series."""
    return only_volume(read_placed(Path(path)), Path(path))


def only_volume(image: StoredImage, path: Path) -> Volume:
    """The one volume of an image that was read from `path`."""
    if len(image.layers) == 1:
        return image.volume()
    if image.segments:
        names = ", ".join(repr(segment.name) for segment in image.segments)
        raise SonostreamError(f"{path} is not one volume, but layers of overlapping segments: {names}.")
    raise SonostreamError(f"{path} holds {len(image.layers)} volumes. Save the one that you mean by itself.")


def read_placed(path: Path) -> StoredImage:
    """Read everything in a volume file, and refuse one whose position is ambiguous."""
    image = read_stored(path)
    if image.ambiguity:
        raise SonostreamError(f"Cannot place the volume {path}. {image.ambiguity}")
    return image


def read_stored(path: Path) -> StoredImage:
    """Read everything in a volume file or a DICOM folder."""
    name = "" if path.is_dir() else path.name.lower()
    with parsing("volume", path):
        if name.endswith((".nrrd", ".nhdr")):
            return read_nrrd(path)
        if name.endswith((".mha", ".mhd")):
            return read_metaimage(path)
        if name.endswith((".nii", ".nii.gz", ".hdr")):
            from sonostream.stream.formats.volumes.nifti import read_nifti

            return read_nifti(path)
        from sonostream.stream.formats.volumes.dicom import read_dicom
        from sonostream.stream.formats.volumes.dicom_slices import looks_like_dicom

        if path.is_dir() or looks_like_dicom(path):
            return read_dicom(path)
        if name.endswith(".dcm"):
            raise SonostreamError("It has no DICOM header.")
        raise UnknownTypeError(f"A volume must be {TYPES}.")


def volume_files(folder: Path) -> list[Path]:
    """The NIfTI, NRRD and MetaImage files directly in a folder, but for hidden ones."""
    visible = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    return sorted(path for path in visible if path.name.lower().endswith(READ_SUFFIXES))
