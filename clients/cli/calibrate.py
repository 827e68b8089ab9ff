"""The commands that calibrate a stylus, a phantom and a probe, from a recording or live."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.calibrate_live import Caption, LiveChoices, guided, live_options
from sonostream.clients.cli.groups import Poses, grouped, pose_options
from sonostream.clients.cli.options import ConfigOption, JsonOption
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.names import TransformName
from sonostream.stream.formats.poses.options import PoseOptions

if TYPE_CHECKING:
    from sonostream.clients.sources import Reading
    from sonostream.engine.calibration.phantom import CalibrationPhantom
    from sonostream.engine.config import Config

PosesArgument = Annotated[
    Path | None,
    typer.Argument(metavar="POSES", help="A pose table, a PLUS sequence or a recording. Without one, it runs live."),
]
StylusOption = Annotated[
    str | None,
    typer.Option(
        "--tool", metavar="NAME", help="The stylus's marker, as in NAMEToTracker. By default a PLUS file's, or Stylus."
    ),
]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        "-o", "--output", help="The new configuration, .toml or .xml. A picture of the errors goes beside it."
    ),
]

PIVOT = Caption("the stylus's tip", "Dots: how the stylus has leant. Rings: the sides that it has still to lean to.")
PHANTOM = Caption("the phantom's pose", "The phantom's landmarks, seen from above its front. The bold ring is next.")
WIRES = Caption("the probe, on wires", "Rings: the wires that are found now. Dots: where the slanted wires have been.")
TIP = Caption("the probe, on a stylus", "Rings: the echoes that are found now. Dots: where the tip has been.")


def table_options(
    poses: Annotated[Path | None, typer.Option(metavar="FILE", help="The poses, if POSES holds only images.")] = None,
    units: Annotated[
        str, typer.Option(metavar="m,rad,ms", help="The table's units, where its header gives none.")
    ] = "",
    euler: Annotated[str | None, typer.Option(metavar="AXES", help="Its angles' order, such as xyz or XYZ.")] = None,
    quaternion: Annotated[str | None, typer.Option(metavar="wxyz|xyzw", help="The order of its q0 to q3.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="NAMES", help="Names for its columns.")] = None,
    probe_tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of its tools is the stylus, if not the one of --tool.")
    ] = None,
    reference_tool: Annotated[
        str | None, typer.Option(metavar="NAME|none", help="Which of its tools is the reference marker.")
    ] = None,
) -> Poses:
    """The options for a table of a tool's poses. With no images, there is nothing to pair or to lag."""
    reading = PoseOptions(
        units=units,
        euler=euler,
        quaternion=quaternion,
        columns=columns,
        probe_tool=probe_tool,
        reference_tool=reference_tool,
    )
    return Poses(path=poses, options=reading)


@grouped(poses=table_options, choices=live_options)
def calibrate_pivot(
    path: PosesArgument = None,
    config: ConfigOption = None,
    output: OutputOption = None,
    tool: StylusOption = None,
    spin: Annotated[
        Path | None, typer.Option(metavar="POSES", help="Poses in which it spins about its shaft, to find that too.")
    ] = None,
    as_json: JsonOption = False,
    *,
    poses: Poses,
    choices: LiveChoices,
) -> None:
    """Find a stylus's or a needle's tip, from poses in which it swivels about it."""
    from sonostream.clients.calibration import pivot_from, tool_poses
    from sonostream.clients.calibration_live import LiveCalibration
    from sonostream.clients.cli import calibrate_results as results
    from sonostream.engine.calibration.chains import with_transform
    from sonostream.engine.calibration.feeds import ToolFeed
    from sonostream.engine.calibration.guides import PivotGuide
    from sonostream.engine.calibration.pivot import with_shaft
    from sonostream.stream.formats.configurations.plus_frames import read_frames

    path = poses.path or path
    _check_mode(path, poses, choices)
    results.check_destination(output, config, path, spin)
    known = options.load_config(config, lag_s=None)
    frames = read_frames(config)
    tool = tool or frames.pivoted.end
    reading = poses.options
    live = None
    if path:
        result, reading = pivot_from(path, tool, known, reading)
    else:
        live = LiveCalibration(
            choices.server,
            choices.probe,
            tool,
            known,
            lambda own: PivotGuide(ToolFeed(tool, own, needs_reference=False)),
        )
        result = guided(live, choices, PIVOT).result()
        known = live.known
    if spin:
        result = replace(result, matrix=with_shaft(result.matrix, tool_poses(spin, tool, known, reading)[0]))

    name = frames.tip_of(tool)
    new = results.NewTransform(
        name, result, lambda old: with_transform(old, name, result.matrix), "The stylus's tilt, in degrees", "poses"
    )
    results.save(new, known, config, output)
    if live and choices.apply:
        results.send(new, live)
    fields = {"tip_mm": result.matrix[:3, 3].tolist(), "shaft": result.matrix[:3, 0].tolist()}
    results.show(new, fields, [f"The tip is at {results.millimetres(fields['tip_mm'])} from {tool}'s marker."], as_json)


