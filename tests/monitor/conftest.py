import os
import sys
from contextlib import ExitStack, closing

import pytest

from sonostream.clients.monitor.feed import Feed

from scenes import eventually


@pytest.fixture
def open_window(monkeypatch):
    """Opens a monitor. Returns its window, and a function that ticks it until a label shows a text or a test holds."""
    from PySide6 import QtWidgets as widgets

    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    application = widgets.QApplication.instance() or widgets.QApplication([])
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda _, error, __: errors.append(error))
    from sonostream.clients.monitor.window import MonitorWindow

    with ExitStack() as stack:

        def start(address, probe=None):
            feed = stack.enter_context(closing(Feed(address, probe)))
            feed.start()
            window = stack.enter_context(closing(MonitorWindow(feed)))
            stack.callback(window.finish)
            window.show()
            window.activateWindow()

            def until(condition):
                def met():
                    window.tick()
                    application.processEvents()
                    assert not errors
                    texts = (label.text() for label in window.findChildren(widgets.QLabel) if label.isVisible())
                    return any(condition in text for text in texts) if isinstance(condition, str) else condition()

                return eventually(met)

            return window, until

        yield start
