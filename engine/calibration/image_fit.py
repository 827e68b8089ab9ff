"""What the two ways to calibrate a probe share: the images' lag behind the poses, and the matrix that is fitted.

`axes` is (3, 3), in the probe's frame. Its rows are a column's step, a row's step and the first pixel's place.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import SonostreamError

_LARGEST_SKEW_DEG = 5.0
_COARSE_LAGS_S = np.linspace(-0.3, 0.3, 13)
_FINE_LAGS_S = np.linspace(-0.04, 0.04, 17)
_LEAST_LAG_S = 0.012
_TELLING_LAG_S = 0.5
_LEAST_UNEXPLAINED_SHARE = 0.6
_CLEAR_GAIN = 0.97
_LONGEST_GAP_S = 0.5


class PoseTrack(NamedTuple):
    """The (n, 4, 4) poses that came with a sweep's frames, and their (n,) times."""

    poses: Array
    times_s: Array

    def delayed(self, lag_s: float) -> Array:
        """The pose this long before each frame. Nothing is interpolated across a gap, or a step back in time."""
        if lag_s == 0:
            return self.poses
        steps_s = np.diff(self.times_s)
        breaks = np.flatnonzero(~((steps_s > 0) & (steps_s < _LONGEST_GAP_S))) + 1
        stretches = zip(np.split(self.times_s, breaks), np.split(self.poses.reshape(-1, 16), breaks), strict=True)
        delayed = [
            np.column_stack([np.interp(times_s - lag_s, times_s, values) for values in numbers.T])
            if len(times_s) > 1
            else numbers
            for times_s, numbers in stretches
        ]
        return np.concatenate(delayed).reshape(-1, 4, 4)


def can_show_lag(pixels: Array, points_at: Callable[[float], Array]) -> bool:
    """Whether the motion tells a lag from a calibration. At one steady speed, a lag looks like a shift of the image.

    pixels: (n, 3), each (column, row, 1). points_at: gives their (n, 3) true places under a lag.
    """
    moves_mm = points_at(_TELLING_LAG_S) - points_at(0.0)
    unexplained_mm = moves_mm - pixels @ np.linalg.lstsq(pixels, moves_mm)[0]
    return bool(np.linalg.norm(unexplained_mm) > _LEAST_UNEXPLAINED_SHARE * np.linalg.norm(moves_mm))


def best_lag_s(error_of: Callable[[float], float]) -> float:
    """The lag with the least error, or zero unless that is clearly better.

    Interpolation smooths the tracker's noise, which lowers the error at any lag. So the opposite lag must lose too.
    """
    coarse_s = min(_COARSE_LAGS_S, key=error_of)
    lag_s = round(float(min(coarse_s + _FINE_LAGS_S, key=error_of)), 3)
    if abs(lag_s) < _LEAST_LAG_S:
        return 0.0
    return lag_s if error_of(lag_s) < _CLEAR_GAIN * min(error_of(0.0), error_of(-lag_s)) else 0.0


def image_matrix(axes: Array) -> Matrix:
    """`image_to_probe`. Its third column is the image's normal, as long as a pixel."""
    normal = np.cross(axes[0], axes[1])
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([axes[0], axes[1], normal / np.sqrt(np.linalg.norm(normal)), axes[2]])
    return matrix


def require_square(axes: Array) -> None:
    """Refuse a fit whose rows and columns are not at right angles."""
    cosine = axes[0] @ axes[1] / np.linalg.norm(axes[0]) / np.linalg.norm(axes[1])
    skew_deg = np.degrees(np.arcsin(min(abs(cosine), 1)))
    if skew_deg > _LARGEST_SKEW_DEG:
        raise SonostreamError(
            f"The image's axes come out {skew_deg:.0f}° off square. Move more, and check the calibrations and any "
            "phantom's definition that this one builds on."
        )
