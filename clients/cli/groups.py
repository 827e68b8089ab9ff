"""Options that several commands take together, as one argument."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from sonostream.clients.cli.options import LagOption
from sonostream.stream.formats.poses.options import Pairing, PoseOptions

Command = Callable[..., None]


def grouped(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Each named parameter of the command becomes its group's parameters, and is given the group's result."""
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            built = {name: groups[name](**{key: given.pop(key) for key in own}) for name, own in members.items()}
            command(**given, **built)

        kept = [own for own in inspect.signature(command).parameters.values() if own.name not in groups]
        parameters = [*kept, *(own for group in members.values() for own in group.values())]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {own.name: own.annotation for own in parameters}
        return run

    return decorate


class Poses(NamedTuple):
    path: Path | None
    options: PoseOptions


def pose_options(
    poses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Poses saved apart: a CSV table, or a PLUS sequence.")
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
) -> Poses:
    return Poses(poses, PoseOptions(units, euler, quaternion, columns, pair, fps, first_frame_time, lag))
