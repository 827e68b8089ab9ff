"""A surface prepared for fitting: a lattice that gives any point's nearest spot on it."""

import numpy as np

from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.registration import fitting
from sonostream.engine.registration.nearest import spread
from sonostream.engine.registration.surfaces import Surface

_FAR_MM = 10.0
_FAR_SCALES = 8.0
_MARGIN_MM = 6.0
_FINEST_CELL_MM = 1.0
_MOST_CELLS = 6e6


class DistanceField:
    """The distance from a surface. Points are in the CT's frame, and poses are (n, 4, 4), from a scan's to the CT's.

    The lattice lies along the surface's principal axes, which keeps it small.
    """

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        axes = np.linalg.eigh(np.cov(surface.points.T))[1].T
        axes[0] *= np.linalg.det(axes)
        turned = surface.points @ axes.T
        self.ct_to_lattice = np.eye(4)
        self.ct_to_lattice[:3] = np.column_stack([axes, _MARGIN_MM - turned.min(axis=0)])
        self._lattice_to_ct = np.linalg.inv(self.ct_to_lattice)
        self.lattice = _lattice(turned + self.ct_to_lattice[:3, 3], surface.normals @ axes.T)

    def fit(self, poses: Array, points: Array, scales_mm: Array) -> tuple[Array, Array]:
        """Improve each pose by one step for each scale. Returns the poses and their (n, points) distances."""
        centre = points.mean(axis=0)
        centred = self.centred(poses, centre)
        distances = fitting.fit(self.lattice, centred, points - centre, np.append(scales_mm, 1.0))
        return self.uncentred(centred, centre), distances

    def offsets(self, points: Array) -> tuple[Array, Array]:
        """Each point's unit direction away from the surface, and its distance."""
        offsets = fitting.offsets(self.lattice, transform_points(self.ct_to_lattice, points))
        return offsets[:, :3] @ self.ct_to_lattice[:3, :3], offsets[:, 3]

    def distances(self, points: Array) -> Array:
        """Each point's distance from the surface."""
        return fitting.offsets(self.lattice, transform_points(self.ct_to_lattice, points))[:, 3]

    def centred(self, poses: Array, centre: Array) -> Array:
        """Poses as the kernel takes them: (n, 3, 4), from a scan whose origin is `centre` to the lattice."""
        centred = self.ct_to_lattice[:3] @ poses
        centred[:, :, 3] += centred[:, :, :3] @ centre
        return np.asarray(centred)

    def uncentred(self, centred: Array, centre: Array) -> Array:
        """The inverse of `centred`."""
        poses = np.zeros((len(centred), 4, 4))
        poses[:, :3] = centred
        poses[:, :3, 3] -= centred[:, :, :3] @ centre
        poses[:, 3, 3] = 1
        return np.asarray(self._lattice_to_ct @ poses)


def cost(distance_mm: Array, scale_mm: float) -> Array:
    """Cauchy's negative log-likelihood, whose differences compare fits fairly however rough the scan is.

    It is capped, since a point that far away belongs to something else.
    """
    far_mm = min(_FAR_MM, _FAR_SCALES * scale_mm)
    return np.asarray(np.log(1 + (np.minimum(distance_mm, far_mm) / scale_mm) ** 2))


def _lattice(points: Array, normals: Array) -> fitting.Lattice:
    size_mm = points.max(axis=0) + _MARGIN_MM
    cell_mm = max(_FINEST_CELL_MM, float(np.prod(size_mm) / _MOST_CELLS) ** (1 / 3))
    owners = np.full(np.ceil(size_mm / cell_mm).astype(int), -1, np.int32)
    most_central_last = np.argsort(-np.linalg.norm(points / cell_mm % 1 - 0.5, axis=1))
    owners[tuple((points[most_central_last] / cell_mm).astype(int).T)] = most_central_last
    spread(owners)
    samples = np.hstack([points, normals]).astype(np.float32)
    return fitting.Lattice(owners.view(np.uint32), samples, cell_mm)
