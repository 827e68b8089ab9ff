"""Smooth random fields, fixed in space, so that neighbouring frames show the same tissue."""

import math
from functools import cache

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel

_SIDE = 64
_CELLS_PER_FEATURE = 3.0


@cache
def _lattice() -> Array:
    field = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((_SIDE,) * 3), 1.0, mode="wrap")
    return np.asarray(field / field.std(), np.float32)


def smooth_noise(x: Array | float, y: Array | float, z: Array | float, key: float) -> Array:
    """Unit-variance noise with features about one unit wide. Each key gives another field."""
    shifts = key * np.array([12.9898, 78.233, 37.719]) % _SIDE
    axes = np.broadcast_arrays(x, y, z)
    flat = [
        (axis * _CELLS_PER_FEATURE + shift).astype(np.float32).ravel() for axis, shift in zip(axes, shifts, strict=True)
    ]
    return _interpolate(_lattice(), flat[0], flat[1], flat[2]).reshape(axes[0].shape)


@kernel
def _interpolate(lattice: Array, xs: Array, ys: Array, zs: Array) -> Array:
    result = np.empty_like(xs)
    for n in range(len(xs)):
        x, y, z = math.floor(xs[n]), math.floor(ys[n]), math.floor(zs[n])
        fx, fy, fz = xs[n] - x, ys[n] - y, zs[n] - z
        total = 0.0
        for i in range(2):
            for j in range(2):
                row = lattice[(x + i) & (_SIDE - 1), (y + j) & (_SIDE - 1)]
                value = row[z & (_SIDE - 1)] * (1 - fz) + row[(z + 1) & (_SIDE - 1)] * fz
                total += value * (fx if i else 1 - fx) * (fy if j else 1 - fy)
        result[n] = total
    return result
