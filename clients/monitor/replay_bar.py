"""The controls and the timeline of a recording that is being played."""

from collections.abc import Callable

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QHBoxLayout, QPushButton, QSlider, QWidget

from sonostream.clients.descriptions import printable
from sonostream.clients.monitor import theme
from sonostream.clients.monitor.player import Player

_SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


class ReplayBar(QWidget):
    """The bar under the views. It is hidden while no recording is open."""

    def __init__(self) -> None:
        super().__init__()
        self.player: Player | None = None
        self.play = QPushButton("Pause")
        self.play.clicked.connect(lambda: self._tell_player(Player.toggle))
        self.step = QPushButton("Step")
        self.step.setShortcut(".")
        self.step.clicked.connect(lambda: self._tell_player(Player.step))
        self.speed = theme.drop_down()
        theme.set_items(self.speed, {speed: f"{speed:g}×" for speed in _SPEEDS})
        self.timeline = QSlider(Qt.Orientation.Horizontal)
        self.timeline.setTracking(False)
        self.timeline.valueChanged.connect(lambda position: self._tell_player(lambda player: player.seek(position)))
        self.progress = theme.TextLabel()
        close = QPushButton("Close")
        close.clicked.connect(lambda: self.stop())

        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.play)
        layout.addWidget(self.step)
        layout.addWidget(self.speed)
        layout.addWidget(self.timeline, stretch=1)
        layout.addWidget(self.progress)
        layout.addWidget(close)
        self.hide()

    def start(self, player: Player) -> None:
        """Start this player, in place of any other."""
        self.stop()
        self.player = player
        player.start()
        self.speed.setCurrentIndex(_SPEEDS.index(1.0))
        self.show()

    def stop(self) -> None:
        """Close the recording, if one is open."""
        self._tell_player(Player.close)
        self.player = None
        self.hide()

    def display(self, case_id: str) -> None:
        """Show where the player is. A recording is closed when its case ends."""
        player = self.player
        if player is None:
            return
        if player.case_id != case_id:
            self.stop()
            return
        player.speed = _SPEEDS[self.speed.currentIndex()]
        self.play.setText("Pause" if player.playing else "Play")
        self.play.setShortcut("Space")  # Setting the text clears it.
        self.progress.setText(f"{player.position} / {player.length}   {printable(player.name)}")
        if not self.timeline.isSliderDown():
            with QSignalBlocker(self.timeline):
                self.timeline.setRange(0, player.length)
                self.timeline.setValue(player.destination)

    def _tell_player(self, action: Callable[[Player], None]) -> None:
        if self.player is not None:
            action(self.player)
