"""Fits a pool's weights jointly, by logistic regression, so that its output is a calibrated probability."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.continuity import near_surface
from sonostream.engine.bone.models import Pool, cue_terms
from sonostream.engine.bone.network import Network
from sonostream.engine.bone.pools import log_odds, probability_of
from sonostream.engine.bone.training.examples import Example

_LEANS = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5)
_FAR_SHARE = 0.08  # Of the cells far from bone, this share stands for the rest.


def fit_pool(examples: list[Example], network: Network | None, seed: int = 0) -> Pool:
    """The network must never have seen these examples, or it would be believed too much."""
    rng = np.random.default_rng(seed)
    picks, rows, targets, weights = [], [], [], []
    for example in examples:
        target, counts = example.targets()
        share = np.where(np.abs(example.beneath_mm()) < 3, 1, _FAR_SHARE)
        picks.append(rng.random(target.shape) < share * counts)
        terms = cue_terms(example.lines(), network)
        rows.append(np.column_stack([term[picks[-1]] for cue in terms.values() for term in cue]))
        targets.append(target[picks[-1]])
        weights.append(1 / share[picks[-1]])
    features, target, weight = map(np.concatenate, (rows, targets, weights))
    *fitted, prior = _logistic(features, target, weight)
    ends = np.cumsum([len(cue) for cue in terms.values()])[:-1]
    by_cue = {cue: part.tolist() for cue, part in zip(terms, np.split(np.array(fitted), ends), strict=True)}
    # A cue's own map is even halfway between its mean on bone and its mean elsewhere.
    on, off = (np.average(features, axis=0, weights=weight * side) for side in (target, 1 - target))
    means = np.split((on + off) / 2 * fitted, ends)
    offsets = {cue: round(float(part.sum()), 4) for cue, part in zip(terms, means, strict=True)}
    pool = Pool(prior, by_cue, offsets, 0, (1, 0, 0))

    lines = [example.lines() for example in examples]
    local = [pool.local(cue_terms(own, network)) for own in lines]
    trials = []
    for lean in _LEANS:
        rows = [
            np.column_stack([evidence[picked], log_odds(near_surface(own, evidence, lean))[picked]])
            for own, evidence, picked in zip(lines, local, picks, strict=True)
        ]
        features = np.concatenate(rows)
        local_weight, continuity_weight, constant = _logistic(features, target, weight)
        pooled = features @ [local_weight, continuity_weight] + constant
        loss = np.average(np.logaddexp(0, pooled) - target * pooled, weights=weight)
        trials.append((loss, lean, (local_weight, continuity_weight, constant)))
    return Pool(prior, by_cue, offsets, *min(trials)[1:])


def _logistic(features: Array, target: Array, weight: Array) -> list[float]:
    """Each feature's weight, then the constant. Newton's method, with a light pull towards zero."""
    x = np.column_stack([features, np.ones(len(features))])
    weight = weight / weight.sum()
    fitted, ridge = np.zeros(x.shape[1]), 1e-6 * np.eye(x.shape[1])
    for _ in range(50):
        p = probability_of(x @ fitted)
        curvature = x.T @ (x * (weight * p * (1 - p))[:, None]) + ridge
        step = np.linalg.solve(curvature, x.T @ (weight * (target - p)) - ridge @ fitted)
        fitted += step
        if np.abs(step).max() < 1e-4:
            break
    return [round(value, 4) for value in fitted.tolist()]
