"""What an operator and a scanner do in the monitor's tests. Importing it skips a test module where Qt cannot load."""

import numpy as np
import pytest

from sonostream import Sender
from sonostream.clients.monitor.colours import rgb

widgets = pytest.importorskip("PySide6.QtWidgets", reason="Qt's system libraries are missing", exc_type=ImportError)


def answer(monkeypatch, dialog, name, *values):
    """Make a dialog return these values, one each time that it is opened."""
    replies = iter(values)
    monkeypatch.setattr(getattr(widgets, dialog), name, lambda *_: next(replies))


def send(address, frames, config=None, probe=None):
    with Sender(config, address, probe, "replay") as sender:
        for frame in frames:
            sender.send(frame)


def said(window):
    """The banner, the strip, the cards and the labels that are on show, as one text."""
    cards = [view.card for view in window.cards.children()]
    parts = [*window.banner.notice, *window.strip.text, *(card.title for card in cards)]
    parts += [" ".join(filter(None, figure)) for card in cards for figure in card.figures]
    parts += [label.text() for label in window.findChildren(widgets.QLabel) if label.isVisible()]
    return "\n".join(map(str, parts))


def pixels(widget):
    """What a widget paints, as (rows, columns, 3) RGB."""
    image = widget.grab().toImage()
    return np.array(image.constBits()).reshape(image.height(), image.width(), 4)[..., 2::-1]


def painted_in(pane, colour):
    """Where a view's picture has a colour, as (n, 2) millimetres right of its centre and below it."""
    from PySide6.QtCore import QPointF

    rows, columns = np.nonzero((np.abs(pixels(pane).astype(int) - rgb(colour)) < 12).all(axis=2))
    places = np.column_stack([columns, rows]) + 0.5 + pane.from_centre(QPointF())  # At the designed size.
    return places[(np.abs(places) < np.divide(pane.picture_size(), 2)).all(axis=1)] / pane.caption().units_per_mm


def values(view):
    """The numbers on a card, by their labels."""
    return {figure.label: figure.value for figure in view.card.figures}
