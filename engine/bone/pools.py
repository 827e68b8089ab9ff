"""The Bayes update and the opinion pools: Jain and Taylor's equations 3, 5 and 6."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from sonostream.engine.arrays import Array

_CERTAIN = 1e-4  # No source may be wholly certain, or nothing could overrule it.


def log_odds(probability: Array) -> Array:
    bounded = probability.clip(_CERTAIN, 1 - _CERTAIN)
    return np.log(bounded / (1 - bounded))


def probability_of(evidence: Array) -> Array:
    """The inverse of `log_odds`."""
    return 1 / (1 + np.exp(-evidence.clip(-30, 30)))


def bayes_update(prior: Array, given_surface: Array, given_none: Array) -> Array:
    """Equation 3: the probability of a surface after a feature with these two likelihoods."""
    joint = given_surface * prior
    return joint / np.maximum(joint + given_none * (1 - prior), 1e-12)


def linear_pool(opinions: Sequence[Array], weights: Sequence[float]) -> Array:
    """Equation 5, for sources that depend on each other."""
    return sum((w * p for w, p in zip(weights[1:], opinions[1:], strict=True)), weights[0] * opinions[0]) / sum(weights)


def independent_pool(opinions: Sequence[Array]) -> Array:
    """Equation 6, for independent sources and a prior of one half."""
    return reduce(lambda pooled, opinion: bayes_update(pooled, opinion, 1 - opinion), opinions)
