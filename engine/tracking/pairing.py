"""Gives each frame the poses of its moment, from earlier events alone."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import MAX_TRANSFORMS, Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Frame, Pose, Scan
from sonostream.engine.tracking import streams
from sonostream.engine.tracking.readings import HIDDEN_AS_IDENTITY, Readings, flattened, is_finite
from sonostream.engine.tracking.routes import Edges, Route, is_conventional, paths_from
from sonostream.engine.tracking.streams import MAX_GAP_S as MAX_GAP_S
from sonostream.engine.tracking.streams import PoseStream, Sample, StreamState
from sonostream.engine.tracking.transforms import FramePoses, TransformGraph

ENDED = "ENDED"
"""The status of a pose that says its stream is over, as when a scanner's connection is lost."""

_CLOCKS_DISAGREE = "CLOCKS_DISAGREE"


class HistoryState(msgspec.Struct, frozen=True):
    streams: dict[str, StreamState] = {}
    carried: dict[str, Readings] = {}


class PoseHistory:
    """The poses that arrive apart from the images, and what is known of those that frames carry."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._graph = TransformGraph(config)
        self._streams: dict[str, PoseStream] = {}
        self._carried: dict[str, Readings] = {}
        self._moving: frozenset[str] = frozenset()

    def state(self) -> HistoryState:
        return HistoryState(
            streams={name: stream.state() for name, stream in self._streams.items()},
            carried={name: copy.copy(readings) for name, readings in self._carried.items()},
        )

    def restore(self, state: HistoryState) -> None:
        self._streams = {name: PoseStream(stream) for name, stream in state.streams.items()}
        self._carried = {name: copy.copy(readings) for name, readings in state.carried.items()}
        self._find_moving()

    def __bool__(self) -> bool:
        return bool(self._streams)

    @property
    def warning(self) -> str:
        """A doubt about the clocks that is too slight to refuse frames for, or an empty string."""
        for name, stream in self._streams.items():
            lead_s = stream.clock.steady_lead_s
            if streams.DOUBTFUL_LEAD_S < lead_s <= streams.MAX_LEAD_S:
                return (
                    f"{name} is stamped {lead_s:.1f} s after the images that come with it. "
                    "Unless the images are that slow to arrive, the clocks disagree."
                )
        return ""

    def add(self, pose: Pose) -> None:
        for name, matrix in pose.transforms.items():
            status = pose.statuses.get(name, "OK")
            if status == ENDED:
                self._end(name)
                continue
            if name not in self._streams:
                if len(self._streams) >= MAX_TRANSFORMS:
                    continue
                self._streams[name] = PoseStream()
            stream = self._streams[name]
            stream.add(pose.time_s, flattened(matrix), status)
            if stream.readings.moving and name not in self._moving:
                self._find_moving()

    def calibrations(self) -> dict[str, Matrix]:
        """The fixed transforms that have arrived as poses."""
        samples = {name: stream.as_calibration() for name, stream in self._streams.items() if self._is_fixed(name)}
        return {name: sample.matrix() for name, sample in samples.items() if sample.status == "OK"}

    def for_frame(self, frame: Frame) -> tuple[dict[str, Matrix], dict[str, str]]:
        """Every transform at a frame's moment, needed or not. Call this or `at` once for each frame, in order."""
        transforms, statuses = self.peek(frame)
        poses = self.at(frame)
        for name in poses.faults:
            statuses[name] = poses.statuses[name]
        return transforms, statuses

    def peek(self, event: Frame | Scan) -> tuple[dict[str, Matrix], dict[str, str]]:
        """The event's own transforms, and the others at its time. Where there is none, the status says why."""
        transforms = dict(event.transforms)
        statuses = dict(event.statuses)
        for name in self._edges(event).fed[len(event.transforms) :]:
            sample = self._sample(name, event.time_s - self._config.lag_s)
            transforms[name] = sample.matrix()
            statuses[name] = sample.status
        return transforms, statuses

    def is_behind(self, frame: Frame | Scan) -> bool:
        """Whether poses that are still to come would serve this frame better."""
        route = self._graph.route(self._edges(frame))
        if route is None:
            return True
        time_s = frame.time_s - self._config.lag_s - streams.SAME_TIME_S
        apart = (name for name in route.tracked if name not in frame.transforms)
        return any(self._streams[name].newest.time_s < time_s for name in apart)

    def tracks(self, scan: Scan) -> bool:
        """Whether a scan is meant to be placed: it carries transforms, or a chain leads to its image."""
        return bool(scan.transforms) or self._graph.route(self._edges(scan)) is not None

    def at(self, frame: Frame | Scan) -> FramePoses:
        """The poses that place a frame. Call this or `for_frame` once for each frame, in order."""
        edges = self._edges(frame)
        route = self._graph.route(edges)
        transforms = dict(frame.transforms)
        statuses = dict(frame.statuses)
        faults: dict[str, UnusableFrameError] = {}
        time_s = frame.time_s - self._config.lag_s

        for link in route.links if route else ():
            if link.name in frame.transforms and not link.conventional and statuses.get(link.name, "OK") == "OK":
                self._read_carried(link.name, frame, statuses, faults)

        for name in edges.fed[len(frame.transforms) :]:
            stream = self._streams[name]
            if route and name in route.tracked:
                sample = stream.at(time_s)
                # Images with a positive lag are stamped late, which puts the poses no further ahead of them.
                lead_s = stream.compare_clock(max(time_s, frame.time_s))
                if lead_s > streams.MAX_LEAD_S:
                    sample = sample._replace(status=_CLOCKS_DISAGREE)
                if sample.status != "OK":
                    faults[name] = _explain(name, sample, stream.newest.time_s - time_s)
            elif route is None:
                sample = self._sample(name, time_s)
            else:
                sample = stream.as_calibration()
            transforms[name] = sample.matrix()
            statuses[name] = sample.status
        for stream in self._streams.values():
            stream.forget_before(time_s)
        return FramePoses(self._graph, edges, transforms, statuses, faults)

    def _sample(self, name: str, time_s: float) -> Sample:
        stream = self._streams[name]
        return stream.as_calibration() if self._is_fixed(name) else stream.at(time_s)

    def _read_carried(
        self, name: str, frame: Frame | Scan, statuses: dict[str, str], faults: dict[str, UnusableFrameError]
    ) -> None:
        """Note a reading that a frame carries, and mark it if it stands for a hidden marker."""
        if name not in self._carried:
            if len(self._carried) >= MAX_TRANSFORMS:
                return
            self._carried[name] = Readings()
        readings = self._carried[name]
        numbers = flattened(frame.transforms[name])
        if readings.note(numbers, "OK") == HIDDEN_AS_IDENTITY:
            statuses[name] = HIDDEN_AS_IDENTITY
            faults[name] = _explain(name, Sample(frame.time_s, numbers, HIDDEN_AS_IDENTITY), lead_s=0)
        if readings.moving and name not in self._moving:
            self._find_moving()

    def _edges(self, frame: Frame | Scan) -> Edges:
        """The frame's own transforms, then the streams. Streams that have stopped give way to another chain."""
        apart = [name for name in self._streams if name not in frame.transforms]
        edges = self._graph.edges((*frame.transforms, *apart), self._moving)
        first = self._graph.route(edges) if apart else None
        if first is None:
            return edges
        time_s = frame.time_s - self._config.lag_s
        remaining = edges
        route = first
        while silent := {name for name in route.tracked if name in apart and self._streams[name].is_silent_at(time_s)}:
            remaining = remaining._replace(fed=tuple(name for name in remaining.fed if name not in silent))
            other = self._graph.route(remaining)
            if other is None or not _can_replace(first, other):
                return edges
            route = other
        return remaining

    def _is_fixed(self, name: str) -> bool:
        if is_conventional(name, self._config.image_frame):
            return True
        edges = self._graph.edges((*self._carried, *self._streams), self._moving)
        if route := self._graph.route(edges):
            return any(link.name == name and not link.tracked for link in route.links)
        # No pose has come yet, so whatever lies still beside the image is taken for its calibration.
        still = tuple(other for other in self._streams if other not in self._moving)
        paths = paths_from(self._config.image_frame, still + edges.configured)
        return any(step.name == name for path in paths.values() for step in path)

    def _end(self, name: str) -> None:
        if name in self._streams and not self._is_fixed(name):
            del self._streams[name]
            self._find_moving()

    def _find_moving(self) -> None:
        streamed = [name for name, stream in self._streams.items() if stream.readings.moving]
        carried = [name for name, readings in self._carried.items() if readings.moving]
        self._moving = frozenset(streamed + carried)


