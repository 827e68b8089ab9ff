"""The server, and the commands that talk to one."""

import itertools
import logging
import math
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.options import (
    ChannelOption,
    ConfigOption,
    JsonOption,
    ModelOption,
    PointsOption,
    ProbeOption,
    ServerOption,
    SurfaceOption,
    VoxelOption,
)
from sonostream.engine.errors import SonostreamError


def serve(
    config: Annotated[Path | None, typer.Option(help="The configuration for senders that bring none.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 18950; 0 takes any free one.")] = None,
    model: ModelOption = "default",
    fetal_model: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A model made by `train fetal`.")
    ] = None,
) -> None:
    """Run the server until Ctrl-C."""
    from sonostream.stream.protocol import DEFAULT_PORT
    from sonostream.stream.server.sockets import Server

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    default_config = options.load_config(config)
    with Server(DEFAULT_PORT if port is None else port) as server:
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, lambda *_: server.stop())
        bone_model = terminal.warm_model(model, cancelled=lambda: server.stopping)
        if not server.stopping:
            print(f"Ready at {server.address}", flush=True)
        final = server.run(default_config, bone_model, fetal_model).status(time.monotonic())
    for name, counts in final.probes.items():
        terminal.note(
            f"{name}: {terminal.describe_fates(counts.compounded, counts.skipped, final.details[name].problems)}"
        )
    terminal.note("Stopped.")


def replay(
    sweep: Annotated[
        Path, typer.Argument(metavar="SWEEP|VOLUMES", help="A sweep; or a volume, a 4-D file or a folder of volumes.")
    ],
    config: ConfigOption = None,
    server: ServerOption = None,
    speed: Annotated[str, typer.Option(metavar="X|max", help="A multiple of the recorded pace.")] = "1",
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end, until Ctrl-C.")] = False,
    probe: Annotated[str, typer.Option(help="The probe whose volume the frames join.")] = "replay",
    voxel_mm: VoxelOption = None,
) -> None:
    """Play a recording to the server, as a scanner would."""
    from sonostream.simulators.replay import paced
    from sonostream.stream.formats.sweeps import holds_volumes, open_sweep
    from sonostream.stream.sender import Sender

    multiple = _parse_speed(speed)
    if holds_volumes(sweep):
        _replay_volumes(sweep, server, multiple, loop, options.voxel_size(voxel_mm))
        return
    frames = open_sweep(sweep)
    with Sender(options.load_config(config) if config else None, server, probe, "replay") as sender:
        if sender.already_compounded:
            terminal.note(
                f"Adding to the {sender.already_compounded} frames in {probe}'s volume. `sonostream reset` clears it."
            )
        with terminal.progress_bar("Replaying", None if loop else len(frames)) as advance:
            for _ in itertools.count() if loop else range(1):
                for frame in paced(frames, multiple):
                    sender.send(frame)
                    advance()
                sender.flush()
                skipped = {fate: count for fate, count in sender.fates.items() if fate != "compounded"}
                terminal.require_frames(sender.fates["compounded"], skipped, sender.problems)
    terminal.note(frames.warning)
    if sender.server_restarts:
        raise SonostreamError("The server restarted during the replay, so its volume lacks the earlier frames.")
    print(terminal.describe_fates(sender.fates["compounded"], skipped, sender.problems))


def _replay_volumes(
    path: Path, server: str | None, speed: float | None, loop: bool, voxel_mm: list[float] | None
) -> None:
    """One a second, at normal speed."""
    from sonostream.stream.control import Control
    from sonostream.stream.formats.scans import read_scans

    with Control(server, timeout_s=60) as control:
        scans = itertools.chain.from_iterable(
            read_scans(path, voxel_mm) for _ in (itertools.count() if loop else range(1))
        )
        for index, scan in enumerate(scans):
            time.sleep(1 / speed if speed and index else 0)
            print(f"Sent volume {control.send_volume(scan)}", flush=True)


def _parse_speed(text: str) -> float | None:
    if text.lower() == "max":
        return None
    try:
        multiple = float(text.lower().removesuffix("x"))
    except ValueError:
        multiple = math.nan
    if not multiple >= 0.001:
        raise SonostreamError(f"--speed is {text}; give a number from 0.001 up, such as 2, or max.")
    return multiple


def monitor(
    server: ServerOption = None,
    probe: ProbeOption = None,
    screenshot: Annotated[
        Path | None, typer.Option(metavar="F.png", help="Save one picture and exit. Needs no display.")
    ] = None,
) -> None:
    """Watch the frames, their maps and the growing volume."""
    from sonostream.clients.monitor import launch

    if screenshot:
        launch.save_screenshot(server, probe, screenshot)
    elif problem := launch.display_problem():
        raise SonostreamError(problem)
    else:
        launch.show(server, probe)


def status(server: ServerOption = None, as_json: JsonOption = False) -> None:
    """Show what became of every frame."""
    from sonostream.stream.control import Control

    with Control(server) as control:
        state = control.status()
    if as_json:
        terminal.print_json(
            {key: getattr(state, key) for key in ("probes", "details", "rejected_messages", "registration", "volumes")}
        )
        return
    for name, counts in state.probes.items():
        details = state.details[name]
        mode = details.source + ", paused" * details.paused
        print(f"{name} ({mode}): {counts.received} received, {counts.waiting} waiting, ", end="")
        print(terminal.describe_fates(counts.compounded, counts.skipped, details.problems))
    if not state.probes:
        print("The server is ready. No probe has connected.")
    if state.volumes:
        print("Volumes held:", ", ".join(str(volume.number) for volume in state.volumes))
    if live := state.registration:
        print(terminal.describe_registration(live.result) if live.result else f"Not registered. {live.problem}")
    if state.rejected_messages:
        print(f"{state.rejected_messages} malformed messages were rejected.")


def save(
    output: Annotated[Path, typer.Argument(metavar="VOLUME", help="A .nrrd, .nii, .nii.gz or .mha file.")],
    server: ServerOption = None,
    channel: ChannelOption = "bone",
    surface: SurfaceOption = None,
    points: PointsOption = None,
    probe: ProbeOption = None,
) -> None:
    """Save the live volume."""
    from sonostream.clients.cli.outputs import Outputs
    from sonostream.stream.control import Control

    outputs = Outputs(output, channel, surface, points)
    with Control(server) as control:
        print(outputs.write(lambda wanted: control.snapshot(wanted, probe)))


def pause(server: ServerOption = None, probe: ProbeOption = None) -> None:
    """Stop compounding. Frames still get their maps."""
    from sonostream.stream.control import Control

    with Control(server) as control:
        print(f"Paused {control.pause(probe)}.")


def resume(server: ServerOption = None, probe: ProbeOption = None) -> None:
    """Compound again after a pause."""
    from sonostream.stream.control import Control

    with Control(server) as control:
        print(f"Resumed {control.resume(probe)}.")


def reset(server: ServerOption = None, probe: ProbeOption = None) -> None:
    """Discard a probe's volume and counts."""
    from sonostream.stream.control import Control

    with Control(server) as control:
        print(f"Reset {control.reset(probe)}.")
