"""Follows a server on a thread of its own, so that the window never waits for the network.

The thread replaces `state` whole, and the window only reads it. The window sets `choices`, which the thread reads.
"""

import logging
import threading
import time
from dataclasses import replace

from sonostream.clients.descriptions import error_text
from sonostream.clients.monitor.follower import REFRESH_S, Choices, ProbeFollower
from sonostream.clients.monitor.state import FLOWING_S, MonitorState
from sonostream.engine.errors import SonostreamError
from sonostream.stream.connection import NoServerError
from sonostream.stream.control import Control
from sonostream.stream.protocol import Status
from sonostream.stream.subscriber import Subscriber

_RETRY_S = 0.3
_PROMPT_REFRESH_S = 0.03

log = logging.getLogger("sonostream")


class Feed:
    """The monitor's view of one server.

    probe: the one to show at first. By default a live one, or else whichever sent a frame last.
    """

    def __init__(self, server: str | None, probe: str | None) -> None:
        self.server = server
        self.state = MonitorState()
        self.choices = Choices(probe=probe)
        self._control = Control(server)
        self.address = self._control.connection.address
        self._follower: ProbeFollower | None = None
        self._probe_of_earlier_case: str | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        """Keep `state` up to date until `close`."""
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()
        self._control.close()

    def refresh(self) -> None:
        """Catch up once with the server's counts, volume and last frame."""
        status = self._control.status()
        if self.state.case_id not in ("", status.case.id):
            self._forget_case(status)
        probe = self._probe_to_show(status)
        if probe is None:
            self._follower = None
            awaited = None if self.choices.probe == self._probe_of_earlier_case else self.choices.probe
            state = MonitorState(status=status, case_id=status.case.id, awaited_probe=awaited)
        else:
            state = self._follower_of(status.case.id, probe).refresh(status)
            if self._control.status().case.id != status.case.id:
                return  # Some of what was fetched may be the next case's.
        self.state = replace(state, detection=self.state.detection)

    def _forget_case(self, status: Status) -> None:
        self.state = MonitorState(status=status, case_id=status.case.id)
        self._follower = None
        self._probe_of_earlier_case = self.choices.probe
        self.choices.cursor_mm = None

    def _follower_of(self, case_id: str, probe: str) -> ProbeFollower:
        if self._follower is None or self._follower.probe != probe:
            if self._follower is not None:
                self.choices.cursor_mm = None
            self._follower = ProbeFollower(self._control, case_id, probe, self.choices)
        return self._follower

    def _probe_to_show(self, status: Status) -> str | None:
        """The chosen probe. One that was chosen in an earlier case is not waited for, since it may never return."""
        chosen = self.choices.probe
        if chosen is not None:
            if chosen != self._probe_of_earlier_case:
                return chosen if chosen in status.probes else None
            if chosen in status.probes and status.probes[chosen].received:
                return chosen
        return max(status.probes, key=lambda name: self._priority(status, name), default=None)

    def _priority(self, status: Status, probe: str) -> tuple[bool, bool, bool, float]:
        """A live probe that is sending comes first. Among equals, the one on show stays."""
        details = status.details[probe]
        has_frames = status.probes[probe].received > 0
        sending = has_frames and details.idle_s < FLOWING_S
        live = has_frames and details.source == "live"
        stays = probe == self.state.probe and (sending or live)
        return sending and live, stays, has_frames, -details.idle_s

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._follow()
            except Exception as error:  # Were this thread to end, the window would say LIVE for ever.
                if not isinstance(error, SonostreamError):
                    log.exception("The monitor lost its feed.")
                self._follower = None
                self.state = replace(self.state, status=None, problem=error_text(error))
                self._stop.wait(_RETRY_S)

    def _follow(self) -> None:
        with Subscriber(self.server, frames=True) as subscriber:
            while not self._stop.is_set():
                try:
                    self.refresh()
                except NoServerError:
                    raise
                except SonostreamError:  # The probe went between two requests, as it does when a case begins.
                    self._stop.wait(_PROMPT_REFRESH_S)
                    continue
                if subscriber.case == self.state.case_id:
                    self.state = replace(self.state, detection=subscriber.detection)
                self._take_frames(subscriber)

    def _take_frames(self, subscriber: Subscriber) -> None:
        """Show frames as they are published, until the next refresh is due."""
        due_at = time.monotonic() + REFRESH_S
        while (left_s := due_at - time.monotonic()) > 0:
            update = subscriber.receive(left_s)
            follower = self._follower
            if update is None or follower is None:
                continue
            if update.case != self.state.case_id or update.probe != follower.probe:
                continue
            if follower.update and update.fate != follower.update.fate:  # The status will say why.
                due_at = min(due_at, time.monotonic() + _PROMPT_REFRESH_S)
            follower.take(update)
            self.state = replace(self.state, update=follower.update)
