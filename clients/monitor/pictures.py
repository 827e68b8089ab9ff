"""The monitor's pictures, drawn with NumPy and Pillow. They need neither Qt nor OpenGL."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from sonostream.engine.arrays import Array, Matrix
from sonostream.stream.results import Update

BACKGROUND = (16, 19, 24)
MAP_COLOUR = (255, 140, 26)
MAX_RESIDUAL_MM = 3.0
"""The distance from the CT at which the colour scale ends."""
_BONE_COLOUR = np.array([238, 224, 198], np.float32)
_CT_COLOUR = np.array([84, 90, 102], np.float32)
_RESIDUAL_COLOURS = np.array([[90, 170, 255], [235, 235, 215], [255, 110, 40]])
_LEAST_VIEW_MM = 50
_MARGIN = 1.2
_MAX_CELLS_ACROSS = 420
_TIP_RADIANS = -0.35


def frame_picture(update: Update, opacity: float = 0.7, threshold: float = 0.1) -> Array:
    """The frame with its map laid over it, as (rows, columns, 3) uint8.

    threshold: the probability below which the map is not shown.
    """
    assert update.grey is not None
    levels = np.arange(256)
    alpha_by_level = np.where(levels >= 255 * threshold, levels * opacity, 0).astype(np.uint8)
    step_x, step_y = update.map_step_px
    rows, columns = update.map.shape
    alpha = Image.fromarray(alpha_by_level[update.map])
    alpha = alpha.resize((columns * step_x, rows * step_y), Image.Resampling.BILINEAR)

    origin_x, origin_y = update.map_origin_px
    corner = (round(origin_x - (step_x - 1) / 2), round(origin_y - (step_y - 1) / 2))
    picture = Image.fromarray(update.grey).convert("RGB")
    picture.paste(MAP_COLOUR, corner, alpha)
    return np.asarray(picture)


@dataclass(frozen=True)
class Camera:
    """A view without perspective. axes: (3, 3), whose rows are the picture's right, its down, and the line of sight."""

    axes: Array
    zoom: float = 1.0

    @classmethod
    def facing(cls, points_mm: Array, image_to_reference: Matrix | None) -> Self:
        """A camera that looks along the beam, tipped a little, with the bone's length across the picture."""
        beam = np.array([0.0, 1, 0]) if image_to_reference is None else image_to_reference[:3, 1]
        beam = beam / np.linalg.norm(beam)
        across_beam = np.linalg.svd(beam[None]).Vh[1:]
        covariance = np.eye(2)
        if len(points_mm) > 2:
            some_mm = points_mm[:: len(points_mm) // 2000 + 1]
            covariance = np.cov(across_beam @ some_mm.T)
        right = np.linalg.eigh(covariance).eigenvectors[:, 1] @ across_beam
        right *= np.sign(right[np.abs(right).argmax()])  # An eigenvector's sign is arbitrary.
        return cls(np.array([right, np.cross(beam, right), beam])).turned(0, _TIP_RADIANS)

    def turned(self, sideways: float, downwards: float) -> Self:
        """The camera after the near side of the bone is dragged by these angles, in radians."""
        cos, sin = np.cos(sideways), np.sin(sideways)
        about_down = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
        cos, sin = np.cos(downwards), np.sin(downwards)
        about_right = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        return replace(self, axes=about_right @ about_down @ self.axes)


class Rendering(NamedTuple):
    """A picture of the bone.

    pixels: (height, width, 3) uint8.
    project: takes (n, 3) points in millimetres to their (n, 2) pixels.
    """

    pixels: Array
    project: Callable[[Array], Array]


def residual_colours(residuals_mm: Array) -> Array:
    """The RGB colour of each distance from the CT: blue, pale, then orange, which survives colour blindness."""
    stops_mm = np.linspace(0, MAX_RESIDUAL_MM, len(_RESIDUAL_COLOURS))
    return np.stack([np.interp(residuals_mm, stops_mm, channel) for channel in _RESIDUAL_COLOURS.T], axis=-1)


def surface_picture(
    points_mm: Array,
    spacing_mm: float,
    camera: Camera,
    size: tuple[int, int],
    ct_mm: Array | None = None,
    residuals_mm: Array | None = None,
) -> Rendering:
    """Draw the bone's (n, 3) voxels over a dim CT, shaded by the slope of their depth buffer.

    size: the picture's width and height.
    residuals_mm: (n,), to colour each voxel by its distance from the CT.
    """
    width, height = size
    if not len(points_mm):
        return Rendering(np.full((height, width, 3), BACKGROUND, np.uint8), lambda points: points[:, :2])
    axes = camera.axes.astype(np.float32)
    bone = axes @ points_mm.T
    canvas = _Canvas(bone, spacing_mm, size, camera.zoom)
    if ct_mm is not None and len(ct_mm):
        canvas.draw_ct(axes @ ct_mm.T)
    canvas.draw_bone(bone, residuals_mm)
    pixels = Image.fromarray(canvas.colours.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)

    def project(points: Array) -> Array:
        return np.asarray((points @ axes[:2].T - canvas.centre_mm) / canvas.pixel_mm + np.divide(size, 2))

    return Rendering(np.asarray(pixels), project)


class _Canvas:
    """A grid of cells, coarser than the picture's pixels, that is fitted round the bone.

    Its methods take points as (3, n): rightwards, downwards and away from the camera, in millimetres.
    """

    def __init__(self, bone: Array, spacing_mm: float, size: tuple[int, int], zoom: float) -> None:
        width, height = size
        low = bone.min(axis=1)
        high = bone.max(axis=1)
        extent_mm = high - low
        self.centre_mm = (low + high)[:2] / 2
        self.pixel_mm = float(np.max(np.maximum(extent_mm[:2], _LEAST_VIEW_MM) / size)) * _MARGIN / zoom
        # With cells finer than the voxels, the surface would have holes.
        self._cell_mm = np.float32(max(spacing_mm, self.pixel_mm * max(width / _MAX_CELLS_ACROSS, 1)))
        self._rows = max(round(height * self.pixel_mm / self._cell_mm), 2)
        self._columns = max(round(width * self.pixel_mm / self._cell_mm), 2)
        self._front_mm = low[2]
        self._depth_range_mm = max(extent_mm[2], 20)
        self.colours = np.full((self._rows, self._columns, 3), BACKGROUND, np.float32)

    def draw_ct(self, points: Array) -> None:
        _, cells, depths_mm = self._placed(points)
        # A CT's points are sparse, and its far side would show between them.
        buffer = _least_of_neighbours(self._depth_buffer(cells, depths_mm))
        self._paint(buffer, _blurred(np.isfinite(buffer).astype(np.float32)), _CT_COLOUR)

    def draw_bone(self, points: Array, residuals_mm: Array | None) -> None:
        inside, cells, depths_mm = self._placed(points)
        buffer = self._depth_buffer(cells, depths_mm)
        coverage = _blurred(np.isfinite(buffer).astype(np.float32))
        colours = _BONE_COLOUR
        if residuals_mm is not None:
            in_front = depths_mm <= buffer.ravel()[cells]
            cell_residuals_mm = np.zeros_like(buffer)
            cell_residuals_mm.ravel()[cells[in_front]] = residuals_mm[inside[in_front]]
            colours = residual_colours(_local_mean(cell_residuals_mm, coverage))
        self._paint(buffer, coverage, colours)

    def _placed(self, points: Array) -> tuple[Array, Array, Array]:
        """The indices of the points that fall on the grid, their cells' flat indices, and their depths."""
        middle = np.array([[self._columns / 2], [self._rows / 2]], np.float32)
        x, y = ((points[:2] - self.centre_mm[:, None]) / self._cell_mm + middle).astype(np.int32)
        inside = np.flatnonzero((x >= 0) & (x < self._columns) & (y >= 0) & (y < self._rows))
        return inside, y[inside] * self._columns + x[inside], points[2, inside] - self._front_mm

    def _depth_buffer(self, cells: Array, depths_mm: Array) -> Array:
        """Each cell's nearest depth, which is infinite where there is no point."""
        buffer = np.full(self._rows * self._columns, np.inf, np.float32)
        np.minimum.at(buffer, cells, depths_mm)
        return buffer.reshape(self._rows, self._columns)

    def _paint(self, buffer: Array, coverage: Array, colours: Array) -> None:
        """Light the surface from the top left, dim it with depth, and fade it where few cells around are covered."""
        depths_mm = _local_mean(np.where(np.isfinite(buffer), buffer, 0), coverage)
        slope_down, slope_across = np.gradient(depths_mm / self._cell_mm)
        facing_light = (1 + 0.45 * slope_down + 0.35 * slope_across) / np.sqrt(1 + slope_down**2 + slope_across**2)
        light = 0.25 + 0.75 * (facing_light / 1.15).clip(0, 1)
        light *= 1 - 0.3 * (depths_mm / self._depth_range_mm).clip(0, 1.5)
        opacity = ((coverage - 0.25) * 3).clip(0, 1)
        self.colours += opacity[..., None] * (light[..., None] * colours - self.colours)


def _local_mean(values: Array, coverage: Array) -> Array:
    """The mean of the covered cells around each cell. `values` is zero in the others."""
    return np.asarray(_blurred(values) / np.maximum(coverage, 1e-6))


def _least_of_neighbours(cells: Array) -> Array:
    padded = np.pad(cells, 1, mode="edge")
    rows = np.minimum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    return np.minimum.reduce([rows[:, :-2], rows[:, 1:-1], rows[:, 2:]])


def _blurred(cells: Array) -> Array:
    for _ in range(2):
        padded = np.pad(cells, 1, mode="edge")
        rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
        cells = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16
    return cells
