"""A single 2-D ultrasound plane to measure on: a picture, or a DICOM file of one frame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.sweeps import opening, pictures
from sonostream.stream.formats.sweeps.vendors import is_dicom

_SQUARE = 1e-3
_MOST_STRETCH = 8


@dataclass(frozen=True)
class Plane:
    """An image with square pixels.

    pixels: (rows, columns), grey, or with a third axis of colours.
    pixel_mm: None if it is not known.
    """

    pixels: Array
    pixel_mm: float | None


def is_plane(path: Path) -> bool:
    """Whether a file is for `read_plane`, rather than a volume."""
    if path.suffix.lower() in pictures.SUFFIXES and not path.is_dir():
        return True
    return is_dicom(path) and not opening.holds_volumes(path) and len(opening.open_sweep(path)) == 1


def read_plane(path: Path, pixel_mm: float | None = None) -> Plane:
    """Read a plane. pixel_mm: in place of the size that a DICOM file gives."""
    if not is_dicom(path):
        return Plane(pictures.read_picture(path), pixel_mm)
    sweep = opening.open_sweep(path)
    if sweep.images_per_frame > 1 and pixel_mm is None:
        raise SonostreamError(
            f"{path} shows {sweep.images_per_frame} images side by side, whose scales may differ. "
            "Save the head's plane by itself, or give its pixel size."
        )
    pixels = next(iter(sweep)).pixels
    if sweep.config.clip_px and sweep.images_per_frame == 1:
        pixels = _only_within(pixels, *sweep.config.clip_px)
    stated_mm = sweep.config.pixel_mm
    if pixel_mm is not None or stated_mm is None:
        return Plane(pixels, pixel_mm)
    return _squared(pixels, *stated_mm)


def _only_within(pixels: Array, left: int, top: int, width: int, height: int) -> Array:
    """Blank the screen round the imaged area. It shows the patient's name, which must not reach a report."""
    area = np.s_[max(top, 0) : top + height, max(left, 0) : left + width]
    blanked = np.zeros_like(pixels)
    blanked[area] = pixels[area]
    return blanked


def _squared(pixels: Array, width_mm: float, height_mm: float) -> Plane:
    """Stretch the coarser axis, keeping the first pixel's centre where it is."""
    side_mm = min(width_mm, height_mm)
    stretch = max(width_mm, height_mm) / side_mm
    if stretch < 1 + _SQUARE:
        return Plane(pixels, side_mm)
    if stretch > _MOST_STRETCH:
        raise SonostreamError(f"Pixels of {width_mm:g} x {height_mm:g} mm are not believable.")
    from scipy import ndimage

    steps = [side_mm / height_mm, side_mm / width_mm, 1][: pixels.ndim]
    shape = [int((size - 1) / step) + 1 for size, step in zip(pixels.shape, steps, strict=True)]
    return Plane(ndimage.affine_transform(pixels, steps, output_shape=shape, order=1, mode="nearest"), side_mm)
