"""A case's recording, from the server's side: starting, stopping, and the earlier work that it begins with."""

import itertools
import logging
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.pages import PageCopy
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.stream.protocol import Part
from sonostream.stream.recording.reader import Recording
from sonostream.stream.recording.records import FORMAT, About, Record
from sonostream.stream.recording.writer import Recorder
from sonostream.stream.storage import disk
from sonostream.stream.storage.saved_case import RecordingPlace
from sonostream.stream.storage.state import CaseInfo

_COPY_BACKLOG_BYTES = 8 << 20

log = logging.getLogger("sonostream")


class CaseRecorder:
    """The recordings in one case's folder. current: the one being made, or that has failed."""

    def __init__(self, folder: Path) -> None:
        self.current: Recorder | None = None
        self._folder = folder
        self._earlier_pages: dict[str, PageCopy] = {}
        self._closing: list[Recorder] = []
        self._checker = ThreadPoolExecutor(1, thread_name_prefix="check")
        self._closed = False

    @property
    def is_on(self) -> bool:
        return self.current is not None and not self.current.problem

    def start(self, info: CaseInfo) -> None:
        """Begins a new file."""
        self.stop()
        stems = itertools.chain([self._folder.name], (f"{self._folder.name}-{n}" for n in itertools.count(2)))
        path = next(path for path in (self._folder / f"{stem}.mcap" for stem in stems) if not path.exists())
        about = About(FORMAT, name=info.name, id=info.id, model=info.model, model_digest=info.model_digest)
        try:
            self.current = Recorder.begin(path, about)
        except OSError as error:
            raise SonostreamError(f"Cannot record in {self._folder}: {disk.cause(error)}.") from error
        log.info("Recording to %s.", path.absolute())

    def carry_on(self, recording: Recording) -> None:
        """Goes on in the file of an earlier run, which has just been read to its end."""
        self.current = Recorder.carry_on(recording.path, recording.last_number, recording.end)
        log.info("Recording to %s.", recording.path.absolute())

    def check(self, path: Path, records: int) -> "Future[str]":
        """Reads this many of a recording's records in the background, since that can take minutes. Gives the damage."""

        def read() -> str:
            try:
                recording = Recording(path)
                for record in recording.records():
                    if self._closed or record.number >= records:
                        break
            except (SonostreamError, OSError) as error:
                return f"The recording {path} cannot be read: {disk.cause(error)}."
            return recording.damage

        return self._checker.submit(read)

    def stop(self) -> None:
        if self.current:
            self.current.close()
            self._closing.append(self.current)
        self.current = None
        self._earlier_pages = {}

    def write(self, record: Record, data: Part = b"") -> tuple[Recorder, int] | None:
        """Records something, if it is on. Returns what to ask whether that has reached the file."""
        if self.current is None or self.current.problem:
            return None
        return self.current, self.current.write(record, data)

    def copy_volumes(self, volumes: Mapping[str, SparseVolume]) -> None:
        """Has `step` record these volumes as they are now."""
        self._earlier_pages = {probe: volume.copy_out() for probe, volume in volumes.items() if volume.page_count}

    @property
    def is_copying(self) -> bool:
        return bool(self._earlier_pages) and self.is_on

    def step(self) -> float | None:
        """Copies a few pages. Returns how soon it wants to be called again, or None while it is idle."""
        if self.current is None or not self.is_copying:
            self._earlier_pages = {}
            return None
        if self.current.backlog_bytes > _COPY_BACKLOG_BYTES:
            return 0.002
        probe, copy = next(iter(self._earlier_pages.items()))
        if batch := copy.take():
            self.current.write(Record(probe=probe, pages=len(batch.keys)), batch)
        else:
            del self._earlier_pages[probe]
        return 0.0

    def place(self) -> "Future[RecordingPlace | None]":
        """Gives the recording's place at this moment, once the file has reached it."""
        place: Future[RecordingPlace | None] = Future()
        if self.current is None or self.current.problem:
            place.set_result(None)
            return place
        file = self.current.path.name
        records = self.current.records
        stands_alone = not self._earlier_pages

        def reached(size: "Future[int | None]") -> None:
            offset = size.result()
            place.set_result(None if offset is None else RecordingPlace(file, offset, records, stands_alone))

        self.current.mark().add_done_callback(reached)
        return place

    def close(self) -> None:
        """Returns when every file is complete."""
        self.stop()
        self._closed = True
        self._checker.shutdown()
        for recorder in self._closing:
            recorder.wait()
