"""How firmly a scan's shape holds a pose, and how far from the truth a fitted pose is likely to be.

A small move is six numbers: a turn about a centre in radians, then a shift in millimetres.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sonostream.engine.arrays import Array, cell_numbers
from sonostream.engine.registration.evidence import roughness_mm
from sonostream.engine.registration.poses import squared_motion
from sonostream.engine.registration.result import Weakest

_PATCH_MM = 25.0
_MOST_PATCHES = 20
_HIDDEN_PATCH_ERROR_MM = 0.7
_ERROR_PER_RESIDUAL = 1.5
_DRAWS = 2000
_TAIL = 1.07  # The errors' sizes are themselves uncertain, so their tail is longer than a normal distribution's.


class Hold:
    """How firmly some points hold a pose.

    points, normals: (n, 3) in the reference frame. distances_mm: (n,), from the CT.
    information: (6, 6), the mean squared distance that a small move about `centre` takes the points off the CT.
    """

    def __init__(self, points: Array, normals: Array, distances_mm: Array) -> None:
        weights = 1 / (1 + (distances_mm / (2 * roughness_mm(distances_mm))) ** 4)
        weights /= weights.sum()
        self.centre = weights @ points
        rows = np.hstack([np.cross(points - self.centre, normals), normals])
        self.information = rows.T @ (rows * weights[:, None]) + 1e-9 * np.eye(6)
        self._points = points
        self._weights = weights
        self._residual_mm = float(np.median(distances_mm))

    def least_share(self) -> float:
        """The least share of any move's square that takes the points off the CT. On a cylinder it is 0."""
        return float(linalg.eigvalsh(self.information, self._motion())[0])

    def loosest_moves(self, count: int) -> Array:
        """(count, 6): the small moves that take the points off the CT least. Each moves them by 1 mm."""
        return np.asarray(linalg.eigh(self.information, self._motion())[1].T[:count])

    def _motion(self) -> Array:
        return squared_motion(self._points - self.centre) + 1e-6 * np.eye(6)

    def weakest(self) -> Weakest:
        """The direction and the axis that are held least. To be wary, each large patch counts as one poor point."""
        patch_weights = np.bincount(cell_numbers(self._points, _PATCH_MM), self._weights)
        patches = min(1 / np.sum(patch_weights**2), _MOST_PATCHES)
        patch_variance = _HIDDEN_PATCH_ERROR_MM**2 + (_ERROR_PER_RESIDUAL * self._residual_mm) ** 2
        covariance = np.linalg.inv(self.information) * patch_variance / patches
        turns, axes = np.linalg.eigh(covariance[:3, :3])
        slides, directions = np.linalg.eigh(covariance[3:, 3:])
        return Weakest(
            direction=tuple(directions[:, 2].round(3).tolist()),
            uncertainty_mm=round(float(np.sqrt(slides[2])), 2),
            rotation_axis=tuple(axes[:, 2].round(3).tolist()),
            uncertainty_deg=round(float(np.degrees(np.sqrt(turns[2]))), 2),
        )


class PoseError(NamedTuple):
    """The likely error of a pose: the (6, 6) covariance of a small move about a centre in the reference frame."""

    centre: Array
    covariance: Array

    def at(self, targets: Array) -> tuple[float, float]:
        """The expected error and its 95% bound, where the error is the root mean square over (n, 3) points."""
        variances = np.abs(np.linalg.eigvals(self.covariance @ squared_motion(targets - self.centre)))
        squares = np.random.default_rng(0).normal(size=(_DRAWS, 6)) ** 2 @ np.sort(variances)
        return float(np.sqrt(variances.sum())), _TAIL * float(np.sqrt(np.percentile(squares, 95)))
