"""Colours and type. A state is always said in words too, never by colour alone."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QPushButton

from sonostream.clients.monitor.pictures import BACKGROUND

GOOD, WARNING, BAD, TEXT, DIM, LINE = "#6fd08c", "#f2c14e", "#ff6b6b", "#d8dee9", "#8a94a6", "#5cc8ff"
STYLE = f"""
QWidget {{ background: rgb{BACKGROUND}; color: {TEXT}; font-size: 11pt }}
QToolBar {{ border: none; spacing: 4px; padding: 4px 8px }}
QToolButton, QPushButton, QComboBox, QLineEdit, QDoubleSpinBox
    {{ background: #232a35; border: none; border-radius: 4px; padding: 5px 9px }}
QToolButton:hover, QPushButton:hover {{ background: #323c4b }}
QToolButton:checked, QPushButton:checked {{ background: #3d5a80 }}
QToolButton:disabled, QPushButton:disabled {{ color: #596273 }}
QSlider::groove:horizontal {{ height: 4px; background: #39424f }}
QSlider::handle:horizontal {{ width: 14px; margin: -6px 0; border-radius: 7px; background: {TEXT} }}
"""


def label(text: str = "", points: int = 11, colour: str = TEXT, wrap: bool = False) -> QLabel:
    widget = QLabel(text, wordWrap=wrap)
    widget.setTextFormat(Qt.TextFormat.PlainText)  # Names and messages come from users and senders.
    widget.setStyleSheet(f"font-size: {points}pt; color: {colour}")
    widget.setMinimumWidth(1)  # A long name must not widen the window.
    return widget


def switch(text: str) -> QPushButton:
    button = QPushButton(text)
    button.setCheckable(True)
    return button


def restyle(widget: QLabel, style: str) -> None:
    """Setting a style sheet is slow, even when it is the same."""
    if widget.styleSheet() != style:
        widget.setStyleSheet(style)
