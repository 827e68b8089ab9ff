"""Finds a probe's calibration with no phantom, from images of a tracked stylus's tip in water.

Each frame offers a few echoes, and the tracker says where the tip is against the probe. Random samples find the one
plane in which an echo follows the tip. A hand cannot keep the tip in that plane: it mostly pushes it a little way
through, and the echo is then the shaft's. So a miss along the shaft counts little, and its mean is fitted too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.calibration.image_fit import PoseTrack, best_lag_s, can_show_lag, image_matrix, require_square
from sonostream.engine.calibration.result import Calibration, held_out_errors
from sonostream.engine.calibration.tip_echoes import MOST_ECHOES
from sonostream.engine.errors import SonostreamError

LEAST_FRAMES = 30
LEAST_SPREAD_MM = 3.0
LEAST_TILT_DEG = 10.0
LARGEST_ERROR_MM = 1.5
_TRIED_LAGS_S = (-0.1, 0.0, 0.1, 0.2)
_TRIALS = 20_000
_MOST_SCORED_TRIALS = 500
_MOST_SCORED_FRAMES = 120
_PIXEL_MM = (0.01, 1.5)
_LARGEST_ASPECT = 1.5
_LARGEST_COSINE = 0.2
_NEAR_MM = 3.0
_IN_PLANE_MM = 0.75
_LEAST_SEEN_SHARE = 0.6
_ALONG_SHAFT_WEIGHT = 0.3
_OUTLIER_IN_MEDIANS = 3.0
_NOWHERE_PX = 1e6


class TipView(NamedTuple):
    """One frame's (n, 2) echoes. index_in_track: that of its pose."""

    index_in_track: int
    echoes: Array


class TipSweep(NamedTuple):
    """A sweep of the stylus. track: the tip's poses in the probe's frame, with the x axis along the shaft."""

    views: Sequence[TipView]
    track: PoseTrack


class _Sightings(NamedTuple):
    """For each frame: its echoes as (echoes, 3) of (column, row, 1), and the tip's place and direction."""

    pixels: Array
    tips_mm: Array
    shafts: Array

    def of(self, frames: Array | slice) -> "_Sightings":
        return _Sightings(self.pixels[frames], self.tips_mm[frames], self.shafts[frames])


class _Fit(NamedTuple):
    """The image's axes, and how far the tip lies beyond its echo on average."""

    axes: Array
    overshoot_mm: float

    def misses_mm(self, sightings: _Sightings) -> Array:
        """(frames, echoes, 3), from the tip to each echo."""
        expected_mm = sightings.tips_mm - self.overshoot_mm * sightings.shafts
        return np.asarray(sightings.pixels @ self.axes - expected_mm[:, None])

    def errors_mm(self, sightings: _Sightings) -> Array:
        """(frames,), the distance from the tip to its nearest echo."""
        return np.asarray(np.linalg.norm(self.misses_mm(sightings), axis=2).min(axis=1))


def calibrate_on_tip(sweep: TipSweep, validation: TipSweep | None = None) -> Calibration:
    """`image_to_probe`. Its error is the validation's, or without one that of stretches held out in turn."""
    require_wandering(sweep.track.poses[:, :3, 3])
    rough = _rough_fit(sweep)
    lag_s = _lag_s(rough, sweep)
    sightings = _sightings(sweep, lag_s)
    fit = _settled(rough, sightings)
    matched = _matched(fit, sightings)
    _require_followed(fit, sightings, "sweep")
    require_wandering(matched.tips_mm)
    _require_tilt(matched)
    require_square(fit.axes)
    if validation is None:
        tested = matched
        errors_mm = held_out_errors(
            len(matched.pixels), lambda fitted, held: _fit(matched.of(fitted)).errors_mm(matched.of(held))
        )
    else:
        _require_followed(fit, _sightings(validation, lag_s), "validation sweep")
        tested = _matched(fit, _sightings(validation, lag_s))
        errors_mm = fit.errors_mm(tested)
    if errors_mm.mean() > LARGEST_ERROR_MM:
        raise SonostreamError(
            f"The tip misses its echo by a mean {errors_mm.mean():.1f} mm. Check the stylus's calibration, move "
            "slowly, and keep the tip where its echo is brightest."
        )
    return Calibration(
        matrix=image_matrix(fit.axes),
        errors_mm=errors_mm,
        coverage=tested.pixels[:, 0, :2],
        used=len(matched.pixels),
        offered=len(sweep.views),
        lag_s=lag_s,
    )


