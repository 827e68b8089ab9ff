"""The one way to open recorded frames, and to write frames like them."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.stream.formats.configurations import config_file
from sonostream.stream.formats.files.outputs import check_output
from sonostream.stream.formats.sequences import writer as sequence_writer
from sonostream.stream.formats.sequences.header import is_single_picture, is_sweep
from sonostream.stream.formats.sequences.reader import SequenceFile
from sonostream.stream.formats.sweeps import pictures
from sonostream.stream.formats.sweeps.picture_folder import PictureFolder, file_names, picture_names
from sonostream.stream.formats.sweeps.sweep import Sweep
from sonostream.stream.formats.sweeps.vendors import is_dicom, refuse_private
from sonostream.stream.recording.playback import RecordedSweep
from sonostream.stream.storage.saved_case import STATE_FILES

SEQUENCES = (".mha", ".mhd", ".nrrd", ".nhdr")
_VIDEOS = (".mp4", ".avi", ".mov", ".m4v", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".ts")
_NIFTI = (".nii", ".nii.gz")
SUFFIXES = (*SEQUENCES, ".mcap", ".dcm", *_VIDEOS, *pictures.SUFFIXES)
WHAT_IS_READ = (
    f"a PLUS or 3D Slicer sequence ({', '.join(SEQUENCES)}), a recording (.mcap), a DICOM cine, "
    f"a video ({', '.join(_VIDEOS)}), a picture ({', '.join(pictures.SUFFIXES)}) or a folder of pictures"
)


def open_sweep(path: str | Path, as_frames: bool = False) -> Sweep:
    """Open recorded frames in any format that is read.

    as_frames: take a volume's slices for frames, as when a stack of pictures comes with a table of poses.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if not path.exists():
        raise SonostreamError(f"There is no file {path}.")
    if recording := find_recording(path):
        return RecordedSweep(recording)
    if path.is_dir():
        return _open_folder(path)
    if suffix in SEQUENCES:
        sequence = SequenceFile(path)
        if sequence.may_be_volume and not as_frames:
            raise volume_error(path)
        return sequence
    if path.name.lower().endswith(_NIFTI):
        from sonostream.stream.formats.sweeps.nifti_stack import NiftiStack

        if not as_frames:
            raise volume_error(path)
        return NiftiStack(path)
    if suffix in pictures.SUFFIXES:
        return pictures.PictureFile(path)
    if suffix in _VIDEOS:
        from sonostream.stream.formats.sweeps.video import VideoFile

        return VideoFile(path)
    if suffix == ".dcm" or is_dicom(path):
        from sonostream.stream.formats.sweeps.dicom import DicomCine

        return DicomCine(path)
    refuse_private(path)
    if suffix in config_file.SUFFIXES:
        raise SonostreamError(f"{path} is a configuration, not a sweep. A sweep is {WHAT_IS_READ}.")
    raise SonostreamError(f"Cannot read {path}: its type is not one that is read. A sweep is {WHAT_IS_READ}.")


def holds_volumes(path: Path) -> bool:
    """Whether a file or folder is for the readers of volumes, since it is no sweep."""
    if not path.exists():
        return False
    if path.is_dir():
        return not (_is_case_folder(path) or _frame_names(path))
    if path.suffix.lower() in SEQUENCES:
        return not is_sweep(path)
    if is_dicom(path):
        from sonostream.stream.formats.sweeps.dicom import holds_slices

        return holds_slices(path)
    return path.suffix.lower() not in SUFFIXES


def find_recording(path: Path) -> Path | None:
    """The server's recording that a path stands for: the `.mcap` itself, or the one in a case's folder."""
    if not path.is_dir():
        return path if path.suffix.lower() == ".mcap" else None
    if not _is_case_folder(path):
        return None
    names = file_names(path, [".mcap"])
    if not names:
        raise SonostreamError(
            f"The case in {path} was not recorded, so it has no frames. Its volumes are the .nrrd files there. "
            f"`sonostream serve --resume --case {path.name}` opens it again."
        )
    if len(names) > 1:
        raise SonostreamError(f"The case in {path} has {len(names)} recordings. Give one of them: {', '.join(names)}.")
    return path / names[0]


def _is_case_folder(folder: Path) -> bool:
    return any((folder / name).is_file() for name in STATE_FILES)


def volume_error(path: Path) -> SonostreamError:
    """For a volume that was given in place of a sweep."""
    return SonostreamError(
        f"{path} holds a volume, not a sweep of tracked images. If it is a stack of images, give their poses "
        "(--poses). To reconstruct the bone in one 3-D image, give the axis along which its beam runs (--beam)."
    )


def _frame_names(folder: Path) -> list[str]:
    """The files that are a folder's frames. There are none if it holds volumes, perhaps with previews."""
    picture_files = picture_names(folder)
    if len(picture_files) > len(file_names(folder, (*SEQUENCES, *_NIFTI, ".dcm"))):
        return picture_files
    # CustusX saves a MetaImage file for each frame, and one for the mask.
    images = [name for name in file_names(folder, SEQUENCES) if ".mask." not in name]
    if images and is_single_picture(folder / images[0]):
        return [name for name in images if Path(name).suffix == Path(images[0]).suffix]
    dicom_files = [name for name in file_names(folder) if name.upper() != "DICOMDIR" and is_dicom(folder / name)]
    if dicom_files:
        from sonostream.stream.formats.sweeps.dicom import is_frame

        if is_frame(folder / dicom_files[0]) and is_frame(folder / dicom_files[len(dicom_files) // 2]):
            return dicom_files
    return []


def _open_folder(folder: Path) -> PictureFolder:
    names = _frame_names(folder) or picture_names(folder)
    if not names:
        inner = next((own for own in sorted(folder.iterdir()) if own.is_dir() and picture_names(own)), None)
        advice = "Give a sequence, a cine or a video as a file, or a volume with --beam."
        if inner:
            advice = f"Did you mean {inner}?"
        raise SonostreamError(
            f"{folder} holds no PNG, JPEG, TIFF or BMP picture, nor single frames as DICOM or MetaImage. {advice}"
        )
    if is_dicom(folder / names[0]):
        from sonostream.stream.formats.sweeps.dicom import in_recorded_order

        names = in_recorded_order(folder, names)
    return PictureFolder(folder, names, open_sweep)


class FrameWriter(Protocol):
    """Takes a sweep's frames, in order."""

    def write(self, frame: Frame, /) -> None: ...


def create_sweep(path: Path, like: Sweep) -> AbstractContextManager[FrameWriter]:
    """Create a file for one frame per frame of `like`, stored the same way round."""
    suffixes = list(sequence_writer.SUFFIXES)
    if len(like) == 1:
        suffixes.append(".png")
    if check_output(path, suffixes) == ".png":
        return nullcontext(pictures.PictureWriter(path))
    return sequence_writer.SequenceWriter(path, orientation=like.orientation)
