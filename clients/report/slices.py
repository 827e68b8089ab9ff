"""Slices of a CT, with the scanned bone, a screw's path or a landmark drawn on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from sonostream.clients.monitor.sections import patient_letters
from sonostream.clients.report.views import CT_COLOUR, SCANNED_COLOUR, SIDE_PX, label_view, side_by_side
from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.volume.dense import Volume

_PLAN_COLOUR = (0, 220, 160)
_OUTLINE_MM = 0.45
_SCANNED_MM = 1.0

# The directions to the right and up of the axial, sagittal and coronal planes, as a radiologist holds them.
PATIENT_PLANES = np.array([[(-1, 0, 0), (0, 1, 0)], [(0, -1, 0), (0, 0, 1)], [(-1, 0, 0), (0, 0, 1)]], float)


class CtScene(NamedTuple):
    """What a slice shows, all in the CT. picture: None for a mesh. surface_mm, scanned_mm: (n, 3)."""

    picture: Volume | None
    surface_mm: Array
    scanned_mm: Array = np.empty((0, 3))


def planes_along(direction: Array) -> Array:
    """The two planes that hold a line, each turned as little as it can be from one of the patient's own."""
    direction = direction / np.linalg.norm(direction)
    normals = np.cross(PATIENT_PLANES[:, 0], PATIENT_PLANES[:, 1])
    planes = []
    for index in sorted(np.argsort(np.abs(normals @ direction))[:2]):
        normal = normals[index] - direction * (normals[index] @ direction)
        normal /= np.linalg.norm(normal)
        right = np.cross(PATIENT_PLANES[index, 1], normal)
        right /= np.linalg.norm(right)
        planes.append([right, np.cross(normal, right)])
    return np.array(planes)


def slice_views(
    scene: CtScene, centre_mm: Array, width_mm: float, planes: Array, path_mm: Sequence[Array] = ()
) -> bytes:
    """A PNG of several planes through one point.

    planes: (n, 2, 3), the unit directions to the right and up of each.
    path_mm: an entry and a target, or one point.
    """
    return side_by_side([_slice(scene, centre_mm, SIDE_PX / width_mm, plane, path_mm) for plane in planes])


def _slice(scene: CtScene, centre_mm: Array, px_per_mm: float, plane: Array, path_mm: Sequence[Array]) -> Image.Image:
    right, up = plane
    axes = np.array([right, -up, np.cross(right, up)])

    def near(points_mm: Array, within_mm: float) -> list[list[float]]:
        offsets_mm = (points_mm - centre_mm) @ axes.T
        places = offsets_mm[np.abs(offsets_mm[:, 2]) < within_mm, :2] * px_per_mm + SIDE_PX / 2
        return list(places.tolist())

    view = Image.fromarray(_greys(scene.picture, centre_mm, axes / px_per_mm)).convert("RGB")
    draw = ImageDraw.Draw(view)
    for x, y in near(scene.surface_mm, _OUTLINE_MM):
        draw.ellipse((x - 1, y - 1, x + 1, y + 1), fill=CT_COLOUR)
    for x, y in near(scene.scanned_mm, _SCANNED_MM):
        draw.ellipse((x - 1, y - 1, x + 1, y + 1), fill=SCANNED_COLOUR)
    ends = near(np.reshape(path_mm, (-1, 3)), np.inf)
    if len(ends) > 1:
        draw.line([tuple(end) for end in ends], fill=_PLAN_COLOUR, width=3)
    for x, y in ends[-1:]:
        draw.ellipse((x - 7, y - 7, x + 7, y + 7), outline=_PLAN_COLOUR, width=2)
    label_view(draw, patient_letters(right), patient_letters(up), px_per_mm, ink="white")
    return view


def _greys(picture: Volume | None, centre_mm: Array, steps_mm: Array) -> Array:
    if picture is None:
        return np.zeros((SIDE_PX, SIDE_PX), np.uint8)
    rows, columns = np.mgrid[:SIDE_PX, :SIDE_PX] - SIDE_PX / 2
    points_mm = centre_mm + columns[..., None] * steps_mm[0] + rows[..., None] * steps_mm[1]
    indices = transform_points(np.linalg.inv(picture.voxel_to_reference), points_mm)
    inside = ((indices > -0.5) & (indices < np.array(picture.voxels.shape[::-1]) - 0.5)).all(axis=-1)
    return np.where(inside, picture.sample(points_mm), 0).astype(np.uint8)
