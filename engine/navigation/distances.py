"""The signed distance from a point to a bone: to a CT's surface, or to the one that the probe has seen."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from sonostream.engine.arrays import Array, cell_numbers
from sonostream.engine.registration.frames import FrameSurfaces

REACH_MM = 100.0
_NEIGHBOURS = 6
_NEAR_MM = 3.0
_HALF_SPACING_MM = 0.7
_INSIDE_COSINE = -0.3
_THINNEST_MM = 1.5  # Three times a bone's volume over its area is more. An open sliver gives about zero.
_MOST_FRAMES = 3000
_CELL_MM = 1.0
_SUPPORT_CELL_MM = 3.0
_SUPPORTING_FRAMES = 2


class SignedSurface:
    """Points on a surface, with the normals that point out of it. Making one takes up to a second.

    centre, radius_mm: a sphere that holds it all.
    """

    def __init__(self, points_mm: Array, normals: Array) -> None:
        self._tree = KDTree(points_mm, leafsize=32, balanced_tree=False)
        self._normals = normals
        self.centre = (self._tree.mins + self._tree.maxes) / 2
        self.radius_mm = math.dist(self._tree.mins, self._tree.maxes) / 2

    @classmethod
    def of_bone(cls, rows: Array, cut_off: Sequence[Array] = ()) -> Self:
        """The surface of (n, 6) points and normals. A mesh may be wound inside out, so the normals may point in.

        cut_off: the rows of the same bone that it leaves out. Only the whole tells its outside: a part may be hollow.
        """
        whole = np.vstack([rows, *cut_off])
        from_centre_mm = whole[:, :3] - whole[:, :3].mean(axis=0, dtype=float)
        is_inside_out = (from_centre_mm * whole[:, 3:]).sum(axis=1).mean() < -_THINNEST_MM
        return cls(rows[:, :3].astype(float), -rows[:, 3:] if is_inside_out else rows[:, 3:])

    @classmethod
    def of_scan(cls, batches: Sequence[FrameSurfaces]) -> Self | None:
        """The bone that several frames agree on, with its outside towards the probe. None if there is none."""
        step = sum(map(len, batches)) // _MOST_FRAMES + 1
        frames = FrameSurfaces.joined([batch.where(np.flatnonzero(~batch.paused)[::step]) for batch in batches])
        if not len(frames.points_px):
            return None
        points_mm = frames.points_mm()
        frame_of_point = frames.frame_of_point()
        places = cell_numbers(points_mm, _SUPPORT_CELL_MM)
        sightings = np.unique(places * len(frames) + frame_of_point) // len(frames)
        supported = np.bincount(sightings)[places] >= _SUPPORTING_FRAMES
        if supported.sum() < _NEIGHBOURS:
            return None
        rows = np.hstack([points_mm, -_beams(frames)])[supported]
        cells = cell_numbers(rows[:, :3], _CELL_MM)
        means = np.column_stack([np.bincount(cells, column) for column in rows.T]) / np.bincount(cells)[:, None]
        return cls(means[:, :3], means[:, 3:])

    def points_around(self, centre_mm: Array, radius_mm: float) -> Array:
        """Its (n, 3) points within a sphere."""
        return np.asarray(self._tree.data[self._tree.query_ball_point(centre_mm, radius_mm, return_sorted=True)])

    def distances_mm(self, points_mm: Array, reach_mm: float = REACH_MM) -> Array:
        """The distance of each of the (n, 3) points, negative inside. Beyond the reach it is infinite."""
        apart_mm, indices = self._tree.query(points_mm, k=_NEIGHBOURS, distance_upper_bound=reach_mm)
        indices = np.where(np.isfinite(apart_mm), indices, indices[:, :1]) % self._tree.n
        above_mm = ((points_mm[:, None] - self._tree.data[indices]) * self._normals[indices]).sum(axis=2)
        nearest_mm = apart_mm[:, 0]
        # Close by, the gaps between the points must not count as distance.
        aside_mm = np.sqrt(np.maximum(nearest_mm**2 - above_mm[:, 0] ** 2, 0))
        close_mm = np.hypot(above_mm[:, 0], np.maximum(aside_mm - _HALF_SPACING_MM, 0))
        is_near = nearest_mm < _NEAR_MM
        # Past an open edge, a point lies beside the surface rather than behind it.
        is_inside = above_mm.mean(axis=1) < np.where(is_near, 0, _INSIDE_COSINE * nearest_mm)
        return np.where(is_near, close_mm, nearest_mm) * np.where(is_inside, -1, 1)


def _beams(frames: FrameSurfaces) -> Array:
    """(points, 3): the unit direction of the sound at each point, in the reference frame."""
    frame_of_point = frames.frame_of_point()
    beams_px = frames.points_px - frames.apex_px[frame_of_point]
    beams_px[np.isnan(beams_px[:, 0])] = (0, 1)
    beams = np.einsum("nij,nj->ni", frames.image_to_reference[frame_of_point, :3, :2], beams_px)
    return np.asarray(beams / (np.linalg.norm(beams, axis=1, keepdims=True) + 1e-12))
