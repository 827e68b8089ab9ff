"""A CT surface prepared for fitting, and the robust point-to-plane fit that runs on it.

A lattice holds the nearest surface point to each of its cells, so a look-up costs two reads.
"""

import math

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.jit import kernel
from sonostream.engine.registration.surfaces import Surface

FAR_MM = 10.0  # Beyond this a point is a stray, however far.
_MARGIN_MM = 6.0
_FINEST_CELL_MM = 1.0
_MOST_CELLS = 6e6
_STRIDE = 1.5  # Reweighted least squares takes steps that are too short, so lengthen those near the end.


class Target:
    """Its own frame lies along the surface's principal axes, which keeps the lattice small.

    Poses are (n, 3, 4) float64, from a scan's frame to this one.
    """

    def __init__(self, surface: Surface) -> None:
        if len(surface.points) < 100:
            raise SonostreamError("The CT holds too little bone to register to.")
        axes = np.linalg.eigh(np.cov(surface.points.T))[1].T
        axes[0] *= np.linalg.det(axes)
        turned = surface.points @ axes.T
        size_mm = np.ptp(turned, axis=0) + 2 * _MARGIN_MM
        self.ct_to_target = np.eye(4)
        self.ct_to_target[:3] = np.column_stack([axes, _MARGIN_MM - turned.min(axis=0)])
        self.points, self.normals = turned + self.ct_to_target[:3, 3], surface.normals @ axes.T
        cell_mm = max(_FINEST_CELL_MM, float(np.prod(size_mm) / _MOST_CELLS) ** (1 / 3))
        owners = np.full(np.ceil(size_mm / cell_mm).astype(int), -1, np.int32)
        order = np.argsort(-np.linalg.norm(self.points / cell_mm % 1 - 0.5, axis=1))  # The most central is set last.
        owners[tuple((self.points[order] / cell_mm).astype(int).T)] = order
        nearest = ndimage.distance_transform_edt(owners < 0, return_distances=False, return_indices=True)
        self._lattice = owners[tuple(nearest)], np.hstack([self.points, self.normals]).astype(np.float32), cell_mm

    def fit(self, poses: Array, points: Array, scales_mm: Array) -> Array:
        """Improves each pose in place, one step per scale, and returns its `cost` at the last scale."""
        return _fit(*self._lattice, poses, np.ascontiguousarray(points, np.float64), np.asarray(scales_mm, np.float64))

    def offsets(self, points: Array) -> Array:
        """(n, 4) for points in this frame: the unit direction away from the surface, and the distance."""
        return _offsets(*self._lattice, np.ascontiguousarray(points, np.float64))


@kernel
def cost(distance_mm: Array, scale_mm: float) -> Array:
    """Cauchy's negative log-likelihood: differences compare fits fairly, whatever the scan's roughness."""
    return np.log(1 + (np.minimum(distance_mm, FAR_MM) / scale_mm) ** 2)


@kernel
def _offset(lattice: Array, surface: Array, cell_mm: float, x: float, y: float, z: float) -> tuple[float, ...]:
    i = min(max(int(x / cell_mm), 0), lattice.shape[0] - 1)
    j = min(max(int(y / cell_mm), 0), lattice.shape[1] - 1)
    k = min(max(int(z / cell_mm), 0), lattice.shape[2] - 1)
    n = lattice[i, j, k]
    dx, dy, dz = x - surface[n, 0], y - surface[n, 1], z - surface[n, 2]
    nx, ny, nz = np.float64(surface[n, 3]), np.float64(surface[n, 4]), np.float64(surface[n, 5])
    height = dx * nx + dy * ny + dz * nz
    tx, ty, tz = dx - height * nx, dy - height * ny, dz - height * nz
    # Sideways distance within a cell or two only says that the samples are apart; beyond, the surface has ended.
    aside, slack = tx * tx + ty * ty + tz * tz, 2 * cell_mm
    if aside <= slack * slack:
        sign = 1.0 if height >= 0 else -1.0
        return sign * nx, sign * ny, sign * nz, abs(height)
    kept = 1 - slack / math.sqrt(aside)
    dx, dy, dz = height * nx + kept * tx, height * ny + kept * ty, height * nz + kept * tz
    distance = math.sqrt(dx * dx + dy * dy + dz * dz) + 1e-9
    return dx / distance, dy / distance, dz / distance, distance


