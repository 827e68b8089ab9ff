"""A frame's bone map."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.geometry.grid import ScanGrid

CueMaps = Callable[[], dict[str, Array]]


@dataclass(frozen=True)
class BoneMap:
    """Where one frame shows bone. Arrays are (depth, line) float32 on `grid`.

    probability: of lying within 0.75 mm of a bone surface.
    visibility: 1 where the beam reached, 0 in shadow.
    cues: call it for each cue's own map, by name.
    picture: the probability on the frame's (rows, columns), if it was made there and not on the grid.
    """

    grid: ScanGrid
    probability: Array
    visibility: Array
    cues: CueMaps
    picture: Array | None = None

    def on_pixels(self) -> Array:
        """The probability on the frame's own (rows, columns)."""
        if self.picture is not None:
            return self.picture
        return self.grid.on_pixels(self.probability)

    def as_picture(self, cells: Array) -> Array:
        """Any of its probabilities on the frame's pixels, as uint8."""
        if cells is self.probability:
            return as_bytes(self.on_pixels())
        return as_bytes(self.grid.on_pixels(cells))

    def _repr_png_(self) -> bytes:
        from sonostream.engine.previews import frame_preview

        return frame_preview(self.as_picture(self.probability))

    def surface_px(self) -> Array:
        """(n, 2) pixel x and y of the best point on each scan line where bone is likelier than not."""
        lines = np.flatnonzero(self.probability.max(axis=0) > 0.5)
        columns = self.probability[:, lines]
        # The top of a band is nearly flat, so take the centre of the cells around the highest one.
        rows = np.clip(columns.argmax(axis=0) + np.arange(-2, 3)[:, None], 0, len(columns) - 1)
        weights = np.take_along_axis(columns, rows, axis=0) ** 4
        depths = (rows * weights).sum(axis=0) / weights.sum(axis=0)
        return np.column_stack(self.grid.to_pixels(depths, lines))


def as_bytes(probability: Array) -> Array:
    """A probability in 8 bits, where 255 is certainty."""
    return (np.clip(probability, 0, 1) * np.float32(255) + np.float32(0.5)).astype(np.uint8)
