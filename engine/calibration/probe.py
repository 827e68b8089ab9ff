"""Finds a probe's calibration from tracked images of an N-wire phantom (Carbajal et al. 2013).

An image shows each N as three spots. The middle one's share of the way between the others says where the image cuts
the slanted wire, so each N gives one pixel whose place is known. Nothing says which N is on top or which side is left,
so every labelling is fitted, and one must win clearly.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.calibration.phantom import MAX_PATTERNS, NWire
from sonostream.engine.calibration.result import Calibration, held_out_errors
from sonostream.engine.calibration.spots import best_pattern, candidate_patterns, find_spots
from sonostream.engine.errors import SonostreamError

LEAST_FRAMES = 15
LARGEST_ERROR_MM = 2.0
_LEAST_TRAVEL_MM = 2.0
_CLEAR_LEAD = 1.5
_OUTLIER_IN_MEDIANS = 3.0
_MISREAD_MM = 5.0
_LEAST_READ_SHARE = 0.7
_LARGEST_SKEW_DEG = 5.0


class WireView(NamedTuple):
    """What one frame shows: its spots, the ways in which they form Ns, and the phantom's pose in the probe's frame."""

    spots: Array
    candidates: Array
    phantom_to_probe: Matrix


class _Crossings(NamedTuple):
    """For each frame and N: the middle spot's (column, row, 1), and its true place in the probe's frame."""

    pixels: Array
    points_mm: Array

    def of(self, frames: Array) -> "_Crossings":
        return _Crossings(self.pixels[frames], self.points_mm[frames])


class _Labelling(NamedTuple):
    """The Ns from the top down, each with its left wire first, and how well that fits."""

    patterns: tuple[NWire, ...]
    crossings: _Crossings
    error_mm: float


def view_of(grey: Array, phantom_to_probe: Matrix, patterns: Sequence[NWire]) -> WireView:
    """Look for the phantom in one frame."""
    if not 2 <= len(patterns) <= MAX_PATTERNS:
        raise SonostreamError(
            f"The phantom has {len(patterns)} patterns of the type NWire; it needs 2 to {MAX_PATTERNS}."
        )
    spots = find_spots(grey, wires=3 * len(patterns))
    return WireView(spots, candidate_patterns(spots, len(patterns)), phantom_to_probe)


def calibrate_probe(
    views: Sequence[WireView], patterns: Sequence[NWire], validation: Sequence[WireView] | None = None
) -> Calibration:
    """`image_to_probe`. Its error is the validation's, or without one that of stretches held out in turn."""
    labelling = _chosen_labelling(views, patterns)
    crossings = labelling.crossings
    axes = _fit(crossings)
    _require_square(axes)
    if validation is None:
        tested = crossings
        errors_mm = held_out_errors(
            len(crossings.pixels), lambda fitted, held: _misses_mm(crossings.of(held), _fit(crossings.of(fitted)))
        )
    else:
        tested = _crossings(validation, labelling.patterns)
        _require_frames(len(tested.pixels), len(validation), "validation sweep")
        errors_mm = _misses_mm(tested, axes)
    is_read = errors_mm.max(axis=1) < _MISREAD_MM
    if is_read.mean() < _LEAST_READ_SHARE or errors_mm[is_read].mean() > LARGEST_ERROR_MM:
        raise SonostreamError(
            f"The calibration misses wires that it was not fitted to by a median {np.median(errors_mm):.1f} mm. "
            "Did the depth change, or a marker move?"
        )
    coverage = tested.pixels[is_read, :, :2].reshape(-1, 2)
    return Calibration(_matrix(axes), errors_mm[is_read].ravel(), coverage, len(crossings.pixels), len(views))


def _chosen_labelling(views: Sequence[WireView], patterns: Sequence[NWire]) -> _Labelling:
    ranked = _ranked_labellings(views, patterns)
    best = ranked[0]
    _require_travel(views)
    if best.error_mm > LARGEST_ERROR_MM / 2:
        mirrored_mm = min(_ranked_labellings(views, other)[0].error_mm for other in _mirrored(patterns))
        if mirrored_mm * _CLEAR_LEAD < best.error_mm:
            raise SonostreamError(
                "The wires fit the mirror image of their definition. Is the phantom wired the other way round, or "
                "are EndPointFront and EndPointBack swapped?"
            )
    if best.error_mm > LARGEST_ERROR_MM:
        raise SonostreamError(
            f"The wires are missed by {best.error_mm:.1f} mm. Check the wires' definition and PhantomToReference, and "
            "that the images do not lag behind the poses."
        )
    if len(ranked) > 1 and ranked[1].error_mm < _CLEAR_LEAD * best.error_mm:
        raise SonostreamError(
            "There is too little motion to tell the wires apart. Slide the probe along them, and tilt and turn it."
        )
    return best


