"""What a sender sends."""

# ruff: noqa: RUF012  (msgspec copies each default, but ruff cannot see that these are its structs.)

from typing import Annotated, Any, Literal

from msgspec import Meta

from sonostream.stream.protocol.common import (
    Count,
    Message,
    Name,
    Numbers,
    Seq,
    Statuses,
    Transforms,
    VoxelType,
)
from sonostream.stream.status import Origin


class Hello(Message, frozen=True, tag="hello"):
    """A sender's introduction.

    keeps: it keeps each message until a `Released` lets it go.
    doubt: why no registration to its frames may be trusted, if it knows of a reason.
    """

    sender: Name
    probe: Name
    source: Origin
    next_seq: Seq = 1
    config: dict[str, Any] | None = None
    keeps: bool = False
    token: str = ""
    doubt: Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]{0,500}\Z")] = ""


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
    """Transforms that are sent separately from the images."""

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
