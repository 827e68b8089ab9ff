"""Follows a server on a thread of its own, so that the window never waits for the network.

The thread replaces `state` whole, and the window only reads it. The window sets the wishes, and the thread only
reads those.
"""

import threading
import time
from collections import deque
from dataclasses import replace

import numpy as np

from sonostream.clients.monitor.mirror import SurfaceMirror
from sonostream.clients.monitor.slices import fetch_slices
from sonostream.clients.monitor.state import STALE_S, Rates, State
from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Channel
from sonostream.stream.connection import NoServerError
from sonostream.stream.control import Control
from sonostream.stream.protocol import Status
from sonostream.stream.results import Update
from sonostream.stream.subscriber import Subscriber

_PULL_S = 0.25
_SLICES_S = 0.7
_HISTORY = 60  # Seconds.
_TRAIL = 600


class Feed:
    """Wishes:

    probe: the one to show. By default a live one, else whichever sent a frame last.
    cue: show this cue's map. cursor_mm: where to slice; by default, at the bone under the probe.
    """

    def __init__(self, server: str | None, probe: str | None) -> None:
        self.state, self.server, self.probe = State(), server, probe
        self.cue: str | None = None
        self.cursor_mm: Array | None = None
        self.slice_channel: Channel = "intensity"
        self._control = Control(server)
        self.address = self._control.connection.address
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._run, daemon=True)
        self._forget()

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()
        self._control.close()

    def _forget(self) -> None:
        self._mirror, self._trail = SurfaceMirror(), deque[Array](maxlen=_TRAIL)
        self._history: deque[Rates] = deque(maxlen=_HISTORY)
        self._counted: tuple[float, State] | None = None
        self._sliced: tuple[float, object, object] = (0.0, None, None)
        self._picture: tuple[str, int] = ("", 0)
        self._picture_at: float = time.monotonic()
        self._shown_cue: str | None = None

    def refresh(self) -> None:
        """Catch up with the server's counts, volume and last frame."""
        status, before = self._control.status(), self.state
        probe = self._choose(status)
        if probe is None or probe != before.probe or not before.status or before.status.case.id != status.case.id:
            self._forget()
            self.cursor_mm, before = None if before.probe else self.cursor_mm, State()
        if probe is None:
            self.state = State(status)
            return
        if self._mirror.pull(self._control, probe, status.registration):
            self._trail.clear()
        counts, idle_s, update, cues = status.probes[probe], status.details[probe].idle_s, before.update, before.cues
        if not counts.received:
            update = None
        elif update is None or not cues or _PULL_S < idle_s < STALE_S or self._shown_cue != self.cue:
            update = self._latest(probe)
            cues = tuple(update.cues) if update else cues
        if update and (update.sender, update.seq) != self._picture:
            self._picture, self._picture_at = (update.sender, update.seq), time.monotonic()
        unmapped = idle_s <= STALE_S and time.monotonic() - self._picture_at > STALE_S + idle_s
        state = replace(before, status=status, problem="", probe=probe, update=update, cues=cues, unmapped=unmapped)
        state = replace(
            state, scenery=self._mirror.scenery, trail_mm=np.reshape(self._trail, (-1, 3)), history=self._rates(state)
        )
        self.state = self._with_slices(state, probe)

    def _latest(self, probe: str) -> Update | None:
        self._shown_cue = self.cue
        try:
            return self._control.latest(probe, self._shown_cue)
        except NoServerError:
            raise
        except SonostreamError:
            return None  # No frame could be mapped; the counts say why.

    def _rates(self, state: State) -> tuple[Rates, ...]:
        now, (then, earlier) = time.monotonic(), self._counted or (time.monotonic(), state)
        if now - then >= 1 and state.counts and earlier.counts and state.details:
            old = earlier.counts
            skipped = {
                reason: max(n - old.skipped.get(reason, 0), 0) / (now - then)
                for reason, n in state.counts.skipped.items()
            }
            frames_hz = max(state.counts.received - old.received, 0) / (now - then)
            self._history.append(Rates(now, frames_hz, state.details.latency_ms if frames_hz else 0, skipped))
        self._counted = (now, state) if now - then >= 1 else (then, earlier)
        return tuple(self._history)

    def _with_slices(self, state: State, probe: str) -> State:
        update, points, cursor_mm = state.update, state.scenery.points_mm, self.cursor_mm
        if cursor_mm is None and update and update.image_to_reference is not None:
            middle = (
                update.surface_px[len(update.surface_px) // 2]
                if len(update.surface_px)
                else update.outline_px.mean(axis=0)
            )
            cursor_mm = transform_points(update.image_to_reference, np.append(middle, 0))
            cursor_mm = (
                cursor_mm
                if len(update.surface_px) or not len(points)
                else points[np.linalg.norm(points - cursor_mm, axis=1).argmin()]
            )
        if cursor_mm is None or not (state.counts and state.counts.compounded):
            return replace(state, cursor_mm=None, slices=())
        wish, (sliced_at, last_wish, last_version) = (
            (self.cursor_mm is None or tuple(cursor_mm), self.slice_channel),
            self._sliced,
        )
        if (
            state.slices
            and wish == last_wish
            and (last_version == self._mirror.version or time.monotonic() - sliced_at < _SLICES_S)
        ):
            return state
        self._sliced = time.monotonic(), wish, self._mirror.version
        slices = fetch_slices(
            self._control, probe, cursor_mm, self.slice_channel, self._mirror.bricks_through(cursor_mm)
        )
        return replace(state, cursor_mm=cursor_mm, slices=slices)

    def _choose(self, status: Status) -> str | None:
        if self.probe:
            return self.probe if self.probe in status.probes else None

        def priority(name: str) -> tuple[bool, bool, bool, float]:
            details, used = status.details[name], status.probes[name].received > 0
            flowing, live = used and details.idle_s < 2, used and details.source == "live"
            return flowing and live, name == self.state.probe and (flowing or live), used, -details.idle_s

        return max(status.probes, key=priority, default=None)

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                with Subscriber(self.server, frames=True) as subscriber:
                    self._follow(subscriber)
            except SonostreamError as error:
                self.state = replace(self.state, status=None, problem=str(error))
                self._stop.wait(0.3)

    def _follow(self, subscriber: Subscriber) -> None:
        while not self._stop.is_set():
            try:
                self.refresh()
            except NoServerError:
                raise
            except SonostreamError:  # The probe went between two requests, as it does when a case begins.
                self._control.status()
            self.state, due_at = replace(self.state, detection=subscriber.detection), time.monotonic() + _PULL_S
            asked_at = 0.0
            while (left_s := due_at - time.monotonic()) > 0:
                if (update := subscriber.receive(left_s)) is None or update.probe != self.state.probe:
                    continue
                if update.fate == "compounded" and update.image_to_reference is not None and update.seq % 3 == 0:
                    face = update.outline_px[: len(update.outline_px) // 2].mean(axis=0)
                    self._trail.append(transform_points(update.image_to_reference, np.append(face, 0)))
                if self.state.update and update.fate != self.state.update.fate:  # The status will say why.
                    due_at = min(due_at, time.monotonic() + 0.03)
                if not self.cue:
                    self.state = replace(self.state, update=update)
                elif time.monotonic() - asked_at > 0.06:  # Cues are not published, so ask for each.
                    asked_at = time.monotonic()
                    self.state = replace(self.state, update=self._latest(update.probe))
