"""The `simulate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import terminal
from sonostream.clients.cli.options import FaultsOption, KeyOption, ServerOption, speed_multiple
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.simulators.bone.phantom import BonePhantom
    from sonostream.simulators.fetal.scan import FetalScan
    from sonostream.simulators.volume_probe import VolumePhantom

Subject = Literal["bone", "fetal", "lab", "pivot", "touches", "wires", "tip", "spine", "landmark", "screw"]

_USUAL_FRAMES = 240
_USUAL_SCANS = 8
_SUBJECT_HELP = (
    "bone: a sweep over a bone. fetal: a volume of a fetal head. lab: the files of a calibration phantom and of a "
    "patient, in a folder. pivot, touches, wires, tip: the movements of each calibration. spine, landmark, screw: a "
    "sweep of that patient, and a tool that touches a landmark or follows the plan."
)
_OF_A_STREAM = {"server", "probe", "config", "speed", "faults"}
_OF_A_LAB_FEED = {"server", "probe", "config", "speed", "tracker_noise"}
_OPTIONS_OF: dict[Subject, set[str]] = {
    "bone": {"server", "probe", "mesh", "geometry", "frames", "tracker_noise", "faults", "speed"},
    "fetal": {"server", "weeks", "atrium_mm"},
    "lab": set(),
    "pivot": _OF_A_LAB_FEED | {"frames"},
    "touches": _OF_A_LAB_FEED,
    "wires": _OF_A_LAB_FEED | {"frames", "slip_mm"},
    "tip": _OF_A_LAB_FEED | {"frames", "slip_mm"},
    "spine": _OF_A_LAB_FEED | {"frames", "slip_mm"},
    "landmark": _OF_A_LAB_FEED | {"name", "hold"},
    "screw": _OF_A_LAB_FEED | {"name", "hold"},
}


def simulate(
    context: typer.Context,
    subject: Annotated[Subject, typer.Argument(metavar="SUBJECT", help=_SUBJECT_HELP)] = "bone",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write this file or folder, instead of streaming.")
    ] = None,
    server: ServerOption = None,
    key: KeyOption = None,
    mesh: Annotated[Path | None, typer.Option(help="The bone, as STL, PLY or OBJ. By default, two vertebrae.")] = None,
    geometry: Annotated[
        Literal["linear", "curvilinear", "phased", "matrix"],
        typer.Option(help="The probe's kind. A matrix probe gives 3-D images."),
    ] = "linear",
    frames: Annotated[
        int | None, typer.Option(min=1, max=1_000_000, help="The sweep's length. For a bone, 240 or 8 3-D images.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same scan, and the same lab.")] = 0,
    tracker_noise: Annotated[
        float, typer.Option(min=0, max=10, metavar="MM", help="Its standard deviation on each axis.")
    ] = 0.15,
    probe: Annotated[str, typer.Option(help="The probe's name on the server.")] = "simulated",
    speed: Annotated[str, typer.Option(metavar="X|max", help="A multiple of the natural pace.")] = "1",
    faults: FaultsOption = "",
    weeks: Annotated[float | None, typer.Option(min=13, max=35, help="A fetus's age. By default, any.")] = None,
    atrium_mm: Annotated[float | None, typer.Option(min=2, max=25, help="The width of a fetus's ventricles.")] = None,
    config: Annotated[
        Path | None, typer.Option(help="The calibration that the lab's feed brings. By default, the server's.")
    ] = None,
    slip_mm: Annotated[
        float, typer.Option(min=0, max=50, help="How far the lab's probe has slipped in its marker's clamp.")
    ] = 0.0,
    name: Annotated[str | None, typer.Option(help="The landmark or the screw. By default, one of L4.")] = None,
    hold: Annotated[
        float, typer.Option(min=0, max=3600, metavar="SECONDS", help="How long the tool then stays there.")
    ] = 5.0,
) -> None:
    """Simulate a scan, a calibration or a tool, and send it to the server or write it to a file."""
    _refuse_other_options(context, subject)
    multiple = speed_multiple(speed)
    if subject == "fetal":
        _simulate_fetus(output, server, seed=seed, weeks=weeks, atrium_mm=atrium_mm)
    elif subject == "bone":
        bone = _bone_phantom(mesh, geometry, frames, seed, tracker_noise)
        if output:
            _write_bone(bone, output)
        else:
            _send_bone(bone, server, probe, multiple, faults, seed)
    else:
        from sonostream.clients.cli import simulate_lab
        from sonostream.simulators.lab.equipment import Equipment

        equipment = Equipment(seed, noise_mm=tracker_noise, slip_mm=slip_mm)
        if subject == "lab":
            simulate_lab.save_lab(equipment, output)
        elif output:
            simulate_lab.save(simulate_lab.movement(subject, equipment, frames, name, hold), output)
        else:
            events = simulate_lab.movement(subject, equipment, frames, name, hold)
            simulate_lab.send(events, config, server, probe, multiple)


def _refuse_other_options(context: typer.Context, subject: Subject) -> None:
    for option in context.command.params:
        subjects = [other for other, names in _OPTIONS_OF.items() if option.name in names]
        if not subjects or context.params[str(option.name)] == option.default:
            continue
        if subject not in subjects:
            raise SonostreamError(f"{option.opts[0]} is not for {subject}, but for {', '.join(subjects)}.")
        if context.params["output"] and option.name in _OF_A_STREAM:
            raise SonostreamError(f"{option.opts[0]} is for a feed to a server, and -o writes a file instead.")


def _bone_phantom(
    mesh: Path | None, geometry: str, frames: int | None, seed: int, noise_mm: float
) -> "BonePhantom | VolumePhantom":
    from sonostream.simulators.bone.phantom import BonePhantom
    from sonostream.simulators.bone.probes import STANDARD_PROBES
    from sonostream.simulators.volume_probe import VolumePhantom
    from sonostream.stream.formats.geometry.meshes import read_mesh

    bone = read_mesh(mesh) if mesh else None
    if geometry == "matrix":
        return VolumePhantom(mesh=bone, scans=frames or _USUAL_SCANS, seed=seed, tracker_noise_mm=noise_mm)
    probe = STANDARD_PROBES[geometry]
    return BonePhantom(mesh=bone, probe=probe, frames=frames or _USUAL_FRAMES, seed=seed, tracker_noise_mm=noise_mm)


def _write_bone(phantom: "BonePhantom | VolumePhantom", output: Path) -> None:
    from sonostream.simulators.bone.files import write_phantom, write_volume_phantom
    from sonostream.simulators.volume_probe import VolumePhantom

    with terminal.progress_bar("Simulating", len(phantom)) as advance:
        if isinstance(phantom, VolumePhantom):
            written = write_volume_phantom(output, phantom, advance)
        else:
            written = write_phantom(output, phantom, advance)
    print("Saved", ", ".join(map(str, written)))


def _send_bone(
    phantom: "BonePhantom | VolumePhantom", server: str | None, probe: str, speed: float | None, faults: str, seed: int
) -> None:
    from sonostream.clients.cli.replay import to_server
    from sonostream.simulators.faults import parse_faults, with_faults
    from sonostream.simulators.replay import paced
    from sonostream.simulators.volume_probe import VolumePhantom

    if faults and isinstance(phantom, VolumePhantom):
        raise SonostreamError("--faults are for probes that give 2-D frames.")
    events = with_faults(paced(phantom, speed), parse_faults(faults), seed)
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
