"""The commands that load a plan and landmarks, check a landmark, and show the tools."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import terminal
from sonostream.clients.cli.options import JsonOption, KeyOption, ProbeOption, ServerOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.stream.protocol import Navigation

MarkupsArgument = Annotated[
    list[Path] | None, typer.Argument(metavar="MARKUPS", help="3D Slicer's .mrk.json or .fcsv files, drawn on the CT.")
]


def plan(
    markups: MarkupsArgument = None,
    screw: Annotated[str | None, typer.Option(metavar="NAME", help="Guide every tool to this screw.")] = None,
    nearest: Annotated[bool, typer.Option("--nearest", help="Guide each tool to the nearest screw again.")] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the plan.")] = False,
    server: ServerOption = None,
    key: KeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load the screws to guide, choose one, or list them."""
    from sonostream.clients.cli import navigation_text
    from sonostream.stream.control import Control
    from sonostream.stream.formats.geometry.plans import read_plan

    if (screw and nearest) or (clear and (markups or screw)):
        raise SonostreamError("--screw goes with neither --nearest nor --clear, and --clear takes no files.")
    screws = read_plan(markups) if markups else []
    with Control(server) as control:
        if screws or clear:
            control.load_plan(screws)
        if screw or nearest:
            control.choose_screw(screw)
        status = control.status().navigation
    if as_json:
        terminal.print_json({"screws": status.screws, "chosen_screw": status.chosen_screw})
    else:
        print(navigation_text.plan(status) or "The case has no plan.")


def landmarks(
    markups: MarkupsArgument = None,
    tolerance_mm: Annotated[
        float | None, typer.Option(metavar="MM", min=0.5, max=5, help="The largest error that passes. By default 1.5.")
    ] = None,
    server: ServerOption = None,
    key: KeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load the landmarks to check, or list them with their errors."""
    from sonostream.clients.cli import navigation_text
    from sonostream.engine.navigation.figures import TOLERANCE_MM
    from sonostream.stream.control import Control
    from sonostream.stream.formats.geometry.plans import read_landmarks

    if tolerance_mm is not None and not markups:
        raise SonostreamError("--tolerance-mm is given with the landmarks' files.")
    points = read_landmarks(markups) if markups else []
    with Control(server) as control:
        if points:
            control.load_landmarks(points, tolerance_mm or TOLERANCE_MM)
        status = control.status().navigation
    if as_json:
        fields = ("landmarks", "tolerance_mm", "next_landmark", "checks", "doubt")
        terminal.print_json({name: getattr(status, name) for name in fields})
    else:
        print(navigation_text.landmarks(status) or "The case has no landmarks.")


def check_landmark(
    landmark: Annotated[str | None, typer.Argument(help="Its name, unless there is only one.")] = None,
    tool: Annotated[str | None, typer.Option(help="By default Stylus, or else the only calibrated tool.")] = None,
    server: ServerOption = None,
    key: KeyOption = None,
    probe: ProbeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record the error of the landmark on which the stylus rests. A failure withdraws trust, and exits with 1."""
    import msgspec

    from sonostream.clients.cli import navigation_text
    from sonostream.stream.control import Control

    with Control(server) as control:
        checked = control.check_landmark(landmark, tool, probe)
    if as_json:
        terminal.print_json(msgspec.structs.asdict(checked.check) | {"doubt": checked.doubt})
    else:
        print(navigation_text.check(checked.check))
    if not checked.check.passed:
        raise SonostreamError(f"Trust is withdrawn. {checked.doubt}" if checked.doubt else checked.check.note)
    if checked.doubt:
        terminal.note(f"Trust is still withdrawn. {checked.doubt}")


def tools(
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep it current, until Ctrl-C. With --json, one object to a line.")
    ] = False,
    server: ServerOption = None,
    key: KeyOption = None,
    probe: ProbeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each tracked tool: its tip, its distance to the bone, and its error against the plan."""
    from sonostream.clients.cli import navigation_text, status_text
    from sonostream.stream.control import Control
    from sonostream.stream.subscriber import FRESH_S

    if watch and as_json:
        _stream_tools(server, probe)
    elif watch:
        with Control(server, timeout_s=FRESH_S) as control:  # The last figures stay on show while it waits.
            status_text.watch(lambda: navigation_text.tools(control.navigation(probe)), interval_s=0.1)
    else:
        with Control(server) as control:
            navigation = control.navigation(probe)
        if as_json:
            terminal.print_json(_fields(navigation))
        else:
            print(navigation_text.tools(navigation))


def _stream_tools(server: str | None, probe: str | None) -> None:
    from sonostream.stream.subscriber import ToolSubscriber

    with suppress(KeyboardInterrupt), ToolSubscriber(server, probe) as subscriber:
        for navigation in subscriber:
            terminal.print_json(_fields(navigation) if navigation else {"tools": {}})
            sys.stdout.flush()


def _fields(navigation: "Navigation") -> dict[str, object]:
    return {name: getattr(navigation, name) for name in navigation.__struct_fields__ if name != "id"}
