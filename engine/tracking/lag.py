"""How late the images are, from a recording of the probe moving up and down over a water tank's floor."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError

MAX_LAG_S = 0.5
_LAG_STEP_S = 0.0005
_LEAST_CORRELATION = 0.9
_LEAST_READINGS = 20
_LEAST_TRAVEL_MM = 3
_LEAST_TRAVEL_ROWS = 5
_STRIP_COLUMNS = 8
_LEAST_STRIPS = 6


class Lag(NamedTuple):
    """How late the images are.

    lag_s: an image shows the pose of this long before its timestamp. correlation: of the two motions.
    """

    lag_s: float
    correlation: float


class _Series(NamedTuple):
    times_s: Array
    values: Array


def still_background(samples: Sequence[Array]) -> Array:
    """What stays on the screen while the floor moves: bars, text and scales. samples: frames of one size."""
    return np.percentile(samples, 20, axis=0).astype(np.float32)


def floor_row(grey: Array, background: Array | None = None) -> float:
    """Where a line through the brightest echoes crosses the image's middle, or NaN if there is no line."""
    echoes = grey.astype(np.float32)
    if background is not None and background.shape == grey.shape:
        echoes -= background
    strips = ndimage.uniform_filter1d(echoes, _STRIP_COLUMNS + 1, axis=1)[:, ::_STRIP_COLUMNS]
    strips = ndimage.gaussian_filter1d(strips, 2, axis=0)
    strips[: len(strips) // 20] = 0  # The probe's own ring-down.
    lit = np.flatnonzero(strips.max(axis=0) > max(0.3 * strips.max(), 3))
    if len(lit) < _LEAST_STRIPS:
        return np.nan
    peaks = strips.argmax(axis=0)[lit]
    first, second = np.triu_indices(len(lit), 1)
    slope = np.median((peaks[second] - peaks[first]) / (lit[second] - lit[first]))
    rows = peaks - slope * (lit - strips.shape[1] / 2)
    on_line = np.abs(rows - np.median(rows)) < 0.01 * len(strips)
    return float(rows[on_line].mean()) if on_line.mean() > 0.5 else np.nan


def measure_lag(rows: Iterable[tuple[float, float]], positions: Iterable[tuple[float, Array]]) -> Lag:
    """The lag at which the floor best follows the probe.

    rows: each image's time and `floor_row`. positions: each pose's time and the probe's position.
    """
    floor = np.array([pair for pair in rows if np.isfinite(pair[1])]).reshape(-1, 2)
    track = np.array(sorted((time_s, *position) for time_s, position in positions)).reshape(-1, 4)
    track = track[np.isfinite(track).all(axis=1)]
    if min(len(floor), len(track)) < _LEAST_READINGS:
        raise SonostreamError(
            f"The floor shows in {len(floor)} images and {len(track)} poses are valid; each needs {_LEAST_READINGS}."
        )
    covered = (floor[:, 0] > track[0, 0] + MAX_LAG_S) & (floor[:, 0] < track[-1, 0] - MAX_LAG_S)
    if covered.sum() < _LEAST_READINGS:
        raise SonostreamError("The images and the poses do not cover the same time. Are they on one clock?")
    depth = _Series(floor[covered, 0], floor[covered, 1])
    return _best_lag(depth, _height(track, depth))


def _height(track: Array, depth: _Series) -> _Series:
    """The probe's position along the line on which it moved most. track: (n, 4), the time and the position."""
    times_s = track[:, 0]
    positions = track[:, 1:]
    during = positions[(times_s > depth.times_s.min() - MAX_LAG_S) & (times_s < depth.times_s.max() + MAX_LAG_S)]
    moved = len(during) >= _LEAST_READINGS and np.ptp(during, axis=0).max() >= _LEAST_TRAVEL_MM
    if not moved or np.ptp(depth.values) < _LEAST_TRAVEL_ROWS:
        raise SonostreamError("The probe hardly moves. Move it up and down by a few centimetres, about once a second.")
    _, axes = np.linalg.eigh(np.cov(during.T))
    return _Series(times_s, positions @ axes[:, -1])


def _best_lag(depth: _Series, height: _Series) -> Lag:
    lags_s = np.arange(-MAX_LAG_S, MAX_LAG_S, _LAG_STEP_S)
    shifted = (np.interp(depth.times_s - lag_s, height.times_s, height.values) for lag_s in lags_s)
    fits = np.abs([np.corrcoef(values, depth.values)[0, 1] for values in shifted])
    best = int(np.nanargmax(fits))
    if fits[best] < _LEAST_CORRELATION or best in (0, len(lags_s) - 1):
        raise SonostreamError(
            f"The floor does not follow the probe at any lag within {MAX_LAG_S} s (correlation {fits[best]:.2f})."
        )
    peaks = np.flatnonzero((fits[1:-1] > fits[:-2]) & (fits[1:-1] >= fits[2:])) + 1
    for peak in peaks:
        if abs(lags_s[peak] - lags_s[best]) > 0.1 and 1 - fits[peak] < 1.5 * (1 - fits[best]):
            raise SonostreamError("The motion is so regular that two lags fit. Move more slowly, and vary the pace.")
    return Lag(round(float(lags_s[best]), 4), round(float(fits[best]), 4))