@kernel
def _offsets(lattice: Array, surface: Array, cell_mm: float, points: Array) -> Array:
    result = np.empty((len(points), 4))
    for n in range(len(points)):
        result[n, 0], result[n, 1], result[n, 2], result[n, 3] = _offset(
            lattice, surface, cell_mm, points[n, 0], points[n, 1], points[n, 2]
        )
    return result


@kernel
def _solve(system: Array) -> None:
    """Gauss-Jordan on a positive definite (6, 7) system. The last column becomes the answer."""
    for pivot in range(6):
        for column in range(6, pivot - 1, -1):
            system[pivot, column] /= system[pivot, pivot]
        for row in range(6):
            if row != pivot:
                for column in range(6, pivot - 1, -1):
                    system[row, column] -= system[row, pivot] * system[pivot, column]


@kernel
def _advance(pose: Array, system: Array) -> None:
    """Turns about the scan's origin by the answer's first half, and shifts by its second."""
    x, y, z = system[0, 6] / 2, system[1, 6] / 2, system[2, 6] / 2
    k = 2 / (1 + x * x + y * y + z * z)
    for axis in range(3):
        a, b, c = pose[0, axis], pose[1, axis], pose[2, axis]
        u, v, w = y * c - z * b, z * a - x * c, x * b - y * a
        pose[0, axis] = a + k * (u + y * w - z * v)
        pose[1, axis] = b + k * (v + z * u - x * w)
        pose[2, axis] = c + k * (w + x * v - y * u)
        pose[axis, 3] += system[3 + axis, 6]


@kernel
def _fit(lattice: Array, surface: Array, cell_mm: float, poses: Array, points: Array, scales: Array) -> Array:
    costs, distances = np.empty(len(poses)), np.empty(len(points))
    rows, system = np.empty((7, len(points))), np.empty((6, 7))
    for index in range(len(poses)):
        m = poses[index]
        for step in range(len(scales)):
            for n in range(len(points)):
                px, py, pz = points[n, 0], points[n, 1], points[n, 2]
                x = m[0, 0] * px + m[0, 1] * py + m[0, 2] * pz
                y = m[1, 0] * px + m[1, 1] * py + m[1, 2] * pz
                z = m[2, 0] * px + m[2, 1] * py + m[2, 2] * pz
                nx, ny, nz, distances[n] = _offset(lattice, surface, cell_mm, x + m[0, 3], y + m[1, 3], z + m[2, 3])
                rows[0, n], rows[1, n], rows[2, n] = y * nz - z * ny, z * nx - x * nz, x * ny - y * nx
                rows[3, n], rows[4, n], rows[5, n] = nx, ny, nz
            if step == len(scales) - 1:
                break
            total = 0.0
            for n in range(len(points)):
                # Cauchy's weight, tapered to nothing for strays.
                ratio = distances[n] / scales[step]
                rows[6, n] = max(1 - (ratio / 8) ** 2, 0.0) / (1 + ratio * ratio)
                total += rows[6, n]
            for a in range(6):
                for b in range(a, 6):
                    product = 0.0
                    for n in range(len(points)):
                        product += rows[6, n] * rows[a, n] * rows[b, n]
                    system[a, b] = system[b, a] = product
                product = 0.0
                for n in range(len(points)):
                    product -= rows[6, n] * rows[a, n] * distances[n]
                system[a, 6] = product
                system[a, a] += (total + 1e-3) * (0.3 if a < 3 else 1e-3)  # Holds a direction that slides freely.
            _solve(system)
            if step > 3:
                for a in range(6):
                    system[a, 6] *= _STRIDE
            _advance(m, system)
        costs[index] = cost(distances, scales[-1]).mean()
    return costs
