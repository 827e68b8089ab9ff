"""The global search for one rigid piece: tens of thousands of starting poses, thinned by fits to ever more points.

A start lays one patch of the scan on one spot of the CT, at one turn about their shared normal. Inside this module
the scan is centred on its origin, and poses are as `DistanceField.centred` gives them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, one_per_cell
from sonostream.engine.registration import fitting
from sonostream.engine.registration.field import DistanceField, cost
from sonostream.engine.registration.poses import principal_axes

_TURNS = 12
_ANCHORS = 4
_SPOT_MM = 11.0
_SHIFT_SPOT_MM = 4.0
_FEWEST_STARTS = 18_000
_MOST_STARTS = 60_000


class _Round(NamedTuple):
    """One round of fitting the poses and dropping the worst.

    points: how many are fitted. scales_mm: one for each step, and a last one that ranks the poses.
    """

    points: int
    scales_mm: tuple[float, ...]
    survivors: int


_ROUNDS = (
    _Round(points=40, scales_mm=(12, 8, 6, 4), survivors=5000),
    _Round(points=64, scales_mm=(4, 3, 2, 2), survivors=1000),
    _Round(points=120, scales_mm=(4, 3, 2, 2, 1.5, 1.5, 1, 1, 1), survivors=150),
    _Round(points=400, scales_mm=(2, 1.5, 1.5, *[1] * 11), survivors=16),
)

# A shift starts nearer the truth than a random turn does, and a wide scale would let false echoes pull it away.
_SHIFT_ROUNDS = (
    _Round(points=64, scales_mm=(2, 1.5, 1, 1, 0.7), survivors=400),
    _Round(points=120, scales_mm=(1, 1, 1, 0.7, 0.7, 0.5), survivors=80),
    _Round(points=400, scales_mm=(0.7, *[0.5] * 7), survivors=16),
)


def search(field: DistanceField, points: Array) -> Array:
    """The best distinct (n, 4, 4) poses from the points to the CT, best first. The points are in random order."""
    centre = np.median(points, axis=0)
    centred = points - centre
    poses = _thinned(field, centred, _starts(field, centred), _ROUNDS)
    return field.uncentred(poses, centre)


def search_around(field: DistanceField, points: Array, seeds: Array, known: Array) -> Array:
    """The known poses, merged with what lies near the seeds: slid along and turned about the scan's own axes.

    A smooth bone has many near-fits there, and a rival that the random starts missed would leave the best
    pose looking surer than it is.
    """
    centre = np.median(points, axis=0)
    axes = principal_axes(points)
    turns = Rotation.from_rotvec([axis * angle for axis in axes for angle in (0, -15, 15, -40, 40, 180)], degrees=True)
    slides = [axis * mm for axis in axes[1:] for mm in (0, -8, 8, -20, 20)]
    moves = np.array([np.column_stack([turn, slide]) for turn in turns.as_matrix() for slide in slides])
    centred_seeds = field.centred(seeds, centre)
    around = centred_seeds[:, None, :, :3] @ moves
    around[..., 3] += centred_seeds[:, None, :, 3]
    starts = np.concatenate([field.centred(known, centre), *around])
    return field.uncentred(_thinned(field, points - centre, starts, _ROUNDS[2:]), centre)


def search_shifts(field: DistanceField, points: Array, reach_mm: float) -> Array:
    """The best distinct poses that start from a mere shift of the points, which are in the CT's frame.

    A small patch fits a CT in many places and turns, so `search` may well drop the pose that is turned least.
    """
    centre = np.median(points, axis=0)
    spots = field.surface.points[::5]
    spots = np.vstack([centre, spots[np.linalg.norm(spots - centre, axis=1) < reach_mm]])
    spots = spots[one_per_cell(spots, _SHIFT_SPOT_MM)]
    anchors = centre + _anchors(points - centre)[0][[0, -1]]  # One may be a false echo.
    shifts = np.tile(np.eye(4), (2 * len(spots), 1, 1))
    shifts[:, :3, 3] = (spots - anchors[:, None]).reshape(-1, 3)
    return field.uncentred(_thinned(field, points - centre, field.centred(shifts, centre), _SHIFT_ROUNDS), centre)


def _thinned(field: DistanceField, points: Array, poses: Array, rounds: Sequence[_Round]) -> Array:
    for count, scales_mm, survivors in rounds:
        distances = fitting.fit(field.lattice, poses, points[:count], np.array(scales_mm))
        best_first = np.argsort(cost(distances, scales_mm[-1]).mean(axis=1))
        poses = _distinct(poses[best_first[: min(12 * survivors, 8000)]], points)[:survivors]
    return poses


def _distinct(poses: Array, points: Array) -> Array:
    """The first of each group of poses that put the scan in much the same place."""
    spreads, axes = np.linalg.eigh(np.cov(points.T))
    arms = axes * np.maximum(np.sqrt(np.abs(spreads)), 20)
    places = np.concatenate([poses[:, :, 3], poses[:, :, :3] @ arms[:, 2], poses[:, :, :3] @ arms[:, 1]], axis=1)
    hashes = np.floor(places / 4).astype(np.int64) @ (1009 ** np.arange(9) % (1 << 40))
    firsts = np.sort(np.unique(hashes, return_index=True)[1])
    keep = np.ones(len(firsts), bool)
    if len(firsts) <= 2000:
        keep[KDTree(places[firsts]).query_pairs(4.0, output_type="ndarray")[:, 1]] = False
    return np.asarray(poses[firsts[keep]])


def _frames(normals: Array) -> Array:
    """(n, 3, 3) rotations whose last column is the normal."""
    first = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True) + 1e-12
    return np.stack([first, np.cross(normals, first), normals], axis=2)


def _anchors(points: Array) -> tuple[Array, Array]:
    """The centres and normals of flat, dense patches near the scan's middle, where a wrong turn does least harm."""
    some = points[:200]
    patches = points[KDTree(points).query(some, min(30, len(points)))[1]]
    centres = patches.mean(axis=1)
    offsets = patches - centres[:, None]
    spreads, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
    flat = np.argsort(spreads[:, 0] / (spreads[:, 1] + 1e-9) * spreads[:, 2])[: len(some) // 3]
    chosen = flat[np.argsort(np.linalg.norm(centres[flat], axis=1))[: 5 * _ANCHORS : 5]]
    return centres[chosen], axes[chosen, :, 0]


def _starts(field: DistanceField, points: Array) -> Array:
    rng = np.random.default_rng(0)
    centres, normals = _anchors(points)
    centres = np.tile(centres, (2, 1))
    frames = _frames(np.concatenate([normals, -normals]))
    spots = field.lattice.samples[::5].astype(float)
    wanted = len(one_per_cell(spots[:, :3], _SPOT_MM)) * 3 * _TURNS
    count = int(np.clip(wanted, _FEWEST_STARTS, _MOST_STARTS))
    spots = spots[np.sort(rng.choice(len(spots), count))]
    anchor = rng.integers(len(centres), size=count)
    angles = rng.uniform(0, 2 * np.pi, count)
    turns = np.zeros((count, 3, 3))
    turns[:, 0, 0] = turns[:, 1, 1] = np.cos(angles)
    turns[:, 1, 0] = np.sin(angles)
    turns[:, 0, 1] = -turns[:, 1, 0]
    turns[:, 2, 2] = 1
    rotations = _frames(spots[:, 3:]) @ turns @ frames[anchor].transpose(0, 2, 1)
    shifts = spots[:, :3] - np.einsum("nij,nj->ni", rotations, centres[anchor])
    return np.concatenate([rotations, shifts[:, :, None]], axis=2)
