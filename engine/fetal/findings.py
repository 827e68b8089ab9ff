"""What a detection reports. It is also the JSON output, the wire's form and what a recording stores.

So these structs only gain fields, each with a default. Positions are RAS millimetres in a volume. On a picture they
are millimetres from the first pixel, with x to the right, y down and z zero.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from sonostream.engine.arrays import Array

Point = tuple[float, float, float]
Origin = Literal["automatic", "confirmed", "corrected"]
Presence = Literal["seen", "expected"]
Side = Literal["left", "right", "near", "far"]
"""In a volume, the left or right of the fetus, unless the file is mirrored. On a picture, near or far from its top."""


_PixelCount = Annotated[int, msgspec.Meta(ge=1, le=65_535)]


class View(msgspec.Struct, frozen=True):
    """Where a plane's picture lies: pixel (row, column) is at `corner_mm + column * right_mm + row * down_mm`."""

    shape: tuple[_PixelCount, _PixelCount]
    corner_mm: Point
    right_mm: Point
    down_mm: Point


class HeadSizes(msgspec.Struct, frozen=True):
    """The head's two diameters, both outer to outer.

    age_weeks: the week whose median circumference this is.
    """

    bpd_mm: float
    ofd_mm: float
    bpd_calipers_mm: tuple[Point, Point]
    age_weeks: float | None
    bpd_centile: float | None
    ofd_centile: float | None


class Measurement(msgspec.Struct, frozen=True):
    """One value that was read from the image.

    name: its growth chart's key: head (the circumference), bpd, ofd, cerebellum, cisterna_magna or
        lateral_ventricles. The cavum's width, which has no chart, is named cavum.
    calipers_mm: a distance's two ends. A circumference has four: the ends of its long, then its short diameter.
    uncertainty_mm: one standard deviation of the value. None for calipers that the user placed.
    origin: whether the calipers are as they were found, or the user has confirmed or moved them.
    """

    name: str
    kind: Literal["distance", "circumference"]
    value_mm: float
    calipers_mm: Annotated[tuple[Point, ...], msgspec.Meta(min_length=2)]
    uncertainty_mm: float | None = None
    centile: float | None = None
    z_score: float | None = None
    origin: Origin = "automatic"


class Finding(msgspec.Struct, frozen=True):
    """One anatomy: where it is, its standard plane, and what could be measured there.

    found: whether it has a place. That alone does not show that it is there: see `presence`.
    probability: that this is the anatomy's place. It says nothing of the values.
    presence: "seen" if networks that were checked on real images, or the user, see it at this place. "expected" if
        this is only where it would lie, so that it may be absent. None if it is not found, and from 0.1.0.
    axes: rows are the measuring direction, the other direction in the plane, and the plane's normal.
    calipers_mm, value_mm, centile, uncertainty_mm: those of the first measurement. None where there is none.
    other_side_mm: of a pair, the value on the side that is not the one reported.
    measurements: empty where the edges cannot be seen, and for an anatomy that is only located.
    plane: the name of its standard plane.
    view_quality: from 0 to 1, how well the picture shows that standard plane. None where it was not judged.
    sides: of a pair, one finding for each side that was found. The other fields repeat the first of them.
    refusal: why a head on a picture, or a cisterna magna, has no size, in a few words that stand in for the value.
    """

    found: bool
    probability: float
    center_mm: Point | None = None
    axes: tuple[Point, Point, Point] | None = None
    box_mm: float | None = None
    calipers_mm: tuple[Point, Point] | None = None
    value_mm: float | None = None
    centile: float | None = None
    other_side_mm: float | None = None
    head: HeadSizes | None = None
    view: View | None = None
    uncertainty_mm: float | None = None
    measurements: tuple[Measurement, ...] = ()
    plane: str | None = None
    view_quality: float | None = None
    side: Side | None = None
    sides: "tuple[Finding, ...]" = ()
    presence: Presence | None = None
    refusal: str | None = None


class HeadPose(msgspec.Struct, frozen=True):
    """Where the head lies in a volume.

    center_mm: the middle of the skull in the transthalamic plane.
    axes: rows point to the fetus's front, left and top.
    length_mm: about the occipitofrontal diameter. It is a scale, and no measurement.
    """

    center_mm: Point
    axes: tuple[Point, Point, Point]
    length_mm: float


class FollowedValue(msgspec.Struct, frozen=True):
    """One measurement over a series of volumes or pictures.

    key, name, side: the anatomy, and the measurement's name and side.
    value_mm: the median of the best views.
    spread_mm: the standard deviation among them. None with only one.
    uncertainty_mm: one standard deviation of `value_mm`. Views of one fetus share their errors, so it is never less
        than a single view's.
    best: the best views' numbers in the series, counted from 0, best first.
    measured: how many of the series gave this value at all.
    """

    key: str
    name: str
    side: Side | None
    value_mm: float
    spread_mm: float | None
    uncertainty_mm: float
    centile: float | None
    z_score: float | None
    best: tuple[int, ...]
    measured: int


class Followed(msgspec.Struct, frozen=True):
    """What a series has shown so far.

    count: its volumes or pictures.
    with_head: those in which the head was found.
    """

    count: int
    with_head: int
    values: tuple[FollowedValue, ...]


class Findings(msgspec.Struct, frozen=True):
    """The answer to one query.

    note: what the model learned from.
    head_pose: None on a picture, and where no head was found.
    followed: None unless the query follows a series.
    models: the SHA-256 of each model that gave the answer, by its job.
    """

    findings: dict[str, Finding]
    weeks: float | None
    note: str
    head_pose: HeadPose | None = None
    followed: Followed | None = None
    models: dict[str, str] = {}


@dataclass(frozen=True)
class Detection:
    """An answer with its pictures.

    pictures: for each finding with a view, its standard plane as (rows, columns) uint8.
    """

    result: Findings
    pictures: dict[str, Array]
