"""The panel for whoever runs the system: rates, counts, every warning in full, and the map's settings."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QScrollArea, QSizePolicy, QSlider, QVBoxLayout

from sonostream.clients.monitor import headline, registration_text, theme, words
from sonostream.clients.monitor.frame_view import Overlay
from sonostream.clients.monitor.state import MonitorState, Rates

if TYPE_CHECKING:
    from sonostream.clients.monitor.rate_plots import RatePlots

_BONE_MAP = {None: "Bone map"}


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
        self.plots: RatePlots | None = None

        self.setFrameShape(QFrame.Shape.Box)
        self._column = QVBoxLayout(self)
        self._column.addLayout(controls)
        self._column.addWidget(scrolled, stretch=3)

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
        self._display_plots(state.history)

    def _display_plots(self, history: tuple[Rates, ...]) -> None:
        if self.plots is None:
            from sonostream.clients.monitor.rate_plots import RatePlots

            self.plots = RatePlots()
            self.plots.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
            self._column.insertWidget(1, self.plots, stretch=1)
        self.plots.display(history)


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
