"""The controls and the timeline of a recording that is being played, or of a finished case."""

from collections.abc import Callable

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QPushButton, QSizePolicy, QSlider, QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.player import Player
from sonostream.clients.monitor.transport import Transport

_SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_LONGEST_PROGRESS = "000000 / 000000"


class ReplayBar(QWidget):
    """The bar beside the buttons. It is hidden while there is no timeline."""

    def __init__(self) -> None:
        super().__init__()
        self.transport: Transport | None = None
        self.play = theme.toggle_button("Play")
        self.play.clicked.connect(lambda: self._tell(Transport.toggle))
        QShortcut(QKeySequence("Space"), self).activated.connect(self.play.click)
        self.step = QPushButton("Step")
        self.step.setShortcut(".")
        self.step.clicked.connect(lambda: self._tell(Transport.step))
        self.speed = theme.drop_down()
        theme.set_items(self.speed, {speed: f"{speed:g}×" for speed in _SPEEDS})
        self.timeline = QSlider(Qt.Orientation.Horizontal)
        self.timeline.setTracking(False)
        self.timeline.valueChanged.connect(self._seek)
        self.progress = theme.TextLabel()
        self.progress.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.moments = QComboBox()
        self.moments.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.moments.setMinimumContentsLength(5)
        self.moments.activated.connect(self._go_to_moment)
        self._close = QPushButton("Close")
        self._close.clicked.connect(lambda: self.stop())

        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.play, self.step, self.speed, self.moments):
            widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            layout.addWidget(widget)
        layout.addWidget(self.timeline, stretch=5)
        layout.addWidget(self.progress, stretch=4)
        layout.addWidget(self._close)
        self.hide()

    @property
    def player(self) -> Player | None:
        """The recording that is being played to the server, if any."""
        return self.transport if isinstance(self.transport, Player) else None

    def start(self, transport: Transport) -> None:
        """Take charge of a timeline, in place of any other. A player is started."""
        self.stop()
        self.transport = transport
        if self.player:
            self.player.start()
        self.speed.setCurrentIndex(_SPEEDS.index(1.0))
        self._close.setVisible(self.player is not None)
        self.moments.setVisible(self.player is None)
        self.setVisible(transport.length > 0)

    def stop(self) -> None:
        """Close the recording, if one is open."""
        if self.player:
            self.player.close()
        self.transport = None
        self.hide()

    def display(self, case_id: str) -> None:
        """Show where the timeline is. A player is closed when its case ends."""
        if self.player and self.player.case_id != case_id:
            self.stop()
        transport = self.transport
        if transport is None:
            return
        transport.speed = _SPEEDS[self.speed.currentIndex()]
        self.play.setChecked(transport.playing)
        self.progress.setMaximumWidth(self.fontMetrics().horizontalAdvance(_LONGEST_PROGRESS))
        self.progress.setText(transport.progress())
        if self.moments.count() != len(transport.moments) + 1:
            theme.set_items(self.moments, dict(enumerate(["Go to", *(text for _, text in transport.moments)])))
            self.moments.view().setMinimumWidth(self.moments.view().sizeHintForColumn(0) + 30)
        if not self.timeline.isSliderDown():
            with QSignalBlocker(self.timeline):
                self.timeline.setRange(0, transport.length)
                self.timeline.setPageStep(transport.length // 20 + 1)
                self.timeline.setValue(transport.destination)

    def _seek(self, position: int) -> None:
        self._tell(lambda transport: transport.seek(position))

    def _go_to_moment(self, index: int) -> None:
        if index and self.transport:
            position, _ = self.transport.moments[index - 1]
            self.transport.playing = False
            self.transport.seek(position)
        self.moments.setCurrentIndex(0)

    def _tell(self, action: Callable[[Transport], None]) -> None:
        if self.transport is not None:
            action(self.transport)
