"""One even grid for parallel slices, each of which says where it lies.

Evenly spaced slices become the grid's planes as they are, and a tilted gantry shears the grid. Anything else is
resampled, so that every slice stays where its header puts it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, affine
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.volumes.stored import check_shape

WIDEST_BRIDGE_MM = 15.0
"""A wider gap between slices is left empty: filling it in would invent bone."""

_SAME_DEPTH_MM = 0.02
_ROUNDING_MM = 0.11  # Some scanners round positions to 0.1 mm.
_NEAR_PLANE_MM = 0.25
_FINEST_RESAMPLING_MM = 0.75
_RESAMPLING_BUDGET = 300_000_000
_MOST_GROWTH = 64
_SMALL_GRID = 20_000_000


@dataclass(frozen=True)
class Placement:
    """Where one slice lies, in LPS millimetres.

    corner: (3,), the centre of its first pixel.
    directions: (2, 3), the unit vectors along which the row number and the column number grow.
    pixel_mm: (2,), between rows and between columns.
    shape: rows and columns.
    """

    corner: Array
    directions: Array
    pixel_mm: Array
    shape: tuple[int, int]


class Blend(NamedTuple):
    """What a plane of the grid is made of: two neighbouring levels, and the upper one's weight."""

    lower: int
    upper: int
    weight: float

    @property
    def nearest(self) -> int:
        """The nearer level. Ties go up and down by turns, so that they shift nothing."""
        if self.weight == 0.5:
            return self.upper if self.upper % 2 else self.lower
        return self.upper if self.weight > 0.5 else self.lower


class Stack:
    """The grid for some parallel slices. Slices at the same depth share a level, counted along the normal.

    levels: each slice's level.
    blends: for each plane of the grid, what it is made of, or None in a gap.
    shape: (planes, rows, columns).
    is_resampled: whether any plane differs from the slice that it was made of.
    """

    def __init__(self, placements: Sequence[Placement], stated_step_mm: float, omits_empty: bool) -> None:
        """stated_step_mm is used only where the positions give no step. omits_empty: a missing slice is empty."""
        self._placements = placements
        down, right = self._directions = placements[0].directions
        normal = np.cross(right, down)
        corners = np.array([placement.corner for placement in placements])
        self.levels, depths = _levels(corners @ normal)
        self.level_count = len(depths)
        self._pixel_mm = np.min([placement.pixel_mm for placement in placements], axis=0)
        slope, origin_in_plane, plane_shape = self._lay_out(corners @ self._directions.T, depths)
        held = sum(math.prod(placement.shape) for placement in placements)
        most_planes = max(_MOST_GROWTH * held, _SMALL_GRID) // math.prod(plane_shape)

        step_mm, positions = _planes(depths, stated_step_mm, math.prod(plane_shape))
        first = round(positions.offsets[0])
        count = round(positions.offsets[-1]) - first + 1
        if not omits_empty and count > most_planes:
            raise SonostreamError("Its slices' positions lie too far apart to be one volume.")
        self.shape = (count, *plane_shape)
        check_shape(self.shape)
        self.blends = _blends(positions.offsets - first, count, step_mm, omits_empty)
        is_copy = self.blends == [Blend(level, level, 0) for level in range(count)]
        self.is_resampled = not is_copy or any(map(self._is_moved, range(len(placements))))

        along = normal + slope @ self._directions
        origin = origin_in_plane @ self._directions + along * (positions.zero_mm + first * step_mm)
        axes = np.array([right * self._pixel_mm[1], down * self._pixel_mm[0], along * step_mm])
        self.voxel_to_lps = affine(axes, origin)

    def fitted(self, index: int, pixels: Array, smooth: bool) -> Array:
        """Put one slice's pixels on a plane's rows and columns. Beyond the slice is its lowest value, or zero."""
        if not self._is_moved(index):
            return pixels
        from scipy import ndimage

        scale = self._pixel_mm / self._placements[index].pixel_mm
        return ndimage.affine_transform(
            pixels,
            scale,
            offset=-self._shifts_px[index] * scale,
            output_shape=self.shape[1:],
            order=1 if smooth else 0,
            mode="grid-constant",
            cval=pixels.min() if smooth else 0,
        )

    def _is_moved(self, index: int) -> bool:
        placement = self._placements[index]
        same_pixels = np.allclose(placement.pixel_mm, self._pixel_mm, rtol=1e-4)
        return bool(self._shifts_px[index].any() or placement.shape != self.shape[1:] or not same_pixels)

    def _lay_out(self, corners: Array, level_depths: Array) -> tuple[Array, Array, tuple[int, int]]:
        """Find the line that the (n, 2) corners follow, and a plane that holds every slice.

        Returns the line's sideways slope, the first voxel's place at depth zero, and the rows and columns.
        """
        depths = level_depths[self.levels]
        slope = _sideways_slope(corners, depths)
        offsets = corners - np.outer(depths, slope)
        usual = np.median(offsets, axis=0)
        if np.abs(offsets - usual).max() > _ROUNDING_MM:
            usual = offsets[np.linalg.norm(offsets - usual, axis=1).argmin()]
        shifts = np.where(np.abs(offsets - usual) > _ROUNDING_MM, offsets - usual, 0) / self._pixel_mm
        extents = [(np.array(p.shape) - 1) * p.pixel_mm / self._pixel_mm for p in self._placements]
        low = shifts.min(axis=0).round()
        rows, columns = (shifts + extents).max(axis=0).round() - low + 1
        self._shifts_px = shifts - low
        return slope, usual + low * self._pixel_mm, (int(rows), int(columns))


