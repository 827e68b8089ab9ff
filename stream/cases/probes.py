"""One probe's ordered events: those that wait, and the pipeline that consumes them."""

import logging
import math
import uuid
from collections import deque

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.events import Command, Configure, Drop, Event, Frame, Pose, Scan
from sonostream.engine.navigation.tracker import ToolTracker, UntrackedError
from sonostream.engine.pipeline import Announce, Pipeline, Result
from sonostream.engine.registration.frames import frame_surface
from sonostream.engine.state import pack_state
from sonostream.stream.cases.handover import thumbnail
from sonostream.stream.cases.sessions import Queued
from sonostream.stream.cases.surfaces import KeptSurfaces
from sonostream.stream.parts import flattened
from sonostream.stream.status import Counts, Details, Origin
from sonostream.stream.storage.saver import Saver
from sonostream.stream.storage.state import ProbeState

CREDIT = 8
MAX_WAIT_S = 0.25
POSE_WAIT_S = 0.15
MAX_WAITING_BYTES = 128 << 20
_LATENCY_SMOOTHING = 0.1
_RECENT_IMAGES = 240
_OVERLOAD = Drop("overload", "Frames came faster than the server could take them.")

log = logging.getLogger("sonostream")


class ProbeQueue:
    """One probe of a case.

    owner: who made it. Besides operators, nobody else may feed it.
    doubt: why its senders say that no registration to it may be trusted, if they do. A reset does not lift it.
    config: the pipeline's, with any calibration of a tool that has come since.
    frame_at: when its last frame arrived.
    used: whether anything was ever sent to it.
    latest: the last frame that got a map, and its result.
    last_image: the pixels of the last frame, or the middle slice of the last scan.
    recent_images: thumbnails of a live probe's last few seconds.
    """

    def __init__(self, name: str, origin: Origin, owner: str, pipeline: Pipeline, saver: Saver, now: float) -> None:
        self.name = name
        self.origin = origin
        self.owner = owner
        self.doubt = ""
        self.pipeline = pipeline
        self.config = pipeline.config
        self.tracker = ToolTracker(pipeline.config)
        self.frame_at = now
        self.surfaces = KeptSurfaces(saver)
        self.used = False
        self.queue: deque[Queued] = deque()
        self.latest: tuple[Queued, Result] | None = None
        self.last_image: Array | None = None
        self.recent_images: deque[Array] = deque(maxlen=_RECENT_IMAGES)
        self.waiting_bytes = 0
        self._id = uuid.uuid4().hex
        self._frames: deque[Queued] = deque()  # Those in the queue that hold a frame's pixels.
        self._waiting = 0  # Frames and drops in the queue.
        self._held = False
        self._let_go_at = -math.inf
        self._latency_s = 0.0

    @property
    def epoch(self) -> str:
        """The volume's name on the wire. A reset gives another, and so does another run of the server."""
        return f"{self._id}/{self.pipeline.epoch}"

    @property
    def is_idle(self) -> bool:
        """Whether it has taken in everything that it was given."""
        return not (self.queue or self._held)

    def state(self) -> ProbeState:
        image = self.last_image if self.origin == "live" else None
        return ProbeState(
            origin=self.origin,
            owner=self.owner,
            pipeline=pack_state(self.pipeline.state()),
            volume_version=self.pipeline.volume.version,
            page_count=self.pipeline.volume.page_count,
            used=self.used,
            surfaces=self.surfaces.state(),
            thumbnail=None if image is None else thumbnail(image),
            tip_calibrations=flattened(self.tracker.calibrations()),
            doubt=self.doubt,
        )

    def configure_tools(self, config: Config) -> None:
        """Goes on with a configuration that places the frames as the pipeline's does."""
        self.config = config
        self.tracker.configure(config)

    def add(self, queued: Queued) -> None:
        event = queued.event
        self.queue.append(queued)
        self.used |= queued.session is not None
        if isinstance(event, Frame | Scan | Pose):
            self.tracker.add(event, queued.arrived_at)
        if isinstance(event, Frame | Scan | Drop):
            self.frame_at = queued.arrived_at
        if isinstance(event, Frame | Drop):
            self._waiting += 1
        if isinstance(event, Frame | Scan):
            self.waiting_bytes += len(queued.data)
        if isinstance(event, Frame):
            self._frames.append(queued)
            self._shed(queued.arrived_at)

    def hold(self) -> None:
        """Gives no event until `let_go`. Frames that wait meanwhile do not count as late."""
        self._held = True

    def let_go(self, now: float) -> None:
        self._held = False
        self._let_go_at = now

    def take(self, now: float, patient: bool = True) -> Queued | None:
        """The next event, if one is ready. An image waits a little for the poses after its time, which overtake it."""
        if self._held or not self.queue:
            return None
        self._shed(now)
        first = self.queue[0]
        if not isinstance(first.event, Frame | Scan):
            return self.queue.popleft()
        if self.pipeline.awaits_poses(first.event):
            if pose := self._next_pose():
                self.queue.remove(pose)
                return pose
            if patient and self._may_get_poses(first.event) and now - first.arrived_at < POSE_WAIT_S + self._lead_s:
                return None
        if isinstance(first.event, Frame):
            self._frames.popleft()
        else:
            first.is_late = self._is_late(first, now) and self.waiting_bytes > len(first.data)
        self.waiting_bytes -= len(first.data)
        return self.queue.popleft()

    def handle(self, event: Event, keep_from: int | None = None, publish: Announce | None = None) -> Result | None:
        """Gives the pipeline an event, and keeps the frame's bone points. keep_from: as in `Queued`."""
        epoch = self.pipeline.epoch
        result = self.pipeline.handle(event, publish)
        if isinstance(event, Configure) or (isinstance(event, Command) and event.action == "reset"):
            self.latest = None
        if self.origin == "live" and isinstance(event, Frame):
            self.recent_images.append(thumbnail(event.pixels).copy())
        if self.pipeline.epoch != epoch:
            self.surfaces.start_again(keep_from)
        if result and isinstance(event, Frame | Scan):
            for plane in result.planes or [result]:
                if surface := frame_surface(plane, event.time_s):
                    self.surfaces.add(surface)
        return result

    def consume(self, queued: Queued, event: Event, publish: Announce | None) -> Result | None:
        """Handles an event that was taken from the queue."""
        was_waiting = not isinstance(event, Scan)  # Whether a scan is to be counted shows only now.
        if isinstance(event, Scan) and queued.is_late and self.pipeline.tracks(event):
            event = queued.event = _OVERLOAD
        try:
            result = self.handle(event, queued.keep_from, publish)
        except Exception as error:  # A fault of ours must not cost the volume.
            log.exception("Probe %s could not process an event.", self.name)
            if not isinstance(event, Frame | Scan):
                return None
            queued.event = Drop("error", f"Internal error: {error!r}")  # So that a replay does not try it again.
            result = self.pipeline.handle(queued.event)
        if result is None:
            return None
        if was_waiting:
            self._waiting -= 1
        if result.map:
            self.latest = queued, result
        if self.pipeline.skipped.get(result.fate) == 1:
            log.warning("Probe %s skipped a frame (%s). %s", self.name, result.fate, result.message)
        return result

    def note_latency(self, latency_s: float) -> None:
        if self._latency_s:
            self._latency_s += _LATENCY_SMOOTHING * (latency_s - self._latency_s)
        else:
            self._latency_s = latency_s

    def counts(self) -> Counts:
        skipped = self.pipeline.skipped
        return Counts(
            received=self.pipeline.compounded + self._waiting + skipped.total(),
            compounded=self.pipeline.compounded,
            waiting=self._waiting,
            skipped=dict(skipped),
        )

    def details(self, now: float) -> Details:
        return Details(
            source=self.origin,
            paused=self.pipeline.paused,
            idle_s=round(now - self.frame_at, 3),
            volume_bytes=self.pipeline.volume.size_bytes,
            problems=dict(self.pipeline.problems),
            warning=self.pipeline.warning,
            latency_ms=round(1000 * self._latency_s, 2),
            tools=self.tracker.states(now),
            stylus_mm=self._stylus_mm(now),
            fill_holes=self.pipeline.config.fill_holes,
        )

    @property
    def _lead_s(self) -> float:
        """How long before their poses the images come."""
        return max(-self.pipeline.config.lag_s, 0)

    def _stylus_mm(self, now: float) -> list[float] | None:
        try:
            return list(self.tracker.pose("Stylus", now).tip_mm.tolist())
        except UntrackedError:
            return None

    def _may_get_poses(self, event: Frame | Scan) -> bool:
        """Whether poses are sent separately. In a new case, a sender repeats its calibration after its first frame."""
        is_first = not (self.pipeline.compounded or self.pipeline.skipped)
        return self.pipeline.has_poses or (is_first and isinstance(event, Frame) and bool(event.transforms))

    def _next_pose(self) -> Queued | None:
        """The first pose in the queue, unless a command comes before it."""
        for queued in self.queue:
            if isinstance(queued.event, Command | Configure):
                return None
            if isinstance(queued.event, Pose):
                return queued
        return None

    def _shed(self, now: float) -> None:
        """Turns the oldest frames into drops, in place, so that the stream keeps its order and its count."""
        # A replay stays within its credit, which bounds its memory, and may wait as long as it takes.
        always_kept = 1 if self.origin == "live" else 2 * CREDIT
        while len(self._frames) > always_kept:
            oldest = self._frames[0]
            if self.waiting_bytes <= MAX_WAITING_BYTES and not self._is_late(oldest, now):
                return
            self._frames.popleft()
            self.waiting_bytes -= len(oldest.data)
            oldest.event = _OVERLOAD
            if not oldest.receipt_owed:  # Only a recording has any use for its pixels.
                oldest.data = b""

    def _is_late(self, queued: Queued, now: float) -> bool:
        if self.origin != "live" or self._held:
            return False
        return now - max(queued.arrived_at, self._let_go_at) > MAX_WAIT_S + self._lead_s
