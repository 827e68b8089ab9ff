"""Cuts planes from a volume, and shows them to the 2-D networks."""

from collections.abc import Mapping, Sequence

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.findings import View
from sonostream.engine.fetal.pictures import STRUCTURES, ReadPicture, view_quality
from sonostream.engine.fetal.planes.measure import judge_view, measure_plane
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.views import pixel_size_mm, to_pixels, view_through

_SKULL_RADII = np.array([0.5, 0.39])  # Of an average head, in head lengths.
_BLUR_VOXELS = 0.4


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


def plane_quality(pyramid: Pyramid, head: Box, key: str, plane: Box) -> float:
    """From 0 to 1, how much a box's plane through a head looks like an anatomy's standard plane."""
    view = view_through(plane.centre, plane.axes[2], head.as_pose())
    return view_quality(key, judge_view(picture_of(pyramid, view), _rough_skull(view, head)).views)


def _rough_skull(view: View, head: Box) -> Ellipse:
    return Ellipse(to_pixels(view, head.centre), np.eye(2), _SKULL_RADII * head.size / pixel_size_mm(view))
