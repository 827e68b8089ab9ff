"""The wire format, without sockets: parts in, frozen messages out. docs/protocol.md specifies it."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgpack
import msgspec
import numpy as np
from msgspec import Meta

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import MAX_TRANSFORMS
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Action
from sonostream.engine.fetal.findings import Findings
from sonostream.engine.registration.result import Registration
from sonostream.engine.volume.dense import Channel

VERSION = 1
DEFAULT_PORT = 18950
MAX_HEADER_BYTES = 64 << 10
MAX_PART_BYTES = 256 << 20  # Above any frame that is refused by name, since ZeroMQ itself gives no reply.

Part = bytes | memoryview
Source = Literal["live", "replay"]
Name = Annotated[str, Meta(pattern=r"^[^/\x00-\x1f\x7f]{1,64}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Seq = Annotated[int, Meta(ge=1, le=2**62)]
Numbers = Annotated[list[float], Meta(min_length=16, max_length=16)]
Transforms = Annotated[dict[Name, Numbers], Meta(max_length=MAX_TRANSFORMS)]


class ProtocolError(SonostreamError):
    """The peer's message is at fault. `fields` is as much of its header as could be read."""

    def __init__(self, message: str, fields: dict[Any, Any] | None = None) -> None:
        super().__init__(message)
        self.fields = fields or {}


class Message(msgspec.Struct, frozen=True, tag_field="type"):
    pass


class Hello(Message, frozen=True, tag="hello"):
    sender: Name
    probe: Name
    source: Source
    next_seq: Seq = 1
    config: dict[str, Any] | None = None


class Numbered(Message, frozen=True):
    sender: Name
    seq: Seq


class FrameHeader(Numbered, frozen=True, tag="frame"):
    shape: Annotated[tuple[Count, ...], Meta(max_length=4)]
    dtype: Name = "uint8"
    time_s: float = 0.0
    transforms: Transforms = {}
    statuses: dict[Name, Name] = {}
    image_valid: bool = True


class PoseHeader(Numbered, frozen=True, tag="pose"):
    time_s: float
    transforms: Transforms
    statuses: dict[Name, Name] = {}


class Dropped(Numbered, frozen=True, tag="drop"):
    """Stands in for a frame that the sender had to discard."""

    reason: Literal["overload", "malformed", "earlier_case", "paused", "error"] = "overload"
    message: str = "The sender discarded a frame because the server did not keep up."


class Bye(Message, frozen=True, tag="bye"):
    sender: Name


class Request(Message, frozen=True, kw_only=True):
    id: Count = 0
    probe: Name | None = None


class Greet(Request, frozen=True, tag="greet"):
    pass


class GetStatus(Request, frozen=True, tag="get_status"):
    pass


class GetLatest(Request, frozen=True, tag="get_latest"):
    cue: Name | None = None


class Do(Request, frozen=True, tag="command"):
    action: Action
    save: bool = True


class NewCase(Request, frozen=True, tag="new_case"):
    name: Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]{1,100}\Z")] | None = None


class SetRecording(Request, frozen=True, tag="set_recording"):
    on: bool


class GetBricks(Request, frozen=True, tag="get_bricks"):
    channel: Channel = "bone"
    epoch: str = ""
    since: Count = 0
    start: Count = 0
    floor: float = 0.0
    through_mm: tuple[float, float, float] | None = None


class LoadCt(Request, frozen=True, tag="load_ct"):
    """Its part is the CT's surface, (n, 6) float32: points and normals."""

    start: Numbers | None = None


class GetCt(Request, frozen=True, tag="get_ct"):
    pass


class PostRegistration(Request, frozen=True, tag="post_registration"):
    """From the server's own worker, which alone knows the token."""

    token: str
    epoch: str
    version: int
    result: Registration | None
    problem: str


