"""The options of a live calibration, and its run: in a window, or in the terminal where there is no display."""

import signal
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

import typer

from sonostream.clients.cli import terminal
from sonostream.clients.cli.options import KeyOption, ProbeOption, ServerOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.calibration_live import LiveCalibration
    from sonostream.clients.monitor.calibration_window import CalibrationWindow
    from sonostream.engine.calibration.guides import Coverage, Guide

_Guide = TypeVar("_Guide", bound="Guide")

_USUAL_LIMIT_S = 600.0
_TICK_MS = 50
_LINGER_MS = 2500


class LiveChoices(NamedTuple):
    """How to calibrate from a server."""

    server: str | None = None
    probe: str | None = None
    headless: bool = False
    limit_s: float = _USUAL_LIMIT_S
    screenshot: Path | None = None
    apply: bool = True


class Caption(NamedTuple):
    """What is being calibrated, and what the window's picture shows."""

    title: str
    legend: str


def live_options(
    server: ServerOption = None,
    probe: ProbeOption = None,
    key: KeyOption = None,
    headless: Annotated[bool, typer.Option("--headless", help="Live: guide in the terminal, not in a window.")] = False,
    seconds: Annotated[float, typer.Option(min=1, max=3600, help="Live: finish by then.")] = _USUAL_LIMIT_S,
    screenshot: Annotated[Path | None, typer.Option(help="Live: save the window as it ends, as a .png.")] = None,
    apply: Annotated[bool, typer.Option(help="Live: have the server use the result.")] = True,
) -> LiveChoices:
    """The options for a calibration that is given no recording."""
    return LiveChoices(server, probe, headless, limit_s=seconds, screenshot=screenshot, apply=apply)


def guided(
    live: "LiveCalibration[_Guide]",
    choices: LiveChoices,
    caption: Caption,
    subscribed: Callable[[], object] = lambda: terminal.note("Listening to the server."),
) -> _Guide:
    """Run a live calibration to its end. subscribed: is called once no event can be missed."""
    from sonostream.clients.monitor import launch
    from sonostream.stream.formats.files.outputs import check_output

    if choices.screenshot:
        check_output(choices.screenshot, [".png"])
    has_window = not (choices.headless or launch.display_problem())
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(live.run, choices.limit_s, subscribed)
        try:
            if has_window:
                _in_window(live, running, caption)
            else:
                _in_terminal(live, running)
        finally:
            live.stop.set()
        guide = running.result()
    if choices.screenshot:
        save_picture(live, caption, choices.screenshot, offscreen=not has_window)
    if live.coverage.error_mm is not None and live.coverage.unmet:
        terminal.note(f"It ended before everything was covered: {_shares(live.coverage)}.")
    return guide


def save_picture(live: "LiveCalibration[Any]", caption: Caption, path: Path, offscreen: bool) -> None:
    """Save the window of a calibration that has ended."""
    from sonostream.clients.monitor import launch
    from sonostream.stream.formats.files.outputs import write_files
    from sonostream.stream.formats.files.private import private_outputs

    launch.application(offscreen)
    window = _window(live, caption)
    window.display(live.coverage, live.errors_mm, has_ended=True)
    with private_outputs():
        write_files({path: launch.as_png(window)})


def _window(live: "LiveCalibration[Any]", caption: Caption) -> "CalibrationWindow":
    from sonostream.clients.monitor.calibration_window import CalibrationWindow

    return CalibrationWindow(caption.title, caption.legend, finish=live.stop.set)


def _in_terminal(live: "LiveCalibration[Any]", running: Future[Any]) -> None:
    """Print the advice whenever it changes, and the figures every few seconds."""
    advice = ""
    ticks = 0
    while not wait([running], timeout=0.25).done:
        coverage = live.coverage
        ticks += 1
        if coverage.advice != advice:
            advice = coverage.advice
            terminal.note(advice)
        if coverage.goals and ticks % 8 == 0:
            error = "no fit yet" if coverage.error_mm is None else f"error {coverage.error_mm:.2f} mm"
            terminal.note(f"  {_shares(coverage)}; {error}")


def _in_window(live: "LiveCalibration[Any]", running: Future[Any], caption: Caption) -> None:
    """Show the window until a moment after the end."""
    from sonostream.clients.monitor import launch

    qt = launch.application()
    from PySide6.QtCore import QTimer

    window = _window(live, caption)
    timer = QTimer(window)

    def tick() -> None:
        has_ended = running.done()
        window.display(live.coverage, list(live.errors_mm), has_ended)
        if has_ended:
            timer.stop()
            QTimer.singleShot(0 if running.exception() else _LINGER_MS, window.close)

    timer.timeout.connect(tick)
    timer.start(_TICK_MS)
    window.resize(window.size().boundedTo(window.screen().availableSize()))
    window.show()
    earlier = signal.signal(signal.SIGINT, lambda *_: window.close())
    qt.exec()
    signal.signal(signal.SIGINT, earlier)
    timer.stop()
    if not running.done():
        raise SonostreamError("The calibration was cancelled. Nothing has changed.")


def _shares(coverage: "Coverage") -> str:
    return ", ".join(f"{goal.name.lower()} {int(100 * goal.share)}%" for goal in coverage.goals)
