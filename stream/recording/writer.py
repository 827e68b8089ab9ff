"""Writes a recording on a thread of its own, so that a slow disk never holds up a frame.

The file has no chunks and no index. Each record reaches the operating system whole before it counts as done, so
a killed server loses none, and a resumed one can carry on in the same file.
"""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from mcap import records as mcap
from mcap.data_stream import RecordBuilder
from mcap.writer import MCAP0_MAGIC

from sonostream.stream.protocol import Part
from sonostream.stream.recording.records import FORMAT, TOPIC, Record, pack

MAX_BACKLOG_BYTES = 256 << 20

log = logging.getLogger("sonostream")


class Recorder:
    """Only the server's thread calls it. problem: why recording has stopped, if it has.

    file: open, and either empty or cut back to its last whole record.
    """

    def __init__(self, path: Path, file: BinaryIO, about: dict[str, str]) -> None:
        self.path, self.problem = path, ""
        self._file, self._about = file, about
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], int] | None] = queue.SimpleQueue()
        self._submitted = self._done = self._submitted_bytes = self._done_bytes = 0
        self.size_bytes, self._closed_at = file.tell(), 0.0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        if not self.size_bytes:
            self.submit(self._begin)

    @property
    def backlog_bytes(self) -> int:
        return self._submitted_bytes - self._done_bytes

    def write(self, record: Record, data: Part = b"") -> int:
        now_ns = time.time_ns()
        return self.submit(lambda: self._put(mcap.Message(1, now_ns, pack(record, data), now_ns, 0)), len(data) + 1000)

    def submit(self, job: Callable[[], object], size_bytes: int = 0) -> int:
        """Runs a job after everything before it. Returns a ticket for `is_done`."""
        if self.backlog_bytes + size_bytes > MAX_BACKLOG_BYTES:
            self._fail("The disk is too slow to keep up")
        if not self.problem:
            self._submitted, self._submitted_bytes = self._submitted + 1, self._submitted_bytes + size_bytes
            self._jobs.put((job, size_bytes))
        return self._submitted

    def is_done(self, ticket: int) -> bool:
        return self._done >= ticket or bool(self.problem)

    def close(self) -> None:
        """Returns at once; `wait` returns when the file is complete."""
        self._closed_at = time.time()
        self._jobs.put(None)

    def wait(self) -> None:
        self._thread.join()

    def _begin(self) -> None:
        self._file.write(MCAP0_MAGIC)
        about = mcap.Metadata("sonostream", {"format": FORMAT, **self._about})
        self._put(mcap.Header("", "sonostream"), about, mcap.Channel(1, TOPIC, "msgpack", {}, 0))

    def _put(self, *records: mcap.McapRecord) -> None:
        builder = RecordBuilder()
        for record in records:
            record.write(builder)
        self._file.write(builder.end())
        self._file.flush()
        self.size_bytes = self._file.tell()

    def _run(self) -> None:
        try:
            while item := self._jobs.get():
                item[0]()
                self._done, self._done_bytes = self._done + 1, self._done_bytes + item[1]
            self._put(mcap.DataEnd(0), mcap.Footer(0, 0, 0))
            self._file.write(MCAP0_MAGIC)
            self._file.flush()
            os.fsync(self._file.fileno())
            # Resuming takes the newest file, so this one must not look newer than the next case's.
            os.utime(self.path, (self._closed_at - 1,) * 2)
        except OSError as error:
            self._fail(error.strerror or str(error))
        finally:
            with suppress(OSError):
                self._file.close()

    def _fail(self, cause: str) -> None:
        if not self.problem:
            self.problem = f"RECORDING HAS STOPPED. {cause}. Frames are still processed, but no longer saved."
            log.error("%s (%s)", self.problem, self.path)
