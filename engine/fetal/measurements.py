"""Builds measurements from calipers, and keeps a finding's summary fields in step with its measurements."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.findings import Finding, Findings, FollowedValue, HeadSizes, Measurement, Origin, Point
from sonostream.engine.fetal.growth import CHARTS, centile, z_score

_Value = TypeVar("_Value", Measurement, FollowedValue)


def as_point(position: Array, digits: int = 3) -> Point:
    """Three numbers in the form that findings hold."""
    x, y, z = np.round(position, digits).tolist()
    return x, y, z


def distance(
    name: str, ends_mm: Array, uncertainty_mm: float | None = None, origin: Origin = "automatic"
) -> Measurement:
    """The distance between two calipers, given as (2, 3)."""
    return Measurement(
        name=name,
        kind="distance",
        value_mm=round(float(np.linalg.norm(ends_mm[1] - ends_mm[0])), 2),
        calipers_mm=(as_point(ends_mm[0]), as_point(ends_mm[1])),
        uncertainty_mm=None if uncertainty_mm is None else round(uncertainty_mm, 2),
        origin=origin,
    )


def head_measurements(
    ends_mm: Array, uncertainties_mm: Sequence[float | None] = (None, None, None), origin: Origin = "automatic"
) -> tuple[Measurement, ...]:
    """The head's circumference, BPD and OFD, in that order.

    ends_mm: (4, 3), the OFD's two calipers and then the BPD's.
    uncertainties_mm: in the order of the result.
    """
    of_circumference, of_bpd, of_ofd = uncertainties_mm
    radii_mm = np.linalg.norm(ends_mm[1::2] - ends_mm[::2], axis=1) / 2
    circumference = Measurement(
        name=HEAD,
        kind="circumference",
        value_mm=round(Ellipse(np.zeros(2), np.eye(2), radii_mm).perimeter, 2),
        calipers_mm=tuple(as_point(end) for end in ends_mm),
        uncertainty_mm=None if of_circumference is None else round(of_circumference, 2),
        origin=origin,
    )
    return circumference, distance("bpd", ends_mm[2:], of_bpd, origin), distance("ofd", ends_mm[:2], of_ofd, origin)


def with_measurements(finding: Finding, measurements: Sequence[Measurement], weeks: float | None) -> Finding:
    """The finding with these measurements in place of its own, charted for this age. Its box stays as it is."""
    if not measurements:
        return replace(
            finding, measurements=(), calipers_mm=None, value_mm=None, centile=None, uncertainty_mm=None, head=None
        )
    charted = tuple(_charted(measurement, weeks) for measurement in measurements)
    first = charted[0]
    return replace(
        finding,
        measurements=charted,
        calipers_mm=(first.calipers_mm[0], first.calipers_mm[1]),
        value_mm=first.value_mm,
        centile=first.centile,
        uncertainty_mm=first.uncertainty_mm,
        head=_head_sizes(*charted) if first.name == HEAD else None,
        refusal=None,
    )


def of_sides(sides: Sequence[Finding]) -> Finding:
    """The finding of a paired anatomy, from one for each side. The first is the one reported."""
    other_side_mm = sides[1].value_mm if len(sides) > 1 else None
    return replace(sides[0], other_side_mm=other_side_mm, sides=tuple(sides))


def measurements_of(key: str, finding: Finding) -> tuple[Measurement, ...]:
    """A finding's measurements, also if it was stored by 0.1.0, which kept only the summary fields."""
    if finding.measurements or not finding.calipers_mm:
        return finding.measurements
    if finding.head:
        return head_measurements(np.array([*finding.calipers_mm, *finding.head.bpd_calipers_mm]))
    return (distance(key, np.array(finding.calipers_mm)),)


def with_age(result: Findings, weeks: float | None) -> Findings:
    """The same answer, with every centile and z-score for this gestational age."""
    findings = {key: _aged(key, finding, weeks) for key, finding in result.findings.items()}
    followed = result.followed
    if followed:
        followed = replace(followed, values=tuple(_charted(value, weeks) for value in followed.values))
    return replace(result, findings=findings, weeks=weeks, followed=followed)


def _aged(key: str, finding: Finding, weeks: float | None) -> Finding:
    sides = tuple(_aged(key, side, weeks) for side in finding.sides)
    return replace(with_measurements(finding, measurements_of(key, finding), weeks), sides=sides)


def _charted(value: _Value, weeks: float | None) -> _Value:
    return replace(
        value, centile=centile(value.name, weeks, value.value_mm), z_score=z_score(value.name, weeks, value.value_mm)
    )


def _head_sizes(circumference: Measurement, bpd: Measurement, ofd: Measurement) -> HeadSizes:
    age_weeks = CHARTS[HEAD].age_weeks(circumference.value_mm)
    return HeadSizes(
        bpd_mm=bpd.value_mm,
        ofd_mm=ofd.value_mm,
        bpd_calipers_mm=(bpd.calipers_mm[0], bpd.calipers_mm[1]),
        age_weeks=None if age_weeks is None else round(age_weeks, 1),
        bpd_centile=bpd.centile,
        ofd_centile=ofd.centile,
    )
