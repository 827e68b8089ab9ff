"""What a recording holds: everything that happened in a case, in order. docs/formats.md specifies it."""

from typing import Any

import msgpack
import msgspec
import numpy as np
import zstandard
from zlib_ng.zlib_ng import crc32

from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Action, Command, Configure, Drop, Event, Frame, Scan
from sonostream.engine.fetal.findings import Findings
from sonostream.engine.navigation.figures import LandmarkCheck, Markups
from sonostream.engine.registration.plan import CtPlan
from sonostream.engine.registration.result import Registration
from sonostream.engine.volume.dense import Volume
from sonostream.stream import protocol, results
from sonostream.stream.parts import Part, array_from, matrices
from sonostream.stream.status import Origin

FORMAT = "2"
TOPIC = "events"
# A record is a small msgpack map, so its first key starts at its second byte. After damage, this finds the next one.
CHECKSUM_KEY = b"\xa5crc32\xc4\x04"
FORMAT_1_KEY = b"\xa5probe"
_CHECKED_FROM = 1 + len(CHECKSUM_KEY) + 4


class About(msgspec.Struct, frozen=True):
    """Which case a recording is of, and the bone model that it was made with."""

    format: str = "1"
    name: str = ""
    id: str = ""
    model: str = "default"
    model_digest: str = ""
    deliberate: str = ""  # In format 1, "yes" if someone asked for the case.


class CtLoaded(msgspec.Struct, frozen=True):
    """A CT for one bone. Its data is the surface.

    probe: the one that was asked for, if any.
    surface: an id that changes with the CT.
    """

    start: protocol.Numbers | None = None
    probe: str | None = None
    bone: str = ""
    surface: str = "first"
    plan: CtPlan = CtPlan()


class CtImageLoaded(msgspec.Struct, frozen=True):
    """The picture of the CT whose id is `surface`. Its data is the voxels. id: changes with the picture."""

    surface: str
    id: str
    image: protocol.CtImage


class Registered(msgspec.Struct, frozen=True):
    """The outcome of registering a CT to one version of a probe's volume.

    epoch: the pipeline's.
    bones: where each bone has its own pose, the result of each.
    at_s: the server's clock.
    """

    bone: str
    surface: str
    probe: str
    epoch: int
    version: int
    result: Registration | None
    problem: str = ""
    bones: dict[str, Registration] = {}
    at_s: float = 0.0


class TrustWithdrawn(msgspec.Struct, frozen=True):
    """A doubt that holds for every registration to this volume, until it is reset. frame: the first after a bump."""

    probe: str
    epoch: int
    doubt: str
    frame: int | None = None


class ScanStored(msgspec.Struct, frozen=True):
    """A 3-D scan, with the poses at its time. Its data is the voxels.

    carried: the names of the transforms that came with it, as opposed to those paired by time.
    placed: for a tracked scan with a valid pose, its `voxel_to_reference` by that pose.
    """

    number: int
    shape: tuple[int, int, int]
    dtype: protocol.VoxelType
    voxel_to_reference: protocol.Numbers
    time_s: float = 0.0
    transforms: dict[str, list[float]] = {}
    statuses: dict[str, str] = {}
    image_valid: bool = True
    carried: list[str] = []
    placed: protocol.Numbers | None = None

    def as_it_came(self, voxels: Part) -> Scan:
        """The event that it was made from."""
        volume = Volume(array_from(voxels, self.shape, self.dtype), np.reshape(self.voxel_to_reference, (4, 4)))
        transforms = matrices({name: self.transforms[name] for name in self.carried})
        statuses = {name: self.statuses[name] for name in self.carried if name in self.statuses}
        return Scan(volume, transforms, self.time_s, statuses, self.image_valid)


class QueryAnswered(msgspec.Struct, frozen=True):
    """The findings in a 3-D scan. Its data is their pictures, one after another."""

    volume: int
    result: Findings


