"""Cuts a CT's voxels, or a surface's points, with any plane. Each cut takes well under a frame's time."""

from typing import NamedTuple, Self

import numpy as np

from sonostream.engine.arrays import Array, Matrix, cell_numbers, transform_points
from sonostream.engine.volume.dense import Volume

_COARSE_MM = 1.1
_FINE_REACH_MM = 36.0
_MOST_FINE_SHARE = 0.7
_CHUNK_POINTS = 64
_CHUNK_MM = 8.0
_SLAB_MM = 0.6  # Each way from the plane. A surface's points are about 0.9 mm apart.
_LEAST_LETTER_SHARE = 0.4
_STROKE_MM = 1.3
_LEAST_SLOPE = 0.3  # Where a surface is flatter against the plane than this sine, its outline is not drawn.


class ViewPlane(NamedTuple):
    """A plane as it is looked at. axes: (3, 3), whose rows are the picture's right, its down, and the line of sight."""

    origin_mm: Array
    axes: Array

    @classmethod
    def spanned(cls, origin_mm: Array, right: Array, down: Array) -> Self:
        """The plane with this `down`, and with its right as near to `right` as that allows."""
        down = down / np.linalg.norm(down)
        right = right - (right @ down) * down
        right = right / np.linalg.norm(right)
        return cls(origin_mm, np.array([right, down, cross(right, down)]))

    def place(self, points_mm: Array) -> Array:
        """How far each of (..., 3) points is to the right of the origin, below it, and behind the plane."""
        return np.asarray((points_mm - self.origin_mm) @ self.axes.T)

    def moved(self, rigid: Matrix) -> "ViewPlane":
        """The same plane in another frame."""
        return ViewPlane(transform_points(rigid, self.origin_mm), self.axes @ rigid[:3, :3].T)


class Section(NamedTuple):
    """A picture that lies in a plane.

    pixels: (rows, columns) grey, or (rows, columns, 3) RGB, uint8.
    to_plane: (2, 3), which takes a pixel's (column, row, 1) to millimetres right of the plane's origin and below it.
    """

    pixels: Array
    to_plane: Array


def cut_for_view(volume: Volume, plane: ViewPlane, reach_mm: Array) -> list[Section]:
    """The cuts that fill a view, to be drawn in order. reach_mm: half its width and half its height.

    Fetching voxels is most of a frame's work, so of a fine CT only the view's middle gets every one.
    """
    skip = max(round(_COARSE_MM / volume.spacing_mm.min()), 1)
    fine_reach_mm = np.minimum(reach_mm, _FINE_REACH_MM)
    if skip == 1 or fine_reach_mm.prod() > _MOST_FINE_SHARE * reach_mm.prod():
        cuts = [cut_volume(volume, plane, reach_mm)]
    else:
        cuts = [cut_volume(volume, plane, reach_mm, skip), cut_volume(volume, plane, fine_reach_mm)]
    return [cut for cut in cuts if cut]


def cut_volume(volume: Volume, plane: ViewPlane, reach_mm: Array, skip: int = 1) -> Section | None:
    """The uint8 voxels on a plane, or None if the view misses them. reach_mm: half its width and half its height.

    Each pixel is one column of voxels along the axis that is nearest to the plane's normal, so only that axis is
    interpolated here. Whoever draws the section interpolates the other two.

    skip: take only every so many of those columns.
    """
    to_voxel = np.linalg.inv(volume.voxel_to_reference)
    origin = transform_points(to_voxel, plane.origin_mm)[::-1]  # From here on, indices are z, y, x.
    steps = (plane.axes[:2] @ to_voxel[:3, :3].T)[:, ::-1]
    depth_axis = int(np.abs(cross(*steps)).argmax())
    row_axis, column_axis = (axis for axis in range(3) if axis != depth_axis)

    spread = reach_mm @ np.abs(steps) + skip
    first = np.maximum(np.floor(origin - spread), 0).astype(int)
    end = np.minimum(np.ceil(origin + spread) + 1, volume.voxels.shape).astype(int)
    first += -first % skip  # The same voxels are skipped wherever the view is, or its noise would shimmer.
    if (end <= first)[[row_axis, column_axis]].any():
        return None
    columns = np.arange(first[column_axis], end[column_axis], skip)
    rows = np.arange(first[row_axis], end[row_axis], skip)

    index_to_plane = np.linalg.inv(steps[:, [column_axis, row_axis]].T)
    corner_mm = index_to_plane @ (first - origin)[[column_axis, row_axis]]
    to_plane = np.column_stack([skip * index_to_plane, corner_mm])
    per_column, per_row, at_corner = (steps[:, depth_axis] @ to_plane).tolist()
    row_depths = origin[depth_axis] + at_corner + per_row * np.arange(len(rows))
    depths = row_depths.astype(np.float32)[:, None] + per_column * np.arange(len(columns), dtype=np.float32)

    _, height, width = volume.voxels.shape
    strides = (height * width, width, 1)
    starts = rows[:, None] * strides[row_axis] + columns * strides[column_axis]
    greys = _along_columns(volume.voxels.ravel(), starts, strides[depth_axis], volume.voxels.shape[depth_axis], depths)
    return Section(greys, to_plane)


