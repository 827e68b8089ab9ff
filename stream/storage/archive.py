"""The folder that holds a server's cases, and knows which one is current.

Each case is a folder of its own, locked while a server has it. The file `current` lists the current case, or one for
each server where several share the folder. It is replaced in one step, before a new case takes anything in.

A case that came only of starting a server holds the file `unused` until something is sent to it. Until then it does
not take the place of the case before it, so a plain start by mistake costs nothing. Deleting that file needs no
space, so even on a full disk a used case is never passed over.
"""

import errno
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from sonostream.engine.errors import SonostreamError
from sonostream.engine.state import pack_state, unpack_state
from sonostream.stream.formats.files.private import numbered, safe_stem
from sonostream.stream.storage import disk
from sonostream.stream.storage.saved_case import STATE_FILES, read_latest

UNUSED_FILE = "unused"
_MOST_SET_ASIDE = 8
_LEAST_FREE_BYTES = 1 << 20
_RECENT_CASES = 20
_NAME_CHARACTERS = 24  # Of a case's name in its folder's, which leaves room in file names and in Windows's paths.


class CaseFolder:
    """One case's folder, and the lock that a server holds on it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / ".lock", blocking=False, mode=0o600, thread_local=False)
        self._unused = path / UNUSED_FILE
        self._unfinished = path / "unfinished"

    @property
    def is_unused(self) -> bool:
        return self._unused.exists()

    @property
    def is_unfinished(self) -> bool:
        """Whether its server stopped without being told to."""
        return self._unfinished.exists()

    @property
    def is_open(self) -> bool:
        """Whether a running server has it."""
        if not self.path.is_dir():
            return False
        try:
            with self._lock:
                return False
        except Timeout:
            return True
        except OSError:  # It has been made read-only, so no server can have it.
            return False

    def stored_name(self) -> str | None:
        """The case's name, if its state can be read."""
        try:
            return read_latest(self.path).saved.state.info.name
        except SonostreamError:
            return None

    def open(self, unused: bool = False) -> None:
        """Takes it for this server."""
        try:
            if not self._lock.is_locked:
                self._lock.acquire()
        except Timeout:
            raise SonostreamError(f"Another server has the case in {self.path}.") from None
        disk.open_for_writing(self._unfinished).close()
        if unused:
            disk.open_for_writing(self._unused).close()

    def make_again(self) -> None:
        """Takes back a folder that was deleted while this server had it."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self._lock.release()
        self.open()

    def mark_used(self) -> None:
        disk.remove(self._unused)

    def close(self, finished: bool) -> None:
        if finished:
            with suppress(OSError):
                disk.remove(self._unfinished)
        self._lock.release()

    def delete(self) -> None:
        """Removes a closed case that holds nothing."""
        disk.remove_folder(self.path)


class _Listed(msgspec.Struct, frozen=True):
    """A current case, its server's port, and the cases whose place it takes once it is used.

    set_aside: it is unfinished, and a server on another port has taken its place. It is still current for its own.
    """

    folder: str
    port: int
    replaces: list[str]
    set_aside: bool = False

    def sparing(self, folder: str) -> "_Listed":
        """The same, but no longer in the place of a case that has been brought back."""
        return replace(self, replaces=[name for name in self.replaces if name != folder])


class Archive:
    """The cases in one folder. port: this server's, which tells its case from those of others."""

    def __init__(self, folder: Path, port: int) -> None:
        self.folder = folder
        self._port = port
        self._current = folder / "current"
        self._recording_lock = FileLock(folder / ".lock", blocking=False, mode=0o600, thread_local=False)

    def check_space(self) -> None:
        """Makes the folder, and refuses one that is full."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if shutil.disk_usage(self.folder).free < _LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, "The disk is full")

    def claim_recording(self) -> None:
        """Keeps any other server from recording here."""
        if self._recording_lock.is_locked:
            return
        try:
            self._recording_lock.acquire()
        except Timeout:
            raise SonostreamError(f"Another server is recording in {self.folder}.") from None

    def create(self, name: str | None, unused: bool) -> CaseFolder:
        """A new, open folder. It is not current yet."""
        stem = safe_stem(f"{time.strftime('%Y%m%d-%H%M%S')}-{(name or 'case')[:_NAME_CHARACTERS]}")
        for candidate in numbered(stem):
            with suppress(FileExistsError):
                (self.folder / candidate).mkdir(0o700)
                break
        case = CaseFolder(self.folder / candidate)
        try:
            case.open(unused)
        except OSError:
            case.close(finished=False)
            case.delete()
            raise
        return case

    def make_current(self, case: CaseFolder, after: CaseFolder | None = None) -> None:
        """Names this case as the server's. after: its last one. By default, it replaces any that no server has."""
        with self._changing() as entries:
            own = [entry for entry in entries if entry.folder == case.path.name]
            others = [entry for entry in entries if entry not in own]
            if own:
                replaces = own[0].replaces
            elif after:
                replaced = [entry for entry in others if entry.folder == after.path.name]
                replaces = [after.path.name, *(name for entry in replaced for name in entry.replaces)]
                replaces = replaces if after.is_unused else replaces[:1]
            else:
                replaces = [entry.folder for entry in others if not self._case(entry.folder).is_open]
            entries[:] = [entry.sparing(case.path.name) for entry in others]
            entries.append(_Listed(case.path.name, self._port, replaces))

    def waiting(self) -> list[CaseFolder]:
        """The current cases that no server has. Those of this server's port come alone, if there are any."""
        entries = [entry for entry in self._standing(self._read()) if not self._case(entry.folder).is_open]
        own = [entry for entry in entries if entry.port == self._port]
        return [self._case(entry.folder) for entry in own or entries if own or not entry.set_aside]

    def latest_others(self, case: CaseFolder) -> list[Path]:
        """The folders of the few other cases that were saved last, the latest first."""
        states = [path for path in self.folder.glob(f"*/{STATE_FILES[0]}") if path.parent != case.path]
        states.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
        return [path.parent for path in states[:_RECENT_CASES]]

    def named(self, name: str) -> CaseFolder | None:
        """The case in the folder of this name, or else the one that was given this name."""
        cases = self.used_cases()
        matches = [case for case in cases if case.path.name == name]
        if not matches:
            matches = [case for case in cases if case.stored_name() == name]
        if len(matches) > 1:
            folders = ", ".join(case.path.name for case in matches)
            raise SonostreamError(f"Several cases are named {name}. Give one's folder as its name: {folders}.")
        return matches[0] if matches else None

    def used_cases(self) -> list[CaseFolder]:
        """Every case that holds something, or that someone asked for, oldest first."""
        folders = sorted({path.parent for name in STATE_FILES for path in self.folder.glob(f"*/{name}")})
        return [case for case in map(CaseFolder, folders) if not case.is_unused]

    def close(self) -> None:
        """Forgets this server's case if it was never used, and lets other servers record."""
        with suppress(OSError), self._changing():
            pass
        self._recording_lock.release()

    def _case(self, name: str) -> CaseFolder:
        return CaseFolder(self.folder / name)

    def _read(self) -> list[_Listed]:
        if not self._current.exists():
            return []
        (content,) = disk.read_blocks(self._current, count=1)
        return unpack_state(content, list[_Listed])

    def _standing(self, entries: list[_Listed]) -> list[_Listed]:
        """Those that are used, and whose place no used one has taken."""
        used = [entry for entry in entries if not self._case(entry.folder).is_unused]
        standing = []
        for entry in used:
            ports = {other.port for other in used if entry.folder in other.replaces}
            if not ports:
                standing.append(entry)
            elif entry.port not in ports and self._case(entry.folder).is_unfinished:
                standing.append(replace(entry, set_aside=True))
        forgotten = [entry for entry in standing if entry.set_aside][:-_MOST_SET_ASIDE]
        return [entry for entry in standing if entry not in forgotten]

    @contextmanager
    def _changing(self) -> Iterator[list[_Listed]]:
        """Yields the list of current cases, without those that no longer matter, and then saves it."""
        with FileLock(self.folder / ".current.lock", timeout=10, mode=0o600):
            try:
                before = self._read()
            except SonostreamError:  # The cases are still there, to be resumed by name.
                before = []
            unused = [entry for entry in before if self._case(entry.folder).is_unused]
            abandoned = [entry for entry in unused if not self._case(entry.folder).is_open]
            entries = self._standing(before) + [entry for entry in unused if entry not in abandoned]
            yield entries
            if entries != before:
                disk.replace_blocks(self._current, [pack_state(entries)])
            for entry in abandoned:
                case = self._case(entry.folder)
                if not any(case.path.glob("*.mcap")):
                    case.delete()
