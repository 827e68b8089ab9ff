"""Array types, and basic operations on points and matrices."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from sonostream.engine.errors import SonostreamError

Array = NDArray[Any]
Matrix = NDArray[Any]
"""(4, 4) float64, acting on column vectors: `a_to_c = b_to_c @ a_to_b`."""

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From the patient axes of DICOM and ITK to those of Sonostream and 3D Slicer. It is its own inverse."""

_BITS_PER_AXIS = 21


def affine(axes: Array, origin: Array) -> Matrix:
    """Build the matrix that takes zero to `origin`, and the unit vectors to the rows of the (3, 3) `axes`."""
    matrix = np.eye(4)
    matrix[:3, :3] = np.transpose(axes)
    matrix[:3, 3] = origin
    return matrix


def transform_points(matrix: Matrix, points: Array) -> Array:
    """Apply an affine matrix to (n, 3) points."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def cell_numbers(points: Array, cell_mm: float) -> Array:
    """Find which cube of a lattice each of the (n, 3) points lies in. Cubes are numbered from zero without gaps."""
    x, y, z = np.floor((points - points.min(axis=0)) / cell_mm).astype(np.int64).T
    keys = (x << 2 * _BITS_PER_AXIS) + (y << _BITS_PER_AXIS) + z
    _, numbers = np.unique(keys, return_inverse=True)
    return numbers


def one_per_cell(points: Array, cell_mm: float) -> Array:
    """Find the index of the first of the (n, 3) points in each cube of a lattice."""
    _, firsts = np.unique(cell_numbers(points, cell_mm), return_index=True)
    return firsts


def rigid_only(matrix: Matrix, name: str) -> Matrix:
    """Take rounding errors out of a rigid matrix's rotation, and refuse a matrix that is not rigid.

    name: what the refusal calls the matrix.
    """
    if not _is_nearly_rigid(matrix):
        raise SonostreamError(f"{name} is not rigid: it scales, shears or mirrors, or is transposed.")
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return affine((left @ right).T, matrix[:3, 3])


def _is_nearly_rigid(matrix: Matrix) -> bool:
    rotation = matrix[:3, :3]
    if not np.isfinite(matrix).all() or np.abs(rotation).max() > 2:
        return False
    if not np.allclose(matrix[3], (0, 0, 0, 1), atol=1e-6):
        return False
    return bool(np.allclose(rotation.T @ rotation, np.eye(3), atol=0.02) and np.linalg.det(rotation) > 0)


def as_builtins(value: object) -> Any:
    """A struct as plain maps, lists and numbers. A caller may have put NumPy's arrays and numbers in it."""
    return msgspec.to_builtins(value, enc_hook=lambda unknown: unknown.tolist())
