"""The wire format, without sockets: parts in, frozen messages out. docs/protocol.md specifies it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgpack
import msgspec
from msgspec import Meta

from sonostream.engine.arrays import Array
from sonostream.engine.config import MAX_TRANSFORMS, Config
from sonostream.engine.events import Action
from sonostream.engine.fetal.findings import Findings
from sonostream.engine.navigation.figures import TOLERANCE_MM, Label, Landmark, LandmarkCheck, Screw, Tool
from sonostream.engine.registration.plan import CtPlan
from sonostream.engine.volume.dense import Channel
from sonostream.stream.parts import Part as Part
from sonostream.stream.parts import ProtocolError as ProtocolError
from sonostream.stream.parts import array_bytes as array_bytes
from sonostream.stream.status import (
    CaseStatus,
    Counts,
    Details,
    HeldVolume,
    LiveRegistration,
    NavigationStatus,
    Origin,
    Scanner,
    ServiceStatus,
)

VERSION = 1
DEFAULT_PORT = 18950
MAX_MARKUPS = 64
MAX_HEADER_BYTES = 64 << 10
MAX_PART_BYTES = 256 << 20  # Above any frame that is refused by name, since ZeroMQ itself gives no reply.

Name = Annotated[str, Meta(pattern=r"^[^/\x00-\x1f\x7f]{1,64}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Seq = Annotated[int, Meta(ge=1, le=2**62)]
Finite = Annotated[float, Meta(ge=-1e9, le=1e9)]
Numbers = Annotated[list[float], Meta(min_length=16, max_length=16)]
Transforms = Annotated[dict[Name, Numbers], Meta(max_length=MAX_TRANSFORMS)]
Statuses = dict[Name, Annotated[str, Meta(max_length=64)]]
VoxelType = Literal["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]


class CtImage(msgspec.Struct, frozen=True):
    """How a CT's picture lies. Its voxels are uint8, and its x, y and z run to the patient's R, A and S.

    shape: z, y, x.
    origin_mm: the centre of the first voxel.
    window_hu: the values that 0 and 255 stand for.
    """

    shape: tuple[Count, Count, Count]
    origin_mm: tuple[Finite, Finite, Finite]
    spacing_mm: tuple[Finite, Finite, Finite]
    window_hu: tuple[Finite, Finite]


class Message(msgspec.Struct, frozen=True, tag_field="type"):
    """A message's header."""


# What a sender sends.


class Hello(Message, frozen=True, tag="hello"):
    """A sender's introduction. keeps: it keeps each message until a `Released` lets it go."""

    sender: Name
    probe: Name
    source: Origin
    next_seq: Seq = 1
    config: dict[str, Any] | None = None
    keeps: bool = False
    token: str = ""


class Numbered(Message, frozen=True):
    """A message that has a place in its probe's stream, and gets a fate."""

    sender: Name
    seq: Seq


class FrameHeader(Numbered, frozen=True, tag="frame"):
    """A B-mode frame. Its part is the pixels. has_map: a second part holds the sender's own bone map."""

    shape: Annotated[tuple[Count, ...], Meta(max_length=4)]
    dtype: Name = "uint8"
    time_s: float = 0.0
    transforms: Transforms = {}
    statuses: Statuses = {}
    image_valid: bool = True
    has_map: bool = False


class ScanHeader(Numbered, frozen=True, tag="scan"):
    """A 3-D scan. Its part is the voxels."""

    shape: tuple[Count, Count, Count]
    dtype: VoxelType
    voxel_to_reference: Numbers
    time_s: float = 0.0
    transforms: Transforms = {}
    statuses: Statuses = {}
    image_valid: bool = True


class PoseHeader(Numbered, frozen=True, tag="pose"):
    """Transforms that come apart from the images."""

    time_s: float
    transforms: Transforms
    statuses: Statuses = {}


class Dropped(Numbered, frozen=True, tag="drop"):
    """A stand-in for a frame that the sender had to discard."""

    reason: Literal["overload", "malformed", "earlier_case", "paused", "error"] = "overload"
    message: str = "The sender discarded a frame because the server did not keep up."


