"""Array types, and basic operations on points and matrices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonostream.engine.errors import SonostreamError

Array = NDArray[Any]
Matrix = NDArray[Any]
"""(4, 4) float64, acting on column vectors: `a_to_c = b_to_c @ a_to_b`."""


def transform_points(matrix: Matrix, points: Array) -> Array:
    """Apply an affine matrix to (n, 3) points."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def cell_numbers(points: Array, cell_mm: float) -> Array:
    """For (n, 3) points: which cube of a lattice each lies in, numbered from zero without gaps."""
    cells = np.floor((points - points.min(axis=0)) / cell_mm).astype(np.int64)
    return np.unique((cells[:, 0] << 42) + (cells[:, 1] << 21) + cells[:, 2], return_inverse=True)[1]


def one_per_cell(points: Array, cell_mm: float) -> Array:
    """The index of the first point in each cube of a lattice."""
    return np.unique(cell_numbers(points, cell_mm), return_index=True)[1]


def rigid_only(matrix: Matrix, name: str) -> Matrix:
    """The matrix with rounding errors taken out of its rotation."""
    rotation = matrix[:3, :3]
    rigid = np.isfinite(matrix).all() and np.allclose(rotation.T @ rotation, np.eye(3), atol=0.02)
    if not (rigid and np.allclose(matrix[3], (0, 0, 0, 1), atol=1e-6) and np.linalg.det(rotation) > 0):
        raise SonostreamError(f"{name} is not rigid: it scales, shears or mirrors, or is transposed.")
    left, _, right = np.linalg.svd(rotation)
    return np.vstack([np.column_stack([left @ right, matrix[:3, 3]]), [0, 0, 0, 1]])
