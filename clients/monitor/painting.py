"""What the monitor's own widgets paint with: text that fits its box, outlined lines, and arrays as images."""

import math
from functools import cache, lru_cache
from typing import Self

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QFont, QFontMetricsF, QImage, QPainter, QPen, QPolygonF
from PySide6.QtWidgets import QWidget

from sonostream.clients.descriptions import printable
from sonostream.clients.monitor import colours, theme
from sonostream.engine.arrays import Array

LEFT = Qt.AlignmentFlag.AlignLeft
RIGHT = Qt.AlignmentFlag.AlignRight
CENTRE = Qt.AlignmentFlag.AlignHCenter
_CENTRED_DOWN = {align: align | Qt.AlignmentFlag.AlignVCenter for align in (LEFT, RIGHT, CENTRE)}
_NO_BRUSH = QBrush()
_SOLID = Qt.PenStyle.SolidLine
_FLAT = Qt.PenCapStyle.FlatCap
_DASHES = {Qt.PenStyle.DashLine: (11, 6), Qt.PenStyle.DotLine: (3, 6)}  # A line and its edge must share theirs.


class Painter(QPainter):
    """A painter for one widget, in whose units a window is 1366 x 768 or, in one direction, more.

    box: the whole widget, in those units.
    """

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        factor = theme.scale(widget)
        self.box = QRectF(0, 0, widget.width() / factor, widget.height() / factor)
        self.scale(factor, factor)
        self.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)

    def __enter__(self) -> Self:
        return self

    def text(
        self,
        box: QRectF,
        text: str,
        size: int,
        colour: str = colours.TEXT,
        align: Qt.AlignmentFlag = LEFT,
        bold: bool = False,
        keep_end: bool = False,
    ) -> float:
        """Write one line of plain text, cut short if it does not fit. Returns its width.

        keep_end: cut its middle, since a name often ends in its side or its level.
        """
        fitted, width = _fitted(text, size, bold, box.width(), keep_end)
        self.setFont(_font(size, bold))
        self.setPen(_pen(colour, 1))
        self.drawText(box, _CENTRED_DOWN[align], fitted)
        return width

    def text_width(self, text: str, size: int, bold: bool = False) -> float:
        return _fitted(text, size, bold, math.inf, keep_end=False)[1]

    def paragraph(
        self, box: QRectF, text: str, size: int, colour: str = colours.TEXT, align: Qt.AlignmentFlag = LEFT
    ) -> None:
        """Write plain text on as many lines as the box has room for, centred from top to bottom."""
        metrics = QFontMetricsF(_font(size, bold=False))
        most_lines = max(int(box.height() // metrics.height()), 1)
        lines = [""]
        for word in printable(text).split():
            longer = f"{lines[-1]} {word}".lstrip()
            if lines[-1] and len(lines) < most_lines and metrics.horizontalAdvance(longer) > box.width():
                lines.append(word)
            else:
                lines[-1] = longer
        top = box.center().y() - len(lines) * metrics.height() / 2
        for number, line in enumerate(lines):
            row = QRectF(box.left(), top + number * metrics.height(), box.width(), metrics.height())
            self.text(row, line, size, colour, align)

    def plate(self, box: QRectF, colour: str) -> None:
        """Fill a box with rounded corners."""
        self.setPen(Qt.PenStyle.NoPen)
        self.setBrush(QColor(colour))
        self.drawRoundedRect(box, 6, 6)

    def stroke(self, colour: str, width: float, style: Qt.PenStyle = _SOLID) -> None:
        """Draw the next shapes with this line, and unfilled."""
        self.setPen(_pen(colour, width, style))
        self.setBrush(_NO_BRUSH)

    def segments(self, ends: Array, colour: str, width: float) -> None:
        """Draw separate lines. ends: (n, 2, 2), both ends of each."""
        self.stroke(colour, width)
        self.drawLines([QLineF(*line) for line in ends.reshape(-1, 4).tolist()])

    def dots(self, centres: Array, colour: str, side: float) -> None:
        """Draw small squares at (n, 2) points."""
        self.setPen(Qt.PenStyle.NoPen)
        self.setBrush(QColor(colour))
        self.drawRects([QRectF(x, y, side, side) for x, y in (centres - side / 2).tolist()])

    def edged_line(self, ends: Array, colour: str, width: float, style: Qt.PenStyle = _SOLID) -> None:
        """Draw a line with a black edge, which shows on white bone too. ends: (2, 2)."""
        line = QLineF(*ends.ravel().tolist())
        for ink, thickness in ((colours.PICTURE_BACKGROUND, width + 1.5), (colour, width)):
            self.setPen(_pen(ink, thickness, style))
            self.drawLine(line)

    def ring(self, centre: Array, radius: float, colour: str, width: float) -> None:
        """Draw a circle with a black edge."""
        for ink, thickness in ((colours.PICTURE_BACKGROUND, width + 2), (colour, width)):
            self.stroke(ink, thickness)
            self.drawEllipse(QPointF(*centre.tolist()), radius, radius)


@cache
def _font(size: int, bold: bool) -> QFont:
    font = QFont()
    font.setPixelSize(size)
    font.setBold(bold)
    font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)  # Hinted widths do not scale.
    return font


@lru_cache(maxsize=1024)
def _fitted(text: str, size: int, bold: bool, room: float, keep_end: bool) -> tuple[str, float]:
    """As much of a text as fits, and its width."""
    metrics = QFontMetricsF(_font(size, bold))
    fitted = printable(text)
    if metrics.horizontalAdvance(fitted) > room:
        cut = Qt.TextElideMode.ElideMiddle if keep_end else Qt.TextElideMode.ElideRight
        fitted = metrics.elidedText(fitted, cut, room)
    return fitted, metrics.horizontalAdvance(fitted)


@lru_cache(maxsize=256)
def _pen(colour: str, width: float, style: Qt.PenStyle = _SOLID) -> QPen:
    pen = QPen(QColor(colour), width, style, _FLAT)
    if style in _DASHES:
        pen.setDashPattern([length / width for length in _DASHES[style]])
    return pen


def polygon(points: Array) -> QPolygonF:
    """The polygon through (n, 2) points."""
    return QPolygonF([QPointF(x, y) for x, y in points.tolist()])


def as_image(pixels: Array) -> QImage:
    """A copy of (rows, columns) grey or (rows, columns, 3) RGB uint8, in the format that Qt draws fastest."""
    pixels = np.ascontiguousarray(pixels)
    rows, columns = pixels.shape[:2]
    kind = QImage.Format.Format_Grayscale8 if pixels.ndim == 2 else QImage.Format.Format_RGB888
    return QImage(pixels.data, columns, rows, pixels[0].nbytes, kind).convertToFormat(QImage.Format.Format_RGB32)


def tinted(opacity: Array, colour: str) -> QImage:
    """An image of one colour, from (rows, columns) uint8 in which 255 is opaque."""
    levels = np.arange(256, dtype=np.uint32)
    red, green, blue = (levels * part // 255 for part in colours.rgb(colour))
    pixels = (levels << 24 | red << 16 | green << 8 | blue).take(opacity)
    rows, columns = pixels.shape
    return QImage(pixels.data, columns, rows, 4 * columns, QImage.Format.Format_ARGB32_Premultiplied).copy()
