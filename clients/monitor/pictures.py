"""The monitor's pictures, drawn with NumPy and Pillow. They need neither Qt nor OpenGL."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from sonostream.clients.monitor import colours
from sonostream.clients.monitor.camera import Camera
from sonostream.engine.arrays import Array
from sonostream.stream.results import Update

BACKGROUND = colours.rgb(colours.BACKGROUND)
MISFIT_MM = 2.0
"""Scanned bone that is farther than this from the CT is striped."""
_BONE = np.array(colours.rgb(colours.BONE), np.float32)
_MISFIT = np.array(colours.rgb(colours.BAD), np.float32)
_CT = 0.62 * np.array(colours.rgb(colours.CT), np.float32)
_MOST_CELLS = 110_000
_CT_CELL_MM = 0.9
_STRIPE_CELLS = 3


def map_opacities(update: Update, opacity: float, threshold: float) -> Array:
    """How opaque each cell of a frame's map is drawn, as uint8. threshold: the least probability that is shown."""
    levels = np.arange(256)
    return np.where(levels >= 255 * threshold, levels * opacity, 0).astype(np.uint8).take(update.map)


def frame_picture(update: Update, opacity: float = 0.7, threshold: float = 0.1) -> Array:
    """The frame with its map laid over it, as (rows, columns, 3) uint8."""
    assert update.grey is not None
    step_x, step_y = update.map_step_px
    rows, columns = update.map.shape
    alpha = Image.fromarray(map_opacities(update, opacity, threshold))
    alpha = alpha.resize((columns * step_x, rows * step_y), Image.Resampling.BILINEAR)

    origin_x, origin_y = update.map_origin_px
    corner = (round(origin_x - (step_x - 1) / 2), round(origin_y - (step_y - 1) / 2))
    picture = Image.fromarray(update.grey).convert("RGB")
    picture.paste(colours.rgb(colours.BONE), corner, alpha)
    return np.asarray(picture)


class Rendering(NamedTuple):
    """A picture of the bone, centred on its camera's centre. pixels: (rows, columns, 3) uint8."""

    pixels: Array
    pixel_mm: float


def surface_picture(
    points_mm: Array,
    spacing_mm: float,
    camera: Camera,
    size: tuple[int, int],
    ct_mm: Array | None = None,
    residuals_mm: Array | None = None,
) -> Rendering:
    """Draw the bone's (n, 3) voxels over the CT, in a picture of this width and height.

    residuals_mm: (n,), each voxel's distance from the CT.
    """
    renderer = SurfaceRenderer(camera, spacing_mm, size, ct_mm)
    pixels = Image.fromarray(renderer.with_bone(points_mm, residuals_mm).pixels)
    return Rendering(np.asarray(pixels.resize(size, Image.Resampling.BILINEAR)), camera.pixel_mm(size))


