"""What navigation is given and what it reports. These are also its JSON output, and its form on the wire and the disk.

Points of the CT are RAS millimetres. A bone's name is its key among the registrations, which is "" for a CT that is
registered as one piece.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from sonostream.engine.arrays import Array

TOLERANCE_MM = 1.5

Point = tuple[float, float, float]
Label = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]{1,100}\Z")]


def as_point(vector: Array) -> Point:
    """A (3,) array as plain numbers."""
    x, y, z = vector.tolist()
    return x, y, z


class Screw(msgspec.Struct, frozen=True):
    """A planned straight path in the CT, for a screw or a needle.

    bone: the one that it moves with. The server finds it, and gives None if the path is near no bone of the CT.
    """

    name: Label
    entry_mm: Point
    target_mm: Point
    bone: str | None = None


class Landmark(msgspec.Struct, frozen=True):
    """A point of the CT that can be touched on the patient. bone: as a screw's."""

    name: Label
    position_mm: Point
    bone: str | None = None


class Anchor(msgspec.Struct, frozen=True):
    """Some of the bone's surface round an entry or a landmark. It tells the CT that was marked from any other."""

    point_mm: Point
    surface_mm: list[Point]


class Markups(msgspec.Struct, frozen=True):
    """A case's plan and landmarks, whole. chosen_screw: with None, each tool is guided to the nearest."""

    screws: list[Screw] = []
    chosen_screw: str | None = None
    landmarks: list[Landmark] = []
    tolerance_mm: float = TOLERANCE_MM
    screw_anchors: list[Anchor] = []
    landmark_anchors: list[Anchor] = []


class LandmarkCheck(msgspec.Struct, frozen=True):
    """One touch of a landmark, and how far from it the tip was shown.

    number: counts from 1 in each case.
    passed: the error is within the tolerance, and `trusted` is true.
    offset_mm: from the landmark to the tip, along the CT's axes.
    tip_mm: in the reference frame.
    spread_mm: how far the tip strayed while it was held.
    trusted: whether the registration was, leaving the landmarks aside.
    answers: the numbers of the failed checks that this one shows to be put right.
    setup: an id of the calibrations and the sweep that were in use.
    at_s: the server's clock.
    note: what else the user should know of it.
    """

    number: int
    landmark: Landmark
    probe: str
    tool: str
    passed: bool
    error_mm: float
    tolerance_mm: float
    offset_mm: Point
    tip_mm: Point
    spread_mm: float
    trusted: bool = True
    answers: list[int] = []
    setup: str = ""
    at_s: float = 0.0
    note: str = ""

    @property
    def is_off(self) -> bool:
        """Whether the error is over the tolerance."""
        return self.error_mm > self.tolerance_mm


class Guidance(msgspec.Struct, frozen=True):
    """How a tool lies against a screw's planned path. The tool's axis is the line along its shaft.

    entry_error_mm, target_error_mm: how far the axis passes from the entry and from the target.
    entry_offset_mm, target_offset_mm: from each of the two to the nearest point of the axis, along the CT's axes.
    angle_deg: between the shaft and the path, from 0 to 180.
    depth_to_go_mm: from the tip to the target, along the path. It is negative beyond the target.
    tip_to_target_mm: the straight distance.
    """

    screw: str
    entry_error_mm: float
    angle_deg: float
    depth_to_go_mm: float
    target_error_mm: float
    tip_to_target_mm: float
    entry_offset_mm: Point
    target_offset_mm: Point


class ToolInCt(msgspec.Struct, frozen=True):
    """A tool in the CT, by the pose of one bone: the guided screw's, or else the nearest."""

    bone: str
    tip_mm: Point
    direction: Point


class Tool(msgspec.Struct, frozen=True):
    """One tracked tool at one moment. Whatever cannot be vouched for is None, and `problem` says why.

    tip_mm: in the reference frame.
    direction: the unit vector down the shaft, towards the tip and beyond.
    distance_mm: from the tip to the nearest bone, negative inside it. Without a CT it is to the scanned surface,
        and negative behind that. None beyond 100 mm.
    bone: the nearest bone of the CT.
    """

    tip_mm: Point | None = None
    direction: Point | None = None
    distance_mm: float | None = None
    bone: str | None = None
    in_ct: ToolInCt | None = None
    guidance: Guidance | None = None
    problem: str = ""
