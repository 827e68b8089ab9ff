"""The `demo` command: a server, the simulators and the monitor, in one process."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonostream.clients.cli import terminal

if TYPE_CHECKING:
    from sonostream.clients.cli.demo_case import DemoCase

_PATIENCE_S = 60.0  # The server shares this process with the simulators, which compile on their first run.


def demo(
    headless: Annotated[bool, typer.Option("--headless", help="Run to the end without a window.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the volumes, pictures and reports go.")] = Path(
        "sonostream-demo"
    ),
    frames: Annotated[int, typer.Option(min=10, max=100_000, help="The sweep's length.")] = 240,
) -> None:
    """A simulated case: calibrate, sweep a spine, register, check, guide a screw and report. Then a fetal head."""
    from sonostream.clients.cli.demo_case import DemoCase, DemoStopped
    from sonostream.clients.jobs.sweeps import warm_model
    from sonostream.clients.monitor import launch
    from sonostream.stream.formats.files.outputs import make_folder
    from sonostream.stream.server.settings import Settings
    from sonostream.stream.server.sockets import Server

    make_folder(out)
    if not headless and (problem := launch.display_problem()):
        terminal.note(f"Running without a window. {problem}")
        headless = True
    model = warm_model("default", terminal.progress_bar)
    with TemporaryDirectory() as cases, Server(0) as server, ThreadPoolExecutor(2) as threads, suppress(DemoStopped):
        threads.submit(server.run, model, Settings(Path(cases)))
        case = DemoCase(server.address, Path(cases), out, model, has_window=not headless)
        try:
            case.calibrate()
            if headless:
                _tour(case, frames)
            else:
                touring = threads.submit(_tour, case, frames)
                try:
                    launch.show(server.address, None, _watcher(touring))
                finally:
                    case.stop.set()
                    touring.result()
        finally:
            server.stop()


def _watcher(touring: Future[None]) -> Callable[[Any], None]:
    """What turns to each page once, when there is first something on it, and closes the window if the tour fails."""
    turned = set()

    def watch(window: Any) -> None:
        if touring.done() and touring.exception():
            window.close()
        is_ready = {"navigate": window.state.navigation.screws, "fetal": window.fetal_view.shown}
        for page, has_content in is_ready.items():
            if has_content and page not in turned:
                turned.add(page)
                window.show_page(page)

    return watch


def _tour(case: "DemoCase", frames: int) -> None:
    case.sweep(frames)
    if case.register():
        case.check_landmark()
        case.guide_screw()
    case.report()
    case.announce("The next patient: measure a fetal head")
    _fetus(case.address, case.out)
    print(f"\nEverything here was simulated. The volumes, pictures and reports are in {case.out}", flush=True)


def _fetus(address: str, out: Path) -> None:
    from sonostream.clients.fetal.report import ReportSource, write_report
    from sonostream.clients.fetal.values import answer_text
    from sonostream.simulators.fetal.scan import simulate_scan
    from sonostream.stream.control import Control

    with Control(address, _PATIENCE_S) as control, terminal.progress_bar("Measuring a fetal head", 1) as advance:
        volume = simulate_scan(3, weeks=22).volume
        control.send_volume(volume)
        _, detection = control.detect(weeks=22)
        source = ReportSource.of_volume("a simulated head", volume, detection.result.head_pose)
        write_report(out / "fetal", source, detection)
        advance()
    print(answer_text(detection.result))
