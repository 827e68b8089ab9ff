"""2-D ultrasound planes to measure on: a picture, a DICOM file, or each frame of a cine loop or a video."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.sweeps import opening
from sonostream.stream.formats.sweeps.vendors import is_dicom

_SQUARE = 1e-3
_MOST_STRETCH = 8
_SAME_SIZE = 0.01


class NoPixelSizeError(SonostreamError):
    """A file of planes does not say how large its pixels are, and the user has not said either."""


@dataclass(frozen=True)
class Plane:
    """An image with square pixels.

    pixels: (rows, columns), grey, or with a third axis of colours.
    number: its frame's in the file, counted from 1.
    """

    pixels: Array
    pixel_mm: float
    number: int


def holds_planes(path: Path, has_voxel_size: bool = False) -> bool:
    """Whether a file or folder is for `PlaneFile`, rather than for the readers of volumes.

    has_voxel_size: the user has given one, so a DICOM file's frames are slices unless they have times.
    """
    if opening.holds_volumes(path):
        return False
    sweep = opening.open_sweep(path)
    if has_voxel_size and is_dicom(path) and len(sweep) > 1:
        return sweep.times_s() is not None
    return not sweep.holds_scans


class PlaneFile:
    """The planes of a file, or of a folder with a file for each frame, read one at a time.

    pixel_mm: a pixel's height, in place of the size that the file gives.
    """

    def __init__(self, path: Path, pixel_mm: float | None = None) -> None:
        self._sweep = opening.open_sweep(path)
        self.kind = self._sweep.kind
        stated_mm = self._sweep.config.pixel_mm
        self._size_warning = ""
        if pixel_mm is not None:
            self._size_mm = self._given_size(pixel_mm, stated_mm)
        elif self._sweep.images_per_frame > 1:
            raise NoPixelSizeError(
                f"{path} shows {self._sweep.images_per_frame} images side by side, whose scales may differ. "
                "Save the plane by itself, or give its pixel size."
            )
        elif stated_mm is None:
            raise NoPixelSizeError(f"{path} gives no pixel size.")
        else:
            self._size_mm = stated_mm
        width_mm, height_mm = self._size_mm
        if not 0 < max(self._size_mm) < _MOST_STRETCH * min(self._size_mm):
            raise SonostreamError(f"Pixels of {width_mm:g} x {height_mm:g} mm are not believable.")

    @property
    def pixel_mm(self) -> float:
        """The side of the planes' square pixels."""
        return min(self._size_mm)

    @property
    def is_whole(self) -> bool:
        """False if the file was cut off. It is known after iterating."""
        return not self._sweep.warning

    @property
    def warning(self) -> str:
        """What the user should be told. It is complete after iterating."""
        return f"{self._size_warning} {self._sweep.warning}".strip()

    def __len__(self) -> int:
        return len(self._sweep)

    def __iter__(self) -> Iterator[Plane]:
        clip_px = self._sweep.config.clip_px
        for number, frame in enumerate(self._sweep, 1):
            pixels = frame.pixels
            if not frame.image_valid:
                pixels = np.zeros_like(pixels)
            if clip_px and self._sweep.images_per_frame == 1:
                pixels = _only_within(pixels, *clip_px)
            yield Plane(pixels=_squared(pixels, *self._size_mm), pixel_mm=self.pixel_mm, number=number)

    def _given_size(self, height_mm: float, stated_mm: tuple[float, float] | None) -> tuple[float, float]:
        """The user's pixel size, in the shape that the file gives its pixels."""
        if stated_mm is None:
            return height_mm * self._sweep.pixel_aspect, height_mm
        if abs(height_mm / stated_mm[1] - 1) > _SAME_SIZE:
            self._size_warning = f"The file states pixels of {stated_mm[1]:.4g} mm, but {height_mm:g} mm was used."
        return height_mm * stated_mm[0] / stated_mm[1], height_mm


def _only_within(pixels: Array, left: int, top: int, width: int, height: int) -> Array:
    """Blank the screen round the imaged area, since it shows the patient's name."""
    area = np.s_[max(top, 0) : top + height, max(left, 0) : left + width]
    blanked = np.zeros_like(pixels)
    blanked[area] = pixels[area]
    return blanked


def _squared(pixels: Array, width_mm: float, height_mm: float) -> Array:
    """Stretch the coarser axis, keeping the first pixel's centre where it is."""
    side_mm = min(width_mm, height_mm)
    if max(width_mm, height_mm) / side_mm < 1 + _SQUARE:
        return pixels
    from scipy import ndimage

    steps = [side_mm / height_mm, side_mm / width_mm, 1][: pixels.ndim]
    shape = [int((size - 1) / step) + 1 for size, step in zip(pixels.shape, steps, strict=True)]
    return np.asarray(ndimage.affine_transform(pixels, steps, output_shape=shape, order=1, mode="nearest"))
