"""The one way to open recorded frames, and to write frames like them."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.stream.formats.files.outputs import check_output
from sonostream.stream.formats.sequences import writer as sequence_writer
from sonostream.stream.formats.sequences.header import is_sweep
from sonostream.stream.formats.sequences.reader import SequenceFile
from sonostream.stream.formats.sweeps import pictures
from sonostream.stream.formats.sweeps.picture_folder import PictureFolder, picture_names
from sonostream.stream.formats.sweeps.sweep import Sweep
from sonostream.stream.formats.sweeps.vendors import is_dicom, refuse_private
from sonostream.stream.recording.playback import RecordedSweep

SEQUENCES = (".mha", ".mhd", ".nrrd", ".nhdr")
_VIDEOS = (".mp4", ".avi", ".mov", ".m4v", ".mkv")
SUFFIXES = (*SEQUENCES, ".mcap", ".dcm", *_VIDEOS, *pictures.SUFFIXES)


def open_sweep(path: str | Path) -> Sweep:
    path = Path(path)
    suffix = path.suffix.lower()
    if not path.exists():
        raise SonostreamError(f"There is no file {path}.")
    if path.is_dir():
        return PictureFolder(path)
    if suffix in SEQUENCES:
        return SequenceFile(path)
    if suffix == ".mcap":
        return RecordedSweep(path)
    if suffix in pictures.SUFFIXES:
        return pictures.PictureFile(path)
    if suffix in _VIDEOS:
        from sonostream.stream.formats.sweeps.video import VideoFile

        return VideoFile(path)
    if suffix == ".dcm" or is_dicom(path):
        from sonostream.stream.formats.sweeps.dicom import DicomCine

        return DicomCine(path)
    refuse_private(path)
    raise SonostreamError(f"Cannot read {path}: a sweep is a folder of pictures, or ends in {', '.join(SUFFIXES)}.")


def holds_volumes(path: Path) -> bool:
    """Whether this is something for `read_scans`, rather than a sweep."""
    if not path.exists():
        return False
    if path.is_dir():
        others = (own for own in path.iterdir() if own.name.lower().endswith((*SEQUENCES, ".nii", ".gz", ".dcm")))
        return not picture_names(path) or sum(1 for _ in others) >= len(picture_names(path))
    if path.suffix.lower() in SEQUENCES:
        return not is_sweep(path)
    if is_dicom(path):
        from sonostream.stream.formats.sweeps.dicom import DicomCine

        return DicomCine(path).is_volume
    return path.suffix.lower() not in SUFFIXES


class FrameWriter(Protocol):
    def write(self, frame: Frame) -> None: ...


def create_sweep(path: Path, like: Sweep) -> AbstractContextManager[FrameWriter]:
    """A file for one frame per frame of `like`, stored the same way round."""
    if check_output(path, sequence_writer.SUFFIXES + (".png",) * (len(like) == 1)) == ".png":
        return nullcontext(pictures.PictureWriter(path))
    return sequence_writer.SequenceWriter(path, orientation=like.orientation)
