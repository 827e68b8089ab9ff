"""The panel for whoever runs the system: rates, counts, every warning in full, and the map's settings."""

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QFrame, QHBoxLayout, QScrollArea, QSlider, QVBoxLayout, QWidget

from sonostream.clients.monitor import colours, headline, registration_text, theme, words
from sonostream.clients.monitor.follower import HISTORY_S
from sonostream.clients.monitor.frame_view import Overlay
from sonostream.clients.monitor.painting import CENTRE, Painter, polygon
from sonostream.clients.monitor.state import MonitorState, Rates

_BONE_MAP = {None: "Bone map"}
_RATE_FORMATS = ("{:.0f} frames a second", "{:.1f} ms latency", "{:.0f} skipped a second")
_LEAST_PLOT_RANGE = 10


class EngineeringPanel(QFrame):
    """It lies over some of the views while it is open, so that none of them moves.

    cue: the list of maps. Its current data is a cue's name, or None for the bone map.
    """

    def __init__(self) -> None:
        super().__init__()
        self.cue = theme.drop_down()
        theme.set_items(self.cue, _BONE_MAP)
        self._opacity = _slider(Overlay().opacity)
        self._threshold = _slider(Overlay().threshold)
        controls = QHBoxLayout()
        controls.addWidget(self.cue)
        for name, slider in (("Opacity", self._opacity), ("Threshold", self._threshold)):
            controls.addWidget(theme.TextLabel(name, colour=theme.DIM))
            controls.addWidget(slider)

        self.text = theme.TextLabel(wrap=True)
        self.text.setAlignment(Qt.AlignmentFlag.AlignTop)
        scrolled = QScrollArea()
        scrolled.setWidgetResizable(True)
        scrolled.setFrameShape(QFrame.Shape.NoFrame)
        scrolled.setWidget(self.text)
        self._plots = _RatePlots()

        self.setFrameShape(QFrame.Shape.Box)
        layout = QVBoxLayout(self)
        layout.addLayout(controls)
        layout.addWidget(self._plots, stretch=1)
        layout.addWidget(scrolled, stretch=5)

    @property
    def overlay(self) -> Overlay:
        return Overlay(opacity=self._opacity.value() / 100, threshold=self._threshold.value() / 100)

    def display(self, state: MonitorState, message: str) -> None:
        """Show a state. message: how the user's last action went."""
        if state.cues:
            theme.set_items(self.cue, {**_BONE_MAP, **{cue: words.spaced(cue).capitalize() for cue in state.cues}})
        sections = {
            "LAST ACTION": message.splitlines(),
            "WARNINGS": [state.problem] if state.problem else headline.warnings(state),
            f"PROBE {state.probe}": _frame_lines(state),
            "TRACKING": _tracking_lines(state),
            "REGISTRATION": registration_text.details(state.registrations),
            "LANDMARKS": [words.check_result(check) for check in state.navigation.checks],
        }
        self.text.setText("\n\n".join("\n".join([title, *lines]) for title, lines in sections.items() if lines))
        self._plots.display(state.history)


class _RatePlots(QWidget):
    """The last minute of the frame rate, the latency and the skipped frames, each from zero."""

    def __init__(self) -> None:
        super().__init__()
        self._history: tuple[Rates, ...] = ()

    def display(self, history: tuple[Rates, ...]) -> None:
        self._history = history
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._history:
            return
        with Painter(self) as painter:
            width = painter.box.width() / len(_RATE_FORMATS)
            for number, values in enumerate(np.transpose(self._history)):
                plot = QRectF(number * width, 24, width - 8, painter.box.height() - 24)
                painter.text(
                    QRectF(plot.left(), 0, plot.width(), 22), _RATE_FORMATS[number].format(values[-1]), 14, align=CENTRE
                )
                painter.plate(plot, colours.PANEL)
                x = plot.right() - np.arange(len(values))[::-1] * plot.width() / HISTORY_S
                y = plot.bottom() - 3 - values / max(values.max(), _LEAST_PLOT_RANGE) * (plot.height() - 6)
                painter.stroke(colours.TEXT, 1.5)
                painter.drawPolyline(polygon(np.column_stack([x, y])))


def _slider(share: float) -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setValue(round(100 * share))
    return slider


def _frame_lines(state: MonitorState) -> list[str]:
    counts = state.counts
    if counts is None or state.details is None:
        return []
    lines = [f"{counts.received} frames received, {counts.compounded} in the volume"]
    for reason, count in counts.skipped.items():
        cause = words.plain(state.details.problems.get(reason, ""))
        lines.append(f"{count} skipped: {words.reason(reason).label.lower()}. {cause}")
    return lines


def _tracking_lines(state: MonitorState) -> list[str]:
    statuses = state.details.tools if state.details else {}
    lines = [
        f"{words.marker(name).capitalize()} marker: {words.marker_state(status)}" for name, status in statuses.items()
    ]
    return lines + [words.tool_problem(name, tool.problem) for name, tool in state.tools.items() if tool.problem]
