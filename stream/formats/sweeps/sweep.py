"""What every reader of recorded frames offers."""

import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, SupportsIndex, overload

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Drop, Frame, Scan

USUAL_FPS = 30.0
"""For frames that have no times."""
MAX_FRAMES = 10_000_000
_MOST_DECLARED_PER_HELD = 100


class Panel(NamedTuple):
    """A part of a scanner's screen that shows a 2-D image, as its file states it.

    area_px: left, top, width and height.
    pixel_mm: a pixel's width and height there.
    fits: false if it reaches well beyond the frame, which must then have been shrunk or cropped since.
    """

    area_px: tuple[int, int, int, int]
    pixel_mm: tuple[float, float] | None
    fits: bool


class Sweep(ABC):
    """Recorded frames, read one at a time. A sweep can be iterated again, and indexed or sliced like a list.

    Indexing reads on from the last frame that it gave. Going back reads the file again from its start.
    """

    kind: str
    """The format's name, for people."""
    orientation = "MF"
    """How the pixels are stored, in PLUS's letters. Frames always come as MF."""
    config = Config()
    """What the file itself says, such as the pixel size."""
    pixel_aspect = 1.0
    """A pixel's width over its height, in the frames as they come, where the file gives that but no size."""
    stored_aspect = 1.0
    """The same for the stored pixels of a video, whose frames come stretched until their pixels are square."""
    images_per_frame = 1
    """More than one where a scanner's screen was split."""
    panels: tuple[Panel, ...] = ()
    """Those that the file states. The first is the one that `config` describes."""
    holds_scans = False
    """Whether its images are 3-D. They then come from `scans`, and not by iterating."""
    warning = ""
    """What the user should be told, such as that the file was cut off. It is complete after iterating."""

    _bookmark: tuple[int, Iterator[Frame]] | None = None
    """The index of the frame after the last one that indexing gave, and the frames from there."""

    @property
    def fits_header(self) -> bool:
        """False if the frames were shrunk or cropped under their header. `config` then has no pixel size."""
        return all(panel.fits for panel in self.panels)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    @overload
    def __getitem__(self, index: SupportsIndex) -> Frame: ...

    @overload
    def __getitem__(self, index: slice) -> list[Frame]: ...

    def __getitem__(self, index: SupportsIndex | slice) -> Frame | list[Frame]:
        if isinstance(index, slice):
            return self._slice(index)
        number = operator.index(index)
        return self._frame(number + self._readable_count if number < 0 else number)

    @cached_property
    def _readable_count(self) -> int:
        """It is less than the length if the file was cut off, or if the server dropped some of its frames."""
        return sum(1 for _ in self)

    def _slice(self, part: slice) -> list[Frame]:
        if all(bound is None or bound >= 0 for bound in (part.start, part.stop, part.step)):
            return list(itertools.islice(self, part.start, part.stop, part.step))
        numbers = range(self._readable_count)[part]
        frames = {number: self._frame(number) for number in sorted(numbers)}
        return [frames[number] for number in numbers]

    def _frame(self, number: int) -> Frame:
        if not 0 <= number < len(self):
            raise IndexError(f"The sweep has {len(self)} frames.")
        position, frames = self._bookmark or (0, iter(self))
        if number < position:
            position = 0
            frames = iter(self)
        self._bookmark = None
        frame = next(itertools.islice(frames, number - position, None), None)
        if frame is None:
            raise IndexError(f"The sweep has no frame {number}. {self.warning}".strip())
        self._bookmark = (number + 1, frames)
        return frame

    def __repr__(self) -> str:
        return f"<{self.kind} of {len(self)} {'3-D images' if self.holds_scans else 'frames'}>"

    def scans(self) -> Iterator[Scan | Drop]:
        """The 3-D images, whose Image frame is their voxel indices. One that was marked invalid is a Drop."""
        return iter(())

    def times_s(self) -> Array | None:
        """Every frame's time, or None if the file has none."""
        return None

    def keep_stored_pixels(self) -> None:
        """Give the frames unstretched, since a calibration was made for them as they are stored."""
        self.pixel_aspect = self.stored_aspect


def check_frame_count(declared: int, count_held: Callable[[int], int]) -> None:
    """Refuse a header whose number of frames is out of all proportion to the file.

    A file that is merely cut off passes, and gives its whole frames. `count_held(enough)` counts the frames that
    the file holds, and may stop at `enough`.
    """
    if declared > MAX_FRAMES:
        raise SonostreamError(f"It declares {declared:,} frames; the limit is {MAX_FRAMES:,}.")
    enough = declared // _MOST_DECLARED_PER_HELD
    if enough and (held := count_held(enough)) < enough:
        raise SonostreamError(f"It declares {declared:,} frames but holds {held:,}. It is damaged or cut off.")


def not_frames_error(path: Path) -> SonostreamError:
    """For a caller that wants 2-D frames from a sweep of scans."""
    return SonostreamError(f"{path} holds 3-D images, and this needs a sweep of 2-D frames.")


def cut_off_warning(path: Path, whole: int, declared: int) -> str:
    """What to say of a file that gave `whole` frames. It is empty if none is missing."""
    if whole >= declared:
        return ""
    return f"{path} is cut off: only {whole} of its {declared} frames are whole."
