"""Options that several commands take together, as one argument."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from sonostream.clients.cli.options import LagOption
from sonostream.stream.formats.poses.options import Pairing, PoseOptions

CommandFunction = Callable[..., None]


def grouped(**groups: Callable[..., Any]) -> Callable[[CommandFunction], CommandFunction]:
    """Give a command the options of each group, and hand it what the group makes of them.

    `@grouped(poses=pose_options)` replaces the command's parameter `poses` by the parameters of `pose_options`.
    """
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: CommandFunction) -> CommandFunction:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            built = {}
            for name, group in groups.items():
                arguments = {key: given.pop(key) for key in members[name]}
                built[name] = group(**arguments)
            command(**given, **built)

        own = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in own if parameter.name not in groups]
        for group_parameters in members.values():
            parameters.extend(group_parameters.values())
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


class Poses(NamedTuple):
    """The file of `--poses`, and how to read it."""

    path: Path | None
    options: PoseOptions


def pose_options(
    poses: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Poses in a file of their own: a table, or a PLUS or Slicer sequence."),
    ] = None,
    lag: LagOption = None,
    units: Annotated[
        str, typer.Option(metavar="m,rad,ms", help="The table's units, where its header gives none.")
    ] = "",
    euler: Annotated[
        str | None, typer.Option(metavar="AXES", help="Its angles' order: xyz for fixed axes, XYZ for moving, rotvec.")
    ] = None,
    quaternion: Annotated[str | None, typer.Option(metavar="wxyz|xyzw", help="The order of its q0 to q3.")] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Names for its columns, such as time,-,x,y,z,qw,qx,qy,qz.")
    ] = None,
    pair: Annotated[Pairing | None, typer.Option(help="How rows pair with frames. By default, as fits.")] = None,
    fps: Annotated[float | None, typer.Option(help="The frame rate, for pairing by time.")] = None,
    first_frame_time: Annotated[
        float | None, typer.Option(metavar="TIME", help="The first frame's time, on the table's clock.")
    ] = None,
    probe_tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of the table's tools is the probe.")
    ] = None,
    reference_tool: Annotated[
        str | None, typer.Option(metavar="NAME|none", help="Which of its tools is the marker on the patient.")
    ] = None,
) -> Poses:
    """The options for poses that are in a file of their own."""
    options = PoseOptions(
        units=units,
        euler=euler,
        quaternion=quaternion,
        columns=columns,
        pair=pair,
        fps=fps,
        first_frame_time=first_frame_time,
        lag_s=lag,
        probe_tool=probe_tool,
        reference_tool=reference_tool,
    )
    return Poses(path=poses, options=options)
