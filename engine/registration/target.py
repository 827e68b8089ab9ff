"""A CT surface prepared for fitting."""

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.registration import fitting
from sonostream.engine.registration.surfaces import Surface

FAR_MM = 10.0  # Beyond this a point is a stray, however far.
_MARGIN_MM = 6.0
_FINEST_CELL_MM = 1.0
_MOST_CELLS = 6e6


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
        samples = np.hstack([self.points, self.normals]).astype(np.float32)
        self._lattice = fitting.Lattice(owners[tuple(nearest)].view(np.uint32), samples, cell_mm)

    def fit(self, poses: Array, points: Array, scales_mm: Array) -> Array:
        """Improves each pose in place, one step per scale, and returns its `cost` at the last scale."""
        return np.asarray(cost(fitting.fit(self._lattice, poses, points, scales_mm), float(scales_mm[-1])).mean(axis=1))

    def offsets(self, points: Array) -> Array:
        """(n, 4) for points in this frame: the unit direction away from the surface, and the distance."""
        return fitting.offsets(self._lattice, points)


def cost(distance_mm: Array, scale_mm: float) -> Array:
    """Cauchy's negative log-likelihood: differences compare fits fairly, whatever the scan's roughness."""
    return np.asarray(np.log(1 + (np.minimum(distance_mm, FAR_MM) / scale_mm) ** 2))
