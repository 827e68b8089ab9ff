"""Follows a server on threads of its own, so that the window never waits for the network.

One thread fetches the status and the volume, which is slow, so the frames and the tools each have another. Each thread
replaces what it knows whole, and the window only reads it. The window sets `choices`, which they read.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from sonostream.clients.descriptions import error_text
from sonostream.clients.monitor.follower import REFRESH_S, ViewChoices
from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.monitor.watcher import CaseWatcher, tools_of
from sonostream.engine.errors import SonostreamError
from sonostream.engine.navigation.figures import Tool
from sonostream.stream.connection import NoServerError
from sonostream.stream.control import Control
from sonostream.stream.protocol import Navigation
from sonostream.stream.results import NumberedDetection, Update
from sonostream.stream.subscriber import Subscriber, ToolSubscriber

_RETRY_S = 0.3
_MOST_REFUSALS = 3
_TAKE_EVERY_S = 0.06
_MOST_WAITING_FRAMES = 32
_FRESH_TOOLS_S = 0.6  # The server reports on them at least four times a second.

log = logging.getLogger("sonostream")


class _HeardTools(NamedTuple):
    """A report on one probe's tools, and when it came."""

    report: Navigation
    at: float


class Feed:
    """The monitor's view of one server.

    probe: the one to show at first. By default a live one, or else whichever sent a frame last.
    """

    def __init__(self, server: str | None, probe: str | None) -> None:
        self.server = server
        self.choices = ViewChoices(probe=probe)
        self._control = Control(server)
        self.title = self._control.connection.address
        self._watcher = CaseWatcher(self._control, self.choices)
        self._heard_at = time.monotonic()
        self._tools: dict[str, _HeardTools] = {}
        self._frames: deque[Update] = deque(maxlen=_MOST_WAITING_FRAMES)
        self._newest_frame: Update | None = None
        self._detection: tuple[str, NumberedDetection | None] = ("", None)  # With its case's id.
        self._stop = threading.Event()
        jobs = (self._follow_case, self._listen_to_frames, self._listen_to_tools)
        self._threads = [threading.Thread(target=self._keep_doing, args=[job], daemon=True) for job in jobs]

    @property
    def state(self) -> MonitorState:
        """What is known now. It ages as it is read, so that a thread that hangs leaves no guidance behind."""
        now = time.monotonic()
        state = self._watcher.state
        detected_in, detection = self._detection
        reports = []
        for report, heard_at in self._tools.values():
            if now - heard_at > _FRESH_TOOLS_S:
                report = _without_poses(report)
            reports.append(report)
        return replace(
            state,
            silent_s=now - self._heard_at,
            update=self._frame_to_show(state),
            reported_tools=tools_of(reports, state),
            detection=detection if detected_in == state.case_id else None,
        )

    def start(self) -> None:
        """Keep `state` up to date until `close`."""
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        self._control.close()

    def connect(self) -> Control:
        """A control for one of the user's tasks."""
        return Control(self.server)

    def still(self) -> MonitorState:
        """Fetch the state once, for a picture. The feed must not have been started."""
        self._watcher.refresh()
        time.sleep(REFRESH_S)  # Only a second look shows what is becoming of the frames.
        self._watcher.refresh()
        detection = self._watcher.fetch_detection()
        return replace(self._watcher.state, detection=detection, reported_tools=self._watcher.fetch_tools())

    def _frame_to_show(self, state: MonitorState) -> Update | None:
        """The newest published frame, if it is a later one of the same stream as the state's. A cue's is not."""
        known = state.update
        newest = self._newest_frame
        if known is None or newest is None or self.choices.cue is not None:
            return known
        is_same_stream = (newest.case, newest.probe, newest.sender) == (known.case, known.probe, known.sender)
        return newest if is_same_stream and newest.seq >= known.seq else known

    def _keep_doing(self, job: Callable[[], None]) -> None:
        while not self._stop.is_set():
            try:
                job()
            except Exception as error:  # Were a thread to end, the monitor would never catch up again.
                if not isinstance(error, SonostreamError):
                    log.exception("The monitor lost its feed.")
                if job == self._follow_case:
                    self._watcher.lose(error_text(error))
                self._stop.wait(_RETRY_S)

    def _follow_case(self) -> None:
        refusals = 0
        while not self._stop.is_set():
            due_at = time.monotonic() + REFRESH_S
            try:
                self._watcher.refresh()
                self._heard_at = time.monotonic()
                refusals = 0
            except NoServerError:
                raise
            except SonostreamError:  # The probe went between two requests, as it does when a case begins.
                refusals += 1
                if refusals > _MOST_REFUSALS:
                    raise
            while True:
                self._stop.wait(_TAKE_EVERY_S)
                for _ in range(len(self._frames)):
                    self._watcher.take(self._frames.popleft())
                if time.monotonic() >= due_at or self._stop.is_set():
                    break

    def _listen_to_frames(self) -> None:
        with Subscriber(self.server, frames=True) as subscriber:
            while not self._stop.is_set():
                update = subscriber.receive(REFRESH_S)
                self._detection = (subscriber.case, subscriber.detection)
                if update and update.probe == self._watcher.state.probe:
                    self._newest_frame = update
                    self._frames.append(update)

    def _listen_to_tools(self) -> None:
        with ToolSubscriber(self.server) as subscriber:
            while not self._stop.is_set():
                if report := subscriber.receive(REFRESH_S):
                    heard = _HeardTools(report, time.monotonic())
                    self._tools = self._tools_of_case(report.case) | {report.probe: heard}

    def _tools_of_case(self, case_id: str) -> dict[str, _HeardTools]:
        return {probe: heard for probe, heard in self._tools.items() if heard.report.case == case_id}


def _without_poses(report: Navigation) -> Navigation:
    tools = dict.fromkeys(report.tools, Tool(problem="Its poses have stopped."))
    return Navigation(report.probe, report.case, report.time_s, tools)
