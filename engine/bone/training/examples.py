"""A labelled frame on the scan-line grid, and what a network should answer for it."""

from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.continuity import BAND_MM
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.outline import Outline
from sonostream.engine.geometry.grid import ScanGrid

_EDGE_MM = 1.1  # The wanted probability falls from one to zero over this distance.
_UNSURE_MM = 2.5


@dataclass(frozen=True)
class BoneExample:
    """One frame for training.

    grey: (depth, line) uint8.
    surface: per line, the bone's depth in cells, or NaN.
    facing: per line, whether the bone echoes there. If not, the cells near it are neither right nor wrong.
    known: per line, whether it is labelled at all.
    """

    grey: Array
    surface: Array
    facing: Array
    known: Array
    depth_mm: float
    line_mm: float

    @classmethod
    def without_bone(cls, grey: Array, depth_mm: float, line_mm: float) -> "BoneExample":
        """An example of cells that hold no bone."""
        lines = grey.shape[1]
        return cls(
            grey=grey,
            surface=np.full(lines, np.nan),
            facing=np.zeros(lines, bool),
            known=np.ones(lines, bool),
            depth_mm=depth_mm,
            line_mm=line_mm,
        )

    @classmethod
    def from_frame(cls, grey: Array, grid: ScanGrid, outline: Outline | None) -> "BoneExample":
        """An example of a frame's pixels. Without an outline, the frame holds no bone."""
        cells = (grid.sample(grey) + 0.5).astype(np.uint8)
        if outline is None:
            return cls.without_bone(cells, grid.depth_mm, grid.line_mm)
        depths, lines = grid.shape
        depth, line = grid.to_cells(outline.x, outline.y)
        surface, facing = Outline(line, depth, outline.facing).by_column(lines)
        nearest = np.clip(np.nan_to_num(surface), 0, depths - 1).astype(int)
        return cls(
            grey=cells,
            surface=surface,
            facing=facing & (grid.inside[nearest, np.arange(lines)] > 0),
            known=np.ones(lines, bool),
            depth_mm=grid.depth_mm,
            line_mm=grid.line_mm,
        )

    def lines(self) -> ScanLines:
        """The frame as the cues see it."""
        return ScanLines(np.ascontiguousarray(self.grey, np.float32), self.depth_mm, self.line_mm)

    def beneath_mm(self) -> Array:
        """Each cell's distance below the surface. A line without bone lies far above it."""
        surface = np.where(np.isnan(self.surface), 1e4, self.surface).astype(np.float32)
        depths = np.arange(len(self.grey), dtype=np.float32)[:, None]
        return (depths - surface) * np.float32(self.depth_mm)

    def targets(self) -> tuple[Array, Array]:
        """Per cell: the wanted probability, and whether the cell counts."""
        distance_mm = np.abs(self.beneath_mm())
        band_mm = max(BAND_MM, self.depth_mm)  # A thinner band would fall between coarse cells.
        near = ((band_mm - distance_mm) / _EDGE_MM + 0.5).clip(0, 1)
        counts = self.known & (self.facing | (distance_mm > _UNSURE_MM))
        return near * self.facing, counts.astype(np.float32)
