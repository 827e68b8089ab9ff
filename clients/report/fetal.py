"""The report's section on the fetal queries that a case's server answered."""

from sonostream.clients.fetal.pictures import plane_pictures
from sonostream.clients.fetal.values import table_rows
from sonostream.clients.report.page import Page
from sonostream.engine.errors import SonostreamError
from sonostream.engine.state import unpack_state
from sonostream.stream import protocol
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.scans import answer_file, split_pictures
from sonostream.stream.recording.records import QueryAnswered
from sonostream.stream.results import detection_from_wire

_MOST_SHOWN = 10


def add_findings(page: Page, case: Case) -> None:
    """Shows the latest answers, the newest first. A question that was asked again, or a series, is shown once."""
    if not case.scans.answers:
        return
    page.heading("Fetal findings")
    page.paragraph(
        f"Queries answered: {case.scans.answers}. These are the server's own answers, without any correction that was "
        "made in the monitor."
    )
    shown: set[object] = set()
    for number in range(case.scans.answers, 0, -1):
        try:
            header, pictures = case.saver.attachment(answer_file(number), count=2).result()
            answer = unpack_state(header, QueryAnswered)
        except SonostreamError as error:
            page.warning(f"Answer {number} cannot be read, so it and those before it are left out. {error}")
            return
        question = (None if answer.result.followed else answer.volume, *answer.result.findings)
        if question in shown:
            continue
        if len(shown) == _MOST_SHOWN:
            page.paragraph(f"The first {number} answers are left out.")
            return
        shown.add(question)
        _add_answer(page, answer, pictures)


def _add_answer(page: Page, answer: QueryAnswered, pictures: protocol.Part) -> None:
    result = answer.result
    title = f"The series up to scan {answer.volume}" if result.followed else f"Scan {answer.volume}"
    page.heading(f"{title}, at {result.weeks:.1f} weeks" if result.weeks else title, level=3)
    header, *rows = table_rows(result)
    page.table(rows, header)
    detection = detection_from_wire(protocol.FindingsHeader(answer.volume, result), split_pictures(answer, pictures))
    for picture in plane_pictures(detection):
        page.picture(picture.png, picture.caption, width_percent=32)
    page.paragraph(result.note)
