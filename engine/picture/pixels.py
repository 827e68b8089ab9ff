"""Any accepted frame as 8-bit grey. This module does not import numba."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.picture.tints import coloured_share, find_tint, is_speckle, without_tint

PIXEL_TYPES = ("uint8", "uint16", "int16")
MIN_SIDE_PX = 16
MAX_SIDE_PX = 4096

_HOT_SHARE = 0.0003
_OVERLAY_SHARE = 0.05
_SAMPLES_PER_SIDE = 48
_TINTED_SHARE = 0.75  # Of the echoes. A wide Doppler box can colour half of them.
_NEGATIVE_SHARE = 0.1  # Of the echoes.
_DARKEST_PERCENTILE = 10  # Of the negative echoes. The rim of a padded margin may be darker.
_DEEPEST_NOISE = 0.25  # How far noise reaches below a black of zero, as a share of the brightest echo.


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


def one_channel(pixels: Array) -> Array:
    """The echoes of (rows, columns, channels) pixels, in the same number type. A tint is undone, and Doppler dimmed."""
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    colours = pixels[..., :3]
    if coloured_share(_samples(colours)) < _TINTED_SHARE:
        return _darkest_channel(colours)
    spare_bits = 0
    narrow = colours
    if colours.dtype != np.uint8:
        spare_bits = max(int(_samples(colours).max()).bit_length() - 8, 0)
        narrow = (colours >> spare_bits).clip(0, 255).astype(np.uint8)
    tint = find_tint(_samples(narrow))
    if tint is None:
        return _darkest_channel(colours)
    return np.asarray(without_tint(narrow, tint).astype(pixels.dtype) << spare_bits)


def _samples(pixels: Array) -> Array:
    down, across = (max(side // _SAMPLES_PER_SIDE, 1) for side in pixels.shape[:2])
    return pixels[::down, ::across]


def _darkest_channel(pixels: Array) -> Array:
    """The least of red, green and blue. It keeps grey as it is and dims Doppler colour, which is no echo."""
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
            pixels = one_channel(pixels)
        if pixels.dtype != np.uint8:
            pixels = self._narrowed(pixels)
        return np.ascontiguousarray(pixels)

    def _narrowed(self, pixels: Array) -> Array:
        if pixels.dtype.kind == "i":
            pixels = above_black(pixels)
        if int(pixels.max()) >> self.bits:
            while self.bits < 16 and _echoes_exceed(pixels, self.bits):
                self.bits += 2
            pixels = np.minimum(pixels, min((1 << self.bits) - 1, np.iinfo(pixels.dtype).max))
        return (pixels >> (self.bits - 8)).astype(np.uint8)


def above_black(pixels: Array) -> Array:
    """Signed pixels with black at zero. If many echoes lie well below zero, black is the low end of their bits."""
    samples = _samples(pixels)
    if samples.min() >= 0:
        return np.asarray(np.maximum(pixels, 0))
    echoes = samples[is_speckle(samples)]
    is_negative = echoes < -_DEEPEST_NOISE * echoes.max(initial=0)
    if np.count_nonzero(is_negative) <= _NEGATIVE_SHARE * echoes.size:
        return np.asarray(np.maximum(pixels, 0))
    depth = -int(np.percentile(echoes[is_negative], _DARKEST_PERCENTILE))
    black = -(1 << (depth - 1).bit_length())
    return np.asarray((pixels.astype(np.int32) - black).clip(0).astype(np.uint16))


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
