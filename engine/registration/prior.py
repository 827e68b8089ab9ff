"""A registered CT as one more cue for the bone map."""

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.registration.target import Target

_ERROR_MM = 1.5  # Registration and tracking together.
# Likelihood ratios. The CT cannot draw bone that the image does not show.
_ON_SURFACE = 3.0
_ELSEWHERE = 0.05


class CtPrior:
    """Raises the odds of bone on a registered CT's surface, and lowers them elsewhere."""

    def __init__(self, target: Target, ct_to_reference: Matrix) -> None:
        self._field = target.picked
        self._reference_to_ct = np.linalg.inv(ct_to_reference)

    def __call__(self, grid: ScanGrid, image_to_reference: Matrix) -> Array:
        """Each cell's log-likelihood ratio."""
        matrix = self._reference_to_ct @ image_to_reference
        points = grid.x_px.reshape(-1, 1) * matrix[:3, 0] + grid.y_px.reshape(-1, 1) * matrix[:3, 1] + matrix[:3, 3]
        distance = self._field.distances(points).reshape(grid.shape)
        return np.log(_ELSEWHERE + _ON_SURFACE * np.exp(-0.5 * (distance / _ERROR_MM) ** 2)).astype(np.float32)
