"""The window that guides a calibration: what to do, what has been covered, and the error as it settles."""

from collections.abc import Callable, Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QKeySequence, QPaintEvent, QShortcut
from PySide6.QtWidgets import QVBoxLayout, QWidget

from sonostream.clients.monitor import colours, theme
from sonostream.clients.monitor.banner import Banner, draw_sign
from sonostream.clients.monitor.painting import CENTRE, RIGHT, Painter, as_image, polygon
from sonostream.clients.monitor.state import Notice
from sonostream.engine.arrays import Array
from sonostream.engine.calibration.guides import Coverage

_SIDE_WIDTH = 430
_GAP = 10
_GOAL_HEIGHT = 64
_ERROR_HEIGHT = 250
_MOST_DOTS = 1500


class CalibrationWindow(theme.ScaledWindow):
    """A calibration in progress. Enter calls `finish`, and Escape closes the window.

    title: what is being calibrated. legend: what the picture shows.
    """

    def __init__(self, title: str, legend: str, finish: Callable[[], None]) -> None:
        super().__init__()
        self.setWindowTitle(f"Sonostream: {title}")
        self.banner = Banner()
        self._body = _Body(legend)
        layout = QVBoxLayout(self)
        layout.addWidget(self.banner)
        layout.addWidget(self._body, stretch=1)
        for key in ("Return", "Enter"):
            QShortcut(QKeySequence(key), self).activated.connect(finish)
        QShortcut(QKeySequence("Escape"), self).activated.connect(self.close)

    def display(self, coverage: Coverage, errors_mm: Sequence[float], has_ended: bool) -> None:
        self.banner.display(_notice(coverage, has_ended))
        self._body.coverage = coverage
        self._body.errors_mm = np.array(errors_mm)
        self._body.has_ended = has_ended
        self._body.update()


def _notice(coverage: Coverage, has_ended: bool) -> Notice:
    if has_ended and coverage.error_mm is None:
        return Notice("REFUSED", "bad", coverage.refusal or coverage.hidden)
    if has_ended and coverage.unmet:
        return Notice("ENDED EARLY", "warning", "It is calibrated, but not everything was covered.")
    if has_ended:
        return Notice("CALIBRATED", "good", "The error is measured on data that it was not fitted to.")
    if not coverage.goals:
        return Notice("WAITING", "idle", coverage.advice)
    if coverage.hidden:
        return Notice("NOT TRACKED", "warning", coverage.advice)
    if coverage.unmet:
        return Notice(coverage.unmet[0].order.upper(), "idle", coverage.advice)
    return Notice("NO FIT YET", "warning", coverage.advice) if coverage.refusal else Notice("FINISHING", "idle")


class _Body(QWidget):
    """The picture on the left, and the goals and the error on the right."""

    def __init__(self, legend: str) -> None:
        super().__init__()
        self.coverage = Coverage()
        self.errors_mm = np.empty(0)
        self.has_ended = False
        self._legend = legend

    def paintEvent(self, event: QPaintEvent) -> None:
        with Painter(self) as painter:
            box = painter.box
            picture = box.adjusted(0, 0, -_SIDE_WIDTH - _GAP, -34)
            side = QRectF(picture.right() + _GAP, 0, _SIDE_WIDTH, picture.height())
            _draw_picture(painter, picture, self.coverage)
            _draw_goals(painter, side.adjusted(0, 0, 0, -_ERROR_HEIGHT - _GAP), self.coverage)
            _draw_error(painter, side.adjusted(0, side.height() - _ERROR_HEIGHT, 0, 0), self.coverage, self.errors_mm)
            painter.text(QRectF(0, picture.bottom(), picture.width(), 34), self._legend, 17, colours.DIM)
            keys = "Esc: close" if self.has_ended else "Enter: finish now     Esc: cancel"
            painter.text(QRectF(side.left(), side.bottom(), side.width(), 34), keys, 17, colours.DIM, RIGHT)


