"""The commands that open the monitor."""

from pathlib import Path
from typing import Annotated

import typer

from sonostream.clients.cli.options import KeyOption, ProbeOption, ServerOption
from sonostream.engine.errors import SonostreamError


def monitor(
    server: ServerOption = None,
    key: KeyOption = None,
    probe: ProbeOption = None,
    screenshot: Annotated[
        Path | None, typer.Option(metavar="F.png", help="Save one picture and exit. Needs no display.")
    ] = None,
) -> None:
    """Watch the frames, their maps and the growing volume."""
    from sonostream.clients.monitor import launch

    if screenshot:
        launch.save_screenshot(server, probe, screenshot)
    elif problem := launch.display_problem():
        raise SonostreamError(problem)
    else:
        launch.show(server, probe)
