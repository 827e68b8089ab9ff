"""Notices when new frames stop agreeing with a trusted registration, as after a bump to the reference marker."""

from collections import deque

import numpy as np

from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.registration.result import Registration
from sonostream.engine.registration.target import Target

_FRAMES = 15
_FEWEST_POINTS = 10
_NEAR_MM = 25.0  # Bone farther than this from the CT is taken to be another bone.
_LEAST_MM = 1.5


class DriftWatch:
    """A watch on one volume's new frames. doubt: once it has seen a drift, why no registration can be trusted."""

    def __init__(self, target: Target) -> None:
        self.doubt = ""
        self._target = target
        self._trusted: Registration | None = None
        self._misses_mm: deque[float] = deque(maxlen=_FRAMES)

    def note(self, result: Registration) -> None:
        """Compares later frames with this registration, if it is trusted."""
        if result.trusted:
            self._trusted = result

    def add(self, points_mm: Array) -> None:
        """Takes a new frame's bone points, in the reference frame."""
        if self._trusted is None or self.doubt or len(points_mm) < _FEWEST_POINTS:
            return
        to_target = self._target.ct_to_target @ np.linalg.inv(self._trusted.ct_to_reference)
        miss_mm = float(np.median(self._target.offsets(transform_points(to_target, points_mm))[:, 3]))
        if miss_mm < _NEAR_MM:
            self._misses_mm.append(miss_mm)
        if len(self._misses_mm) < _FRAMES:
            return
        drift_mm = float(np.median(self._misses_mm))
        if drift_mm > max(_LEAST_MM, 3 * self._trusted.residual_mm):
            self.doubt = (
                f"New frames lay {drift_mm:.1f} mm from the registered CT. "
                "Was the reference marker bumped? Reset, and scan again."
            )
