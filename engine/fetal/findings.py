"""What a detection reports. It is also the JSON output and the wire's form."""

from dataclasses import dataclass

import msgspec

from sonostream.engine.arrays import Array

Point = tuple[float, float, float]


class View(msgspec.Struct, frozen=True):
    """Pixel (row, column) of a plane's picture lies at `corner_mm + column * right_mm + row * down_mm`."""

    shape: tuple[int, int]
    corner_mm: Point
    right_mm: Point
    down_mm: Point


class HeadSizes(msgspec.Struct, frozen=True):
    """Both diameters are outer to outer. age_weeks: the week whose median circumference this is."""

    bpd_mm: float
    ofd_mm: float
    bpd_calipers_mm: tuple[Point, Point]
    age_weeks: float | None
    bpd_centile: float | None
    ofd_centile: float | None


class Finding(msgspec.Struct, frozen=True):
    """Positions are RAS millimetres. `value_mm` and `calipers_mm` are None where the edges cannot be seen."""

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


class Findings(msgspec.Struct, frozen=True):
    """note: what the model learned from."""

    findings: dict[str, Finding]
    weeks: float | None
    note: str


@dataclass(frozen=True)
class Detection:
    """pictures: for each finding with a view, its standard plane as (rows, columns) uint8."""

    result: Findings
    pictures: dict[str, Array]