def _can_replace(stopped: Route, other: Route) -> bool:
    """Whether another chain is tracked throughout. A fixed transform must never stand in for a hidden marker."""
    if not other.tracked:
        return False
    names = [link.name for link in other.links]
    beyond_the_probe = other.links[names.index(other.tracked[0]) :]
    return all(link.tracked or link in stopped.links for link in beyond_the_probe)


def _explain(name: str, sample: Sample, lead_s: float) -> UnusableFrameError:
    """Why a sample is not usable. lead_s: how far the newest pose is ahead of the frame."""
    clocks = (
        f"The newest {name} is stamped {abs(lead_s):.1f} s {'after' if lead_s > 0 else 'before'} the image "
        "that came with it."
    )
    if sample.status == _CLOCKS_DISAGREE:
        message = f"The clocks of the images and the poses disagree. {clocks} Stamp both with one clock."
        return UnusableFrameError("clocks_disagree", message)
    if sample.status == streams.JUMP:
        return UnusableFrameError("pose_jump", f"{name} jumped between the poses on either side of the frame.")
    message = f"{name} has the status {sample.status}."
    if sample.status == streams.NO_POSE and abs(lead_s) > streams.MAX_LEAD_S:
        causes = "the clocks disagree" if lead_s > 0 else "its marker is hidden, or the clocks disagree"
        message += f" {clocks} Perhaps {causes}."
    elif sample.status == HIDDEN_AS_IDENTITY:
        message = f"{name} is missing: it is exactly the identity, which PLUS sends for a hidden marker."
    elif not is_finite(sample.numbers):
        message += " It holds a value that is not a finite number."
    return UnusableFrameError("invalid_pose", message)


def interleaved(frames: Iterable[Frame], poses: Iterable[Pose], lag_s: float) -> Iterator[Frame | Pose]:
    """Two recorded streams as one, in which each frame comes after the first pose that is later than it.

    The frames keep only their calibrations, since the separate poses take the place of their own.
    """
    graph = TransformGraph(Config())
    remaining = iter(poses)
    reached_s = -math.inf
    for frame in frames:
        while reached_s < frame.time_s - lag_s and (pose := next(remaining, None)):
            reached_s = pose.time_s
            yield pose
        yield replace(frame, transforms=graph.calibrations(frame.transforms), statuses={})
