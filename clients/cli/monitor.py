"""The commands that open the monitor."""

import re
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from sonostream.clients.cli.options import KeyOption, ProbeOption, ServerOption
from sonostream.engine.errors import SonostreamError

_SIDES_PX = (range(683, 7681), range(384, 4321))

ScreenshotOption = Annotated[
    Path | None, typer.Option(metavar="F.png", help="Save one picture and exit. Needs no display.")
]
PageOption = Annotated[
    Literal["scan", "navigate", "fetal"] | None, typer.Option(help="By default, whichever suits the case.")
]
SizeOption = Annotated[str, typer.Option(metavar="WxH", help="The size of the window or the screenshot, in pixels.")]
FullScreenOption = Annotated[bool, typer.Option("--full-screen", help="Fill the screen. F11 does too.")]


def monitor(
    server: ServerOption = None,
    key: KeyOption = None,
    probe: ProbeOption = None,
    page: PageOption = None,
    size: SizeOption = "1366x768",
    full_screen: FullScreenOption = False,
    screenshot: ScreenshotOption = None,
) -> None:
    """Watch the frames, the growing volume, the CT and the tools."""
    from sonostream.clients.monitor import launch

    layout = launch.WindowLayout(page, _size_px(size), full_screen)
    if screenshot:
        launch.save_screenshot(server, probe, screenshot, page, layout.size)
    elif problem := launch.display_problem():
        raise SonostreamError(f"{problem} `--screenshot F.png` and `sonostream status` need no window.")
    else:
        launch.show(server, probe, layout=layout)


def open_case(
    case: Annotated[Path, typer.Argument(help="A case's folder, or an .mcap recording.")],
    at: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The moment to show. By default, the end.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The case's bone model, if its file has moved.")] = None,
    probe: ProbeOption = None,
    page: PageOption = None,
    size: SizeOption = "1366x768",
    full_screen: FullScreenOption = False,
    screenshot: ScreenshotOption = None,
) -> None:
    """Look at a finished case, at any of its moments. It needs no server, and changes nothing."""
    from sonostream.clients.monitor import launch
    from sonostream.clients.monitor.review import CaseReview
    from sonostream.stream.cases.viewer import CaseViewer
    from sonostream.stream.formats.files.outputs import check_output

    layout = launch.WindowLayout(page, _size_px(size), full_screen)
    if screenshot:
        check_output(screenshot, [".png"])
    elif problem := launch.display_problem():
        raise SonostreamError(f"{problem} `--screenshot F.png` and `sonostream report` need no window.")
    with CaseViewer(case, model) as viewer:
        if at is not None and not viewer.duration_s:
            raise SonostreamError(
                f"{case} has no timeline: it was not recorded, or its recording is cut short. Leave out --at."
            )
        if at is not None and not 0 <= at <= viewer.duration_s:
            raise SonostreamError(f"--at is {at:g}, but the case runs from 0 to {viewer.duration_s:.2f} s.")
        with closing(CaseReview(viewer, case.name, probe, at)) as review:
            if screenshot:
                launch.save_still(review, screenshot, layout)
            else:
                launch.run_window(review, layout)


def _size_px(text: str) -> tuple[int, int]:
    widths, heights = _SIDES_PX
    found = re.fullmatch(r"([0-9]{1,5})[x×]([0-9]{1,5})", text.lower())
    if not (found and int(found[1]) in widths and int(found[2]) in heights):
        raise SonostreamError(
            f"--size is {text}; give one from {widths[0]}x{heights[0]} to {widths[-1]}x{heights[-1]}."
        )
    return int(found[1]), int(found[2])
