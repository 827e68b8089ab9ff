"""Makes frames from one connection's pictures and poses, and marks those whose pose is not to be believed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import MAX_TRANSFORMS
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.names import TransformName
from sonostream.engine.tracking.pairing import ENDED
from sonostream.engine.tracking.readings import Readings, flattened
from sonostream.engine.tracking.routes import PROBE_FRAMES
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.stream.igtl.attribution import Attribution
from sonostream.stream.igtl.moments import Moments
from sonostream.stream.igtl.planes import FlatImage

LONGEST_NAME = 64


class ArrivedImage(NamedTuple):
    """A 2-D image message.

    tools: the transforms in its metadata, at its time. statuses: the word on each tool, even one with no matrix.
    is_tracked_frame: its matrix is a pose or the identity. An IMAGE's may hold no more than a pixel size.
    """

    name: str
    plane: FlatImage
    tools: Pose
    statuses: Mapping[str, str]
    valid: bool
    is_tracked_frame: bool


class _Unvouched(NamedTuple):
    """A frame whose embedded pose, of this name, came with no word on the tools behind it."""

    frame: Frame
    name: str
    attribution: Attribution


class Assembler:
    """Each method returns the events that are now complete, in order.

    embeds_pose: the latest picture's own matrix was a tracked pose, to which no lag can apply.
    """

    def __init__(self, graph: TransformGraph) -> None:
        self._graph = graph
        self._config = graph.config
        self.embeds_pose = False
        self._moments = Moments()
        self._embedded = Readings()
        self._attribution: Attribution | None = None
        self._sent_apart: dict[str, Matrix] = {}
        self._unvouched: _Unvouched | None = None
        self._is_held = False
        self._is_first = True
        self._first_frame: Frame | None = None
        self._metadata_shows_hidden = False

    def add_pose(self, pose: Pose) -> list[Frame | Pose]:
        events = []
        if pose.time_s != self._moments.time_s:
            events = self._end_moment()
            self._moments.begin(pose.time_s)
        self._moments.add(pose)
        events.append(self._sent_on(pose))
        if not self._awaits_transforms():
            events += self.release()
        return events

    def add_picture(self, picture: ArrivedImage) -> list[Frame | Pose]:
        events = []
        time_s = picture.tools.time_s
        if time_s != self._moments.time_s or self._moments.has_image:
            events = self._end_moment()
            self._moments.begin(time_s)
        self._moments.has_image = True
        events += self._frame_events(picture)
        self._is_first = False
        return events

    def release(self) -> list[Frame | Pose]:
        """Stop waiting for the transforms of a frame that is held."""
        if first := self._first_frame:
            self._first_frame = None
            return [first]
        if not (self._is_held and self._unvouched):
            return []
        self._is_held = False
        frame, name, attribution = self._unvouched
        statuses = {tool: self._moments.arrived.get(tool, "MISSING") for tool in self._moments.companions()}
        return [_marked(frame, name, statuses, attribution)]

    def finish(self) -> list[Frame | Pose]:
        """End the connection, and with it every stream of poses."""
        events = self._end_moment()
        if self._sent_apart:
            statuses = dict.fromkeys(self._sent_apart, ENDED)
            events.append(Pose(self._sent_apart, self._moments.time_s or 0.0, statuses))
        return events

    def _frame_events(self, picture: ArrivedImage) -> list[Frame | Pose]:
        self._embedded.note(flattened(picture.plane.matrix), "OK")

        frame = Frame(picture.plane.pixels, time_s=picture.tools.time_s, image_valid=picture.valid)
        target = self._embedded_target(picture)
        self.embeds_pose = target is not None and not self._is_on_probe(target, picture)
        if target is None:
            return self._with_tools(frame, picture)
        name = str(TransformName(self._config.image_frame, target))
        if self.embeds_pose:
            return self._with_embedded_pose(frame, picture, name, target)
        return self._with_tools(replace(frame, transforms={name: picture.plane.matrix}), picture)

    def _embedded_target(self, picture: ArrivedImage) -> str | None:
        """The frame that the picture's own matrix leads to, or None if it is no pose. PLUS names images From_To."""
        graph = self._graph
        start, _, end = picture.name.partition("_")
        if not picture.plane.has_pose or (end and end == start):
            return None
        if end.isidentifier() and len(f"{self._config.image_frame}To{end}") <= LONGEST_NAME:
            leads_on = graph.route(graph.edges(picture.tools.transforms), source=end) is not None
            if graph.is_calibrated or leads_on or self._is_tool(end, picture):
                return end
        if not graph.is_calibrated:
            return self._config.reference_frame
        if picture.is_tracked_frame and graph.route(graph.edges(self._fed_names(picture))) is None:
            return self._config.reference_frame
        return None

    def _is_on_probe(self, target: str, picture: ArrivedImage) -> bool:
        """Whether an embedded matrix that leads to this frame is a calibration."""
        if self._graph.joins(target, self._config.reference_frame):
            return False
        if self._graph.joins(self._config.image_frame, target):
            return True
        return target in PROBE_FRAMES or (self._is_tool(target, picture) and not self._embedded.moving)

    def _is_tool(self, frame_name: str, picture: ArrivedImage) -> bool:
        """Whether this is a frame of the probe by convention, or one whose pose the feed gives."""
        if frame_name in PROBE_FRAMES:
            return True
        route = self._graph.route(self._graph.edges(self._fed_names(picture)), source=frame_name)
        return bool(route and route.links and route.links[0].fed and not route.links[0].inverted)

    def _fed_names(self, picture: ArrivedImage) -> tuple[str, ...]:
        return (*picture.tools.transforms, *self._moments.latest)

    def _with_tools(self, frame: Frame, picture: ArrivedImage) -> list[Frame | Pose]:
        """A frame that the tools' own poses are to place."""
        tools = picture.tools
        self._metadata_shows_hidden = any(status != "OK" for status in picture.statuses.values())
        if not self._config.lag_s:
            statuses = {name: status for name, status in tools.statuses.items() if name not in frame.transforms}
            frame = replace(frame, transforms={**tools.transforms, **frame.transforms}, statuses=statuses)
            if self._is_first and not self._moments.latest and self._graph.at(frame).route() is None:
                self._first_frame = frame  # The server waits for poses only once it has had one.
                return []
            return [frame]
        # The poses at the image's timestamp are not those that it shows, so they are sent on, to be paired by time.
        names = [name for name in tools.transforms if name not in self._moments.independent]
        if not names:
            return [frame]
        transforms = {name: tools.transforms[name] for name in names}
        statuses = {name: tools.statuses[name] for name in names}
        return [self._sent_on(Pose(transforms, tools.time_s, statuses)), frame]

    def _with_embedded_pose(self, frame: Frame, picture: ArrivedImage, name: str, target: str) -> list[Frame | Pose]:
        """A frame that its own matrix is to place, unless a tool behind that matrix was hidden."""
        tools = picture.tools
        transforms = {**tools.transforms, name: picture.plane.matrix}
        frame = replace(frame, transforms=transforms, statuses={**tools.statuses, name: "OK"})
        if self._attribution is None:
            self._attribution = Attribution(self._graph, picture.name.partition("_")[2] or target)
        if picture.statuses:
            hidden = [tool for tool, status in picture.statuses.items() if status != "OK"]
            self._attribution.observe(picture.plane.matrix, tools.transforms, hidden)
            return [_marked(frame, name, picture.statuses, self._attribution)]
        # An old server gives no statuses. Only the transforms that follow the image can tell.
        self._unvouched = _Unvouched(frame, name, self._attribution)
        self._is_held = True
        return [] if self._awaits_transforms() else self.release()

    def _awaits_transforms(self) -> bool:
        if not (self._is_held and self._unvouched):
            return False
        absent = self._moments.absent()
        if not absent:
            return False
        return not self._unvouched.attribution.tools_among(self._moments.companions()).isdisjoint(absent)

    def _end_moment(self) -> list[Frame | Pose]:
        events = self.release()
        moments = self._moments
        if self._unvouched:
            frame, name, attribution = self._unvouched
            valid = {tool: moments.latest[tool] for tool, status in moments.arrived.items() if status == "OK"}
            attribution.observe(frame.transforms[name], valid, set(moments.companions()) - valid.keys())
        if self._metadata_shows_hidden and moments.time_s is not None and (absent := moments.absent()):
            # Without this, a transform composed from a hidden tool would be interpolated across its absence.
            transforms = {name: moments.latest[name] for name in absent}
            events.append(Pose(transforms, moments.time_s, dict.fromkeys(absent, "MISSING")))
        self._unvouched = None
        self._metadata_shows_hidden = False
        return events

    def _sent_on(self, pose: Pose) -> Pose:
        """Note the names in a pose, so that their end can be told."""
        for name, matrix in pose.transforms.items():
            if len(self._sent_apart) < MAX_TRANSFORMS:
                self._sent_apart[name] = matrix
        return pose


def _marked(frame: Frame, name: str, statuses: Mapping[str, str], attribution: Attribution) -> Frame:
    """The frame, with its embedded pose of this name marked invalid if a tool behind it is."""
    hidden = [tool for tool, status in statuses.items() if status != "OK"]
    if not hidden:
        return frame
    behind = attribution.tools_among(statuses)
    for tool in hidden:
        if tool in behind:
            return replace(frame, statuses={**frame.statuses, name: f"{statuses[tool]} on {tool}"[:LONGEST_NAME]})
    return frame
