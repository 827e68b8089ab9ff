"""What to run before an operation: the check of a feed, and the measurement of its lag."""

import itertools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.groups import Poses, grouped, pose_options
from sonostream.clients.cli.options import ConfigOption, ImageNameOption, JsonOption
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.names import parsed

if TYPE_CHECKING:
    from sonostream.clients.sources import OpenedSweep
    from sonostream.engine.config import Config
    from sonostream.stream.formats.poses.posed_sweep import PosedSweep
    from sonostream.stream.formats.sweeps.sweep import Sweep

Report = dict[str, Any]

_BACKGROUND_FRAMES = 25


@grouped(poses=pose_options)
def check(
    sweep: Annotated[
        Path | None, typer.Argument(metavar="SWEEP", help="A recording to check, in place of a scanner.")
    ] = None,
    igtl: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The scanner's OpenIGTLink server.")
    ] = "127.0.0.1:18944",
    config: ConfigOption = None,
    igtl_image: ImageNameOption = None,
    seconds: Annotated[float, typer.Option(min=0.2, max=600, help="How long to listen.")] = 3.0,
    as_json: JsonOption = False,
    *,
    poses: Poses,
) -> None:
    """Listen to a scanner, and say what arrives and what is missing. It fails unless frames can be compounded."""
    from sonostream.clients.sources import OpenedSweep, Reading

    if sweep:
        report = _check_recording(OpenedSweep(sweep, Reading(config, poses.path, poses.options), strict=False))
    else:
        report = _check_scanner(igtl, options.load_config(config, poses.options.lag_s), igtl_image, seconds)
    problems = report["problems"]
    report["ready"] = not problems
    report["warnings"] = [warning for warning in report["warnings"] if warning and warning not in problems]
    if as_json:
        terminal.print_json(report)
    else:
        _print_report(report)
    for warning in report["warnings"]:
        terminal.note(warning)
    if problems:
        raise SonostreamError("\n".join(problems))


def _check_recording(source: "OpenedSweep") -> Report:
    from sonostream.engine.events import Drop, Frame, Pose, Scan
    from sonostream.engine.inspection import Inspection

    inspection = Inspection(source.config)
    for event in source.events():
        if isinstance(event, Frame | Scan | Pose | Drop):
            inspection.add(event)
    report = {"streams": {}, **inspection.report()}
    report["warnings"].append(source.warning)
    if source.contradiction:
        report["problems"].append(source.contradiction)
    return report


def _check_scanner(address: str, config: "Config", image_name: str | None, seconds: float) -> Report:
    from sonostream.engine.events import Drop, Frame, Pose, Scan
    from sonostream.engine.inspection import Inspection
    from sonostream.stream.connection import parse_address
    from sonostream.stream.igtl.framing import Unpacker
    from sonostream.stream.igtl.source import DEFAULT_PORT, listen_to
    from sonostream.stream.igtl.translator import Translator

    inspection = Inspection(config)
    translator = Translator(config, image_name)
    unpacker = Unpacker()
    problems = []
    deadline = time.monotonic() + seconds
    try:
        for event in listen_to(parse_address(address, DEFAULT_PORT), translator, unpacker):
            if isinstance(event, Frame | Scan | Pose | Drop):
                inspection.add(event)
            if time.monotonic() > deadline:
                break
    except SonostreamError as error:
        if not translator.streams:
            raise
        problems.append(str(error))

    report = {"streams": translator.streams, **inspection.report()}
    if translator.problem():
        problems.append(translator.problem())
    if damaged := unpacker.damaged + translator.unreadable:
        problems.append(f"{damaged} messages were damaged.")
    if translator.scan and not report["frames"]:
        problems.append(
            f"Only 3-D images arrive ({translator.scan}), with no poses. They serve fetal queries, and are not "
            "compounded."
        )
    else:
        problems += report["problems"]
    if problems and "missing_transform" in report["frames"] and translator.cut_names():
        problems.append(translator.cut_names())
    report["problems"] = problems
    report["warnings"].append(translator.ignored_lag())
    return report