def require_wandering(tips_mm: Array) -> None:
    """Refuse (n, 3) places of the tip that do not span a plane."""
    spread_mm = np.sqrt(max(np.linalg.eigvalsh(np.cov(tips_mm.T, bias=True))[1], 0))
    if spread_mm < LEAST_SPREAD_MM:
        raise SonostreamError(
            f"There is too little motion: the tip stays within {spread_mm:.1f} mm of one line. "
            "Take it to every corner of the image."
        )


def tilt_deg(shafts: Array, tips_mm: Array) -> float:
    """The root-mean-square turn of the shaft, less what merely goes with the tip's place."""
    places = np.column_stack([tips_mm, np.ones(len(tips_mm))])
    unexplained = shafts - places @ np.linalg.lstsq(places, shafts)[0]
    return float(np.degrees(np.linalg.norm(unexplained) / np.sqrt(len(shafts))))


def _sightings(sweep: TipSweep, lag_s: float) -> _Sightings:
    pixels = np.full((len(sweep.views), MOST_ECHOES, 3), [_NOWHERE_PX, _NOWHERE_PX, 1])
    for own, view in zip(pixels, sweep.views, strict=True):
        own[: len(view.echoes), :2] = view.echoes
    poses = sweep.track.delayed(lag_s)[[view.index_in_track for view in sweep.views]]
    return _Sightings(pixels, tips_mm=poses[:, :3, 3], shafts=poses[:, :3, 0])


def _lag_s(fit: _Fit, sweep: TipSweep) -> float:
    tips_mm = _sightings(sweep, lag_s=0).tips_mm
    in_plane = (tips_mm - fit.axes[2]) @ np.linalg.pinv(fit.axes[:2])
    pixels = np.column_stack([in_plane, np.ones(len(in_plane))])
    if not can_show_lag(pixels, lambda lag_s: _sightings(sweep, lag_s).tips_mm):
        return 0.0
    return best_lag_s(lambda lag_s: _aside_error_mm(fit, _sightings(sweep, lag_s)))


