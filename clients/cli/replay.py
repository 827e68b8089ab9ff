"""Plays recordings, to a server or as an OpenIGTLink server."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.groups import Poses, grouped, pose_options
from sonostream.clients.cli.options import (
    ConfigOption,
    FaultsOption,
    KeyOption,
    ServerOption,
    UntilOption,
    VoxelOption,
)
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.engine.config import Config
    from sonostream.engine.volume.dense import Volume
    from sonostream.stream.control import Control
    from sonostream.stream.recording.playback import RecordedSweep

_PATIENCE_S = 30.0


@grouped(poses=pose_options)
def replay(
    sweep: Annotated[
        Path,
        typer.Argument(
            metavar="SWEEP|VOLUMES", help="A sweep or recording; or a volume, a 4-D file or a folder of volumes."
        ),
    ],
    config: ConfigOption = None,
    server: ServerOption = None,
    speed: Annotated[str, typer.Option(metavar="X|max", help="A multiple of the recorded pace.")] = "1",
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end, until Ctrl-C.")] = False,
    igtl: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Play it as PlusServer would, once a client connects.")
    ] = None,
    probe: Annotated[str, typer.Option(help="The probe whose volume the frames join.")] = "replay",
    recorded_probe: Annotated[
        str | None, typer.Option(help="The probe to play, of a recording that has several.")
    ] = None,
    until: UntilOption = None,
    faults: FaultsOption = "",
    voxel_mm: VoxelOption = None,
    key: KeyOption = None,
    *,
    poses: Poses,
) -> None:
    """Play a recording to the server, as a scanner would."""
    from sonostream.clients.sources import OpenedSweep, Reading
    from sonostream.simulators.faults import parse_faults, with_faults
    from sonostream.simulators.replay import paced
    from sonostream.stream.formats.sweeps.opening import holds_volumes
    from sonostream.stream.formats.volumes.scans import read_scans
    from sonostream.stream.recording.playback import NoFramesError, recorded_scans

    multiple = options.speed_multiple(speed)
    chosen_faults = parse_faults(faults)
    case = None if igtl or not sweep.exists() else _current_case(server)
    pass_numbers = itertools.count() if loop else range(1)
    if not poses.path and (voxel_mm or holds_volumes(sweep)):
        if igtl:
            raise SonostreamError("--igtl plays sweeps, not volumes.")
        voxel_size = options.voxel_size(voxel_mm)
        _send_volumes((read_scans(sweep, voxel_size) for _ in pass_numbers), multiple, server, case)
        return
    try:
        source = OpenedSweep(sweep, Reading(config, poses.path, poses.options, probe=recorded_probe, until=until))
    except NoFramesError as error:
        if igtl or next(recorded_scans(error.path), None) is None:
            raise
        recording = error.path
        _send_volumes((recorded_scans(recording) for _ in pass_numbers), multiple, server, case)
        return
    passes = (with_faults(paced(source.events(), multiple), chosen_faults, seed) for seed in pass_numbers)
    total = None if loop else len(source.sweep)
    own_config = source.config if source.configured else None
    if igtl:
        _as_plus_server(passes, igtl, own_config, total)
    else:
        to_server(passes, own_config, server, probe, total, case, source.recording)
    terminal.note(source.warning)
    if source.recording and source.recording.began_mid_case:
        terminal.note("The recording began in mid-case. Only `reconstruct` adds the volume from before it.")


def to_server(
    passes: Iterable[Iterator[Any]],
    config: "Config | None",
    server: str | None,
    probe: str,
    total: int | None,
    case: str | None = None,
    recording: "RecordedSweep | None" = None,
) -> None:
    """Sends events to a server, and prints what became of the frames.

    passes: of events, and of damaged messages as lists of parts.
    case: the id of the case that they are meant for, if that is known.
    recording: the server's own that they come from, whose CT and plan are loaded first.
    """
    from sonostream.engine.events import Command, Configure, Drop, Frame, Pose, Scan
    from sonostream.stream.control import Control
    from sonostream.stream.sender import Sender

    doubt = recording.doubt if recording else ""
    with (
        Sender(config, server, probe, "replay", timeout_s=_PATIENCE_S, doubt=doubt) as sender,
        Control(server, _PATIENCE_S) as control,
    ):
        _require_case(case, sender.case)
        _require_case(sender.case, control.join_case())
        if recording:
            _send_ct(recording.path, control, probe)
        if sender.already_compounded:
            count = sender.already_compounded
            terminal.note(f"Adding to the {count} frames in {probe}'s volume. `sonostream reset` clears it.")
        with terminal.progress_bar("Sending", total) as advance:
            for events in passes:
                has_begun = False
                for event in events:
                    if isinstance(event, list):
                        control.connection.try_send(event)
                        control.connection.receive(1)
                    elif isinstance(event, Command):
                        sender.flush()
                        getattr(control, event.action)(probe)
                    elif isinstance(event, Configure) and has_begun:  # A new calibration emptied the volume.
                        sender.flush()
                        control.reset(probe)
                    elif isinstance(event, Pose):
                        sender.send(event)
                    elif isinstance(event, Frame | Scan | Drop):
                        sender.send(event)
                        has_begun = True
                        advance()
                sender.flush()
                skipped = {fate: count for fate, count in sender.fates.items() if fate != "compounded"}
                descriptions.require_frames(sender.fates["compounded"], skipped, sender.problems)
    print(descriptions.fates(sender.fates["compounded"], skipped, sender.problems))


def _send_ct(recording: Path, control: "Control", probe: str) -> None:
    from sonostream.stream.recording.ct_playback import send_recorded_ct

    try:
        terminal.note(send_recorded_ct(recording, control, probe))
    except SonostreamError as error:  # A sender's key may replay the frames, but not load a CT.
        terminal.note(f"The recording's CT was not loaded. {error}")


def _current_case(server: str | None) -> str | None:
    """The id of the server's case. Reading a large file takes long enough for the next patient's to begin."""
    from sonostream.stream.connection import NoServerError
    from sonostream.stream.control import Control

    with suppress(NoServerError), Control(server, timeout_s=0.5) as control:
        return control.join_case()
    return None


def _require_case(meant: str | None, current: str) -> None:
    if meant not in (None, current):
        raise SonostreamError("The server has begun a new case since this replay started. Nothing was sent.")


def _as_plus_server(passes: Iterable[Iterator[Any]], address: str, config: "Config | None", total: int | None) -> None:
    from sonostream.engine.events import Frame, Pose, Scan
    from sonostream.simulators.plus_server import PlusServer
    from sonostream.stream.connection import parse_address
    from sonostream.stream.igtl.source import DEFAULT_PORT

    with closing(PlusServer(parse_address(address, DEFAULT_PORT), config)) as plus:
        print(f"Waiting for an OpenIGTLink client on port {plus.port}", flush=True)
        plus.wait_for_client()
        with terminal.progress_bar("Sending", total) as advance:
            for event in itertools.chain.from_iterable(passes):
                if isinstance(event, Frame | Scan | Pose):
                    plus.send(event)
                if isinstance(event, Frame | Scan):
                    advance()


def _send_volumes(
    passes: "Iterable[Iterable[Volume]]", speed: float | None, server: str | None, case: str | None
) -> None:
    """Sends one a second, at normal speed."""
    from sonostream.stream.control import Control

    with Control(server, timeout_s=60) as control:
        _require_case(case, control.join_case())
        for index, scan in enumerate(itertools.chain.from_iterable(passes)):
            if speed and index:
                time.sleep(1 / speed)
            print(f"Sent volume {control.send_volume(scan)}", flush=True)
