"""Picture files. One is a sweep without poses: of one frame or, for a TIFF, of its pages."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.stream.formats.files.outputs import replacing
from sonostream.stream.formats.sweeps.sweep import USUAL_FPS, Sweep

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")


def natural_order(names: Sequence[str]) -> list[int]:
    """The indices that put frame2 before frame10. Names such as 12.05 show that the numbers are times."""
    number = re.compile(r"(\d+(?:\.\d+)?)" if any(re.search(r"\d\.0\d", name) for name in names) else r"(\d+)")

    def key(index: int) -> tuple[list[str | Decimal], str]:
        parts = number.split(names[index].casefold().rsplit(".", 1)[0])
        return [Decimal(part) if n % 2 else part for n, part in enumerate(parts)], names[index]

    return sorted(range(len(names)), key=key)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=("PNG", "JPEG", "BMP", "TIFF")) as stored:
            yield stored
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, Image.DecompressionBombError) as error:
        raise SonostreamError(f"Cannot read the picture {path}: {error}") from error


def _pages(stored: Image.Image) -> int:
    return getattr(stored, "n_frames", 1) if stored.format == "TIFF" else 1


def _pixels(stored: Image.Image) -> Array:
    picture = ImageOps.exif_transpose(stored)
    if picture.mode == "L":
        return np.asarray(picture)
    if not picture.mode.startswith(("I", "F")):
        return np.asarray(picture.convert("RGB"))
    values = np.asarray(picture)
    if not np.array_equal(values, whole := np.nan_to_num(values).clip(0, 65535).astype(np.uint16)):
        raise ValueError("its values are not whole numbers from 0 to 65535. Save it with 8 or 16 bits.")
    return whole


def read_picture(path: Path) -> Array:
    with _opened(path) as stored:
        if _pages(stored) > 1:
            raise ValueError(f"it has {_pages(stored)} pages. Give that file alone, as a sweep.")
        return _pixels(stored)


class PictureFile(Sweep):
    kind = "picture"

    def __init__(self, path: Path) -> None:
        self._path = path
        with _opened(path) as stored:
            self._count = _pages(stored)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Frame]:
        with _opened(self._path) as stored:
            for index in range(self._count):
                stored.seek(index)
                yield Frame(_pixels(stored), time_s=index / USUAL_FPS)


class PictureWriter:
    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, frame: Frame) -> None:
        if frame.image_valid:
            with replacing(self._path, ".png") as draft:
                Image.fromarray(frame.pixels).save(draft)
