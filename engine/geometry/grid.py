"""The scan-line grid: the coarse (depth, line) cells that bone maps are made on, for any probe."""

from functools import cached_property

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.geometry.region import Region
from sonostream.engine.geometry.resampling import Raster, Sampler

# A bone echo is 1 to 4 mm thick. Deep images use lower frequencies, so their cells may grow.
DEPTH_CELL_MM = 0.35
LINE_CELL_MM = 0.6
MAX_DEPTHS = 176
MAX_LINES = 144
CELL_MULTIPLE = 8  # A network can halve the grid three times.


def _count(length_mm: float, cell_mm: float, most: int) -> int:
    return min(max(round(length_mm / cell_mm / CELL_MULTIPLE), 2) * CELL_MULTIPLE, most)


class ScanGrid:
    def __init__(self, region: Region, frame_shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> None:
        self.region, self.frame_shape, self.pixel_mm = region, frame_shape, pixel_mm
        width_mm, depth_mm = region.size_mm(pixel_mm)
        depths = _count(depth_mm, DEPTH_CELL_MM, MAX_DEPTHS)
        self.depth_mm = depth_mm / depths
        lines = _count(width_mm, LINE_CELL_MM * max(self.depth_mm / DEPTH_CELL_MM, 1), MAX_LINES)
        self.line_mm = width_mm / lines
        self.shape = (depths, lines)
        self.x_px, self.y_px = self.to_pixels(np.arange(depths)[:, None], np.arange(lines))
        self.inside = region.in_box(self.x_px, self.y_px).astype(np.float32)
        self.raster = Raster(region.box, pixel_mm, self.depth_mm)
        (x0, y0), (step_x, step_y) = self.raster.origin_px, self.raster.step
        self._from_raster = Sampler(self.raster.shape, (self.y_px - y0) / step_y, (self.x_px - x0) / step_x)

    def to_pixels(self, depths: Array, lines: Array) -> tuple[Array, Array]:
        """Cell indices, which may be fractions, to pixel x and y."""
        return self.region.to_pixels((lines + 0.5) / self.shape[1], (depths + 0.5) / self.shape[0])

    def to_cells(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Pixel positions to fractional depth and line indices."""
        across, along = self.region.to_scan(x, y)
        return along * self.shape[0] - 0.5, across * self.shape[1] - 0.5

    def sample(self, grey: Array) -> Array:
        """A frame's grey levels as float32 of `shape`."""
        return self._from_raster(self.raster.average(grey))

    def on_raster(self, cells: Array) -> Array:
        """Cell values on `raster`, zero outside the region."""
        sampler, inside = self._to_raster
        return sampler(cells) * inside

    def flattened(self, cells: Array) -> Array:
        """Cell values on a rectangular lattice, which `flat_to_image` places. A linear probe's cells are one."""
        return self.on_raster(cells) if self.region.fan else cells

    @cached_property
    def outline_px(self) -> list[tuple[float, float]]:
        """The imaged region's corners or, for a fan, points along its edge."""
        across = np.linspace(0, 1, 17 if self.region.fan else 2)
        x, y = self.region.to_pixels(np.append(across, across[::-1]), np.repeat([0.0, 1.0], len(across)))
        left, top, right, bottom = self.region.box
        return list(
            zip(x.clip(left - 0.5, right - 0.5).tolist(), y.clip(top - 0.5, bottom - 0.5).tolist(), strict=True)
        )

    @cached_property
    def flat_to_image(self) -> Matrix:
        if self.region.fan:
            return self.raster.to_image
        matrix = np.diag([self.x_px[0, 1] - self.x_px[0, 0], self.y_px[1, 0] - self.y_px[0, 0], 1.0, 1.0])
        matrix[:2, 3] = self.x_px[0, 0], self.y_px[0, 0]
        return matrix

    def on_pixels(self, cells: Array) -> Array:
        """Cell values on the frame's own pixels, zero outside the region."""
        sampler, inside = self._to_frame
        return sampler(cells) * inside

    @cached_property
    def _to_raster(self) -> tuple[Sampler, Array]:
        return self._towards(*self.raster.centres())

    @cached_property
    def _to_frame(self) -> tuple[Sampler, Array]:
        return self._towards(np.arange(self.frame_shape[1]), np.arange(self.frame_shape[0])[:, None])

    def _towards(self, x: Array, y: Array) -> tuple[Sampler, Array]:
        return Sampler(self.shape, *self.to_cells(x, y)), self.region.contains(x, y).astype(np.float32)
