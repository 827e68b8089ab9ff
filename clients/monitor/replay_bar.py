"""The replay's controls and timeline."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QPushButton, QSlider, QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.player import Player

_SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


class ReplayBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.player: Player | None = None
        self.play, self.step, self.shut = QPushButton("Pause"), QPushButton("Step"), QPushButton("Close")
        self.speed, self.timeline, self.place = QComboBox(), QSlider(Qt.Orientation.Horizontal), theme.label()
        self.speed.addItems([f"{speed:g}×" for speed in _SPEEDS])
        self.timeline.setTracking(False)
        self.play.setShortcut("Space")
        self.step.setShortcut(".")
        self.play.clicked.connect(lambda: self.player and self.player.toggle())
        self.step.clicked.connect(lambda: self.player and self.player.step())
        self.shut.clicked.connect(lambda: self.use(None))
        self.timeline.valueChanged.connect(lambda position: self.player and self.player.seek(position))
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.play, self.step, self.speed, self.timeline, self.place, self.shut):
            layout.addWidget(widget, widget is self.timeline)
        self.hide()

    def use(self, player: Player | None) -> None:
        if self.player:
            self.player.close()
        self.player = player
        self.speed.setCurrentIndex(_SPEEDS.index(1.0))
        self.setVisible(player is not None)

    def display(self) -> None:
        if (player := self.player) is None:
            return
        player.speed = _SPEEDS[self.speed.currentIndex()]
        self.play.setText("Pause" if player.playing else "Play")
        self.play.setShortcut("Space")  # Setting the text clears it.
        self.place.setText(f"{player.position} / {player.length}   {player.name}")
        if not self.timeline.isSliderDown():
            self.timeline.blockSignals(True)
            self.timeline.setRange(0, player.length)
            self.timeline.setValue(player.heading_for)
            self.timeline.blockSignals(False)
