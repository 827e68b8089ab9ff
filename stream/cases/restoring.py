"""Fills a case from its last save and its recording, and says what damage has cost."""

import math
from pathlib import Path
from typing import NamedTuple

from sonostream.engine.errors import SonostreamError
from sonostream.engine.pipeline import Result
from sonostream.engine.state import unpack_state
from sonostream.stream.cases.audit import audit
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.registrations import image_file, surface_file
from sonostream.stream.recording.reader import Recording
from sonostream.stream.recording.records import Record
from sonostream.stream.storage import disk
from sonostream.stream.storage.finding import StoredCase
from sonostream.stream.storage.page_files import PageReader
from sonostream.stream.storage.saved_case import LatestSave, RecordingPlace
from sonostream.stream.storage.state import CaseState, NumberedSurfaces


def bring_back(case: Case, stored: StoredCase, now: float, read_only: bool = False) -> bool:
    """Fills the case. Returns whether it was being recorded. Unless `read_only`, that recording carries on."""
    if stored.latest is None:
        assert stored.recording is not None
        _rebuild(case, stored.recording, now)
        if stored.damage:
            rebuilt = f"The case was rebuilt from {stored.recording.path.name}"
            case.note(f"{stored.damage} {rebuilt}, and lacks anything done after that recording ended.")
        return False
    place = stored.latest.saved.recording
    lost = _restore(case, stored.latest, now)
    if stored.latest.damage:
        case.note(f"{stored.latest.damage} Its other copy was used, and nothing is lost.")
    whole = _whole_recording(case.folder.path, place) if lost else None
    if whole:
        _rebuild(case, whole, now)
        causes = " ".join(loss.cause for loss in lost)
        case.note(f"{causes} The case was rebuilt from its recording, and nothing is lost.")
        if not read_only:
            case.recorder.carry_on(whole)
    else:
        for loss in lost:
            case.note(f"{loss.cause} {loss.advice}")
    if place and not whole:
        _replay_tail(case, place, now, read_only)
    if not whole:
        audit(case, stored.latest.saved.state.scans.count, place)
    return place is not None


class Rebuilder:
    """Fills a case from a recording's records, which are given in order from the first."""

    def __init__(self, case: Case, recording: Recording) -> None:
        case.roster.probes.clear()
        case.roster.sessions.clear()
        self._case = case
        self._recording = recording
        self._earlier_frames: dict[str, NumberedSurfaces] = {}

    def take(self, record: Record, now: float, heard_at: float = -math.inf) -> Result | None:
        """As `Case.replay`, but it also takes the records that hold the work from before the recording began."""
        case = self._case
        if record.frames_file:
            self._earlier_frames[record.frames_file] = unpack_state(record.content(), NumberedSurfaces)
            case.saver.attach(record.frames_file, [record.content()])
        elif record.state:
            state = unpack_state(record.content(), CaseState)
            case.restore(state, self._earlier_frames.get, now)
            for name, probe in case.roster.probes.items():
                saved = state.probes[name]
                probe.pipeline.volume.restore(self._recording.pages(name, saved.page_count), saved.volume_version)
        elif not record.pages:
            return case.replay(record, now, heard_at)
        return None


class _Loss(NamedTuple):
    """Something that damage has cost, and what the user can do about it."""

    cause: str
    advice: str


def _restore(case: Case, latest: LatestSave, now: float) -> list[_Loss]:
    """Fills a case from its last save. Returns what was lost to damage."""
    folder = case.folder.path
    state = latest.saved.state
    losses = []
    for ct in state.registrations.cts:
        try:
            case.registrations.load(ct, disk.read_blocks(folder / surface_file(ct), count=1)[0])
        except disk.DamageError as error:
            losses.append(_Loss(str(error), "Load that CT again."))
    for image in state.registrations.images:
        try:
            case.registrations.load_image(image, disk.read_blocks(folder / image_file(image), count=1)[0])
        except disk.DamageError as error:
            losses.append(_Loss(str(error), "The CT's slices are lost. Load that CT again."))

    def read_frames(name: str) -> NumberedSurfaces | None:
        try:
            return unpack_state(disk.read_blocks(folder / name, count=1)[0], NumberedSurfaces)
        except disk.DamageError as error:
            losses.append(_Loss(str(error), "Registration goes on without those frames."))
            return None

    case.restore(state, read_frames, now)
    whole_volumes = {}
    for name, probe in case.roster.probes.items():
        table = latest.saved.volumes[name]
        pages = PageReader(folder, table)
        probe.pipeline.volume.restore(pages, state.probes[name].volume_version)
        if pages.lost:
            share = f"{pages.lost} of the {len(table.sides)} blocks of {name}'s volume"
            cause = f"{folder / table.name} is damaged: {share} have a wrong checksum."
            losses.append(_Loss(cause, "Those parts are empty. Scan them again."))
        else:
            whole_volumes[name] = probe.pipeline.volume
    case.saver.continue_from(latest, whole_volumes)
    return losses


def _rebuild(case: Case, recording: Recording, now: float) -> None:
    """Fills a case from a whole recording."""
    rebuilder = Rebuilder(case, recording)
    for record in recording.records():
        rebuilder.take(record, now)
    case.note(recording.damage)


def _whole_recording(folder: Path, place: RecordingPlace | None) -> Recording | None:
    """The case's recording, if it holds everything that the save did."""
    if place is None or not place.stands_alone:
        return None
    try:
        recording = Recording(folder / place.file)
        for _ in recording.records():
            pass
    except (SonostreamError, OSError):
        return None
    if recording.missing or recording.last_number < place.records:
        return None
    return recording


def _replay_tail(case: Case, place: RecordingPlace, now: float, read_only: bool) -> None:
    """Takes in what was recorded after the last save, and carries on in that file if it can."""
    path = case.folder.path / place.file
    try:
        recording = Recording(path)
        for record in recording.records(place.offset, after_number=place.records):
            if not record.pages:
                case.replay(record, now)
    except (SonostreamError, OSError) as error:
        case.note(f"The recording {path} cannot be read, so a new one begins. {disk.cause(error)}.")
        return
    if path.stat().st_size < place.offset:
        case.note(f"The recording {path} has lost its end, so a new one begins.")
    elif place.stands_alone and not read_only:
        case.recorder.carry_on(recording)
    if recording.damage:
        case.note(recording.damage)
