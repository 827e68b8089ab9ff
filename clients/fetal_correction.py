"""A user's correction to a finding's calipers."""

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.findings import Detection, Finding, HeadSizes, Point
from sonostream.engine.fetal.growth import CHARTS, centile

_NOTE = " Calipers were corrected by the user: "


def _point(position: Array) -> Point:
    x, y, z = position.round(3).tolist()
    return x, y, z


def corrected(detection: Detection, key: str, ends_mm: Array) -> Detection:
    """ends_mm: the two calipers, which must differ; for the head, the OFD's and then the BPD's."""
    result, old, ends_mm = detection.result, detection.result.findings[key], np.asarray(ends_mm)
    assert old.axes is not None
    lengths = np.linalg.norm(ends_mm[1::2] - ends_mm[::2], axis=1).round(2).tolist()
    value_mm, head, along = lengths[0], None, (ends_mm[1] - ends_mm[0]) / np.linalg.norm(ends_mm[1] - ends_mm[0])
    if key == HEAD:
        value_mm = round(Ellipse(np.zeros(2), np.eye(2), np.divide(lengths, 2)).perimeter, 2)
        age, (ofd, bpd) = CHARTS[HEAD].age_weeks(value_mm), lengths
        across = (_point(ends_mm[2]), _point(ends_mm[3]))
        head = HeadSizes(
            bpd,
            ofd,
            across,
            age and round(age, 1),
            centile("bpd", result.weeks, bpd),
            centile("ofd", result.weeks, ofd),
        )
    finding: Finding = msgspec.structs.replace(
        old,
        center_mm=_point(ends_mm[:2].mean(axis=0)),
        axes=(_point(along), _point(np.cross(old.axes[2], along)), old.axes[2]),
        calipers_mm=(_point(ends_mm[0]), _point(ends_mm[1])),
        value_mm=value_mm,
        centile=centile(key, result.weeks, value_mm),
        head=head,
    )
    note, _, keys = result.note.partition(_NOTE)
    keys = ", ".join(dict.fromkeys([*filter(None, keys.removesuffix(".").split(", ")), key]))
    return Detection(
        msgspec.structs.replace(result, findings=result.findings | {key: finding}, note=f"{note}{_NOTE}{keys}."),
        detection.pictures,
    )
