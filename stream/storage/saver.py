"""Saves a case again and again, without ever holding up a frame.

The server's thread takes the state at one moment, and then hands over the changed pages a batch at a time. The
saver's own thread does all the writing. Only one save runs at once, and the two threads share nothing but its queue.
"""

import errno
import logging
import queue
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from sonostream.engine.state import pack_state
from sonostream.engine.volume.page_batch import PageBatch
from sonostream.engine.volume.pages import PageCopy
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.stream.parts import Part
from sonostream.stream.storage import disk
from sonostream.stream.storage.page_files import PageTable, PageWriter
from sonostream.stream.storage.saved_case import STATE_FILES, LatestSave, RecordingPlace, SavedCase
from sonostream.stream.storage.state import CaseState

INTERVAL_S = 1.0
_SLOW_S = 5.0
_MOST_QUEUED_BATCHES = 32

log = logging.getLogger("sonostream")

AfterSave = Callable[[str], None]
"""Is told why a save failed, or "" if it did not."""


class Moment(NamedTuple):
    """A case at one moment.

    volumes: by probe.
    recording: gives the recording's place, once the file has reached this moment.
    after: is called when the save is over.
    """

    state: CaseState
    volumes: Mapping[str, SparseVolume]
    recording: "Future[RecordingPlace | None]"
    after: AfterSave


class _Signal(Enum):
    """What the queue holds besides pages."""

    VOLUME_DONE = auto()
    ABANDONED = auto()


class _OnDisk(NamedTuple):
    """A volume, its table, and the version of it that the table holds."""

    volume: SparseVolume
    table: PageTable
    version: int


@dataclass
class _Save:
    """A save in progress. targets: the volumes as they will be on the disk, but with their old tables."""

    moment: Moment
    targets: dict[str, _OnDisk]
    copies: dict[str, PageCopy]
    attachments: dict[str, Sequence[Part]]
    waiting: list[AfterSave]
    changed_at: float
    batches: "queue.SimpleQueue[PageBatch | _Signal]" = field(default_factory=queue.SimpleQueue)
    written: "Future[dict[str, PageTable]]" = field(default_factory=Future)


