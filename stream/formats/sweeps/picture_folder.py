"""A folder of pictures, as a sweep without poses."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.engine.picture.pixels import darkest_channel
from sonostream.stream.formats.sweeps import pictures
from sonostream.stream.formats.sweeps.sweep import USUAL_FPS, Sweep


def picture_names(folder: Path) -> list[str]:
    """In natural order. Hidden files, such as the `._` twins that macOS leaves, are not frames."""
    names = [path.name for path in folder.iterdir()]
    names = [name for name in names if name.lower().endswith(pictures.SUFFIXES) and not name.startswith(".")]
    return [names[index] for index in pictures.natural_order(names)]


class PictureFolder(Sweep):
    kind = "folder of pictures"

    def __init__(self, path: Path) -> None:
        self.path, self.names = path, picture_names(path)
        if not self.names:
            inner = next((own for own in sorted(path.iterdir()) if own.is_dir() and picture_names(own)), None)
            advice = f"Did you mean {inner}?" if inner else "Give a DICOM cine or a video as a file."
            raise SonostreamError(f"{path} holds no PNG, JPEG, TIFF or BMP picture. {advice}")

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Frame]:
        dimensions = 0
        for index, name in enumerate(self.names):
            pixels = pictures.read_picture(self.path / name)
            dimensions = dimensions or pixels.ndim
            yield Frame(_with_dimensions(pixels, dimensions), time_s=index / USUAL_FPS)


def _with_dimensions(pixels: Array, dimensions: int) -> Array:
    """PNG optimisers save some frames of a sweep as grey and others as colour."""
    if pixels.ndim == dimensions:
        return pixels
    return darkest_channel(pixels) if dimensions == 2 else np.repeat(pixels[..., None], 3, axis=2)