class SurfaceRenderer:
    """Draws points as surfaces, shaded by the slope of their depth buffer. The CT is drawn once, for many bones.

    Its pictures show what one of `size` would, but have fewer pixels: finer than the voxels, a surface has holes.
    """

    def __init__(self, camera: Camera, spacing_mm: float, size: tuple[float, float], ct_mm: Array | None) -> None:
        size_mm = np.multiply(size, camera.pixel_mm(size))
        self._grid = _Grid(camera, size_mm, max(spacing_mm, np.sqrt(size_mm.prod() / _MOST_CELLS)))
        self._background = np.zeros((*self._grid.shape, 3), np.uint8)
        if ct_mm is not None and len(ct_mm):
            self._background = self._ct_picture(_Grid(camera, size_mm, max(self._grid.cell_mm, _CT_CELL_MM)), ct_mm)

    def with_bone(self, points_mm: Array, residuals_mm: Array | None) -> Rendering:
        """The CT with this bone over it. The arguments are those of `surface_picture`."""
        pixels = self._background.copy()
        inside, cells, depths_mm = self._grid.placed(points_mm)
        if not len(inside):
            return Rendering(pixels, self._grid.cell_mm)
        buffer = self._grid.depth_buffer(cells, depths_mm)
        box = _around(np.isfinite(buffer))
        light, opacity = _shaded(buffer[box], self._grid.cell_mm)
        surface = light[..., None] * _BONE
        if residuals_mm is not None:
            is_misfit = np.zeros(buffer.shape, np.float32)
            in_front = depths_mm <= buffer.ravel()[cells]
            is_misfit.ravel()[cells[in_front]] = residuals_mm[inside[in_front]] > MISFIT_MM
            rows, columns = np.nonzero(_blurred(is_misfit[box]) > 0.4)
            on_stripe = (rows + columns) // _STRIPE_CELLS % 2
            surface[rows, columns] = (light[rows, columns] * (0.35 + 0.65 * on_stripe))[:, None] * _MISFIT
        pixels[box] = pixels[box] + opacity[..., None] * (surface - pixels[box])
        return Rendering(pixels, self._grid.cell_mm)

    def _ct_picture(self, grid: "_Grid", ct_mm: Array) -> Array:
        _, cells, depths_mm = grid.placed(ct_mm)
        # A CT's points are sparse, and its far side would show between them.
        light, opacity = _shaded(_least_of_neighbours(grid.depth_buffer(cells, depths_mm)), grid.cell_mm)
        # The two grids have the same centre, and the CT's is cut to the bone's.
        centre = np.divide(grid.shape[::-1], 2)
        half = np.minimum(np.divide(self._grid.shape[::-1], 2) * self._grid.cell_mm / grid.cell_mm, centre)
        left, top, right, bottom = np.concatenate([centre - half, centre + half]).tolist()
        picture = Image.fromarray(((light * opacity)[..., None] * _CT).astype(np.uint8))
        rows, columns = self._grid.shape
        return np.asarray(picture.resize((columns, rows), Image.Resampling.BILINEAR, (left, top, right, bottom)))


class _Grid:
    """Square cells that cover a view of this width and height."""

    def __init__(self, camera: Camera, size_mm: Array, cell_mm: float) -> None:
        self.cell_mm = float(cell_mm)
        columns, rows = (size_mm // cell_mm + 2).astype(int).tolist()
        self.shape = (rows, columns)
        self._to_cells = (camera.axes / [[cell_mm], [cell_mm], [1]]).astype(np.float32)
        self._offset = ([columns / 2, rows / 2, 0] - self._to_cells @ camera.centre_mm).astype(np.float32)

    def placed(self, points_mm: Array) -> tuple[Array, Array, Array]:
        """The indices of the (n, 3) points that fall on the grid, their cells' flat indices, and their depths."""
        rows, columns = self.shape
        x, y, depths_mm = self._to_cells @ points_mm.T.astype(np.float32, copy=False) + self._offset[:, None]
        inside = np.flatnonzero((x >= 0) & (x < columns) & (y >= 0) & (y < rows))
        return inside, y[inside].astype(np.int32) * columns + x[inside].astype(np.int32), depths_mm[inside]

    def depth_buffer(self, cells: Array, depths_mm: Array) -> Array:
        """Each cell's nearest depth, which is infinite where there is no point."""
        buffer = np.full(self.shape, np.inf, np.float32)
        np.minimum.at(buffer.ravel(), cells, depths_mm)
        return buffer


def _around(covered: Array) -> tuple[slice, slice]:
    """The box that holds the covered cells, and the few that blurring reaches."""
    rows = np.flatnonzero(covered.any(axis=1))
    columns = np.flatnonzero(covered.any(axis=0))
    return slice(max(rows[0] - 3, 0), rows[-1] + 4), slice(max(columns[0] - 3, 0), columns[-1] + 4)


def _shaded(buffer: Array, cell_mm: float) -> tuple[Array, Array]:
    """Each cell's light, which comes from the top left, and its opacity, which fades where few around are covered."""
    covered = np.isfinite(buffer)
    coverage = _blurred(covered.astype(np.float32))
    depths_mm = _local_mean(np.where(covered, buffer, 0), coverage)
    slope_down, slope_across = np.gradient(depths_mm / cell_mm)
    facing_light = (1 + 0.45 * slope_down + 0.35 * slope_across) / np.sqrt(1 + slope_down**2 + slope_across**2)
    light = 0.3 + 0.7 * (facing_light / 1.15).clip(0, 1)
    light *= 1 - 0.3 * (0.3 + depths_mm / 80).clip(0, 1.5)
    return light, ((coverage - 0.25) * 3).clip(0, 1)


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
