"""Parts in, frozen messages out, and back."""

from collections.abc import Mapping, Sequence
from typing import TypeVar, get_args

import msgpack
import msgspec

from sonostream.engine.arrays import Array, as_builtins
from sonostream.stream.parts import Part, ProtocolError, array_bytes
from sonostream.stream.protocol.common import (
    MAX_HEADER_BYTES,
    VERSION,
    Message,
)
from sonostream.stream.protocol.replies import (
    BricksHeader,
    Checked,
    ConfigReply,
    CtHeader,
    CtImageHeader,
    Done,
    Failure,
    Fate,
    FindingsHeader,
    HeldScan,
    Navigation,
    RawHeader,
    Received,
    Released,
    ResultHeader,
    Status,
    Stored,
    SurfacesHeader,
    Welcome,
)
from sonostream.stream.protocol.requests import (
    Calibrate,
    CheckLandmark,
    ChooseScrew,
    Detect,
    GetBricks,
    GetConfig,
    GetCt,
    GetCtImage,
    GetFindings,
    GetLatest,
    GetNavigation,
    GetStatus,
    GetSurfaces,
    GetVolume,
    GiveCommand,
    Greet,
    LoadCt,
    LoadCtImage,
    LoadLandmarks,
    LoadPlan,
    LockRegistration,
    NewCase,
    PutVolume,
    SetRecording,
)
from sonostream.stream.protocol.sending import Bye, Dropped, FrameHeader, Hello, PoseHeader, ScanHeader, Sync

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
    header = msgpack.packb({"v": VERSION, **as_builtins(message)})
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
