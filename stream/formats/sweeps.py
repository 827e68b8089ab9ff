"""The one way to open recorded frames, and to write frames like them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.stream.formats import pictures, sequence_writer
from sonostream.stream.formats.outputs import check_output
from sonostream.stream.formats.sequence_header import is_sweep
from sonostream.stream.formats.sequence_reader import SequenceFile
from sonostream.stream.recording.playback import RecordedSweep

_SEQUENCES = (".mha", ".mhd", ".nrrd", ".nhdr")
SUFFIXES = (*_SEQUENCES, ".mcap", *pictures.SUFFIXES)


class Sweep(Protocol):
    """Frames, read one at a time. It can be iterated again."""

    orientation: str
    """How the pixels are stored. Frames always come as MF."""
    warning: str
    """After iterating: what the user should be told, such as that the file was cut off."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Frame]: ...


def holds_volumes(path: Path) -> bool:
    """Whether this is something for `read_scans`, rather than a sweep."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix not in SUFFIXES:
        return path.exists()
    return path.exists() and suffix in _SEQUENCES and not is_sweep(path)


def open_sweep(path: str | Path) -> Sweep:
    path = Path(path)
    if not path.exists():
        raise SonostreamError(f"There is no file {path}.")
    if path.suffix.lower() in _SEQUENCES:
        return SequenceFile(path)
    if path.suffix.lower() == ".mcap":
        return RecordedSweep(path)
    if path.suffix.lower() in pictures.SUFFIXES:
        return pictures.PictureFile(path)
    raise SonostreamError(f"Cannot read {path}: a sweep ends in {', '.join(SUFFIXES)}.")


def open_poses(path: Path) -> SequenceFile | RecordedSweep:
    """A file whose `poses` can be read without its images."""
    if not isinstance(source := open_sweep(path), SequenceFile | RecordedSweep):
        raise SonostreamError(f"{path} holds no poses.")
    return source


class FrameWriter(Protocol):
    def write(self, frame: Frame) -> None: ...


def create_sweep(path: Path, like: Sweep) -> AbstractContextManager[FrameWriter]:
    """A file for one frame per frame of `like`, stored the same way round."""
    if check_output(path, sequence_writer.SUFFIXES + (".png",) * (len(like) == 1)) == ".png":
        return nullcontext(pictures.PictureWriter(path))
    return sequence_writer.SequenceWriter(path, orientation=like.orientation)
