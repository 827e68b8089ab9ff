"""Picture files. One is a sweep without poses: of one frame, or of its pages."""

import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.stream.formats.files.outputs import replacing
from sonostream.stream.formats.sweeps.sweep import USUAL_FPS, Sweep, check_frame_count

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
MAX_PIXELS = 25_000_000
_SMALLEST_PAGE_BYTES = 30
_MOST_JPEG_PIXELS_PER_BYTE = 512  # A block of 8 x 8 takes at least one bit.
# Pillow's decoders raise whatever they run into.
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, LookupError, OverflowError, struct.error)

warnings.filterwarnings("ignore", module="PIL")  # What matters among them is refused here, in plain words.


def natural_order(names: Sequence[str]) -> list[int]:
    """The indices that put frame2 before frame10. Names such as 12.05 show that the numbers are times."""
    has_times = any(re.search(r"\d\.0\d", name) for name in names)
    number = re.compile(r"(\d+(?:\.\d+)?)" if has_times else r"(\d+)")

    def key(index: int) -> tuple[list[str | Decimal], str]:
        stem = names[index].casefold().rsplit(".", 1)[0]
        parts: list[str | Decimal] = list(number.split(stem))
        parts[1::2] = [Decimal(part) for part in parts[1::2]]
        return parts, names[index]

    return sorted(range(len(names)), key=key)


def check_jpeg_size(jpeg: Image.Image, size_bytes: int) -> None:
    """Refuse a JPEG that is too short for its pixels. A decoder would fill in the rest with grey."""
    if jpeg.width * jpeg.height > _MOST_JPEG_PIXELS_PER_BYTE * size_bytes:
        raise SonostreamError(f"It declares {jpeg.width} x {jpeg.height} pixels in a JPEG of {size_bytes:,} bytes.")


class PictureFile(Sweep):
    """One picture, or the pages of a TIFF or an animated PNG."""

    kind = "picture"

    def __init__(self, path: Path) -> None:
        self._path = path
        with _opened(path) as stored:
            self._count = _count_pages(stored)
            check_frame_count(self._count, lambda _: path.stat().st_size // _SMALLEST_PAGE_BYTES)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Frame]:
        with _opened(self._path) as stored:
            for index in range(self._count):
                stored.seek(index)
                yield Frame(_pixels(stored), time_s=index / USUAL_FPS)


class PictureWriter:
    """Saves the one frame of a sweep as a PNG, unless it is invalid."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, frame: Frame) -> None:
        if frame.image_valid:
            with replacing(self._path) as draft, draft.open("wb") as file:
                Image.fromarray(frame.pixels).save(file, "PNG")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=("PNG", "JPEG", "BMP", "TIFF")) as stored:
            if stored.format in ("JPEG", "MPO"):
                check_jpeg_size(stored, path.stat().st_size)
            yield stored
    except SonostreamError as error:
        raise SonostreamError(f"Cannot read the picture {path}. {error}") from error
    except UnidentifiedImageError as error:
        raise SonostreamError(f"Cannot read the picture {path}. It is no PNG, JPEG, TIFF or BMP file.") from error
    except Image.DecompressionBombError as error:
        raise SonostreamError(f"Cannot read the picture {path}. It declares over {MAX_PIXELS:,} pixels.") from error
    except _DAMAGE as error:
        raise SonostreamError(f"Cannot read the picture {path}: {error}.") from error


def _count_pages(stored: Image.Image) -> int:
    """A camera's JPEG may hold previews, which are no pages."""
    return getattr(stored, "n_frames", 1) if stored.format in ("TIFF", "PNG") else 1


def _pixels(stored: Image.Image) -> Array:
    if stored.width * stored.height > MAX_PIXELS:
        raise SonostreamError(f"It declares {stored.width} x {stored.height} pixels; the limit is {MAX_PIXELS:,}.")
    picture = ImageOps.exif_transpose(stored)
    if picture.mode == "L":
        return np.asarray(picture)
    if not picture.mode.startswith(("I", "F")):
        return np.asarray(picture.convert("RGB"))
    values = np.asarray(picture)
    whole = np.nan_to_num(values).clip(0, 65535).astype(np.uint16)
    if not np.array_equal(values, whole):
        raise SonostreamError("Its values are not whole numbers from 0 to 65535. Save it with 8 or 16 bits.")
    return whole
