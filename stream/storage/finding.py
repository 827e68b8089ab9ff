"""Finds the case that a server is to resume. In any doubt it refuses, rather than risk another patient's."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sonostream.engine.errors import SonostreamError
from sonostream.stream.recording.reader import Recording
from sonostream.stream.storage.archive import Archive, CaseFolder
from sonostream.stream.storage.disk import DamageError
from sonostream.stream.storage.saved_case import STATE_FILES, LatestSave, read_latest
from sonostream.stream.storage.state import CaseInfo


@dataclass(frozen=True)
class StoredCase:
    """A case on the disk, as its last save or, failing that, as a recording.

    folder: None for a recording that lies by itself, as those of format 1 do.
    damage: why a case with a folder has no save.
    """

    info: CaseInfo
    path: Path
    folder: CaseFolder | None = None
    latest: LatestSave | None = None
    recording: Recording | None = None
    damage: str = ""

    @property
    def saved_at(self) -> float:
        """When its file was last written, by the system's clock."""
        if self.latest:
            return (self.path / self.latest.file).stat().st_mtime
        assert self.recording is not None
        return self.recording.path.stat().st_mtime


def find_case(archive: Archive, name: str | None) -> StoredCase:
    """The case of this name or folder, or by default the one that was current."""
    folder = archive.named(name) if name else _current_folder(archive)
    if folder:
        return _in_folder(folder)
    if stored := _lone_recording(archive.folder, name):
        return stored
    wanted = f"case {name}" if name else "case"
    raise SonostreamError(f"{archive.folder} holds no {wanted} to resume.")


def case_at(path: Path) -> StoredCase:
    """The case in this folder or recording, which no server may have."""
    if path.is_file() and path.suffix.lower() == ".mcap":
        recording = Recording(path)
        return StoredCase(_info(recording), path, recording=recording)
    if not any((path / name).is_file() for name in STATE_FILES):
        cases = sorted(state.parent.name for state in path.glob(f"*/{STATE_FILES[0]}"))
        advice = f" Give one of those inside it, such as {path / cases[-1]}." if cases else ""
        raise SonostreamError(f"{path} is neither a case's folder nor an .mcap recording.{advice}")
    folder = CaseFolder(path)
    if folder.is_open:
        raise SonostreamError(f"A server still has the case in {path}. Begin the next case, or stop the server.")
    return _in_folder(folder)


def recording_files(folder: Path) -> list[Path]:
    """The recordings in a case's folder, from the first to be made."""
    return sorted(folder.glob("*.mcap"), key=lambda path: (len(path.name), path.name))


def _current_folder(archive: Archive) -> CaseFolder | None:
    try:
        waiting = archive.waiting()
    except DamageError as error:
        raise SonostreamError(f"{error} {_choice(archive.used_cases())}") from error
    if len(waiting) == 1:
        return waiting[0]
    if waiting:
        raise SonostreamError(f"Several servers left a case in {archive.folder}. {_choice(waiting)}")
    if cases := archive.used_cases():
        cause = "Another server has it." if any(case.is_open for case in cases) else "Nothing says which it was."
        raise SonostreamError(f"The current case in {archive.folder} cannot be resumed. {cause} {_choice(cases)}")
    return None


def _choice(cases: list[CaseFolder]) -> str:
    return f"Name a case with --case. The latest are: {', '.join(case.path.name for case in cases[-5:])}."


def _in_folder(folder: CaseFolder) -> StoredCase:
    try:
        latest = read_latest(folder.path)
    except DamageError as error:
        # Each recording starts with all the work before it, so the last one is the one to use.
        for path in recording_files(folder.path)[-1:]:
            with suppress(SonostreamError):
                recording = Recording(path)
                return StoredCase(_info(recording), folder.path, folder, recording=recording, damage=str(error))
        raise SonostreamError(f"The case in {folder.path} cannot be resumed. {error}") from error
    return StoredCase(latest.saved.state.info, folder.path, folder, latest)


def _lone_recording(folder: Path, name: str | None) -> StoredCase | None:
    """The recording of the case that began last, by the time at the start of its file's name."""
    paths = sorted(folder.glob("*.mcap"), key=lambda path: (path.name[:15], path.stat().st_mtime), reverse=True)
    for path in paths:
        try:
            recording = Recording(path)
        except SonostreamError as error:
            if name:
                continue
            raise SonostreamError(f"The latest case cannot be resumed. {error} Name another with --case.") from error
        came_of_a_plain_start = not recording.about.deliberate and next(recording.records(), None) is None
        if name in (None, recording.about.name) and not came_of_a_plain_start:
            return StoredCase(_info(recording), path, recording=recording)
    return None


def _info(recording: Recording) -> CaseInfo:
    about = recording.about
    return CaseInfo(about.id, about.name, about.model, model_source=about.model, model_digest=about.model_digest)
