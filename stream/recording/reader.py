"""Reads a recording one record at a time, whether or not it was closed, and reads on past damage."""

import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
import zstandard
from mcap import records as mcap
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.stream_reader import breakup_chunk
from mcap.writer import MCAP0_MAGIC

from sonostream.engine.errors import SonostreamError
from sonostream.engine.state import unpack_state
from sonostream.engine.volume.page_batch import PageBatch
from sonostream.stream.protocol import MAX_PART_BYTES
from sonostream.stream.recording.records import CHECKSUM_KEY, FORMAT, FORMAT_1_KEY, About, Record, unpack
from sonostream.stream.recording.writer import MESSAGE_HEADER, PADDING, RECORD_HEADER

_MAX_RECORD_BYTES = MAX_PART_BYTES + (2 << 20)
_FIRST_KEY = re.compile(re.escape(CHECKSUM_KEY) + b"|" + re.escape(FORMAT_1_KEY))
_FIRST_KEY_AT = MESSAGE_HEADER.size + 1
_SEARCH_BYTES = 1 << 20
_DAMAGED_START_BYTES = 16 << 20  # A file with no record this far in is taken for something else.
_MOST_FALSE_STARTS = 10_000
_MOST_NAMED_PLACES = 5
_UNREADABLE = (ValueError, OverflowError, RuntimeError, struct.error, McapError, zstandard.ZstdError)


class _CutOffError(ValueError):
    """A record reaches beyond the end of the file."""


