"""Interpolates poses that arrive apart from the images, from earlier events alone."""

from bisect import bisect_left
from collections import deque
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import Config
from sonostream.engine.events import Pose
from sonostream.engine.geometry.transforms import is_calibration

MAX_GAP_S = 0.5
HOLD_S = 0.02  # A frame this little newer than the last pose takes that pose.
_HISTORY = 2048
_MAX_NAMES = 64


class _Sample(NamedTuple):
    time_s: float
    matrix: Matrix
    status: str


class PoseHistory:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._samples: dict[str, deque[_Sample]] = {}

    def add(self, pose: Pose) -> None:
        for name, matrix in pose.transforms.items():
            if name not in self._samples and len(self._samples) >= _MAX_NAMES:
                continue
            samples = self._samples.setdefault(name, deque(maxlen=_HISTORY))
            if samples and not pose.time_s >= samples[-1].time_s:
                samples.clear()  # The clock was set back, so older samples belong to another timeline.
            samples.append(_Sample(pose.time_s, np.array(matrix, np.float64), pose.statuses.get(name, "OK")))

    def at(self, time_s: float) -> tuple[dict[str, Matrix], dict[str, str]]:
        """Each transform at that time, and its status, which names the cause where there is none."""
        found = {name: self._sample(name, time_s) for name in self._samples}
        return {n: s.matrix for n, s in found.items()}, {n: s.status for n, s in found.items()}

    def _sample(self, name: str, time_s: float) -> _Sample:
        samples = self._samples[name]
        newest = samples[-1]
        calibration = is_calibration(name, self._config) and self._config.reference_frame not in name
        if calibration or 0 <= time_s - newest.time_s <= HOLD_S:
            return newest
        index = bisect_left(samples, time_s, key=lambda sample: sample.time_s)
        if index < len(samples) and samples[index].time_s == time_s:
            return samples[index]
        if index in (0, len(samples)):
            return newest._replace(status="NO_POSE_AT_THIS_TIME")
        before, after = samples[index - 1], samples[index]
        for sample in (before, after):
            if sample.status != "OK" or not np.isfinite(sample.matrix).all():
                return sample
        if after.time_s - before.time_s > MAX_GAP_S:
            return newest._replace(status="GAP_IN_POSES")
        share = (time_s - before.time_s) / (after.time_s - before.time_s)
        return _Sample(time_s, _between(before.matrix, after.matrix, share), "OK")


def _between(first: Matrix, second: Matrix, share: float) -> Matrix:
    """Linear in position and spherical in rotation. Any scale or shear in `first` is kept."""
    from scipy.spatial.transform import Rotation

    result = first + share * (second - first)
    step = second[:3, :3] @ np.linalg.pinv(first[:3, :3])
    if np.linalg.det(step) > 0.5:
        turn = Rotation.from_rotvec(share * Rotation.from_matrix(step).as_rotvec())
        result[:3, :3] = turn.as_matrix() @ first[:3, :3]
    return result
