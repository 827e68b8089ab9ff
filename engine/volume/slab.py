"""Spreads one image over the voxels near its plane.

The walk goes over voxels and samples the image, so it leaves no holes and its cost does not depend on
the number of pixels. It takes a cube of eight voxels at a time, which costs the same at any angle.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.jit import inlined, kernel
from sonostream.engine.simd import LANES, filled, load, look_up, prefetch, real, store, whole
from sonostream.engine.volume.dense import BRICK
from sonostream.engine.volume.pages import (
    AXIS_BITS,
    AXIS_OFFSET,
    CHUNK_PAGES,
    CUBES,
    GREY_LAYER,
    LAYER_BITS,
    VOXEL_POSITIONS,
    Pages,
)

_BINS = 5  # Per edge of a cube's face: 150 beam directions, each about 18 degrees wide.
_BLOCK = 32
# Most of a bone map is clear: fully seen, and without bone. That needs no sampling.
_UNSEEN, _CLEAR, _MIXED = range(3)
_CLEAR_CELL = np.uint64(0xFFFFFFFF << 32)


class Falloff(NamedTuple):
    """How a frame counts with distance from its plane.

    The confidence says how well a voxel was seen: it is full to `sure_mm`, and falls to nothing at `reach_mm`.
    The weight decides between frames: it is the confidence times a Gaussian.
    """

    sigma_mm: float
    sure_mm: float
    reach_mm: float


class Slab:
    """One image, placed in the volume. Values and weights are kept to 8 bits, so that one read gives four cells.

    values: (rows, columns) float32, from 0 to `top`. weights: from 0 to 1. Cells with none change nothing.
    cell_to_reference: its third column is the plane's unit normal.
    source: where the beams come from, in cells: (x, y, 1) for an apex, (0, -1, 0) for parallel beams.
        Without it, the image goes to the grey layer.
    """

    def __init__(
        self,
        values: Array,
        weights: Array,
        top: float,
        cell_to_reference: Matrix,
        spacing_mm: float,
        falloff: Falloff,
        source: tuple[float, float, float] | None = None,
    ) -> None:
        sigma_mm, sure_mm, reach_mm = falloff
        self._cells = _packed(values, weights, 255 / top)
        self._profile = (0.5 * (reach_mm / sigma_mm) ** 2, reach_mm / (reach_mm - sure_mm), top / 255)
        to_voxel, self._to_cell, origin = _placed(cell_to_reference, spacing_mm, reach_mm, source or (0.0, 0.0, 0.0))
        self.keys, self._corners, self._contents, self.beams = _reached_bricks(
            self._cells, to_voxel, self._to_cell, origin, source is not None
        )

    def add_to(self, pages: Pages, numbers: Array) -> None:
        """Add the image to the pages that it reaches. numbers: the page of each of `keys`."""
        for first, chunk in pages.chunks_of(numbers):
            _accumulate(
                *chunk, numbers - first, self._corners, self._contents, self._to_cell, self._cells, *self._profile
            )


@kernel
def _packed(values: Array, weights: Array, scale: float) -> Array:
    """Each word holds a cell, the next, and the two beneath them: their weighted values, then their weights.

    A border without weight lets the walk clamp positions instead of testing them.
    """
    rows, columns = values.shape
    pairs = np.zeros((rows + 3, columns + 3), np.uint64)
    cells = np.empty((rows + 2, columns + 2), np.uint64)
    half = np.float32(0.5)
    full = np.float32(255)
    factor = np.float32(scale)
    for row in range(rows):
        value = values[row]
        weight = weights[row]
        out = pairs[row + 1, 1:].view(np.int32)
        for i in range(columns):
            out[2 * i] = np.int32(min(value[i] * factor, full) * weight[i] + half)
            out[2 * i + 1] = np.int32(weight[i] * full + half)
    for row in range(rows + 2):
        upper = pairs[row]
        lower = pairs[row + 1]
        words = cells[row]
        upper_next = upper[1:]
        lower_next = lower[1:]
        for i in range(columns + 2):
            words[i] = upper[i] | upper_next[i] << 8 | lower[i] << 16 | lower_next[i] << 24
    return cells


@kernel
def _placed(
    cell_to_reference: Matrix, spacing_mm: float, reach_mm: float, source: tuple[float, float, float]
) -> tuple[Array, Array, Array]:
    """From bordered cells to voxels and back, with distance in units of the reach; and the source in voxels."""
    m = np.empty((3, 4))
    inverse = np.empty((3, 3))
    origin = np.empty(4)
    x, y, w = source
    for i in range(3):
        for j in range(4):
            m[i, j] = cell_to_reference[i, j] / spacing_mm
        origin[i] = m[i, 0] * x + m[i, 1] * y + m[i, 3] * w
        origin[3] = w
        m[i, 3] -= m[i, 0] + m[i, 1]
        m[i, 2] *= reach_mm
    for i in range(3):
        for j in range(3):
            a = (j + 1) % 3
            b = (j + 2) % 3
            c = (i + 1) % 3
            d = (i + 2) % 3
            inverse[i, j] = m[a, c] * m[b, d] - m[a, d] * m[b, c]
    determinant = inverse[0, 0] * m[0, 0] + inverse[0, 1] * m[1, 0] + inverse[0, 2] * m[2, 0]
    for i in range(3):
        for j in range(3):
            inverse[i, j] /= determinant
    return m, inverse, origin


@kernel
def _direction_bin(x: float, y: float, z: float) -> int:
    if abs(x) >= abs(y) and abs(x) >= abs(z):
        face = 0
        major = x
        a = y
        b = z
    elif abs(y) >= abs(z):
        face = 2
        major = y
        a = x
        b = z
    else:
        face = 4
        major = z
        a = x
        b = y
    row = min(int((math.atan2(a, abs(major)) * 2 / math.pi + 0.5) * _BINS), _BINS - 1)
    column = min(int((math.atan2(b, abs(major)) * 2 / math.pi + 0.5) * _BINS), _BINS - 1)
    return ((face + (major < 0)) * _BINS + row) * _BINS + column


@inlined
def _content(cells: Array, u: float, v: float, half_u: float, half_v: float) -> int:
    """What lies under a brick."""
    left = max(int(u - half_u), 0)
    right = min(int(u + half_u) + 1, cells.shape[1])
    some = np.uint64(0)
    every = _CLEAR_CELL
    for row in range(max(int(v - half_v), 0), min(int(v + half_v) + 1, cells.shape[0])):
        for column in range(left, right):
            cell = cells[np.uint64(row), np.uint64(column)]
            some = some | cell
            every = every & cell
        if some and not some == every == _CLEAR_CELL:
            return _MIXED
    return _CLEAR if some else _UNSEEN


@kernel
def _reached_bricks(
    cells: Array, to_voxel: Array, to_cell: Array, source: Array, directed: bool
) -> tuple[Array, Array, Array, Array]:
    """Each reached brick's page key, its first voxel in cell coordinates, its content and its beam direction."""
    middle = (BRICK - 1) / 2
    low = np.empty(3, np.int64)
    high = np.empty(3, np.int64)
    half = np.zeros(3)
    to_middle = np.zeros(3)
    steep = 0
    for i in range(3):
        across = to_voxel[i, 0] * cells.shape[1]
        down = to_voxel[i, 1] * cells.shape[0]
        low[i] = math.floor((to_voxel[i, 3] + min(across, 0) + min(down, 0) - abs(to_voxel[i, 2])) / BRICK)
        high[i] = math.floor((to_voxel[i, 3] + max(across, 0) + max(down, 0) + abs(to_voxel[i, 2])) / BRICK)
        for j in range(3):
            half[i] += abs(to_cell[i, j]) * middle
            to_middle[i] += to_cell[i, j] * middle
        if abs(to_cell[2, i]) > abs(to_cell[2, steep]):
            steep = i
    # Walk the two axes that lie most nearly in the plane, and solve for the few bricks along the third.
    a = (steep + 1) % 3
    b = (steep + 2) % 3
    span = (1 + half[2]) / abs(to_cell[2, steep]) / BRICK
    most = (high[a] - low[a] + 1) * (high[b] - low[b] + 1) * (int(2 * span) + 2)
    keys = np.empty(most, np.int64)
    corners = np.empty((most, 3), np.float32)
    beams = np.zeros((most, 3))
    brick = np.empty(3, np.int64)
    contents = np.empty(most, np.uint8)
    count = 0
    layer = GREY_LAYER
    for i in range(low[a], high[a] + 1):
        for j in range(low[b], high[b] + 1):
            rest = to_cell[2, a] * (i * BRICK - to_voxel[a, 3]) + to_cell[2, b] * (j * BRICK - to_voxel[b, 3])
            centre = (to_voxel[steep, 3] - (rest + to_middle[2]) / to_cell[2, steep]) / BRICK
            for k in range(math.ceil(centre - span), math.floor(centre + span) + 1):
                brick[a] = i
                brick[b] = j
                brick[steep] = k
                for row in range(3):
                    total = 0.0
                    for axis in range(3):
                        total += to_cell[row, axis] * (brick[axis] * BRICK - to_voxel[axis, 3])
                    corners[count, row] = total
                u = corners[count, 0] + to_middle[0]
                v = corners[count, 1] + to_middle[1]
                contents[count] = _content(cells, u, v, half[0], half[1])
                if contents[count] == _UNSEEN:
                    continue
                if directed:
                    w = source[3]
                    x = w * (to_voxel[0, 0] * u + to_voxel[0, 1] * v + to_voxel[0, 3]) - source[0]
                    y = w * (to_voxel[1, 0] * u + to_voxel[1, 1] * v + to_voxel[1, 3]) - source[1]
                    z = w * (to_voxel[2, 0] * u + to_voxel[2, 1] * v + to_voxel[2, 3]) - source[2]
                    length = math.sqrt(x * x + y * y + z * z) + 1e-12
                    beams[count, 0] = x / length
                    beams[count, 1] = y / length
                    beams[count, 2] = z / length
                    if w != 0 or count == 0:
                        layer = _direction_bin(x, y, z)
                key = 0
                for axis in range(2, -1, -1):
                    key = (key << AXIS_BITS) | (brick[axis] + AXIS_OFFSET)
                keys[count] = (key << LAYER_BITS) | layer
                count += 1
    return keys[:count], corners[:count], contents[:count], beams[:count]


