"""The row of numbers: rate, latency, counts, registration and tools, and a plot of the last minute."""

import html

import pyqtgraph as pg
from PySide6.QtWidgets import QGridLayout, QSizePolicy, QWidget

from sonostream.clients.monitor import registration_text, theme
from sonostream.clients.monitor.pictures import BACKGROUND
from sonostream.clients.monitor.state import FLOWING_S, MonitorState, Rates, in_words

_RELATIVE_WIDTHS = {
    "frames / s": 3,
    "latency": 3,
    "compounded": 3,
    "skipped": 3,
    "registration": 8,
    "stylus to bone": 3,
}
_PLOT_WIDTH = 9
_SKIP_COLOURS = (theme.BAD, theme.WARNING, "#c792ea", "#ff9e64")
_NOTHING = "-"
_GAP = " " * 5


class Health(QWidget):
    """The numbers that say whether the probe on show is doing well. numbers: each label, by its title."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers = {title: theme.TextLabel(points=20) for title in _RELATIVE_WIDTHS}
        self.tools = theme.TextLabel(points=13)
        self.skips = theme.TextLabel(colour=theme.DIM)
        self.registrations = theme.TextLabel(wrap=True)
        self._plot = _HistoryPlot()

        layout = QGridLayout(self)
        layout.setContentsMargins(0, 4, 0, 0)
        layout.setVerticalSpacing(0)
        for column, (title, number) in enumerate(self.numbers.items()):
            layout.addWidget(theme.TextLabel(title, points=10, colour=theme.DIM), 0, column)
            layout.addWidget(number, 1, column)
            layout.setColumnStretch(column, _RELATIVE_WIDTHS[title])
        columns = len(self.numbers)
        layout.addWidget(self.tools, 2, 0, 1, columns)
        layout.addWidget(self.skips, 3, 0, 1, columns)
        layout.addWidget(self._plot, 0, columns, 4, 1)
        layout.addWidget(self.registrations, 4, 0, 1, columns + 1)
        layout.setColumnStretch(columns, _PLOT_WIDTH)

    def display(self, state: MonitorState) -> None:
        self._display_rates(state)
        self._display_counts(state)
        self._display_registration(state)
        self._display_tools(state)
        gap_mm = state.stylus_gap_mm()
        self.numbers["stylus to bone"].setText(_NOTHING if gap_mm is None else f"{gap_mm:.1f} mm")
        self._plot.display(state.history)

    def _display_rates(self, state: MonitorState) -> None:
        rate = latency = _NOTHING
        if state.history and state.details and state.details.idle_s < FLOWING_S:
            rate = f"{state.history[-1].frames_hz:.0f}"
            latency = f"{state.history[-1].latency_ms:.1f} ms"
        self.numbers["frames / s"].setText(rate)
        self.numbers["latency"].setText(latency)

    def _display_counts(self, state: MonitorState) -> None:
        counts = state.counts
        skipped = counts.skipped if counts else {}
        self.numbers["compounded"].setText(str(counts.compounded) if counts else _NOTHING)
        self.numbers["skipped"].setText(str(sum(skipped.values())) if counts else _NOTHING)
        self.skips.setText(_GAP.join(f"{count} {in_words(reason)}" for reason, count in skipped.items()))

    def _display_registration(self, state: MonitorState) -> None:
        number = self.numbers["registration"]
        most_urgent = next(iter(registration_text.by_urgency(state.status)), None)
        number.setText(registration_text.verdict(most_urgent) if most_urgent else _NOTHING)
        number.set_colour(theme.BAD if most_urgent and registration_text.doubts(most_urgent) else theme.TEXT)
        self.registrations.setText(registration_text.details(state.status))
        self.registrations.setVisible(most_urgent is not None)

    def _display_tools(self, state: MonitorState) -> None:
        """The tools that are not tracked come first. The line is green only if there is none."""
        tools = state.details.tools if state.details else {}
        lost = {name: status for name, status in tools.items() if status != "OK"}
        self.tools.setText(_GAP.join(f"{name}: {status}" for name, status in (lost | tools).items()))
        self.tools.set_colour(theme.WARNING if lost else theme.GOOD)


class _HistoryPlot(pg.PlotWidget):
    """The last minute of frame rate, latency and skipped frames."""

    def __init__(self) -> None:
        super().__init__(background=BACKGROUND, enableMenu=False)
        self._history: tuple[Rates, ...] = ()
        self.setMouseEnabled(x=False, y=False)
        self.hideButtons()
        self.getPlotItem().setContentsMargins(0, 8, 0, 0)
        self.setXRange(-60, 5, padding=0)
        self.setLimits(yMin=0, minYRange=10)
        self.getAxis("bottom").setTicks([[(-50, "50 s ago"), (-25, "25 s"), (0, "now")]])
        self.addLegend(offset=(2, 1), colCount=3, labelTextColor=theme.TEXT, verSpacing=-8)
        self.setFixedHeight(104)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def display(self, history: tuple[Rates, ...]) -> None:
        if history == self._history:
            return
        self._history = history
        self.clear()
        if not history:
            return
        times_s = [rates.time_s - history[-1].time_s for rates in history]
        self.plot(times_s, [rates.frames_hz for rates in history], pen=theme.GOOD, name="frames / s")
        self.plot(times_s, [rates.latency_ms for rates in history], pen=theme.PROBE, name="ms")
        reasons = dict.fromkeys(reason for rates in history for reason, hz in rates.skipped_hz.items() if hz)
        for reason, colour in zip(reasons, _SKIP_COLOURS, strict=False):
            skipped_hz = [rates.skipped_hz.get(reason, 0) for rates in history]
            self.plot(times_s, skipped_hz, pen=colour, name=html.escape(in_words(reason)))  # A legend is HTML.
