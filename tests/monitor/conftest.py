import gc
import os
import sys
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from theatre import Theatre

from sonostream.clients.monitor.feed import Feed
from sonostream.clients.monitor.follower import ViewChoices
from sonostream.clients.monitor.watcher import CaseWatcher

from scenes import eventually


@pytest.fixture
def qt(monkeypatch):
    """Qt's application. An error in a slot or while painting fails the test."""
    from PySide6 import QtWidgets as widgets

    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda _, error, __: errors.append(error))
    yield widgets.QApplication.instance() or widgets.QApplication([])
    gc.collect()  # Otherwise a later server's thread would destroy the widgets.
    assert not errors


@pytest.fixture
def show(qt):
    """Shows a source. Returns its window, and a function that ticks it until it says a text or a test holds."""
    from sonostream.clients.monitor.window import MonitorWindow

    from operator_actions import said

    with ExitStack() as stack:

        def start(source, page=None):
            stack.enter_context(closing(source))
            source.start()
            window = stack.enter_context(closing(MonitorWindow(source, page)))
            stack.callback(window.finish)
            window.show()
            window.activateWindow()

            def until(condition):
                def met():
                    window.tick()
                    qt.processEvents()
                    return condition in said(window) if isinstance(condition, str) else condition()

                return eventually(met)

            return window, until

        yield start


@pytest.fixture
def open_window(show):
    """Opens a monitor on a server, as `show` does."""
    return lambda address, probe=None: show(Feed(address, probe))


@pytest.fixture
def theatre(model, tmp_path):
    with Theatre(model, tmp_path / "cases", record=True) as hub:
        yield hub


@pytest.fixture
def look(theatre, show, qt):
    """A function that brings one window up to date with the theatre, with no thread between them, and returns it."""

    class Source:
        title = "theatre"
        choices = ViewChoices()
        connect = start = close = staticmethod(lambda: None)

    watcher = CaseWatcher(theatre, Source.choices)
    window, _ = show(Source(), "scan")

    def update():
        for _ in range(2):  # The window's choices reach the watcher only after it has shown a state.
            watcher.refresh(jumped=True)
            window.display(replace(watcher.state, reported_tools=watcher.fetch_tools()))
        qt.processEvents()
        return window

    return update
