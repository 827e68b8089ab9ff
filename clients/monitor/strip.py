"""The line under the banner: the first warning, and whose case this is."""

from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QWidget

from sonostream.clients.monitor import colours, headline
from sonostream.clients.monitor.banner import draw_sign
from sonostream.clients.monitor.painting import RIGHT, Painter
from sonostream.clients.monitor.state import MonitorState, Notice

_IDENTITY_SHARE = 0.42


class StripText(NamedTuple):
    """What the strip says. more: how many other warnings there are."""

    warning: str = ""
    more: int = 0
    case: str = ""
    recording: str = ""


class Strip(QWidget):
    """One line, whose height never changes."""

    def __init__(self) -> None:
        super().__init__()
        self.text = StripText()

    def display(self, state: MonitorState, banner: Notice) -> None:
        """Show a state, but for what the banner already says."""
        text = StripText()
        if state.status:
            warnings = headline.warnings(state)
            if banner.severity == "bad":
                warnings = [warning for warning in warnings if not warning.endswith(banner.detail)]
            case = f"Case {state.status.case.name}"
            if state.probe and len(state.status.probes) > 1:
                case += f", probe {state.probe}"
            if state.details and state.details.source == "replay":  # The banner may say only TRUSTED.
                case = f"REPLAY. {case}"
            recording = "RECORDING" if state.status.case.recording else "not recording"
            if state.review:
                recording = "read-only"
            text = StripText(next(iter(warnings), ""), max(len(warnings) - 1, 0), case, recording)
        if text != self.text:
            self.text = text
            self.setAccessibleName(" ".join([text.warning, text.case, text.recording]))
            self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.text
        with Painter(self) as painter:
            box = painter.box.adjusted(4, 0, -4, 0)
            is_recording = text.recording.isupper()
            painter.text(box, text.recording, 16, colours.TEXT if is_recording else colours.DIM, RIGHT, is_recording)
            box.setRight(box.right() - 125)
            case = QRectF(box.right() - box.width() * _IDENTITY_SHARE, 0, box.width() * _IDENTITY_SHARE, box.height())
            box.setRight(box.right() - painter.text(case, text.case, 18, align=RIGHT) - 20)
            if not text.warning:
                return
            draw_sign(painter, QPointF(box.left() + 12, box.center().y()), 10, "warning", colours.WARNING)
            box.setLeft(box.left() + 32)
            if text.more or painter.text_width(text.warning, 18) > box.width():
                rest = f"+{text.more} (F12)" if text.more else "(F12)"
                box.setRight(box.right() - painter.text(box, rest, 16, colours.WARNING, RIGHT) - 8)
            painter.text(box, text.warning, 18, colours.WARNING)
