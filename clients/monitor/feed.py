"""Follows a server on a thread of its own, so that the window never waits for the network.

The thread replaces `state` whole, and the window only reads it.
"""

import threading
import time
from dataclasses import dataclass, field, replace

import numpy as np

from sonostream.clients.monitor.mirror import SurfaceMirror
from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.connection import NoServerError
from sonostream.stream.control import Control
from sonostream.stream.protocol import Status
from sonostream.stream.results import Update
from sonostream.stream.subscriber import Subscriber

_PULL_S = 0.2


@dataclass(frozen=True)
class State:
    """status: None while there is no server, and `problem` says why."""

    status: Status | None = None
    problem: str = ""
    probe: str | None = None
    update: Update | None = None
    points_mm: Array = field(default_factory=lambda: np.empty((0, 3), np.float32))
    spacing_mm: float = 1.0


class Feed:
    """probe: the one to show. By default a live one, else whichever sent a frame last."""

    def __init__(self, server: str | None, probe: str | None) -> None:
        self.state = State()
        self._server, self._wanted = server, probe
        self._control, self._mirror = Control(server), SurfaceMirror()
        self.address = self._control.connection.address
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()
        self._control.close()

    def refresh(self) -> None:
        """Catch up with the server's counts, volume and last frame."""
        status = self._control.status()
        probe = self._choose(status)
        if probe is None:
            self.state = State(status)
            return
        self._mirror.pull(self._control, probe)
        same = (
            probe == self.state.probe and self.state.status is not None and self.state.status.case.id == status.case.id
        )
        update = self.state.update if same and status.probes[probe].received else None
        if status.probes[probe].received and (update is None or _PULL_S < status.details[probe].idle_s < 1):
            try:
                update = self._control.latest(probe)
            except NoServerError:
                raise
            except SonostreamError:
                update = None  # No frame could be mapped; the counts say why.
        self.state = State(status, "", probe, update, self._mirror.points_mm, self._mirror.spacing_mm)

    def _choose(self, status: Status) -> str | None:
        if self._wanted:
            return self._wanted if self._wanted in status.probes else None

        def priority(name: str) -> tuple[bool, bool, bool, float]:
            details = status.details[name]
            flowing = details.idle_s < 2
            return (
                flowing and details.source == "live",
                name == self.state.probe and (flowing or details.source == "live"),
                status.probes[name].received > 0,
                -details.idle_s,
            )

        return max(status.probes, key=priority, default=None)

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                with Subscriber(self._server, self._wanted, frames=True) as subscriber:
                    self._follow(subscriber)
            except SonostreamError as error:
                self.state = replace(self.state, status=None, problem=str(error))
                self._stop.wait(0.3)

    def _follow(self, subscriber: Subscriber) -> None:
        while not self._stop.is_set():
            self.refresh()
            due_at = time.monotonic() + _PULL_S
            while (left_s := due_at - time.monotonic()) > 0:
                update = subscriber.receive(left_s)
                if update and update.probe == self.state.probe:
                    self.state = replace(self.state, update=update)
