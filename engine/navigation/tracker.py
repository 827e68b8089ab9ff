"""What the tracker last said of each tool, and where that puts its tip and its shaft.

The tool `Needle` is the frame `NeedleTip`, and any other name works alike. `now` is the time of arrival, on any steady
clock, because the senders' own clocks cannot say how long ago their last pose was.
"""

import math
from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.calibration.shaft import shaft_axis
from sonostream.engine.config import MAX_TRANSFORMS, Config
from sonostream.engine.errors import SonostreamError, UnusableFrameError
from sonostream.engine.events import Frame, Pose, Scan
from sonostream.engine.tracking.names import TransformName, parsed
from sonostream.engine.tracking.pairing import ENDED
from sonostream.engine.tracking.readings import HIDDEN_AS_IDENTITY, IDENTITY, FlatMatrix, Readings, flattened, position
from sonostream.engine.tracking.routes import PROBE_FRAMES, Edges, Route, find_route, is_conventional
from sonostream.engine.tracking.transforms import FramePoses, TransformGraph

STALE_S = 0.5
HOLD_S = 0.5
TIP = "Tip"
_SILENT_S = 1.0
_MOST_MOMENTS = 2048
_NOT_TOOLS = PROBE_FRAMES | {"Tracker", "Phantom", "Reference"}
_RIGID_TOLERANCE = 0.03
_FEWEST_HELD_POSES = 3
_HELD_SPREAD_MM = 1.0
_HELD_DRIFT_MM = 0.5
_JITTER_MM = 1.0
_JITTERS_THAT_SHOW_NOISE = 10


class UntrackedError(SonostreamError):
    """A tool's tip cannot be placed."""


class ToolPose(NamedTuple):
    """A tool in the reference frame. direction: the unit vector down its shaft, towards the tip."""

    tip_mm: Array
    direction: Array


class HeldTip(NamedTuple):
    """The mean place of a tip at rest, and its root-mean-square distance from there."""

    tip_mm: Array
    spread_mm: float


class _Heard(NamedTuple):
    """One reading. at: its arrival. time_s: the sender's.

    noisy: its readings jitter. frozen: they did, but have stopped changing at all.
    """

    matrix: Matrix
    status: str
    at: float
    time_s: float
    noisy: bool = False
    frozen: bool = False


class _Noise:
    """Tells a tracker that repeats a hidden marker's last pose from a simulator whose poses have no noise."""

    def __init__(self) -> None:
        self._last: FlatMatrix = ()
        self._step = (0.0, 0.0, 0.0)
        self._changed_at = -math.inf
        self._jitters = 0

    @property
    def is_noisy(self) -> bool:
        return self._jitters >= _JITTERS_THAT_SHOW_NOISE

    def is_frozen(self, numbers: FlatMatrix, now: float) -> bool:
        """Take in a reading."""
        if numbers == self._last:
            return self.is_noisy and now - self._changed_at > STALE_S
        if self._last:
            x, y, z = (new - old for new, old in zip(position(numbers), position(self._last), strict=True))
            if math.hypot(x, y, z) < _JITTER_MM and x * self._step[0] + y * self._step[1] + z * self._step[2] < 0:
                self._jitters = min(self._jitters + 1, 2 * _JITTERS_THAT_SHOW_NOISE)
            elif now - self._changed_at > STALE_S:
                self._jitters = 0
            self._step = (x, y, z)
        self._last = numbers
        self._changed_at = now
        return False


