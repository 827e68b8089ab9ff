"""Starts the monitor, or says why it cannot. Qt is imported only once it is needed."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sonostream.clients.monitor.feed import Feed
from sonostream.clients.monitor.state import Page
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.outputs import check_output, write_files
from sonostream.stream.formats.files.private import private_outputs

if TYPE_CHECKING:
    from PySide6.QtCore import QCoreApplication
    from PySide6.QtWidgets import QWidget

    from sonostream.clients.monitor.window import MonitorWindow, Source

    OnTick = Callable[[MonitorWindow], None]

_TICK_MS = 32
_SIZE = (1366, 768)
_INSTALL_LIBRARIES = (
    "On Debian or Ubuntu, install libegl1 libgl1 libfontconfig1 libdbus-1-3 libglib2.0-0 libxkbcommon-x11-0 "
    "libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0."
)


class WindowLayout(NamedTuple):
    """How the window opens. page: by default, the one that suits the case. size: its width and height."""

    page: Page | None = None
    size: tuple[int, int] = _SIZE
    full_screen: bool = False


def display_problem() -> str:
    """Why no window can open, or an empty string if one can."""
    if sys.platform != "linux":
        return ""
    if not any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")):
        return "There is no display."
    # Qt aborts the whole process when its platform plugin fails, so let it try in another.
    trial = "from PySide6.QtGui import QGuiApplication; QGuiApplication()"
    if subprocess.run([sys.executable, "-c", trial], capture_output=True).returncode:
        return f"Qt cannot open the display, or lacks a system library. {_INSTALL_LIBRARIES}"
    return ""


def show(
    server: str | None, probe: str | None, on_tick: "OnTick | None" = None, layout: WindowLayout | None = None
) -> None:
    """Open the monitor's window, and return when it is closed. on_tick: is called each time that it is redrawn."""
    application()
    with closing(Feed(server, probe)) as feed:
        run_window(feed, layout or WindowLayout(), on_tick)


def run_window(source: "Source", layout: WindowLayout, on_tick: "OnTick | None" = None) -> None:
    """Start a source, and show it until the window is closed."""
    qt = application()
    from PySide6.QtCore import Qt, QTimer

    from sonostream.clients.monitor.window import MonitorWindow

    source.start()
    window = MonitorWindow(source, layout.page)
    timer = QTimer(window, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(window.tick)
    if on_tick is not None:
        timer.timeout.connect(lambda: on_tick(window))
    timer.start(_TICK_MS)
    window.resize(*layout.size)
    window.resize(window.size().boundedTo(window.screen().availableSize()))
    if layout.full_screen:
        window.toggle_full_screen()
    window.show()
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: qt.quit())
    qt.exec()
    window.finish()


def save_screenshot(
    server: str | None, probe: str | None, path: Path, page: Page | None = None, size: tuple[int, int] = _SIZE
) -> None:
    """Save a private PNG of the monitor with the server's present state. It needs no display."""
    check_output(path, [".png"])
    with closing(Feed(server, probe)) as feed:
        save_still(feed, path, WindowLayout(page, size))


def save_still(source: "Source", path: Path, layout: WindowLayout) -> None:
    """Save a private PNG of a source that has not been started."""
    state = source.still()
    if state.awaited_probe:
        raise SonostreamError(f"There is no probe {state.awaited_probe}.")
    application(offscreen=True)
    from sonostream.clients.monitor.window import MonitorWindow

    window = MonitorWindow(source, layout.page)
    window.resize(*layout.size)
    window.grab()  # The views must know their sizes.
    window.display(state)
    window.tasks.wait(state.case_id)  # The fetal page fetches its own volume.
    with private_outputs():
        write_files({path: as_png(window)})
    window.finish()


def as_png(window: "QWidget") -> bytes:
    """A picture of a window, which need not be on show."""
    from PySide6.QtCore import QBuffer

    window.grab()  # This lays the window out, which the views need before they can fit their pictures.
    application().processEvents()
    png = QBuffer()
    window.grab().save(png, "PNG")
    return bytes(png.data().data())


def application(offscreen: bool = False) -> "QCoreApplication":
    """Qt's application, which must exist before any widget. offscreen: use no display."""
    if offscreen and sys.platform == "linux":
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    try:
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        raise SonostreamError(f"Qt cannot start: {error}. {_INSTALL_LIBRARIES}") from error
    return QApplication.instance() or QApplication(["sonostream"])