class Recording:
    """A recording that `sonostream serve` made, of any format so far.

    about: which case it is of.
    After reading: `damaged_at` has the offset of each damaged place, `missing` counts the records that are known to
    be lost, `cut_off` says whether the file was never closed, and the last whole record has `last_number` and ends at
    `end`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged_at: list[int] = []
        self.missing = 0
        self.cut_off = False
        self.end = 0
        self.last_number = 0
        self._metadata: dict[str, str] | None = None
        with path.open("rb") as file:
            is_mcap = file.read(len(MCAP0_MAGIC)) == MCAP0_MAGIC or _FIRST_KEY.search(file.read(_DAMAGED_START_BYTES))
        first = next(self.records(), None) if is_mcap else None
        if first is None and self._metadata is None:
            raise SonostreamError(f"{path} is not a recording made by `sonostream serve`.")
        self.about = first.about if first and first.about else msgspec.convert(self._metadata or {}, About)
        if self.about.format not in ("1", FORMAT):
            raise SonostreamError(f"{path} has recording format {self.about.format}. Upgrade Sonostream to read it.")

    @property
    def damage(self) -> str:
        """After reading: a sentence that names the damage, or "" if there was none."""
        if not (self.damaged_at or self.missing):
            return ""
        text = f"{self.path} is damaged"
        if self.damaged_at:
            text += " at byte " + " and ".join(f"{at:,}" for at in self.damaged_at[:_MOST_NAMED_PLACES])
        if len(self.damaged_at) > _MOST_NAMED_PLACES:
            text += f", and in {len(self.damaged_at) - _MOST_NAMED_PLACES} more places"
        if self.missing:
            text += f". Records lost: {self.missing}"
        return f"{text}. Everything else in it is used."

    def records(self, offset: int = 0, after_number: int = 0) -> Iterator[Record]:
        """Every whole record once, in order. To start later, give a record's offset and the number before it."""
        self.damaged_at = []
        self.missing = 0
        self.end = offset
        self.last_number = after_number
        with self.path.open("rb") as file:
            for record in self._walk(file, offset or len(MCAP0_MAGIC)):
                if record.number:
                    if record.number <= self.last_number:
                        continue
                    self.missing += record.number - self.last_number - 1
                    self.last_number = record.number
                yield record

    def pages(self, probe: str, count: int) -> Iterator[PageBatch]:
        """The pages of a probe's volume as they were when the recording began. Frames lie between them in the file."""
        records = Recording(self.path).records()
        while count > 0 and (record := next(records, None)):
            if record.pages and record.probe == probe:
                count -= record.pages
                yield unpack_state(record.content(), PageBatch)

    def _walk(self, file: BinaryIO, at: int) -> Iterator[Record]:
        size = file.seek(0, io.SEEK_END)
        file.seek(max(size - len(MCAP0_MAGIC), 0))
        self.cut_off = file.read() != MCAP0_MAGIC
        trusted_at = at  # Only a record that was read whole vouches for its length.
        while at < size:
            try:
                records, next_at = self._read_at(file, at, size)
            except _UNREADABLE as error:
                found_at = self._next_record(file, trusted_at + 1, size)
                if found_at is not None or not (self.cut_off and isinstance(error, _CutOffError)):
                    self.damaged_at.append(trusted_at)
                if found_at is None:
                    return
                at = trusted_at = found_at
                continue
            at = next_at
            if records:
                self.end = trusted_at = at
                yield from records

    def _read_at(self, file: BinaryIO, at: int, size: int) -> tuple[list[Record], int]:
        """The records in the MCAP record at this offset, and where the next begins."""
        file.seek(at)
        if at + RECORD_HEADER.size > size:
            raise _CutOffError
        opcode, length = RECORD_HEADER.unpack(file.read(RECORD_HEADER.size))
        end = at + RECORD_HEADER.size + length
        if end > size:
            raise _CutOffError
        if opcode == PADDING:
            return [], end
        if opcode == Opcode.DATA_END and length == 4:
            return [], size
        if length > _MAX_RECORD_BYTES:
            raise ValueError("The record is too long.")
        body = file.read(length)
        if opcode == Opcode.MESSAGE or _FIRST_KEY.match(body, _FIRST_KEY_AT):  # Its opcode may be what is damaged.
            _, _, time_ns, _ = MESSAGE_HEADER.unpack_from(body)
            return [_timed(unpack(memoryview(body)[MESSAGE_HEADER.size :]), time_ns)], end
        if opcode == Opcode.CHUNK:
            return _chunk_records(body), end
        if opcode == Opcode.METADATA:
            metadata = mcap.Metadata.read(ReadDataStream(io.BytesIO(body)))
            if metadata.name == "sonostream":
                self._metadata = metadata.metadata
        elif not Opcode.HEADER <= opcode <= Opcode.DATA_END:
            raise ValueError("There is no such opcode.")
        return [], end

    def _next_record(self, file: BinaryIO, at: int, size: int) -> int | None:
        """The offset of the first whole record from here on."""
        key_offset = RECORD_HEADER.size + _FIRST_KEY_AT
        false_starts = 0
        for start in range(at, size, _SEARCH_BYTES):
            file.seek(start)
            window = file.read(_SEARCH_BYTES + key_offset + len(CHECKSUM_KEY))
            for found in _FIRST_KEY.finditer(window, key_offset):
                candidate = found.start() - key_offset
                if window[candidate] != Opcode.MESSAGE:
                    continue
                try:
                    self._read_at(file, start + candidate, size)
                except _UNREADABLE:
                    false_starts += 1
                    if false_starts > _MOST_FALSE_STARTS:
                        return None
                else:
                    return start + candidate
        return None


def _chunk_records(body: bytes) -> list[Record]:
    """Other MCAP tools write a recording's records in chunks."""
    chunk = mcap.Chunk.read(ReadDataStream(io.BytesIO(body)))
    if chunk.uncompressed_size > 2 * _MAX_RECORD_BYTES:
        raise ValueError("The chunk is too large.")
    messages = [message for message in breakup_chunk(chunk, validate_crc=True) if isinstance(message, mcap.Message)]
    return [_timed(unpack(message.data), message.log_time) for message in messages]


def _timed(record: Record, time_ns: int) -> Record:
    """In format 1, only MCAP's own header has the time."""
    if record.at_s:
        return record
    return msgspec.structs.replace(record, at_s=time_ns / 1e9)
