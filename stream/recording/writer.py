"""Writes a recording on a thread of its own, so that a slow disk never holds up a frame.

The file has no chunks and no index. Each record reaches the operating system whole before it counts as written, so
a killed server loses none, and a resumed one can carry on in the same file.
"""

import logging
import queue
import struct
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import zstandard
from mcap import records as mcap
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from sonostream.engine.state import pack_state
from sonostream.engine.volume.page_batch import PageBatch
from sonostream.stream.parts import Part
from sonostream.stream.recording.records import TOPIC, About, Record, pack
from sonostream.stream.storage import disk

MAX_BACKLOG_BYTES = 256 << 20
RECORD_HEADER = struct.Struct("<BQ")  # MCAP's opcode and length.
MESSAGE_HEADER = struct.Struct("<HIQQ")  # MCAP's channel, sequence, log time and publish time.
PADDING = 0x80  # A private opcode, which MCAP readers skip.
_CHANNEL = 1
_OVERHEAD_BYTES = 1000
_MOST_WAITING_TO_COMPRESS = 2  # With more images than this waiting, the frame rate does not allow it.

log = logging.getLogger("sonostream")


class _Pending(NamedTuple):
    """A record on its way to the file."""

    record: Record
    data: Part | PageBatch
    size_bytes: int


class Recorder:
    """One recording being made. Only the server's thread calls it.

    records: how many it has been given.
    problem: why it has stopped, if it has.
    lost: what it last had to leave out through a fault of ours, if anything.
    """

    def __init__(self, path: Path, records: int = 0, end: int = 0) -> None:
        """To carry on in a file, give its count of records, and where the last whole one ends."""
        self.path = path
        self.records = records
        self.size_bytes = end
        self.problem = ""
        self.lost = ""
        self._file = disk.open_for_writing(path)
        self._queue: queue.SimpleQueue[_Pending | Future[int | None] | None] = queue.SimpleQueue()
        self._written = records
        self._given_bytes = 0
        self._written_bytes = 0
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)

    @classmethod
    def begin(cls, path: Path, about: About) -> "Recorder":
        """A new recording. Raises OSError if not even its start can be written."""
        recorder = cls(path)
        metadata = {key: value for key, value in msgspec.structs.asdict(about).items() if value}
        start = _built(
            mcap.Header(profile="", library="sonostream"),
            mcap.Metadata(name="sonostream", metadata=metadata),
            mcap.Channel(id=_CHANNEL, topic=TOPIC, message_encoding="msgpack", metadata={}, schema_id=0),
        )
        try:
            recorder._start(MCAP0_MAGIC + start)
        except OSError:
            disk.remove(path)
            raise
        recorder.write(Record(about=about))
        return recorder

    @classmethod
    def carry_on(cls, path: Path, records: int, end: int) -> "Recorder":
        """Adds to a recording. What follows its last whole record, a footer or a torn write, stays as padding."""
        recorder = cls(path, records, end)
        rest_bytes = path.stat().st_size - end
        padding_bytes = max(rest_bytes - RECORD_HEADER.size, 0)
        recorder._start(RECORD_HEADER.pack(PADDING, padding_bytes) if rest_bytes else b"", skip_bytes=padding_bytes)
        return recorder

    @property
    def backlog_bytes(self) -> int:
        return self._given_bytes - self._written_bytes

    def write(self, record: Record, data: Part | PageBatch = b"") -> int:
        """Adds a record after all the others. Returns its number, for `is_written`."""
        size_bytes = _OVERHEAD_BYTES + (data.size_bytes if isinstance(data, PageBatch) else len(data))
        if self.backlog_bytes > MAX_BACKLOG_BYTES:
            self._fail("The disk is too slow to keep up")
        if not self.problem:
            self.records += 1
            self._given_bytes += size_bytes
            stamped = msgspec.structs.replace(record, number=self.records, at_s=time.time())
            self._queue.put(_Pending(stamped, data, size_bytes))
        return self.records

    def is_written(self, number: int) -> bool:
        """Whether this record is in the file, or never will be."""
        return self._written >= number or bool(self.problem)

    def mark(self) -> "Future[int | None]":
        """Gives the file's size once it holds every record so far, or None if it has stopped."""
        size: Future[int | None] = Future()
        self._queue.put(size)
        return size

    def close(self) -> None:
        """Returns at once. `wait` returns when the file is complete."""
        self._queue.put(None)

    def wait(self) -> None:
        self._thread.join()

    def _start(self, content: bytes, skip_bytes: int = 0) -> None:
        try:
            self._file.seek(self.size_bytes)
            disk.write(self._file, content)
        except OSError:
            self._file.close()
            raise
        self.size_bytes = self._file.seek(skip_bytes, 1)
        self._thread.start()

    def _run(self) -> None:
        while (item := self._queue.get()) is not None:
            if isinstance(item, Future):
                item.set_result(None if self.problem else self.size_bytes)
                continue
            try:
                if not self.problem:
                    self._put(item)
            except OSError as error:
                self._fail(disk.cause(error))
            except Exception as error:  # A fault of ours costs one record, and the next is tried.
                self.lost = f"Record {item.record.number} is missing from the recording. {disk.cause(error)}."
                log.exception("%s", self.lost)
            self._written = item.record.number
            self._written_bytes += item.size_bytes
        self._finish()

    def _put(self, pending: _Pending) -> None:
        record = pending.record
        data = pack_state(pending.data) if isinstance(pending.data, PageBatch) else pending.data
        keeping_up = self.backlog_bytes <= (_MOST_WAITING_TO_COMPRESS + 1) * pending.size_bytes
        if record.pages or (len(data) and keeping_up):
            data = self._compressor.compress(data)
            record = msgspec.structs.replace(record, zstd=True)
        time_ns = int(record.at_s * 1e9)
        pieces = [MESSAGE_HEADER.pack(_CHANNEL, record.number & 0xFFFFFFFF, time_ns, time_ns), *pack(record, data)]
        content = b"".join([RECORD_HEADER.pack(Opcode.MESSAGE, sum(map(len, pieces))), *pieces])
        self._file.seek(self.size_bytes)
        disk.write(self._file, content)
        if record.is_vital:
            disk.write(self._file, content)
        self.size_bytes = self._file.tell()

    def _finish(self) -> None:
        try:
            if not self.problem:
                self._file.seek(self.size_bytes)
                disk.write(self._file, _built(mcap.DataEnd(0), mcap.Footer(0, 0, 0)) + MCAP0_MAGIC)
                disk.sync(self._file)
        except OSError as error:
            self._fail(disk.cause(error))
        with suppress(OSError):
            self._file.close()

    def _fail(self, cause: str) -> None:
        if not self.problem:
            self.problem = f"RECORDING HAS STOPPED. {cause}. Frames are still processed, but no longer recorded."
            log.error("%s (%s)", self.problem, self.path)


def _built(*records: mcap.McapRecord) -> bytes:
    builder = RecordBuilder()
    for record in records:
        record.write(builder)
    return bytes(builder.end())
