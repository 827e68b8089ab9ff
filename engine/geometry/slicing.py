"""Where each scan line first meets a mesh."""

import math

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.geometry.region import Region
from sonostream.engine.jit import kernel
from sonostream.engine.mesh import Mesh


def first_hits(
    mesh: Mesh, image_to_mesh: Matrix, region: Region, lines: int, offsets_mm: tuple[float, ...] = (0.0,)
) -> tuple[Array, Array]:
    """Two (offsets, lines) arrays: the hit's `along` coordinate, or NaN, and the cosine of incidence.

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
    along, cosine = np.ones((len(offsets), len(starts))), np.zeros((len(offsets), len(starts)))
    cut = np.empty((2, 2))
    lowest, highest = offsets.min(), offsets.max()
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        za, zb, zc = vertices[a, 2], vertices[b, 2], vertices[c, 2]
        if min(za, zb, zc) > highest or max(za, zb, zc) <= lowest:
            continue
        ux, uy, uz = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], zb - za
        vx, vy, vz = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1], zc - za
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        area = math.sqrt(nx * nx + ny * ny + nz * nz) + 1e-30
        for plane in range(len(offsets)):
            found = 0
            for edge in range(3):
                p, q = faces[face, edge], faces[face, (edge + 1) % 3]
                zp, zq = vertices[p, 2] - offsets[plane], vertices[q, 2] - offsets[plane]
                if (zp > 0) != (zq > 0):
                    for axis in range(2):
                        cut[found, axis] = vertices[p, axis] + zp / (zp - zq) * (vertices[q, axis] - vertices[p, axis])
                    found += 1
            if found < 2:
                continue
            ex, ey = cut[1, 0] - cut[0, 0], cut[1, 1] - cut[0, 1]
            for line in range(len(starts)):
                dx, dy, rx, ry = (
                    cut[0, 0] - starts[line, 0],
                    cut[0, 1] - starts[line, 1],
                    rays[line, 0],
                    rays[line, 1],
                )
                side = dx * ry - dy * rx
                if (side > 0) == (side + ex * ry - ey * rx > 0):
                    continue
                hit = (dx * ey - dy * ex) / (rx * ey - ry * ex)
                if 0 <= hit < along[plane, line]:
                    along[plane, line] = hit
                    cosine[plane, line] = abs(nx * rx + ny * ry) / (area * math.sqrt(rx * rx + ry * ry))
    return along, cosine
