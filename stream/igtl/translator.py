"""Turns a scanner's OpenIGTLink packets into the pipeline's events, without sockets."""

import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import Config, split_name
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Drop, Frame, Pose
from sonostream.engine.picture.pixels import check_layout
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.sequences.reader import pose_from_fields
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.contents import Image
from sonostream.stream.igtl.framing import Packet

Arrival = Frame | Pose | Drop | Volume

_MOST_STREAMS = 64
_ON_THE_PROBE = ("Probe", "Transducer")


class Translator:
    """image_name: the 2-D stream to use. By default, the first that arrives.

    streams: how many messages of each type and name have come. scanner_status: its latest complaint, if any.
    """

    def __init__(self, config: Config, image_name: str | None = None) -> None:
        self.streams: dict[str, int] = {}
        self.scanner_status, self.unreadable, self.images = "", 0, 0
        self._config, self._image_name = config, image_name
        self._calibrated = any(config.image_frame in split_name(name) for name in config.transforms)
        self._earlier: tuple[str, Image] | None = None

    def problem(self) -> str:
        if self.streams and not self.images:
            wanted = f"image named {self._image_name}" if self._image_name else "image"
            return f"No {wanted} has arrived. These have: {', '.join(self.streams)}."
        return self.scanner_status

    def translate(self, packet: Packet, arrived_s: float) -> Arrival | None:
        """arrived_s: stands in for a timestamp that is not set."""
        label, time_s = f"{packet.kind} {packet.name}".strip(), packet.time_s or arrived_s
        if label in self.streams or len(self.streams) < _MOST_STREAMS:
            self.streams[label] = self.streams.get(label, 0) + 1
        name, metadata = packet.metadata.get("IGTL_DEVICE_NAME", packet.name), packet.metadata
        try:
            match packet.kind:
                case "TRANSFORM" | "POSITION":
                    read = contents.read_transform if packet.kind == "TRANSFORM" else contents.read_position
                    invalid = metadata.get("TransformValid", "").lower() == "false"
                    return _pose(
                        {name: read(packet.content)},
                        {name: metadata.get("TransformStatus", "INVALID" if invalid else "OK")},
                        time_s,
                    )
                case "TDATA":
                    tools = contents.read_tools(packet.content)
                    return _pose(tools, {tool: metadata.get(f"{tool}Status", "OK") for tool in tools}, time_s)
                case "IMAGE":
                    earlier = self._earlier[1] if self._earlier and self._earlier[0] == name else None
                    self._earlier = name, contents.read_image(packet.content, earlier)
                    return self._image(name, self._earlier[1], metadata, time_s)
                case "TRACKEDFRAME":
                    image, fields, problem = contents.read_tracked_frame(packet.content)
                    return (
                        Drop("malformed", f"{label}: {problem}")
                        if problem
                        else self._image(name, image, fields, time_s)
                    )
                case "STATUS":
                    self.scanner_status = contents.read_status(packet.content)
        except contents.MALFORMED:
            self.unreadable += 1
            if packet.kind in ("IMAGE", "TRACKEDFRAME") and self._image_name in (None, name):
                return Drop("malformed", f"The contents of {label} do not match its own sizes.")
        return None

    def _image(self, name: str, image: Image, fields: dict[str, str], time_s: float) -> Arrival | None:
        sizes = image.voxels.shape[2::-1]
        if min(sizes) > 1:
            self.images += 1
            return Volume(image.voxels[..., 0], image.matrix)
        self._image_name = name if self._image_name is None else self._image_name
        if name != self._image_name:
            return None
        self.images += 1
        flat = 2 - sizes[::-1].index(1) if 1 in sizes else 2  # pyigtl sends a plain 2-D array as 1 x W x H.
        pixels = image.voxels.reshape(*np.delete(sizes, flat)[::-1], image.voxels.shape[3])
        try:
            check_layout(pixels.shape, pixels.dtype.name)
        except SonostreamError as error:
            return Drop("malformed", str(error))
        carried = pose_from_fields(fields)
        pose = _pose(dict(carried.transforms), dict(carried.statuses), time_s)
        transforms, statuses = dict(pose.transforms), dict(pose.statuses)
        matrix = image.matrix[:, [*np.delete([0, 1, 2], flat), flat, 3]]
        if target := self._embedded_target(name, matrix):
            own = f"{self._config.image_frame}To{target}"
            transforms, statuses[own] = (
                transforms | {own: matrix},
                _embedded_status(fields, name.partition("_")[2] or target),
            )
        valid = fields.get("ImageStatus", "OK").upper() == "OK"
        return Frame(pixels[..., 0] if pixels.shape[2] == 1 else pixels, transforms, time_s, statuses, valid)

    def _embedded_target(self, name: str, matrix: Matrix) -> str | None:
        """The frame that the image's own matrix leads to, or None if it is no pose. PLUS names images From_To."""
        start, _, end = name.partition("_")
        if end == start or np.array_equal(matrix[:3, :2], np.eye(3, 2)):
            return None
        if end.startswith(_ON_THE_PROBE) or (end and self._calibrated):
            return end
        return None if self._calibrated else self._config.reference_frame


def _pose(transforms: dict[str, Matrix], statuses: dict[str, str], time_s: float) -> Pose:
    """Without names that the wire could not carry, and which no chain could use."""
    kept = [name for name in transforms if name.isidentifier() and len(name) <= 64][: _MOST_STREAMS - 1]
    words = {name: "".join(filter(str.isidentifier, statuses[name].upper()))[:32] or "UNKNOWN" for name in kept}
    return Pose({name: transforms[name] for name in kept}, time_s, words)


def _embedded_status(fields: dict[str, str], target: str) -> str:
    """PlusServer sends an image even when a link in its pose is invalid, and only these fields tell."""
    for field, status in fields.items():
        name = field.removesuffix("TransformStatus")
        if name != field and name.startswith((*_ON_THE_PROBE, "Image", f"{target}To")) and status.upper() != "OK":
            return "".join(c for c in f"{status} on {name}" if c.isalnum() or c in " _")[:64]
    return "OK"
