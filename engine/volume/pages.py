"""Storage for the sparse volume.

A page holds one layer of one brick: for each voxel, the weighted sum of values, the sum of weights and the
highest confidence. All three are independent of the frames' order. Pages live in chunks that never move,
so growing costs no copy. Within a page, voxels come in cubes of 2 x 2 x 2, whose sums fill one cache line.

Stored cases and recordings hold pages as they are, so a change to their layout needs a migration.
"""

import weakref
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.jit import kernel
from sonostream.engine.volume.dense import BRICK
from sonostream.engine.volume.key_index import KeyIndex
from sonostream.engine.volume.memory import reserved
from sonostream.engine.volume.page_batch import PageBatch

GREY_LAYER = 255  # Lower layers are beam directions.
LAYER_BITS = 8
AXIS_BITS = 18
AXIS_OFFSET = 1 << (AXIS_BITS - 1)
MAX_BYTES = 4 << 30
CHUNK_PAGES = 8192
_VOXELS = BRICK**3
CUBES = _VOXELS // 8
_PAGE_BYTES = _VOXELS * (4 + 4 + 1)
_PREPARED_PAGES = 512
_BATCH_PAGES = 128  # Copying this many takes about a tenth of a millisecond.
_IN_STORED_ORDER = np.arange(_VOXELS).reshape((BRICK // 2, 2) * 3).transpose(0, 2, 4, 1, 3, 5).ravel()
VOXEL_POSITIONS = np.array(np.unravel_index(_IN_STORED_ORDER, (BRICK,) * 3)[::-1], np.float64)
"""(3, voxels): the x, y and z of each voxel of a page."""
STORED_AT = np.argsort(_IN_STORED_ORDER)
"""Where in a page each voxel of a brick is."""


def brick_positions(keys: Array) -> Array:
    """The (n, 3) x, y and z of page keys, which pack z, y, x and the layer into one integer."""
    shifts = LAYER_BITS + AXIS_BITS * np.arange(3)
    return (((keys[:, None] >> shifts) & ((1 << AXIS_BITS) - 1)) - AXIS_OFFSET).astype(np.int32)


class Chunk(NamedTuple):
    """The memory of `CHUNK_PAGES` pages.

    sums: (pages, cubes, 2, 8) float32.
    confidence: (pages, voxels) uint8, where 255 is full.
    """

    sums: Array
    confidence: Array


class Pages:
    """Every page of one volume, numbered in the order that they were made."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._capacity = max_bytes // _PAGE_BYTES
        self._pages = KeyIndex(self._capacity)
        self._bricks = KeyIndex(self._capacity)
        self._chunks: list[Chunk] = []
        self._prepared = 0
        self._copies: weakref.WeakSet[PageCopy] = weakref.WeakSet()  # An abandoned copy must cost nothing.
        self.keys = self._pages.keys
        self.brick = reserved((self._capacity,), np.int32)
        """Each page's brick, numbered in the order that bricks were first reached."""
        self.beam = reserved((self._capacity, 3), np.float32)
        """Each page's sum of beam directions."""
        self.page_version = reserved((self._capacity,), np.int64)
        self.brick_version = reserved((self._capacity,), np.int64)

    def __len__(self) -> int:
        return self._pages.count

    @property
    def brick_count(self) -> int:
        return self._bricks.count

    @property
    def size_bytes(self) -> int:
        return len(self) * _PAGE_BYTES

    @property
    def room(self) -> int:
        """How many more pages may be made."""
        return self._capacity - max(len(self), self.brick_count)

    def positions_of(self, bricks: Array) -> Array:
        """The (n, 3) x, y and z of bricks, given by their numbers."""
        return brick_positions(self._bricks.keys[bricks] << LAYER_BITS)

    def claim(self, keys: Array) -> Array:
        """The number of each distinct key's page, which the caller may then change. All are made, or none is."""
        numbers = self._pages.find(keys)
        if self._copies:
            for copy in self._copies:
                copy.keep(numbers)
        (new,) = (numbers < 0).nonzero()
        if not len(new):
            return numbers
        self._require_room(len(new))
        first = len(self)
        end = first + len(new)
        numbers[new] = self._pages.add(keys[new])
        self.brick[first:end] = self._bricks.add(self.keys[first:end] >> LAYER_BITS)
        self._grow(end)
        return numbers

    def reach(self, keys: Array, version: int) -> None:
        """Makes the bricks of these pages part of the volume, but not the pages."""
        self._require_room(len(keys))
        self.brick_version[self._bricks.add(keys >> LAYER_BITS)] = version

    def prepare(self) -> None:
        """Has the system supply the next pages' memory, which can take milliseconds, before a frame needs it."""
        if not len(self):
            return
        end = min(len(self) + _PREPARED_PAGES, self._capacity)
        self._grow(end)
        numbers = np.arange(max(len(self), self._prepared), end)
        self._prepared = end
        for chunk, _, places in self._by_chunk(numbers):
            chunk.sums[places, 0] = 0
            chunk.confidence[places, 0] = 0

    def note(self, numbers: Array, beams: Array, version: int) -> None:
        """Notes that these pages have changed, and that the last of them were seen along these beams."""
        _note(self.brick, self.page_version, self.brick_version, self.beam, numbers, beams, version)

    def chunks_of(self, numbers: Array) -> list[tuple[int, Chunk]]:
        """Each chunk that holds some of these pages, with its first page's number."""
        used = np.bincount(numbers // CHUNK_PAGES).nonzero()[0]
        return [(index * CHUNK_PAGES, self._chunks[index]) for index in used.tolist()]

    def gather(self, numbers: Array) -> tuple[Array, Array]:
        """Copies of these pages' sums, and of their confidence."""
        pieces = list(self._by_chunk(numbers))
        if len(pieces) == 1:
            chunk, _, places = pieces[0]
            return chunk.sums[places], chunk.confidence[places]
        sums = np.empty((len(numbers), CUBES, 2, 8), np.float32)
        confidence = np.empty((len(numbers), _VOXELS), np.uint8)
        for chunk, held, places in pieces:
            sums[held] = chunk.sums[places]
            confidence[held] = chunk.confidence[places]
        return sums, confidence

    def copy_out(self, since: int) -> "PageCopy":
        """The pages that changed after this version, as they are at this call."""
        copy = PageCopy(self, self.page_version[: len(self)] > since)
        self._copies.add(copy)
        return copy

    def copy_in(self, batch: PageBatch, version: int) -> None:
        """Makes or overwrites the batch's pages."""
        numbers = self.claim(batch.keys)
        self.beam[numbers] = batch.beams
        self.page_version[numbers] = version
        self.brick_version[self.brick[numbers]] = version
        for chunk, held, places in self._by_chunk(numbers):
            chunk.sums[places] = batch.sums[held]
            chunk.confidence[places] = batch.confidence[held]

    def _require_room(self, count: int) -> None:
        if count > self.room:
            limit = f"{self._capacity * _PAGE_BYTES / 2**30:.3g} GiB"
            raise UnusableFrameError(
                "volume_full", f"The volume has reached its {limit}. Save and reset it, or use larger voxels."
            )

    def _grow(self, end: int) -> None:
        while len(self._chunks) * CHUNK_PAGES < end:
            sums = reserved((CHUNK_PAGES, CUBES, 2, 8), np.float32, dense=True)
            confidence = reserved((CHUNK_PAGES, _VOXELS), np.uint8)
            self._chunks.append(Chunk(sums, confidence))

    def _by_chunk(self, numbers: Array) -> Iterator[tuple[Chunk, Array, Array]]:
        """Each chunk that holds some of these pages, which of them it holds, and their places in it."""
        for first, chunk in self.chunks_of(numbers):
            held = np.flatnonzero((numbers >= first) & (numbers < first + CHUNK_PAGES))
            yield chunk, held, numbers[held] - first


class PageCopy:
    """Pages as they were at one moment, to be taken a batch at a time while frames go on changing them.

    It copies on write: a page that is about to change is copied out of turn.
    """

    def __init__(self, pages: Pages, wanted: Array) -> None:
        self._pages = pages
        self._owed = wanted
        self._remaining = np.flatnonzero(wanted)
        self._ready: deque[PageBatch] = deque()

    def take(self) -> PageBatch | None:
        """The next batch, or None once every page has been given."""
        while not self._ready and len(self._remaining):
            self.keep(self._remaining[:_BATCH_PAGES])
            self._remaining = self._remaining[_BATCH_PAGES:]
        if self._ready:
            return self._ready.popleft()
        return None

    def keep(self, numbers: Array) -> None:
        """Copies those of these pages that it still owes."""
        numbers = numbers[(numbers >= 0) & (numbers < len(self._owed))]
        numbers = np.sort(numbers[self._owed[numbers]])
        self._owed[numbers] = False
        pages = self._pages
        for first in range(0, len(numbers), _BATCH_PAGES):
            some = numbers[first : first + _BATCH_PAGES]
            sums, confidence = pages.gather(some)
            self._ready.append(PageBatch(some, pages.keys[some], pages.beam[some], sums, confidence))


@kernel
def _note(
    bricks: Array, page_versions: Array, brick_versions: Array, sums: Array, numbers: Array, beams: Array, version: int
) -> None:
    for number in numbers:
        page_versions[number] = version
        brick_versions[bricks[number]] = version
    first = len(numbers) - len(beams)
    for n in range(len(beams)):
        for axis in range(3):
            sums[numbers[first + n], axis] += beams[n, axis]
