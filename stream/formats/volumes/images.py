"""Volume files. In memory positions are RAS; ITK, which reads and writes the files, works in LPS."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from sonostream.engine.errors import OutputError, SonostreamError
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.files.outputs import check_output, replacing

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Its own inverse."""
SUFFIXES = (".nrrd", ".nii", ".nii.gz", ".mha")
MAX_VOXELS = 1_000_000_000


def write_volume(path: str | Path, volume: Volume) -> None:
    path = Path(path)
    suffix = check_output(path, SUFFIXES)
    to_lps = LPS_TO_RAS @ volume.voxel_to_reference
    image = sitk.GetImageFromArray(volume.voxels)
    image.SetSpacing(volume.spacing_mm.tolist())
    image.SetDirection((to_lps[:3, :3] / volume.spacing_mm).ravel().tolist())
    image.SetOrigin(to_lps[:3, 3].tolist())
    with replacing(path, suffix) as draft:
        try:
            sitk.WriteImage(image, str(draft), useCompression=True, compressionLevel=1)
        except RuntimeError as error:
            raise OutputError(f"Cannot write {path}: {_cause(error)}") from error


def read_volume(path: str | Path) -> Volume:
    """A NIfTI, NRRD or MetaImage file, or a folder that holds one DICOM series."""
    return as_volume(read_image(Path(path)), Path(path))


def read_image(path: Path) -> sitk.Image:
    if not path.exists():
        raise SonostreamError(f"There is no file {path}.")
    try:
        return _read_series(path) if path.is_dir() else _read_file(path)
    except (RuntimeError, ValueError) as error:
        raise SonostreamError(f"Cannot read the volume {path}: {_cause(error)}") from error


def as_volume(image: sitk.Image, path: Path) -> Volume:
    if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
        raise SonostreamError(f"{path} is not a 3-D volume with one value per voxel.")
    to_lps = np.eye(4)
    to_lps[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    to_lps[:3, 3] = image.GetOrigin()
    return Volume(sitk.GetArrayFromImage(image), LPS_TO_RAS @ to_lps)


def _read_file(path: Path) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    if path.suffix.lower() in (".mha", ".mhd"):
        reader.SetImageIO("MetaImageIO")  # ITK finds it by a lower-case suffix only.
    reader.ReadImageInformation()
    if np.prod(reader.GetSize(), dtype=float) > MAX_VOXELS:
        raise SonostreamError(f"{path} has over {MAX_VOXELS:,} voxels. Crop or resample it.")
    return reader.Execute()


def _read_series(folder: Path) -> sitk.Image:
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    reader = sitk.ImageSeriesReader()
    every = [reader.GetGDCMSeriesFileNames(str(folder), uid) for uid in reader.GetGDCMSeriesIDs(str(folder))]
    stacks = [files for files in every if len(files) > 4] or every  # Exports often hold a few scout images.
    if len(stacks) != 1:
        raise SonostreamError(f"{folder} holds {len(stacks)} DICOM series. Give a folder that holds one.")
    if len(stacks[0]) == 1:
        return _read_file(Path(stacks[0][0]))
    reader.SetFileNames(stacks[0])
    reader.SetForceOrthogonalDirection(False)  # A tilted gantry shears the stack.
    reader.MetaDataDictionaryArrayUpdateOn()
    image = reader.Execute()
    if not all(reader.HasMetaDataKey(n, "0020|0032") for n in range(len(stacks[0]))):
        raise SonostreamError(f"The DICOM files in {folder} are not slices with positions. Give each file by itself.")
    corners = np.array([reader.GetMetaData(n, "0020|0032").split("\\") for n in range(len(stacks[0]))], float)
    steps_mm = np.linalg.norm(np.diff(corners, axis=0), axis=1)
    if len(steps_mm) and np.ptp(steps_mm) > 0.1 * steps_mm.max():
        raise SonostreamError(f"The slices in {folder} are unevenly spaced. Are some missing or repeated?")
    return image


def _cause(error: Exception) -> str:
    """ITK's last line; the others name its own source files."""
    return str(error).strip().splitlines()[-1].split("ERROR: ")[-1]
