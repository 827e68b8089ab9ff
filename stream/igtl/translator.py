"""Turns a scanner's OpenIGTLink packets into the pipeline's events, without sockets."""

from collections.abc import Mapping, Sequence

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import MAX_TRANSFORMS, Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Drop, Frame, Pose, Scan
from sonostream.engine.tracking.readings import flattened, is_finite
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.stream.formats.sequences.reader import pose_from_fields
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.assembler import LONGEST_NAME, ArrivedImage, Assembler
from sonostream.stream.igtl.contents import Image
from sonostream.stream.igtl.cut_names import CutNames
from sonostream.stream.igtl.framing import NAME_BYTES, Packet
from sonostream.stream.igtl.planes import RF_MESSAGE, FlatImage, is_volume, plane_of, voxels_of
from sonostream.stream.igtl.scans import ScanAssembler

Arrival = Frame | Pose | Drop | Scan

_MOST_STREAMS = 64
_POSE_KINDS = ("TRANSFORM", "POSITION", "TDATA")
_IMAGE_KINDS = ("IMAGE", "TRACKEDFRAME")


class Translator:
    """Follows one scanner, from one connection to the next.

    image_name: the 2-D stream to use. By default, the first that arrives on each connection.
    streams: how many messages of each type and name have come on this connection.
    unreadable: how many messages have made no sense. scan: a description of the latest 3-D image, if any.
    """

    def __init__(self, config: Config, image_name: str | None = None) -> None:
        self._graph = TransformGraph(config)
        self._wanted_name = image_name
        self.unreadable = 0
        self.connect()

    def connect(self) -> None:
        """Begin a connection. The scanner may have restarted with other streams, so nothing of the last is kept."""
        self.streams: dict[str, int] = {}
        self.scan = ""
        self._complaint = ""
        self._has_frames = False
        self._image_name = self._wanted_name
        self._earlier: tuple[str, Image] | None = None
        self._names = CutNames(self._graph.config)
        self._assembler = Assembler(self._graph)
        self._scans = ScanAssembler(self._graph)

    def disconnect(self) -> Sequence[Arrival]:
        """End a connection. Returns any frame that was held, and word that the streams of poses are over."""
        return [*self._scans.release(), *self._assembler.finish()]

    def release(self) -> Sequence[Arrival]:
        """Any frame that was held for its transforms. Call it whenever the scanner falls silent."""
        return [*self._scans.release(), *self._assembler.release()]

    def problem(self) -> str:
        """What is wrong with the feed as a whole, or an empty string."""
        if not self.streams or self._has_frames or self.scan:
            return self._complaint
        wanted = f"image named {self._wanted_name}" if self._wanted_name else "image"
        message = f"No {wanted} has arrived. These have: {', '.join(self.streams)}."
        if any(label.startswith("USMESSAGE") for label in self.streams):
            message += " USMESSAGE is not read: have PlusServer send IMAGE."
        return message

    def cut_names(self) -> str:
        """A note on the names that may have lost their ends, or an empty string."""
        if not self._names.cut:
            return ""
        return (
            f"OpenIGTLink's header cuts names at {NAME_BYTES} characters, so these may be incomplete: "
            f"{', '.join(sorted(self._names.cut))}. Use shorter names, or TRANSFORM messages with header version 2."
        )

    def ignored_lag(self) -> str:
        """A note that the configuration's lag has no effect on this feed, or an empty string."""
        if not (self._graph.config.lag_s and self._assembler.embeds_pose):
            return ""
        return "The lag is not applied, since the images carry their pose. Send Image_Image and the tools' transforms."

    def translate(self, packet: Packet, arrived_s: float) -> Sequence[Arrival]:
        """The events that a packet completes. arrived_s: stands in for a timestamp that is not set."""
        label = f"{packet.kind} {packet.name}".strip()
        if label in self.streams or len(self.streams) < _MOST_STREAMS:
            self.streams[label] = self.streams.get(label, 0) + 1
        time_s = packet.time_s or arrived_s
        try:
            if packet.kind in _POSE_KINDS:
                pose = self._read_pose(packet, time_s)
                return [*self._assembler.add_pose(pose), *self._scans.add_pose(pose)]
            if packet.kind in _IMAGE_KINDS:
                return self._on_image(packet, time_s)
            if packet.kind == "STATUS":
                self._complaint = contents.read_status(packet.content)
        except contents.MALFORMED:
            self.unreadable += 1
            if packet.kind in _IMAGE_KINDS and self._image_name in (None, _full_name(packet)):
                return self._dropped(f"The contents of {label} do not match its own sizes.")
        return []

    def _read_pose(self, packet: Packet, time_s: float) -> Pose:
        metadata = packet.metadata
        transforms = {}
        statuses = {}
        if packet.kind == "TDATA":
            tools = contents.read_tools(packet.content)
            for tool in tools:
                self._names.learn(tool)
            for tool, matrix in tools.items():
                name = self._names.mend(tool)
                transforms[name] = matrix
                statuses[name] = metadata.get(f"{name}Status") or metadata.get(f"{tool}Status", "OK")
        else:
            read = contents.read_transform if packet.kind == "TRANSFORM" else contents.read_position
            name = metadata.get("IGTL_DEVICE_NAME") or self._names.mend(packet.name)
            valid = metadata.get("TransformValid", "").lower() not in ("false", "0")
            transforms[name] = read(packet.content)
            statuses[name] = metadata.get("TransformStatus", "OK" if valid else "INVALID")
        return _clean_pose(transforms, statuses, time_s)

    def _on_image(self, packet: Packet, time_s: float) -> Sequence[Arrival]:
        name = _full_name(packet)
        image, fields, refusal = self._read_image(packet, name)
        carried = pose_from_fields(fields)
        tools = _clean_pose(carried.transforms, carried.statuses, time_s)
        if is_volume(image) and not refusal:
            slices, rows, columns, _ = image.voxels.shape
            self.scan = f"{packet.kind} {name}, {columns} x {rows} x {slices} voxels"
            return self._scans.add_picture(_picture(packet, FlatImage(voxels_of(image), image.matrix), fields, tools))
        if self._image_name is None:
            self._image_name = name
        if name != self._image_name:
            return []
        self._has_frames = True
        if refusal:
            return self._dropped(refusal)
        try:
            plane = plane_of(image)
        except SonostreamError as error:
            return self._dropped(str(error))

        for tool in tools.transforms:
            self._names.learn(tool)
        return self._assembler.add_picture(_picture(packet, plane, fields, tools))

    def _read_image(self, packet: Packet, name: str) -> tuple[Image, dict[str, str], str]:
        """The image, its frame fields, and why the message itself shows it to be unusable, if it does."""
        if packet.kind == "IMAGE":
            earlier = self._earlier[1] if self._earlier and self._earlier[0] == name else None
            image = contents.read_image(packet.content, earlier)
            self._earlier = (name, image)
            return image, packet.metadata, ""
        tracked = contents.read_tracked_frame(packet.content)
        if tracked.is_rf:
            return tracked.image, tracked.fields, RF_MESSAGE
        return tracked.image, tracked.fields, "" if tracked.is_mf else "The images' orientation is not MF."

    def _dropped(self, message: str) -> Sequence[Arrival]:
        return [*self.release(), Drop("malformed", message)]