@grouped(poses=table_options, choices=live_options)
def calibrate_phantom(
    config: Annotated[Path, typer.Option("--config", help="The PLUS device-set XML that defines the phantom.")],
    path: PosesArgument = None,
    output: OutputOption = None,
    tool: StylusOption = None,
    as_json: JsonOption = False,
    *,
    poses: Poses,
    choices: LiveChoices,
) -> None:
    """Find a phantom's pose, from a stylus that touches its landmarks in order."""
    import msgspec
    import numpy as np

    from sonostream.clients.calibration import known_tip_mm, tool_poses
    from sonostream.clients.calibration_live import LiveCalibration
    from sonostream.clients.cli import calibrate_results as results
    from sonostream.engine.calibration import landmarks
    from sonostream.engine.calibration.chains import with_tip, with_transform
    from sonostream.engine.calibration.feeds import ToolFeed
    from sonostream.engine.calibration.guides import TouchGuide
    from sonostream.stream.formats.configurations.plus_frames import read_frames
    from sonostream.stream.formats.configurations.plus_phantom import read_phantom

    path = poses.path or path
    _check_mode(path, poses, choices)
    results.check_destination(output, config, path)
    points_mm = read_phantom(config).landmarks
    known = options.load_config(config, lag_s=None)
    frames = read_frames(config)
    tip_name = frames.tip_of(tool) if tool else frames.touching
    tool = tip_name.end

    def at_phantom(own: "Config") -> "Config":
        return msgspec.structs.replace(own, reference_frame=frames.phantom_marker or own.reference_frame)

    live = None
    if path:
        tip_mm = known_tip_mm(tip_name, known)
        matrices, times_s = tool_poses(path, tool, at_phantom(known), poses.options, needs_reference=True)
        if times_s is None:
            raise SonostreamError(f"{path} has no times, so a touch cannot be told from a movement. Add a time column.")
        found = landmarks.calibrate_phantom(matrices, times_s, tip_mm, points_mm)
    else:

        def start(own: "Config") -> TouchGuide:
            feed = ToolFeed(tool, at_phantom(own), needs_reference=True)
            return TouchGuide(feed, known_tip_mm(tip_name, own), points_mm)

        live = LiveCalibration(choices.server, choices.probe, tool, known, start)
        found = guided(live, choices, PHANTOM).found()
        known = live.known

    name = TransformName(frames.phantom, at_phantom(known).reference_frame)
    if moved_mm := np.linalg.norm(found.tip_mm - known_tip_mm(tip_name, known)):
        terminal.note(
            f"The touches contradict {tip_name}: the tip lies {moved_mm:.1f} mm from there, at "
            f"{results.millimetres(found.tip_mm.tolist())}. That tip was used, and replaces it in any output."
        )

    def updated(old: "Config") -> "Config":
        placed = with_transform(old, name, found.calibration.matrix)
        return with_tip(placed, tip_name, found.tip_mm) if moved_mm else placed

    new = results.NewTransform(name, found.calibration, updated, "The landmarks, from above the front", "landmarks")
    results.save(new, known, config, output)
    if live and choices.apply:
        results.send(new, live)
    fields = {"phantom_to_reference": found.calibration.matrix.tolist(), "tip_mm": found.tip_mm.tolist()}
    results.show(new, fields, results.matrix_lines(new), as_json)


