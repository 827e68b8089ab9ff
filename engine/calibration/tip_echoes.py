"""Finds the places in a frame where a stylus's tip may be. Which of them it is, the tracker's poses decide later."""

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.calibration.spots import ShrunkFrame, find_peaks

MOST_ECHOES = 10
_MOST_PEAKS = 40
_FAINTEST_SHARE = 0.1
_PATCH_LEVEL = 0.5
_STREAK_IN_WIDTHS = 4.0


def find_echoes(frame: ShrunkFrame, darkest: Array) -> Array:
    """The column and row of the middle of each bright spot and of both ends of each streak, brightest first.

    darkest: each pixel's least value over the sweep. That takes away text, and whatever else stays in place.
    """
    contrast = frame.grey - darkest
    contrast -= np.median(contrast[::4, ::4])
    taken = np.zeros(contrast.shape, bool)
    faintest = _FAINTEST_SHARE * contrast.max()
    echoes: list[Array] = []
    for row, column in find_peaks(contrast)[:_MOST_PEAKS]:
        height = contrast[row, column]
        if height < faintest or len(echoes) >= MOST_ECHOES:
            break
        if taken[row, column]:
            continue
        patches, _ = ndimage.label(contrast > _PATCH_LEVEL * height)
        patch = patches == patches[row, column]
        is_new = not (patch & taken).any()  # Otherwise it is a shoulder of a brighter echo, such as its ringing.
        taken |= patch
        if is_new:
            rows, columns = np.nonzero(patch)
            echoes += _places(np.column_stack([columns, rows]), contrast[rows, columns] - _PATCH_LEVEL * height)
    return frame.in_frame(np.array(echoes[:MOST_ECHOES]).reshape(-1, 2))


def _places(pixels: Array, weights: Array) -> list[Array]:
    """A patch's middle or, if it is a streak such as a shaft that lies in the image, its two ends."""
    middle = np.average(pixels, axis=0, weights=weights)
    offsets = pixels - pixels.mean(axis=0)
    variances, directions = np.linalg.eigh(offsets.T @ offsets / len(pixels) + np.eye(2) / 12)
    width, length = np.sqrt(variances)
    if length < _STREAK_IN_WIDTHS * width:
        return [middle]
    along = offsets @ directions[:, 1]
    ends = (along < along.min() + 3 * width, along > along.max() - 3 * width)
    return [np.average(pixels[end], axis=0, weights=weights[end]) for end in ends]
