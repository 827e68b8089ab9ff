"""Calibration from a server's feed. It ends when everything is covered, when the feed stops, or when it is told to."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from sonostream.engine.calibration.chains import completed
from sonostream.engine.calibration.guides import Coverage, Guide
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.stream.control import Control
from sonostream.stream.subscriber import RawSubscriber

_Guide = TypeVar("_Guide", bound=Guide)

_POLL_S = 0.1
_SILENCE_S = 5.0
_ASSESS_EVERY_S = 0.5
_WORK_PER_ASSESSMENT = 3.0
_PATIENCE_S = 30.0


class LiveCalibration(Generic[_Guide]):
    """One calibration on a server. One thread calls `run`, and any other may read `coverage` and set `stop`.

    tool: the marker whose poses tell the right feed, or None for the first feed that has frames.
    given: a file's configuration. The server's own counts first, and this supplies what it lacks.
    start: makes the guide, from the two together.
    errors_mm: the error at each assessment that had one.
    """

    def __init__(
        self, server: str | None, probe: str | None, tool: str | None, given: Config, start: Callable[[Config], _Guide]
    ) -> None:
        self.coverage = Coverage(hidden=f"Waiting for {f'poses of {tool}' if tool else 'frames'} from the server.")
        self.errors_mm: list[float] = []
        self.stop = threading.Event()
        self.known = given
        self._server = server
        self._probe = probe
        self._tool = tool
        self._start = start
        self._case = ""

    def run(self, limit_s: float, subscribed: Callable[[], object] = lambda: None) -> _Guide:
        """Gather until the end, and return the guide. subscribed: is called once no event can be missed."""
        deadline = time.monotonic() + limit_s
        with RawSubscriber(self._server, self._probe, _PATIENCE_S / 10) as feed:
            subscribed()
            first = self._first_event(feed, deadline)
            self._probe = feed.probe
            with Control(self._server, _PATIENCE_S) as control:
                self._case = control.join_case()
                self.known = completed(control.config(self._probe), self.known)
            guide = self._start(self.known)
            guide.add(first)
            self._gather(feed, guide, deadline)
        self._assess(guide)
        return guide

    def apply(self, updated: Callable[[Config], Config]) -> list[str]:
        """Change the server's configuration for the probe. Returns the files that its volume was saved in."""
        with Control(self._server, _PATIENCE_S) as control:
            if control.join_case() != self._case:
                raise SonostreamError("The server has begun a new case meanwhile, so it was not given the calibration.")
            return control.calibrate(updated(control.config(self._probe)), self._probe)

    def _first_event(self, feed: RawSubscriber, deadline: float) -> Frame | Pose:
        while not self.stop.is_set() and time.monotonic() < deadline:
            event = feed.receive(_POLL_S)
            if event and self._is_wanted(event):
                return event
        raise SonostreamError(f"The server got no {f'pose named {self._tool}To...' if self._tool else 'frame.'}")

    def _is_wanted(self, event: Frame | Pose) -> bool:
        if self._tool is None:
            return isinstance(event, Frame)
        return any(name.startswith(f"{self._tool}To") for name in event.transforms)

    def _gather(self, feed: RawSubscriber, guide: Guide, deadline: float) -> None:
        heard_at = time.monotonic()
        assess_at = heard_at
        while not (self.stop.is_set() or self.coverage.is_complete):
            event = feed.receive(_POLL_S)
            now = time.monotonic()
            if event and feed.probe == self._probe:
                heard_at = now
                guide.add(event)
                self.coverage = guide.coverage()
            if now > deadline or now - heard_at > _SILENCE_S:
                return
            if now >= assess_at:
                self._assess(guide)
                took_s = time.monotonic() - now
                assess_at = now + took_s + max(_ASSESS_EVERY_S, _WORK_PER_ASSESSMENT * took_s)

    def _assess(self, guide: Guide) -> None:
        guide.assess()
        self.coverage = guide.coverage()
        if self.coverage.error_mm is not None:
            self.errors_mm.append(self.coverage.error_mm)