def _rough_fit(sweep: TipSweep) -> _Fit:
    """The sampled plane that suits most frames, at the best of a few lags."""
    found = []
    for lag_s in _TRIED_LAGS_S:
        sightings = _sightings(sweep, lag_s)
        scored = sightings.of(slice(None, None, len(sweep.views) // _MOST_SCORED_FRAMES + 1))
        for fit in _sampled_fits(sightings):
            found.append((np.minimum(fit.errors_mm(scored), _NEAR_MM).sum(), fit, sightings))
    if not found:
        raise _not_followed("sweep")
    _, fit, sightings = min(found, key=lambda trial: trial[0])
    return _settled(fit, sightings)


def _sampled_fits(sightings: _Sightings) -> list[_Fit]:
    """Planes through the tips of three frames and an echo of each. Brighter echoes are picked more often."""
    rng = np.random.default_rng(0)
    frames, echoes = np.nonzero(sightings.pixels[:, :, 0] < _NOWHERE_PX)
    if not len(frames):
        return []
    chances = 1 / (1 + echoes)
    picks = rng.choice(len(frames), (_TRIALS, 3), p=chances / chances.sum())
    corners = sightings.pixels[frames[picks], echoes[picks]]
    is_triangle = np.abs(np.linalg.det(corners)) > 1
    trials = np.linalg.solve(corners[is_triangle], sightings.tips_mm[frames[picks[is_triangle]]])
    return [_Fit(axes, overshoot_mm=0) for axes in trials[_could_be_images(trials)][:_MOST_SCORED_TRIALS]]


def _could_be_images(trials: Array) -> Array:
    """Which of (n, 3, 3) axes have pixels of a likely size, and nearly square."""
    across_mm, down_mm = np.linalg.norm(trials[:, :2], axis=2).T
    is_sized = (_PIXEL_MM[0] < across_mm) & (across_mm < _PIXEL_MM[1])
    is_even = np.maximum(across_mm, down_mm) < _LARGEST_ASPECT * np.minimum(across_mm, down_mm)
    is_square = np.abs((trials[:, 0] * trials[:, 1]).sum(axis=1)) < _LARGEST_COSINE * across_mm * down_mm
    return np.asarray(is_sized & is_even & is_square)


def _settled(fit: _Fit, sightings: _Sightings) -> _Fit:
    for _ in range(8):
        matched = _matched(fit, sightings)
        if len(matched.pixels) < LEAST_FRAMES:
            raise _not_followed("sweep")
        fit = _fit(matched)
    return fit


def _matched(fit: _Fit, sightings: _Sightings) -> _Sightings:
    """The frames that have an echo near the tip, each with that echo alone."""
    distances_mm = np.linalg.norm(fit.misses_mm(sightings), axis=2)
    nearest = np.take_along_axis(sightings.pixels, distances_mm.argmin(axis=1)[:, None, None], axis=1)
    return sightings._replace(pixels=nearest).of(distances_mm.min(axis=1) < _NEAR_MM)


def _fit(matched: _Sightings) -> _Fit:
    """Least squares for the nine numbers of the axes and the overshoot. Outliers are left out."""
    shafts = matched.shafts
    weights = np.eye(3) - (1 - _ALONG_SHAFT_WEIGHT) * shafts[:, :, None] * shafts[:, None]
    of_axes = np.einsum("np,ij->nipj", matched.pixels[:, 0], np.eye(3)).reshape(-1, 3, 9)
    design = weights @ np.concatenate([of_axes, shafts[:, :, None]], axis=2)
    wanted = np.einsum("nij,nj->ni", weights, matched.tips_mm)
    kept = np.ones(len(wanted), bool)
    for _ in range(3):
        numbers = np.linalg.lstsq(design[kept].reshape(-1, 10), wanted[kept].ravel())[0]
        misses_mm = np.linalg.norm(design @ numbers - wanted, axis=1)
        kept = misses_mm <= _OUTLIER_IN_MEDIANS * np.median(misses_mm)
    return _Fit(numbers[:9].reshape(3, 3), overshoot_mm=numbers[9])


def _aside_error_mm(fit: _Fit, sightings: _Sightings) -> float:
    """The mean distance from the shaft's line to its nearest echo, with a limit for the frames that show none."""
    aside_mm = np.cross(fit.misses_mm(sightings), sightings.shafts[:, None])
    return float(np.minimum(np.linalg.norm(aside_mm, axis=2).min(axis=1), _NEAR_MM).mean())


def _require_followed(fit: _Fit, sightings: _Sightings, name: str) -> None:
    """Refuse a fit unless an echo is seen nearly whenever it says that the tip is in the image."""
    seen = _matched(fit, sightings).pixels[:, 0, :2]
    if len(seen) < LEAST_FRAMES:
        raise _not_followed(name)
    matrix = image_matrix(fit.axes)
    expected_mm = sightings.tips_mm - fit.overshoot_mm * sightings.shafts
    in_image = np.linalg.solve(matrix[:3, :3], (expected_mm - matrix[:3, 3]).T).T
    is_in_plane = np.abs(in_image[:, 2]) * np.linalg.norm(matrix[:3, 2]) < _IN_PLANE_MM
    is_within = ((seen.min(axis=0) <= in_image[:, :2]) & (in_image[:, :2] <= seen.max(axis=0))).all(axis=1)
    errors_mm = fit.errors_mm(sightings.of(is_in_plane & is_within))
    if not len(errors_mm) or (errors_mm < LARGEST_ERROR_MM).mean() < _LEAST_SEEN_SHARE:
        raise _not_followed(name)


def _not_followed(name: str) -> SonostreamError:
    return SonostreamError(
        f"No echo follows the stylus's tip through the {name}; at least {LEAST_FRAMES} frames must show it. Keep the "
        "tip in the image, lower the gain, and check the stylus's calibration and that no marker has moved."
    )


def _require_tilt(matched: _Sightings) -> None:
    turn_deg = tilt_deg(matched.shafts, matched.pixels[:, 0, :2])
    if turn_deg < LEAST_TILT_DEG:
        raise SonostreamError(
            f"The stylus tilts by only {turn_deg:.0f}°, so its tip cannot be told from its shaft. "
            "Come at the image from several directions."
        )