class Sync(Message, frozen=True, tag="sync"):
    """A sender's wish that the case be saved now, so that its messages are released."""

    sender: Name


class Bye(Message, frozen=True, tag="bye"):
    """A sender's farewell."""

    sender: Name


# Requests.


class Request(Message, frozen=True, kw_only=True):
    """A message that gets one reply.

    token: the proof that it comes from the server's own account.
    case: the id of the case that it is meant for. It is refused in any other.
    """

    id: Count = 0
    probe: Name | None = None
    token: str = ""
    case: str | None = None


class Greet(Request, frozen=True, tag="greet"):
    """A request for a `Welcome`."""


class GetStatus(Request, frozen=True, tag="get_status"):
    """A request for a `Status`."""


class GetLatest(Request, frozen=True, tag="get_latest"):
    """A request for the last mapped frame. cue: give this cue's map in place of the bone map."""

    cue: Name | None = None


class GetBricks(Request, frozen=True, tag="get_bricks"):
    """A request for one page of the bricks that changed after version `since` of `epoch`."""

    channel: Channel = "bone"
    epoch: str = ""
    since: Count = 0
    start: Count = 0
    floor: float = 0.0
    through_mm: tuple[float, float, float] | None = None


class GetCt(Request, frozen=True, tag="get_ct"):
    """A request for a bone's CT surface, by default the one loaded last."""

    bone: str | None = None


class GetSurfaces(Request, frozen=True, tag="get_surfaces"):
    """A request for the bone points of each frame from number `since` on, or of all if `epoch` is not the volume's."""

    epoch: str = ""
    since: Count = 0


class GetVolume(Request, frozen=True, tag="get_volume"):
    """A request for a 3-D scan, by its number."""

    volume: Count


class GetFindings(Request, frozen=True, tag="get_findings"):
    """A request for the case's latest fetal findings."""


class GetCtImage(Request, frozen=True, tag="get_ct_image"):
    """A request for the voxels of a bone's CT, by default the one loaded last."""

    bone: str | None = None


class GetNavigation(Request, frozen=True, tag="get_navigation"):
    """A request for a probe's tools as they are now."""


class GetConfig(Request, frozen=True, tag="get_config"):
    """A request for the configuration that a probe has now."""


class Change(Request, frozen=True):
    """A request that changes the case."""


class GiveCommand(Change, frozen=True, tag="command"):
    """An order to one probe.

    save: whether a replay's volume is saved before a reset. A live one always is.
    since_bump: a reset keeps, for registration, the frames since the reference marker was bumped.
    """

    action: Action
    save: bool = True
    since_bump: bool = False


class NewCase(Change, frozen=True, tag="new_case"):
    """An order to save and end the case, and begin the next."""

    name: Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]{1,100}\Z")] | None = None


class SetRecording(Change, frozen=True, tag="set_recording"):
    """An order to start or stop recording the raw frames."""

    on: bool


class LoadCt(Change, frozen=True, tag="load_ct"):
    """A CT to register to. Its part is the surface. start: a rough `ct_to_reference`."""

    start: Numbers | None = None
    bone: Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]{0,64}\Z")] = ""
    plan: CtPlan = CtPlan()


class LoadCtImage(Change, frozen=True, tag="load_ct_image"):
    """The picture of a bone's CT, by default the one loaded last. Its part is the voxels."""

    image: CtImage
    bone: str | None = None


class LoadPlan(Change, frozen=True, tag="load_plan"):
    """The screws to guide, in place of any earlier ones."""

    screws: Annotated[list[Screw], Meta(max_length=MAX_MARKUPS)]


class ChooseScrew(Change, frozen=True, tag="choose_screw"):
    """The screw to guide. With None, each tool is guided to the nearest."""

    screw: Label | None = None


class LoadLandmarks(Change, frozen=True, tag="load_landmarks"):
    """The landmarks to check, in place of any earlier ones. tolerance_mm: the largest error that passes."""

    landmarks: Annotated[list[Landmark], Meta(max_length=MAX_MARKUPS)]
    tolerance_mm: Annotated[float, Meta(ge=0.5, le=5)] = TOLERANCE_MM


