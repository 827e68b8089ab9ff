"""The command that reports on a finished case."""

from pathlib import Path
from typing import Annotated

import typer

from sonostream.clients.cli import terminal


def report(
    case: Annotated[Path, typer.Argument(help="A case's folder, or an .mcap recording.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="A new or empty folder.")],
    model: Annotated[str | None, typer.Option(help="The case's bone model, if its file has moved.")] = None,
) -> None:
    """Write a page on a finished case, with its surfaces and transforms."""
    from sonostream.clients.jobs.sweeps import warm_model
    from sonostream.clients.report.case_report import CaseReport, check_report_folder
    from sonostream.stream.cases.viewing import viewed
    from sonostream.stream.formats.files.private import as_private_as
    from sonostream.stream.storage.finding import case_at

    check_report_folder(output)
    stored = case_at(case)
    bone_model = warm_model(model or stored.info.model_source, terminal.progress_bar)
    with viewed(stored, bone_model) as opened, as_private_as(case):
        written = CaseReport(opened, stored, bone_model, output).write()
    print("Saved " + ", ".join(map(str, written)))