@inlined
def _bilinear(words: Any, right: Any, down: Any) -> Any:
    upper = real(words & 255)
    lower = real((words >> 16) & 255)
    upper += right * (real((words >> 8) & 255) - upper)
    lower += right * (real(words >> 24) - lower)
    return upper + down * (lower - upper)


@inlined
def _falloff(distance: Any, slope: Any, spread: Any) -> tuple[Any, Any]:
    """The confidence and the weight."""
    certainty = min(max(slope - slope * max(distance, 0 - distance), 0), 1)
    bell = max(1 - spread * distance * distance, 0.25)  # Its 32nd power is nearly a Gaussian.
    for _ in range(5):
        bell = bell * bell
    return certainty, certainty * bell


@kernel
def _cubes_in_reach(places: Array, corners: Array, offsets: Array, contents: Array, content: int) -> Array:
    """Each as its brick's index times `CUBES`, plus its own. Bricks of other chunks or content are passed over."""
    middles = np.empty(CUBES, np.float32)
    cubes = np.empty(len(places) * CUBES + 1, np.uint32)
    reach = np.float32(0)
    count = np.uint64(0)
    for cube in range(CUBES):
        middles[cube] = (offsets[2, cube * LANES] + offsets[2, cube * LANES + LANES - 1]) / 2
    for lane in range(LANES):
        reach = max(reach, np.float32(1 + offsets[2, lane] - middles[0]))
    for brick in range(len(places)):
        if 0 <= places[brick] < CHUNK_PAGES and contents[brick] == content:
            distance = corners[brick, 2]
            for cube in range(CUBES):
                cubes[count] = brick * CUBES + cube
                count += np.uint64(abs(distance + middles[cube]) < reach)
    return cubes[:count]


