"""The commands that set a server up and run it."""

import logging
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.options import ImageNameOption, LagOption, ModelOnlyOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.engine.config import Config
    from sonostream.stream.server.settings import IgtlOut
    from sonostream.stream.server.sockets import Server
    from sonostream.stream.services.scanner import Bridge

_METRICS_PORT = 9464
_DEFAULT_FOLDER = Path("sonostream-cases")


def serve(
    config: Annotated[
        list[str] | None,
        typer.Option(metavar="[PROBE=]FILE", help="Used for any sender that does not send a configuration."),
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
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the cases in this folder, with their raw frames.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Bring back the case that was current in the folder.")
    ] = False,
    case: Annotated[
        str | None, typer.Option(metavar="NAME", help="The first case's name, or the one to resume.")
    ] = None,
    save_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the cases are kept without --record. By default sonostream-cases."),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs --keys.")] = "127.0.0.1",
    keys: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Let in only the clients made by `sonostream keys DIR`.")
    ] = None,
    publish_port: Annotated[int, typer.Option(min=0, max=65535, help="Fix the results' port, for a firewall.")] = 0,
    metrics: Annotated[str | None, typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics.")] = None,
    model: Annotated[
        str | None, typer.Option(help="default, classic, paper or FILE.onnx. A resumed case keeps its own.")
    ] = None,
    model_only: ModelOnlyOption = False,
    fetal_model: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A model made by `train fetal`.")
    ] = None,
) -> None:
    """Run the server until Ctrl-C. Its case is always kept on the disk."""
    from sonostream.clients.jobs.sweeps import warm_model
    from sonostream.engine.bone.spec import model_spec
    from sonostream.stream import account
    from sonostream.stream.connection import parse_address
    from sonostream.stream.control import check_case_name
    from sonostream.stream.keys import ServerKeys, read_keys
    from sonostream.stream.protocol import DEFAULT_PORT
    from sonostream.stream.server.settings import Settings
    from sonostream.stream.server.sockets import Server
    from sonostream.stream.storage.archive import Archive
    from sonostream.stream.storage.finding import find_case

    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%Y-%m-%d %H:%M:%S"
    )
    if igtl_commands and not igtl_out:
        raise SonostreamError("--igtl-commands needs --igtl-out.")
    if case is not None:
        check_case_name(case)
    configs = _configs(config or [], lag)
    server_keys = read_keys(keys, ServerKeys) if keys else None
    with Server(DEFAULT_PORT if port is None else port, host, server_keys, publish_port) as server:
        _stop_on_signals(server)
        model_source = model_spec(model or "default", model_only)
        folder = record or save_dir or _DEFAULT_FOLDER
        if resume and not (record or save_dir):
            folder = account.cases_folder_to_resume(server.port, folder)
        if resume:
            stored = find_case(Archive(folder, server.port), case).info
            if model is None:
                model_source = stored.model_source
            if not config and lag is None:
                configs |= stored.configs
        settings = Settings(
            folder=folder,
            configs=configs,
            record=record is not None,
            resume=resume,
            case=case,
            fetal_model=fetal_model,
            scanners=_scanners(igtl or [], configs, igtl_image),
            igtl_out=_igtl_out(igtl_out, igtl_commands) if igtl_out else None,
        )
        if metrics:
            from sonostream.stream.server.metrics import serve_metrics

            serve_metrics(parse_address(metrics, _METRICS_PORT), lambda: server.status)
        bone_model = warm_model(model_source, terminal.progress_bar, cancelled=lambda: server.stopping)

        def announce() -> None:
            if port != 0:
                account.remember_cases_folder(server.port, folder)
            print(f"Ready at {server.address}", flush=True)

        if not server.stopping:
            server.run(bone_model, settings, on_ready=announce)
    if final := server.status:
        for name, counts in final.probes.items():
            fates = descriptions.fates(counts.compounded, counts.skipped, final.details[name].problems)
            terminal.note(f"{descriptions.printable(name)}: {fates}")
    terminal.note("Stopped.")


def _stop_on_signals(server: "Server") -> None:
    """A closed terminal saves the case too, but leaves it unfinished."""
    for asked in (signal.SIGINT, signal.SIGTERM):
        signal.signal(asked, lambda *_: server.stop())
    if sys.platform == "win32":
        closed = signal.SIGBREAK
    else:
        closed = signal.SIGHUP
    if signal.getsignal(closed) != signal.SIG_IGN:  # As it is under nohup.
        signal.signal(closed, lambda *_: server.stop(finished=False))


def _configs(values: list[str], lag_s: float | None) -> "dict[str, Config]":
    configs = {"": options.load_config(None, lag_s)}
    for probe, file in _by_probe(values, "--config").items():
        configs[probe] = options.load_config(Path(file), lag_s)
    return configs


def _scanners(values: list[str], configs: "dict[str, Config]", image_name: str | None) -> "list[Bridge]":
    from sonostream.stream.connection import parse_address
    from sonostream.stream.igtl.source import DEFAULT_PORT
    from sonostream.stream.services.scanner import Bridge

    scanners = []
    for given, address in _by_probe(values, "--igtl").items():
        probe = given or "live"
        scanners.append(
            Bridge(parse_address(address, DEFAULT_PORT), probe, configs.get(probe, configs[""]), image_name)
        )
    return scanners


def _igtl_out(value: str, commands: bool) -> "IgtlOut":
    from sonostream.stream.connection import parse_address
    from sonostream.stream.igtl.source import DEFAULT_PORT
    from sonostream.stream.server.settings import IgtlOut

    ((probe, address),) = _by_probe([value], "--igtl-out").items()
    return IgtlOut(parse_address(address, DEFAULT_PORT + 1), commands, probe or None)


def _by_probe(values: list[str], option: str) -> dict[str, str]:
    """The values of an option of the form [PROBE=]VALUE. One that names no probe is under ""."""
    named: dict[str, str] = {}
    for value in values:
        probe = ""
        if "=" in value and not Path(value).exists():
            probe, _, value = value.partition("=")
        if probe in named:
            raise SonostreamError(f"{option} is given twice for one probe. Name each, as in {option} left=...")
        named[probe] = value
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
    roles: dict[str, Role] = {name: role for role, names in asked.items() for name in names}
    if not roles:
        roles = {role: role for role in asked}
    for path, role in zip(add_clients(folder, roles), roles.values(), strict=True):
        print(f"Made {path}, for a {role}.")
    print(f"Start the server with --keys {folder}. Copy each client its own file, to give as --key FILE.")
