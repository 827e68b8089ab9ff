"""What a recording holds: one MCAP channel of msgpack maps, in the order that the pipeline took them."""

import msgpack
import msgspec

from sonostream.engine.config import Config
from sonostream.engine.events import Action, Command, Configure, Drop, Event, Frame, Pose
from sonostream.stream import protocol

FORMAT = "1"
TOPIC = "events"


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """One of `config`, `action`, `frame`, `pose`, `drop` or `ct` says what happened.

    A frame that was skipped for overload has both `frame` and `drop`.
    settled: every message of `sender` up to this number is in the recording.
    """

    probe: str
    sender: str = ""
    seq: int = 0
    settled: int = 0
    source: protocol.Source | None = None
    config: Config | None = None
    action: Action | None = None
    frame: protocol.FrameHeader | None = None
    pose: protocol.PoseHeader | None = None
    drop: tuple[str, str] | None = None
    ct: protocol.LoadCt | None = None
    data: bytes = b""

    def image(self) -> Frame | None:
        if (header := self.frame) is None:
            return None
        pixels = protocol.array_from(self.data, header.shape, header.dtype)
        return Frame(pixels, protocol.matrices(header.transforms), header.time_s, header.statuses, header.image_valid)

    def event(self) -> Event | None:
        if self.drop:
            return Drop(*self.drop)
        if self.pose:
            return Pose(protocol.matrices(self.pose.transforms), self.pose.time_s, self.pose.statuses)
        if self.config:
            return Configure(self.config)
        return Command(self.action) if self.action else self.image()


def pack(record: Record, data: protocol.Part) -> bytes:
    return bytes(msgpack.packb(msgspec.to_builtins(record) | {"data": data}))


def unpack(content: bytes) -> Record:
    return msgspec.convert(msgpack.unpackb(content), Record)
