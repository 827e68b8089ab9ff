"""The scanned bone, as points to fit."""

import numpy as np

from sonostream.engine.arrays import Array, cell_numbers
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.boxes import SparseChannel
from sonostream.engine.volume.dense import Volume
from sonostream.engine.volume.ridge import ridge_with_probability

MOST_POINTS = 3000
_CELL_MM = 3.0


def scan_points(scan: Volume | SparseChannel | Mesh) -> Array:
    """(n, 3) in random order, so that any first few stand for the whole.

    Points are drawn in proportion to their bone probability. A spot that was scanned again and again counts
    no more than a typical one, and a lone stray counts less.
    """
    rng = np.random.default_rng(0)
    if isinstance(scan, Volume) and not (scan.voxels.min() >= 0 and scan.voxels.max() <= 1.001):
        raise SonostreamError("The scan's values are not probabilities from 0 to 1. Save its bone channel.")
    if not isinstance(scan, Mesh):
        surface, probability = ridge_with_probability(scan)
        points = surface.vertices
        weights = probability.astype(float) + 1e-6
    else:
        points = scan.sampled(40_000, rng)[0] if len(scan.faces) and scan.area_mm2 > 0 else scan.vertices
        weights = np.ones(len(points))
    size_mm = np.linalg.norm(np.ptp(np.percentile(points, [2, 98], axis=0), axis=0))
    if len(points) < 30 or not 3 < size_mm < 2500:
        raise SonostreamError(
            f"The scan has {len(points)} points over {size_mm:.3g} units. It needs 30 or more, in millimetres."
        )
    near = np.linalg.norm(points - np.median(points, axis=0), axis=1) < 2 * size_mm
    points, cells = points[near], cell_numbers(points[near], _CELL_MM)
    crowd = np.bincount(cells)[cells]
    weights = weights[near] * np.minimum(np.percentile(crowd, 35) / crowd, 1)
    return points[np.argsort(rng.exponential(size=len(points)) / weights)[:MOST_POINTS]]
