"""Block averaging and bilinear look-up, the two steps of every change of grid."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.geometry.region import PixelBox
from sonostream.engine.jit import kernel
from sonostream.engine.picture.pixels import read_only


class Raster:
    """A box of a frame, in blocks of pixels no larger than `cell_mm`.

    step: a block's columns and rows. origin_px: the first block's centre. to_image: from block indices to pixels.
    """

    def __init__(self, box: PixelBox, pixel_mm: tuple[float, float], cell_mm: float) -> None:
        left, top, right, bottom = box
        step_x = _block_side(cell_mm / pixel_mm[0], right - left)
        step_y = _block_side(cell_mm / pixel_mm[1], bottom - top)
        self._corner = (left, top)
        self.step = (step_x, step_y)
        self.shape = ((bottom - top) // step_y, (right - left) // step_x)
        self.origin_px = (left + (step_x - 1) / 2, top + (step_y - 1) / 2)
        self.to_image = np.diag([step_x, step_y, 1.0, 1.0])
        self.to_image[:2, 3] = self.origin_px

    def centres(self) -> tuple[Array, Array]:
        """Each block's pixel x and y, as arrays that broadcast to `shape`."""
        rows, columns = np.ogrid[: self.shape[0], : self.shape[1]]
        return self.origin_px[0] + columns * self.step[0], self.origin_px[1] + rows * self.step[1]

    def average(self, grey: Array) -> Array:
        """Each block's mean, as float32 of `shape`. grey: the whole frame, (rows, columns) uint8."""
        return _average(read_only(grey), *self._corner, *self.step, *self.shape)


def _block_side(most_px: float, length_px: int) -> int:
    """A whole number of pixels that leaves at least four blocks, and whose sum fits 16 bits."""
    return max(1, min(int(most_px), length_px // 4, 64))


class Sampler:
    """Bilinear look-up at fixed positions in arrays of one shape. Positions beyond the source take its edge."""

    def __init__(self, shape: tuple[int, ...], rows: Array, columns: Array) -> None:
        rows, columns = np.broadcast_arrays(np.clip(rows, 0, shape[0] - 1), np.clip(columns, 0, shape[1] - 1))
        row_above = np.minimum(rows.astype(int), shape[0] - 2)
        column_before = np.minimum(columns.astype(int), shape[1] - 2)
        self._source_shape = tuple(shape)
        self._shape = rows.shape
        self._index = (row_above * shape[1] + column_before).astype(np.uint32).ravel()
        self._down = (rows - row_above).astype(np.float32).ravel()
        self._right = (columns - column_before).astype(np.float32).ravel()

    def __call__(self, source: Array) -> Array:
        if source.shape != self._source_shape:
            raise ValueError(f"Expected an array of shape {self._source_shape}, not {source.shape}.")
        flat = np.ascontiguousarray(source, np.float32).ravel()
        return _sample(flat, source.shape[1], self._index, self._down, self._right).reshape(self._shape)


@kernel
def _average(grey: Array, left: int, top: int, step_x: int, step_y: int, rows: int, columns: int) -> Array:
    result = np.empty((rows, columns), np.float32)
    width = columns * step_x
    column_sums = np.zeros(width + step_x, np.uint16)
    run_sums = np.empty(width, np.int32)
    scale = np.float32(1 / (step_x * step_y))
    for row in range(rows):
        # A mask of zero starts a sum afresh, which spares a pass to clear it.
        for y in range(step_y):
            line = grey[top + row * step_y + y, left:]
            kept_bits = np.uint16(0xFFFF if y else 0)
            for x in range(width):
                column_sums[x] = (column_sums[x] & kept_bits) + line[x]
        for offset in range(step_x):  # Every run is summed, since the processor takes many at once.
            shifted = column_sums[offset:]
            kept_run_bits = np.int32(-1 if offset else 0)
            for x in range(width):
                run_sums[x] = (run_sums[x] & kept_run_bits) + shifted[x]
        out = result[row]
        for column in range(columns):
            out[column] = scale * np.float32(run_sums[np.uint64(column * step_x)])
    return result


@kernel
def _sample(flat: Array, width: int, index: Array, down: Array, right: Array) -> Array:
    result = np.empty(len(index), np.float32)
    one = np.uint64(1)  # Unsigned indices spare a test for negative ones.
    row = np.uint64(width)
    for i in range(len(index)):
        at = np.uint64(index[i])
        upper = flat[at] + right[i] * (flat[at + one] - flat[at])
        lower = flat[at + row] + right[i] * (flat[at + row + one] - flat[at + row])
        result[i] = upper + down[i] * (lower - upper)
    return result
