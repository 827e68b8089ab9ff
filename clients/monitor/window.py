"""The monitor's window."""

from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QStackedWidget, QVBoxLayout, QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.feed import Feed
from sonostream.clients.monitor.fetal_view import FetalView
from sonostream.clients.monitor.frame_view import BONE_MAP, FrameView
from sonostream.clients.monitor.health import Health
from sonostream.clients.monitor.jobs import Jobs
from sonostream.clients.monitor.replay_bar import ReplayBar
from sonostream.clients.monitor.state import State
from sonostream.clients.monitor.toolbar import Toolbar
from sonostream.clients.monitor.volume_view import SliceViews, VolumeView

_MOODS = {
    "good": f"color: {theme.GOOD}",
    "warning": f"background: {theme.WARNING}; color: black",
    "bad": f"background: {theme.BAD}; color: black",
}


class Window(QWidget):
    """Call `tick` about 30 times a second."""

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.feed, self.jobs, self._last = feed, Jobs(feed.server), State()
        self.setWindowTitle(f"Sonostream - {feed.address}")
        self.setStyleSheet(theme.STYLE)
        self.resize(1366, 768)
        self.headline, self.case, self.alarms, self.message = (
            theme.label(),
            theme.label("", 16),
            theme.label(wrap=True),
            theme.label(wrap=True),
        )
        self.frame_view, self.volume_view, self.health, self.replay_bar = (
            FrameView(),
            VolumeView(),
            Health(),
            ReplayBar(),
        )
        self.slice_views, self.fetal_view = SliceViews(lambda at: setattr(feed, "cursor_mm", at)), FetalView(self.jobs)
        self.toolbar = Toolbar(feed, self.jobs, self.replay_bar.use)
        self.coverage, self.fetal = theme.switch("Coverage"), theme.switch("Fetal view")
        for button, keys in ((self.coverage, "Ctrl+G"), (self.fetal, "Ctrl+F")):
            button.setShortcut(keys)
            button.setToolTip(keys)
        self._pages = QStackedWidget()
        self._pages.addWidget(self._bone_page())
        self._pages.addWidget(self.fetal_view)
        self.fetal.toggled.connect(self._pages.setCurrentIndex)
        top, controls, layout = QHBoxLayout(), QHBoxLayout(), QVBoxLayout(self)
        top.addWidget(self.headline)
        top.addWidget(self.case, 1)
        for widget in (self.toolbar, self.coverage, self.fetal):
            controls.addWidget(widget, widget is self.toolbar)
        layout.setContentsMargins(14, 10, 14, 8)
        layout.addLayout(top)
        layout.addLayout(controls)
        for part in (self.alarms, self._pages, self.replay_bar, self.message):
            layout.addWidget(part, part is self._pages)
        self._display_slowly(self._last)

    def tick(self) -> None:
        feed, state, cue = self.feed, self.feed.state, self.frame_view.cue.currentText()
        feed.cue, feed.slice_channel = (
            None if cue in (BONE_MAP, "") else cue,
            "coverage" if self.coverage.isChecked() else "intensity",
        )
        self.jobs.poll()
        self.replay_bar.display()
        if not self.fetal.isChecked():
            self.frame_view.display(state)
        text, mood = state.headline()
        if self.fetal.isChecked() and state.status and not (state.counts and state.counts.received):
            text, mood = "CONNECTED", "good"
        self.headline.setText(text)
        theme.restyle(self.headline, f"font-size: 24pt; font-weight: bold; padding: 0 10px; {_MOODS[mood]}")
        problem = self.replay_bar.player.problem if self.replay_bar.player else ""
        self.message.setText(problem or self.jobs.message)
        self.message.setVisible(bool(self.message.text()))
        theme.restyle(self.message, f"color: {theme.BAD if problem or self.jobs.failed else theme.DIM}")
        last, self._last = self._last, state
        news = state.status is not last.status or state.detection is not last.detection
        if news or state.alarms() != last.alarms():
            self._display_slowly(state)

    def finish(self) -> None:
        """Stops a replay, and waits for files that are being saved."""
        self.replay_bar.use(None)
        self.jobs.close()

    def _bone_page(self) -> QWidget:
        grid = QGridLayout(page := QWidget())
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.frame_view, 0, 0, 2, 1)
        grid.addWidget(self.volume_view, 0, 1)
        grid.addWidget(self.slice_views, 1, 1)
        grid.addWidget(self.health, 2, 0, 1, 2)
        for widget in (self.frame_view, self.volume_view, self.slice_views):
            widget.setSizePolicy(widget.sizePolicy().Policy.Ignored, widget.sizePolicy().Policy.Ignored)
        for index, (row, column) in enumerate(((13, 9), (7, 11))):
            grid.setRowStretch(index, row)
            grid.setColumnStretch(index, column)
        return page

    def _display_slowly(self, state: State) -> None:
        """Everything that changes only when the server's status does."""
        status = state.status
        recording = "" if status is None else "RECORDING" if status.case.recording else "not recording"
        self.case.setText(
            "    |    ".join(
                filter(
                    None,
                    [f"Case {status.case.name}" if status else "", state.probe and f"Probe {state.probe}", recording],
                )
            )
        )
        self.alarms.setText("\n".join(f"WARNING: {alarm}" for alarm in state.alarms()[:3]))
        self.alarms.setVisible(bool(self.alarms.text()))
        theme.restyle(self.alarms, f"font-size: 14pt; padding: 5px 10px; {_MOODS['warning']}")
        for view in (self.toolbar, self.volume_view, self.slice_views, self.health, self.fetal_view):
            view.display(state)
