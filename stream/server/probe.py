"""One probe's ordered events: those that wait, and the pipeline that consumes them."""

import logging
import uuid
from collections import deque

from sonostream.engine.events import Command, Configure, Drop, Frame, Pose
from sonostream.engine.pipeline import Pipeline, Result
from sonostream.engine.tracking.tools import Tools
from sonostream.stream import protocol
from sonostream.stream.server.sessions import Entry

CREDIT = 8
MAX_WAIT_S = 0.25
POSE_WAIT_S = 0.15
MAX_WAITING_BYTES = 128 << 20
_OVERLOAD = Drop("overload", "Frames came faster than the server could take them.")

log = logging.getLogger("sonostream")


class ProbeState:
    """config: the latest asked for, which the pipeline takes on when its event's turn comes."""

    def __init__(self, name: str, source: protocol.Source, pipeline: Pipeline, now: float) -> None:
        self.name, self.source, self.config, self.pipeline = name, source, pipeline.config, pipeline
        self.queue: deque[Entry] = deque()
        self.latest: tuple[Entry, Result] | None = None
        self._frames: deque[tuple[Entry, int]] = deque()  # The waiting entries that hold pixels, and how many.
        self._received, self._waiting, self._waiting_bytes = pipeline.compounded + pipeline.skipped.total(), 0, 0
        self._tools, self._latency_s = Tools(self.config), 0.0
        self._frame_at, self._id = now, uuid.uuid4().hex

    @property
    def epoch(self) -> str:
        """Names the volume. A reset gives another, and so does another run of the server."""
        return f"{self._id}/{self.pipeline.epoch}"

    def add(self, entry: Entry) -> None:
        self.queue.append(entry)
        if isinstance(entry.event, Frame | Pose):
            self._tools.add(entry.event.transforms, entry.event.statuses, entry.arrived_at)
        elif isinstance(entry.event, Configure):
            self._tools = Tools(entry.event.config)
        if isinstance(entry.event, Frame | Drop):
            self._received += 1
            self._waiting += 1
            self._frame_at = entry.arrived_at
        if isinstance(entry.event, Frame):
            self._frames.append((entry, entry.event.pixels.nbytes))
            self._waiting_bytes += entry.event.pixels.nbytes
            self._shed(entry.arrived_at)

    def take(self, now: float, patient: bool = True) -> Entry | None:
        """The next event, if one is ready. A frame waits a little for the poses after its time, which overtake it."""
        self._shed(now)
        if not self.queue:
            return None
        entry = self.queue[0]
        if isinstance(entry.event, Frame):
            if self.pipeline.awaits_poses(entry.event):
                other = next((e for e in self.queue if not isinstance(e.event, Frame | Drop)), None)
                if other and isinstance(other.event, Pose):
                    self.queue.remove(other)
                    return other
                if patient and self.pipeline.has_poses and now - entry.arrived_at < POSE_WAIT_S + self._lead_s:
                    return None
            self._release_oldest()
        return self.queue.popleft()

    @property
    def _lead_s(self) -> float:
        return max(-self.config.lag_s, 0)

    def consume(self, entry: Entry) -> Result | None:
        try:
            result = self.pipeline.handle(entry.event)
        except Exception as error:  # A fault of ours must not cost the volume.
            log.exception("Probe %s could not process an event.", self.name)
            is_frame = isinstance(entry.event, Frame)
            result = self.pipeline.handle(Drop("error", f"Internal error: {error!r}")) if is_frame else None
        if result is not None:
            self._waiting -= 1
            self.latest = (entry, result) if result.map else self.latest
            if self.pipeline.skipped.get(result.fate) == 1:
                log.warning("Probe %s skipped a frame (%s). %s", self.name, result.fate, result.message)
        elif isinstance(entry.event, Configure) or entry.event == Command("reset"):
            self._received, self.latest = self._waiting, None
        return result

    def note_latency(self, latency_s: float) -> None:
        self._latency_s += (latency_s - self._latency_s) * (0.1 if self._latency_s else 1)

    def counts(self) -> protocol.Counts:
        return protocol.Counts(self._received, self.pipeline.compounded, self._waiting, dict(self.pipeline.skipped))

    def details(self, now: float) -> protocol.Details:
        pipeline, idle_s = self.pipeline, round(now - self._frame_at, 3)
        return protocol.Details(
            self.source,
            pipeline.paused,
            idle_s,
            pipeline.volume.size_bytes,
            pipeline.problems,
            pipeline.warning,
            round(1000 * self._latency_s, 2),
            self._tools.states(now),
            self._tools.stylus_tip(now),
        )

    def _shed(self, now: float) -> None:
        """Turn the oldest frames into drops, in place, so that the stream keeps its order and its count."""
        # A replay stays within its credit, which bounds its memory, and may wait as long as it takes.
        most = 1 if self.source == "live" else 2 * CREDIT
        while len(self._frames) > most and (
            self._waiting_bytes > MAX_WAITING_BYTES
            or (self.source == "live" and now - self._frames[0][0].arrived_at > MAX_WAIT_S + self._lead_s)
        ):
            self._release_oldest().event = _OVERLOAD

    def _release_oldest(self) -> Entry:
        entry, size = self._frames.popleft()
        self._waiting_bytes -= size
        return entry
