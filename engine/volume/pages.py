"""Storage for the sparse volume.

A page holds one layer of one brick: for each voxel, the weighted sum of values, the sum of weights and the
highest confidence. All three are independent of the frames' order. Pages live in chunks that never move,
so growing costs no copy.
"""

from collections.abc import Iterator

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.volume.dense import BRICK

GREY_LAYER = 255  # Lower layers are beam directions.
LAYER_BITS, AXIS_BITS = 8, 18
AXIS_OFFSET = 1 << (AXIS_BITS - 1)
MAX_BYTES = 4 << 30
_PAGE_SHAPE = (BRICK**3, 3)
_PAGE_BYTES = BRICK**3 * 3 * 4
_CHUNK_PAGES = 4096


def brick_positions(keys: Array) -> Array:
    """(n, 3) x, y, z of page keys, which pack z, y, x and the layer into one integer."""
    shifts = LAYER_BITS + AXIS_BITS * np.arange(3)
    return (((keys[:, None] >> shifts) & ((1 << AXIS_BITS) - 1)) - AXIS_OFFSET).astype(np.int32)


class Pages:
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._most = max_bytes // _PAGE_BYTES
        self._numbers: dict[int, int] = {}
        self._bricks: dict[int, int] = {}
        self._chunks: list[Array] = []
        self.keys = np.zeros(self._most, np.int64)
        self.brick = np.zeros(self._most, np.int32)
        """Each page's brick, numbered in the order that bricks were first reached."""
        self.beam = np.zeros((self._most, 3), np.float32)
        """Each page's sum of beam directions."""
        self.brick_version = np.zeros(self._most, np.int64)

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def brick_count(self) -> int:
        return len(self._bricks)

    @property
    def size_bytes(self) -> int:
        return len(self) * _PAGE_BYTES

    def claim(self, keys: Array) -> Array:
        """The page number of each distinct key. New pages are all made, or none is."""
        listed, known = keys.tolist(), self._numbers
        numbers = np.array([known.get(key, -1) for key in listed], np.int64)
        new = np.flatnonzero(numbers < 0)
        if not len(new):
            return numbers
        first, end = len(self), len(self) + len(new)
        if end > self._most:
            limit = f"{self._most * _PAGE_BYTES / 2**30:.3g} GiB"
            raise UnusableFrameError(
                "volume_full", f"The volume has reached its {limit}. Save and reset it, or use larger voxels."
            )
        numbers[new] = np.arange(first, end)
        self.keys[first:end] = keys[new]
        known.update(zip(keys[new].tolist(), range(first, end), strict=True))
        bricks = self._bricks
        self.brick[first:end] = [bricks.setdefault(key, len(bricks)) for key in (keys[new] >> LAYER_BITS).tolist()]
        while len(self._chunks) * _CHUNK_PAGES < end:
            self._chunks.append(np.zeros((_CHUNK_PAGES, *_PAGE_SHAPE), np.float32))
        return numbers

    def by_chunk(self, numbers: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Each chunk that holds some of these pages, which of them it holds, and their places in it."""
        chunks, places = np.divmod(numbers, _CHUNK_PAGES)
        for chunk in np.flatnonzero(np.bincount(chunks)):
            held = np.flatnonzero(chunks == chunk)
            yield self._chunks[chunk], held, places[held]

    def gather(self, numbers: Array) -> Array:
        copies = np.empty((len(numbers), *_PAGE_SHAPE), np.float32)
        for chunk, held, places in self.by_chunk(numbers):
            copies[held] = chunk[places]
        return copies
