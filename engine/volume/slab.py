"""Spreads one image over the voxels near its plane.

The walk goes over voxels and samples the image, so it leaves no holes and its cost does not depend on
the number of pixels.
"""

import math
from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.jit import kernel, prefetch
from sonostream.engine.volume.dense import BRICK
from sonostream.engine.volume.pages import AXIS_BITS, AXIS_OFFSET, GREY_LAYER, LAYER_BITS, Pages

_BINS = 5  # Per edge of a cube's face: 150 beam directions, each about 18 degrees wide.
_TABLE = 64
_OFFSETS = np.indices((BRICK,) * 3).reshape(3, -1)[::-1].astype(np.float64)


@dataclass(frozen=True)
class Falloff:
    """How a frame counts with distance from its plane, in `_TABLE` steps out to `reach_mm`.

    table: (steps, 2). The weight decides between frames; the confidence says how well a voxel was seen.
    """

    reach_mm: float
    table: Array

    @classmethod
    def gaussian(cls, sigma_mm: float, sure_mm: float, reach_mm: float) -> "Falloff":
        distance = (np.arange(_TABLE + 1) + 0.5) / _TABLE * reach_mm
        weight = np.exp(-0.5 * (distance / sigma_mm) ** 2)
        confidence = np.clip((reach_mm - distance) / (reach_mm - sure_mm), 1e-3, 1)
        return cls(reach_mm, np.column_stack([weight * confidence, 255 * confidence]).astype(np.float32))


class Slab:
    """One image, placed in the volume.

    values, weights: (rows, columns) float32. Cells with no weight change nothing.
    cell_to_reference: its third column is the plane's unit normal.
    source: where the beams come from, in cells: (x, y, 1) for an apex, (0, -1, 0) for parallel beams.
        Without it, the image goes to the grey layer.
    """

    def __init__(
        self,
        values: Array,
        weights: Array,
        cell_to_reference: Matrix,
        spacing_mm: float,
        falloff: Falloff,
        source: tuple[float, float, float] | None = None,
    ) -> None:
        # A border without weight lets the walk clamp positions instead of testing them.
        self._cells = np.zeros((values.shape[0] + 3, values.shape[1] + 3, 2), np.float32)
        np.multiply(values, weights, out=self._cells[1:-2, 1:-2, 0])
        self._cells[1:-2, 1:-2, 1] = weights
        to_voxel = cell_to_reference[:3] / spacing_mm
        to_voxel[:, 3] -= to_voxel[:, 0] + to_voxel[:, 1]
        to_voxel[:, 2] *= falloff.reach_mm
        self._to_cell = np.linalg.inv(to_voxel[:, :3])  # Its third row gives distance in units of the reach.
        self._table = falloff.table
        x, y, w = source or (0, 0, 0)
        beam_source = to_voxel[:, 0] * (x + w) + to_voxel[:, 1] * (y + w) + to_voxel[:, 3] * w
        self.keys, self._corners, self.beams = _reached_bricks(
            self._cells, to_voxel, self._to_cell, np.append(beam_source, w), source is not None
        )

    def add_to(self, pages: Pages, numbers: Array) -> None:
        """numbers: the page of each of `keys`."""
        offsets = (self._to_cell @ _OFFSETS).astype(np.float32)
        order = np.argsort(offsets[2]).astype(np.uint32)
        offsets = offsets.take(order, axis=1)
        for chunk, held, places in pages.by_chunk(numbers):
            _accumulate(*chunk, places, self._corners[held], offsets, order, self._cells, self._table)


@kernel
def _direction_bin(x: float, y: float, z: float) -> int:
    if abs(x) >= abs(y) and abs(x) >= abs(z):
        face, major, a, b = 0, x, y, z
    elif abs(y) >= abs(z):
        face, major, a, b = 2, y, x, z
    else:
        face, major, a, b = 4, z, x, y
    row = min(int((math.atan2(a, abs(major)) * 2 / math.pi + 0.5) * _BINS), _BINS - 1)
    column = min(int((math.atan2(b, abs(major)) * 2 / math.pi + 0.5) * _BINS), _BINS - 1)
    return ((face + (major < 0)) * _BINS + row) * _BINS + column


@kernel
def _any_weight(cells: Array, u: float, v: float, half_u: float, half_v: float) -> bool:
    for row in range(max(int(v - half_v), 0), min(int(v + half_v) + 2, cells.shape[0])):
        for column in range(max(int(u - half_u), 0), min(int(u + half_u) + 2, cells.shape[1])):
            if cells[row, column, 1] > 0:
                return True
    return False


