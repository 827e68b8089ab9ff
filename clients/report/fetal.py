"""The report's section on the fetal queries that a case's server answered, with the user's corrections."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from sonostream.clients.fetal.drafts import has_drafts
from sonostream.clients.fetal.pictures import plane_pictures
from sonostream.clients.fetal.review import Review
from sonostream.clients.fetal.values import table_rows
from sonostream.clients.report.page import Page
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.findings import Detection, Finding, Findings
from sonostream.engine.state import unpack_state
from sonostream.engine.volume.dense import Volume
from sonostream.stream import protocol
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.scans import answer_file, scan_file, split_pictures
from sonostream.stream.recording.records import QueryAnswered, ScanStored
from sonostream.stream.results import detection_from_wire, volume_from_wire

_MOST_UNCORRECTED = 10


class _Answer(NamedTuple):
    """One of a case's answers, with its own number and its scan's."""

    number: int
    scan: int
    result: Findings


def add_findings(page: Page, case: Case) -> None:
    """Shows every scan that the user has worked on, and then the latest answers on the others."""
    if not case.scans.answers:
        return
    page.heading("Fetal findings")
    page.paragraph(
        f"Queries answered: {case.scans.answers}. Corrections and ages that this account saved in the monitor, on this "
        "computer, are included. Any that were made elsewhere are not."
    )
    answers = _latest_answers(page, case)
    reviewed = _add_reviewed_scans(page, case, answers)
    others = [answer for answer in answers if answer.scan not in reviewed]
    for answer in others[:_MOST_UNCORRECTED]:
        _add_detection(page, f"Scan {answer.scan}", _read_answer(case, answer.number)[1])
    if len(others) > _MOST_UNCORRECTED:
        page.paragraph(f"Earlier answers that are left out: {len(others) - _MOST_UNCORRECTED}.")


def _latest_answers(page: Page, case: Case) -> list[_Answer]:
    """The answers, the newest first. A question that was asked again comes once."""
    answers: dict[object, _Answer] = {}
    for number in range(case.scans.answers, 0, -1):
        try:
            scan, detection = _read_answer(case, number)
        except SonostreamError as error:
            page.warning(f"Answer {number} cannot be read, so it and those before it are left out. {error}")
            break
        answers.setdefault((scan, *detection.result.findings), _Answer(number, scan, detection.result))
    return list(answers.values())


def _add_reviewed_scans(page: Page, case: Case, answers: list[_Answer]) -> set[int]:
    """Shows each scan for which the user saved a correction or an age, and returns their numbers."""
    results: dict[int, list[Findings]] = defaultdict(list)
    for answer in answers:
        results[answer.scan].append(answer.result)
    reviewed = set()
    for scan in sorted(results):
        try:
            if not has_drafts():
                break
            review = Review(_read_scan(case, scan), Detection(_merged(results[scan]), pictures={}))
        except SonostreamError as error:
            page.warning(f"Scan {scan} is shown without any correction. {error}")
            continue
        if review.path.exists():
            title = f"Scan {scan}, with the user's corrections" if review.has_edits else f"Scan {scan}"
            _add_detection(page, title, review.corrected(), review.scan)
            reviewed.add(scan)
    return reviewed


def _merged(results: list[Findings]) -> Findings:
    """One scan's answers, given newest first, as one. The fullest comes first, since it is what the monitor shows."""
    fullest_first = sorted(results, key=lambda result: -len(result.findings))
    findings: dict[str, Finding] = {}
    for result in fullest_first:
        for key, finding in result.findings.items():
            findings.setdefault(key, finding)
    weeks = next((result.weeks for result in results if result.weeks), None)
    return replace(fullest_first[0], findings=findings, weeks=weeks)


def _read_answer(case: Case, number: int) -> tuple[int, Detection]:
    """An answer's scan's number, and its findings with their pictures."""
    header, pictures = case.saver.attachment(answer_file(number), count=2).result()
    answer = unpack_state(header, QueryAnswered)
    on_wire = protocol.FindingsHeader(answer.volume, answer.result)
    return answer.volume, detection_from_wire(on_wire, split_pictures(answer, pictures))


def _read_scan(case: Case, number: int) -> Volume:
    """A scan as the server gives it to the monitor."""
    header, voxels = case.saver.attachment(scan_file(number), count=2).result()
    scan = unpack_state(header, ScanStored)
    return volume_from_wire(protocol.PutVolume(scan.shape, scan.dtype, scan.placed or scan.voxel_to_reference), voxels)


def _add_detection(page: Page, title: str, detection: Detection, volume: Volume | None = None) -> None:
    result = detection.result
    page.heading(f"{title}, at {result.weeks:.1f} weeks" if result.weeks else title, level=3)
    header, *rows = table_rows(result)
    page.table(rows, header)
    for picture in plane_pictures(detection, volume):
        page.picture(picture.png, picture.caption, width_percent=32)
    page.paragraph(result.note)