class CheckLandmark(Change, frozen=True, tag="check_landmark"):
    """The word that a tool's tip rests on this landmark now. Either may be left out where there is only one."""

    landmark: Label | None = None
    tool: Name | None = None


class Calibrate(Change, frozen=True, tag="calibrate"):
    """A probe's new configuration."""

    config: dict[str, Any]


class LockRegistration(Change, frozen=True, tag="lock_registration"):
    """An order to keep the registrations in use as they are, or to let them follow the volume again."""

    locked: bool


class PutVolume(Change, frozen=True, tag="put_volume"):
    """A 3-D scan that belongs to no probe. Its part is the voxels."""

    shape: tuple[Count, Count, Count]
    dtype: VoxelType
    voxel_to_reference: Numbers


class ChosenPlane(msgspec.Struct, frozen=True):
    """A plane in a 3-D scan. axes: row by row, the measuring direction, the other one in the plane, and the normal."""

    center_mm: tuple[Finite, Finite, Finite]
    axes: Annotated[tuple[Finite, ...], Meta(min_length=9, max_length=9)]


class Detect(Change, frozen=True, tag="detect"):
    """A fetal query on a 3-D scan, by default the latest.

    follow: start from the last answer in this case.
    plane: measure on exactly this plane, without searching.
    """

    keywords: Annotated[list[Name], Meta(max_length=32)] = []
    weeks: Annotated[float, Meta(ge=8, le=44)] | None = None
    volume: Count | None = None
    follow: bool = False
    plane: ChosenPlane | None = None


# Replies and publications.


class Reply(Message, frozen=True, kw_only=True):
    """A message from the server. id: that of the request that it answers, if any."""

    id: int = 0


class Welcome(Reply, frozen=True, tag="welcome"):
    """The answer to a `Hello` or a `Greet`.

    releases: the server will send this sender `Released`.
    case_age_s: how long the server has had this case.
    """

    server: str
    publish_port: int
    credit: int
    received_seq: int = 0
    compounded: int = 0
    case: str = ""
    releases: bool = False
    case_age_s: float = 0.0


class Received(Reply, frozen=True, tag="received"):
    """The word that a message has its place in the stream and, while recording, in the file."""

    seq: int


class Fate(Reply, frozen=True, tag="fate"):
    """What became of a message."""

    seq: int
    fate: str
    message: str = ""


class Released(Reply, frozen=True, tag="released"):
    """The word that the server will never again ask for the messages up to this one."""

    seq: int


class Failure(Reply, frozen=True, tag="error"):
    """A refusal, with its cause."""

    code: Literal["malformed", "refused", "reopen"]
    message: str


class Done(Reply, frozen=True, tag="done"):
    """The word that a change was made.

    saved: the files in which volumes were saved.
    problem: why the change is not on the disk, if it is not.
    """

    probe: str = ""
    saved: list[str] = []
    case: str = ""
    problem: str = ""


class Stored(Reply, frozen=True, tag="stored"):
    """A 3-D scan's number in the case. problem: why it is not on the disk, if it is not."""

    volume: int
    problem: str = ""


class CtHeader(Reply, frozen=True, tag="ct"):
    """A CT. Its part is the surface."""

    start: Numbers | None
    probe: str | None
    bone: str = ""
    ct: str = ""
    plan: CtPlan = CtPlan()


class CtImageHeader(Reply, frozen=True, tag="ct_image"):
    """A CT's picture. Its part is the voxels. ct: the id of the CT that it belongs to."""

    image: CtImage
    ct: str


class ConfigReply(Reply, frozen=True, tag="config"):
    """A probe's configuration."""

    probe: str
    config: Config


class Checked(Reply, frozen=True, tag="checked"):
    """A landmark's error.

    doubt: why trust is withdrawn, if this check or an earlier one has failed.
    problem: why the check is not on the disk, if it is not.
    """

    check: LandmarkCheck
    doubt: str = ""
    problem: str = ""


class Navigation(Reply, frozen=True, tag="navigation"):
    """The tools of one probe's tracker, by name. time_s: the sender's, of the newest pose."""

    probe: str
    case: str
    time_s: float
    tools: dict[str, Tool]


