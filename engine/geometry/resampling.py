"""Block averaging and bilinear look-up, the two steps of every change of grid."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.geometry.region import PixelBox
from sonostream.engine.jit import kernel


class Raster:
    """A box of a frame, in blocks of pixels no larger than `cell_mm`."""

    def __init__(self, box: PixelBox, pixel_mm: tuple[float, float], cell_mm: float) -> None:
        left, top, right, bottom = box
        self._corner = (left, top)
        sides = (right - left, bottom - top)
        x, y = (max(1, min(int(cell_mm / mm), n // 4, 64)) for mm, n in zip(pixel_mm, sides, strict=True))
        self.step = (x, y)
        self.shape = (sides[1] // self.step[1], sides[0] // self.step[0])
        self.origin_px = (left + (self.step[0] - 1) / 2, top + (self.step[1] - 1) / 2)
        self.to_image = np.diag([*self.step, 1.0, 1.0])
        self.to_image[:2, 3] = self.origin_px

    def centres(self) -> tuple[Array, Array]:
        """Each cell's pixel position, as arrays that broadcast to `shape`."""
        rows, columns = np.ogrid[: self.shape[0], : self.shape[1]]
        return self.origin_px[0] + columns * self.step[0], self.origin_px[1] + rows * self.step[1]

    def average(self, grey: Array) -> Array:
        """grey: (rows, columns) uint8, the whole frame. Returns float32 of `shape`."""
        frozen = grey.view()
        frozen.flags.writeable = False  # As arrays from a socket are, so that one compilation serves both.
        return _average(frozen, *self._corner, *self.step, *self.shape)


class Sampler:
    """Bilinear look-up at fixed positions. Positions beyond the source take its edge."""

    def __init__(self, shape: tuple[int, ...], rows: Array, columns: Array) -> None:
        rows, columns = np.broadcast_arrays(np.clip(rows, 0, shape[0] - 1), np.clip(columns, 0, shape[1] - 1))
        row, column = (np.minimum(rows.astype(int), shape[0] - 2), np.minimum(columns.astype(int), shape[1] - 2))
        self._source_shape, self._shape = tuple(shape), rows.shape
        self._index = (row * shape[1] + column).astype(np.uint32).ravel()
        self._down = (rows - row).astype(np.float32).ravel()
        self._right = (columns - column).astype(np.float32).ravel()

    def __call__(self, source: Array) -> Array:
        if source.shape != self._source_shape:
            raise ValueError(f"Expected an array of shape {self._source_shape}, not {source.shape}.")
        flat = np.ascontiguousarray(source, np.float32).ravel()
        return _sample(flat, source.shape[1], self._index, self._down, self._right).reshape(self._shape)


@kernel
def _average(grey: Array, left: int, top: int, step_x: int, step_y: int, rows: int, columns: int) -> Array:
    result, width = np.empty((rows, columns), np.float32), columns * step_x
    sums, runs = np.zeros(width + step_x, np.uint16), np.empty(width, np.int32)
    scale = np.float32(1 / (step_x * step_y))
    for row in range(rows):
        for y in range(step_y):
            line, keep = grey[top + row * step_y + y, left:], np.uint16(0xFFFF * (y > 0))
            for x in range(width):
                sums[x] = (sums[x] & keep) + line[x]
        for offset in range(step_x):  # Every run is summed, since that takes many at once.
            shifted, mask = sums[offset:], np.int32(-(offset > 0))
            for x in range(width):
                runs[x] = (runs[x] & mask) + shifted[x]
        out = result[row]
        for column in range(columns):
            out[column] = scale * np.float32(runs[np.uint64(column * step_x)])
    return result


@kernel
def _sample(flat: Array, width: int, index: Array, down: Array, right: Array) -> Array:
    result = np.empty(len(index), np.float32)
    one, row = np.uint64(1), np.uint64(width)
    for i in range(len(index)):
        at = np.uint64(index[i])
        upper = flat[at] + right[i] * (flat[at + one] - flat[at])
        lower = flat[at + row] + right[i] * (flat[at + row + one] - flat[at + row])
        result[i] = upper + down[i] * (lower - upper)
    return result
