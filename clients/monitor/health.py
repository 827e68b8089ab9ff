"""The numbers: counts, rate, latency, tools and registration, and the last minute of them."""

import pyqtgraph as pg
from PySide6.QtWidgets import QGridLayout, QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.pictures import BACKGROUND
from sonostream.clients.monitor.state import Rates, State

_SKIP_COLOURS = (theme.BAD, theme.WARNING, "#c792ea", "#ff9e64")


class Health(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.numbers = {
            name: theme.label("", 20)
            for name in ("frames / s", "latency", "compounded", "skipped", "registration", "stylus to bone")
        }
        self.tools, self.skips = theme.label("", 13), theme.label("", 11, theme.DIM)
        self._plot, self._history = pg.PlotWidget(background=BACKGROUND, enableMenu=False), tuple[Rates, ...]()
        self._plot.setMouseEnabled(False, False)
        self._plot.hideButtons()
        self._plot.getPlotItem().setContentsMargins(0, 8, 0, 0)
        self._plot.setXRange(-60, 5, padding=0)
        self._plot.setLimits(yMin=0, minYRange=10)
        self._plot.getAxis("bottom").setTicks([[(-50, "50 s ago"), (-25, "25 s"), (0, "now")]])
        self._plot.addLegend(offset=(2, 1), colCount=3, labelTextColor=theme.TEXT, verSpacing=-8)
        self._plot.setFixedHeight(104)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 4, 0, 0)
        layout.setVerticalSpacing(0)
        for column, (name, number) in enumerate(self.numbers.items()):
            layout.addWidget(theme.label(name, 10, theme.DIM), 0, column)
            layout.addWidget(number, 1, column)
            layout.setColumnStretch(column, 6 if name == "registration" else 3)
        layout.addWidget(self.tools, 2, 0, 1, 6)
        layout.addWidget(self.skips, 3, 0, 1, 6)
        layout.addWidget(self._plot, 0, 6, 4, 1)
        layout.setColumnStretch(6, 9)
        self._plot.setSizePolicy(self._plot.sizePolicy().Policy.Ignored, self._plot.sizePolicy().Policy.Fixed)

    def display(self, state: State) -> None:
        counts, details, gap_mm = state.counts, state.details, state.stylus_gap_mm()
        flowing = state.history[-1] if state.history and details and details.idle_s < 2 else None
        live = state.status and state.status.registration
        result = live.result if live else None
        texts = {
            "frames / s": flowing and f"{flowing.frames_hz:.0f}",
            "latency": flowing and f"{flowing.latency_ms:.1f} ms",
            "compounded": counts and str(counts.compounded),
            "skipped": counts and str(sum(counts.skipped.values())),
            "registration": (f"{result.residual_mm:.1f} mm, trusted" if result.trusted else "NOT TRUSTED")
            if result
            else live and "waiting",
            "stylus to bone": None if gap_mm is None else f"{gap_mm:.1f} mm",
        }
        for name, text in texts.items():
            self.numbers[name].setText(str(text or "-"))
        theme.restyle(
            self.numbers["registration"],
            f"font-size: 20pt; color: {theme.BAD if result and not result.trusted else theme.TEXT}",
        )
        tools = sorted(details.tools.items(), key=lambda tool: tool[1] == "OK") if details else []
        self.tools.setText("     ".join(f"{name}: {status}" for name, status in tools))
        theme.restyle(
            self.tools, f"font-size: 13pt; color: {theme.GOOD if all(s == 'OK' for _, s in tools) else theme.WARNING}"
        )
        self.skips.setText("     ".join(f"{n} {reason}" for reason, n in counts.skipped.items()) if counts else "")
        if state.history != self._history:
            self._history = state.history
            self._draw(state.history)

    def _draw(self, history: tuple[Rates, ...]) -> None:
        self._plot.clear()
        if not history:
            return
        ago_s = [rates.time_s - history[-1].time_s for rates in history]
        self._plot.plot(ago_s, [rates.frames_hz for rates in history], pen=theme.GOOD, name="frames / s")
        self._plot.plot(ago_s, [rates.latency_ms for rates in history], pen=theme.LINE, name="ms")
        recent = dict.fromkeys(reason for rates in history for reason, hz in rates.skipped_hz.items() if hz)
        for reason, colour in zip(recent, _SKIP_COLOURS, strict=False):
            self._plot.plot(ago_s, [rates.skipped_hz.get(reason, 0) for rates in history], pen=colour, name=reason)
