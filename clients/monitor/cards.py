"""The column of large numbers."""

import time

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QWidget

from sonostream.clients.monitor import colours, figures, theme
from sonostream.clients.monitor.banner import draw_sign
from sonostream.clients.monitor.figures import Card, Figure
from sonostream.clients.monitor.painting import RIGHT, Painter
from sonostream.clients.monitor.state import MonitorState

_HEADER = 30
_GAP = 6
_UNIT_WIDTH = 36
_READABLE_S = 0.12  # Digits that change more often than this are a blur.
_SIGN_INKS = {"good": colours.GOOD, "idle": colours.DIM, "warning": colours.WARNING, "bad": colours.BAD_TEXT}


class CardView(QWidget):
    """One card, with room for a fixed number of rows."""

    def __init__(self, rows: int, value_size: int, label_size: int = 19) -> None:
        super().__init__()
        self.card = Card("", ())
        self._rows = rows
        self._value_size = value_size
        self._label_size = label_size
        self._changed_at = 0.0
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)

    def display(self, card: Card) -> None:
        """Show a card. New digits may wait a moment; anything else, such as a number that goes, shows at once."""
        if card == self.card:
            return
        now = time.monotonic()
        if now - self._changed_at < _READABLE_S and _without_digits(card) == _without_digits(self.card):
            return
        self.card = card
        self._changed_at = now
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        card = self.card
        with Painter(self) as painter:
            box = painter.box
            painter.fillRect(box.adjusted(-1, -1, 1, 1), QColor(colours.PANEL))
            header = QRectF(10, 2, box.width() - 20, _HEADER - 2)
            aside = header.adjusted(header.width() * 0.55, 0, 0, 0)
            header.setRight(header.right() - painter.text(aside, card.aside, 16, colours.DIM, RIGHT) - 6)
            has_numbers = any(figure.unit for figure in card.figures)
            painter.text(header, card.title, 18, colours.TEXT if has_numbers else colours.DIM, keep_end=True)
            height = (box.height() - _HEADER - 4) / self._rows
            for number, figure in enumerate(card.figures):
                self._paint_figure(painter, QRectF(10, _HEADER + number * height, box.width() - 16, height), figure)

    def _paint_figure(self, painter: Painter, row: QRectF, figure: Figure) -> None:
        ink = colours.TEXT if figure.unit or figure.severity else colours.DIM
        if figure.severity:
            ink = _SIGN_INKS[figure.severity]
        words = QRectF(row)
        if figure.value:
            painter.text(row.adjusted(row.width() - _UNIT_WIDTH + 4, 0, 0, 0), figure.unit, 16, colours.DIM)
            number = row.adjusted(0, 0, -_UNIT_WIDTH, 0)
            number_ink = colours.TEXT if figure.severity == "good" else ink
            width = painter.text(number, figure.value, self._value_size, number_ink, RIGHT, bold=bool(figure.unit))
            words.setRight(number.right() - width - 4)
        if figure.severity and self._rows == 1:
            draw_sign(painter, QPointF(words.left() + 12, row.center().y()), 12, figure.severity, ink)
            words.setLeft(words.left() + 32)
        if figure.caption:
            below = QRectF(words.left(), row.center().y() + 2, words.width(), 19)
            painter.text(below, figure.caption, 14, colours.DIM, keep_end=True)
            words = QRectF(words.left(), row.center().y() - 21, words.width(), 24)
        painter.text(words, figure.label, self._label_size, ink, bold=figure.severity == "bad", keep_end=True)


class Cards(QWidget):
    """The plan, the tools, the landmarks and the registration, always in the same places."""

    def __init__(self) -> None:
        super().__init__()
        self.guidance = CardView(rows=3, value_size=58, label_size=22)
        self.tools = CardView(rows=figures.TOOL_ROWS, value_size=34)
        self.landmark = CardView(rows=1, value_size=34)
        self.registration = CardView(rows=1, value_size=34)
        self._shares = {self.guidance: 0.41, self.tools: 0.30, self.landmark: 0.145, self.registration: 0.145}
        for view in self._shares:
            view.setParent(self)

    def display(self, state: MonitorState, tool: str | None, landmark: str | None, check_refused: bool) -> None:
        """Show a state. tool: the one at work. landmark: the one to touch."""
        self.guidance.display(figures.guidance_card(state, tool))
        self.tools.display(figures.tools_card(state, tool))
        self.landmark.display(figures.landmark_card(state, landmark, check_refused))
        self.registration.display(figures.registration_card(state, tool))

    def resizeEvent(self, event: QResizeEvent) -> None:
        gap = _GAP * theme.scale(self)
        top = 0.0
        for view, share in self._shares.items():
            height = share * (self.height() + gap)
            view.setGeometry(QRectF(0, top, self.width(), height - gap).toRect())
            top += height


def _without_digits(card: Card) -> Card:
    return card._replace(figures=tuple(figure._replace(value="") for figure in card.figures))
