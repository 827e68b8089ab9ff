"""Interpolates poses that arrive apart from the images, from earlier events alone."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import Config
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.transforms import chains_from, is_calibration

MAX_GAP_S = 0.5
HOLD_S = 0.02  # A frame this little newer than the last pose takes that pose.
_SAME_TIME_S = 1e-5
_REPEATED = "REPEATED_TIMESTAMP"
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
            sample = _Sample(pose.time_s, np.array(matrix, np.float64), pose.statuses.get(name, "OK"))
            if samples and samples[-1].time_s == pose.time_s and not self._is_fixed(name):
                earlier = samples.pop()
                if earlier.status == _REPEATED or not np.array_equal(earlier.matrix, sample.matrix):
                    sample = sample._replace(status=_REPEATED)
            samples.append(sample)

    def __bool__(self) -> bool:
        return bool(self._samples)

    def for_frame(self, frame: Frame) -> tuple[dict[str, Matrix], dict[str, str]]:
        """The frame's own transforms and the others at its time. Where there is none, the status says why."""
        time_s = frame.time_s - self._config.lag_s
        found = {name: self._sample(name, time_s) for name in self._samples if name not in frame.transforms}
        transforms, statuses = {n: s.matrix for n, s in found.items()}, {n: s.status for n, s in found.items()}
        return {**transforms, **frame.transforms}, {**statuses, **frame.statuses}

    def is_behind(self, frame: Frame) -> bool:
        """Whether poses that are still to come would serve this frame better."""
        names = (*self._samples, *frame.transforms, *self._config.transforms)
        chain = chains_from(self._config.image_frame, names).get(self._config.reference_frame)
        needed = [name for name, _ in chain or () if name in self._samples and name not in frame.transforms]
        time_s = frame.time_s - self._config.lag_s - _SAME_TIME_S
        return chain is None or any(
            self._samples[name][-1].time_s < time_s for name in needed if not self._is_fixed(name)
        )

    def _is_fixed(self, name: str) -> bool:
        return is_calibration(name, self._config) and self._config.reference_frame not in name

    def _sample(self, name: str, time_s: float) -> _Sample:
        samples = self._samples[name]
        newest = samples[-1]
        if self._is_fixed(name) or 0 <= time_s - newest.time_s <= HOLD_S:
            return newest
        index = bisect_left(samples, time_s - _SAME_TIME_S, key=lambda sample: sample.time_s)
        if index < len(samples) and samples[index].time_s <= time_s + _SAME_TIME_S:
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
    result = first + share * (second - first)
    step = second[:3, :3] @ np.linalg.pinv(first[:3, :3])
    skew = (step - step.T) / 2
    sine = float(np.linalg.norm(skew)) / math.sqrt(2)
    if sine > 1e-6 and np.abs(step.T @ step - np.eye(3)).max() < 0.05:  # Otherwise one of them is not rigid.
        angle, cross = share * math.atan2(sine, (step.trace() - 1) / 2), skew / sine
        result[:3, :3] = (np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross) @ first[:3, :3]
    return result


def interleaved(frames: Iterable[Frame], poses: Iterable[Pose], lag_s: float) -> Iterator[Frame | Pose]:
    """Two recorded streams as one, in which each frame comes after the first pose that is later than it.

    The frames' own transforms are left out, since the separate ones take their place.
    """
    remaining, reached_s = iter(poses), -math.inf
    for frame in frames:
        while reached_s < frame.time_s - lag_s and (pose := next(remaining, None)):
            reached_s = pose.time_s
            yield pose
        yield replace(frame, transforms={n: m for n, m in frame.transforms.items() if n == "ImageToProbe"}, statuses={})