class RawHeader(Reply, frozen=True, tag="raw"):
    """A frame or a pose as its sender sent it. A frame's part is its pixels."""

    probe: str
    case: str
    event: FrameHeader | PoseHeader


class SurfacesHeader(Reply, frozen=True, tag="surfaces"):
    """Frames' bone points, up to `version` of the volume. Its parts are the frames' numbers and their arrays.

    held: how many frames the server keeps in all.
    """

    probe: str
    epoch: str
    version: int
    count: int
    held: int


class HeldScan(Reply, frozen=True, tag="volume"):
    """A 3-D scan, with the poses at its time. Its part is the voxels."""

    volume: PutVolume
    time_s: float = 0.0
    transforms: Transforms = {}
    statuses: dict[str, str] = {}


class FindingsHeader(Reply, frozen=True, tag="findings"):
    """The answer to a fetal query. Each finding that has a view adds its picture as a part."""

    volume: int
    result: Findings
    case: str = ""


class Status(Reply, frozen=True, tag="status"):
    """The server's state. registration: the one in `registrations` whose CT was loaded last."""

    probes: dict[str, Counts]
    details: dict[str, Details]
    rejected_messages: int
    case: CaseStatus
    registration: LiveRegistration | None = None
    volumes: list[HeldVolume] = []
    scanners: list[Scanner] = []
    registrations: dict[str, LiveRegistration] = {}
    services: dict[str, ServiceStatus] = {}
    navigation: NavigationStatus = NavigationStatus()


class BricksHeader(Reply, frozen=True, tag="bricks"):
    """One page of bricks. Its parts are their positions, and the values of the first `filled`."""

    probe: str
    epoch: str
    version: int
    spacing_mm: float
    count: int
    filled: int
    next_start: int | None
    case: str = ""


class ResultHeader(Reply, frozen=True, tag="result"):
    """One frame's result. Its parts are the map, the surface points and perhaps the frame."""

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
    case: str = ""


_FromSender = Hello | FrameHeader | ScanHeader | PoseHeader | Dropped | Sync | Bye
_Question = Greet | GetStatus | GetLatest | GetBricks | GetSurfaces | GetCt | GetVolume | GetFindings
_Order = GiveCommand | NewCase | SetRecording | LoadCt | LockRegistration | PutVolume | Detect
_NavigationQuestion = GetCtImage | GetNavigation | GetConfig
_NavigationOrder = LoadCtImage | LoadPlan | ChooseScrew | LoadLandmarks | CheckLandmark | Calibrate
ToServer = _FromSender | _Question | _Order | _NavigationQuestion | _NavigationOrder

_ToSender = Welcome | Received | Fate | Released | Failure
_Answer = Done | Stored | CtHeader | HeldScan | FindingsHeader | Status | BricksHeader | SurfacesHeader | ResultHeader
_NavigationAnswer = CtImageHeader | ConfigReply | Checked | Navigation | RawHeader
ToClient = _ToSender | _Answer | _NavigationAnswer

_Message = TypeVar("_Message", bound=Message)

_TO_SERVER = {kind.__struct_config__.tag: kind for kind in get_args(ToServer)}
_TO_CLIENT = {kind.__struct_config__.tag: kind for kind in get_args(ToClient)}


def encode(message: Message, *arrays: Array) -> list[Part]:
    """A message's parts. Arrays are copied, since scanners reuse their buffers."""
    header = msgpack.packb({"v": VERSION, **msgspec.to_builtins(message)})
    return [header, *map(array_bytes, arrays)]


def decode_request(parts: Sequence[Part]) -> ToServer:
    """The header of a message to the server."""
    if parts and len(parts[0]) > MAX_HEADER_BYTES:
        raise ProtocolError(f"A message starts with a msgpack header of at most {MAX_HEADER_BYTES:,} bytes.")
    return _decode(parts, _TO_SERVER)


def decode_reply(parts: Sequence[Part]) -> ToClient:
    """The header of a message from the server."""
    return _decode(parts, _TO_CLIENT)


def _decode(parts: Sequence[Part], kinds: Mapping[str, type[_Message]]) -> _Message:
    if not parts:
        raise ProtocolError("A message starts with a msgpack header.")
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
