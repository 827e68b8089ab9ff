"""What an operator and a scanner do in the monitor's tests. Importing it skips a test module where Qt cannot load."""

import pytest

from sonostream import Sender

widgets = pytest.importorskip("PySide6.QtWidgets", reason="Qt's system libraries are missing", exc_type=ImportError)


def answer(monkeypatch, dialog, name, *values):
    """Make a dialog return these values, one each time that it is opened."""
    replies = iter(values)
    monkeypatch.setattr(getattr(widgets, dialog), name, lambda *_: next(replies))


def send(address, frames, config=None, probe=None):
    with Sender(config, address, probe, "replay") as sender:
        for frame in frames:
            sender.send(frame)