class ToolTracker:
    """The latest of every transform in one feed, and its last moments.

    time_s, heard_at: the sender's time of the newest pose, and when that arrived.
    """

    def __init__(self, config: Config) -> None:
        self.time_s = 0.0
        self.heard_at = -math.inf
        self._graph = TransformGraph(config)
        self._latest: dict[str, _Heard] = {}
        self._readings: dict[str, Readings] = {}
        self._noise: dict[str, _Noise] = {}
        self._moments: deque[dict[str, _Heard]] = deque(maxlen=_MOST_MOMENTS)

    def configure(self, config: Config) -> None:
        """Go on with other calibrations."""
        self._graph = TransformGraph(config)

    def add(self, event: Frame | Scan | Pose, now: float) -> None:
        for name, matrix in event.transforms.items():
            status = event.statuses.get(name, "OK")
            if status == ENDED:
                if name in self.states(now):
                    del self._latest[name], self._readings[name], self._noise[name]
                continue
            if name not in self._readings:
                if len(self._readings) >= MAX_TRANSFORMS:
                    continue
                self._readings[name] = Readings()
                self._noise[name] = _Noise()
            numbers = flattened(matrix)
            status = self._readings[name].note(numbers, status, now)
            if status == HIDDEN_AS_IDENTITY or (status == "OK" and numbers == IDENTITY and _is_pose_of_tip(name)):
                status = "MISSING"
            frozen = status == "OK" and self._noise[name].is_frozen(numbers, now)
            self._latest[name] = _Heard(matrix, status, now, event.time_s, self._noise[name].is_noisy, frozen)
        if event.transforms:
            self.time_s = event.time_s
            self.heard_at = now
            self._moments.append(dict(self._latest))

    def rival_of(self, name: str, config: Config) -> str | None:
        """The feed's transform that would be used in place of this one of a configuration, if any."""
        start = TransformName.parse(name).start
        if name in self._latest:
            return name
        if start != config.image_frame and not start.endswith(TIP):
            return None
        graph = TransformGraph(config)
        route = graph.route(graph.edges(self._latest), start)
        return route.links[0].name if route and route.links and route.links[0].fed else None

    def image_chain(self, config: Config) -> set[str]:
        """The names of the transforms that would place this feed's images under a configuration."""
        graph = TransformGraph(config)
        route = graph.route(graph.edges(self._latest))
        return {link.name for link in route.links} if route else set()

    def calibrations(self) -> dict[str, Matrix]:
        """The tips' calibrations that came with the feed."""
        valid = {name: heard.matrix for name, heard in self._latest.items() if heard.status == "OK"}
        return {name: matrix for name, matrix in valid.items() if is_tip_calibration(name)}

    def states(self, now: float) -> dict[str, str]:
        """Each tracked transform's status, or `SILENT` if it has stopped coming."""
        edges = self._edges()
        fixed = {name for name in self._latest if is_conventional(name, edges.image_frame) or is_tip_calibration(name)}
        if route := self._graph.route(edges):
            fixed.update(link.name for link in route.links if not link.tracked)
        tracked = {name: heard for name, heard in self._latest.items() if name not in fixed}
        return {name: heard.status if now - heard.at < _SILENT_S else "SILENT" for name, heard in tracked.items()}

    def tools(self) -> Mapping[str, Route | None]:
        """Each tool that the feed has spoken of, with the chain from its tip to the reference if there is one."""
        return _tools(self._edges(), self._graph.config.reference_frame)

    def pose(self, tool: str, now: float) -> ToolPose:
        """Where a tool is. Raises UntrackedError, with the cause, unless every link to it is valid and fresh."""
        tip_to_reference = self._tip_to_reference(tool, self._latest, now)
        direction = tip_to_reference[:3, :3] @ self._shaft(tool)
        return ToolPose(tip_to_reference[:3, 3], direction / math.hypot(*direction))

    def held_tip(self, tool: str, now: float) -> HeldTip:
        """Where a tip has rested for the last half second. Raises SonostreamError if it was moving or hidden."""
        self.pose(tool, now)
        tips_mm = np.array(self._recent_tips(tool))
        tip_mm = tips_mm.mean(axis=0)
        spread_mm = float(np.sqrt(np.square(tips_mm - tip_mm).sum(axis=1).mean()))
        if spread_mm > _HELD_SPREAD_MM or _drifts(tips_mm):
            raise SonostreamError(f"The tip of {tool} is moving. Hold it still on the landmark.")
        return HeldTip(tip_mm, spread_mm)

    def _recent_tips(self, tool: str) -> list[Array]:
        """The tip at each of its last readings, the newest first."""
        too_brief = SonostreamError(f"{tool} has not been tracked for half a second. Hold it still, in view.")
        own = self._tracked_links(tool)[0]
        newest = self._latest[own]
        later = None
        tips_mm = []
        for moment in reversed(self._moments):
            heard = moment.get(own)
            if heard is None or (later and later.at - heard.at > STALE_S):
                break
            if heard is later:
                continue
            try:
                tips_mm.append(self._tip_to_reference(tool, moment, heard.at)[:3, 3])
            except UntrackedError:
                break
            later = heard
            held_s = max(newest.at - heard.at, newest.time_s - heard.time_s)
            if held_s >= HOLD_S and len(tips_mm) >= _FEWEST_HELD_POSES:
                return tips_mm
        raise too_brief

    def _route(self, tool: str) -> Route:
        if route := self.tools().get(tool):
            return route
        if any(name.start == tool + TIP for name in _names(self._edges())):
            raise UntrackedError(f"No pose joins {tool} to the reference marker.")
        raise UntrackedError(f"{tool} has no calibration of its tip, {tool}{TIP}To{tool}.")

    def _tracked_links(self, tool: str) -> list[str]:
        """The transforms that must keep coming, the tool's own first."""
        first, *others = self._route(tool).links
        names = [link.name for link in others if link.fed]
        return [first.name, *names] if first.tracked else names

    def _tip_to_reference(self, tool: str, moment: Mapping[str, _Heard], now: float) -> Matrix:
        tracked = self._tracked_links(tool)
        for name in tracked:
            heard = moment.get(name)
            if heard is None or heard.status != "OK" or not now - heard.at <= STALE_S:
                raise UntrackedError(f"{tool if name == tracked[0] else 'The reference marker'} is not tracked.")
        if moment[tracked[0]].frozen:
            raise UntrackedError(f"The tracker repeats one pose of {tool}, so it may be hidden.")
        if moment[tracked[0]].noisy and any(moment[name].frozen for name in tracked):
            raise UntrackedError("The tracker repeats one pose of the reference marker, so it may be hidden.")
        fed = {name: moment.get(name, heard) for name, heard in self._latest.items()}
        poses = FramePoses(
            self._graph,
            self._edges(),
            transforms={name: heard.matrix for name, heard in fed.items()},
            statuses={name: heard.status for name, heard in fed.items()},
        )
        try:
            matrix = poses.compose(self._route(tool), np.eye(4))
        except UnusableFrameError as error:
            raise UntrackedError(str(error)) from None
        rotation = matrix[:3, :3]
        if not np.abs(rotation.T @ rotation - np.eye(3)).max() < _RIGID_TOLERANCE:
            raise UntrackedError(f"The pose of {tool} is sheared or scaled; a tracked pose is rigid.")
        return matrix

    def _shaft(self, tool: str) -> Array:
        """The axis of the tip's frame that runs along the shaft."""
        first = self._route(tool).links[0]
        name = f"{tool}{TIP}To{tool}" if first.tracked else first.name
        matrix = self._latest[name].matrix if name in self._latest else self._graph.configured.get(name)
        if matrix is None:
            return np.array([1.0, 0, 0])
        is_marker_to_tip = first.inverted and not first.tracked
        from_marker = -matrix[:3, 3] if is_marker_to_tip else matrix[:3, 3] @ matrix[:3, :3]
        return shaft_axis(from_marker)

    def _edges(self) -> Edges:
        moving = (name for name, readings in self._readings.items() if readings.moving)
        return self._graph.edges(self._latest, frozenset(name for name in moving if not is_tip_calibration(name)))