@grouped(poses=pose_options, choices=live_options)
def calibrate_probe(
    sweep: Annotated[
        Path | None, typer.Argument(metavar="SWEEP", help=f"{options.SWEEP_HELP} Without one, it runs live.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A PLUS XML with the phantom, or any configuration with the stylus's tip.")
    ] = None,
    output: OutputOption = None,
    stylus: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this stylus's tip in the image, and no phantom.")
    ] = None,
    validate: Annotated[
        Path | None, typer.Option(metavar="SWEEP", help="A second sweep, to measure the error on.")
    ] = None,
    validate_poses: Annotated[Path | None, typer.Option(metavar="FILE", help="As --poses, for that sweep.")] = None,
    depth_mm: Annotated[
        float | None,
        typer.Option(min=1, max=800, metavar="MM", help="Store it for this depth, beside those of others."),
    ] = None,
    add_to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The configuration to add it to, in place of --config.")
    ] = None,
    tool: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The probe's marker, as in NAMEToTracker. By default a PLUS file's, or Probe."
        ),
    ] = None,
    as_json: JsonOption = False,
    *,
    poses: Poses,
    choices: LiveChoices,
) -> None:
    """Find where the image lies against the probe's marker, from an N-wire phantom or from a stylus's tip."""
    from sonostream.clients.calibration_live import LiveCalibration
    from sonostream.clients.cli import calibrate_results as results
    from sonostream.clients.sources import Reading
    from sonostream.engine.calibration.chains import with_probe_calibration
    from sonostream.engine.calibration.guides import Guide, TipGuide, WireGuide
    from sonostream.engine.tracking.transforms import pixel_size
    from sonostream.stream.formats.configurations.plus_frames import read_frames
    from sonostream.stream.formats.configurations.plus_phantom import has_phantom, read_phantom

    _check_mode(sweep, poses, choices._replace(probe=None))
    source = add_to or config
    results.check_destination(output, source, sweep, validate, config if add_to else None)
    _check_probe_options(sweep, validate, validate_poses, output, depth_mm)
    known = options.load_config(source, poses.options.lag_s)
    phantom = read_phantom(config) if config and not stylus and has_phantom(config) else None
    frames = read_frames(config)
    tool = tool or frames.probe
    tip_name = frames.tip_of(stylus) if stylus else frames.touching
    collecting = _collecting(phantom, frames.phantom, tool, tip_name)
    live = None
    if sweep:
        _check_depth(known, tool, depth_mm)
        reading = Reading(config, poses.path, poses.options, probe=choices.probe)
        collector = _collected(sweep, reading, collecting)
        validation = _collected(validate, replace(reading, poses=validate_poses), collecting) if validate else None
        result = collector.result(validation)
    else:

        def start(own: "Config") -> Guide:
            _check_depth(own, tool, depth_mm)
            return WireGuide(collecting(own)) if phantom else TipGuide(collecting(own))

        live = LiveCalibration(choices.server, choices.probe, None, options.load_config(config, None), start)
        result = guided(live, choices, WIRES if phantom else TIP).result()
        known = known if add_to else live.known

    name = TransformName(known.image_frame, tool)
    new = results.NewTransform(
        name, result, lambda old: with_probe_calibration(old, name, result, depth_mm), "The image, in pixels", "frames"
    )
    if result.lag_s:
        terminal.note(
            f"The images come {abs(result.lag_s) * 1000:.0f} ms {'after' if result.lag_s > 0 else 'before'} their "
            "poses. The fit and its error allow for that. Correct it for scanning too: see calibrate-lag."
        )
    results.save(new, known, source, output)
    if live and choices.apply:
        results.send(new, live)
        terminal.note("The tank's frames now go into the volume. Run `sonostream reset` before you scan a patient.")
    width_mm, height_mm = pixel_size(result.matrix)
    fields = {"image_to_probe": result.matrix.tolist(), "pixel_mm": (width_mm, height_mm), "lag_s": result.lag_s}
    size = f"A pixel is {width_mm:.4f} mm wide and {height_mm:.4f} mm high."
    results.show(new, fields, [*results.matrix_lines(new), size], as_json)


def _check_mode(path: Path | None, poses: Poses, choices: LiveChoices) -> None:
    """Refuse the options of a live calibration for a recording, and the other way round."""
    if path and choices != LiveChoices():
        raise SonostreamError("--server and the other live options are for a calibration that is given no recording.")
    if not path and poses != Poses(None, PoseOptions()):
        raise SonostreamError("--lag and the options for poses are for a recording. Live, the server's own lag counts.")


def _check_probe_options(
    sweep: Path | None, validate: Path | None, validate_poses: Path | None, output: Path | None, depth_mm: float | None
) -> None:
    if depth_mm is not None and output and output.suffix.lower() != ".toml":
        raise SonostreamError("PLUS's XML holds one depth only. With --depth-mm, write a .toml file.")
    if validate and (sweep is None or validate.resolve() == sweep.resolve()):
        raise SonostreamError("--validate needs two recordings: the sweep that is fitted, and another.")
    if validate_poses and not validate:
        raise SonostreamError("--validate-poses needs --validate.")


def _check_depth(config: "Config", tool: str, depth_mm: float | None) -> None:
    from sonostream.engine.calibration.chains import check_depth

    try:
        check_depth(config, TransformName(config.image_frame, tool), depth_mm)
    except SonostreamError as error:
        advice = "Give --depth-mm." if depth_mm is None else "Remove that one, or leave out --depth-mm to replace it."
        raise SonostreamError(f"{error} {advice}") from error


def _collecting(
    phantom: "CalibrationPhantom | None", phantom_frame: str, probe: str, tip_name: TransformName
) -> "Callable[[Config], Any]":
    """What makes a collector from a configuration: of the phantom's wires, or else of the stylus's tip."""
    from sonostream.engine.calibration.collectors import TipCollector, WireCollector

    if phantom:
        return lambda config: WireCollector(probe, phantom.patterns, config, phantom_frame)
    terminal.note(f"With no --config that defines a phantom, it looks for the tip of {tip_name.end} in the image.")
    return lambda config: TipCollector(probe, tip_name.end, config, tip_name.start)


def _collected(path: Path, reading: "Reading", collecting: "Callable[[Config], Any]") -> Any:
    """A collector that has taken in a whole sweep."""
    from sonostream.clients.calibration import frames_and_poses
    from sonostream.clients.sources import OpenedSweep
    from sonostream.engine.events import Frame

    source = OpenedSweep(path, reading, strict=False)  # A calibration that the file contradicts is about to go.
    collector = collecting(source.config)
    with terminal.progress_bar("Finding echoes", len(source.sweep)) as advance:
        for event in frames_and_poses(source, path):
            collector.add(event)
            if isinstance(event, Frame):
                advance()
    collector.finish()
    terminal.note(source.sweep.warning)
    return collector
