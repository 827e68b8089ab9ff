"""Reads the bone probability from a brick's views, with the paper's two pools.

Frames from one beam direction depend on each other, so their page holds their mean: the linear pool.
Different directions are independent, so their log-odds add: the independent pool. Two pages whose beams
nearly agree, as when a probe trembles on the edge of a direction bin, share one vote between them.
"""

import math

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel

# One view's bounds. A clear view of tissue slightly outweighs one view of bone, which removes artefacts.
LEAST = 0.02
MOST = 0.96
_ALIKE_DEG = 10.0
_ALIKE = 1 / math.radians(_ALIKE_DEG) ** 2


@kernel
def pool_views(totals: Array, weights: Array, confidence: Array, beams: Array, starts: Array) -> Array:
    """Pages are sorted by brick, and brick i owns `starts[i]` to `starts[i + 1]`. Returns (bricks, voxels)."""
    result = np.zeros((len(starts) - 1, totals.shape[1]), np.float32)
    for brick in range(len(result)):
        first = starts[brick]
        end = starts[brick + 1]
        sums = totals[first:end]
        shares = weights[first:end]
        sure = confidence[first:end]
        beam = beams[first:end]
        views = end - first
        alike = np.empty((views, views))
        for a in range(views):
            for b in range(views):
                cosine = beam[a, 0] * beam[b, 0] + beam[a, 1] * beam[b, 1] + beam[a, 2] * beam[b, 2]
                alike[a, b] = math.exp((cosine - 1) * _ALIKE)
        for voxel in range(totals.shape[1]):
            seen = 0.0
            highest = 0.0
            for a in range(views):
                if shares[a, voxel] > 0:
                    seen = max(seen, sure[a, voxel])
                    highest = max(highest, sums[a, voxel] / shares[a, voxel])
            if views == 1 or highest <= LEAST:
                result[brick, voxel] = seen * min(max(highest, LEAST), MOST)
                continue
            evidence = 0.0
            for a in range(views):
                if shares[a, voxel] > 0:
                    votes = 0.0
                    total = 0.0
                    weight = 0.0
                    for b in range(views):
                        votes += alike[a, b] * sure[b, voxel]
                        if b == a or alike[a, b] > 0.5:
                            total += sums[b, voxel]
                            weight += shares[b, voxel]
                    p = min(max(total / weight, LEAST), MOST)
                    evidence += sure[a, voxel] / max(votes, seen, 1e-9) * math.log(p / (1 - p))
            result[brick, voxel] = seen * max(1 / (1 + math.exp(-evidence)), LEAST)
    return result
