"""Tells a scanner's tint, such as sepia, from colour that is drawn over the echoes. It does not import numba.

A tint gives each echo level one colour, and no channel of it falls as the level rises. Doppler colour does neither.
"""

import numpy as np

from sonostream.engine.arrays import Array

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_COLOURED = 0.15  # The range of a pixel's channels, as a share of the brightest one.
_LIT = 0.1  # Of the picture's brightest value.
_BAND_LEVELS = 16
_FEWEST_IN_BAND = 8
_COLOUR_NOISE = 16  # Compression blurs colour more than brightness.
_LEAST_IN_TINT = 0.75  # Of the echoes.


def luminance(colours: Array) -> Array:
    """The brightness of (..., 3) red, green and blue, in their own number type."""
    return np.rint(colours @ _LUMINANCE).astype(colours.dtype)


def is_speckle(samples: Array) -> Array:
    """Which of (rows, columns) samples differ from their neighbours, as those of a margin or a panel do not."""
    return np.asarray((samples != np.roll(samples, 1, axis=0)) & (samples != np.roll(samples, 1, axis=1)))


def coloured_share(samples: Array) -> float:
    """The share of the echoes that are coloured, among (rows, columns, channels) samples of a picture."""
    channels = np.ascontiguousarray(samples.transpose(2, 0, 1))  # NumPy is slow along a short last axis.
    brightest = channels.max(axis=0)
    darkest = channels.min(axis=0)
    is_coloured = brightest - darkest > _COLOURED * brightest
    if not is_coloured.any():
        return 0.0
    is_echo = _is_echo(brightest)
    if not is_echo.any():
        return 0.0
    return float(is_coloured[is_echo].mean())


def find_tint(samples: Array) -> Array | None:
    """(256, 3) uint8: the colour of each luminance in (rows, columns, 3) uint8 samples. None if they follow no tint."""
    echoes = samples[_is_echo(samples.max(axis=2))]
    levels = luminance(echoes)
    bands = levels // _BAND_LEVELS
    known = [np.zeros(3)]
    for band in np.flatnonzero(np.bincount(bands) >= _FEWEST_IN_BAND):
        colour = np.median(echoes[bands == band], axis=0)
        if (colour >= np.max(known, axis=0) - _COLOUR_NOISE).all():  # Otherwise Doppler outnumbers the echoes here.
            known.append(colour)
    if len(known) == 1:
        return None
    colours = np.array(known)
    tint = np.column_stack([np.interp(np.arange(256), colours @ _LUMINANCE, channel) for channel in colours.T])
    is_in_tint = (tint[levels] - echoes).max(axis=1) <= _COLOUR_NOISE
    if is_in_tint.mean() < _LEAST_IN_TINT:
        return None
    return np.rint(tint).astype(np.uint8)


def without_tint(colours: Array, tint: Array) -> Array:
    """The luminance of (rows, columns, 3) uint8. Other colours are dimmed by the most that a channel lacks."""
    from PIL import Image, ImageChops  # Its tables are several times faster than NumPy's.

    picture = Image.fromarray(colours)
    levels = picture.convert("L")
    least = (tint.astype(int) - _COLOUR_NOISE).clip(0)
    lack = Image.new("L", picture.size)
    for channel, table in zip(picture.split(), least.T, strict=True):
        lack = ImageChops.lighter(lack, ImageChops.subtract(levels.point(table.tolist()), channel))
    return np.array(ImageChops.subtract(levels, lack))


def _is_echo(brightest: Array) -> Array:
    return np.asarray((brightest > _LIT * brightest.max()) & is_speckle(brightest))