class Record(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One thing that happened. A frame that was skipped for overload has both `frame` and `drop`.

    number: counts from 1. at_s: the server's clock.
    settled: every message of `sender` up to this number is in the recording.
    owner: who made the probe, or whose sender this is.
    config: with `source` it makes the probe. Without, it is a new calibration, and the volume starts again.
    doubt: with `source`, why no registration to the probe may be trusted.
    tool_config: a new configuration that places the frames as before, so that the volume stays.
    reminder: the probe's configuration again, now and then, in case the start of the file is lost.
    keep_from: with a reset, the number of the first frame whose bone points are kept. kept_frames: their count.
    lock: whether the registrations are now locked.
    frames_file: the data is the content of this file of the probe's kept frames, at the state that follows.
    state: the data is a packed `CaseState`.
    pages: the data is a packed `PageBatch`, of this many pages of the probe's volume at that state.
    """

    number: int = 0
    at_s: float = 0.0
    probe: str = ""
    sender: str = ""
    seq: int = 0
    settled: int = 0
    owner: str = ""
    about: About | None = None
    source: Origin | None = None
    config: Config | None = None
    doubt: str = ""
    tool_config: Config | None = None
    reminder: Config | None = None
    action: Action | None = None
    keep_from: int | None = None
    kept_frames: int = 0
    frame: protocol.FrameHeader | None = None
    pose: protocol.PoseHeader | None = None
    drop: tuple[str, str] | None = None
    scan: ScanStored | None = None
    ct: CtLoaded | None = None
    ct_image: CtImageLoaded | None = None
    markups: Markups | None = None
    check: LandmarkCheck | None = None
    registration: Registered | None = None
    withdrawal: TrustWithdrawn | None = None
    lock: bool | None = None
    findings: QueryAnswered | None = None
    state: bool = False
    pages: int = 0
    frames_file: str = ""
    zstd: bool = False
    data: bytes = b""

    @property
    def is_vital(self) -> bool:
        """Whether later records would mean something else without it. Such a record is written twice."""
        settings = (self.about, self.config, self.tool_config, self.markups, self.state)
        return any(settings) or bool(self.action or self.withdrawal or self.check) or self.lock is not None

    def content(self) -> bytes:
        """The data, uncompressed."""
        if not self.zstd:
            return self.data
        try:
            if not 0 <= zstandard.frame_content_size(self.data) <= protocol.MAX_PART_BYTES:
                raise zstandard.ZstdError("Its size is not believable.")
            return zstandard.decompress(self.data)
        except zstandard.ZstdError as error:
            raise SonostreamError(f"Record {self.number} cannot be uncompressed. {error}") from error

    def image(self) -> Frame | None:
        """The frame that it holds, even if that was skipped."""
        if self.frame is None:
            return None
        return results.frame_from_wire(self.frame, self.content())

    def event(self) -> Event | None:
        """What the probe's pipeline took, if it took anything."""
        if self.drop:
            return Drop(*self.drop)
        if self.pose:
            return results.pose_from_wire(self.pose)
        if self.config:
            return Configure(self.config, same_feed=self.source is None)
        if self.action:
            return Command(self.action, self.kept_frames)
        if self.scan and self.probe:
            return self.scan.as_it_came(self.content())
        return self.image()


def pack(record: Record, data: Part) -> list[Part]:
    """The pieces that make up a record's bytes, with its checksum. The data is not copied."""
    fields = {"crc32": bytes(4), **msgspec.to_builtins(record), "data": b""}
    packed = msgpack.packb(fields)
    empty_bytes = msgpack.packb(b"")
    body = packed[_CHECKED_FROM : -len(empty_bytes)] + b"\xc6" + len(data).to_bytes(4, "big")
    checksum = crc32(data, crc32(body))
    return [packed[:1], CHECKSUM_KEY, checksum.to_bytes(4, "big"), body, data]


def unpack(content: Part) -> Record:
    """The record in these bytes. Raises ValueError if they are damaged."""
    content = memoryview(content)
    if content[1 : 1 + len(CHECKSUM_KEY)] == CHECKSUM_KEY:
        if content[_CHECKED_FROM - 4 : _CHECKED_FROM] != crc32(content[_CHECKED_FROM:]).to_bytes(4, "big"):
            raise ValueError("The checksum is wrong.")
    elif content[1 : 1 + len(FORMAT_1_KEY)] != FORMAT_1_KEY:
        raise ValueError("This is not a record.")
    try:
        fields: Any = msgpack.unpackb(content)
        record = msgspec.convert(fields, Record)
        if not record.zstd:
            record.image()
    except (TypeError, OverflowError, msgpack.UnpackException, msgspec.ValidationError, SonostreamError) as error:
        raise ValueError(str(error)) from error
    return record