class _Positions(NamedTuple):
    """Where the levels lie: `offsets`, in planes, from the plane at the depth `zero_mm`."""

    zero_mm: float
    offsets: Array


def _levels(depths: Array) -> tuple[Array, Array]:
    """Each slice's level, and each level's depth."""
    order = np.argsort(depths, kind="stable")
    starts_level = np.diff(depths[order], prepend=-np.inf) > _SAME_DEPTH_MM
    levels = np.empty(len(depths), int)
    levels[order] = np.cumsum(starts_level) - 1
    return levels, depths[order][starts_level]


def _sideways_slope(corners: Array, depths: Array) -> Array:
    """How far the corners move within their plane for each millimetre of depth, as under a tilted gantry."""
    distinct, firsts = np.unique(depths, return_index=True)
    if len(distinct) < 2 or np.ptp(corners, axis=0).max() <= _SAME_DEPTH_MM:
        return np.zeros(2)
    slope, intercept = np.polyfit(depths, corners, 1)
    if np.abs(np.outer(depths, slope) + intercept - corners).max() <= _ROUNDING_MM:
        return slope
    return np.median(np.diff(corners[firsts], axis=0) / np.diff(distinct)[:, None], axis=0)


def _planes(depths: Array, stated_step_mm: float, plane_pixels: int) -> tuple[float, _Positions]:
    """Choose the step between planes, and find the levels among them."""
    steps = np.diff(depths)
    if not len(steps):
        return stated_step_mm, _Positions(depths[0], np.zeros(1))
    finest = np.quantile(steps, 0.1, method="lower")  # A few odd steps do not set the grid.
    if finest > WIDEST_BRIDGE_MM:
        finest = min(stated_step_mm, finest)
        is_fine = np.ones(len(steps), bool)
    else:
        is_fine = np.abs(steps - finest) <= min(_ROUNDING_MM, 0.55 * finest)
        finest = steps[is_fine].mean()

    # Even steps, though positions may be rounded and slices missing.
    offsets = np.concatenate([[0], np.cumsum(np.maximum(np.round(steps / finest), 1))])
    step_mm, zero_mm = np.polyfit(offsets, depths, 1)
    if np.abs(zero_mm + offsets * step_mm - depths).max() <= min(_ROUNDING_MM, 0.3 * step_mm):
        return step_mm, _Positions(zero_mm, offsets)

    # Uneven steps. Planes pass through the finest slices, and lie closer still if the others need it.
    zero_mm = depths[is_fine.argmax()]
    step_mm = finest
    for parts in range(2, int(finest / _FINEST_RESAMPLING_MM) + 1):
        offsets = (depths - zero_mm) / step_mm
        near_enough = np.abs(offsets - offsets.round()).max() * step_mm <= _NEAR_PLANE_MM
        if near_enough or np.ptp(depths) / finest * parts * plane_pixels > _RESAMPLING_BUDGET:
            break
        step_mm = finest / parts
    return step_mm, _Positions(zero_mm, ((depths - zero_mm) / step_mm).round(3))


def _blends(offsets: Array, count: int, step_mm: float, omits_empty: bool) -> list[Blend | None]:
    """What each plane is made of. offsets: each level's place, in planes."""
    gaps = np.diff(offsets)
    is_bridged = gaps * step_mm <= WIDEST_BRIDGE_MM
    if omits_empty and len(gaps):
        # Only a step that is usual, or that its neighbour repeats, is a step between slices that were both kept.
        repeats = np.abs(np.diff(gaps)) <= 0.1 * gaps[1:]
        is_usual = gaps < 1.5 * np.quantile(gaps, 0.1, method="lower")
        is_bridged &= is_usual | np.append(repeats, False) | np.append(False, repeats)
    # Beside a gap, a slice is as thick as the step on its other side.
    steps = np.where(is_bridged, gaps, 0)
    reaches = np.maximum.reduce([np.append(steps, 0), np.append(0, steps), np.ones(len(offsets))]) / 2
    blends: list[Blend | None] = []
    for plane, upper in enumerate(np.searchsorted(offsets, np.arange(count)).tolist()):
        lower = max(upper - 1, 0)
        upper = min(upper, len(offsets) - 1)
        nearest = lower if plane - offsets[lower] < offsets[upper] - plane else upper
        distance = abs(plane - offsets[nearest])
        if lower != upper and distance > 0 and is_bridged[lower]:
            blends.append(Blend(lower, upper, float((plane - offsets[lower]) / gaps[lower])))
        elif distance <= reaches[nearest]:
            blends.append(Blend(nearest, nearest, 0))
        else:
            blends.append(None)
    return blends