def _ranked_labellings(views: Sequence[WireView], patterns: Sequence[NWire]) -> list[_Labelling]:
    """The labellings that enough frames show, best first."""
    found = [(labelled, _crossings(views, labelled)) for labelled in _orders(patterns)]
    most = max(len(crossings.pixels) for _, crossings in found)
    _require_frames(most, len(views), "sweep")
    labellings = [
        _Labelling(labelled, crossings, float(np.median(_misses_mm(crossings, _fit(crossings)))))
        for labelled, crossings in found
        if len(crossings.pixels) >= most / 2
    ]
    return sorted(labellings, key=lambda labelling: labelling.error_mm)


def _orders(patterns: Sequence[NWire]) -> Iterator[tuple[NWire, ...]]:
    """The Ns in each order, seen from each side."""
    across = patterns[0].across
    alike = [pattern if pattern.across @ across > 0 else NWire(pattern.ends[::-1]) for pattern in patterns]
    yield from itertools.permutations(alike)
    yield from itertools.permutations([NWire(pattern.ends[::-1]) for pattern in alike])


def _mirrored(patterns: Sequence[NWire]) -> Iterator[list[NWire]]:
    """The wires mirrored within their own box, each of three ways."""
    along = patterns[0].along
    across = patterns[0].across / np.linalg.norm(patterns[0].across)
    for normal in (along, across, np.cross(along, across)):
        heights = np.array([pattern.ends for pattern in patterns]) @ normal
        middle = (heights.min() + heights.max()) / 2
        yield [
            replace(pattern, ends=pattern.ends - 2 * (height - middle)[..., None] * normal)
            for pattern, height in zip(patterns, heights, strict=True)
        ]


def _crossings(views: Sequence[WireView], patterns: Sequence[NWire]) -> _Crossings:
    """The crossings in those frames that show every N."""
    plane = np.column_stack([patterns[0].across, np.cross(patterns[0].along, patterns[0].across)])
    section = np.array([pattern.ends[[0, 2], 0] @ plane for pattern in patterns])
    seen = [(best_pattern(view.spots, view.candidates, section), view.phantom_to_probe) for view in views]
    spots = np.array([pixels for pixels, _ in seen if pixels is not None]).reshape(-1, len(patterns), 3, 2)
    poses = np.array([pose for pixels, pose in seen if pixels is not None]).reshape(-1, 4, 4)
    spans = spots[:, :, 2] - spots[:, :, 0]
    shares = ((spots[:, :, 1] - spots[:, :, 0]) * spans).sum(axis=2) / (spans**2).sum(axis=2)
    in_phantom = np.stack([pattern.crossing(shares[:, number]) for number, pattern in enumerate(patterns)], axis=1)
    in_probe = in_phantom @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
    return _Crossings(np.pad(spots[:, :, 1], ((0, 0), (0, 0), (0, 1)), constant_values=1), in_probe)


def _fit(crossings: _Crossings) -> Array:
    """The step of a column, the step of a row and the first pixel's place, as rows. Outliers are left out."""
    pixels = crossings.pixels.reshape(-1, 3)
    points_mm = crossings.points_mm.reshape(-1, 3)
    kept = np.ones(len(pixels), bool)
    for _ in range(6):
        axes = np.linalg.lstsq(pixels[kept], points_mm[kept])[0]
        misses_mm = np.linalg.norm(pixels @ axes - points_mm, axis=1)
        kept = misses_mm <= _OUTLIER_IN_MEDIANS * np.median(misses_mm)
    return axes


def _misses_mm(crossings: _Crossings, axes: Array) -> Array:
    return np.linalg.norm(crossings.pixels @ axes - crossings.points_mm, axis=2)


def _matrix(axes: Array) -> Matrix:
    normal = np.cross(axes[0], axes[1])
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([axes[0], axes[1], normal / np.sqrt(np.linalg.norm(normal)), axes[2]])
    return matrix


def _require_frames(found: int, offered: int, name: str) -> None:
    if found < LEAST_FRAMES:
        raise SonostreamError(
            f"All of the wires show in {found} of the {name}'s {offered} tracked frames; at least {LEAST_FRAMES} are "
            "needed. Keep every wire in the image, and check that the configuration describes this phantom."
        )


def _require_travel(views: Sequence[WireView]) -> None:
    positions = np.array([np.linalg.inv(view.phantom_to_probe)[:3, 3] for view in views if len(view.candidates)])
    spread_mm = np.linalg.norm(positions.std(axis=0))
    if spread_mm < _LEAST_TRAVEL_MM:
        raise SonostreamError(
            f"There is too little motion: the probe stays within {spread_mm:.1f} mm of one place. "
            "Slide it along the wires and across them."
        )


def _require_square(axes: Array) -> None:
    cosine = axes[0] @ axes[1] / np.linalg.norm(axes[0]) / np.linalg.norm(axes[1])
    skew_deg = np.degrees(np.arcsin(min(abs(cosine), 1)))
    if skew_deg > _LARGEST_SKEW_DEG:
        raise SonostreamError(
            f"The image's axes come out {skew_deg:.0f}° off square. Check the wires' definition, and move more."
        )
