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
    xs, ys, zs = (
        (axis * _CELLS_PER_FEATURE + shift).astype(np.float32).ravel() for axis, shift in zip(axes, shifts, strict=True)
    )
    return _interpolate(_lattice(), xs, ys, zs).reshape(axes[0].shape)


@kernel
def _interpolate(lattice: Array, xs: Array, ys: Array, zs: Array) -> Array:
    """Trilinear interpolation in a lattice that repeats."""
    result = np.empty_like(xs)
    for n in range(len(xs)):
        x = math.floor(xs[n])
        y = math.floor(ys[n])
        z = math.floor(zs[n])
        x_share = xs[n] - x
        y_share = ys[n] - y
        z_share = zs[n] - z
        total = 0.0
        for i in range(2):
            for j in range(2):
                row = lattice[(x + i) % _SIDE, (y + j) % _SIDE]
                value = row[z % _SIDE] * (1 - z_share) + row[(z + 1) % _SIDE] * z_share
                total += value * (x_share if i else 1 - x_share) * (y_share if j else 1 - y_share)
        result[n] = total
    return result
