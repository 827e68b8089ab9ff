"""A user's correction to a finding's calipers."""

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.findings import Detection, HeadSizes, Point
from sonostream.engine.fetal.growth import CHARTS, centile

_NOTE = " Calipers were corrected by the user: "


def corrected(detection: Detection, key: str, ends_mm: Array) -> Detection:
    """Move one finding's calipers, measure it again, and say so in the note.

    ends_mm: (2, 3), the two calipers, which must differ. For the head, (4, 3): the OFD's and then the BPD's.
    """
    result = detection.result
    old = result.findings[key]
    assert old.axes is not None
    ends_mm = np.asarray(ends_mm)
    first, second = ends_mm[:2]
    along = (second - first) / np.linalg.norm(second - first)
    normal = old.axes[2]
    value_mm = _length_mm(first, second)
    head = None
    if key == HEAD:
        value_mm, head = _head(ends_mm, result.weeks)
    finding = replace(
        old,
        center_mm=_point((first + second) / 2),
        axes=(_point(along), _point(np.cross(normal, along)), normal),
        calipers_mm=(_point(first), _point(second)),
        value_mm=value_mm,
        centile=centile(key, result.weeks, value_mm),
        head=head,
    )
    findings = result.findings | {key: finding}
    return Detection(replace(result, findings=findings, note=_noted(result.note, key)), detection.pictures)


def _head(ends_mm: Array, weeks: float | None) -> tuple[float, HeadSizes]:
    """The circumference of the ellipse through the four calipers, and the head's other sizes."""
    ofd_mm = _length_mm(ends_mm[0], ends_mm[1])
    bpd_mm = _length_mm(ends_mm[2], ends_mm[3])
    circumference_mm = round(Ellipse(np.zeros(2), np.eye(2), np.array([ofd_mm, bpd_mm]) / 2).perimeter, 2)
    age_weeks = CHARTS[HEAD].age_weeks(circumference_mm)
    sizes = HeadSizes(
        bpd_mm=bpd_mm,
        ofd_mm=ofd_mm,
        bpd_calipers_mm=(_point(ends_mm[2]), _point(ends_mm[3])),
        age_weeks=None if age_weeks is None else round(age_weeks, 1),
        bpd_centile=centile("bpd", weeks, bpd_mm),
        ofd_centile=centile("ofd", weeks, ofd_mm),
    )
    return circumference_mm, sizes


def _noted(note: str, key: str) -> str:
    """The note, with `key` among the corrected findings that it ends in."""
    note, _, listed = note.partition(_NOTE)
    keys = listed.removesuffix(".").split(", ") if listed else []
    if key not in keys:
        keys.append(key)
    return f"{note}{_NOTE}{', '.join(keys)}."


def _length_mm(first: Array, second: Array) -> float:
    return float(np.linalg.norm(second - first).round(2))


def _point(position: Array) -> Point:
    x, y, z = position.round(3).tolist()
    return x, y, z