def _drifts(tips_mm: Array) -> bool:
    """Whether the two halves of some (n, 3) readings lie further apart than the tracker's noise explains."""
    later, earlier = np.array_split(tips_mm, 2)
    variance_mm2 = np.square(np.diff(tips_mm, n=2, axis=0)).sum(axis=1).mean() / 6  # Steady motion adds nothing.
    by_chance_mm = math.sqrt(variance_mm2 * (1 / len(later) + 1 / len(earlier)))
    return math.dist(later.mean(axis=0), earlier.mean(axis=0)) > _HELD_DRIFT_MM + 1.5 * by_chance_mm


def is_tip_calibration(text: str) -> bool:
    """Whether a transform's name is like `NeedleTipToNeedle`."""
    name = parsed(text)
    return name is not None and name.start == name.end + TIP


def _is_pose_of_tip(text: str) -> bool:
    """An old PlusServer gives the identity for a tool that it has not seen yet, and no real tip is ever just there."""
    name = parsed(text)
    return name is not None and name.start.endswith(TIP) and name.end in ("Reference", "Tracker")


def _names(edges: Edges) -> list[TransformName]:
    return [name for text in edges.fed + edges.configured if (name := parsed(text))]


@lru_cache(maxsize=64)
def _tools(edges: Edges, reference_frame: str) -> dict[str, Route | None]:
    tools: dict[str, Route | None] = {}
    for frame in dict.fromkeys(frame for name in _names(edges) for frame in name):
        tool = frame.removesuffix(TIP)
        if tool not in ("", frame) and (route := find_route(frame, reference_frame, edges)) and route.tracked:
            tools[tool] = route
    routes = [*tools.values(), find_route(edges.image_frame, reference_frame, edges)]
    in_use = {link.name for route in routes if route for link in route.links}
    for text in edges.fed:
        name = parsed(text)
        if name and text not in in_use and not is_tip_calibration(text):
            marker = name.start.removesuffix(TIP)
            if marker not in _NOT_TOOLS | {"", reference_frame, edges.image_frame}:
                tools.setdefault(marker, None)
    return tools
