"""The one large state, at the top of the window."""

from PySide6.QtCore import QLineF, QPointF, QRectF, QSize
from PySide6.QtGui import QColor, QPaintEvent, QPolygonF
from PySide6.QtWidgets import QSizePolicy, QWidget

from sonostream.clients.monitor import colours, theme
from sonostream.clients.monitor.painting import Painter
from sonostream.clients.monitor.state import Notice, Severity

HEIGHT = 80
_WORDS_WIDTH = 470
_WORD_SIZES = (46, 40, 34, 28)
_FILLS = {"good": "#0d3b30", "idle": colours.PANEL, "warning": colours.WARNING, "bad": colours.BAD}
_INKS = {"good": colours.GOOD, "idle": colours.TEXT, "warning": "#000000", "bad": "#ffffff"}


class Banner(QWidget):
    """A state in a word or two, with a sign and a sentence. Only a state that needs attention has a bright fill."""

    def __init__(self) -> None:
        super().__init__()
        self.notice = Notice("", "idle")
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def display(self, notice: Notice) -> None:
        if notice != self.notice:
            self.notice = notice
            self.setAccessibleName(f"{notice.text}. {notice.detail}")
            self.update()

    def sizeHint(self) -> QSize:
        return QSize(1, round(HEIGHT * theme.scale(self)))

    def paintEvent(self, event: QPaintEvent) -> None:
        notice = self.notice
        ink = _INKS[notice.severity]
        with Painter(self) as painter:
            box = painter.box
            painter.plate(box, _FILLS[notice.severity])
            draw_sign(painter, QPointF(42, box.center().y()), 22, notice.severity, ink)
            fitting = (size for size in _WORD_SIZES if painter.text_width(notice.text, size, True) < _WORDS_WIDTH)
            words = QRectF(80, 0, _WORDS_WIDTH, box.height())
            painter.text(words, notice.text, next(fitting, _WORD_SIZES[-1]), ink, bold=True)
            sentence = box.adjusted(words.right() + 14, 2, -14, -2)
            painter.paragraph(sentence, notice.detail, 21, colours.TEXT if notice.severity == "good" else ink)


def draw_sign(painter: Painter, centre: QPointF, radius: float, severity: Severity, ink: str) -> None:
    """Draw a tick, a ring, a warning triangle or a cross, so that a state can be told without its colour."""

    def at(x: float, y: float) -> QPointF:
        return centre + QPointF(x, y) * radius

    painter.stroke(ink, radius / 3.2)
    if severity == "good":
        painter.drawPolyline(QPolygonF([at(-0.9, 0), at(-0.3, 0.65), at(0.9, -0.7)]))
    elif severity == "bad":
        painter.drawLines([QLineF(at(-0.8, -0.8), at(0.8, 0.8)), QLineF(at(-0.8, 0.8), at(0.8, -0.8))])
    elif severity == "idle":
        painter.stroke(ink, radius / 5)
        painter.drawEllipse(centre, 0.7 * radius, 0.7 * radius)
    else:
        painter.stroke(ink, radius / 5.5)
        painter.drawPolygon(QPolygonF([at(0, -0.95), at(1.05, 0.85), at(-1.05, 0.85)]))
        painter.drawLine(at(0, -0.35), at(0, 0.28))
        painter.fillRect(QRectF(at(-0.1, 0.42), at(0.1, 0.62)), QColor(ink))
