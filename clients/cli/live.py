"""The commands that watch and control a running server."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sonostream.clients.cli import terminal
from sonostream.clients.cli.options import (
    ChannelOption,
    JsonOption,
    KeyOption,
    PointsOption,
    ProbeOption,
    ServerOption,
    SurfaceOption,
)
from sonostream.engine.errors import SonostreamError


def status(
    server: ServerOption = None,
    key: KeyOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it current, until Ctrl-C.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what became of every frame."""
    from sonostream.clients.cli import status_text
    from sonostream.stream.control import Control

    with Control(server) as control:
        if watch and as_json:
            raise SonostreamError("--json prints one object, so it cannot be watched.")
        if watch:
            status_text.watch(lambda: status_text.describe(control.status()))
        elif as_json:
            state = control.status()
            terminal.print_json({name: getattr(state, name) for name in state.__struct_fields__ if name != "id"})
        else:
            print(status_text.describe(control.status()))


def save(
    output: Annotated[Path, typer.Argument(metavar="VOLUME", help="A .nrrd, .nii, .nii.gz or .mha file.")],
    server: ServerOption = None,
    key: KeyOption = None,
    channel: ChannelOption = "bone",
    surface: SurfaceOption = None,
    points: PointsOption = None,
    region: Annotated[
        tuple[float, float, float, float, float, float] | None,
        typer.Option(metavar="R A S R A S", help="Save only what lies between these two corners, in millimetres."),
    ] = None,
    fill_holes: Annotated[
        bool | None, typer.Option(help="Fill the gaps between frames in the intensity. By default, as configured.")
    ] = None,
    scan: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Save the case's Nth 3-D scan, and not the live volume.")
    ] = None,
    probe: ProbeOption = None,
) -> None:
    """Save the live volume, in files that only you can read."""
    from sonostream.clients.outputs import Outputs
    from sonostream.stream.control import Control
    from sonostream.stream.formats.files.private import private_outputs
    from sonostream.stream.formats.volumes.images import write_volume

    with private_outputs(), Control(server) as control:
        if scan:
            write_volume(output, control.held_volume(scan))
            print(f"Saved {output}")
            return
        if fill_holes is None and channel == "intensity":
            details = control.status().details
            fill_holes = any(own.fill_holes for name, own in details.items() if probe in (None, name))
        outputs = Outputs(output, channel, surface, points, region_mm=region, fill_holes=bool(fill_holes))
        print(outputs.save(lambda wanted: control.channel(wanted, probe)))


def pause(server: ServerOption = None, key: KeyOption = None, probe: ProbeOption = None) -> None:
    """Stop compounding. Frames still get their maps."""
    from sonostream.stream.control import Control

    with Control(server) as control:
        print(f"Paused {control.pause(probe)}.")


def resume(server: ServerOption = None, key: KeyOption = None, probe: ProbeOption = None) -> None:
    """Compound again after a pause."""
    from sonostream.stream.control import Control

    with Control(server) as control:
        print(f"Resumed {control.resume(probe)}.")


def reset(server: ServerOption = None, key: KeyOption = None, probe: ProbeOption = None) -> None:
    """Save a probe's volume on the server, then empty it."""
    from sonostream.stream.control import Control

    with Control(server) as control:
        print(f"Reset.{_saved(control.reset(probe))}")


def case(
    name: Annotated[str | None, typer.Argument(help="By default, the date and time.")] = None,
    server: ServerOption = None,
    key: KeyOption = None,
) -> None:
    """Begin the next patient's case. The last one is saved first, and goes on if it cannot be."""
    from sonostream.stream.control import Control

    with Control(server) as control:
        saved = control.new_case(name)
        print(f"The case {control.status().case.name} has begun.{_saved(saved)}")


def record(
    action: Annotated[Literal["start", "stop"], typer.Argument()] = "start",
    server: ServerOption = None,
    key: KeyOption = None,
) -> None:
    """Start or stop recording."""
    from sonostream.stream.control import Control

    with Control(server) as control:
        control.record(action == "start")
        state = control.status().case
    if state.recording:
        print(f"Recording to {state.file}, in the server's folder.")
    elif action == "start":
        raise SonostreamError(state.problem or "The recording has already been stopped.")
    else:
        print("Not recording.")


def _saved(paths: list[str]) -> str:
    if not paths:
        return ""
    return f" The server saved {' and '.join(paths)}"
