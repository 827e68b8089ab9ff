"""Arrays and matrices as the wire carries them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import SonostreamError

Part = bytes | memoryview


class ProtocolError(SonostreamError):
    """A message for which the peer is at fault. `fields` is as much of its header as could be read."""

    def __init__(self, message: str, fields: dict[Any, Any] | None = None) -> None:
        super().__init__(message)
        self.fields = fields or {}


def array_bytes(array: Array) -> bytes:
    """An array as a part: little-endian and row-major."""
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def array_from(part: Part, shape: tuple[int, ...], dtype: str) -> Array:
    """The array that a part holds. It is a view, not a copy."""
    element = np.dtype(dtype).newbyteorder("<")
    needed = math.prod(shape) * element.itemsize
    if len(part) != needed:
        sides = " x ".join(map(str, shape))
        raise ProtocolError(f"The array has {len(part):,} bytes; {sides} {dtype} needs {needed:,}.")
    return np.frombuffer(part, element).reshape(shape)


def rows_from(part: Part, columns: int) -> Array:
    """The (n, columns) float32 array that a part holds, such as a list of points."""
    return array_from(part, (len(part) // (4 * columns), columns), "float32")


def flattened(transforms: Mapping[str, Matrix]) -> dict[str, list[float]]:
    """Matrices as the wire has them: 16 numbers, row by row."""
    for name, matrix in transforms.items():
        if np.shape(matrix) != (4, 4):
            raise SonostreamError(f"{name} has shape {np.shape(matrix)}, not (4, 4).")
    return {name: np.asarray(matrix, np.float64).ravel().tolist() for name, matrix in transforms.items()}


def matrices(transforms: Mapping[str, list[float]]) -> dict[str, Matrix]:
    """The inverse of `flattened`."""
    return {name: np.array(numbers).reshape(4, 4) for name, numbers in transforms.items()}
