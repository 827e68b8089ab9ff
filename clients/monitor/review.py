"""A finished case as the monitor's source: read-only, at any moment of its recording. There is no Qt here."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from sonostream.clients.descriptions import error_text
from sonostream.clients.monitor.follower import REFRESH_S, ViewChoices
from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.monitor.transport import Transport
from sonostream.clients.monitor.watcher import CaseWatcher
from sonostream.engine.errors import SonostreamError
from sonostream.stream.cases.viewer import CaseViewer
from sonostream.stream.control import Control

_STEP_S = 1 / 30
_SEEK_BUDGET_S = 0.1

log = logging.getLogger("sonostream")


class CaseReview(Transport):
    """Moves a viewer along its timeline, on a thread of its own. Its positions are thirtieths of a second.

    at_s: the moment to open at. By default, the end.
    state: it is replaced whole, and only ever shows a moment that has been reached.
    """

    def __init__(self, viewer: CaseViewer, title: str, probe: str | None = None, at_s: float | None = None) -> None:
        super().__init__(length=_position(viewer.duration_s))
        self.title = title
        self.choices = ViewChoices(probe=probe)
        self.state = MonitorState(review=True)
        self.moments = [(_position(time_s), f"{_clock(time_s)}  {text}") for time_s, text in viewer.moments]
        self.seek(self.length if at_s is None else _position(at_s))
        self._viewer = viewer
        self._in_use = threading.Lock()
        self._watcher = CaseWatcher(viewer, self.choices)
        self._played_s = 0.0
        self._refreshed_at = -math.inf
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def progress(self) -> str:
        return f"{_clock(self.position * _STEP_S)} / {_clock(self._viewer.duration_s)}"

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()

    @contextmanager
    def connect(self) -> Iterator[Control]:
        """The viewer, which stays at its moment for one of the user's tasks."""
        with self._in_use:
            yield self._viewer

    def still(self) -> MonitorState:
        """Go to the moment that was asked for, for a picture. The thread must not have been started."""
        while self.sought is not None:
            self._go_towards(self.sought)
        return self.state

    def _run(self) -> None:
        stepped_at = time.monotonic()
        try:
            while not self._stop.is_set():
                now = time.monotonic()
                with self._in_use:
                    self._step(elapsed_s=min(now - stepped_at, REFRESH_S))
                stepped_at = now
                self._stop.wait(max(now + _STEP_S - time.monotonic(), 0.001))
        except Exception as error:  # The window shows it. Nobody would see it on this thread.
            if not isinstance(error, SonostreamError | OSError):
                log.exception("The case could not be read.")
            self.playing = False
            self.problem = error_text(error)
            self.state = MonitorState(review=True, problem=self.problem)

    def _step(self, elapsed_s: float) -> None:
        sought = self.sought
        if sought is not None:
            self._go_towards(sought)
        elif self.playing:
            self._played_s = min(self._played_s + self.speed * elapsed_s, self._viewer.duration_s)
            self._viewer.seek(self._played_s)
            self.position = _position(self._played_s)
            if self._played_s == self._viewer.duration_s:
                self.playing = False
            self._show(jumped=not self.playing)
        elif time.monotonic() - self._refreshed_at > REFRESH_S:  # The user may have chosen other slices.
            self._show(jumped=False)

    def _go_towards(self, sought: int) -> None:
        time_s = min(sought * _STEP_S, self._viewer.duration_s)
        if sought == self.length:
            time_s = self._viewer.duration_s
        if not self._viewer.seek(time_s, _SEEK_BUDGET_S):
            self.note = f"Going to {_clock(time_s)}, and now at {_clock(self._viewer.time_s)}..."
            return
        self._played_s = time_s
        self._show(jumped=True)
        self.position = sought
        self.end_seek(sought)

    def _show(self, jumped: bool) -> None:
        watcher = self._watcher
        if jumped or time.monotonic() - self._refreshed_at > REFRESH_S:
            watcher.refresh(jumped)
            self._refreshed_at = time.monotonic()
        if self.playing:
            with suppress(SonostreamError):  # There is no frame yet.
                watcher.take(self._viewer.latest(watcher.state.probe))
        detection = watcher.fetch_detection() if jumped else self.state.detection
        tools = watcher.fetch_tools()
        self.state = replace(watcher.state, review=True, unmapped=False, detection=detection, reported_tools=tools)
        self.note = self._note()

    def _note(self) -> str:
        if not self.length:
            return "Only its end can be shown: this case was not recorded, or its recording is cut short."
        if self._played_s == self._viewer.duration_s and self.state.update is None:
            return "This is the case as it was last saved. Play it, or choose a moment, to see its frames and tools."
        return ""


def _position(time_s: float) -> int:
    """The first position at or after a time."""
    return math.ceil(time_s / _STEP_S)


def _clock(time_s: float) -> str:
    minutes, seconds = divmod(int(time_s), 60)
    return f"{minutes}:{seconds:02d}"
