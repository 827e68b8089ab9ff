"""The commands that set a server up and run it."""

import logging
import signal
from pathlib import Path
from typing import Annotated

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.options import ImageNameOption, LagOption, ModelOption
from sonostream.engine.errors import SonostreamError


def serve(
    config: Annotated[
        list[str] | None, typer.Option(metavar="[PROBE=]FILE", help="The configuration for senders that bring none.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 18950; 0 takes any free one.")] = None,
    igtl: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[PROBE=]HOST:PORT", help="Connect to a scanner's OpenIGTLink server. Repeat it for more."
        ),
    ] = None,
    igtl_image: ImageNameOption = None,
    lag: LagOption = None,
    igtl_out: Annotated[
        str | None,
        typer.Option(metavar="[PROBE=][HOST:]PORT", help="Serve results to 3D Slicer. It has no authentication."),
    ] = None,
    igtl_commands: Annotated[
        bool, typer.Option("--igtl-commands", help="Obey PLUS's reconstruction commands there.")
    ] = False,
    record: Annotated[Path | None, typer.Option(metavar="DIR", help="Record every case in this folder.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Bring back the case last recorded there.")] = False,
    case: Annotated[
        str | None, typer.Option(metavar="NAME", help="The first case's name, or the one to resume.")
    ] = None,
    save_dir: Annotated[Path, typer.Option(metavar="DIR", help="Where volumes are saved without --record.")] = Path(
        "sonostream-cases"
    ),
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs --keys.")] = "127.0.0.1",
    keys: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Let in only the clients made by `sonostream keys DIR`.")
    ] = None,
    publish_port: Annotated[int, typer.Option(min=0, max=65535, help="Fix the results' port, for a firewall.")] = 0,
    metrics: Annotated[str | None, typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics.")] = None,
    model: ModelOption = "default",
    fetal_model: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A model made by `train fetal`.")
    ] = None,
) -> None:
    """Run the server until Ctrl-C."""
    from sonostream.clients.jobs.sweeps import warm_model
    from sonostream.stream.connection import parse_address
    from sonostream.stream.igtl.bridge import Bridge
    from sonostream.stream.igtl.source import DEFAULT_PORT as IGTL_PORT
    from sonostream.stream.keys import ServerKeys, read_keys
    from sonostream.stream.protocol import DEFAULT_PORT
    from sonostream.stream.server.settings import IgtlOut, Settings
    from sonostream.stream.server.sockets import Server

    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%Y-%m-%d %H:%M:%S"
    )
    if resume and not record:
        raise SonostreamError("--resume needs --record DIR, the folder that holds the recording.")
    if igtl_commands and not igtl_out:
        raise SonostreamError("--igtl-commands needs --igtl-out.")
    if case is not None and not (case.isprintable() and 0 < len(case) <= 100):
        raise SonostreamError("A case's name is 1 to 100 printable characters.")
    files: dict[str | None, str | None] = {None: None, **_by_probe(config or [], "--config")}
    configs = {probe: options.load_config(Path(file) if file else None, lag_s=lag) for probe, file in files.items()}
    scanners = [
        Bridge(
            parse_address(address, IGTL_PORT), probe or "live", configs.get(probe or "live", configs[None]), igtl_image
        )
        for probe, address in _by_probe(igtl or [], "--igtl").items()
    ]
    outs = [
        IgtlOut(parse_address(a, IGTL_PORT + 1), igtl_commands, p)
        for p, a in _by_probe([igtl_out] if igtl_out else [], "").items()
    ]
    settings = Settings(
        configs, record or save_dir, bool(record), resume, case, fetal_model, scanners, next(iter(outs), None)
    )
    with Server(
        DEFAULT_PORT if port is None else port, host, read_keys(keys, ServerKeys) if keys else None, publish_port
    ) as server:
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, lambda *_: server.stop())
        if metrics:
            from sonostream.stream.server.metrics import serve_metrics

            serve_metrics(parse_address(metrics, 9464), lambda: server.status)
        bone_model = warm_model(model, terminal.progress_bar, cancelled=lambda: server.stopping)
        if not server.stopping:
            server.run(bone_model, settings, on_ready=lambda: print(f"Ready at {server.address}", flush=True))
    if final := server.status:
        for name, counts in final.probes.items():
            terminal.note(
                f"{name}: {descriptions.fates(counts.compounded, counts.skipped, final.details[name].problems)}"
            )
    terminal.note("Stopped.")


def _by_probe(values: list[str], option: str) -> dict[str | None, str]:
    named: dict[str | None, str] = {}
    for value in values:
        probe, _, rest = value.partition("=") if "=" in value and not Path(value).exists() else ("", "", value)
        if (probe or None) in named:
            raise SonostreamError(f"{option} is given twice for one probe. Name each, as in {option} left=...")
        named[probe or None] = rest
    return named


def keys(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the keys are kept.")],
    sender: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A client that may only send frames.")
    ] = None,
    viewer: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A client that may only look.")] = None,
    operator: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A client that may do everything.")] = None,
) -> None:
    """Make the keys that a server needs to listen beyond this machine. By default, one client of each role."""
    from sonostream.stream.keys import Role, add_clients

    asked: dict[Role, list[str]] = {"sender": sender or [], "viewer": viewer or [], "operator": operator or []}
    roles: dict[str, Role] = {name: role for role, names in asked.items() for name in names} or {
        role: role for role in asked
    }
    for path, role in zip(add_clients(folder, roles), roles.values(), strict=True):
        print(f"Made {path}, for a {role}.")
    print(f"Start the server with --keys {folder}. Copy each client its own file, to give as --key FILE.")
