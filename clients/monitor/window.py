"""The monitor's window: a headline, the two views and the counts."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QLabel, QWidget

from sonostream.clients.monitor.feed import State
from sonostream.clients.monitor.pictures import BACKGROUND
from sonostream.clients.monitor.views import FrameView, VolumeView

_STALE_S = 1.0
_GOOD, _WARNING, _BAD = "#6fd08c", "#f2c14e", "#ff6b6b"


def _label(points: int, text: str = "") -> QLabel:
    label = QLabel(text, wordWrap=True)
    label.setTextFormat(Qt.TextFormat.PlainText)  # Names and messages come from senders.
    font = label.font()
    font.setPointSize(points)
    label.setFont(font)
    return label


def headline(state: State) -> tuple[str, str]:
    """What the feed is doing, and a colour to match."""
    if state.status is None:
        return ("NO SERVER", _BAD) if state.problem else ("CONNECTING", _WARNING)
    if state.probe is None or not state.status.probes[state.probe].received:
        return "WAITING FOR FRAMES", _WARNING
    details = state.status.details[state.probe]
    if details.idle_s > _STALE_S:
        return f"NO FRAMES FOR {details.idle_s:.0f} s", _WARNING
    if details.paused:
        return "PAUSED", _WARNING
    if state.update is None or state.update.fate != "compounded":
        return "NOT COMPOUNDING", _BAD
    return details.source.upper(), _GOOD


def alarms(state: State) -> list[str]:
    if (status := state.status) is None:
        return []
    found = [status.case.problem, *(scanner.problem for scanner in status.scanners)]
    found += [f"{name}: {details.warning}" for name, details in status.details.items() if details.warning]
    if status.registration and (result := status.registration.result) and not result.trusted:
        found.append(f"REGISTRATION NOT TRUSTED. {result.doubts[0]}")
    return [f"WARNING: {alarm}" for alarm in found if alarm]


class Window(QWidget):
    def __init__(self, address: str) -> None:
        super().__init__()
        self.setWindowTitle(f"Sonostream - {address}")
        self.setStyleSheet(f"background: rgb{BACKGROUND}; color: #d8dee9")
        self.resize(1280, 700)
        self.headline, self.counts, self.problems = _label(22), _label(17), _label(12)
        self.alarms = _label(15)
        self.alarms.setStyleSheet(f"background: {_WARNING}; color: black; padding: 6px")
        self.frame_view, self.volume_view = FrameView(), VolumeView()
        self._colour = ""
        layout = QGridLayout(self)
        layout.setContentsMargins(18, 12, 18, 12)
        layout.addWidget(self.headline, 0, 0, 1, 2)
        layout.addWidget(_label(12, "Frame and bone map"), 1, 0)
        layout.addWidget(_label(12, "Bone volume (drag to turn, scroll to zoom)"), 1, 1)
        layout.addWidget(self.frame_view, 2, 0)
        layout.addWidget(self.volume_view, 2, 1)
        layout.addWidget(self.counts, 3, 0, 1, 2)
        layout.addWidget(self.problems, 4, 0, 1, 2)
        layout.addWidget(self.alarms, 5, 0, 1, 2)
        layout.setRowStretch(2, 1)
        layout.setColumnStretch(0, 1)
        layout.setColumnStretch(1, 1)

    def display(self, state: State) -> None:
        text, colour = headline(state)
        labels = [text, state.probe and f"probe {state.probe}"]
        if state.status:
            labels += [f"case {state.status.case.name}", "RECORDING" if state.status.case.recording else ""]
        self.headline.setText("   |   ".join(filter(None, labels)))
        self.alarms.setText("\n".join(alarms(state)))
        self.alarms.setVisible(bool(self.alarms.text()))
        if colour != self._colour:
            self._colour = colour
            self.headline.setStyleSheet(f"color: {colour}")
        live = False
        if state.status and state.probe:
            counts, details = state.status.probes[state.probe], state.status.details[state.probe]
            live = details.idle_s <= _STALE_S
            self.counts.setText(
                f"Received {counts.received}      Compounded {counts.compounded}      "
                f"Waiting {counts.waiting}      Skipped {sum(counts.skipped.values())}"
            )
            reasons = [f"{n} {reason}: {details.problems.get(reason, '')}" for reason, n in counts.skipped.items()]
            self.problems.setText("\n".join(reasons))
        else:
            self.counts.clear()
            self.problems.setText(state.problem)
        self.frame_view.display(state.update, live)
        self.volume_view.display(state)
