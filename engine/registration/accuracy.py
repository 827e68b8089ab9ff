"""How far from the truth a fitted pose is likely to be.

Thousands of points do not average their errors away, because neighbours share them. So each patch of the scan counts
as one measurement, and the whole scan shares one more error, the calibration's, which no fit can show.
"""

import numpy as np

from sonostream.engine.arrays import Array, cell_numbers
from sonostream.engine.registration.evidence import roughness_mm
from sonostream.engine.registration.result import Weakest

_PATCH_MM = 25.0
_MOST_PATCHES = 20
_HIDDEN_PATCH_ERROR_MM = 0.7
_ERROR_PER_RESIDUAL = 1.5
_CALIBRATION_ERROR_MM = 0.33
_DRAWS = 2000


class Accuracy:
    """The uncertainty of a pose that was fitted to some points.

    points, normals: (n, 3) in the reference frame. distances_mm: (n,), from the CT.
    """

    def __init__(self, points: Array, normals: Array, distances_mm: Array) -> None:
        weights = 1 / (1 + (distances_mm / (2 * roughness_mm(distances_mm))) ** 4)
        weights /= weights.sum()
        self._centre = weights @ points
        rows = np.hstack([np.cross(points - self._centre, normals), normals])
        information = rows.T @ (rows * weights[:, None]) + 1e-9 * np.eye(6)
        patches = min(1 / np.sum(np.bincount(cell_numbers(points, _PATCH_MM), weights) ** 2), _MOST_PATCHES)
        patch_variance = _HIDDEN_PATCH_ERROR_MM**2 + (_ERROR_PER_RESIDUAL * np.median(distances_mm)) ** 2
        self._covariance = np.linalg.inv(information) * patch_variance / patches

    def weakest(self) -> Weakest:
        """The direction and the axis that the scan holds least."""
        covariance = self._covariance
        turns, axes = np.linalg.eigh(covariance[:3, :3])
        slides, directions = np.linalg.eigh(covariance[3:, 3:])
        return Weakest(
            direction=tuple(directions[:, 2].round(3).tolist()),
            uncertainty_mm=round(float(np.sqrt(slides[2])), 2),
            rotation_axis=tuple(axes[:, 2].round(3).tolist()),
            uncertainty_deg=round(float(np.degrees(np.sqrt(turns[2]))), 2),
        )

    def errors_mm(self, targets: Array) -> tuple[float, float]:
        """The expected error and its 95% bound, where the error is the root mean square over (n, 3) points."""
        covariance = self._covariance.copy()
        covariance[3:, 3:] += np.eye(3) * _CALIBRATION_ERROR_MM**2
        arms = targets - self._centre
        motions = np.concatenate([np.cross(np.eye(3), arms[:, None]), np.tile(np.eye(3), (len(arms), 1, 1))], axis=1)
        squared_motion = np.einsum("nid,njd->ij", motions, motions) / len(arms)
        variances = np.abs(np.linalg.eigvals(covariance @ squared_motion))
        squares = np.random.default_rng(0).normal(size=(_DRAWS, 6)) ** 2 @ np.sort(variances)
        return float(np.sqrt(variances.sum())), float(np.sqrt(np.percentile(squares, 95)))
