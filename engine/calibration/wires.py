"""Finds a probe's calibration from tracked images of an N-wire phantom (Carbajal et al. 2013).

An image shows each N as three spots. The middle one's share of the way between the others says where the image cuts
the slanted wire, so each N gives one pixel whose place is known. Nothing says which N is on top or which side is left,
so every labelling is fitted, and one must win clearly.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.calibration.image_fit import PoseTrack, best_lag_s, can_show_lag, image_matrix, require_square
from sonostream.engine.calibration.phantom import NWire
from sonostream.engine.calibration.result import Calibration, held_out_errors
from sonostream.engine.calibration.spots import affine_misses, best_pattern
from sonostream.engine.calibration.wiring import WireReadings, require_true_size, require_wired_as_defined
from sonostream.engine.errors import SonostreamError

LEAST_FRAMES = 15
LARGEST_ERROR_MM = 2.0
_LEAST_TRAVEL_MM = 2.0
_CLEAR_LEAD = 1.5
_CLEAR_LEAD_IF_AS_LISTED = 1.15
_LEAD_OVER_MIRROR = 1.1
_OUTLIER_IN_MEDIANS = (3.0, 3.0, 3.0, 3.0, 5.0)
_MISREAD_MM = 5.0
_LEAST_READ_SHARE = 0.7


class WireView(NamedTuple):
    """What one frame shows: its spots, and the ways in which they form Ns. index_in_track: that of its pose."""

    index_in_track: int
    spots: Array
    candidates: Array


class WireSweep(NamedTuple):
    """A sweep of the phantom. track: the phantom's poses in the probe's frame."""

    views: Sequence[WireView]
    track: PoseTrack


class _Crossings(NamedTuple):
    """For each frame and N: the middle spot's (column, row, 1), and its true place in the probe's frame."""

    pixels: Array
    points_mm: Array

    def of(self, frames: Array) -> "_Crossings":
        return _Crossings(self.pixels[frames], self.points_mm[frames])


class _Labelling(NamedTuple):
    """One reading of a sweep.

    patterns: the Ns from the top down, each with its left wire first.
    indices: (frames,), the places in the track of the frames that show every N.
    pixels, in_phantom: (frames, Ns, 3), each middle spot's (column, row, 1), and where its wire is cut.
    """

    patterns: tuple[NWire, ...]
    indices: Array
    pixels: Array
    in_phantom: Array

    def crossings(self, track: PoseTrack, lag_s: float) -> _Crossings:
        poses = track.delayed(lag_s)[self.indices]
        points_mm = self.in_phantom @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
        return _Crossings(self.pixels, points_mm)

    def error_mm(self, track: PoseTrack, lag_s: float) -> float:
        """The median miss of its own fit."""
        crossings = self.crossings(track, lag_s)
        return float(np.median(_misses_mm(crossings, _fit(crossings))))


def calibrate_on_wires(sweep: WireSweep, patterns: Sequence[NWire], validation: WireSweep | None = None) -> Calibration:
    """`image_to_probe`. Its error is the validation's, or without one that of stretches held out in turn."""
    labellings = _labellings(sweep, patterns)
    require_travel(sweep.track.poses[labellings[0].indices])
    likeliest = min(labellings, key=lambda labelling: labelling.error_mm(sweep.track, lag_s=0))
    lag_s = _lag_s(likeliest, sweep.track)
    labelling = _clear_winner(labellings, sweep, patterns, lag_s)
    crossings = labelling.crossings(sweep.track, lag_s)
    axes = _fit(crossings)
    require_square(axes)
    if validation is None:
        tested = crossings
        errors_mm = held_out_errors(
            len(crossings.pixels), lambda fitted, held: _misses_mm(crossings.of(held), _fit(crossings.of(fitted)))
        )
    else:
        validated = _labelled(validation.views, labelling.patterns)
        tested = validated.crossings(validation.track, lag_s)
        _require_frames(len(tested.pixels), len(validation.views), "validation sweep")
        require_true_size(_readings(validated, validation.track, lag_s))
        errors_mm = _misses_mm(tested, axes)
    is_read = errors_mm.max(axis=1) < _MISREAD_MM
    if is_read.mean() < _LEAST_READ_SHARE or errors_mm[is_read].mean() > LARGEST_ERROR_MM:
        raise SonostreamError(
            f"The calibration misses wires that it was not fitted to by a median {np.median(errors_mm):.1f} mm. "
            "Did the depth change, or a marker move?"
        )
    return Calibration(
        matrix=image_matrix(axes),
        errors_mm=errors_mm[is_read].ravel(),
        coverage=tested.pixels[is_read, :, :2].reshape(-1, 2),
        used=len(crossings.pixels),
        offered=len(sweep.views),
        lag_s=lag_s,
    )


