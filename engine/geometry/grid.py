"""The scan-line grid: the coarse (depth, line) cells that bone maps are made on, for any probe."""

import copy
from functools import cached_property

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.geometry.region import PixelBox, Region
from sonostream.engine.geometry.resampling import Raster, Sampler

# A bone echo is 1 to 4 mm thick. Deep images use lower frequencies, so their cells may grow.
DEPTH_CELL_MM = 0.35
LINE_CELL_MM = 0.6
MAX_DEPTHS = 176
MAX_LINES = 144
CELL_MULTIPLE = 8  # A network can halve the grid three times.


def _count(length_mm: float, cell_mm: float, most: int) -> int:
    """How many cells of about this size fill a length."""
    groups = max(round(length_mm / cell_mm / CELL_MULTIPLE), 2)
    return min(groups * CELL_MULTIPLE, most)


class ScanGrid:
    """The cells of one region of frames of one size.

    shape: depths and lines. depth_mm, line_mm: a cell's size, the latter at half depth.
    x_px, y_px: each cell's centre. inside: float32, 1 for each cell that the frame shows and 0 for the rest.
    """

    def __init__(self, region: Region, frame_shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> None:
        self.region = region
        self.frame_shape = frame_shape
        self.pixel_mm = pixel_mm
        width_mm, depth_mm = region.size_mm(pixel_mm)
        depths = _count(depth_mm, DEPTH_CELL_MM, MAX_DEPTHS)
        self.depth_mm = depth_mm / depths
        lines = _count(width_mm, LINE_CELL_MM * max(self.depth_mm / DEPTH_CELL_MM, 1), MAX_LINES)
        self.line_mm = width_mm / lines
        self.shape = (depths, lines)
        self.x_px, self.y_px = self.to_pixels(np.arange(depths)[:, None], np.arange(lines))
        self.inside = region.in_box(self.x_px, self.y_px).astype(np.float32)
        self.raster = Raster(region.box, pixel_mm, self.depth_mm)
        raster_rows = (self.y_px - self.raster.origin_px[1]) / self.raster.step[1]
        raster_columns = (self.x_px - self.raster.origin_px[0]) / self.raster.step[0]
        self._from_raster = Sampler(self.raster.shape, raster_rows, raster_columns)
        self._towards: dict[str, tuple[Sampler, Array]] = {}

    def without_lines_through(self, box: PixelBox) -> "ScanGrid":
        """The same grid, but the scan lines that cross a box of pixels are not `inside`."""
        crosses = Region(box).in_box(self.x_px, self.y_px).any(axis=0)
        grid = copy.copy(self)
        grid.inside = self.inside * ~crosses
        return grid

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
        if "raster" not in self._towards:
            self._towards["raster"] = self._look_up(*self.raster.centres())
        sampler, inside = self._towards["raster"]
        return sampler(cells) * inside

    def on_pixels(self, cells: Array) -> Array:
        """Cell values on the frame's own pixels, zero outside the region."""
        if "frame" not in self._towards:
            y, x = np.ogrid[: self.frame_shape[0], : self.frame_shape[1]]
            self._towards["frame"] = self._look_up(x, y)
        sampler, inside = self._towards["frame"]
        return sampler(cells) * inside

    def flattened(self, cells: Array) -> Array:
        """Cell values on a rectangular lattice, which `flat_to_image` places. A linear probe's cells are one."""
        return self.on_raster(cells) if self.region.fan else cells

    @cached_property
    def flat_to_image(self) -> Matrix:
        """From the indices of `flattened` cells, column first, to pixels."""
        if self.region.fan:
            return self.raster.to_image
        matrix = np.diag([self.x_px[0, 1] - self.x_px[0, 0], self.y_px[1, 0] - self.y_px[0, 0], 1.0, 1.0])
        matrix[:2, 3] = self.x_px[0, 0], self.y_px[0, 0]
        return matrix

    @cached_property
    def outline_px(self) -> list[tuple[float, float]]:
        """The imaged region's edge, from the probe's face round."""
        return self.region.outline_px()

    def _look_up(self, x: Array, y: Array) -> tuple[Sampler, Array]:
        """The sampler of cells at these pixel positions, and which of them lie in the region."""
        return Sampler(self.shape, *self.to_cells(x, y)), self.region.contains(x, y).astype(np.float32)
