"""The monitor's window."""

from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QPushButton, QSizePolicy, QStackedWidget, QVBoxLayout, QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.feed import Feed
from sonostream.clients.monitor.fetal_view import FetalView
from sonostream.clients.monitor.frame_view import FrameView
from sonostream.clients.monitor.health import Health
from sonostream.clients.monitor.replay_bar import ReplayBar
from sonostream.clients.monitor.slice_views import SliceViews
from sonostream.clients.monitor.state import MonitorState, Notice
from sonostream.clients.monitor.tasks import Tasks
from sonostream.clients.monitor.toolbar import Toolbar
from sonostream.clients.monitor.volume_view import VolumeView

_COLOURS = {"good": theme.GOOD, "warning": theme.WARNING, "bad": theme.BAD}
_MAX_ALARMS = 3


class MonitorWindow(theme.ScaledWindow):
    """Shows a feed's state. Call `tick` about 30 times a second, and `finish` at the end."""

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.feed = feed
        self.tasks = Tasks(feed.server)
        self._state = MonitorState()
        self.setWindowTitle(f"Sonostream - {feed.address}")

        self.headline = theme.TextLabel(points=24, style="font-weight: bold; padding: 0 10px")
        self.case = theme.TextLabel(points=16)
        self.alarms = theme.TextLabel(points=14, wrap=True, style="padding: 5px 10px")
        self.message = theme.TextLabel(wrap=True)
        self.frame_view = FrameView()
        self.volume_view = VolumeView()
        self.slice_views = SliceViews(feed.choices)
        self.health = Health()
        self.fetal_view = FetalView(self.tasks)
        self.replay_bar = ReplayBar()
        self.toolbar = Toolbar(feed, self.tasks, self.replay_bar)
        self.coverage = _toggle("Coverage", "Ctrl+G")
        self.fetal = _toggle("Fetal view", "Ctrl+F")
        self._lay_out()
        self._display_status(self._state)

    def tick(self) -> None:
        """Pass the user's choices to the feed, and show its latest state."""
        self.feed.choices.cue = self.frame_view.cue.currentData()
        self.feed.choices.slice_channel = "coverage" if self.coverage.isChecked() else "intensity"

        earlier = self._state
        self._state = state = self.feed.state
        self.tasks.poll(state.case_id)
        self.replay_bar.display(state.case_id)
        if not self.fetal.isChecked() or state.update is None:
            self.frame_view.display(state)
        self._display_headline(state)
        self._display_message()
        is_news = state.status is not earlier.status or state.detection is not earlier.detection
        if is_news or state.alarms() != earlier.alarms():
            self._display_status(state)

    def finish(self) -> None:
        """Stop a replay, and wait for the files that are being saved."""
        self.replay_bar.stop()
        self.tasks.close()

    def _lay_out(self) -> None:
        top = QHBoxLayout()
        top.addWidget(self.headline)
        top.addWidget(self.case, stretch=1)

        controls = QHBoxLayout()
        controls.addWidget(self.toolbar, stretch=1)
        controls.addWidget(self.coverage)
        controls.addWidget(self.fetal)

        pages = QStackedWidget()
        pages.addWidget(self._bone_page())
        pages.addWidget(self.fetal_view)
        self.fetal.toggled.connect(pages.setCurrentIndex)

        layout = QVBoxLayout(self)
        layout.setContentsMargins(14, 10, 14, 8)
        layout.addLayout(top)
        layout.addLayout(controls)
        layout.addWidget(self.alarms)
        layout.addWidget(pages, stretch=1)
        layout.addWidget(self.replay_bar)
        layout.addWidget(self.message)

    def _bone_page(self) -> QWidget:
        page = QWidget()
        grid = QGridLayout(page)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.frame_view, 0, 0, 2, 1)
        grid.addWidget(self.volume_view, 0, 1)
        grid.addWidget(self.slice_views, 1, 1)
        grid.addWidget(self.health, 2, 0, 1, 2)
        for view in (self.frame_view, self.volume_view, self.slice_views):
            view.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        grid.setRowStretch(0, 13)
        grid.setRowStretch(1, 7)
        grid.setColumnStretch(0, 9)
        grid.setColumnStretch(1, 11)
        return page

    def _display_headline(self, state: MonitorState) -> None:
        headline = state.headline()
        if self.fetal.isChecked() and state.status and not state.has_frames:
            headline = Notice("CONNECTED", "good")  # Fetal work needs no frames.
        self.headline.setText(headline.text)
        self.headline.set_colour(_COLOURS[headline.severity], filled=headline.severity != "good")

    def _display_message(self) -> None:
        player = self.replay_bar.player
        if player and player.problem:
            self.message.setText(player.problem)
            self.message.set_colour(theme.BAD)
        else:
            self.message.setText(self.tasks.message)
            self.message.set_colour(theme.BAD if self.tasks.failed else theme.DIM)
        self.message.setVisible(bool(self.message.text()))

    def _display_status(self, state: MonitorState) -> None:
        """Show everything that changes only when the server's status does."""
        self.case.setText(_case_line(state))
        alarms = state.alarms()
        lines = [f"WARNING: {alarm.text}" for alarm in alarms[:_MAX_ALARMS]]
        if len(alarms) > _MAX_ALARMS:
            lines.append(f"`sonostream status` shows {len(alarms) - _MAX_ALARMS} more.")
        self.alarms.setText("\n".join(lines))
        self.alarms.setVisible(bool(alarms))
        if alarms:
            self.alarms.set_colour(_COLOURS[alarms[0].severity], filled=True)
        for view in (self.toolbar, self.volume_view, self.slice_views, self.health, self.fetal_view):
            view.display(state)


def _toggle(text: str, keys: str) -> QPushButton:
    button = theme.toggle_button(text)
    button.setShortcut(keys)
    button.setToolTip(keys)
    return button


def _case_line(state: MonitorState) -> str:
    """The case, the probe and whether the server is recording."""
    parts = []
    if state.status:
        parts.append(f"Case {state.status.case.name}")
    if state.probe:
        parts.append(f"Probe {state.probe}")
    if state.status:
        parts.append("RECORDING" if state.status.case.recording else "not recording")
    return "    |    ".join(parts)
