"""Grows a probabilistic boosting tree: each node is a boosted classifier that splits the examples."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.trees import FEATURE, WINDOW, Tree
from sonostream.engine.jit import kernel

_POOL = 900
_BINS = 32
_DEPTH = 3
_ROOT_STUMPS, _STUMPS = 20, 48
_UNSURE = 0.15  # An example this near to even odds goes down both branches.
_FEWEST = 60


def haar_pool(rng: np.random.Generator) -> Array:
    """Edges, centres against their surrounds, and pairs of separate boxes."""
    halves = rng.integers(1, 9, (_POOL, 1)) + rng.integers(0, 3, (_POOL, 3))
    halves[: _POOL // 3] = rng.permuted(np.tile([1, 4, 4], (_POOL // 3, 1)), axis=1) + rng.integers(
        0, 2, (_POOL // 3, 3)
    )
    centres = np.rint(rng.uniform(-1, 1, (_POOL, 3)) * (WINDOW - halves) * (rng.random((_POOL, 3)) < 0.5))
    kind = rng.integers(3, size=(_POOL, 1))
    beside = centres + np.eye(3)[halves.argmin(axis=1)] * 2 * halves * rng.choice([-1, 1], (_POOL, 1))
    others = np.select([kind == 0, kind == 1], [beside, centres], -centres * rng.integers(2, size=(_POOL, 1)))
    other_halves = halves + (kind > 0) * rng.integers(1, 4, (_POOL, 1))
    return np.hstack([centres - halves, centres + halves + 1, others - other_halves, others + other_halves + 1]).astype(
        np.float32
    )


def steerable_pool(rng: np.random.Generator) -> Array:
    """Intensity, slope, ridge strength and their magnitudes, along the box's axes or outwards."""
    points = rng.normal(size=(_POOL, 3))
    outwards = points / np.linalg.norm(points, axis=1, keepdims=True)
    points = outwards * rng.uniform(0.05, 0.45, (_POOL, 1))
    steps = np.where(rng.random((_POOL, 1)) < 0.5, outwards, np.eye(3)[rng.integers(3, size=_POOL)])
    steps *= rng.uniform(0.035, 0.12, (_POOL, 1))
    weights = np.array([[0, 1, 0], [-1, 1, 0], [-1, 0, 1], [-1, 2, -1]])[rng.integers(4, size=_POOL)]
    return np.hstack([points, steps, weights, rng.random((_POOL, 1)) < 0.3, np.zeros((_POOL, 2))]).astype(np.float32)


def grow_tree(pool: Array, values: Array, positive: Array) -> Tree:
    """values: (examples, features of the pool)."""
    edges = np.quantile(values[:: len(values) // 4000 + 1], np.arange(1, _BINS) / _BINS, axis=0).T.astype(np.float32)
    binned = np.array(
        [np.searchsorted(edge, column).astype(np.uint8) for edge, column in zip(edges, values.T, strict=True)]
    )
    nodes = 2 ** (_DEPTH + 1) - 1
    tree = Tree(np.zeros((nodes, _STUMPS, FEATURE + 3), np.float32), np.zeros(nodes, np.int64), np.zeros(nodes))
    members = {0: np.arange(len(values))}
    for node in range(nodes):
        own = members.get(node, members[0][:0])
        yes = int(positive[own].sum())
        tree.shares[node] = (yes + 0.1) / (len(own) + 1)
        if node >= nodes // 2 or min(yes, len(own) - yes) < (_FEWEST if node else 0):
            continue
        tree.counts[node] = _STUMPS if node else _ROOT_STUMPS
        chosen, votes = _boost(np.ascontiguousarray(binned[:, own]), positive[own], tree.counts[node])
        feature, edge = chosen[:, :2].astype(int).T
        tree.stumps[node, : len(chosen)] = np.column_stack([pool[feature], edges[feature, edge], chosen[:, 2:]])
        odds = 1 / (1 + np.exp(-2 * votes))
        members[2 * node + 1], members[2 * node + 2] = own[odds < 0.5 + _UNSURE], own[odds > 0.5 - _UNSURE]
    return tree


@kernel
def _boost(binned: Array, positive: Array, rounds: int) -> tuple[Array, Array]:
    """Real AdaBoost on stumps. Returns each one's feature, edge and two votes, and each example's total."""
    signs, offsets = np.where(positive, 1.0, -1.0), np.where(positive, _BINS, 0).astype(np.uint8)
    weights = np.where(positive, 1 / positive.sum(), 1 / (len(positive) - positive.sum()))
    chosen, totals, mass = np.empty((rounds, 4)), np.zeros(len(positive)), np.empty(2 * _BINS)
    for index in range(rounds):
        weights /= weights.sum()
        best = np.inf
        for feature in range(len(binned)):
            mass[:] = 0
            for n in range(len(weights)):
                mass[np.uint8(binned[feature, n] + offsets[n])] += weights[n]
            no, yes, all_no, all_yes = 1e-4, 1e-4, mass[:_BINS].sum() + 2e-4, mass[_BINS:].sum() + 2e-4
            for edge in range(_BINS - 1):
                no, yes = no + mass[edge], yes + mass[_BINS + edge]
                loss = np.sqrt(no * yes) + np.sqrt((all_no - no) * (all_yes - yes))
                if loss < best:
                    best, chosen[index, 0], chosen[index, 1] = loss, feature, edge
                    chosen[index, 2], chosen[index, 3] = (
                        0.4 * np.log(yes / no),
                        0.4 * np.log((all_yes - yes) / (all_no - no)),
                    )
        for n in range(len(weights)):
            vote = chosen[index, 2 + (binned[int(chosen[index, 0]), n] > chosen[index, 1])]
            totals[n] += vote
            weights[n] *= np.exp(-signs[n] * vote)
    return chosen, totals
