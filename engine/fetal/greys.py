"""A picture of any tint or number type, as the 8-bit grey that the plane networks read."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.picture.pixels import GreyScale, check_layout
from sonostream.engine.picture.tints import coloured_share, luminance

_TINTED_SHARE = 0.3  # Of the echoes. Doppler colour and drawn marks cover less.
_STRIDE = 3
_BLACK_PERCENTILE = 1
_PADDING_GAP = 0.5  # From the lowest value to the next, as a share of the way to the median.
_WHITE = np.iinfo(np.uint16).max


def plane_grey(pixels: Array) -> Array:
    """(rows, columns) uint8, from pixels that are grey, or have a third axis of colours.

    Colour on a grey picture is no echo, and is dimmed. In a tinted picture the colour is the echo, and one channel
    may hold nothing of the darker tissue, so the luminance is taken.
    """
    if pixels.dtype.kind not in "uif":
        raise SonostreamError(f"A picture's pixels must be numbers, not {pixels.dtype}.")
    check_layout(pixels.shape, "uint8")
    if pixels.ndim == 3:
        pixels = pixels[..., :3]
    if pixels.dtype != np.uint8:
        pixels = _from_black(pixels)
    if pixels.ndim == 3 and is_tinted(pixels):
        pixels = luminance(pixels)
    return GreyScale()(pixels)


def is_tinted(colours: Array) -> bool:
    """Whether much of the speckle is coloured. A screen's plain panels do not count."""
    return coloured_share(colours[::_STRIDE, ::_STRIDE]) > _TINTED_SHARE


def _from_black(pixels: Array) -> Array:
    """As uint16 in which black is 0, wherever it was stored. What is not a number is black too."""
    values = pixels.astype(float)
    is_number = np.isfinite(values)
    if not is_number.any():
        return np.zeros(pixels.shape, np.uint16)
    values = np.where(is_number, values - _black(values[is_number]), 0).clip(0)
    if values.max() > _WHITE or (pixels.dtype.kind == "f" and values.any()):
        values *= _WHITE / values.max()
    return np.rint(values).astype(np.uint16)


def _black(values: Array) -> float:
    """The darkest echo's value. Padding that lies far below all the echoes is passed over."""
    lowest = values.min()
    echoes = values[values > lowest]
    if echoes.size and echoes.min() - lowest > _PADDING_GAP * (np.median(echoes) - lowest):
        values = echoes
    return float(np.percentile(values, _BLACK_PERCENTILE, method="lower"))
