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
    from sonostream.clients.report.case_report import check_report_folder, write_report
    from sonostream.stream.storage.finding import case_at

    check_report_folder(output)
    bone_model = warm_model(model or case_at(case).info.model_source, terminal.progress_bar)
    written = write_report(case, output, bone_model)
    print("Saved " + ", ".join(map(str, written)))
