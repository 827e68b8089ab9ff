"""Whether the 2-D networks agree with the detector on where an anatomy is, and about how large.

Each function takes the detector's box, as `projected` into the picture, and the head's box.
"""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import CEREBELLUM, HEAD
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.findings import Measurement
from sonostream.engine.fetal.pictures import STRUCTURES, ReadPicture
from sonostream.engine.fetal.views import pixel_size_mm, to_pixels, to_reference

_MOST_OFFSET = 0.07  # Head lengths.
_CEREBELLAR_OFFSETS = (-0.05, 0.1)  # Towards the front. A line that lies farther back crosses the cistern.
_MOST_ANGLE_DEG = 35.0
_MOST_SIZE_RATIO = {HEAD: 1.12, CEREBELLUM: 1.3}
_MOST_CEREBELLAR_DOUBT_MM = 2.5
# An atrium's uncertainty, as a share of its width. Behind the haze, a wide atrium reads as vaguely normal.
_MOST_ATRIAL_DOUBT = 0.27
_SHARP_ATRIUM = 0.14
_MOST_VAGUE_ATRIUM_RATIO = 1.45
_LEAST_DEPTH = 0.025  # Head lengths inside the skull's outer edge: about the bone's thickness.


def projected(box: Box, picture: ReadPicture) -> Box:
    """A box, moved and turned into a picture's plane."""
    normal = picture.normal
    first, second = box.calipers - np.outer((box.calipers - np.array(picture.view.corner_mm)) @ normal, normal)
    return Box.from_calipers(first, second, normal)


def is_shown(key: str, box: Box, picture: ReadPicture, head: Box) -> bool:
    """Whether the picture shows the anatomy at this place, with or without its edges."""
    if key == HEAD:
        return True
    centres = [to_reference(picture.view, one.centre) for one in picture.reading.structures[STRUCTURES[key]]]
    return any(_is_near(key, centre, box, head) for centre in centres)


def agreed_values(key: str, box: Box, picture: ReadPicture, head: Box) -> tuple[Measurement, ...]:
    """What the picture gives for the anatomy in this box."""
    if key == HEAD:
        assert picture.reading.head
        candidates = [picture.head_sizes(picture.reading.head)]
    else:
        candidates = [picture.width(key, structure) for structure in picture.reading.structures[STRUCTURES[key]]]
    return next((values for values in candidates if values and _agrees(key, values[0], box, picture, head)), ())


def _agrees(key: str, measurement: Measurement, box: Box, picture: ReadPicture, head: Box) -> bool:
    first, second = np.array(measurement.calipers_mm[:2])
    line = Box.from_calipers(first, second, box.axes[2])
    if not _is_near(key, line.centre, box, head):
        return False
    if key == "cisterna_magna" and _depth_mm(line.centre, picture) < _LEAST_DEPTH * head.size:
        return False
    if abs(line.axes[0] @ box.axes[0]) < np.cos(np.radians(_MOST_ANGLE_DEG)):
        return False
    return _is_credible(key, measurement, ratio=max(line.size / box.size, box.size / line.size))


def _is_credible(key: str, measurement: Measurement, ratio: float) -> bool:
    """Whether a value is sharp enough, and near enough to the detector's size. ratio: the larger over the smaller."""
    uncertainty_mm = measurement.uncertainty_mm or 0
    if key == CEREBELLUM and uncertainty_mm > _MOST_CEREBELLAR_DOUBT_MM:
        return False
    if key == "lateral_ventricles" and uncertainty_mm > _SHARP_ATRIUM * measurement.value_mm:
        return uncertainty_mm <= _MOST_ATRIAL_DOUBT * measurement.value_mm and ratio <= _MOST_VAGUE_ATRIUM_RATIO
    return ratio <= _MOST_SIZE_RATIO.get(key, np.inf)


def _is_near(key: str, point: Array, box: Box, head: Box) -> bool:
    offset = (point - box.centre) / head.size
    if key != CEREBELLUM:
        return bool(np.linalg.norm(offset) <= _MOST_OFFSET)
    back, front = _CEREBELLAR_OFFSETS
    forwards = offset @ box.axes[1] * np.sign(box.axes[1] @ head.axes[0])
    return bool(back <= forwards <= front and abs(offset @ box.axes[0]) <= -back)


def _depth_mm(point: Array, picture: ReadPicture) -> float:
    """How far a point lies inside the skull's outer edge."""
    assert picture.reading.head
    return -float(picture.reading.head.ellipse.distance(to_pixels(picture.view, point))) * pixel_size_mm(picture.view)
