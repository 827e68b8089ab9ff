"""The recent poses of one transform that arrives apart from the images, and its value at any moment among them."""

import copy
import math
from bisect import bisect_left
from collections import deque
from typing import NamedTuple

import msgspec
import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.tracking.readings import FlatMatrix, Readings, position

MAX_GAP_S = 0.5
HOLD_S = 0.02  # A frame this little newer than the last pose takes that pose.
SAME_TIME_S = 1e-5
MAX_LEAD_S = 0.8  # No scanner delivers its images this long after it has stamped them.
DOUBTFUL_LEAD_S = 0.35

NO_POSE = "NO_POSE_AT_THIS_TIME"
GAP = "GAP_IN_POSES"
REPEATED_TIME = "REPEATED_TIMESTAMP"
JUMP = "POSE_JUMP"

_MOST_SAMPLES = 2048
_LEAST_SAMPLES = 16
_KEPT_S = 1.0
_SAME_POSE = 0.02  # One pose, sent both as text and as 32-bit numbers, differs by less.
_LEAST_JUMP_MM = 8.0
_JUMP_SPEED_RATIO = 5.0


class Sample(NamedTuple):
    time_s: float
    numbers: FlatMatrix
    status: str

    def matrix(self) -> Matrix:
        return np.array(self.numbers).reshape(4, 4)


class ClockState(msgspec.Struct, frozen=True):
    """How a stream stood against the last frame: its newest time, and how far that was ahead of the frame's.

    steady_lead_s: how much of that lead has lasted while new poses came.
    """

    newest_s: float = 0.0
    lead_s: float = 0.0
    steady_lead_s: float = 0.0


class StreamState(msgspec.Struct, frozen=True):
    samples: tuple[Sample, ...]
    readings: Readings
    clock: ClockState


