"""Where each scan line first meets a mesh."""

import math

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.geometry.region import Region
from sonostream.engine.jit import inlined, kernel
from sonostream.engine.mesh import Mesh


def first_hits(
    mesh: Mesh, image_to_mesh: Matrix, region: Region, lines: int, offsets_mm: tuple[float, ...] = (0.0,)
) -> tuple[Array, Array]:
    """Trace evenly spaced scan lines to a mesh.

    Returns two (offsets, lines) arrays: the hit's `along` coordinate, or NaN, and the cosine of incidence.
    image_to_mesh: its third column is the image plane's unit normal.
    offsets_mm: the planes to trace, by their distance from the image.
    """
    scale = np.linalg.norm(image_to_mesh[:3, :3], axis=0)
    vertices = transform_points(np.linalg.inv(image_to_mesh), mesh.vertices) * scale
    x, y = region.to_pixels((np.arange(lines) + 0.5) / lines, np.array([[0.0], [1.0]]))
    starts, ends = np.stack([x, y], axis=-1) * scale[:2]
    faces = np.ascontiguousarray(mesh.faces, np.int64)
    along, cosine = _trace(vertices, faces, starts, ends - starts, np.array(offsets_mm, np.float64))
    return np.where(along < 1, along, np.nan), cosine


@kernel
def _trace(vertices: Array, faces: Array, starts: Array, rays: Array, offsets: Array) -> tuple[Array, Array]:
    """Vertices are in the image's millimetres, so each plane is one value of z."""
    along = np.ones((len(offsets), len(starts)))
    cosine = np.zeros((len(offsets), len(starts)))
    segment = np.empty((2, 2))
    lowest = offsets.min()
    highest = offsets.max()
    for face in range(len(faces)):
        heights = (vertices[faces[face, 0], 2], vertices[faces[face, 1], 2], vertices[faces[face, 2], 2])
        if min(heights) > highest or max(heights) <= lowest:
            continue
        normal_x, normal_y = _normal_in_plane(vertices, faces[face])
        for plane in range(len(offsets)):
            if not _cut(vertices, faces[face], offsets[plane], segment):
                continue
            for line in range(len(starts)):
                ray_x = rays[line, 0]
                ray_y = rays[line, 1]
                hit = _crossing(segment, starts[line, 0], starts[line, 1], ray_x, ray_y)
                if 0 <= hit < along[plane, line]:
                    along[plane, line] = hit
                    cosine[plane, line] = abs(normal_x * ray_x + normal_y * ray_y) / math.hypot(ray_x, ray_y)
    return along, cosine


@inlined
def _normal_in_plane(vertices: Array, corners: Array) -> tuple[float, float]:
    """The x and y of a triangle's unit normal."""
    a = vertices[corners[0]]
    b = vertices[corners[1]]
    c = vertices[corners[2]]
    u = (b[0] - a[0], b[1] - a[1], b[2] - a[2])
    v = (c[0] - a[0], c[1] - a[1], c[2] - a[2])
    x = u[1] * v[2] - u[2] * v[1]
    y = u[2] * v[0] - u[0] * v[2]
    z = u[0] * v[1] - u[1] * v[0]
    length = math.sqrt(x * x + y * y + z * z) + 1e-30
    return x / length, y / length


@inlined
def _cut(vertices: Array, corners: Array, z: float, segment: Array) -> bool:
    """Whether a triangle crosses the plane at this z. If so, `segment` is set to the x and y of the cut's two ends."""
    ends = 0
    for edge in range(3):
        start = corners[edge]
        end = corners[(edge + 1) % 3]
        start_height = vertices[start, 2] - z
        end_height = vertices[end, 2] - z
        if (start_height > 0) != (end_height > 0):
            share = start_height / (start_height - end_height)
            for axis in range(2):
                segment[ends, axis] = vertices[start, axis] + share * (vertices[end, axis] - vertices[start, axis])
            ends += 1
    return ends == 2


@inlined
def _crossing(segment: Array, x: float, y: float, ray_x: float, ray_y: float) -> float:
    """How far along a ray from (x, y) it crosses a segment, in lengths of the ray, or -1 if it passes it by."""
    to_x = segment[0, 0] - x
    to_y = segment[0, 1] - y
    span_x = segment[1, 0] - segment[0, 0]
    span_y = segment[1, 1] - segment[0, 1]
    first_side = to_x * ray_y - to_y * ray_x
    second_side = first_side + span_x * ray_y - span_y * ray_x
    if (first_side > 0) == (second_side > 0):
        return -1.0
    return float((to_x * span_y - to_y * span_x) / (ray_x * span_y - ray_y * span_x))
