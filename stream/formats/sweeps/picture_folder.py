"""A folder with a file for each frame, as a sweep without poses."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.engine.picture.pixels import one_channel
from sonostream.stream.formats.sweeps import pictures
from sonostream.stream.formats.sweeps.sweep import USUAL_FPS, Sweep


def file_names(folder: Path, suffixes: Sequence[str] = ("",)) -> list[str]:
    """A folder's names with these endings, in natural order. Hidden files, such as macOS's `._` twins, are left out."""
    names = [path.name for path in folder.iterdir()]
    names = [name for name in names if name.lower().endswith(tuple(suffixes)) and not name.startswith(".")]
    return [names[index] for index in pictures.natural_order(names)]


def picture_names(folder: Path) -> list[str]:
    """The names of a folder's pictures, in natural order."""
    return file_names(folder, pictures.SUFFIXES)


class PictureFolder(Sweep):
    """Frames that each have a file of their own.

    names: the files, in the frames' order. open_file: the reader for one of them.
    """

    kind = "folder of pictures"

    def __init__(self, path: Path, names: list[str], open_file: Callable[[Path], Sweep]) -> None:
        self.path = path
        self.names = names
        self._open_file = open_file
        first = open_file(path / names[0])
        self.config = first.config
        self.pixel_aspect = first.pixel_aspect
        self.images_per_frame = first.images_per_frame
        self.panels = first.panels

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Frame]:
        dimensions = 0
        for index, name in enumerate(self.names):
            pixels = self._pixels(self.path / name)
            dimensions = dimensions or pixels.ndim
            yield Frame(_with_dimensions(pixels, dimensions), time_s=index / USUAL_FPS)

    def _pixels(self, path: Path) -> Array:
        file = self._open_file(path)
        if len(file) != 1:
            raise SonostreamError(f"{path} has {len(file)} frames. Give that file alone, as a sweep.")
        if file.config.pixel_mm != self.config.pixel_mm:
            raise SonostreamError(
                f"{path} states another pixel size than {self.names[0]}. Give each imaging depth its own folder."
            )
        (frame,) = file
        return frame.pixels


def _with_dimensions(pixels: Array, dimensions: int) -> Array:
    """Make a frame grey or colour. PNG optimisers save some frames of a sweep as one and some as the other."""
    if pixels.ndim == dimensions:
        return pixels
    if dimensions == 2:
        return one_channel(pixels)
    return np.repeat(pixels[..., None], 3, axis=2)