class Saver:
    """Keeps one case's folder current. Only the server's thread calls it.

    on_files_lost: is called when files that were saved have gone, so that they can be attached again.
    """

    def __init__(self, folder: Path, take_moment: Callable[[], Moment], on_files_lost: Callable[[], None]) -> None:
        self._folder = folder
        self._take_moment = take_moment
        self._on_files_lost = on_files_lost
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="saver")
        self._on_disk: dict[str, _OnDisk] = {}
        self._first_tries: dict[str, PageTable] = {}
        self._attachments: dict[str, Sequence[Part]] = {}
        self._detached: list[str] = []
        self._waiting: list[AfterSave] = []
        self._save: _Save | None = None
        self._changed = False
        self._changed_at: float | None = None
        self._due_at = float("-inf")
        self._failure = ""
        # These belong to the saver's thread.
        self._number = 0
        self._was_written = False
        self._state_files = list(STATE_FILES)  # The first may be stale, so it is the one to write over first.
        self._unused_files: set[Path] = set()

    @property
    def attachment_bytes(self) -> int:
        """The size of the attachments that are not on the disk yet."""
        return sum(len(block) for blocks in self._attachments.values() for block in blocks)

    def continue_from(self, latest: LatestSave, whole_volumes: Mapping[str, SparseVolume]) -> None:
        """Goes on from an earlier run's save, from which these volumes were just read without loss."""
        self._number = latest.saved.number
        self._state_files.sort(key=lambda name: name == latest.file)
        for probe, volume in whole_volumes.items():
            self._on_disk[probe] = _OnDisk(volume, latest.saved.volumes[probe], volume.version)

    def note_change(self) -> None:
        """Makes a save due."""
        self._changed = True

    def attach(self, name: str, blocks: Sequence[Part]) -> None:
        """Adds a file to the folder, with the next save. It is kept in memory until a save succeeds."""
        self._attachments[name] = blocks
        self.note_change()

    def detach(self, name: str) -> None:
        """Deletes an attached file, once a save that does not need it stands."""
        self._detached.append(name)

    def attachment(self, name: str, count: int) -> "Future[Sequence[Part]]":
        """The blocks of an attached file."""
        if name not in self._attachments:
            return self._thread.submit(disk.read_blocks, self._folder / name, count)
        ready: Future[Sequence[Part]] = Future()
        ready.set_result(self._attachments[name])
        return ready

    def save_soon(self, after: AfterSave = lambda problem: None) -> None:
        """Saves without waiting for the interval. `after` is called once everything so far is saved, or cannot be."""
        self._waiting.append(after)
        self.note_change()

    def save_now(self, now: float) -> None:
        """Saves, and waits. Raises what stopped it. It is for a case that takes no frames yet."""
        self._begin(now)
        save = self._save
        assert save is not None
        while not save.written.done():
            if not self._hand_over_a_batch(save):
                wait([save.written], timeout=0.002)
        save.written.result()
        self._finish(save)

    def unsaved_s(self, now: float) -> float:
        """The age of the oldest change that is not on the disk."""
        oldest = self._save.changed_at if self._save else self._changed_at
        return 0.0 if oldest is None else now - oldest

    def problem(self, now: float) -> str:
        """Why the case on the disk is out of date, if it is."""
        if self._failure:
            return self._failure
        if self._save and self.unsaved_s(now) > _SLOW_S:
            return f"THE DISK IS SLOW. The last {self.unsaved_s(now):.0f} s of the case are not saved yet."
        return ""

    def step(self, now: float) -> float | None:
        """Does a little of the work. Returns how soon it wants to be called again, or None while it is idle."""
        if self._changed and self._changed_at is None:
            self._changed_at = now
        if self._save and self._save.written.done():
            self._finish(self._save)
        if self._save is None and self._changed and (self._waiting or now >= self._due_at):
            self._begin(now)
        if self._save is None:
            return None
        return 0.0 if self._hand_over_a_batch(self._save) else 0.002

    def close(self) -> None:
        """Abandons any save in progress."""
        if self._save and self._save.copies:
            self._save.batches.put(_Signal.ABANDONED)
        self._thread.shutdown()

    def _begin(self, now: float) -> None:
        moment = self._take_moment()
        targets = {}
        copies = {}
        for probe, volume in moment.volumes.items():
            on_disk = self._on_disk.get(probe)
            if on_disk is None or on_disk.volume is not volume or not len(on_disk.table.sides):
                on_disk = _OnDisk(volume, self._first_tries.pop(probe, PageTable.empty()), version=0)
            targets[probe] = on_disk._replace(version=volume.version)
            if volume.version > on_disk.version:
                copies[probe] = volume.copy_out(since=on_disk.version)
        kept_names = {target.table.name for target in targets.values()}
        unused = [self._folder / name for name in self._detached]
        for old in self._on_disk.values():
            if old.table.name not in kept_names:
                unused += old.table.paths(self._folder)
        changed_at = now if self._changed_at is None else self._changed_at
        save = _Save(moment, targets, copies, dict(self._attachments), [moment.after, *self._waiting], changed_at)
        save.written = self._thread.submit(self._write, save, list(copies), unused)
        self._detached = []
        self._save = save
        self._waiting = []
        self._changed = False
        self._changed_at = None
        self._due_at = now + INTERVAL_S

    def _hand_over_a_batch(self, save: _Save) -> bool:
        if not save.copies or save.batches.qsize() >= _MOST_QUEUED_BATCHES:
            return False
        probe, copy = next(iter(save.copies.items()))
        batch = copy.take()
        if batch is None:
            del save.copies[probe]
            save.batches.put(_Signal.VOLUME_DONE)
        else:
            save.batches.put(batch)
        return True

    def _finish(self, save: _Save) -> None:
        self._save = None
        error = save.written.exception()
        if error is None:
            tables = save.written.result()
            self._on_disk = {probe: target._replace(table=tables[probe]) for probe, target in save.targets.items()}
            for name in save.attachments:
                del self._attachments[name]
            if self._failure:
                log.info("The case is being saved again.")
            self._failure = ""
        else:
            self._note_failure(error, save)
        for after in save.waiting:
            after(self._failure)

    def _note_failure(self, error: BaseException, save: _Save) -> None:
        failure = f"THE CASE CANNOT BE SAVED in {self._folder}. {disk.cause(error)}."
        if failure != self._failure:
            traceback = None if isinstance(error, OSError) else error
            log.error("%s It is kept in memory, and tried again each second.", failure, exc_info=traceback)
        self._failure = failure
        self._changed = True
        self._changed_at = save.changed_at
        if isinstance(error, FileNotFoundError):  # Someone deleted the files, so they are written afresh.
            self._on_disk = {}
            self._on_files_lost()
        for probe, target in save.targets.items():  # The next try uses the same files, rather than leave them behind.
            if not len(target.table.sides):
                self._first_tries[probe] = target.table

    def _write(self, save: _Save, changed: list[str], unused: list[Path]) -> dict[str, PageTable]:
        """Runs on the saver's thread. Returns each probe's new table."""
        self._unused_files.update(unused)
        if self._was_written and not (self._folder / self._state_files[1]).exists():
            self._was_written = False
            raise FileNotFoundError(errno.ENOENT, "Its files were removed")
        for name, blocks in save.attachments.items():
            disk.write_blocks(self._folder / name, blocks)
        tables = {probe: target.table for probe, target in save.targets.items()}
        for probe in changed:
            tables[probe] = self._write_pages(save, tables[probe], save.moment.state.probes[probe].page_count)
        self._number += 1
        content = pack_state(SavedCase(self._number, save.moment.state, tables, save.moment.recording.result()))
        disk.write_blocks(self._folder / self._state_files[0], [content])
        # The save now stands, whatever becomes of the rest.
        self._was_written = True
        self._state_files.reverse()
        with suppress(OSError):
            disk.write_blocks(self._folder / self._state_files[0], [content])
            while self._unused_files:
                disk.remove(self._unused_files.pop())
        return tables

    def _write_pages(self, save: _Save, saved: PageTable, page_count: int) -> PageTable:
        with closing(PageWriter(self._folder, saved, page_count)) as writer:
            while (batch := save.batches.get()) is not _Signal.VOLUME_DONE:
                if batch is _Signal.ABANDONED:
                    raise InterruptedError("The save was abandoned.")
                writer.write(batch)
            writer.finish()
        return writer.table
