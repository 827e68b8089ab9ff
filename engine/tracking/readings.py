"""What the successive readings of one transform say of it: whether it moves, and whether a marker is hidden."""

import math

import msgspec
import numpy as np

from sonostream.engine.arrays import Matrix

PointMm = tuple[float, ...]
FlatMatrix = tuple[float, ...]
"""A 4 x 4 matrix, row by row. Plain numbers are quicker than arrays to compare and to store."""

IDENTITY: FlatMatrix = tuple(np.eye(4).ravel().tolist())
HIDDEN_AS_IDENTITY = "IDENTITY"

_STREAM_INTERVAL_S = 1.5
_FAR_FROM_ORIGIN_MM = 50.0
_ENOUGH_FAR_READINGS = 3


def flattened(matrix: Matrix) -> FlatMatrix:
    """The matrix's numbers. One that is not 4 x 4 gives sixteen that are not finite."""
    array = np.asarray(matrix, np.float64)
    if array.shape != (4, 4):
        return (math.nan,) * 16
    return tuple(array.ravel().tolist())


def position(numbers: FlatMatrix) -> PointMm:
    return numbers[3:12:4]


def is_finite(numbers: FlatMatrix) -> bool:
    """Whether it can place an image. A calibration's third column means nothing, so it is not looked at."""
    return math.isfinite(sum(numbers[0::4]) + sum(numbers[1::4]) + sum(numbers[3::4]))


class Readings(msgspec.Struct):
    """The little that is remembered of one transform's readings.

    moving: it has moved as a tracked pose does, between two readings in quick succession.
    far_readings: how many valid readings in a row have lain far from the origin, up to the number that is enough.
    glided_from_identity: it has moved from the identity to a pose close by, so the identity is one of its poses.
    """

    last: FlatMatrix = ()
    last_s: float = 0.0
    moving: bool = False
    far_readings: int = 0
    glided_from_identity: bool = False

    def note(self, numbers: FlatMatrix, status: str, time_s: float | None = None) -> str:
        """Take in a reading, and return its true status.

        NDI's library gives NaN for a hidden marker, and an old PlusServer gives the identity, both with no status.
        The identity is also a true pose, so it counts as hidden only in place of one far from it.
        """
        if status != "OK":
            return status
        if not is_finite(numbers):
            return "MISSING"
        if numbers == IDENTITY and self.far_readings == _ENOUGH_FAR_READINGS and not self.glided_from_identity:
            return HIDDEN_AS_IDENTITY
        if math.hypot(*position(numbers)) > _FAR_FROM_ORIGIN_MM:
            self.far_readings = min(self.far_readings + 1, _ENOUGH_FAR_READINGS)
        else:
            self.far_readings = 0
            if self.last == IDENTITY and numbers != IDENTITY:
                self.glided_from_identity = True
        if not self.moving and self.last and numbers != self.last:
            in_stream = time_s is None or 0 < time_s - self.last_s <= _STREAM_INTERVAL_S
            # A calibration for a new depth has a new scale, and a pose keeps its own.
            self.moving = in_stream and math.isclose(_scale(numbers), _scale(self.last), rel_tol=0.01)
        self.last = numbers
        self.last_s = time_s or 0.0
        return status


def _scale(numbers: FlatMatrix) -> float:
    return math.hypot(*numbers[1:12:4])
