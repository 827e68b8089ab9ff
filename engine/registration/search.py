"""The global search: tens of thousands of starting poses, thinned by fits to ever more points.

A start lays one patch of the scan on one spot of the CT, at one turn about their shared normal.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, one_per_cell
from sonostream.engine.registration.target import Target

NEAR_START_MM = 35.0
_TURNS = 12
_ANCHORS = 4
_SPOT_MM = 11.0
_FEWEST_STARTS, _MOST_STARTS = 18_000, 60_000
# Each round: the points fitted, each step's scale in millimetres, and the poses that go on.
Round = tuple[int, tuple[float, ...], int]
_ROUNDS: tuple[Round, ...] = (
    (40, (12, 8, 6, 4), 5000),
    (64, (4, 3, 2, 2), 1000),
    (120, (4, 3, 2, 2, 1.5, 1.5, 1, 1, 1), 150),
    (400, (2, 1.5, 1.5, *[1] * 11), 16),
)


def search(target: Target, points: Array, start: Array | None = None) -> Array:
    """The best distinct poses. points: centred on their origin. start: a (3, 4) pose to stay near."""
    return _thinned(target, points, _starts(target, points, start), start, _ROUNDS)


def search_around(target: Target, points: Array, poses: Array, seeds: Array, start: Array | None) -> Array:
    """`poses`, merged with what lies near the seeds: slid along and turned about the scan's own axes.

    A smooth bone has many near-fits there, and a rival that the random starts missed would leave the best
    pose looking surer than it is.
    """
    axes = np.linalg.eigh(np.cov(points.T))[1].T
    turns = Rotation.from_rotvec([axis * angle for axis in axes for angle in (0, -15, 15, -40, 40, 180)], degrees=True)
    slides = [axis * mm for axis in axes[1:] for mm in (0, -8, 8, -20, 20)]
    moves = np.array([np.column_stack([turn, slide]) for turn in turns.as_matrix() for slide in slides])
    around = seeds[:, None, :, :3] @ moves
    around[..., 3] += seeds[:, None, :, 3]
    return _thinned(target, points, np.concatenate([poses, *around]), start, _ROUNDS[2:])


def _thinned(target: Target, points: Array, poses: Array, start: Array | None, rounds: Sequence[Round]) -> Array:
    for count, scales_mm, survivors in rounds:
        costs = target.fit(poses, points[:count], np.array(scales_mm))
        if start is not None:
            costs[np.linalg.norm(poses[:, :, 3] - start[:, 3], axis=1) > NEAR_START_MM] += 100
        poses = _distinct(poses[np.argsort(costs)[: min(12 * survivors, 8000)]], points)[:survivors]
    return poses


def _distinct(poses: Array, points: Array) -> Array:
    """Keeps the first of the poses that put the scan in much the same place."""
    spreads, axes = np.linalg.eigh(np.cov(points.T))
    arms = axes * np.maximum(np.sqrt(np.abs(spreads)), 20)
    places = np.concatenate([poses[:, :, 3], poses[:, :, :3] @ arms[:, 2], poses[:, :, :3] @ arms[:, 1]], axis=1)
    cells = np.floor(places / 4).astype(np.int64) @ (1009 ** np.arange(9) % (1 << 40))
    poses, places = (array[np.sort(np.unique(cells, return_index=True)[1])] for array in (poses, places))
    keep = np.ones(len(poses), bool)
    if len(poses) <= 2000:
        keep[KDTree(places).query_pairs(4.0, output_type="ndarray")[:, 1]] = False
    return poses[keep]


def _frames(normals: Array) -> Array:
    """(n, 3, 3) rotations whose last column is the normal."""
    first = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    return np.stack([first, np.cross(normals, first), normals], axis=2)


def _anchors(points: Array) -> tuple[Array, Array]:
    """Flat, dense patches near the scan's middle, where an error in the turn does least harm."""
    some = points[:200]
    patches = points[KDTree(points).query(some, min(30, len(points)))[1]]
    centres = patches.mean(axis=1)
    offsets = patches - centres[:, None]
    spreads, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
    flat = np.argsort(spreads[:, 0] / (spreads[:, 1] + 1e-9) * spreads[:, 2])[: len(some) // 3]
    chosen = flat[np.argsort(np.linalg.norm(centres[flat], axis=1))[: 5 * _ANCHORS : 5]]
    return centres[chosen], axes[chosen, :, 0]


def _starts(target: Target, points: Array, start: Array | None) -> Array:
    rng = np.random.default_rng(0)
    centres, normals = _anchors(points)
    centres, frames = np.tile(centres, (2, 1)), _frames(np.concatenate([normals, -normals]))
    spots = np.arange(0, len(target.points), 5)
    if start is not None:
        reach_mm = NEAR_START_MM + np.linalg.norm(centres, axis=1).max()
        distances = np.linalg.norm(target.points[spots] - start[:, 3], axis=1)
        spots = spots[distances <= max(reach_mm, distances.min())]
    count = int(
        np.clip(len(one_per_cell(target.points[spots], _SPOT_MM)) * 2 * _TURNS * 1.5, _FEWEST_STARTS, _MOST_STARTS)
    )
    spot, anchor = np.sort(rng.choice(spots, count)), rng.integers(len(centres), size=count)
    angles = rng.uniform(0, 2 * np.pi, count)
    turns = np.zeros((count, 3, 3))
    turns[:, 0, 0] = turns[:, 1, 1] = np.cos(angles)
    turns[:, 1, 0], turns[:, 0, 1], turns[:, 2, 2] = np.sin(angles), -np.sin(angles), 1
    rotations = _frames(target.normals[spot]) @ turns @ frames[anchor].transpose(0, 2, 1)
    shifts = target.points[spot] - np.einsum("nij,nj->ni", rotations, centres[anchor])
    poses = np.concatenate([rotations, shifts[:, :, None]], axis=2)
    return poses if start is None else np.concatenate([start[None], poses])
