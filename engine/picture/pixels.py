"""Any accepted frame as 8-bit grey. This module does not import numba."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError

PIXEL_TYPES = ("uint8", "uint16", "int16")
MIN_SIDE_PX = 16
MAX_SIDE_PX = 4096

_HOT_SHARE = 0.0003
_OVERLAY_SHARE = 0.05


def check_layout(shape: tuple[int, ...], dtype: str) -> None:
    """Raise UnusableFrameError unless pixels of this shape and type can be a B-mode frame."""
    if dtype not in PIXEL_TYPES:
        problem = f"Pixels are {dtype}; B-mode frames must be one of {', '.join(PIXEL_TYPES)}."
    elif len(shape) < 2 or tuple(shape[2:]) not in ((), (1,), (3,), (4,)):
        problem = f"A frame has shape {shape}; it must be (rows, columns) or (rows, columns, 3 or 4)."
    elif not all(MIN_SIDE_PX <= side <= MAX_SIDE_PX for side in shape[:2]):
        problem = f"A frame is {shape[1]} x {shape[0]}; sides must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels."
    else:
        return
    raise UnusableFrameError("malformed", problem)


def darkest_channel(pixels: Array) -> Array:
    """The least of red, green and blue. It keeps grey as it is and dims Doppler colour, which is no echo."""
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    return np.minimum(np.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])


def read_only(pixels: Array) -> Array:
    """A view that cannot be written, as arrays from a socket are, so that one compiled kernel serves both."""
    view = pixels.view()
    view.flags.writeable = False
    return view


class GreyScale:
    """Converts one feed's frames to (rows, columns) uint8.

    bits: how many of a 16-bit feed's bits are in use. It is the most that the echoes have needed so far.
    """

    def __init__(self) -> None:
        self.bits = 8
        self._checked_layout = ((0,), np.dtype(np.uint8))

    def __call__(self, pixels: Array) -> Array:
        layout = (pixels.shape, pixels.dtype)
        if layout != self._checked_layout:  # Naming a dtype is slow.
            check_layout(pixels.shape, pixels.dtype.name)
            self._checked_layout = layout
        if pixels.ndim == 3:
            pixels = darkest_channel(pixels)
        if pixels.dtype != np.uint8:
            pixels = self._narrowed(pixels)
        return np.ascontiguousarray(pixels)

    def _narrowed(self, pixels: Array) -> Array:
        if pixels.dtype.kind == "i":
            pixels = np.maximum(pixels, 0)
        if int(pixels.max()) >> self.bits:
            while self.bits < 16 and _echoes_exceed(pixels, self.bits):
                self.bits += 2
            pixels = np.minimum(pixels, min((1 << self.bits) - 1, np.iinfo(pixels.dtype).max))
        return (pixels >> (self.bits - 8)).astype(np.uint8)


def _echoes_exceed(pixels: Array, bits: int) -> bool:
    """Whether the image needs more bits. Hot pixels are too few, and an overlay's white stands far from any echo."""
    above = np.count_nonzero(pixels >= 1 << bits)
    if above <= max(_HOT_SHARE * pixels.size, 2):
        return False
    if above > _OVERLAY_SHARE * pixels.size:
        return True
    levels = pixels[pixels >= 1 << bits]
    is_one_level = np.count_nonzero(levels != levels.max()) <= _HOT_SHARE * pixels.size
    has_echoes_below = np.count_nonzero(pixels >= 1 << (bits - 2)) > 2 * above
    return not (is_one_level and has_echoes_below)