def _print_report(report: Report) -> None:
    for name, value in report.items():
        if value and name not in ("ready", "problems", "warnings"):
            shown = descriptions.fields(value) if isinstance(value, dict) else value
            print(f"{name:9} {shown}")
    print("Ready." if report["ready"] else "NOT READY")


@grouped(poses=pose_options)
def calibrate_lag(
    video: Annotated[Path, typer.Argument(help="Images of a water tank's floor, while the probe moves up and down.")],
    tracker: Annotated[Path | None, typer.Argument(help="The poses, if they are in another file.")] = None,
    tool: Annotated[
        str | None,
        typer.Option(metavar="TRANSFORM", help="The probe's pose. By default, the first that starts with ProbeTo."),
    ] = None,
    as_json: JsonOption = False,
    *,
    poses: Poses,
) -> None:
    """Measure how late the images are, against the poses."""
    from sonostream.engine.tracking.lag import measure_lag

    frames = _posed_frames(video, tracker or poses.path or video, poses)
    track = list(frames.poses())
    name = _probe_pose_name((name for pose in track for name in pose.transforms), tool)
    valid = [pose for pose in track if name in pose.transforms and pose.statuses.get(name, "OK") == "OK"]
    lag = measure_lag(_floor_rows(frames), [(pose.time_s, pose.transforms[name][:3, 3]) for pose in valid])
    lag_ms = 1000 * lag.lag_s
    if as_json:
        terminal.print_json({"lag_s": lag.lag_s, "tracker_lag_ms": round(-lag_ms, 1), "correlation": lag.correlation})
        return
    print(f"The images lag the poses by {lag_ms:.1f} ms (correlation {lag.correlation:.3f}).")
    print(f"PLUS calls this a tracker lag of {-lag_ms:.1f} ms. Use --lag {lag.lag_s}.")


def _posed_frames(video: Path, tracker: Path, poses: Poses) -> "PosedSweep":
    """The images with their poses. If the files open only the other way round, the error says so."""
    from sonostream.stream.formats.poses.posed_sweep import with_poses
    from sonostream.stream.formats.sweeps.opening import open_sweep

    try:
        return with_poses(open_sweep(video), tracker, options=poses.options)
    except SonostreamError as error:
        try:
            next(iter(with_poses(open_sweep(tracker), video, options=poses.options)))
        except (SonostreamError, StopIteration):
            raise error from None
        raise SonostreamError(f"The files are swapped. Give the images, {tracker}, and then the poses.") from error


def _probe_pose_name(seen: Iterable[str], wanted: str | None) -> str:
    names = list(dict.fromkeys(seen))
    if wanted:
        matches = [text for text in names if text == wanted]
    else:
        matches = [text for text in names if (name := parsed(text)) and name.start == "Probe"]
    if not matches:
        raise SonostreamError(
            f"There is no pose named {wanted or 'ProbeTo...'}. "
            f"Seen: {', '.join(names) or 'none'}. Give the tracker's file, or --tool."
        )
    return matches[0]


def _floor_rows(frames: "Sweep") -> list[tuple[float, float]]:
    """Each frame's time, and the row of the tank's floor. A first pass finds what never moves on the screen."""
    from sonostream.engine.picture.pixels import GreyScale
    from sonostream.engine.tracking.lag import floor_row, still_background

    to_grey = GreyScale()
    spread = itertools.islice(frames, 0, None, len(frames) // _BACKGROUND_FRAMES + 1)
    samples = [to_grey(frame.pixels) for frame in spread if frame.image_valid]
    background = still_background([grey for grey in samples if grey.shape == samples[0].shape]) if samples else None
    return [
        (frame.time_s, floor_row(to_grey(frame.pixels), background))
        for frame in terminal.tracked(frames, "Finding the floor", len(frames))
        if frame.image_valid
    ]
