"""Cuts planes from a volume, and shows them to the 2-D networks."""

from collections.abc import Mapping, Sequence

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import CEREBELLUM
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.findings import View
from sonostream.engine.fetal.pictures import STRUCTURES, ReadPicture, view_quality
from sonostream.engine.fetal.planes.measure import judge_view, measure_plane
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.views import pixel_size_mm, to_pixels, view_through

_SKULL_RADII = np.array([0.5, 0.39])  # Of an average head, in head lengths.
_BLUR_VOXELS = 0.4
_SLAB_REACH = 0.012  # Head lengths. Only the cerebellum is thick enough to be read from a slab.


def picture_of(pyramid: Pyramid, view: View, reach_mm: float = 0.0) -> Array:
    """A view's picture, as `views.cut` gives it, but quicker.

    reach_mm: if it is given, the picture is the mean of the plane and one so far to each side, and has less speckle.
    """
    layers = 3 if reach_mm else 1
    matrix = np.eye(4)
    matrix[:3, 1] = view.down_mm
    matrix[:3, 2] = view.right_mm
    matrix[:3, 0] = np.cross(view.right_mm, view.down_mm) / pixel_size_mm(view) ** 2 * (reach_mm or pixel_size_mm(view))
    matrix[:3, 3] = view.corner_mm - layers // 2 * matrix[:3, 0]
    return (pyramid.sample(matrix, (layers, *view.shape)).mean(axis=0) + np.float32(0.5)).astype(np.uint8)


def read_plane(
    pyramid: Pyramid, view: View, normal: Array, head: Box | None, near: Mapping[str, Sequence[Array]]
) -> ReadPicture:
    """Cut a plane and read it.

    head: if it is given, the plane is taken to pass through it.
    near: the anatomies to look for inside the head, each with any places where it is expected.
    """
    pixels = picture_of(pyramid, view, _SLAB_REACH * head.size if head and CEREBELLUM in near else 0.0)
    places = {STRUCTURES[key]: [to_pixels(view, point) for point in points] for key, points in near.items()}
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
