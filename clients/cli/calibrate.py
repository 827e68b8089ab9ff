"""The commands that calibrate a stylus, a phantom and a probe from recordings."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.groups import Poses, grouped, pose_options
from sonostream.clients.cli.options import ConfigOption, JsonOption, SweepArgument
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.names import TransformName

if TYPE_CHECKING:
    from sonostream.engine.arrays import Matrix
    from sonostream.engine.calibration.phantom import CalibrationPhantom
    from sonostream.engine.calibration.probe import WireView
    from sonostream.engine.calibration.result import Calibration
    from sonostream.engine.config import Config

PosesArgument = Annotated[Path, typer.Argument(metavar="POSES", help="A pose table, a PLUS sequence or a recording.")]
PhantomOption = Annotated[Path, typer.Option("--config", help="The PLUS device-set XML that defines the phantom.")]
StylusOption = Annotated[str, typer.Option("--tool", metavar="NAME", help="The stylus's marker, as in NAMEToTracker.")]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        "-o", "--output", help="The new configuration, .toml or .xml. A picture of the errors goes beside it."
    ),
]


@grouped(poses=pose_options)
def calibrate_pivot(
    path: PosesArgument,
    config: ConfigOption = None,
    output: OutputOption = None,
    tool: StylusOption = "Stylus",
    as_json: JsonOption = False,
    *,
    poses: Poses,
) -> None:
    """Find a stylus's or a needle's tip, from poses in which it swivels about it."""
    from sonostream.clients.calibration import pivot_from
    from sonostream.engine.calibration.chains import with_transform

    _check_output(output, config, path)
    old = options.load_config(config, lag_s=None)
    result = pivot_from(path, tool, old, poses.options)
    name = TransformName(f"{tool}Tip", tool)
    if output:
        fitted = {name: (result.matrix, result.error_mm)}
        new = with_transform(old, name, result.matrix)
        _save(output, config, old, new, fitted, result, "The stylus's tilt, in degrees")
    tip_mm = result.matrix[:3, 3].tolist()
    if as_json:
        terminal.print_json({"tip_mm": tip_mm, **_figures(result)})
    else:
        print(f"The tip is at {_millimetres(tip_mm)} in the frame of {tool}.")
        _print_figures(result, "poses")


@grouped(poses=pose_options)
def calibrate_phantom(
    path: PosesArgument,
    config: PhantomOption,
    output: OutputOption = None,
    tool: StylusOption = "Stylus",
    as_json: JsonOption = False,
    *,
    poses: Poses,
) -> None:
    """Find a phantom's pose, from a stylus that touches its landmarks in order."""
    import numpy as np

    from sonostream.clients.calibration import tool_poses
    from sonostream.engine.calibration import landmarks
    from sonostream.engine.calibration.chains import Chain, with_transform
    from sonostream.engine.calibration.pivot import tip_frame
    from sonostream.engine.events import Pose
    from sonostream.stream.formats.configurations.plus_phantom import read_phantom

    _check_output(output, config, path)
    phantom = read_phantom(config)
    old = options.load_config(config, lag_s=None)
    tip_name = TransformName(f"{tool}Tip", tool)
    tip_to_tool = Chain(tip_name, old).at(Pose({}, time_s=0))
    if tip_to_tool is None:
        raise SonostreamError(f"{config} has no {tip_name}. Run calibrate-pivot first.")
    matrices, times_s = tool_poses(path, tool, old, poses.options, needs_reference=True)
    if times_s is None:
        raise SonostreamError(f"{path} has no times, so a touch cannot be told from a movement. Add a time column.")
    found = landmarks.calibrate_phantom(matrices, times_s, tip_to_tool[:3, 3], phantom.landmarks)
    result = found.calibration
    name = TransformName("Phantom", old.reference_frame)
    fitted = {name: (result.matrix, result.error_mm)}
    new = with_transform(old, name, result.matrix)
    if moved_mm := np.linalg.norm(found.tip_mm - tip_to_tool[:3, 3]):
        terminal.note(
            f"The touches contradict {tip_name}: the tip lies {moved_mm:.1f} mm from there, at "
            f"{_millimetres(found.tip_mm.tolist())}. That tip was used, and replaces it in any output."
        )
        fitted[tip_name] = (tip_frame(found.tip_mm), result.error_mm)
        new = with_transform(new, tip_name, tip_frame(found.tip_mm))
    if output:
        _save(output, config, old, new, fitted, result, "The landmarks, in mm")
    if as_json:
        matrix = result.matrix.tolist()
        terminal.print_json({"phantom_to_reference": matrix, "tip_mm": found.tip_mm.tolist(), **_figures(result)})
    else:
        _print_matrix(name, result.matrix)
        _print_figures(result, "landmarks")


