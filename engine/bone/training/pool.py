"""Fits a pool's weights jointly, by logistic regression, so that its output is a calibrated probability."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.bone.continuity import near_surface
from sonostream.engine.bone.cues import Terms, classic_terms, learned_terms
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.manifest import Continuity, Pool
from sonostream.engine.bone.network import GridNetwork
from sonostream.engine.bone.pools import log_odds, probability_of
from sonostream.engine.bone.training.examples import BoneExample

_BIASES = (1.0, 1.5, 2.0, 2.5, 3.0)
_NEAR_MM = 3.0
_FAR_SHARE = 0.05  # Of the cells far from bone, this share stands for the rest.


class _Sample(NamedTuple):
    """Some of one example's cells. `picked` marks them; `target` and `weight` have one value for each."""

    lines: ScanLines
    learned: Array | None
    picked: Array
    target: Array
    weight: Array

    def terms(self) -> Terms:
        return classic_terms(self.lines) if self.learned is None else learned_terms(self.learned)


def fit_pool(examples: list[BoneExample], network: GridNetwork | None, seed: int = 0) -> Pool:
    """The pool that explains these examples best: of the classic cues, or of a network that never saw the examples.

    Beside a trained network the classic cues get no weight. They repeat what it sees, and pull it towards the frames
    that they were fitted on: hazy ribs are lost, and dark muscle passes for shadow.
    """
    rng = np.random.default_rng(seed)
    samples = [_sample(example, network, rng) for example in examples]
    target = np.concatenate([sample.target for sample in samples])
    weight = np.concatenate([sample.weight for sample in samples])
    pool = _fit_local(samples, target, weight)
    return replace(pool, continuity=_fit_continuity(pool, samples, target, weight))


def _sample(example: BoneExample, network: GridNetwork | None, rng: np.random.Generator) -> _Sample:
    lines = example.lines()
    learned = network(lines) if network else None
    target, counts = example.targets()
    matters = np.abs(example.beneath_mm()) < _NEAR_MM
    share = np.where(matters, 1, _FAR_SHARE)
    picked = rng.random(target.shape) < share * counts
    return _Sample(lines, learned, picked, target=target[picked], weight=1 / share[picked])


def _fit_local(samples: list[_Sample], target: Array, weight: Array) -> Pool:
    names = [(cue, term) for cue, terms in samples[0].terms().items() for term in terms]
    rows = []
    for sample in samples:
        terms = sample.terms()
        rows.append(np.column_stack([terms[cue][term][sample.picked] for cue, term in names]))
    features = np.concatenate(rows)
    *fitted, prior = _logistic(features, target, weight)

    # A cue's own map is even halfway between its mean on bone and its mean elsewhere.
    on_bone = np.average(features, axis=0, weights=weight * target)
    elsewhere = np.average(features, axis=0, weights=weight * (1 - target))
    weights: dict[str, dict[str, float]] = {}
    offsets: dict[str, float] = {}
    for (cue, term), value, halfway in zip(names, fitted, (on_bone + elsewhere) / 2, strict=True):
        weights.setdefault(cue, {})[term] = value
        offsets[cue] = round(offsets.get(cue, 0) + value * float(halfway), 4)
    return Pool(prior, weights, offsets, Continuity(bias=0, local_weight=1, weight=0, constant=0))


def _fit_continuity(pool: Pool, samples: list[_Sample], target: Array, weight: Array) -> Continuity:
    local = [pool.local(sample.terms()) for sample in samples]
    losses = {}
    for bias in _BIASES:
        rows = []
        for sample, evidence in zip(samples, local, strict=True):
            chain = near_surface(sample.lines, evidence, bias)
            rows.append(np.column_stack([evidence[sample.picked], log_odds(chain[sample.picked])]))
        features = np.concatenate(rows)
        local_weight, chain_weight, constant = _logistic(features, target, weight)
        pooled = features @ [local_weight, chain_weight] + constant
        continuity = Continuity(bias=bias, local_weight=local_weight, weight=chain_weight, constant=constant)
        losses[continuity] = np.average(np.logaddexp(0, pooled) - target * pooled, weights=weight)
    return min(losses, key=losses.__getitem__)


def _logistic(features: Array, target: Array, weight: Array) -> list[float]:
    """Each feature's weight, then the constant. Newton's method, with a light pull towards zero."""
    x = np.column_stack([features, np.ones(len(features))])
    weight = weight / weight.sum()
    fitted = np.zeros(x.shape[1])
    ridge = 1e-6 * np.eye(x.shape[1])
    for _ in range(50):
        p = probability_of(x @ fitted)
        curvature = x.T @ (x * (weight * p * (1 - p))[:, None]) + ridge
        step = np.linalg.solve(curvature, x.T @ (weight * (target - p)) - ridge @ fitted)
        fitted += step
        if np.abs(step).max() < 1e-4:
            break
    return [round(value, 4) for value in fitted.tolist()]