def require_travel(phantom_to_probe: Array) -> None:
    """Refuse (n, 4, 4) poses in which the probe hardly leaves one place."""
    spread_mm = np.linalg.norm(np.linalg.inv(phantom_to_probe)[:, :3, 3].std(axis=0))
    if spread_mm < _LEAST_TRAVEL_MM:
        raise SonostreamError(
            f"There is too little motion: the probe stays within {spread_mm:.1f} mm of one place. "
            "Slide it along the wires and across them."
        )


def _lag_s(labelling: _Labelling, track: PoseTrack) -> float:
    def points_at(lag_s: float) -> Array:
        return labelling.crossings(track, lag_s).points_mm.reshape(-1, 3)

    if not can_show_lag(labelling.pixels.reshape(-1, 3), points_at):
        return 0.0
    return best_lag_s(lambda lag_s: _clipped_error_mm(labelling.crossings(track, lag_s)))


def _clear_winner(
    labellings: list[_Labelling], sweep: WireSweep, patterns: Sequence[NWire], lag_s: float
) -> _Labelling:
    errors_mm = np.array([labelling.error_mm(sweep.track, lag_s) for labelling in labellings])
    best = labellings[errors_mm.argmin()]
    best_mm, next_mm = np.sort([*errors_mm, np.inf])[:2]
    mirrored_mm = _mirrored_error_mm(labellings, best, sweep.track, lag_s)
    if mirrored_mm < min(best_mm / _CLEAR_LEAD, LARGEST_ERROR_MM):
        raise SonostreamError(
            "The wires fit the mirror image of their definition. Is the phantom wired the other way round, or "
            "are EndPointFront and EndPointBack swapped?"
        )
    _require_wiring(best, sweep.track, patterns, lag_s)
    if best_mm > LARGEST_ERROR_MM:
        raise SonostreamError(
            f"The wires are missed by {best_mm:.1f} mm. Check the wires' definition and PhantomToReference, and "
            "that the images do not lag behind the poses."
        )
    lead = _CLEAR_LEAD_IF_AS_LISTED if _is_as_listed(best, patterns) else _CLEAR_LEAD
    if next_mm < lead * best_mm:
        raise SonostreamError(
            "There is too little motion to tell the wires apart. Slide the probe across them, and raise and tilt it."
        )
    if mirrored_mm < _LEAD_OVER_MIRROR * best_mm:
        raise SonostreamError(
            "There is too little motion to tell the wires from their mirror image, which fits as well. Slide the "
            "probe along them and across them, and raise and lower it."
        )
    return best


def _mirrored_error_mm(labellings: list[_Labelling], best: _Labelling, track: PoseTrack, lag_s: float) -> float:
    """The least error that a mirror image of the phantom leaves, of those that give another calibration.

    Only motion square to the mirror tells the two apart. Without it the wrong one fits just as well, with the image
    turned over.
    """
    crossings = best.crossings(track, lag_s)
    best_axes = _fit(crossings)
    errors_mm = [np.inf]
    for labelling in labellings:
        for mirrored in _mirrored(labelling):
            other = mirrored.crossings(track, lag_s)
            axes = _fit(other)
            apart_mm = np.linalg.norm(crossings.pixels @ (axes - best_axes), axis=2)
            if apart_mm.max() > LARGEST_ERROR_MM:
                errors_mm.append(float(np.median(_misses_mm(other, axes))))
    return min(errors_mm)


def _readings(labelling: _Labelling, track: PoseTrack, lag_s: float) -> WireReadings:
    """What the frames say of the slanted wires, without the frames that are misread."""
    crossings = labelling.crossings(track, lag_s)
    worst_mm = _misses_mm(crossings, _fit(crossings)).max(axis=1)
    is_read = worst_mm <= _OUTLIER_IN_MEDIANS[0] * np.median(worst_mm)
    return WireReadings(
        pixels=crossings.pixels[is_read],
        in_phantom=labelling.in_phantom[is_read],
        in_probe=crossings.points_mm[is_read],
        rotations=track.poses[labelling.indices[is_read], :3, :3],
    )


def _require_wiring(labelling: _Labelling, track: PoseTrack, patterns: Sequence[NWire], lag_s: float) -> None:
    slanted = [pattern.ends[1].tolist() for pattern in patterns]
    numbered = {slanted.index(pattern.ends[1].tolist()) + 1: pattern for pattern in labelling.patterns}
    require_wired_as_defined(_readings(labelling, track, lag_s), numbered)


def _is_as_listed(labelling: _Labelling, patterns: Sequence[NWire]) -> bool:
    """Whether the image is as PLUS requires: the Ns from the top down as listed, each one's first wire on the right."""
    pairs = zip(labelling.patterns, patterns, strict=True)
    return all(np.array_equal(seen.ends[::-1], listed.ends) for seen, listed in pairs)


