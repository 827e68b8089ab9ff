"""Type that grows with the window, and the plainest widgets.

Sizes are given as they are in a window of 1366 x 768, and a `ScaledWindow` scales them from there.
"""

from collections.abc import Mapping
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QKeySequence, QResizeEvent, QShortcut
from PySide6.QtWidgets import QComboBox, QLabel, QPushButton, QWidget

from sonostream.clients.descriptions import printable
from sonostream.clients.monitor.colours import (
    BACKGROUND,
    BAD,
    BAD_TEXT,
    BONE,
    CT,
    DIM,
    GOOD,
    PANEL,
    PLAN,
    PROBE,
    TEXT,
    TOOL,
    WARNING,
)

__all__ = ["BAD", "BAD_TEXT", "BONE", "CT", "DIM", "GOOD", "PANEL", "PLAN", "PROBE", "TEXT", "TOOL", "WARNING"]

DESIGN_SIZE = (1366, 768)
_LEAST_SIZE = (683, 384)
_POINTS = range(8, 65)
_PIXELS_PER_POINT = 4 / 3


class ScaledWindow(QWidget):
    """A window whose text grows with it. F11 fills the screen."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(*_LEAST_SIZE)  # Otherwise its text, having grown, would keep it from shrinking.
        self.resize(*DESIGN_SIZE)
        self.setStyleSheet(_style_sheet(1.0))
        QShortcut(QKeySequence("F11"), self).activated.connect(self.toggle_full_screen)

    def toggle_full_screen(self) -> None:
        self.setWindowState(self.windowState() ^ Qt.WindowState.WindowFullScreen)

    def resizeEvent(self, event: QResizeEvent) -> None:
        style = _style_sheet(scale(self))
        if style != self.styleSheet():
            self.setStyleSheet(style)


def scale(widget: QWidget) -> float:
    """How many times larger than designed everything is in this widget's window."""
    window = widget.window()
    return min(window.width() / DESIGN_SIZE[0], window.height() / DESIGN_SIZE[1])


def font(widget: QWidget, points: float, bold: bool = False) -> QFont:
    """The font for text that a widget paints itself."""
    scaled = QFont(widget.font())
    scaled.setPixelSize(_pixels(points, scale(widget)))
    scaled.setBold(bold)
    return scaled


class TextLabel(QLabel):
    """A label that shows any text as text, never as HTML, since names and messages come from users and senders.

    points: its size, from 8 to 64.
    style: more of its style sheet.
    """

    def __init__(
        self, text: str = "", points: int = 11, colour: str = TEXT, wrap: bool = False, style: str = ""
    ) -> None:
        super().__init__()
        self._fixed_style = style
        self.setProperty("points", points)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(wrap)
        self.setMinimumWidth(1)  # A long name must not widen the window.
        self.setText(text)
        self.set_colour(colour)

    def setText(self, text: str) -> None:
        super().setText("\n".join(printable(line) for line in text.split("\n")))

    def set_colour(self, colour: str, filled: bool = False) -> None:
        """Colour the text or, if `filled`, the background behind it."""
        if filled:
            colours = f"background: {colour}; color: {ink_on(colour)}"
        else:
            colours = f"color: {BAD_TEXT if colour == BAD else colour}"
        style = f"{colours}; {self._fixed_style}"
        if self.styleSheet() != style:  # Setting a style sheet is slow, even when it is the same.
            self.setStyleSheet(style)


def ink_on(fill: str) -> str:
    """The colour of text that can be read on this fill."""
    return "#ffffff" if fill in (BAD, CT, PANEL, BACKGROUND) else "#000000"


def toggle_button(text: str) -> QPushButton:
    """A button that stays pressed."""
    button = QPushButton(text)
    button.setCheckable(True)
    return button


def drop_down() -> QComboBox:
    """An empty list to choose from, which is as wide as its items."""
    box = QComboBox()
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
    return box


def set_items(box: QComboBox, items: Mapping[Any, str]) -> None:
    """Fill a list with these values and their texts. If it has them already, it is left open and as it is."""
    if list(items) == [box.itemData(index) for index in range(box.count())]:
        return
    box.clear()
    for value, text in items.items():
        box.addItem(printable(text), value)


def _pixels(points: float, factor: float) -> int:
    return max(round(points * _PIXELS_PER_POINT * factor), 1)


def _style_sheet(factor: float) -> str:
    def px(length: float) -> str:
        return f"{round(length * factor)}px"

    sizes = "\n".join(f'QLabel[points="{points}"] {{ font-size: {_pixels(points, factor)}px }}' for points in _POINTS)
    return f"""
QWidget {{ background: {BACKGROUND}; color: {TEXT}; font-size: {_pixels(11, factor)}px }}
{sizes}
QToolButton, QPushButton, QComboBox, QLineEdit, QDoubleSpinBox
    {{ background: {PANEL}; border: none; border-radius: {px(4)}; padding: {px(5)} {px(9)} }}
QToolButton:hover, QPushButton:hover, QMenu::item:selected {{ background: #323c4b }}
QToolButton:checked, QPushButton:checked {{ background: {TEXT}; color: {BACKGROUND} }}
QToolButton:disabled, QPushButton:disabled, QMenu::item:disabled {{ color: #667085 }}
QToolButton::menu-indicator {{ image: none }}
QMenu {{ background: {PANEL}; padding: {px(4)} }}
QMenu::item {{ padding: {px(7)} {px(18)} }}
QSlider::groove:horizontal {{ height: {px(4)}; background: #39424f }}
QSlider::handle:horizontal {{ width: {px(14)}; margin: -{px(6)} 0; border-radius: {px(6)}; background: {TEXT} }}
"""
