"""Find in 3-D, measure in 2-D: cuts the plane that the detector proposes, and has the 2-D networks read it.

An anatomy is seen only if those networks show it at the detector's place. Otherwise that place is merely expected.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.agreement import agreed_values, is_shown, projected
from sonostream.engine.fetal.anatomy import CEREBELLUM, HEAD
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.calipers import place_calipers
from sonostream.engine.fetal.cuts import picture_of, read_plane
from sonostream.engine.fetal.findings import Finding, Measurement, Presence, View
from sonostream.engine.fetal.locate import FOUND, LocatedHead, Location
from sonostream.engine.fetal.measurements import as_point
from sonostream.engine.fetal.pictures import STRUCTURES, ReadPicture, finding_at, paired, side_of, view_quality
from sonostream.engine.fetal.planes.measure import judge_view
from sonostream.engine.fetal.rotations import rotation_matrix
from sonostream.engine.fetal.views import view_through
from sonostream.engine.fetal.widest import widest_picture

_GOOD_VIEW = 0.5
_CLEARLY_BETTER = 0.15
_SHIFT = 0.025  # Head lengths, to a neighbouring plane.
_TILT_DEG = 8.0
_HEMISPHERES_AHEAD = 0.05  # Head lengths. The cerebellum can be widest so far in front of its middle.
_SURE_SIDE = 0.9
# The detector's probability that an anatomy shows. The 2-D networks alone can take a cistern's walls for a cerebellum.
_MISSING = 0.4  # Under this it is not found.
_MISSING_CEREBELLUM = 0.08  # In a crowded fossa it has no edges, and looks much like none.
_MEASURABLE = 0.5
_CLEARLY_THERE = 0.9  # Over this, the 2-D networks need not see its edges for it to count as seen.
_GAP = "cisterna_magna"
"""It is only the space between two walls. Unless both are seen it has no place, for a guess may lie on the skull."""


@dataclass
class Measurer:
    """Makes the findings of one located head. Anatomies that share a standard plane share one picture.

    refine: whether to try the neighbours of a plane that is judged poor.
    """

    head: LocatedHead
    refine: bool = True
    _pictures: dict[str, ReadPicture] = field(default_factory=dict)

    def finding(self, key: str) -> tuple[Finding, Array | None]:
        """An anatomy's finding and, if it was found, its picture."""
        detector = self.head.model.detectors[key]
        picture = None
        is_read = key == HEAD or (detector.anatomy.measured and key in STRUCTURES and not detector.edges_onnx)
        if is_read and self._placed(key):
            picture = self._picture(self._owner(key))
        sides = [self._side(key, location, picture) for location in self.head.anatomy(key)]
        found = [side for side in sides if side.found]
        if not found:
            return max(sides, key=lambda side: side.probability), None
        finding = paired(found) if detector.anatomy.paired else found[0]
        assert finding.view
        return finding, picture.pixels if picture else picture_of(self.head.pyramid, finding.view)

    def _side(self, key: str, location: Location, picture: ReadPicture | None) -> Finding:
        """The finding at one place. picture: its plane, if the 2-D networks know this anatomy."""
        if location.probability <= FOUND:
            return Finding(found=False, probability=round(location.probability, 3))
        if location.shows < (_MISSING_CEREBELLUM if key == CEREBELLUM else _MISSING):
            return Finding(found=False, probability=round(location.probability * location.shows, 3))
        if picture:
            box = projected(location.box, picture)
            view = picture.view
            quality = view_quality(key, picture.reading.views)
            values = agreed_values(key, box, picture, self.head.box) if location.shows > _MEASURABLE else ()
            is_seen = location.shows > _CLEARLY_THERE and is_shown(key, box, picture, self.head.box)
        else:
            box = location.box
            view = self._view(box)
            quality = None
            values = self._own_values(key, box)
            is_seen = False
        if key == _GAP and not values:
            return Finding(found=False, probability=0.0, refusal="not found, since its two walls cannot both be seen")
        anatomy = self.head.model.anatomies[key]
        side = side_of(self.head.box, box) if anatomy.paired else None
        presence: Presence = "seen" if is_seen or values else "expected"
        finding = finding_at(anatomy, location.probability, box, view, values, quality, side, presence)
        if key == CEREBELLUM and picture:  # Its widest line can lie well in front of its middle.
            return replace(finding, center_mm=as_point((box.centre + finding.center_mm) / 2))
        return finding

    def _placed(self, key: str) -> list[Location]:
        return [location for location in self.head.anatomy(key) if location.probability > FOUND]

    def _view(self, plane: Box) -> View:
        return view_through(plane.centre, plane.axes[2], self.head.box.as_pose())

    def _owner(self, key: str) -> str:
        """The anatomy whose box gives this one's plane: a parent inside the head with the same plane, or itself."""
        anatomies = self.head.model.anatomies
        for parent in anatomies[key].parents[1:]:
            if anatomies[parent].plane == anatomies[key].plane and parent in STRUCTURES and self._placed(parent):
                return parent
        return key

    def _own_values(self, key: str, box: Box) -> tuple[Measurement, ...]:
        """What a detector from 0.1.0 measures with its own network. Any other has none."""
        detector = self.head.model.detectors[key]
        if not detector.edges_onnx:
            return ()
        measurement = place_calipers(self.head.pyramid, key, detector.edges, box, self.head.box.size)
        return (measurement,) if measurement else ()

    def _picture(self, owner: str) -> ReadPicture:
        """The best picture of an anatomy's plane."""
        if owner not in self._pictures:
            plane = self._proposed_plane(owner)
            if owner == CEREBELLUM:
                self._pictures[owner] = widest_picture(plane, self.head.box, partial(self._read, owner))
            else:
                self._pictures[owner] = self._best_view(owner, plane)
        return self._pictures[owner]

    def _best_view(self, owner: str, plane: Box) -> ReadPicture:
        picture = self._read(owner, plane)
        quality = view_quality(owner, picture.reading.views)
        if self.refine and quality < _GOOD_VIEW and (better := self._better_plane(owner, plane, picture, quality)):
            other = self._read(owner, better)
            if self._count_values(owner, other) >= self._count_values(owner, picture):
                return other
        return picture

    def _proposed_plane(self, key: str) -> Box:
        """An anatomy's own plane. Where both of a pair are sure, the one that holds both."""
        best, *others = self._placed(key)
        for other in others:
            if min(best.shows, other.shows, other.probability) > _SURE_SIDE:
                return Box.from_calipers(best.box.centre, other.box.centre, best.box.axes[2] + other.box.axes[2])
        return max(self._placed(key), key=lambda location: location.probability * location.shows).box

    def _read(self, owner: str, plane: Box) -> ReadPicture:
        near = {}
        for key, anatomy in self.head.model.anatomies.items():
            if key in STRUCTURES and key == owner:
                near[key] = [location.box.centre for location in self._placed(key)]
            elif key in STRUCTURES and owner in anatomy.parents[1:]:
                near[key] = []
        if owner == CEREBELLUM:
            near[owner].append(plane.centre + _HEMISPHERES_AHEAD * self.head.box.size * self.head.box.axes[0])
        return read_plane(self.head.pyramid, self._view(plane), plane.axes[2], self.head.box, near)

    def _better_plane(self, owner: str, plane: Box, picture: ReadPicture, quality: float) -> Box | None:
        """The neighbouring plane that is judged best, if it is clearly better."""
        head = self.head.box
        neighbours = []
        for sign in (-1, 1):
            neighbours.append(Box(plane.centre + sign * _SHIFT * head.size * plane.axes[2], plane.axes, plane.size))
            turn = rotation_matrix(sign * np.radians(_TILT_DEG) * head.axes[1])
            neighbours.append(Box(plane.centre, plane.axes @ turn.T, plane.size))
        assert picture.reading.head
        skull = picture.reading.head.ellipse
        qualities = [
            view_quality(owner, judge_view(picture_of(self.head.pyramid, self._view(neighbour)), skull).views)
            for neighbour in neighbours
        ]
        if max(qualities) < quality + _CLEARLY_BETTER:
            return None
        return neighbours[int(np.argmax(qualities))]

    def _count_values(self, key: str, picture: ReadPicture) -> int:
        boxes = [projected(location.box, picture) for location in self._placed(key)]
        return sum(bool(agreed_values(key, box, picture, self.head.box)) for box in boxes)
