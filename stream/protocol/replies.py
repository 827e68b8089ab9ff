"""What the server answers and publishes."""

# ruff: noqa: RUF012  (msgspec copies each default, but ruff cannot see that these are its structs.)

from typing import Literal

from sonostream.engine.config import Config
from sonostream.engine.fetal.findings import Findings
from sonostream.engine.navigation.figures import LandmarkCheck, Tool
from sonostream.engine.registration.plan import CtPlan
from sonostream.stream.protocol.common import (
    CtImage,
    Message,
    Numbers,
    Transforms,
)
from sonostream.stream.protocol.requests import (
    PutVolume,
)
from sonostream.stream.protocol.sending import FrameHeader, PoseHeader
from sonostream.stream.status import (
    CaseStatus,
    Counts,
    Details,
    HeldVolume,
    LiveRegistration,
    NavigationStatus,
    Scanner,
    ServiceStatus,
)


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
