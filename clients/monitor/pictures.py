"""The monitor's pictures, drawn with NumPy and Pillow: no Qt and no OpenGL."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from sonostream.engine.arrays import Array, Matrix
from sonostream.stream.results import Update

BACKGROUND = (16, 19, 24)
MAP_COLOUR = (255, 140, 26)
_BONE_COLOUR = np.array([238, 224, 198], np.float32)
_CT_COLOUR = np.array([84, 90, 102], np.float32)
RESIDUAL_MM = 3.0

Projection = Callable[[Array], Array]


def frame_picture(update: Update, opacity: float = 0.7, threshold: float = 0.1) -> Array:
    """(rows, columns, 3) uint8: the frame with its map laid over it."""
    assert update.grey is not None
    picture = Image.fromarray(update.grey).convert("RGB")
    (step_x, step_y), (rows, columns) = update.map_step_px, update.map.shape
    levels = np.arange(256)
    mask = Image.fromarray((levels * opacity * (levels >= 255 * threshold)).astype(np.uint8)[update.map])
    corner = (round(update.map_origin_px[0] - (step_x - 1) / 2), round(update.map_origin_px[1] - (step_y - 1) / 2))
    picture.paste(MAP_COLOUR, corner, mask.resize((columns * step_x, rows * step_y), Image.Resampling.BILINEAR))
    return np.asarray(picture)


@dataclass(frozen=True)
class Camera:
    """axes: rows are the picture's right, its down, and the direction of view."""

    axes: Array
    zoom: float = 1.0

    @classmethod
    def facing(cls, points_mm: Array, image_to_reference: Matrix | None) -> Self:
        """Looking along the beam, tipped a little, with the bone's length across the picture."""
        beam = np.array([0.0, 1, 0]) if image_to_reference is None else image_to_reference[:3, 1]
        beam = beam / np.linalg.norm(beam)
        plane = np.linalg.svd(beam[None])[2][1:]
        spread = np.cov(plane @ points_mm[:: len(points_mm) // 2000 + 1].T) if len(points_mm) > 2 else np.eye(2)
        right = np.linalg.eigh(spread)[1][:, 1] @ plane
        right *= np.sign(right[np.abs(right).argmax()])
        return cls(np.array([right, np.cross(beam, right), beam])).turned(0, -0.35)

    def turned(self, sideways: float, downwards: float) -> Self:
        """As if the near side of the bone were dragged. Angles are in radians."""
        (c1, c2), (s1, s2) = np.cos([sideways, downwards]), np.sin([sideways, downwards])
        turn = np.array([[1, 0, 0], [0, c2, -s2], [0, s2, c2]]) @ np.array([[c1, 0, -s1], [0, 1, 0], [s1, 0, c1]])
        return replace(self, axes=turn @ self.axes)


def residual_colours(residuals_mm: Array) -> Array:
    """Blue, pale, then orange: an order that survives colour blindness."""
    stops = np.array([[90, 170, 255], [235, 235, 215], [255, 110, 40]])
    return np.stack([np.interp(residuals_mm, (0, RESIDUAL_MM / 2, RESIDUAL_MM), stop) for stop in stops.T], axis=-1)


def surface_picture(
    points_mm: Array,
    spacing_mm: float,
    camera: Camera,
    size: tuple[int, int],
    ct_mm: Array | None = None,
    residuals_mm: Array | None = None,
) -> tuple[Array, Projection]:
    """The voxels, shaded by the slope of their depth buffer, over a dim CT. size: (width, height).

    Returns (height, width, 3) uint8, and the function that takes (n, 3) points to its pixels.
    """
    if not len(points_mm):
        return np.full((size[1], size[0], 3), BACKGROUND, np.uint8), lambda points: points[:, :2]
    axes = camera.axes.astype(np.float32)
    view = axes @ points_mm.T
    low, high = view.min(axis=1), view.max(axis=1)
    middle, pixel_mm = (low + high)[:2] / 2, max(*(np.maximum(high - low, 50)[:2] / size)) * 1.2 / camera.zoom
    cell_mm = max(spacing_mm, pixel_mm * max(size[0] / 420, 1))  # Finer than the voxels, the surface would have holes.
    shape = (max(round(size[1] * pixel_mm / cell_mm), 2), max(round(size[0] * pixel_mm / cell_mm), 2))
    picture = np.empty((*shape, 3), np.float32)
    picture[:] = BACKGROUND
    layers = [] if ct_mm is None or not len(ct_mm) else [(axes @ ct_mm.T, None, _CT_COLOUR)]
    for points, values, colour in (*layers, (view, residuals_mm, _BONE_COLOUR)):
        x, y = (
            (points[:2] - middle[:, None]) / np.float32(cell_mm)
            + np.array([[shape[1] / 2], [shape[0] / 2]], np.float32)
        ).astype(np.int32)
        shown = np.flatnonzero((x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0]))
        cells, depths = y[shown] * shape[1] + x[shown], points[2, shown] - low[2]
        nearest = np.full(shape[0] * shape[1], np.inf, np.float32)
        np.minimum.at(nearest, cells, depths)
        if points is not view:  # A CT's points are sparse, and its far side would show between them.
            nearest = _widened(nearest.reshape(shape)).ravel()
        covered = np.isfinite(nearest).reshape(shape)
        around = _blurred(covered.astype(np.float32))
        smooth = _blurred(np.where(covered, nearest.reshape(shape), 0)) / np.maximum(around, 1e-6)
        down, across = np.gradient(smooth / np.float32(cell_mm))
        facing = (1 + 0.45 * down + 0.35 * across) / np.sqrt(1 + down**2 + across**2) / 1.15
        light = (0.25 + 0.75 * facing.clip(0, 1)) * (1 - 0.3 * (smooth / max(high[2] - low[2], 20)).clip(0, 1.5))
        if values is not None:
            front, painted = depths <= nearest[cells], np.zeros_like(nearest)
            painted[cells[front]] = values[shown[front]]
            colour = residual_colours(_blurred(painted.reshape(shape)) / np.maximum(around, 1e-6))
        opacity = ((around - 0.25) * 3).clip(0, 1)
        picture += opacity[..., None] * (light[..., None] * colour - picture)
    resized = np.asarray(Image.fromarray(picture.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR))
    return resized, lambda points: (points @ axes[:2].T - middle) / pixel_mm + np.divide(size, 2)


def _widened(depths: Array) -> Array:
    padded = np.pad(depths, 1, mode="edge")
    rows = np.minimum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    return np.minimum.reduce([rows[:, :-2], rows[:, 1:-1], rows[:, 2:]])


def _blurred(cells: Array) -> Array:
    for _ in range(2):
        padded = np.pad(cells, 1, mode="edge")
        rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
        cells = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16
    return cells
