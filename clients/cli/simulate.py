"""The `simulate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import terminal
from sonostream.clients.cli.options import FaultsOption, KeyOption, ServerOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.simulators.fetal.scan import FetalScan

_USUAL_FRAMES = 240
_USUAL_SCANS = 8


def simulate(
    subject: Annotated[
        Literal["bone", "fetal"], typer.Argument(help="A sweep over a bone, or a volume of a fetal head.")
    ] = "bone",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write this file, and its truth beside it, instead of streaming."),
    ] = None,
    server: ServerOption = None,
    key: KeyOption = None,
    mesh: Annotated[Path | None, typer.Option(help="The bone, as STL, PLY or OBJ. By default, two vertebrae.")] = None,
    geometry: Annotated[
        Literal["linear", "curvilinear", "phased", "matrix"],
        typer.Option(help="The probe's kind. A matrix probe gives 3-D images."),
    ] = "linear",
    frames: Annotated[
        int | None, typer.Option(min=1, max=1_000_000, help="The sweep's length. By default 240, or 8 3-D images.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same scan.")] = 0,
    tracker_noise: Annotated[
        float, typer.Option(min=0, max=10, metavar="MM", help="Its standard deviation on each axis.")
    ] = 0.15,
    probe: Annotated[str, typer.Option(help="The probe's name on the server.")] = "simulated",
    faults: FaultsOption = "",
    weeks: Annotated[float | None, typer.Option(min=13, max=35, help="A fetus's age. By default, any.")] = None,
    atrium_mm: Annotated[float | None, typer.Option(min=2, max=25, help="The width of a fetus's ventricles.")] = None,
) -> None:
    """Simulate a scan, and send it to the server or write it with its truth."""
    if subject == "fetal":
        _simulate_fetus(output, server, seed=seed, weeks=weeks, atrium_mm=atrium_mm)
        return
    from sonostream.clients.cli.replay import to_server
    from sonostream.simulators.bone.files import write_phantom, write_volume_phantom
    from sonostream.simulators.bone.phantom import BonePhantom
    from sonostream.simulators.bone.probes import STANDARD_PROBES
    from sonostream.simulators.faults import parse_faults, with_faults
    from sonostream.simulators.replay import paced
    from sonostream.simulators.volume_probe import VolumePhantom
    from sonostream.stream.formats.geometry.meshes import read_mesh

    bone = read_mesh(mesh) if mesh else None
    phantom: BonePhantom | VolumePhantom
    if geometry == "matrix":
        phantom = VolumePhantom(mesh=bone, scans=frames or _USUAL_SCANS, seed=seed, tracker_noise_mm=tracker_noise)
    else:
        phantom = BonePhantom(
            mesh=bone,
            probe=STANDARD_PROBES[geometry],
            frames=frames or _USUAL_FRAMES,
            seed=seed,
            tracker_noise_mm=tracker_noise,
        )
    if output:
        with terminal.progress_bar("Simulating", len(phantom)) as advance:
            if isinstance(phantom, VolumePhantom):
                written = write_volume_phantom(output, phantom, advance)
            else:
                written = write_phantom(output, phantom, advance)
        print("Saved", ", ".join(map(str, written)))
        return
    if faults and geometry == "matrix":
        raise SonostreamError("--faults are for probes that give 2-D frames.")
    events = with_faults(paced(phantom), parse_faults(faults), seed)
    to_server([events], phantom.config, server, probe, len(phantom))


def _simulate_fetus(
    output: Path | None, server: str | None, seed: int, weeks: float | None, atrium_mm: float | None
) -> None:
    from sonostream.simulators.fetal.scan import simulate_scan
    from sonostream.stream.control import Control
    from sonostream.stream.formats.files.outputs import check_output
    from sonostream.stream.formats.geometry import markups
    from sonostream.stream.formats.volumes import images

    suffix = check_output(output, images.SUFFIXES) if output else ""
    scan = simulate_scan(seed, weeks, atrium_mm=atrium_mm)
    if output:
        truth = output.with_name(output.name[: -len(suffix)] + markups.SUFFIX)
        images.write_volume(output, scan.volume)
        markups.write_markups(truth, scan.annotation)
        print(f"Saved {output}, {truth}")
    else:
        with Control(server) as control:
            number = control.send_volume(scan.volume)
        print(f"Sent volume {number}")
    print(_true_sizes(scan))


def _true_sizes(scan: "FetalScan") -> str:
    sizes_mm = {key: boxes[0].size for key, boxes in scan.annotation.items() if boxes}
    sizes_mm["head"] = scan.circumference_mm
    sizes = {key: f"{size_mm:.1f} mm" for key, size_mm in sizes_mm.items()}
    return f"{scan.weeks:.1f} weeks: {descriptions.fields(sizes)}"
