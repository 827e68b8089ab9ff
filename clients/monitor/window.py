"""The monitor's window. Every part has a fixed place, which depends on the window's size alone."""

import time
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Protocol

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QKeySequence, QResizeEvent, QShortcut

from sonostream.clients.descriptions import printable
from sonostream.clients.monitor import banner, theme
from sonostream.clients.monitor.actions import Operator
from sonostream.clients.monitor.cards import Cards
from sonostream.clients.monitor.engineering import EngineeringPanel
from sonostream.clients.monitor.feed import Feed
from sonostream.clients.monitor.fetal_view import FetalView
from sonostream.clients.monitor.follower import ViewChoices
from sonostream.clients.monitor.headline import headline
from sonostream.clients.monitor.player import PROBE
from sonostream.clients.monitor.replay_bar import ReplayBar
from sonostream.clients.monitor.stage import ViewStage
from sonostream.clients.monitor.state import MonitorState, Notice, Page
from sonostream.clients.monitor.strip import Strip
from sonostream.clients.monitor.tasks import Tasks
from sonostream.clients.monitor.tool_choice import ToolAtWork
from sonostream.clients.monitor.toolbar import Toolbar
from sonostream.clients.monitor.transport import Transport
from sonostream.stream.control import Control

_MARGIN = 6
_STRIP_HEIGHT = 30
_TOOLBAR_HEIGHT = 34
_MESSAGE_HEIGHT = 24
_CARDS_WIDTH = 290
_PAGE_ACTIONS: dict[Page, str] = {"scan": "Scan", "navigate": "Navigate", "fetal": "Fetal"}


class Source(Protocol):
    """What a window shows: a server's `Feed`, or a `CaseReview`."""

    title: str
    choices: ViewChoices

    @property
    def state(self) -> MonitorState: ...

    def start(self) -> None: ...

    def still(self) -> MonitorState: ...

    def connect(self) -> AbstractContextManager[Control]: ...


