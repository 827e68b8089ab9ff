"""The messages that each get one reply."""

# ruff: noqa: RUF012  (msgspec copies each default, but ruff cannot see that these are its structs.)

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from sonostream.engine.events import Action
from sonostream.engine.navigation.figures import TOLERANCE_MM, Label, Landmark, Screw
from sonostream.engine.registration.plan import CtPlan
from sonostream.engine.volume.dense import Channel
from sonostream.stream.protocol.common import (
    MAX_MARKUPS,
    Count,
    CtImage,
    Finite,
    Message,
    Name,
    Numbers,
    VoxelType,
)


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
