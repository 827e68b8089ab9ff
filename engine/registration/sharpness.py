"""The lag that a sweep shows without a CT: where it passes over bone twice, only the right lag makes both agree."""

import numpy as np

from sonostream.engine.arrays import cell_numbers
from sonostream.engine.registration.corrections import Correction, frame_interval_s
from sonostream.engine.registration.scan import Cloud

_LAGS_FRAMES = np.arange(-24, 25)
_CELL_MM = 3.0
_LEAST_GAIN = 1.15


def sharpest_lag_s(cloud: Cloud) -> float:
    """The lag at which the points crowd together most, or 0 if none makes them crowd clearly more."""
    if cloud.frames is None or not cloud.frames.can_show_lag():
        return 0.0
    lags_s = _LAGS_FRAMES * frame_interval_s(cloud.frames)
    crowding = np.array([_crowding(cloud.corrected(Correction(lag_s=lag_s))) for lag_s in lags_s])
    if crowding.max() < _LEAST_GAIN * _crowding(cloud):
        return 0.0
    return float(lags_s[crowding.argmax()])


def _crowding(cloud: Cloud) -> float:
    """How many points a cell holds, on average over those that hold any."""
    return len(cloud.points) / float(cell_numbers(cloud.points, _CELL_MM).max() + 1)
