"""VTK's polygons and strips, as triangles."""

import numpy as np

from sonostream.engine.arrays import Array


def triangles(point_ids: Array, ends: Array, strips: bool) -> Array:
    """Cut cells into (m, 3) triangles: a polygon as a fan, a strip along its length.

    point_ids: every cell's points, one cell after another.
    ends: where each cell ends in `point_ids`.
    """
    ends = ends.astype(np.int64)
    sizes = np.diff(ends, prepend=0)
    if (sizes < 0).any() or sizes.sum() != len(point_ids):
        raise ValueError("The cells do not match their points.")
    counts = np.maximum(sizes - 2, 0)
    starts = np.repeat(ends - sizes, counts)
    numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    if strips:
        odd = numbers % 2  # Every other triangle of a strip is wound the other way.
        corners = [starts + numbers + odd, starts + numbers + 1 - odd, starts + numbers + 2]
    else:
        corners = [starts, starts + numbers + 1, starts + numbers + 2]
    return point_ids[np.column_stack(corners)].astype(np.int64)