def _labellings(sweep: WireSweep, patterns: Sequence[NWire]) -> list[_Labelling]:
    """The labellings that enough frames show."""
    found = [_labelled(sweep.views, ordered) for ordered in _orders(patterns)]
    most = max(len(labelling.indices) for labelling in found)
    _require_frames(most, len(sweep.views), "sweep")
    return [labelling for labelling in found if len(labelling.indices) >= most / 2]


def _orders(patterns: Sequence[NWire]) -> Iterator[tuple[NWire, ...]]:
    """The Ns in each order, seen from each side."""
    across = patterns[0].across
    alike = [pattern if pattern.across @ across > 0 else NWire(pattern.ends[::-1]) for pattern in patterns]
    yield from itertools.permutations(alike)
    yield from itertools.permutations([NWire(pattern.ends[::-1]) for pattern in alike])


def _mirrored(labelling: _Labelling) -> Iterator[_Labelling]:
    """The same reading, if the wires were mirrored within their own box, each of three ways."""
    first = labelling.patterns[0]
    across = first.across / np.linalg.norm(first.across)
    ends = np.array([pattern.ends for pattern in labelling.patterns])
    for normal in (first.along, across, np.cross(first.along, across)):
        heights = ends @ normal
        middle = (heights.min() + heights.max()) / 2
        beyond_mm = labelling.in_phantom @ normal - middle
        yield labelling._replace(in_phantom=labelling.in_phantom - 2 * beyond_mm[..., None] * normal)


def _labelled(views: Sequence[WireView], patterns: tuple[NWire, ...]) -> _Labelling:
    """The frames, read as showing these Ns from the top down."""
    to_misses = _picture_test(patterns)
    seen = {view.index_in_track: best_pattern(view.spots, view.candidates, to_misses) for view in views}
    whole = {index: pixels for index, pixels in seen.items() if pixels is not None}
    spots = np.array(list(whole.values())).reshape(-1, len(patterns), 3, 2)
    shares = middle_shares(spots)
    return _Labelling(
        patterns=patterns,
        indices=np.array(list(whole), int),
        pixels=np.pad(spots[:, :, 1], ((0, 0), (0, 0), (0, 1)), constant_values=1),
        in_phantom=np.stack([pattern.crossing(shares[:, number]) for number, pattern in enumerate(patterns)], axis=1),
    )


def picture_tests(patterns: Sequence[NWire]) -> list[Array]:
    """What `best_pattern` needs to know the phantom by, for each way in which it may be seen."""
    return [_picture_test(ordered) for ordered in _orders(patterns)]


def _picture_test(patterns: Sequence[NWire]) -> Array:
    plane = np.column_stack([patterns[0].across, np.cross(patterns[0].along, patterns[0].across)])
    return affine_misses(np.array([pattern.ends[[0, 2], 0] @ plane for pattern in patterns]))


def middle_shares(spots: Array) -> Array:
    """How far each N's middle spot lies from its left one towards its right one, from (frames, Ns, 3, 2) pixels."""
    spans = spots[:, :, 2] - spots[:, :, 0]
    return np.asarray(((spots[:, :, 1] - spots[:, :, 0]) * spans).sum(axis=2) / (spans**2).sum(axis=2))


def _clipped_error_mm(crossings: _Crossings) -> float:
    return float(np.minimum(_misses_mm(crossings, _fit(crossings)), _MISREAD_MM).mean())


def _fit(crossings: _Crossings) -> Array:
    """The image's axes, by least squares without the outliers.

    The last cut is wide. A real phantom errs most at the ends of its wires, and those frames hold the scale best.
    """
    pixels = crossings.pixels.reshape(-1, 3)
    points_mm = crossings.points_mm.reshape(-1, 3)
    axes = np.linalg.lstsq(pixels, points_mm)[0]
    for medians in _OUTLIER_IN_MEDIANS:
        misses_mm = np.linalg.norm(pixels @ axes - points_mm, axis=1)
        kept = misses_mm <= medians * np.median(misses_mm)
        axes = np.linalg.lstsq(pixels[kept], points_mm[kept])[0]
    return axes


def _misses_mm(crossings: _Crossings, axes: Array) -> Array:
    return np.linalg.norm(crossings.pixels @ axes - crossings.points_mm, axis=2)


def _require_frames(found: int, offered: int, name: str) -> None:
    if found < LEAST_FRAMES:
        raise SonostreamError(
            f"All of the wires show in {found} of the {name}'s {offered} tracked frames; at least {LEAST_FRAMES} are "
            "needed. Keep every wire in the image, and check that the configuration describes this phantom."
        )
