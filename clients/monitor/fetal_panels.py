"""Beside the fetal planes: the list of structures with their values, and the chosen one's growth chart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPaintEvent
from PySide6.QtWidgets import QWidget

from sonostream.clients.fetal.charts import centile_curves, chart_ticks_mm
from sonostream.clients.fetal.review import Review, Structure
from sonostream.clients.fetal.values import is_only_expected, side_title, size_text
from sonostream.clients.monitor import colours, painting, theme
from sonostream.engine.arrays import Array
from sonostream.engine.fetal.findings import Measurement
from sonostream.engine.fetal.growth import CHARTS

_TALLEST_ROW = 36.0
_TICK_WEEKS = 4


class _Row(NamedTuple):
    structure: Structure
    value: str
    state: str
    is_reviewed: bool


class StructureList(QWidget):
    """Each structure with its value, and whether the user has vouched for it. A click or an arrow key chooses one."""

    def __init__(self, on_choice: Callable[[Structure], None]) -> None:
        super().__init__()
        self.rows: list[_Row] = []
        self._chosen: Structure | None = None
        self._on_choice = on_choice
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

    def display(self, review: Review | None, chosen: Structure) -> None:
        self.rows = [_row(review, structure) for structure in review.structures()] if review else []
        self._chosen = chosen
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with painting.Painter(self) as painter:
            height = self._row_height()
            for index, row in enumerate(self.rows):
                box = QRectF(0, index * height, painter.box.width(), height - 2)
                if row.structure == self._chosen:
                    painter.plate(box, colours.PANEL)
                upper = QRectF(8, box.top(), box.width() - 16, box.height() / 2)
                lower = upper.translated(0, upper.height())
                name = side_title(row.structure.key.replace("_", " ").capitalize(), row.structure.side)
                painter.text(upper, name, 13, bold=row.structure == self._chosen)
                painter.text(lower, row.value, 13)
                painter.text(lower, row.state, 12, colours.GOOD if row.is_reviewed else colours.DIM, painting.RIGHT)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._choose(int(event.position().y() / theme.scale(self) // self._row_height()))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        structures = [row.structure for row in self.rows]
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down) and self._chosen in structures:
            self._choose(structures.index(self._chosen) + (1 if event.key() == Qt.Key.Key_Down else -1))
        else:
            super().keyPressEvent(event)

    def _choose(self, index: int) -> None:
        if 0 <= index < len(self.rows):
            self._on_choice(self.rows[index].structure)

    def _row_height(self) -> float:
        return min(self.height() / theme.scale(self) / max(len(self.rows), 1), _TALLEST_ROW)


def _row(review: Review, structure: Structure) -> _Row:
    finding = review.finding(structure)
    if review.is_hidden(structure):
        return _Row(structure, value="", state="not visible", is_reviewed=True)
    if finding.measurements:
        first = finding.measurements[0]
        return _Row(structure, value=size_text(first), state=first.origin, is_reviewed=first.origin != "automatic")
    if finding.found:
        state = "expected place only" if is_only_expected(finding) else "edges unclear"
    else:
        state = "not found" if structure.key in review.detection.result.findings else "not looked for"
    return _Row(structure, value="", state=state, is_reviewed=False)


class GrowthChart(QWidget):
    """One growth chart. The value is a point if the age is known, and otherwise a level line."""

    def __init__(self) -> None:
        super().__init__()
        self._name = ""
        self._measurement: Measurement | None = None
        self._weeks: float | None = None

    def display(self, name: str, measurement: Measurement | None, weeks: float | None) -> None:
        self._name = name
        self._measurement = measurement
        self._weeks = weeks
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        chart = CHARTS.get(self._name)
        with painting.Painter(self) as painter:
            if chart is None:
                text = "There is no chart for this structure." if self._name else ""
                painter.paragraph(painter.box, text, 13, colours.DIM, painting.CENTRE)
            elif self._weeks is not None and not chart.covers(self._weeks):
                text = f"This chart covers only {chart.weeks[0]:g} to {chart.weeks[1]:g} weeks."
                painter.paragraph(painter.box, text, 13, colours.DIM, painting.CENTRE)
            else:
                self._draw_chart(painter)

    def _draw_chart(self, painter: painting.Painter) -> None:
        chart = CHARTS[self._name]
        ages, curves = centile_curves(chart)
        ticks_mm = chart_ticks_mm(chart, [self._measurement.value_mm] if self._measurement else [])
        plot = painter.box.adjusted(32, 30, -30, -38)

        def at(weeks: Array | list[float], values_mm: Array | list[float]) -> Array:
            x = np.interp(weeks, chart.weeks, (plot.left(), plot.right()))
            return np.column_stack([x, np.interp(values_mm, (0, ticks_mm[-1]), (plot.bottom(), plot.top()))])

        painter.text(QRectF(0, 0, painter.box.width(), 20), "INTERGROWTH-21st, mm", 12, colours.DIM, painting.CENTRE)
        painter.text(
            QRectF(plot.left(), plot.bottom() + 20, plot.width(), 16), "weeks", 12, colours.DIM, painting.CENTRE
        )
        for tick_mm in ticks_mm:
            ends = at(list(chart.weeks), [tick_mm, tick_mm])
            painter.segments(ends, colours.PANEL, 1)
            painter.text(QRectF(0, ends[0, 1] - 8, 27, 16), f"{tick_mm:.0f}", 12, colours.DIM, painting.RIGHT)
        for week in range(int(chart.weeks[0]), int(chart.weeks[1]) + 1):
            if week % _TICK_WEEKS == 0:
                x = at([week], [0])[0, 0]
                painter.text(QRectF(x - 12, plot.bottom() + 3, 24, 16), str(week), 12, colours.DIM, painting.CENTRE)
        for name, values_mm in curves.items():
            points = at(ages, values_mm)
            painter.stroke(colours.TEXT if name == "50th" else colours.DIM, 1.2)
            painter.drawPolyline(painting.polygon(points))
            painter.text(QRectF(plot.right() + 3, points[-1, 1] - 8, 30, 16), name, 11, colours.DIM)
        if self._measurement is None:
            return
        value_mm = self._measurement.value_mm
        if self._weeks is None:
            painter.edged_line(at(list(chart.weeks), [value_mm] * 2), colours.PLAN, 1.5, Qt.PenStyle.DashLine)
            return
        reach_mm = 2 * (self._measurement.uncertainty_mm or 0)
        painter.segments(at([self._weeks] * 2, [value_mm - reach_mm, value_mm + reach_mm]), colours.PLAN, 2)
        painter.ring(at([self._weeks], [value_mm])[0], 4, colours.PLAN, 2.5)
