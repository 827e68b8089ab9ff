"""Where the 3-D view looks from, and how it keeps a growing bone in sight without jumping."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sonostream.engine.arrays import Array, Matrix

_LEAST_REACH_MM = 30.0
_MARGIN = 1.2
_ROOM_TO_GROW = 1.45
_TIP_RADIANS = -0.45
_LEAST_SWEEP_MM = 10.0
_ELONGATED = 3.0
_STRAY_PERCENT = 0.2
_GLIDE_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Camera:
    """A view without perspective.

    axes: (3, 3), whose rows are the picture's right, its down, and the line of sight.
    reach_mm: (2,), how far it shows at least, sideways and upwards from `centre_mm`.
    """

    axes: Array
    centre_mm: Array
    reach_mm: Array

    @classmethod
    def facing(cls, points_mm: Array, image_to_reference: Matrix | None) -> Self:
        """A camera that looks along the beam, tipped a little, with the bone's length across the picture."""
        pose = np.eye(4) if image_to_reference is None else image_to_reference
        beam = pose[:3, 1] / np.linalg.norm(pose[:3, 1])
        right = np.cross(pose[:3, 0], beam)  # A sweep that has only begun will go this way.
        right /= np.linalg.norm(right)
        some_mm = _some(points_mm)
        if len(some_mm) > 2 and np.ptp(some_mm @ right) > _LEAST_SWEEP_MM:
            across_beam = np.array([right, np.cross(beam, right)])
            variances, directions = np.linalg.eigh(np.cov(across_beam @ some_mm.T))
            if variances[1] > _ELONGATED * variances[0]:
                right = directions[:, 1] @ across_beam
        right *= np.sign(right[np.abs(right).argmax()])  # An eigenvector's sign is arbitrary.
        level = cls(np.array([right, np.cross(beam, right), beam]), np.zeros(3), np.full(2, _LEAST_REACH_MM))
        return level.turned(0, _TIP_RADIANS).fitted(points_mm)

    def fitted(self, points_mm: Array, margin: float = _MARGIN) -> Self:
        """The camera, moved and zoomed to show these points."""
        if not len(points_mm):
            return self
        low, high = self._bounds_mm(points_mm)
        reach_mm = np.maximum((high - low)[:2] / 2 * margin, _LEAST_REACH_MM)
        return replace(self, centre_mm=self.centre_mm + (low + high) / 2 @ self.axes, reach_mm=reach_mm)

    def keeping_in_sight(self, points_mm: Array, size: tuple[float, float]) -> Self:
        """This very camera while a picture of this size shows the points, and otherwise one with room to spare."""
        if not len(points_mm):
            return self
        farthest_mm = np.abs(self._bounds_mm(points_mm)).max(axis=0)[:2]
        if (farthest_mm <= np.multiply(size, self.pixel_mm(size) / 2)).all():
            return self
        return self.fitted(points_mm, _ROOM_TO_GROW)

    def glided(self, goal: Self) -> Self:
        """One step towards a camera with the same axes, or that camera itself once it is near."""
        shift_mm = goal.centre_mm - self.centre_mm
        growth_mm = goal.reach_mm - self.reach_mm
        if max(np.abs(shift_mm).max(), np.abs(growth_mm).max()) < goal.reach_mm.max() / 500:
            return goal
        return replace(
            goal, centre_mm=self.centre_mm + _GLIDE_SHARE * shift_mm, reach_mm=self.reach_mm + _GLIDE_SHARE * growth_mm
        )

    def turned(self, sideways: float, downwards: float) -> Self:
        """The camera after the near side of the bone is dragged by these angles, in radians."""
        about_down = _turn(sideways, 0, 2)
        about_right = _turn(downwards, 1, 2)
        return replace(self, axes=about_right @ about_down @ self.axes)

    def pixel_mm(self, size: tuple[float, float]) -> float:
        """The size of a pixel, in a picture of this width and height."""
        return float((2 * self.reach_mm / size).max())

    def place(self, points_mm: Array) -> Array:
        """How far each of (..., 3) points is to the right of the centre, below it, and behind it."""
        return np.asarray((points_mm - self.centre_mm) @ self.axes.T)

    def _bounds_mm(self, points_mm: Array) -> Array:
        return np.asarray(np.percentile(self.place(_some(points_mm)), [_STRAY_PERCENT, 100 - _STRAY_PERCENT], axis=0))


def _some(points_mm: Array) -> Array:
    return points_mm[:: len(points_mm) // 3000 + 1]


def _turn(radians: float, first: int, second: int) -> Array:
    """The rotation that takes one axis towards another."""
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = np.cos(radians)
    matrix[second, first] = np.sin(radians)
    matrix[first, second] = -np.sin(radians)
    return matrix
