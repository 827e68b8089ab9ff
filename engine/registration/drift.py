"""Notices when new frames stop agreeing with a trusted registration, as after a bump to the reference marker."""

from collections import deque

import msgspec
import numpy as np

from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.registration.result import Registration
from sonostream.engine.registration.target import Target

_FRAMES = 15
_NEAR_MM = 25.0  # Bone farther than this from the CT is taken to be another bone.
_LEAST_MM = 1.5


class DriftWatch:
    """Once it has seen a drift, the volume holds both positions, so trust stays withdrawn until a reset."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._trusted: Registration | None = None
        self._misses_mm: deque[float] = deque(maxlen=_FRAMES)
        self._drift_mm = 0.0

    def add(self, points_mm: Array) -> None:
        """A new frame's bone points, in the reference frame."""
        if self._trusted is None or self._drift_mm or len(points_mm) < 10:
            return
        to_target = self._target.ct_to_target @ np.linalg.inv(self._trusted.ct_to_reference)
        miss_mm = float(np.median(self._target.offsets(transform_points(to_target, points_mm))[:, 3]))
        if miss_mm < _NEAR_MM:
            self._misses_mm.append(miss_mm)
        if len(self._misses_mm) == _FRAMES and np.median(self._misses_mm) > max(
            _LEAST_MM, 3 * self._trusted.residual_mm
        ):
            self._drift_mm = float(np.median(self._misses_mm))

    def judged(self, result: Registration) -> Registration:
        if self._drift_mm:
            doubt = f"New frames lay {self._drift_mm:.1f} mm from the registered CT. "
            doubt += "Was the reference marker bumped? Reset, and scan again."
            return msgspec.structs.replace(result, trusted=False, doubts=[doubt, *result.doubts])
        self._trusted = result if result.trusted else self._trusted
        return result
