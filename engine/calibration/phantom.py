"""A calibration phantom: its N-shaped wires and its landmarks, in its own millimetres."""

from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError

MAX_PATTERNS = 4
_PARALLEL = 0.02
_COPLANAR_MM = 0.5


@dataclass(frozen=True)
class NWire:
    """Two parallel wires, with a slanted one between them in their plane.

    ends: (3, 2, 3), the two ends of the first, the slanted and the last wire.
    """

    ends: Array

    def __post_init__(self) -> None:
        first, slanted, last = self.ends[:, 1] - self.ends[:, 0]
        if not all(np.linalg.norm(wire) > 0 for wire in (first, slanted, last)):
            raise SonostreamError("A wire of the phantom has no length.")
        if _sine(first, last) > _PARALLEL or not np.linalg.norm(self.across) > 0:
            raise SonostreamError("The first and the last wire of an N must be parallel, and apart.")
        normal = np.cross(self.along, self.across) / np.linalg.norm(self.across)
        if _sine(first, slanted) < _PARALLEL or np.abs((self.ends[1] - self.ends[0, 0]) @ normal).max() > _COPLANAR_MM:
            raise SonostreamError("The middle wire of an N must be slanted, in the plane of the other two.")

    @property
    def along(self) -> Array:
        """The unit direction of the parallel wires."""
        first = self.ends[0, 1] - self.ends[0, 0]
        return first / np.linalg.norm(first)

    @property
    def across(self) -> Array:
        """The shortest step from the first wire to the last."""
        step = self.ends[2, 0] - self.ends[0, 0]
        return step - (step @ self.along) * self.along

    def crossing(self, shares: Array) -> Array:
        """Where an image cuts the slanted wire, if its spot lies these shares of the way from the first to the last."""
        start, end = (self.ends[1] - self.ends[0, 0]) @ self.across / (self.across @ self.across)
        travelled = (shares - start) / (end - start)
        return self.ends[1, 0] + travelled[..., None] * (self.ends[1, 1] - self.ends[1, 0])


@dataclass(frozen=True)
class CalibrationPhantom:
    """A phantom's Ns, and its (n, 3) landmarks in the order in which they are touched."""

    patterns: tuple[NWire, ...]
    landmarks: Array


def _sine(one: Array, other: Array) -> float:
    return float(np.linalg.norm(np.cross(one, other)) / np.linalg.norm(one) / np.linalg.norm(other))
