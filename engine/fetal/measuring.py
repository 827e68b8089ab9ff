"""Find in 3-D, measure in 2-D: cuts the plane that the detector proposes, and has the 2-D networks read it.

A value stands only if the two agree on where the anatomy is and about how large.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.calipers import place_calipers
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.findings import Finding, Measurement, View
from sonostream.engine.fetal.locate import FOUND, LocatedHead
from sonostream.engine.fetal.pictures import STRUCTURES, ReadPicture, finding_at, paired, side_of, view_quality
from sonostream.engine.fetal.planes.measure import judge_view, measure_plane
from sonostream.engine.fetal.rotations import rotation_matrix
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.views import pixel_size_mm, to_pixels, view_through

_SKULL_RADII = np.array([0.5, 0.39])  # Of an average head, in head lengths.
_BLUR_VOXELS = 0.4
_GOOD_VIEW = 0.5
_CLEARLY_BETTER = 0.15
_SHIFT = 0.025  # Head lengths, to a neighbouring plane.
_TILT_DEG = 8.0
_SURE_SIDE = 0.9
_MOST_ATRIAL_DOUBT = 0.27  # Of its width. Behind the near side's haze, a wide atrium reads as vaguely normal.
_SURE_ALONE = 0.985
# How far the calipers may differ from the detector's box.
_MOST_OFFSET = 0.07  # Head lengths.
_MOST_CEREBELLAR_OFFSET = 0.05  # A line that lies farther back crosses the cistern.
_MOST_ANGLE_DEG = 35.0
_MOST_SIZE_RATIO = {HEAD: 1.12, "cerebellum": 1.2}


def picture_of(pyramid: Pyramid, view: View) -> Array:
    """A view's picture, as `views.cut` gives it, but quicker."""
    matrix = np.eye(4)
    matrix[:3, 1] = view.down_mm
    matrix[:3, 2] = view.right_mm
    matrix[:3, 0] = np.cross(view.right_mm, view.down_mm) / pixel_size_mm(view)
    matrix[:3, 3] = view.corner_mm
    return (pyramid.sample(matrix, (1, *view.shape))[0] + np.float32(0.5)).astype(np.uint8)


def read_plane(
    pyramid: Pyramid, view: View, normal: Array, head: Box | None, near: Mapping[str, Sequence[Box]]
) -> ReadPicture:
    """Cut a plane and read it.

    head: if it is given, the plane is taken to pass through it.
    near: the anatomies to look for inside the head, each with any boxes where it is expected.
    """
    pixels = picture_of(pyramid, view)
    places = {STRUCTURES[key]: [to_pixels(view, box.centre) for box in boxes] for key, boxes in near.items()}
    skull = _rough_skull(view, head) if head else None
    reading = measure_plane(pixels, pixel_size_mm(view), places, head=skull, near=places)
    blur_mm = _BLUR_VOXELS * float(np.sqrt(np.mean(pyramid.original.spacing_mm**2)))
    return ReadPicture(pixels, view, normal, reading, blur_mm)


