"""Bone maps that others made on a frame's pixels: checks them, and moves them to the scan-line grid."""

import math

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.maps import as_bytes
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.geometry.grid import ScanGrid

_EXPECTED = "Expected floats from 0 to 1, booleans, or bytes in which 255 is certainty"


def resized(picture: Array, shape: tuple[int, ...]) -> Array:
    """A uint8 or float32 picture at another size, by bilinear interpolation that averages when it shrinks."""
    from PIL import Image

    image = Image.fromarray(np.ascontiguousarray(picture))
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def as_probability(picture: Array, frame_shape: tuple[int, ...]) -> Array:
    """A map as float32 from 0 to 1. Raises UnusableFrameError if it is no map of a frame of this shape."""
    picture = np.asarray(picture)
    if picture.shape != tuple(frame_shape):
        raise _unusable(f"has the shape {picture.shape}. Expected the frame's, {tuple(frame_shape)}")
    if picture.dtype == np.uint8:
        return picture * np.float32(1 / 255)
    if picture.dtype.kind not in "biuf":
        raise _unusable(f"holds {picture.dtype}. {_EXPECTED}")
    probability = picture.astype(np.float32)
    low = probability.min()
    high = probability.max()
    if not (low >= -0.001 and high <= 1.001):
        raise _unusable(f"runs from {low:.3g} to {high:.3g}. {_EXPECTED}")
    return probability.clip(0, 1)


def on_cells(probability: Array, grid: ScanGrid) -> Array:
    """A map on the grid. It is first thickened to a cell or so, lest a thin outline be averaged away."""
    levels = as_bytes(probability)
    thick = levels.copy()
    for shift in range(1, math.ceil(0.55 * grid.depth_mm / grid.pixel_mm[1]) + 1):
        np.maximum(thick[shift:], levels[:-shift], out=thick[shift:])
        np.maximum(thick[:-shift], levels[shift:], out=thick[:-shift])
    return grid.sample(thick) * np.float32(1 / 255)


def _unusable(problem: str) -> UnusableFrameError:
    return UnusableFrameError("unusable_map", f"The bone map {problem}.")
