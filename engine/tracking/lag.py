"""How late the images are, from a recording of the probe moving up and down over a water tank's floor."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError

MAX_LAG_S = 0.5
_LEAST_CORRELATION = 0.9


class Lag(NamedTuple):
    """lag_s: an image shows the pose of this long before its timestamp. correlation: of the two motions."""

    lag_s: float
    correlation: float


def floor_row(grey: Array) -> float:
    """Where a line through the brightest echoes crosses the image's middle, or NaN if there is no line."""
    strips = ndimage.gaussian_filter1d(ndimage.uniform_filter1d(grey.astype(np.float32), 9, axis=1)[:, ::8], 2, axis=0)
    strips[: len(strips) // 20] = 0  # The probe's own ring-down.
    x = np.flatnonzero(strips.max(axis=0) > max(0.3 * strips.max(), 3))
    if len(x) < 6:
        return np.nan
    y = strips.argmax(axis=0)[x]
    first, second = np.triu_indices(len(x), 1)
    slope = np.median((y[second] - y[first]) / (x[second] - x[first]))
    rows = y - slope * (x - strips.shape[1] / 2)
    near = np.abs(rows - np.median(rows)) < 0.01 * len(strips)
    return float(rows[near].mean()) if near.mean() > 0.5 else np.nan


def measure_lag(rows: Iterable[tuple[float, float]], positions: Iterable[tuple[float, Array]]) -> Lag:
    """rows: each image's time and `floor_row`. positions: each pose's time and the probe's position."""
    image_s, depth = np.array([pair for pair in rows if np.isfinite(pair[1])]).reshape(-1, 2).T
    track = np.array(sorted((time_s, *position) for time_s, position in positions)).reshape(-1, 4)
    if len(depth) < 20 or len(track) < 20:
        raise SonostreamError(
            f"The floor shows in {len(depth)} images and {len(track)} poses are valid; each needs 20."
        )
    shared = (image_s > track[0, 0] + MAX_LAG_S) & (image_s < track[-1, 0] - MAX_LAG_S)
    if shared.sum() < 20:
        raise SonostreamError("The images and the poses do not cover the same time. Are they on one clock?")
    image_s, depth = image_s[shared], depth[shared] - depth[shared].mean()
    during = track[(track[:, 0] > image_s.min() - MAX_LAG_S) & (track[:, 0] < image_s.max() + MAX_LAG_S), 1:]
    if len(during) < 20 or np.ptp(during, axis=0).max() < 3 or np.ptp(depth) < 5:
        raise SonostreamError("The probe hardly moves. Move it up and down by a few centimetres, about once a second.")
    height = track[:, 1:] @ np.linalg.eigh(np.cov(during.T))[1][:, -1]
    lags = np.arange(-MAX_LAG_S, MAX_LAG_S, 0.0005)
    fits = np.abs([np.corrcoef(np.interp(image_s - lag, track[:, 0], height), depth)[0, 1] for lag in lags])
    best = int(np.nanargmax(fits))
    if fits[best] < _LEAST_CORRELATION or best in (0, len(lags) - 1):
        raise SonostreamError(
            f"The floor does not follow the probe at any lag within {MAX_LAG_S} s (correlation {fits[best]:.2f})."
        )
    peaks = np.flatnonzero((fits[1:-1] > fits[:-2]) & (fits[1:-1] >= fits[2:])) + 1
    if any(abs(lags[n] - lags[best]) > 0.1 and 1 - fits[n] < 1.5 * (1 - fits[best]) for n in peaks):
        raise SonostreamError("The motion is so regular that two lags fit. Move more slowly, and vary the pace.")
    return Lag(round(float(lags[best]), 4), round(float(fits[best]), 4))