def _draw_picture(painter: Painter, box: QRectF, coverage: Coverage) -> None:
    painter.plate(box, colours.PICTURE_BACKGROUND)
    if coverage.grey is not None:
        low = np.zeros(2)
        high = np.array(coverage.grey.shape[::-1], float)
    elif len(coverage.targets):
        margin = 0.3 * np.ptp(coverage.targets, axis=0).min()
        low = coverage.targets.min(axis=0) - margin
        high = coverage.targets.max(axis=0) + margin
    else:
        return
    factor = (np.array([box.width(), box.height()]) / (high - low)).min()

    def placed(points: Array) -> Array:
        return np.asarray((points - (low + high) / 2) * factor + (box.center().x(), box.center().y()))

    painter.setClipRect(box)
    ink = colours.TOOL
    if coverage.grey is not None:
        ink = colours.BONE
        painter.drawImage(polygon(placed(np.array([low, high]))).boundingRect(), as_image(coverage.grey))
    painter.stroke(ink, 4)
    painter.drawPoints(polygon(placed(coverage.samples[:: len(coverage.samples) // _MOST_DOTS + 1])))
    _draw_targets(painter, placed(coverage.targets), coverage.reached)
    for point in placed(coverage.latest):
        painter.ring(point, 15, ink, 3)
    painter.setClipping(False)


def _draw_targets(painter: Painter, centres: Array, reached: Sequence[bool]) -> None:
    """A numbered ring for each place that the hand has still to go to, and a tick for the others."""
    for number, (centre, is_reached) in enumerate(zip(centres, reached, strict=True), 1):
        x, y = centre.tolist()
        if is_reached:
            draw_sign(painter, QPointF(x, y), 22, "good", colours.GOOD)
        else:
            painter.ring(centre, 28, colours.PLAN, 8 if all(reached[: number - 1]) else 2)
            painter.text(QRectF(x - 28, y - 28, 56, 56), str(number), 30, colours.PLAN, CENTRE, bold=True)


def _draw_goals(painter: Painter, box: QRectF, coverage: Coverage) -> None:
    painter.plate(box, colours.PANEL)
    for number, goal in enumerate(coverage.goals):
        row = QRectF(box.left() + 18, box.top() + 12 + number * _GOAL_HEIGHT, box.width() - 36, 34)
        painter.text(row, goal.name, 25)
        if goal.share < 1:
            painter.text(row, f"{int(100 * goal.share)}%", 25, align=RIGHT)
        else:
            draw_sign(painter, QPointF(row.right() - 16, row.center().y()), 13, "good", colours.GOOD)
        bar = QRectF(row.left(), row.bottom() + 2, row.width(), 14)
        painter.plate(bar, colours.BACKGROUND)
        bar.setWidth(goal.share * row.width())
        painter.plate(bar, colours.TEXT if goal.share < 1 else colours.GOOD)


def _draw_error(painter: Painter, box: QRectF, coverage: Coverage, errors_mm: Array) -> None:
    painter.plate(box, colours.PANEL)
    inner = box.adjusted(18, 10, -18, -14)
    painter.text(QRectF(inner.left(), inner.top(), inner.width(), 30), "Held-out error", 22, colours.DIM)
    figure = "none yet" if coverage.error_mm is None else f"{coverage.error_mm:.2f} mm"
    painter.text(QRectF(inner.left(), inner.top() + 30, inner.width(), 84), figure, 68, bold=True)
    plot = inner.adjusted(66, 126, 0, -8)
    top_mm = float(np.ceil(errors_mm.max(initial=1)))
    for y, label in ((plot.top(), f"{top_mm:g} mm"), (plot.bottom(), "0")):
        painter.text(QRectF(inner.left(), y - 12, 58, 24), label, 17, colours.DIM, RIGHT)
        painter.stroke(colours.DIM, 1, Qt.PenStyle.DotLine)
        painter.drawLine(QPointF(plot.left(), y), QPointF(plot.right(), y))
    across = plot.left() + plot.width() * np.arange(len(errors_mm)) / max(len(errors_mm) - 1, 20)
    painter.stroke(colours.TEXT, 3)
    painter.drawPolyline(polygon(np.column_stack([across, plot.bottom() - plot.height() * errors_mm / top_mm])))