@kernel
def _accumulate(
    sums: Array,
    confidence: Array,
    places: Array,
    corners: Array,
    contents: Array,
    to_cell: Array,
    cells: Array,
    narrowness: float,
    steepness: float,
    unit: float,
) -> None:
    offsets = np.empty((3, CUBES * LANES), np.float32)
    for i in range(3):
        x = to_cell[i, 0]
        y = to_cell[i, 1]
        z = to_cell[i, 2]
        for voxel in range(CUBES * LANES):
            offsets[i, voxel] = (
                x * VOXEL_POSITIONS[0, voxel] + y * VOXEL_POSITIONS[1, voxel] + z * VOXEL_POSITIONS[2, voxel]
            )
    last_u = np.float32(cells.shape[1] - 1)
    last_v = np.float32(cells.shape[0] - 1)
    width = cells.shape[1]
    slope = np.float32(steepness)
    spread = np.float32(narrowness / 32)
    per_level = np.float32(unit)
    index = np.empty(_BLOCK * LANES, np.uint32)
    targets = np.empty(_BLOCK, np.int64)
    right, down, sure, falloff = np.empty((4, _BLOCK * LANES), np.float32)
    for content in (_CLEAR, _MIXED):
        cubes = _cubes_in_reach(places, corners, offsets, contents, content)
        for start in range(0, len(cubes), _BLOCK):  # In two short steps, which the processor can overlap.
            block = cubes[start : start + _BLOCK]
            for n in range(len(block)):
                brick = np.uint64(block[n] // CUBES)
                first = block[n] % CUBES * LANES
                own = n * LANES
                targets[n] = places[brick] * CUBES * LANES + first
                prefetch(sums, 2 * targets[n])  # Pages are rarely still in the cache.
                prefetch(confidence, targets[n])
                certainty, share = _falloff(load(offsets, first + 2 * CUBES * LANES) + corners[brick, 2], slope, spread)
                store(sure, own, certainty)
                store(falloff, own, share)
                if content == _MIXED:
                    u = min(max(load(offsets, first) + corners[brick, 0], 0), last_u)
                    v = min(max(load(offsets, first + CUBES * LANES) + corners[brick, 1], 0), last_v)
                    column = whole(u)
                    row = whole(v)
                    store(index, own, row * width + column)
                    store(right, own, u - real(column))
                    store(down, own, v - real(row))
            for n in range(len(block)):
                at = targets[n]
                own = n * LANES
                share = load(falloff, own)
                weight = filled(255)
                if content == _MIXED:
                    (values, weights) = look_up(cells, index, own)
                    r = load(right, own)
                    d = load(down, own)
                    store(sums, 2 * at, load(sums, 2 * at) + share * per_level * _bilinear(values, r, d))
                    weight = _bilinear(weights, r, d)
                store(sums, 2 * at + LANES, load(sums, 2 * at + LANES) + share * (1 / 255) * weight)
                # Rounded up, so that any voxel with a value has some coverage.
                store(confidence, at, max(load(confidence, at), whole(load(sure, own) * weight + 0.9999)))
