"""Measures how far the parts of one rigid piece have moved against each other, if too little to withhold trust.

A CT that names no bones has no joints to fit. So the scan is cut into slabs about as long as a vertebra.
"""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.registration import limits
from sonostream.engine.registration.evidence import FINE_SCALE_MM, lead, roughness_mm
from sonostream.engine.registration.field import DistanceField
from sonostream.engine.registration.poses import angles_deg, mean_shift_mm, principal_axes

_SLAB_MM = 25.0
_MOST_SLABS = 8
_FEWEST_POINTS = 100  # In a slab.


class Strain(NamedTuple):
    """How far a typical slab's own pose lies from the piece's."""

    shift_mm: float
    turn_deg: float

    def error_mm(self, depth_mm: float) -> float:
        """The error that it gives a place which lies so far from the scanned bone."""
        return float(np.hypot(self.shift_mm, np.radians(self.turn_deg) * depth_mm))


def find_strain(field: DistanceField, points: Array) -> Strain | None:
    """The strain, if the slabs gain more than a sound scan's do. points: in the CT's frame, at the piece's pose."""
    along = points @ principal_axes(points)[2]
    length_mm = np.ptp(np.percentile(along, [1, 99]))
    count = min(int(length_mm / _SLAB_MM), _MOST_SLABS, len(points) // _FEWEST_POINTS)
    if count < 2:
        return None
    rigid_mm = field.distances(points)
    scales_mm = np.full(8, 1.5 * roughness_mm(rigid_mm, FINE_SCALE_MM))
    own_mm = np.empty_like(rigid_mm)
    moves = []
    for slab in np.array_split(np.argsort(along), count):
        (pose,), (own_mm[slab],) = field.fit(np.eye(4)[None], points[slab], scales_mm)
        moves.append((mean_shift_mm(pose, np.eye(4), points[slab]), angles_deg(pose, np.eye(4))))
    if not limits.is_strained(lead(points, own_mm, rigid_mm, FINE_SCALE_MM).ratio, roughness_mm(own_mm)):
        return None
    shift_mm, turn_deg = np.median(np.array(moves), axis=0)
    return Strain(float(shift_mm), float(turn_deg))
