"""Compares two fits of the same points.

A fixed share of fitting points decides nothing, since a rough scan fits poorly even at the true pose. So every
judgement is a comparison: with another pose, with the mirror image, or with a fault allowed for.
"""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, cell_numbers
from sonostream.engine.registration.field import cost

LEAST_SCALE_MM = 0.4
FINE_SCALE_MM = 0.25  # For fits that differ only slightly.
_PATCH_MM = 10.0


class Lead(NamedTuple):
    """How much better one fit is than another.

    ratio: how many times larger the other's distances are. Under 1, the other is the better.
    significance: the lead in standard errors.
    """

    ratio: float
    significance: float

    def exceeds(self, ratio: float, significance: float) -> bool:
        return self.ratio >= ratio and self.significance >= significance


def lead(points: Array, own_mm: Array, other_mm: Array, least_scale_mm: float = LEAST_SCALE_MM) -> Lead:
    """The lead of one fit over another, from each point's distance in both, at the roughness of the better.

    Neighbouring points share their errors, so the evidence is counted by patch.
    """
    scale_mm = min(roughness_mm(own_mm, least_scale_mm), roughness_mm(other_mm, least_scale_mm))
    gains = cost(other_mm, scale_mm) - cost(own_mm, scale_mm)
    gain = float(gains.mean())
    error = np.linalg.norm(np.bincount(cell_numbers(points, _PATCH_MM), gains - gain)) / len(points)
    return Lead(ratio=float(np.exp(gain / 2)), significance=float(gain / (error + 1e-6)))


def roughness_mm(distances_mm: Array, least_mm: float = LEAST_SCALE_MM) -> float:
    """The typical distance of the points that belong to the bone, even if most belong to something else."""
    quarter = len(distances_mm) // 4
    return max(2.2 * float(np.partition(distances_mm, quarter)[quarter]), least_mm)