@kernel
def _reached_bricks(
    cells: Array, to_voxel: Array, to_cell: Array, source: Array, directed: bool
) -> tuple[Array, Array, Array]:
    """Each reached brick's page key, its first voxel in cell coordinates, and its beam direction."""
    middle = (BRICK - 1) / 2
    low, high = np.empty(3, np.int64), np.empty(3, np.int64)
    half, to_middle = np.zeros(3), np.zeros(3)
    steep = 0
    for i in range(3):
        across, down = to_voxel[i, 0] * cells.shape[1], to_voxel[i, 1] * cells.shape[0]
        low[i] = math.floor((to_voxel[i, 3] + min(across, 0) + min(down, 0) - abs(to_voxel[i, 2])) / BRICK)
        high[i] = math.floor((to_voxel[i, 3] + max(across, 0) + max(down, 0) + abs(to_voxel[i, 2])) / BRICK)
        for j in range(3):
            half[i] += abs(to_cell[i, j]) * middle
            to_middle[i] += to_cell[i, j] * middle
        if abs(to_cell[2, i]) > abs(to_cell[2, steep]):
            steep = i
    # Walk the two axes that lie most nearly in the plane, and solve for the few bricks along the third.
    a, b = (steep + 1) % 3, (steep + 2) % 3
    span = (1 + half[2]) / abs(to_cell[2, steep]) / BRICK
    most = (high[a] - low[a] + 1) * (high[b] - low[b] + 1) * (int(2 * span) + 2)
    keys, corners, beams = np.empty(most, np.int64), np.empty((most, 3), np.float32), np.zeros((most, 3))
    brick, count, layer = np.empty(3, np.int64), 0, GREY_LAYER
    for i in range(low[a], high[a] + 1):
        for j in range(low[b], high[b] + 1):
            rest = to_cell[2, a] * (i * BRICK - to_voxel[a, 3]) + to_cell[2, b] * (j * BRICK - to_voxel[b, 3])
            centre = (to_voxel[steep, 3] - (rest + to_middle[2]) / to_cell[2, steep]) / BRICK
            for k in range(math.ceil(centre - span), math.floor(centre + span) + 1):
                brick[a], brick[b], brick[steep] = i, j, k
                for row in range(3):
                    total = 0.0
                    for axis in range(3):
                        total += to_cell[row, axis] * (brick[axis] * BRICK - to_voxel[axis, 3])
                    corners[count, row] = total
                u, v = corners[count, 0] + to_middle[0], corners[count, 1] + to_middle[1]
                if not _any_weight(cells, u, v, half[0], half[1]):
                    continue
                if directed:
                    w = source[3]
                    x = w * (to_voxel[0, 0] * u + to_voxel[0, 1] * v + to_voxel[0, 3]) - source[0]
                    y = w * (to_voxel[1, 0] * u + to_voxel[1, 1] * v + to_voxel[1, 3]) - source[1]
                    z = w * (to_voxel[2, 0] * u + to_voxel[2, 1] * v + to_voxel[2, 3]) - source[2]
                    length = math.sqrt(x * x + y * y + z * z) + 1e-12
                    beams[count, 0], beams[count, 1], beams[count, 2] = x / length, y / length, z / length
                    if w != 0 or count == 0:
                        layer = _direction_bin(x, y, z)
                key = 0
                for axis in range(2, -1, -1):
                    key = (key << AXIS_BITS) | (brick[axis] + AXIS_OFFSET)
                keys[count] = (key << LAYER_BITS) | layer
                count += 1
    return keys[:count], corners[:count], beams[:count]


@kernel
def _first_beyond(ascending: Array, value: float) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low


@kernel
def _accumulate(
    sums: Array,
    confidence: Array,
    places: Array,
    corners: Array,
    offsets: Array,
    order: Array,
    cells: Array,
    table: Array,
) -> None:
    """A brick's voxels come sorted by distance from the plane, so those in reach are one run."""
    flat, row = cells.ravel(), np.uint64(2 * cells.shape[1])
    zero, last_u, last_v = np.float32(0), np.float32(cells.shape[1] - 2), np.float32(cells.shape[0] - 2)
    width, one, two, three = np.int32(cells.shape[1]), np.uint64(1), np.uint64(2), np.uint64(3)
    almost_one = np.float32(0.999)  # Rounds up, so that any voxel with a value has some coverage.
    index, step = np.empty(len(order), np.uint32), np.empty(len(order), np.uint32)
    right, down = np.empty(len(order), np.float32), np.empty(len(order), np.float32)
    for brick in range(len(places)):
        page, sure = sums[places[brick]], confidence[places[brick]]
        following = places[min(brick + 1, len(places) - 1)]  # Pages are rarely still in the cache.
        for voxel in range(0, len(order), 8):
            prefetch(sums.ctypes.data + 8 * (following * len(order) + voxel))
        for voxel in range(0, len(order), 64):
            prefetch(confidence.ctypes.data + following * len(order) + voxel)
        u0, v0, d0 = corners[brick, 0], corners[brick, 1], corners[brick, 2]
        first, end = _first_beyond(offsets[2], -1.0 - d0), _first_beyond(offsets[2], 1.0 - d0)
        us, vs, ds, voxels = (offsets[0, first:end], offsets[1, first:end], offsets[2, first:end], order[first:end])
        for i in range(end - first):  # Apart from the next loop, so that it compiles to vector code.
            u, v = min(max(u0 + us[i], zero), last_u), min(max(v0 + vs[i], zero), last_v)
            column, line = np.int32(u), np.int32(v)
            right[i], down[i] = u - np.float32(column), v - np.float32(line)
            index[i] = 2 * (line * width + column)
            step[i] = np.int32(abs(d0 + ds[i]) * np.float32(_TABLE))
        for i in range(end - first):
            at, under, r, d = np.uint64(index[i]), np.uint64(index[i]) + row, right[i], down[i]
            upper = flat[at] + r * (flat[at + two] - flat[at])
            value = upper + d * (flat[under] + r * (flat[under + two] - flat[under]) - upper)
            upper = flat[at + one] + r * (flat[at + three] - flat[at + one])
            weight = upper + d * (flat[under + one] + r * (flat[under + three] - flat[under + one]) - upper)
            voxel, falloff = voxels[i], table[step[i], 0]
            page[voxel, 0] += falloff * value
            page[voxel, 1] += falloff * weight
            sure[voxel] = max(sure[voxel], np.uint8(np.int32(table[step[i], 1] * weight + almost_one)))
