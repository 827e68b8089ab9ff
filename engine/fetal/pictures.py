"""Turns what the 2-D networks read from a picture into findings, wherever that picture lies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, Anatomy
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.findings import Finding, Measurement, Presence, Side, View
from sonostream.engine.fetal.measurements import as_point, distance, head_measurements, of_sides, with_measurements
from sonostream.engine.fetal.planes.results import PlaneHead, PlaneReading, PlaneStructure
from sonostream.engine.fetal.views import to_reference

STRUCTURES = {
    "cerebellum": "cerebellum",
    "cisterna_magna": "cisterna_magna",
    "lateral_ventricles": "atrium",
    "cavum": "cavum",
}
"""For each anatomy inside the head that the 2-D networks know, their name for it."""

_GOOD_VIEWS = {
    HEAD: ("transthalamic", "transventricular"),  # The two differ by less than the head's size notices.
    "cavum": ("transthalamic", "transventricular", "transcerebellar"),
}
_CLEARLY_WIDER = 2.0  # Standard deviations.
_VAGUEST_SECOND = 0.14
_UNMEASURED_SIZE = 0.1  # In head lengths: the line of a structure whose edges cannot be seen.


def view_quality(key: str, views: dict[str, float]) -> float:
    """How well a picture suits an anatomy, from the probability of each view."""
    return round(min(sum(views[name] for name in _GOOD_VIEWS.get(key, (ANATOMIES[key].plane,))), 1), 3)


def finding_at(
    anatomy: Anatomy,
    probability: float,
    box: Box,
    view: View,
    measurements: Sequence[Measurement] = (),
    quality: float | None = None,
    side: Side | None = None,
    presence: Presence = "seen",
) -> Finding:
    """The finding of an anatomy that was found. Where there are calipers, they give its box."""
    if measurements:
        first, second = np.array(measurements[0].calipers_mm[:2])
        box = Box.from_calipers(first, second, box.axes[2])
    along, _, normal = box.axes
    finding = Finding(
        found=True,
        probability=round(probability, 3),
        center_mm=as_point(box.centre),
        axes=(as_point(along, 6), as_point(np.cross(normal, along), 6), as_point(normal, 6)),
        box_mm=round(box.size * anatomy.box_factor, 1),
        view=view,
        plane=anatomy.plane,
        view_quality=quality,
        side=side,
        presence=presence,
    )
    return with_measurements(finding, measurements, weeks=None)


def paired(sides: Sequence[Finding]) -> Finding:
    """The finding of a pair. It reports the clearer side, unless the other is clearly wider.

    The side that is not reported keeps its value only if that is sharp.
    """
    ranked = sorted(sides, key=lambda side: (_vagueness(side), side.presence != "seen", -side.probability))
    if len(ranked) > 1:
        clearer, other = ranked[:2]
        if clearer.value_mm and other.value_mm:
            uncertainty_mm = np.hypot(clearer.uncertainty_mm or 0, other.uncertainty_mm or 0)
            if other.value_mm - clearer.value_mm > _CLEARLY_WIDER * uncertainty_mm:
                ranked[:2] = [other, clearer]
            elif _vagueness(other) > _VAGUEST_SECOND:  # It is usually the near one, whose walls the haze hides.
                ranked[1] = with_measurements(other, (), weeks=None)
    return of_sides(ranked)


def _vagueness(finding: Finding) -> float:
    """A value's uncertainty as a share of it. Otherwise a width that was read too narrow would seem clearer."""
    if not finding.value_mm:
        return np.inf
    return (finding.uncertainty_mm or 0) / finding.value_mm


@dataclass(frozen=True)
class ReadPicture:
    """A picture, where it lies, and what the 2-D networks read from it.

    normal: its plane's.
    blur_mm: a standard deviation that is added to each value's own, for a plane that was cut from voxels.
    """

    pixels: Array
    view: View
    normal: Array
    reading: PlaneReading
    blur_mm: float = 0.0

    def finding(self, key: str, head: Box | None = None) -> Finding:
        """What this picture alone says of an anatomy. head: if it is known, it tells left from right."""
        reading = self.reading
        if reading.head is None:
            return Finding(found=False, probability=round(reading.head_probability, 3) if key == HEAD else 0.0)
        quality = view_quality(key, reading.views)
        skull = self._box(*reading.head.ellipse.diameter(0))
        if key == HEAD:
            sizes = self.head_sizes(reading.head)
            finding = finding_at(ANATOMIES[key], reading.head_probability, skull, self.view, sizes, quality)
            return replace(finding, refusal=reading.head.refusal)

        anatomy = ANATOMIES[key]
        findings = []
        for structure in reading.structures[STRUCTURES[key]]:
            box = self._box(structure.centre - structure.direction, structure.centre + structure.direction)
            box = box.resized(_UNMEASURED_SIZE * skull.size)
            side: Side | None = None
            if anatomy.paired:
                side = side_of(head, box) if head else _depth_side(reading.head, structure)
            probability = min(structure.probability, reading.head_probability)
            findings.append(finding_at(anatomy, probability, box, self.view, self.width(key, structure), quality, side))
        if not findings:
            return Finding(found=False, probability=0.0)
        return paired(findings) if anatomy.paired else findings[0]

    def head_sizes(self, head: PlaneHead) -> tuple[Measurement, ...]:
        """The circumference and both diameters, or nothing where the skull cannot be seen."""
        if not (head.circumference and head.bpd and head.ofd):
            return ()
        ofd_ends = head.ofd.calipers[np.argsort(head.ofd.calipers[:, 0])]
        uncertainties_mm = [
            float(np.hypot(head.circumference.sd_mm, np.pi * self.blur_mm)),
            float(np.hypot(head.bpd.sd_mm, self.blur_mm)),
            float(np.hypot(head.ofd.sd_mm, self.blur_mm)),
        ]
        return head_measurements(to_reference(self.view, np.vstack([ofd_ends, head.bpd.calipers])), uncertainties_mm)

    def width(self, key: str, structure: PlaneStructure) -> tuple[Measurement, ...]:
        """A structure's one measurement, or nothing where its edges cannot be seen."""
        if structure.width is None:
            return ()
        uncertainty_mm = float(np.hypot(structure.width.sd_mm, self.blur_mm))
        return (distance(key, to_reference(self.view, structure.width.calipers), uncertainty_mm),)

    def _box(self, first: Array, second: Array) -> Box:
        """The box of a line between two pixels."""
        first_mm, second_mm = to_reference(self.view, np.array([first, second]))
        return Box.from_calipers(first_mm, second_mm, self.normal)


def side_of(head: Box, box: Box) -> Side:
    """Which hemisphere a box lies in."""
    return "left" if head.local(box.centre)[1] > 0 else "right"


def _depth_side(head: PlaneHead, structure: PlaneStructure) -> Side:
    """Whether a structure lies on the side of the midline that is towards the top of the picture, or the bottom."""
    across = head.ellipse.axes[1]
    return "far" if (structure.centre - head.ellipse.centre) @ across * across[1] > 0 else "near"
