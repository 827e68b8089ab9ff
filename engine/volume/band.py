"""The direction across a thin band in a volume: that of its strongest downward curvature.

A band fills little of its volume, so only the tiles that hold it are smoothed.
"""

import itertools

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array

_TILE = 16
_SIDE = _TILE + 2  # With the neighbours that derivatives need.
_STEPS = (1, _SIDE, _SIDE**2)
_TILES_AT_ONCE = 64


def across_band(voxels: Array, indices: tuple[Array, ...], sigmas: Array) -> tuple[Array, Array]:
    """At each (z, y, x) index: the unit (x, y, z) direction, zero where there is no band, and the slope along it."""
    shape = np.array(voxels.shape) // _TILE + 1
    numbers = np.ravel_multi_index(tuple(index // _TILE for index in indices), shape)
    within = sum((index % _TILE + 1) * step for index, step in zip(indices[::-1], _STEPS, strict=True))
    order = np.argsort(numbers, kind="stable")
    tiles, firsts, counts = np.unique(numbers[order], return_index=True, return_counts=True)
    corners = np.column_stack(np.unravel_index(tiles, shape)) * _TILE
    blurs = [_blur(sigma) for sigma in sigmas]
    across = np.empty((len(order), 3), np.float32)
    slope = np.empty(len(order), np.float32)
    for start in range(0, len(tiles), _TILES_AT_ONCE):
        some = slice(start, start + _TILES_AT_ONCE)
        owners = np.repeat(np.arange(len(counts[some])), counts[some])
        own = order[firsts[start] :][: len(owners)]
        smooth = _smoothed(voxels, corners[some], blurs).ravel()
        across[own], slope[own] = _at(smooth, owners * _SIDE**3 + np.take(within, own))
    return across, slope


def _blur(sigma: float) -> Array:
    """The matrix that takes a line of a tile, with its surroundings, to that line smoothed."""
    radius = int(2.5 * sigma + 0.5)
    whole = ndimage.gaussian_filter1d(np.eye(_SIDE + 2 * radius, dtype=np.float32), sigma, axis=0, radius=radius)
    return np.asarray(whole[radius : radius + _SIDE])


def _smoothed(voxels: Array, corners: Array, blurs: list[Array]) -> Array:
    sides = np.array([blur.shape[1] for blur in blurs])
    tiles = np.zeros((len(corners), *sides), np.float32)
    for tile, first in zip(tiles, (corners - (sides - _TILE) // 2).tolist(), strict=True):
        part = voxels[tuple(slice(max(n, 0), n + side) for n, side in zip(first, tile.shape, strict=True))]
        tile[tuple(slice(max(-n, 0), max(-n, 0) + side) for n, side in zip(first, part.shape, strict=True))] = part
    tiles = (blurs[0] @ tiles.reshape(len(tiles), sides[0], -1)).reshape(-1, *sides[1:])
    return np.asarray((blurs[1] @ tiles).reshape(-1, sides[2]) @ blurs[2].T)


def _at(smooth: Array, places: Array) -> tuple[Array, Array]:
    middle = smooth[places]
    (after, before) = (smooth[places + sign * np.array(_STEPS)[:, None]] for sign in (1, -1))
    gradient = (after - before) / 2
    hessian = np.empty((3, 3, len(places)), np.float32)
    hessian[range(3), range(3)] = after + before - 2 * middle
    for (i, a), (j, b) in itertools.combinations(enumerate(_STEPS), 2):
        mixed = smooth[places + a + b] - smooth[places + a - b] - smooth[places - a + b] + smooth[places - a - b]
        hessian[i, j] = hessian[j, i] = mixed / 4
    # The curvature of the logarithm, which stays downward on the band's flanks and so allows coarse voxels.
    curvature, direction = _lowest_eigenpair(hessian - gradient[:, None] * gradient / middle)
    across = direction * (curvature < 0)
    return across.T, (across * gradient).sum(axis=0)


def _lowest_eigenpair(matrices: Array) -> tuple[Array, Array]:
    """Of (3, 3, n) symmetric matrices, in closed form. LAPACK takes ten times as long over so many small ones."""
    identity = np.eye(3, dtype=np.float32)[..., None]
    mean = np.trace(matrices) / 3
    centred = matrices - mean * identity
    spread = np.sqrt((centred**2).sum(axis=(0, 1)) / 6) + 1e-20
    unit = centred / spread
    determinant = (unit[0] * np.cross(unit[1], unit[2], axis=0)).sum(axis=0)
    lowest = 2 * np.cos((np.arccos(np.clip(determinant / 2, -1, 1)) + 2 * np.pi) / 3)
    singular = unit - lowest * identity
    # Each row of the adjugate lies along the eigenvector, and the one with the largest diagonal is the surest.
    adjugate = np.array([np.cross(singular[n - 2], singular[n - 1], axis=0) for n in range(3)])
    vector = np.take_along_axis(adjugate, np.diagonal(adjugate).argmax(axis=1)[None, None], axis=0)[0]
    return mean + spread * lowest, vector / (np.linalg.norm(vector, axis=0) + 1e-20)
