"""Array types. Docstrings give the shapes."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Matrix = NDArray[Any]
"""(4, 4) float64, acting on column vectors: `a_to_c = b_to_c @ a_to_b`."""


def transform_points(matrix: Matrix, points: Array) -> Array:
    """Apply an affine matrix to (n, 3) points."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]
