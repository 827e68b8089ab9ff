"""Starts the monitor, or says why it cannot."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from sonostream.clients.monitor.feed import Feed
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.outputs import check_output

if TYPE_CHECKING:
    from collections.abc import Callable

    from PySide6.QtCore import QCoreApplication

    from sonostream.clients.monitor.window import Window

_LIBRARIES = (
    "On Debian or Ubuntu, install libegl1 libgl1 libfontconfig1 libdbus-1-3 libglib2.0-0 libxkbcommon-x11-0 "
    "libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0."
)
_HEADLESS = "`sonostream monitor --screenshot F.png` and `sonostream status` need none."


def display_problem() -> str:
    """Why no window can open, if none can."""
    if sys.platform != "linux":
        return ""
    if not any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")):
        return f"There is no display. {_HEADLESS}"
    # Qt aborts the whole process when its platform plugin fails, so let it try in another.
    trial = "from PySide6.QtGui import QGuiApplication as A; A()"
    if subprocess.run([sys.executable, "-c", trial], capture_output=True).returncode:
        return f"Qt cannot open the display, or lacks a system library. {_LIBRARIES}"
    return ""


def _application() -> "QCoreApplication":
    try:
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        raise SonostreamError(f"Qt cannot start: {error}. {_LIBRARIES}") from error
    return QApplication.instance() or QApplication(["sonostream"])


def show(server: str | None, probe: str | None, watch: "Callable[[Window], None]" = lambda _: None) -> None:
    """Returns when the window is closed. watch: is called at every tick."""
    application = _application()
    from PySide6.QtCore import Qt, QTimer

    from sonostream.clients.monitor.window import Window

    with closing(Feed(server, probe)) as feed:
        feed.start()
        window = Window(feed)
        timer = QTimer(window, timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(window.tick)
        timer.timeout.connect(lambda: watch(window))
        timer.start(32)
        window.resize(window.size().boundedTo(window.screen().availableSize()))
        window.show()
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, lambda *_: application.quit())
        application.exec()
        window.finish()


def save_screenshot(server: str | None, probe: str | None, path: Path) -> None:
    check_output(path, [".png"])
    with closing(Feed(server, probe)) as feed:
        feed.refresh()
    if probe and feed.state.probe is None:
        raise SonostreamError(f"The server has no probe {probe}.")
    if sys.platform == "linux":
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    application = _application()
    from sonostream.clients.monitor.window import Window

    window = Window(feed)
    window.tick()
    window.grab()  # Lays the window out, which the views need before they can fit their pictures.
    application.processEvents()
    if not window.grab().save(str(path), "PNG"):
        raise SonostreamError(f"Cannot write {path}.")
