"""What to run before an operation: the check of a feed, and the measurement of its lag."""

import time
from pathlib import Path
from typing import Annotated

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.groups import Poses, grouped, pose_options
from sonostream.clients.cli.options import ConfigOption, ImageNameOption, JsonOption
from sonostream.engine.errors import SonostreamError


@grouped(poses=pose_options)
def check(
    sweep: Annotated[
        Path | None, typer.Argument(metavar="[SWEEP]", help="A recording to check, in place of a scanner.")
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
    from sonostream.clients.sources import Reading, Source
    from sonostream.engine.events import Drop, Frame, Pose
    from sonostream.engine.inspection import Inspection
    from sonostream.stream.connection import parse_address
    from sonostream.stream.igtl.framing import Unpacker
    from sonostream.stream.igtl.source import DEFAULT_PORT, listen_to
    from sonostream.stream.igtl.translator import Translator

    source = Source(sweep, Reading(config, *poses)) if sweep else None
    settings = source.config if source else options.load_config(config, poses.options.lag_s)
    inspection, translator, unpacker = Inspection(settings), Translator(settings, igtl_image), Unpacker()
    deadline = time.monotonic() + seconds
    for event in source.events() if source else listen_to(parse_address(igtl, DEFAULT_PORT), translator, unpacker):
        if isinstance(event, Frame | Pose | Drop):
            inspection.add(event)
        if not source and time.monotonic() > deadline:
            break
    report, damaged = inspection.report(), unpacker.damaged + translator.unreadable
    missing = [
        *filter(None, [translator.problem(), f"{damaged} messages were damaged." * bool(damaged)]),
        *report.pop("problems"),
    ]
    report = {"ready": not missing, "streams": translator.streams, **report, "problems": missing}
    if as_json:
        terminal.print_json(report)
    else:
        for name, value in report.items():
            if value and name not in ("ready", "problems"):
                shown = descriptions.fields(value) if isinstance(value, dict) else value
                print(f"{name:9} {shown}")
        print("NOT READY" if missing else "Ready.")
    if missing:
        raise SonostreamError("\n".join(missing))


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
    from sonostream.engine.picture.pixels import GreyScale
    from sonostream.engine.tracking.lag import floor_row, measure_lag
    from sonostream.stream.formats.poses.posed_sweep import with_poses
    from sonostream.stream.formats.sweeps.opening import open_sweep

    frames = with_poses(open_sweep(video), tracker or poses.path or video, options=poses.options)
    to_grey, track = GreyScale(), list(frames.poses())
    names = list(dict.fromkeys(name for pose in track for name in pose.transforms))
    name = tool or next((name for name in names if name.startswith("ProbeTo")), "")
    if name not in names:
        raise SonostreamError(
            f"There is no pose named {name or 'ProbeTo...'}. "
            f"Seen: {', '.join(names) or 'none'}. Give the tracker's file, or --tool."
        )
    rows = [
        (f.time_s, floor_row(to_grey(f.pixels)))
        for f in terminal.tracked(frames, "Finding the floor", len(frames))
        if f.image_valid
    ]
    valid = [pose for pose in track if name in pose.transforms and pose.statuses.get(name, "OK") == "OK"]
    lag = measure_lag(rows, [(pose.time_s, pose.transforms[name][:3, 3]) for pose in valid])
    if as_json:
        terminal.print_json(
            {"lag_s": lag.lag_s, "tracker_lag_ms": round(-1000 * lag.lag_s, 1), "correlation": lag.correlation}
        )
        return
    print(f"The images lag the poses by {1000 * lag.lag_s:.1f} ms (correlation {lag.correlation:.3f}).")
    print(f"PLUS calls this a tracker lag of {-1000 * lag.lag_s:.1f} ms. Use --lag {lag.lag_s}.")