def _along_columns(voxels: Array, starts: Array, stride: int, count: int, depths: Array) -> Array:
    """Interpolate columns of `count` voxels, each at its own depth. Beyond their ends it is black."""
    within = depths.clip(0, count - 1)
    layers = np.floor(within)
    before = starts + layers.astype(np.intp) * stride
    greys = voxels.take(before).astype(np.float32)
    next_greys = voxels[stride if count > 1 else 0 :].take(before, mode="clip")
    greys += (within - layers) * (next_greys - greys) + 0.5
    return np.asarray(greys.astype(np.uint8) * (np.abs(depths - within) <= 0.5))


class CuttableSurface:
    """A surface's points, in small chunks so that a cut looks only at those near its plane.

    rows: (n, 6), each point and then its normal.
    """

    def __init__(self, rows: Array) -> None:
        cells = cell_numbers(rows[:, :3], _CHUNK_MM)
        order = np.argsort(cells, kind="stable")
        order = np.pad(order, (0, -len(order) % _CHUNK_POINTS), mode="edge").reshape(-1, _CHUNK_POINTS)
        self._points_mm = rows[order, :3]
        self._normals = rows[order, 3:]
        low = self._points_mm.min(axis=1)
        high = self._points_mm.max(axis=1)
        self._centres_mm = (low + high) / 2
        self._half_sides_mm = (high - low) / 2

    def outline(self, plane: ViewPlane, reach_mm: Array) -> Array:
        """Short strokes along the cut, as (n, 2, 2) ends in the plane. reach_mm: half the view's width and height."""
        axes = plane.axes.astype(np.float32)
        origin_mm = plane.origin_mm.astype(np.float32)
        gaps_mm = np.abs((self._centres_mm - origin_mm) @ axes.T) - self._half_sides_mm @ np.abs(axes.T)
        chunks = np.flatnonzero((gaps_mm < [*reach_mm, _SLAB_MM]).all(axis=1))
        if not len(chunks):
            return np.empty((0, 2, 2))
        points_mm = self._points_mm[chunks].reshape(-1, 3)
        in_slab = np.flatnonzero(np.abs(points_mm @ axes[2] - origin_mm @ axes[2]) < _SLAB_MM)
        places_mm = (points_mm[in_slab] - origin_mm) @ axes.T
        normals = self._normals[chunks[in_slab // _CHUNK_POINTS], in_slab % _CHUNK_POINTS] @ axes.T

        slopes = np.hypot(normals[:, 0], normals[:, 1])
        drawn = (slopes > _LEAST_SLOPE) & (np.abs(places_mm[:, 2]) < _SLAB_MM * slopes)
        drawn &= (np.abs(places_mm[:, :2]) < reach_mm).all(axis=1)
        outwards = normals[drawn, :2] / slopes[drawn, None]
        # Each point slides along the surface, into the plane.
        slides_mm = places_mm[drawn, 2] * normals[drawn, 2] / slopes[drawn]
        middles_mm = places_mm[drawn, :2] + slides_mm[:, None] * outwards
        half_strokes_mm = outwards[:, ::-1] * [-_STROKE_MM / 2, _STROKE_MM / 2]
        return np.stack([middles_mm - half_strokes_mm, middles_mm + half_strokes_mm], axis=1)


def cross(first: Array, second: Array) -> Array:
    """The cross product of two (3,) vectors. NumPy's own is many times slower."""
    a, b, c = first.tolist()
    x, y, z = second.tolist()
    return np.array([b * z - c * y, c * x - a * z, a * y - b * x])


def patient_letters(direction: Array) -> str:
    """Which way a unit vector of RAS points, such as `P`, or `PL` if it is well off the axis."""
    shares = zip("RASLPI", [*direction.tolist(), *(-direction).tolist()], strict=True)
    largest = sorted(shares, key=lambda pair: -pair[1])[:2]
    return "".join(letter for letter, share in largest if share > _LEAST_LETTER_SHARE)
