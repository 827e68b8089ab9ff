"""Colours, type and the plainest widgets. A state is always said in words too, never by colour alone."""

from collections.abc import Mapping
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QLabel, QPushButton

from sonostream.clients.descriptions import printable
from sonostream.clients.monitor.pictures import BACKGROUND

GOOD = "#6fd08c"
WARNING = "#f2c14e"
BAD = "#ff6b6b"
TEXT = "#d8dee9"
DIM = "#8a94a6"
LINE = "#5cc8ff"
PANEL = "#232a35"

STYLE = f"""
QWidget {{ background: rgb{BACKGROUND}; color: {TEXT}; font-size: 11pt }}
QToolBar {{ border: none; spacing: 4px; padding: 4px 8px }}
QToolButton, QPushButton, QComboBox, QLineEdit, QDoubleSpinBox
    {{ background: {PANEL}; border: none; border-radius: 4px; padding: 5px 9px }}
QToolButton:hover, QPushButton:hover {{ background: #323c4b }}
QToolButton:checked, QPushButton:checked {{ background: #3d5a80 }}
QToolButton:disabled, QPushButton:disabled {{ color: #596273 }}
QSlider::groove:horizontal {{ height: 4px; background: #39424f }}
QSlider::handle:horizontal {{ width: 14px; margin: -6px 0; border-radius: 7px; background: {TEXT} }}
"""


class TextLabel(QLabel):
    """A label that shows any text as text, never as HTML, since names and messages come from users and senders.

    style: more of its style sheet.
    """

    def __init__(
        self, text: str = "", points: int = 11, colour: str = TEXT, wrap: bool = False, style: str = ""
    ) -> None:
        super().__init__()
        self._fixed_style = f"font-size: {points}pt; {style}"
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(wrap)
        self.setMinimumWidth(1)  # A long name must not widen the window.
        self.setText(text)
        self.set_colour(colour)

    def setText(self, text: str) -> None:
        super().setText("\n".join(printable(line) for line in text.split("\n")))

    def set_colour(self, colour: str, filled: bool = False) -> None:
        """Colour the text or, if `filled`, the background behind black text."""
        colours = f"background: {colour}; color: black" if filled else f"color: {colour}"
        style = f"{colours}; {self._fixed_style}"
        if self.styleSheet() != style:  # Setting a style sheet is slow, even when it is the same.
            self.setStyleSheet(style)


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
