"""2-D ultrasound planes to measure on: a picture, a DICOM file, or each frame of a cine loop or a video."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.sequences.header import is_single_picture
from sonostream.stream.formats.sweeps import opening
from sonostream.stream.formats.sweeps.sweep import Panel, Sweep
from sonostream.stream.formats.sweeps.vendors import is_dicom

_SQUARE = 1e-3
_MOST_STRETCH = 8
_SAME_SIZE = 0.01
_LARGEST_INSET = 0.125  # Of the main image's area, for the overview in the corner of a zoomed one.
_DOTS_PER_INCH = (72, 96, 150, 300)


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
    if _is_one_slice(path):
        return True
    if opening.holds_volumes(path):
        return False
    sweep = opening.open_sweep(path)
    if has_voxel_size and is_dicom(path) and len(sweep) > 1:
        return sweep.times_s() is not None
    return not sweep.holds_scans


def _is_one_slice(path: Path) -> bool:
    """Whether a file of a type for volumes holds a single picture, as 3D Slicer and ITK save one."""
    name = path.name.lower()
    if not path.is_file():
        return False
    if name.endswith((".nii", ".nii.gz")):
        from sonostream.stream.formats.volumes.nifti import count_slices

        with parsing("volume", path):
            return count_slices(path) == 1
    return name.endswith(opening.SEQUENCES) and is_single_picture(path)


class PlaneFile:
    """The planes of a file, or of a folder with a file for each frame, read one at a time.

    pixel_mm: a pixel's height, in place of the size that the file gives.
    """

    def __init__(self, path: Path, pixel_mm: float | None = None) -> None:
        self._sweep = opening.open_sweep(path, as_frames=_is_one_slice(path))
        self.kind = self._sweep.kind
        stated_mm = self._sweep.config.pixel_mm
        if not self._sweep.fits_header:
            stated_mm = self._sweep.panels[0].pixel_mm  # It still gives the pixels' shape.
        self._size_warning = ""
        self._insets: list[Panel] = []
        if pixel_mm is not None:
            self._size_mm = self._given_size(pixel_mm, stated_mm)
        elif stated_mm is None:
            raise NoPixelSizeError(f"{path} gives no pixel size.")
        else:
            _check_stated_size(path, stated_mm, self._sweep)
            self._size_mm = stated_mm
            self._insets = _at_other_scales(self._sweep.panels)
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
        for number, frame in enumerate(self._sweep, 1):
            pixels = frame.pixels
            if not frame.image_valid:
                pixels = np.zeros_like(pixels)
            pixels = self._only_imaged(pixels)
            yield Plane(pixels=_squared(pixels, *self._size_mm), pixel_mm=self.pixel_mm, number=number)

    def _only_imaged(self, pixels: Array) -> Array:
        """Blank the screen round the images, since it shows the patient's name, and insets of another scale."""
        areas = [panel.area_px for panel in self._sweep.panels]
        if clip_px := self._sweep.config.clip_px:
            areas.append(clip_px)
        if not areas or not self._sweep.fits_header:
            return pixels
        blanked = np.full_like(pixels, pixels.min())
        for area in areas:
            blanked[_slices(*area)] = pixels[_slices(*area)]
        for inset in self._insets:
            blanked[_slices(*inset.area_px)] = pixels.min()
        return blanked

    def _given_size(self, height_mm: float, stated_mm: tuple[float, float] | None) -> tuple[float, float]:
        """The user's pixel size, in the shape that the file gives its pixels."""
        if stated_mm is None:
            return height_mm * self._sweep.pixel_aspect, height_mm
        if abs(height_mm / stated_mm[1] - 1) > _SAME_SIZE:
            self._size_warning = f"The file states pixels of {stated_mm[1]:.4g} mm, but {height_mm:g} mm was used."
        return height_mm * stated_mm[0] / stated_mm[1], height_mm


def _check_stated_size(path: Path, stated_mm: tuple[float, float], sweep: Sweep) -> None:
    """Refuse a file's own pixel size if it may not be the head's."""
    height_mm = stated_mm[1]
    panels = sweep.panels
    if not sweep.fits_header:
        raise NoPixelSizeError(
            f"{path} is smaller than the image that its header describes. It was shrunk or cropped, so the stated "
            f"pixel size of {height_mm:.4g} mm may no longer hold."
        )
    others = _at_other_scales(panels)
    if any(_count_pixels(panel) > _LARGEST_INSET * _count_pixels(panels[0]) for panel in others):
        sizes = [
            f"{panel.pixel_mm[1]:.4g} mm" if panel.pixel_mm else "no stated size" for panel in (panels[0], *others)
        ]
        raise NoPixelSizeError(
            f"{path} shows several images side by side or one within another, with pixels of {' and '.join(sizes)}. "
            "Save the plane by itself, or give its pixel size."
        )
    for dots in _DOTS_PER_INCH:
        if not panels and math.isclose(height_mm, 25.4 / dots, rel_tol=1e-5):
            raise NoPixelSizeError(
                f"{path} states pixels of {height_mm:.4g} mm. That is {dots} dots per inch, which converters of "
                "pictures write when they know no size."
            )


def _at_other_scales(panels: Sequence[Panel]) -> list[Panel]:
    """The panels that are not known to share the first one's pixel size."""

    def shares_it(panel: Panel) -> bool:
        first_mm = panels[0].pixel_mm
        return bool(first_mm and panel.pixel_mm and np.allclose(panel.pixel_mm, first_mm, rtol=_SAME_SIZE))

    return [panel for panel in panels[1:] if not shares_it(panel)]


def _count_pixels(panel: Panel) -> int:
    return panel.area_px[2] * panel.area_px[3]


def _slices(left: int, top: int, width: int, height: int) -> tuple[slice, slice]:
    return np.s_[max(top, 0) : top + height, max(left, 0) : left + width]


def _squared(pixels: Array, width_mm: float, height_mm: float) -> Array:
    """Stretch the coarser axis, keeping the first pixel's centre where it is."""
    side_mm = min(width_mm, height_mm)
    if max(width_mm, height_mm) / side_mm < 1 + _SQUARE:
        return pixels
    from scipy import ndimage

    steps = [side_mm / height_mm, side_mm / width_mm, 1][: pixels.ndim]
    shape = [int((size - 1) / step) + 1 for size, step in zip(pixels.shape, steps, strict=True)]
    return np.asarray(ndimage.affine_transform(pixels, steps, output_shape=shape, order=1, mode="nearest"))