def _rough_skull(view: View, head: Box) -> Ellipse:
    return Ellipse(to_pixels(view, head.centre), np.eye(2), _SKULL_RADII * head.size / pixel_size_mm(view))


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
        anatomy = detector.anatomy
        sides = self._found(key)
        if not sides:
            best_probability, _ = self.head.anatomy(key)[0]
            return Finding(found=False, probability=round(best_probability, 3)), None

        owner = self._owner(key)
        picture = None
        if key == HEAD or (anatomy.measured and key in STRUCTURES and not detector.edges_onnx):
            picture = self._picture(owner)
        if key == "cavum" and picture and not picture.reading.structures[STRUCTURES[key]] and sides[0][0] < _SURE_ALONE:
            # A missing cavum is a sign of disease, and the detector tends to find its place all the same.
            return Finding(found=False, probability=0.0), None
        findings = []
        for probability, box in sides:
            side = side_of(self.head.box, box) if anatomy.paired else None
            if picture:
                values = self._agreed_values(key, box, picture)
                quality = view_quality(key, picture.reading.views)
                in_plane = _projected(box, picture)
                findings.append(finding_at(anatomy, probability, in_plane, picture.view, values, quality, side))
            else:
                findings.append(
                    finding_at(anatomy, probability, box, self._view(box), self._own_values(key, box), side=side)
                )
        finding = paired(findings) if anatomy.paired else findings[0]
        assert finding.view
        return finding, picture.pixels if picture else picture_of(self.head.pyramid, finding.view)

    def _found(self, key: str) -> list[tuple[float, Box]]:
        return [(probability, box) for probability, box in self.head.anatomy(key) if probability > FOUND]

    def _view(self, plane: Box) -> View:
        return view_through(plane.centre, plane.axes[2], self.head.box.as_pose())

    def _owner(self, key: str) -> str:
        """The anatomy whose box gives this one's plane: a parent inside the head with the same plane, or itself."""
        anatomies = self.head.model.anatomies
        for parent in anatomies[key].parents[1:]:
            if anatomies[parent].plane == anatomies[key].plane and parent in STRUCTURES and self._found(parent):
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
            picture = self._read(owner, plane)
            quality = view_quality(owner, picture.reading.views)
            if self.refine and quality < _GOOD_VIEW and (better := self._better_plane(owner, plane, picture, quality)):
                other = self._read(owner, better)
                if self._count_values(owner, other) >= self._count_values(owner, picture):
                    picture = other
            self._pictures[owner] = picture
        return self._pictures[owner]

    def _proposed_plane(self, key: str) -> Box:
        """An anatomy's own plane. Where both of a pair are sure, the one that holds both."""
        (_, best), *others = self._found(key)
        for probability, other in others:
            if probability > _SURE_SIDE:
                return Box.from_calipers(best.centre, other.centre, best.axes[2] + other.axes[2])
        return best

    def _read(self, owner: str, plane: Box) -> ReadPicture:
        near = {}
        for key, anatomy in self.head.model.anatomies.items():
            if key in STRUCTURES and key == owner:
                near[key] = [box for _, box in self._found(key)]
            elif key in STRUCTURES and owner in anatomy.parents[1:]:
                near[key] = []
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
        return sum(bool(self._agreed_values(key, box, picture)) for _, box in self._found(key))

    def _agreed_values(self, key: str, box: Box, picture: ReadPicture) -> tuple[Measurement, ...]:
        """What the picture gives for the anatomy in this box."""
        if key == HEAD:
            assert picture.reading.head
            candidates = [picture.head_sizes(picture.reading.head)]
        else:
            candidates = [picture.width(key, structure) for structure in picture.reading.structures[STRUCTURES[key]]]
        for values in candidates:
            if values and self._agree(key, _projected(box, picture), values[0]):
                return values
        return ()

    def _agree(self, key: str, box: Box, measurement: Measurement) -> bool:
        if (
            key == "lateral_ventricles"
            and (measurement.uncertainty_mm or 0) > _MOST_ATRIAL_DOUBT * measurement.value_mm
        ):
            return False
        first, second = np.array(measurement.calipers_mm[:2])
        line = Box.from_calipers(first, second, box.axes[2])
        most_offset = _MOST_CEREBELLAR_OFFSET if key == "cerebellum" else _MOST_OFFSET
        if np.linalg.norm(line.centre - box.centre) > most_offset * self.head.box.size:
            return False
        if abs(line.axes[0] @ box.axes[0]) < np.cos(np.radians(_MOST_ANGLE_DEG)):
            return False
        return max(line.size / box.size, box.size / line.size) <= _MOST_SIZE_RATIO.get(key, np.inf)


def _projected(box: Box, picture: ReadPicture) -> Box:
    """A box, moved and turned into a picture's plane."""
    normal = picture.normal
    first, second = box.calipers - np.outer((box.calipers - np.array(picture.view.corner_mm)) @ normal, normal)
    return Box.from_calipers(first, second, normal)