class PutVolume(Request, frozen=True, tag="put_volume"):
    shape: tuple[Count, Count, Count]
    dtype: Literal["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]
    voxel_to_reference: Numbers


class Detect(Request, frozen=True, tag="detect"):
    keywords: Annotated[list[Name], Meta(max_length=32)] = []
    weeks: Annotated[float, Meta(ge=8, le=44)] | None = None
    volume: Count | None = None


class GetVolume(Request, frozen=True, tag="get_volume"):
    volume: Count


class GetJob(Request, frozen=True, tag="get_job"):
    token: str


class PostFindings(Request, frozen=True, tag="post_findings"):
    token: str
    result: Findings | None
    problem: str


class Reply(Message, frozen=True, kw_only=True):
    id: int = 0


class Welcome(Reply, frozen=True, tag="welcome"):
    server: str
    publish_port: int
    credit: int
    received_seq: int = 0
    compounded: int = 0
    case: str = ""


class Received(Reply, frozen=True, tag="received"):
    seq: int


class Fate(Reply, frozen=True, tag="fate"):
    seq: int
    fate: str
    message: str = ""


class Failure(Reply, frozen=True, tag="error"):
    code: Literal["malformed", "refused", "reopen"]
    message: str


class Done(Reply, frozen=True, tag="done"):
    probe: str = ""
    saved: list[str] = []


class Counts(msgspec.Struct, frozen=True):
    """`received` is the sum of the others."""

    received: int
    compounded: int
    waiting: int
    skipped: dict[str, int]


class Details(msgspec.Struct, frozen=True):
    source: Source
    paused: bool
    idle_s: float
    volume_bytes: int
    problems: dict[str, str]
    warning: str = ""
    latency_ms: float = 0.0
    tools: dict[str, str] = {}
    stylus_mm: list[float] | None = None


class LiveRegistration(msgspec.Struct, frozen=True):
    """result: None until there is one, and `problem` says why. current: it takes in every frame so far."""

    probe: str | None
    result: Registration | None
    problem: str
    current: bool
    ct: str = ""


class CtHeader(Reply, frozen=True, tag="ct"):
    start: Numbers | None
    probe: str | None


class Stored(Reply, frozen=True, tag="stored"):
    volume: int


class HeldScan(Reply, frozen=True, tag="volume"):
    volume: PutVolume


class Job(Reply, frozen=True, tag="job"):
    volume: PutVolume
    query: Detect


class FindingsHeader(Reply, frozen=True, tag="findings"):
    volume: int
    result: Findings


class HeldVolume(msgspec.Struct, frozen=True):
    number: int
    shape: tuple[int, int, int]


class CaseState(msgspec.Struct, frozen=True):
    """problem: why recording stopped, if it failed."""

    name: str
    id: str
    recording: bool
    file: str
    recorded_bytes: int
    problem: str


class Scanner(msgspec.Struct, frozen=True):
    """An OpenIGTLink connection. streams: how many messages of each type and name have come."""

    address: str
    probe: str
    connected: bool
    problem: str
    damaged_messages: int
    streams: dict[str, int]


class Status(Reply, frozen=True, tag="status"):
    probes: dict[str, Counts]
    details: dict[str, Details]
    rejected_messages: int
    case: CaseState
    registration: LiveRegistration | None = None
    volumes: list[HeldVolume] = []
    scanners: list[Scanner] = []


class BricksHeader(Reply, frozen=True, tag="bricks"):
    probe: str
    epoch: str
    version: int
    spacing_mm: float
    count: int
    filled: int
    next_start: int | None


class ResultHeader(Reply, frozen=True, tag="result"):
    probe: str
    sender: str
    seq: int
    time_s: float
    fate: str
    message: str
    frame_shape: tuple[int, int]
    pixel_mm: tuple[float, float]
    map_shape: tuple[int, int]
    map_origin_px: tuple[float, float]
    map_step_px: tuple[int, int]
    image_to_reference: Numbers | None
    outline_px: list[tuple[float, float]] = []
    cues: list[str] = []


FetalRequest = PutVolume | GetVolume | Detect | GetJob | PostFindings
ToServer = (
    Hello
    | FrameHeader
    | PoseHeader
    | Dropped
    | Bye
    | Greet
    | GetStatus
    | GetLatest
    | Do
    | NewCase
    | SetRecording
    | GetBricks
    | LoadCt
    | GetCt
    | PostRegistration
    | FetalRequest
)
ToClient = (
    Welcome
    | Received
    | Fate
    | Failure
    | Done
    | Status
    | BricksHeader
    | ResultHeader
    | CtHeader
    | Stored
    | HeldScan
    | Job
    | FindingsHeader
)

_Message = TypeVar("_Message", bound=Message)


def _by_tag(union: Any) -> dict[str, Any]:
    return {kind.__struct_config__.tag: kind for kind in get_args(union)}


_TO_SERVER, _TO_CLIENT = _by_tag(ToServer), _by_tag(ToClient)


def encode(message: Message, *arrays: Array) -> list[Part]:
    """Arrays are copied, since scanners reuse their buffers."""
    header = msgpack.packb({"v": VERSION, **msgspec.to_builtins(message)})
    return [header, *(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes() for array in arrays)]


def decode_request(parts: Sequence[Part]) -> ToServer:
    return _decode(parts, _TO_SERVER)


def decode_reply(parts: Sequence[Part]) -> ToClient:
    return _decode(parts, _TO_CLIENT)


def _decode(parts: Sequence[Part], kinds: Mapping[str, type[_Message]]) -> _Message:
    if not parts or len(parts[0]) > MAX_HEADER_BYTES:
        raise ProtocolError(f"A message starts with a msgpack header of at most {MAX_HEADER_BYTES:,} bytes.")
    try:
        fields = msgpack.unpackb(parts[0])
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise ProtocolError("The header is not valid msgpack.") from error
    if not isinstance(fields, dict):
        raise ProtocolError("The header is not a msgpack map.")
    if fields.get("v") != VERSION:
        raise ProtocolError(f"The protocol version `v` is {fields.get('v')!r:.40}; this side speaks {VERSION}.")
    tag = fields.get("type")
    if not isinstance(tag, str) or tag not in kinds:
        raise ProtocolError(f"The message type is {tag!r:.40}, not one of {', '.join(kinds)}.", fields)
    try:
        return msgspec.convert(fields, kinds[tag])
    except msgspec.ValidationError as error:
        raise ProtocolError(f"A {tag} header is wrong: {error}.", fields) from error


def array_from(part: Part, shape: tuple[int, ...], dtype: str) -> Array:
    """A view of the part, not a copy."""
    element = np.dtype(dtype).newbyteorder("<")
    needed = math.prod(shape) * element.itemsize
    if len(part) != needed:
        raise ProtocolError(
            f"The array has {len(part):,} bytes; {' x '.join(map(str, shape))} {dtype} needs {needed:,}."
        )
    return np.frombuffer(part, element).reshape(shape)


def flattened(transforms: Mapping[str, Matrix]) -> dict[str, list[float]]:
    for name, matrix in transforms.items():
        if np.shape(matrix) != (4, 4):
            raise SonostreamError(f"{name} has shape {np.shape(matrix)}, not (4, 4).")
    return {name: np.asarray(matrix, np.float64).ravel().tolist() for name, matrix in transforms.items()}


def matrices(transforms: Mapping[str, list[float]]) -> dict[str, Matrix]:
    return {name: np.array(numbers).reshape(4, 4) for name, numbers in transforms.items()}
