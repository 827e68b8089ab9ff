"""A frame's bone map."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.jit import kernel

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
        depths, lines = _crests(np.ascontiguousarray(self.probability, np.float32))
        return np.column_stack(self.grid.to_pixels(depths, lines))


def as_bytes(probability: Array) -> Array:
    """A probability in 8 bits, where 255 is certainty."""
    return (np.clip(probability, 0, 1) * np.float32(255) + np.float32(0.5)).astype(np.uint8)


@kernel
def _crests(probability: Array) -> tuple[Array, Array]:
    """The fractional depth of the highest point of each line that passes one half, and those lines."""
    depths, lines = probability.shape
    highest = np.full(lines, 0.5, np.float32)
    peaks = np.full(lines, -1, np.int32)
    for depth in range(depths):
        row = probability[depth]
        for line in range(lines):
            is_higher = row[line] > highest[line]
            peaks[line] = depth if is_higher else peaks[line]
            highest[line] = row[line] if is_higher else highest[line]
    crests = np.empty(lines)
    found = np.empty(lines, np.int64)
    count = 0
    for line in range(lines):
        if peaks[line] < 0:
            continue
        # The top of a band is nearly flat, so take the centre of the cells around the highest one.
        moment = 0.0
        total = 0.0
        for step in range(-2, 3):
            depth = min(max(peaks[line] + step, 0), depths - 1)
            weight = probability[depth, line] ** 4
            moment += depth * weight
            total += weight
        crests[count] = moment / total
        found[count] = line
        count += 1
    return crests[:count], found[:count]
