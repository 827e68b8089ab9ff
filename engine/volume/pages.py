"""Storage for the sparse volume.

A page holds one layer of one brick: for each voxel, the weighted sum of values, the sum of weights and the
highest confidence. All three are independent of the frames' order. Pages live in chunks that never move,
so growing costs no copy. Within a page, voxels come in cubes of 2 x 2 x 2, whose sums fill one cache line.
"""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.jit import kernel
from sonostream.engine.volume.dense import BRICK
from sonostream.engine.volume.key_index import KeyIndex
from sonostream.engine.volume.memory import reserved

GREY_LAYER = 255  # Lower layers are beam directions.
LAYER_BITS, AXIS_BITS = 8, 18
AXIS_OFFSET = 1 << (AXIS_BITS - 1)
MAX_BYTES = 4 << 30
_VOXELS = BRICK**3
_PAGE_BYTES = _VOXELS * (4 + 4 + 1)
CHUNK_PAGES = 8192
_PREPARED_PAGES = 512
CUBES = _VOXELS // 8
_IN_STORED_ORDER = np.arange(_VOXELS).reshape((BRICK // 2, 2) * 3).transpose(0, 2, 4, 1, 3, 5).ravel()
VOXEL_POSITIONS = np.array(np.unravel_index(_IN_STORED_ORDER, (BRICK,) * 3)[::-1], np.float64)
"""(3, voxels): the x, y and z of each voxel of a page."""
STORED_AT = np.argsort(_IN_STORED_ORDER)
"""Where in a page each voxel of a brick is."""


def brick_positions(keys: Array) -> Array:
    """(n, 3) x, y, z of page keys, which pack z, y, x and the layer into one integer."""
    shifts = LAYER_BITS + AXIS_BITS * np.arange(3)
    return (((keys[:, None] >> shifts) & ((1 << AXIS_BITS) - 1)) - AXIS_OFFSET).astype(np.int32)


class Chunk(NamedTuple):
    """sums: (pages, cubes, 2, 8) float32. confidence: (pages, voxels) uint8, where 255 is full."""

    sums: Array
    confidence: Array


class Pages:
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._most = max_bytes // _PAGE_BYTES
        self._pages, self._bricks = KeyIndex(self._most), KeyIndex(self._most)
        self._chunks: list[Chunk] = []
        self._prepared = 0
        self.keys = self._pages.keys
        self.brick = reserved((self._most,), np.int32)
        """Each page's brick, numbered in the order that bricks were first reached."""
        self.beam = reserved((self._most, 3), np.float32)
        """Each page's sum of beam directions."""
        self.brick_version = reserved((self._most,), np.int64)

        self._copy: weakref.ref[_Copy] | None = None

    def __len__(self) -> int:
        return self._pages.count

    @property
    def brick_count(self) -> int:
        return self._bricks.count

    @property
    def brick_keys(self) -> Array:
        return self._bricks.keys[: self.brick_count] << LAYER_BITS

    @property
    def size_bytes(self) -> int:
        return len(self) * _PAGE_BYTES

    def claim(self, keys: Array) -> Array:
        """The page number of each distinct key. New pages are all made, or none is."""
        numbers = self._pages.find(keys)
        if self._copy and (copy := self._copy()):
            copy.keep(numbers[(numbers >= 0) & (numbers < len(copy.owed))])
        (new,) = (numbers < 0).nonzero()
        if not len(new):
            return numbers
        first, end = len(self), len(self) + len(new)
        if end > self._most:
            limit = f"{self._most * _PAGE_BYTES / 2**30:.3g} GiB"
            raise UnusableFrameError(
                "volume_full", f"The volume has reached its {limit}. Save and reset it, or use larger voxels."
            )
        numbers[new] = self._pages.add(keys[new])
        self.brick[first:end] = self._bricks.add(self.keys[first:end] >> LAYER_BITS)
        self._grow(end)
        return numbers

    def prepare(self) -> None:
        """Has the system supply the next pages' memory, which can take milliseconds, before a frame needs it."""
        end = min(len(self) + _PREPARED_PAGES, self._most)
        self._grow(end)
        numbers, self._prepared = np.arange(max(len(self), self._prepared), end), end
        for chunk, _, places in self._by_chunk(numbers):
            chunk.sums[places, 0], chunk.confidence[places, 0] = 0, 0

    def _grow(self, end: int) -> None:
        while len(self._chunks) * CHUNK_PAGES < end:
            self._chunks.append(
                Chunk(
                    reserved((CHUNK_PAGES, CUBES, 2, 8), np.float32, True), reserved((CHUNK_PAGES, _VOXELS), np.uint8)
                )
            )

    def note(self, numbers: Array, beams: Array, version: int) -> None:
        """These pages have changed, and the last of them were seen along these beams."""
        _note(self.brick, self.brick_version, self.beam, numbers, beams, version)

    def chunks_of(self, numbers: Array) -> list[tuple[int, Chunk]]:
        """Each chunk that holds some of these pages, with its first page's number."""
        return [(n * CHUNK_PAGES, self._chunks[n]) for n in np.bincount(numbers // CHUNK_PAGES).nonzero()[0].tolist()]

    def _by_chunk(self, numbers: Array) -> Iterator[tuple[Chunk, Array, Array]]:
        """Each chunk that holds some of these pages, which of them it holds, and their places in it."""
        for first, chunk in self.chunks_of(numbers):
            held = np.flatnonzero((numbers >= first) & (numbers < first + CHUNK_PAGES))
            yield chunk, held, numbers[held] - first

    def copy_out(self, batch: int) -> Iterator[tuple[Array, ...]]:
        """The pages as they are at this call, in batches that may be taken while frames go on changing them."""
        copy = _Copy(self, batch)
        self._copy = weakref.ref(copy)  # A copy that is abandoned must not go on keeping pages.
        return iter(copy)

    def copy_in(self, batches: Iterable[tuple[Array, ...]]) -> None:
        """Fills empty pages from what `copy_out` gave."""
        keys, beams, versions = next(batches := iter(batches))
        self.claim(keys)
        self.beam[: len(beams)], self.brick_version[: len(versions)] = beams, versions
        for numbers, sums, confidence in batches:
            for chunk, held, places in self._by_chunk(numbers):
                chunk.sums[places], chunk.confidence[places] = sums[held], confidence[held]

    def gather(self, numbers: Array) -> tuple[Array, Array]:
        """Copies of these pages' sums, and of their confidence."""
        sums, confidence = (
            np.empty((len(numbers), CUBES, 2, 8), np.float32),
            np.empty((len(numbers), _VOXELS), np.uint8),
        )
        for chunk, held, places in self._by_chunk(numbers):
            sums[held], confidence[held] = chunk.sums[places], chunk.confidence[places]
        return sums, confidence


@kernel
def _note(bricks: Array, versions: Array, sums: Array, numbers: Array, beams: Array, version: int) -> None:
    for number in numbers:
        versions[bricks[number]] = version
    for n in range(len(beams)):
        for axis in range(3):
            sums[numbers[len(numbers) - len(beams) + n], axis] += beams[n, axis]


class _Copy:
    """Copy on write: a page that is about to change is copied out of turn."""

    def __init__(self, pages: Pages, batch: int) -> None:
        self.owed = np.ones(len(pages), bool)
        self._pages, self._batch = pages, batch
        index = pages.keys[: len(pages)], pages.beam[: len(pages)], pages.brick_version[: pages.brick_count]
        self._ready = deque([tuple(array.copy() for array in index)])

    def keep(self, numbers: Array) -> None:
        numbers = numbers[self.owed[numbers]]
        self.owed[numbers] = False
        for first in range(0, len(numbers), self._batch):
            some = numbers[first : first + self._batch]
            self._ready.append((some, *self._pages.gather(some)))

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        for first in range(0, len(self.owed) + 1, self._batch):
            self.keep(np.arange(first, min(first + self._batch, len(self.owed))))
            while self._ready:
                yield self._ready.popleft()
