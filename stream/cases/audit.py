"""After a resume, checks the files that it did not need to read. That can take minutes, so it runs on a thread."""

import threading
from collections.abc import Sequence
from pathlib import Path

from sonostream.engine.errors import SonostreamError
from sonostream.engine.state import pack_state
from sonostream.stream.cases.case import Case, Phase
from sonostream.stream.cases.scans import scan_file
from sonostream.stream.parts import Part
from sonostream.stream.recording.reader import Recording
from sonostream.stream.storage import disk
from sonostream.stream.storage.saved_case import RecordingPlace


def audit(case: Case, scans: int, place: RecordingPlace | None) -> None:
    """Names any damage in the case's first scans, and in its recording up to this place. It mends scans from that."""
    notes: list[str] = []
    mended: dict[str, Sequence[Part]] = {}

    def check() -> None:
        damaged = _damaged_scans(case, scans)
        if place:
            notes.append(_read_recording(case, place, wanted=set(damaged), found=mended))
        for name, problem in damaged.items():
            outcome = "It was taken from the recording." if name in mended else "That 3-D scan is lost."
            notes.append(f"{problem} {outcome}")

    def report(now: float) -> None:
        for name, blocks in mended.items():
            case.saver.attach(name, blocks)
        for note in notes:
            case.note(note)

    thread = threading.Thread(target=check, name="audit", daemon=True)
    thread.start()
    case.when(lambda: not thread.is_alive(), report)


def _damaged_scans(case: Case, count: int) -> dict[str, str]:
    """What is wrong with each damaged scan's file, by its name."""
    damaged = {}
    for number in range(1, count + 1):
        if case.phase is not Phase.OPEN:
            break
        try:
            disk.read_blocks(case.folder.path / scan_file(number), count=2)
        except disk.DamageError as error:
            damaged[scan_file(number)] = str(error)
    return damaged


def _read_recording(case: Case, place: RecordingPlace, wanted: set[str], found: dict[str, Sequence[Part]]) -> str:
    """Returns its damage, if any. The blocks of each wanted scan that it holds are put in `found`."""
    path: Path = case.folder.path / place.file
    try:
        recording = Recording(path)
        for record in recording.records():
            if record.scan and scan_file(record.scan.number) in wanted:
                found[scan_file(record.scan.number)] = [pack_state(record.scan), record.content()]
            if record.number >= place.records or case.phase is not Phase.OPEN:
                break
    except (SonostreamError, OSError) as error:
        return f"The recording {path} cannot be read: {disk.cause(error)}."
    return recording.damage
