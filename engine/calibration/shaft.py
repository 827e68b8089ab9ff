"""Which axis of a tip's frame runs along its shaft. PLUS's is x, and SlicerIGT's z."""

import math

import numpy as np

from sonostream.engine.arrays import Array

_SHORTEST_SHAFT_MM = 5.0
_X_AXIS_COSINE = math.cos(math.radians(55))  # A drill's marker can sit far to one side.


def shaft_axis(from_marker_mm: Array) -> Array:
    """The axis that points most nearly away from the marker. from_marker_mm: (3,), to the tip, in the tip's frame."""
    is_along_x = from_marker_mm[0] > _X_AXIS_COSINE * math.hypot(*from_marker_mm)
    axis = 0 if is_along_x else np.abs(from_marker_mm).argmax()
    if abs(from_marker_mm[axis]) > _SHORTEST_SHAFT_MM:
        return np.asarray(np.eye(3)[axis] * np.sign(from_marker_mm[axis]))
    return np.array([1.0, 0, 0])
