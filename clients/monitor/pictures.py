"""The monitor's pictures, drawn with NumPy and Pillow: no Qt and no OpenGL."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from sonostream.engine.arrays import Array, Matrix
from sonostream.stream.results import Update

BACKGROUND = (16, 19, 24)
MAP_COLOUR = (255, 140, 26)
_BONE_COLOUR = np.array([238, 224, 198], np.float32)
_MAP_OPACITY = 0.75


def frame_picture(update: Update) -> Array:
    """(rows, columns, 3) uint8: the frame with its map laid over it."""
    assert update.grey is not None
    picture = Image.fromarray(update.grey).convert("RGB")
    (step_x, step_y), (rows, columns) = update.map_step_px, update.map.shape
    opacity = Image.fromarray((update.map * np.float32(_MAP_OPACITY)).astype(np.uint8))
    corner = (round(update.map_origin_px[0] - (step_x - 1) / 2), round(update.map_origin_px[1] - (step_y - 1) / 2))
    picture.paste(MAP_COLOUR, corner, opacity.resize((columns * step_x, rows * step_y), Image.Resampling.BILINEAR))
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


def surface_picture(points_mm: Array, spacing_mm: float, camera: Camera, size: tuple[int, int]) -> Array:
    """(height, width, 3) uint8: the voxels, shaded by the slope of their depth buffer. size: (width, height)."""
    if not len(points_mm):
        return np.full((size[1], size[0], 3), BACKGROUND, np.uint8)
    view = camera.axes.astype(np.float32) @ points_mm.T
    low, high = view.min(axis=1), view.max(axis=1)
    pixel_mm = max(*(np.maximum(high - low, 40)[:2] / size)) * 1.1 / camera.zoom
    cell_mm = max(spacing_mm, pixel_mm)  # Draw no finer than the voxels, or the surface would have holes.
    columns, rows = (max(round(side * pixel_mm / cell_mm), 2) for side in size)
    x, y = ((view[:2] - (low + high)[:2, None] / 2) / cell_mm + [[columns / 2], [rows / 2]]).astype(int)
    shown = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
    nearest = np.full(rows * columns, np.inf, np.float32)
    np.minimum.at(nearest, (y * columns + x)[shown], view[2, shown] - low[2])
    depth = nearest.reshape(rows, columns)

    covered = np.isfinite(depth).astype(np.float32)
    around = _blurred(covered)
    smooth = _blurred(np.where(covered, depth, 0)) / np.maximum(around, 1e-6)
    down, across = np.gradient(smooth / cell_mm)
    facing = (1 + 0.45 * down + 0.35 * across) / np.sqrt(1 + down**2 + across**2) / 1.15
    light = (0.22 + 0.78 * np.clip(facing, 0, 1)) * (1 - 0.35 * smooth / max(high[2] - low[2], 20))
    opacity = np.clip((around - 0.25) * 3, 0, 1)[..., None]
    colour = light[..., None] * _BONE_COLOUR * opacity + np.array(BACKGROUND, np.float32) * (1 - opacity)
    return np.asarray(Image.fromarray(colour.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC))


def _blurred(cells: Array) -> Array:
    for _ in range(2):
        padded = np.pad(cells, 1, mode="edge")
        rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
        cells = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16
    return cells
