"""The bone phantom's command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sonostream.clients.cli import terminal
from sonostream.clients.cli.options import ServerOption


def simulate(
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Write this sweep, with its configuration and truth, instead of streaming."
        ),
    ] = None,
    server: ServerOption = None,
    mesh: Annotated[Path | None, typer.Option(help="The bone, as STL, PLY or OBJ. By default, two vertebrae.")] = None,
    geometry: Annotated[Literal["linear", "curvilinear", "phased"], typer.Option(help="The probe's kind.")] = "linear",
    frames: Annotated[int, typer.Option(min=1, max=1_000_000)] = 240,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    tracker_noise: Annotated[float, typer.Option(min=0, max=10, metavar="MM", help="Per axis.")] = 0.15,
    probe: Annotated[str, typer.Option(help="The probe's name on the server.")] = "simulated",
) -> None:
    """Sweep a simulated probe over a bone, to the server or to a file."""
    from sonostream.simulators.bone.files import write_phantom
    from sonostream.simulators.bone.phantom import BonePhantom
    from sonostream.simulators.bone.probes import STANDARD_PROBES
    from sonostream.simulators.replay import paced
    from sonostream.stream.formats.meshes import read_mesh
    from sonostream.stream.sender import Sender

    phantom = BonePhantom(read_mesh(mesh) if mesh else None, STANDARD_PROBES[geometry], frames, seed, tracker_noise)
    if output:
        with terminal.progress_bar("Simulating", frames) as advance:
            written = write_phantom(output, phantom, advance)
        print("Saved", ", ".join(map(str, written)))
        return
    with Sender(phantom.config, server, probe, "replay") as sender:
        for frame in terminal.tracked(paced(phantom), "Simulating", frames):
            sender.send(frame)
    print(terminal.describe_fates(sender.fates.pop("compounded", 0), sender.fates, sender.problems))
