"""The protocol's limits, and the types that its messages share."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from sonostream.engine.config import MAX_TRANSFORMS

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