def _picture(packet: Packet, plane: FlatImage, fields: dict[str, str], tools: Pose) -> ArrivedImage:
    return ArrivedImage(
        name=_full_name(packet),
        plane=plane,
        tools=tools,
        statuses=_statuses_in(fields, tools),
        valid=fields.get("ImageStatus", "OK").upper() == "OK",
        is_tracked_frame=packet.kind == "TRACKEDFRAME",
    )


def _full_name(packet: Packet) -> str:
    return packet.metadata.get("IGTL_DEVICE_NAME", packet.name)


def _is_usable_name(name: str) -> bool:
    return name.isidentifier() and len(name) <= LONGEST_NAME


def _clean_status(status: str) -> str:
    return "".join(letter for letter in status.upper() if letter.isalnum() or letter == "_")[:32] or "UNKNOWN"


def _clean_pose(transforms: Mapping[str, Matrix], statuses: Mapping[str, str], time_s: float) -> Pose:
    """A pose without the names that the server's wire could not carry, and which no chain could use."""
    kept = list(filter(_is_usable_name, transforms))[: MAX_TRANSFORMS - 1]
    words = {name: _clean_status(statuses[name]) for name in kept}
    return Pose({name: transforms[name] for name in kept}, time_s, words)


def _statuses_in(fields: Mapping[str, str], tools: Pose) -> dict[str, str]:
    """The status of every tool that an image's fields speak of, with or without its matrix."""
    statuses = dict(tools.statuses)
    for name, matrix in tools.transforms.items():
        if statuses[name] == "OK" and not is_finite(flattened(matrix)):
            statuses[name] = "MISSING"
    for field, status in fields.items():
        name = field.removesuffix("TransformStatus")
        if name != field and _is_usable_name(name) and len(statuses) < MAX_TRANSFORMS:
            statuses.setdefault(name, _clean_status(status or "OK"))
    return statuses