@grouped(poses=pose_options)
def calibrate_probe(
    sweep: SweepArgument,
    config: PhantomOption,
    output: OutputOption = None,
    validate: Annotated[
        Path | None, typer.Option(metavar="SWEEP", help="A second sweep of the phantom, to measure the error on.")
    ] = None,
    depth_mm: Annotated[
        float | None, typer.Option(metavar="MM", help="Store it for this depth setting, beside those of others.")
    ] = None,
    add_to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The configuration to add it to, in place of --config.")
    ] = None,
    tool: Annotated[str, typer.Option(metavar="NAME", help="The probe's marker, as in NAMEToTracker.")] = "Probe",
    as_json: JsonOption = False,
    *,
    poses: Poses,
) -> None:
    """Find where the image lies against the probe's marker, from a sweep of an N-wire phantom."""
    from sonostream.engine.calibration import probe
    from sonostream.engine.calibration.chains import with_probe_calibration
    from sonostream.engine.tracking.transforms import pixel_size
    from sonostream.stream.formats.configurations.plus_phantom import read_phantom

    source = add_to or config
    _check_output(output, source, sweep, validate, config if add_to else None)
    if depth_mm is not None and output and output.suffix.lower() != ".toml":
        raise SonostreamError("PLUS's XML holds one depth only. With --depth-mm, write a .toml file.")
    if validate and validate.resolve() == sweep.resolve():
        raise SonostreamError("--validate needs another sweep than the one that is fitted.")
    phantom = read_phantom(config)
    old = options.load_config(source, poses.options.lag_s)
    known = options.load_config(config, poses.options.lag_s) if add_to else old
    views = _wire_views(sweep, phantom, known, tool, poses)
    validation = _wire_views(validate, phantom, known, tool, poses._replace(path=None)) if validate else None
    result = probe.calibrate_probe(views, phantom.patterns, validation)
    name = TransformName(old.image_frame, tool)
    if output:
        new = with_probe_calibration(old, name, result, depth_mm)
        _save(output, source, old, new, {name: (result.matrix, result.error_mm)}, result, "The image, in pixels")
    pixel_mm = pixel_size(result.matrix)
    if as_json:
        terminal.print_json({"image_to_probe": result.matrix.tolist(), "pixel_mm": pixel_mm, **_figures(result)})
    else:
        _print_matrix(name, result.matrix)
        print(f"A pixel is {pixel_mm[0]:.4f} mm wide and {pixel_mm[1]:.4f} mm high.")
        _print_figures(result, "tracked frames")


def _wire_views(
    path: Path, phantom: "CalibrationPhantom", known: "Config", tool: str, poses: Poses
) -> "list[WireView]":
    from sonostream.clients.calibration import wire_views
    from sonostream.stream.formats.poses.posed_sweep import PosedSweep
    from sonostream.stream.formats.sweeps.opening import open_sweep

    sweep = open_sweep(path, as_frames=poses.path is not None)
    if poses.path:
        sweep = PosedSweep(sweep, poses.path, known, poses.options)
    views = wire_views(terminal.tracked(sweep, "Finding the wires", len(sweep)), tool, phantom, known)
    terminal.note(sweep.warning)
    return views


def _check_output(output: Path | None, source: Path | None, *inputs: Path | None) -> None:
    """Only a TOML configuration may be rewritten in place. Of PLUS's XML a copy is made."""
    from sonostream.stream.formats.files.outputs import check_output, keep_inputs

    if output is None:
        return
    is_xml = check_output(output, [".toml", ".xml"]) == ".xml"
    if is_xml and not (source and source.suffix.lower() == ".xml"):
        raise SonostreamError("An .xml output is a copy of a PLUS device-set file. Give one, or write a .toml file.")
    keep_inputs(output, *inputs, source if is_xml else None)


def _save(
    output: Path,
    source: Path | None,
    old: "Config",
    new: "Config",
    fitted: "Mapping[TransformName, tuple[Matrix, float]]",
    result: "Calibration",
    coverage: str,
) -> None:
    from sonostream.clients.calibration import config_content
    from sonostream.clients.calibration_picture import calibration_picture
    from sonostream.stream.formats.files.outputs import write_files
    from sonostream.stream.formats.files.private import as_private_as

    picture_path = output.with_name(f"{output.stem}.errors.png")
    picture = calibration_picture(result, str(next(iter(fitted))), coverage)
    with as_private_as(source):
        write_files({output: config_content(output, source, old, new, fitted), picture_path: picture})
    terminal.note(f"Wrote {output} and {picture_path}.")


def _figures(result: "Calibration") -> dict[str, float]:
    return {"error_mm": round(result.error_mm, 4), "used": result.used, "offered": result.offered}


def _print_figures(result: "Calibration", samples: str) -> None:
    print(f"It used {result.used} of {result.offered} {samples}.")
    print(f"The mean error is {result.error_mm:.2f} mm, on data that it was not fitted to.")


def _print_matrix(name: TransformName, matrix: "Matrix") -> None:
    print(name)
    print(descriptions.matrix(matrix))


def _millimetres(point: list[float]) -> str:
    return f"({', '.join(f'{value:.2f}' for value in point)}) mm"
