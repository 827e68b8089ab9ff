"""A case's recording, from the server's side: starting, stopping, and the earlier work that it begins with."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Command, Configure, Drop, Pose
from sonostream.engine.state import unpack_state
from sonostream.engine.volume.pages import PageCopy
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.stream import protocol
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.sessions import Queued
from sonostream.stream.formats.files.private import free_path
from sonostream.stream.parts import Part
from sonostream.stream.recording.reader import Recording
from sonostream.stream.recording.records import FORMAT, About, Record, ScanStored
from sonostream.stream.recording.writer import Recorder
from sonostream.stream.storage import disk
from sonostream.stream.storage.saved_case import RecordingPlace
from sonostream.stream.storage.state import CaseInfo

_COPY_BACKLOG_BYTES = 8 << 20
_WAITING_S = 0.002
_REMINDER_EVERY = 16

ScanFile = Future[Sequence[Part]]
"""Gives the blocks of a 3-D scan's file, once it has been read."""

log = logging.getLogger("sonostream")


class CaseRecorder:
    """The recordings in one case's folder. current: the one being made, or that has failed."""

    def __init__(self, folder: Path) -> None:
        self.current: Recorder | None = None
        self._folder = folder
        self._earlier_pages: dict[str, PageCopy] = {}
        self._earlier_scans: Iterator[ScanFile] = iter(())
        self._next_scan: ScanFile | None = None
        self._closing: list[Recorder] = []

    @property
    def is_on(self) -> bool:
        return self.current is not None and not self.current.problem

    def start(self, info: CaseInfo) -> None:
        """Begins a new file."""
        self.stop()
        path = free_path(self._folder, self._folder.name, ".mcap")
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

    def stop(self) -> None:
        if self.current:
            self.current.close()
            self._closing.append(self.current)
        self.current = None
        self._forget_earlier_work()

    def write(self, record: Record, data: Part = b"") -> tuple[Recorder, int] | None:
        """Records something, if it is on. Returns what to ask whether that has reached the file."""
        if self.current is None or self.current.problem:
            return None
        return self.current, self.current.write(record, data)

    def copy_earlier_work(self, volumes: Mapping[str, SparseVolume], scans: Iterator[ScanFile]) -> None:
        """Has `step` record these volumes as they are now, and these scans."""
        self._earlier_pages = {probe: volume.copy_out() for probe, volume in volumes.items() if volume.page_count}
        self._earlier_scans = scans
        self._next_scan = next(scans, None)

    @property
    def is_copying(self) -> bool:
        return bool(self._earlier_pages or self._next_scan) and self.is_on

    def step(self) -> float | None:
        """Copies a little. Returns how soon it wants to be called again, or None while it is idle."""
        if self.current is None or not self.is_copying:
            self._forget_earlier_work()
            return None
        if self.current.backlog_bytes > _COPY_BACKLOG_BYTES:
            return _WAITING_S
        if self._earlier_pages:
            self._copy_pages(self.current)
            return 0.0
        if self._next_scan and self._next_scan.done():
            if not self._next_scan.exception():  # One that is damaged has been named already.
                header, voxels = self._next_scan.result()
                self.current.write(Record(scan=unpack_state(header, ScanStored)), voxels)
            self._next_scan = next(self._earlier_scans, None)
        return _WAITING_S

    def place(self) -> "Future[RecordingPlace | None]":
        """Gives the recording's place at this moment, once the file has reached it."""
        place: Future[RecordingPlace | None] = Future()
        if self.current is None or self.current.problem:
            place.set_result(None)
            return place
        file = self.current.path.name
        records = self.current.records
        stands_alone = not self.is_copying

        def reached(size: "Future[int | None]") -> None:
            offset = size.result()
            place.set_result(None if offset is None else RecordingPlace(file, offset, records, stands_alone))

        self.current.mark().add_done_callback(reached)
        return place

    def close(self) -> None:
        """Returns when every file is complete."""
        self.stop()
        for recorder in self._closing:
            recorder.wait()

    def _copy_pages(self, recorder: Recorder) -> None:
        probe, copy = next(iter(self._earlier_pages.items()))
        if batch := copy.take():
            recorder.write(Record(probe=probe, pages=len(batch.keys)), batch)
        else:
            del self._earlier_pages[probe]

    def _forget_earlier_work(self) -> None:
        self._earlier_pages = {}
        self._next_scan = None


def record_of(probe: ProbeQueue, queued: Queued, scan: ScanStored | None) -> Record:
    """The record of an event that a probe has just taken in."""
    fields: dict[str, Any] = {"probe": probe.name, "scan": scan}
    if queued.session and queued.message:
        session = queued.session
        fields |= {"sender": session.sender, "owner": session.owner}
        fields |= {"seq": queued.message.seq, "settled": session.consumed_seq}
        if queued.message.seq % _REMINDER_EVERY == 0:
            fields["reminder"] = probe.config
    if isinstance(queued.message, protocol.FrameHeader) and len(queued.data):
        fields["frame"] = queued.message
    match queued.event:
        case Pose():
            fields["pose"] = queued.message
        case Drop(reason, message):
            fields["drop"] = (reason, message)
        case Configure(config):
            fields["config"] = config
        case Command(action):
            fields |= {"action": action, "keep_from": queued.keep_from}
            if queued.keep_from is not None:
                fields["kept_frames"] = len(probe.surfaces)
    return Record(**fields)
