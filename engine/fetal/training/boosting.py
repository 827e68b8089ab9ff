"""Grows a probabilistic boosting tree: each node is a boosted classifier that splits the examples."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.trees import FEATURE, WINDOW, Tree
from sonostream.engine.jit import kernel

_POOL = 900
_BINS = 32
_DEPTH = 3
_ROOT_STUMPS = 20
_STUMPS = 48
_UNSURE = 0.15  # An example this near to even odds goes down both branches.
_FEWEST = 60  # Of each kind, for a node to be split.
_SHRINKAGE = 0.4
_SMOOTHING = 1e-4
_TAP_WEIGHTS = np.array([[0, 1, 0], [-1, 1, 0], [-1, 0, 1], [-1, 2, -1]])


def haar_pool(rng: np.random.Generator) -> Array:
    """Random Haar features: edges, centres against their surrounds, and pairs of separate boxes."""
    halves = rng.integers(1, 9, (_POOL, 1)) + rng.integers(0, 3, (_POOL, 3))
    flat_count = _POOL // 3
    plates = rng.permuted(np.tile([1, 4, 4], (flat_count, 1)), axis=1)
    halves[:flat_count] = plates + rng.integers(0, 2, (flat_count, 3))
    offsets = rng.uniform(-1, 1, (_POOL, 3)) * (WINDOW - halves)
    centres = np.rint(np.where(rng.random((_POOL, 3)) < 0.5, offsets, 0))

    kind = rng.integers(3, size=(_POOL, 1))
    is_edge = kind == 0
    is_surround = kind == 1
    beside = centres + np.eye(3)[halves.argmin(axis=1)] * 2 * halves * rng.choice([-1, 1], (_POOL, 1))
    opposite_or_central = -centres * rng.integers(2, size=(_POOL, 1))
    others = np.select([is_edge, is_surround], [beside, centres], opposite_or_central)
    other_halves = halves + np.where(is_edge, 0, rng.integers(1, 4, (_POOL, 1)))
    corners = [centres - halves, centres + halves + 1, others - other_halves, others + other_halves + 1]
    return np.hstack(corners).astype(np.float32)


def steerable_pool(rng: np.random.Generator) -> Array:
    """Random steerable features: intensity, slope, ridge strength and their magnitudes, along an axis or outwards."""
    outwards = rng.normal(size=(_POOL, 3))
    outwards /= np.linalg.norm(outwards, axis=1, keepdims=True)
    points = outwards * rng.uniform(0.05, 0.45, (_POOL, 1))
    steps = np.where(rng.random((_POOL, 1)) < 0.5, outwards, np.eye(3)[rng.integers(3, size=_POOL)])
    steps *= rng.uniform(0.035, 0.12, (_POOL, 1))
    weights = _TAP_WEIGHTS[rng.integers(len(_TAP_WEIGHTS), size=_POOL)]
    is_absolute = rng.random((_POOL, 1)) < 0.3
    return np.hstack([points, steps, weights, is_absolute, np.zeros((_POOL, 2))]).astype(np.float32)


def grow_tree(pool: Array, values: Array, positive: Array) -> Tree:
    """Grow a tree from a pool of features.

    values: (examples, features of the pool).
    positive: (examples,) bool.
    """
    some = values[:: len(values) // 4000 + 1]
    edges = np.quantile(some, np.arange(1, _BINS) / _BINS, axis=0).T.astype(np.float32)
    binned = np.empty(values.T.shape, np.uint8)
    for feature, column in enumerate(values.T):
        binned[feature] = np.searchsorted(edges[feature], column)
    nodes = 2 ** (_DEPTH + 1) - 1
    tree = Tree(np.zeros((nodes, _STUMPS, FEATURE + 3), np.float32), np.zeros(nodes, np.int64), np.zeros(nodes))
    members = {0: np.arange(len(values))}
    for node in range(nodes):
        own = members.get(node, np.empty(0, int))
        positives = int(positive[own].sum())
        tree.shares[node] = (positives + 0.1) / (len(own) + 1)
        is_leaf = node >= nodes // 2
        if is_leaf or (node > 0 and min(positives, len(own) - positives) < _FEWEST):
            continue
        tree.counts[node] = _STUMPS if node else _ROOT_STUMPS
        chosen, votes = _boost(np.ascontiguousarray(binned[:, own]), positive[own], tree.counts[node])
        features, bins = chosen[:, :2].astype(int).T
        tree.stumps[node, : len(chosen)] = np.column_stack([pool[features], edges[features, bins], chosen[:, 2:]])
        probability = 1 / (1 + np.exp(-2 * votes))
        members[2 * node + 1] = own[probability < 0.5 + _UNSURE]
        members[2 * node + 2] = own[probability > 0.5 - _UNSURE]
    return tree


@kernel
def _boost(binned: Array, positive: Array, rounds: int) -> tuple[Array, Array]:
    """Real AdaBoost on stumps. Returns each one's feature, bin and two votes, and each example's total vote."""
    signs = np.where(positive, 1.0, -1.0)
    offsets = np.where(positive, _BINS, 0).astype(np.uint8)
    weights = np.where(positive, 1 / positive.sum(), 1 / (len(positive) - positive.sum()))
    chosen = np.empty((rounds, 4))
    totals = np.zeros(len(positive))
    mass = np.empty(2 * _BINS)  # The negatives' histogram, then the positives'.
    for index in range(rounds):
        weights /= weights.sum()
        least_loss = np.inf
        for feature in range(len(binned)):
            mass[:] = 0
            for n in range(len(weights)):
                mass[np.uint8(binned[feature, n] + offsets[n])] += weights[n]
            all_no = mass[:_BINS].sum() + 2 * _SMOOTHING
            all_yes = mass[_BINS:].sum() + 2 * _SMOOTHING
            no = _SMOOTHING
            yes = _SMOOTHING
            for edge in range(_BINS - 1):
                no += mass[edge]
                yes += mass[_BINS + edge]
                loss = np.sqrt(no * yes) + np.sqrt((all_no - no) * (all_yes - yes))
                if loss < least_loss:
                    least_loss = loss
                    chosen[index, 0] = feature
                    chosen[index, 1] = edge
                    chosen[index, 2] = _SHRINKAGE * np.log(yes / no)
                    chosen[index, 3] = _SHRINKAGE * np.log((all_yes - yes) / (all_no - no))
        best, best_edge, below, above = chosen[index]
        for n in range(len(weights)):
            vote = above if binned[int(best), n] > best_edge else below
            totals[n] += vote
            weights[n] *= np.exp(-signs[n] * vote)
    return chosen, totals