class MonitorWindow(theme.ScaledWindow):
    """Shows a source's state. Call `tick` about 30 times a second, and `finish` at the end.

    page: the one to show at first. By default, whichever suits the case. After that, only the user turns it.
    """

    def __init__(self, feed: Source, page: Page | None = None) -> None:
        super().__init__()
        self.feed = feed
        self.tasks = Tasks(feed.connect)
        self.state = MonitorState()
        self.page: Page = "scan"
        self._tool_choice = ToolAtWork()
        self._tool: str | None = None
        self._message_text = ""
        self.setWindowTitle(f"Sonostream - {printable(feed.title)}")

        self.banner = banner.Banner()
        self.strip = Strip()
        self.stage = ViewStage(feed.choices)
        self.cards = Cards()
        self.fetal_view = FetalView(self.tasks)
        self.panel = EngineeringPanel()
        self.replay_bar = ReplayBar()
        self.message = theme.TextLabel(points=12)
        self.operator = None
        if isinstance(feed, Feed):
            self.operator = Operator(self, feed.server, feed.choices, self.tasks, self.replay_bar)
        self.toolbar = Toolbar(self.operator, feed.choices, self.replay_bar)
        self.fetal = self.toolbar.by_name["Fetal"]
        for part in (self.banner, self.strip, self.stage, self.cards, self.fetal_view, self.panel, self.message):
            part.setParent(self)
        self.toolbar.setParent(self)
        self.panel.hide()
        if isinstance(feed, Transport):
            self.replay_bar.start(feed)

        self._connect_view_actions()
        self.show_page(page or "scan")
        self._is_page_settled = page is not None
        self._display_status(self.state)

    def show_page(self, page: Page) -> None:
        self.toolbar.by_name[_PAGE_ACTIONS[page]].setChecked(True)

    def tick(self) -> None:
        """Show the source's latest state."""
        self.display(self.feed.state)

    def display(self, state: MonitorState) -> None:
        """Show a state, and pass the user's choices to the source."""
        player = self.replay_bar.player
        if player and not player.playing and state.probe == PROBE:
            state = replace(state, held=True)
        earlier = self.state
        self.state = state
        self._tool = self._tool_choice.choose(state, time.monotonic())
        landmark = state.navigation.next_landmark
        if self.operator:
            self.operator.state = state
            landmark = self.operator.landmark
        if state.status and not self._is_page_settled:
            self.show_page(_page_for(state))
            self._is_page_settled = True
        self.tasks.poll(state.case_id)
        self.replay_bar.display(state.case_id)
        self._pass_on_choices()

        self.banner.display(self._headline(state))
        self.stage.display(state, self.panel.overlay, self._tool, landmark)
        self.cards.display(state, self._tool, landmark, bool(self.operator and self.operator.check_refused))
        self._display_message()
        if state.status is not earlier.status or state.detection is not earlier.detection or state.problem:
            self._display_status(state)

    def finish(self) -> None:
        """Stop a replay, and wait for the files that are being saved."""
        self.replay_bar.stop()
        self.tasks.close()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        factor = theme.scale(self)
        width = self.width() / factor - 2 * _MARGIN
        height = self.height() / factor
        body_top = _MARGIN + banner.HEIGHT + _STRIP_HEIGHT
        toolbar_top = height - _TOOLBAR_HEIGHT - _MARGIN / 2
        body_height = toolbar_top - _MESSAGE_HEIGHT - body_top
        stage_width = width - _CARDS_WIDTH - _MARGIN
        places = {
            self.banner: (0, _MARGIN, width, banner.HEIGHT),
            self.strip: (0, body_top - _STRIP_HEIGHT, width, _STRIP_HEIGHT),
            self.stage: (0, body_top, stage_width, body_height),
            self.cards: (width - _CARDS_WIDTH, body_top, _CARDS_WIDTH, body_height),
            self.fetal_view: (0, body_top, width, body_height),
            self.panel: (stage_width / 2, body_top, stage_width / 2, body_height),
            self.message: (0, toolbar_top - _MESSAGE_HEIGHT, width, _MESSAGE_HEIGHT),
            self.toolbar: (0, toolbar_top, width, _TOOLBAR_HEIGHT),
        }
        for part, (left, top, across, down) in places.items():
            part.setGeometry(QRectF((left + _MARGIN) * factor, top * factor, across * factor, down * factor).toRect())

    def _connect_view_actions(self) -> None:
        actions = self.toolbar.by_name
        for page, name in _PAGE_ACTIONS.items():
            actions[name].toggled.connect(partial(self._page_toggled, page))
        QShortcut(QKeySequence("Ctrl+F"), self).activated.connect(
            lambda: self.show_page("scan" if self.page == "fetal" else "fetal")
        )
        actions["Full screen"].triggered.connect(self.toggle_full_screen)
        actions["Engineering panel"].toggled.connect(self._panel_toggled)

    def _page_toggled(self, page: Page, is_on: bool) -> None:
        if not is_on:
            return
        self.page = page
        self._is_page_settled = True
        self.stage.setVisible(page != "fetal")
        self.cards.setVisible(page != "fetal")
        self.fetal_view.setVisible(page == "fetal")
        self.stage.arrange(navigating=page == "navigate")
        self.toolbar.by_name["Slice along the tool"].setChecked(page == "navigate")

    def _panel_toggled(self, is_on: bool) -> None:
        self.panel.setVisible(is_on)
        if is_on:
            self.panel.display(self.state, self._message_text)

    def _pass_on_choices(self) -> None:
        actions = self.toolbar.by_name
        planner = self.stage.planner
        planner.along_tool = actions["Slice along the tool"].isChecked()
        planner.content = "ct"
        if actions["Slice the scan"].isChecked():
            planner.content = "intensity"
        elif actions["Slice its coverage"].isChecked():
            planner.content = "coverage"
        self.feed.choices.cue = self.panel.cue.currentData()

    def _headline(self, state: MonitorState) -> Notice:
        notice = headline(state, self._tool)
        if self.page == "fetal" and notice.text == "WAITING FOR FRAMES":  # Fetal work needs none.
            return Notice("CONNECTED", "idle")
        return notice

    def _display_message(self) -> None:
        transport = self.replay_bar.transport
        text = self.tasks.message
        failed = self.tasks.failed
        if transport and (transport.problem or not text):
            text = transport.problem or transport.note
            failed = bool(transport.problem)
        if text != self._message_text:
            self._message_text = text
            line = " ".join(text.split())
            fitted = self.message.fontMetrics().elidedText(
                line, Qt.TextElideMode.ElideRight, self.message.width() * 9 // 10
            )
            self.message.setText(line if fitted == line else f"{fitted} (F12)")
        self.message.set_colour(theme.BAD if failed else theme.TEXT)

    def _display_status(self, state: MonitorState) -> None:
        """Show everything that changes only when the server's status does."""
        self.strip.display(state, self.banner.notice)
        self.toolbar.display(state)
        self.fetal_view.display(state)
        if not self.panel.isHidden():
            self.panel.display(state, self._message_text)


def _page_for(state: MonitorState) -> Page:
    """The page that suits a case when the window first shows it."""
    if state.navigation.screws and state.bones:
        return "navigate"
    if state.status and state.status.volumes and not state.has_frames:
        return "fetal"
    return "scan"
