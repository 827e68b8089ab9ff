"""A volume on the disk, kept current by writing only the pages that changed.

Page n has a slot at the same place in each of two files, its sides. A save writes each changed page to the side
that is not in use, and then a table says which side holds each page, and its checksum. So a save that is cut short
harms nothing, and the files never grow beyond twice the volume.
"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import numpy as np
from zlib_ng.zlib_ng import crc32

from sonostream.engine.arrays import Array
from sonostream.engine.volume.page_batch import PageBatch
from sonostream.stream.storage import disk

_SLOT = np.dtype([("key", "<i8"), ("beam", "<f4", 3), ("sums", "<f4", (64, 2, 8)), ("confidence", "u1", 512)])
_PAGES_PER_READ = 1024


class PageTable(msgspec.Struct, frozen=True):
    """Where a saved volume's pages are.

    name: the stem of its two files.
    sides: (pages,) uint8, the file that holds each.
    checksums: (pages,) uint32, the CRC-32 of each slot.
    """

    name: str
    sides: Array
    checksums: Array

    @classmethod
    def empty(cls) -> "PageTable":
        """The table of a volume that is not on the disk yet."""
        return cls(f"volume-{uuid.uuid4().hex[:12]}", np.empty(0, np.uint8), np.empty(0, np.uint32))

    def paths(self, folder: Path) -> list[Path]:
        return [folder / f"{self.name}.side{side}" for side in (0, 1)]


class PageWriter:
    """One save of one volume. Once it is finished, `table` replaces the one that it began from."""

    def __init__(self, folder: Path, saved: PageTable, page_count: int) -> None:
        added = page_count - len(saved.sides)
        self._free_sides = np.pad(1 - saved.sides, (0, added))
        self.table = PageTable(saved.name, np.pad(saved.sides, (0, added)), np.pad(saved.checksums, (0, added)))
        is_new = len(saved.sides) == 0  # Otherwise a missing file must be an error, not a fresh start.
        with ExitStack() as opening:
            self._files = [opening.enter_context(disk.open_for_writing(path, is_new)) for path in saved.paths(folder)]
            self._closing = opening.pop_all()

    def write(self, batch: PageBatch) -> None:
        """Writes pages whose numbers ascend."""
        slots = np.empty(len(batch.numbers), _SLOT)
        slots["key"] = batch.keys
        slots["beam"] = batch.beams
        slots["sums"] = batch.sums
        slots["confidence"] = batch.confidence
        rows = slots.view(np.uint8).reshape(len(slots), -1)
        sides = self._free_sides[batch.numbers]
        self.table.sides[batch.numbers] = sides
        self.table.checksums[batch.numbers] = [crc32(row) for row in rows]
        ends_a_run = (np.diff(batch.numbers) != 1) | (sides[1:] != sides[:-1])
        starts = [0, *(np.flatnonzero(ends_a_run) + 1).tolist()]
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
            file = self._files[sides[start]]
            file.seek(int(batch.numbers[start]) * _SLOT.itemsize)
            disk.write(file, rows[start:end].data)

    def finish(self) -> None:
        """Waits until the pages are on the disk."""
        for file in self._files:
            disk.sync(file)

    def close(self) -> None:
        self._closing.close()


class PageReader:
    """The pages of a saved volume. lost: after reading, how many did not match their checksum."""

    def __init__(self, folder: Path, table: PageTable) -> None:
        self.lost = 0
        self._paths = table.paths(folder)
        self._table = table

    def __iter__(self) -> Iterator[PageBatch]:
        for first in range(0, len(self._table.sides), _PAGES_PER_READ):
            sides = self._table.sides[first : first + _PAGES_PER_READ]
            slots = self._read(int(sides[0]), first, len(sides))
            elsewhere = sides != sides[0]
            if elsewhere.any():
                slots[elsewhere] = self._read(1 - int(sides[0]), first, len(sides))[elsewhere]
            checksums = [crc32(row) for row in slots.view(np.uint8).reshape(len(slots), -1)]
            whole = np.flatnonzero(self._table.checksums[first : first + len(sides)] == checksums)
            if len(whole) < len(slots):
                self.lost += len(slots) - len(whole)
                slots = slots[whole]
            if len(slots):
                yield PageBatch(first + whole, slots["key"].copy(), slots["beam"], slots["sums"], slots["confidence"])

    def _read(self, side: int, first: int, count: int) -> Array:
        """Slots that cannot be read are left as zeros, which fail their checksum."""
        slots = np.zeros(count, _SLOT)
        with suppress(OSError), self._paths[side].open("rb") as file:
            file.seek(first * _SLOT.itemsize)
            file.readinto(slots.view(np.uint8).data)
        return slots