class PoseStream:
    """One transform's samples, in the order of their times. It is never empty once `add` has been called."""

    def __init__(self, state: StreamState | None = None) -> None:
        self._samples = deque(state.samples if state else (), maxlen=_MOST_SAMPLES)
        self.readings = copy.copy(state.readings) if state else Readings()
        self.clock = state.clock if state else ClockState()

    def state(self) -> StreamState:
        return StreamState(tuple(self._samples), copy.copy(self.readings), self.clock)

    @property
    def newest(self) -> Sample:
        return self._samples[-1]

    def add(self, time_s: float, numbers: FlatMatrix, status: str) -> None:
        sample = Sample(time_s, numbers, self.readings.note(numbers, status, time_s))
        if self._samples and time_s == self.newest.time_s:
            earlier = self._samples.pop()
            both_valid = earlier.status == sample.status == "OK"
            if earlier.status == REPEATED_TIME or (both_valid and math.dist(earlier.numbers, numbers) > _SAME_POSE):
                sample = sample._replace(status=REPEATED_TIME if sample.status == "OK" else sample.status)
        elif self._samples and not time_s > self.newest.time_s:
            self._samples.clear()  # The clock was set back, so older samples belong to another timeline.
        self._samples.append(sample)

    def as_calibration(self) -> Sample:
        """The value of a transform that is fixed: the last one sent, whenever that was."""
        if self.newest.status == REPEATED_TIME:
            return self.newest._replace(status="OK")
        return self.newest

    def at(self, time_s: float) -> Sample:
        """The value of a tracked transform at this time. Where there is none, the status says why."""
        samples = self._samples
        if 0 <= time_s - self.newest.time_s <= HOLD_S:
            return self.newest
        index = bisect_left(samples, time_s - SAME_TIME_S, key=lambda sample: sample.time_s)
        if index < len(samples) and samples[index].time_s <= time_s + SAME_TIME_S:
            return samples[index]
        if index in (0, len(samples)):
            return self.newest._replace(status=NO_POSE)
        before = samples[index - 1]
        after = samples[index]
        for sample in (before, after):
            if sample.status != "OK":
                return sample
        if after.time_s - before.time_s > MAX_GAP_S:
            return before._replace(status=GAP)
        if self._jumps_to(index):
            return before._replace(status=JUMP)
        share = (time_s - before.time_s) / (after.time_s - before.time_s)
        return Sample(time_s, _between(before, after, share), "OK")

    def is_silent_at(self, time_s: float) -> bool:
        """Whether all of its samples are far from this time."""
        return not self._samples[0].time_s - MAX_GAP_S <= time_s <= self.newest.time_s + MAX_GAP_S

    def compare_clock(self, frame_s: float) -> float:
        """How far the poses' clock is ahead of this frame's. Call it once for each frame.

        Poses and images that arrive together were measured together, whatever their stamps say. So the clocks
        differ if the poses keep coming, and keep ahead of the images. Poses sent ahead in a batch do not.
        """
        newest_s = self.newest.time_s
        lead_s = newest_s - frame_s
        if not math.isfinite(lead_s):
            lead_s = 0.0
        earlier_lead_s = self.clock.steady_lead_s if newest_s == self.clock.newest_s else self.clock.lead_s
        self.clock = ClockState(newest_s, lead_s, steady_lead_s=min(lead_s, earlier_lead_s))
        return self.clock.steady_lead_s

    def forget_before(self, time_s: float) -> None:
        """Drop the samples that frames from this time on will not need."""
        samples = self._samples
        while len(samples) > _LEAST_SAMPLES and samples[1].time_s < time_s - _KEPT_S:
            samples.popleft()

    def _jumps_to(self, index: int) -> bool:
        """Whether the tool leapt on its way to this sample. Interpolating would spread a spike over two frames."""
        if index < 4 or self._distance_mm(index) < _LEAST_JUMP_MM:
            return False
        # A spike makes two fast intervals, out and back, so the slower of the two before is an ordinary one.
        usual = min(self._speed(index - 1), self._speed(index - 2))
        return self._speed(index) > _JUMP_SPEED_RATIO * usual

    def _distance_mm(self, index: int) -> float:
        before = self._samples[index - 1]
        after = self._samples[index]
        if before.status != "OK" or after.status != "OK":
            return math.inf
        return math.dist(position(before.numbers), position(after.numbers))

    def _speed(self, index: int) -> float:
        return self._distance_mm(index) / (self._samples[index].time_s - self._samples[index - 1].time_s)


def _between(before: Sample, after: Sample, share: float) -> FlatMatrix:
    """Linear in position and spherical in rotation. Any scale or shear is kept."""
    if before.numbers == after.numbers:
        return before.numbers
    first = before.matrix()
    second = after.matrix()
    result = first + share * (second - first)
    turn = _turn(first, second)
    if turn is not None:
        skew = (turn - turn.T) / 2
        sine = float(np.linalg.norm(skew)) / math.sqrt(2)
        if sine > 1e-6:
            angle = share * math.atan2(sine, (turn.trace() - 1) / 2)
            cross = skew / sine
            rotation = np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
            result[:3, :3] = rotation @ first[:3, :3]
    return tuple(result.ravel().tolist())


def _turn(first: Matrix, second: Matrix) -> Matrix | None:
    """The (3, 3) rotation from one pose to the other, or None if they differ by more than a rotation."""
    try:
        turn = _axes(second) @ np.linalg.inv(_axes(first))
    except np.linalg.LinAlgError:
        return None
    if not np.abs(turn.T @ turn - np.eye(3)).max() < 0.05:
        return None
    return turn


def _axes(pose: Matrix) -> Matrix:
    """A pose's first two axes and their cross product, since an image's third axis may be anything."""
    (a, b), (d, e), (g, h) = pose[:3, :2].tolist()
    return np.array([[a, b, d * h - g * e], [d, e, g * b - a * h], [g, h, a * e - d * b]])
