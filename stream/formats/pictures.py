"""A single picture, as a sweep of one frame without a pose."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.stream.formats.outputs import replacing

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")


def read_picture(path: Path) -> Array:
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
            if picture.mode.startswith("I"):
                return np.asarray(picture).astype(np.uint16)
            return np.asarray(picture if picture.mode == "L" else picture.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise SonostreamError(f"Cannot read the picture {path}: {error}") from error


class PictureFile:
    orientation = "MF"
    warning = ""

    def __init__(self, path: Path) -> None:
        self._pixels = read_picture(path)

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Frame]:
        yield Frame(self._pixels)


class PictureWriter:
    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, frame: Frame) -> None:
        if frame.image_valid:
            with replacing(self._path, ".png") as draft:
                Image.fromarray(frame.pixels).save(draft)
