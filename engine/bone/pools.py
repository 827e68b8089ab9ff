"""The Bayes update and the opinion pools: Jain and Taylor's equations 3, 5 and 6."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel

_CERTAIN = 1e-4  # No source may be wholly certain, or nothing could overrule it.


def log_odds(probability: Array) -> Array:
    """The logarithm of the odds, which stays finite at 0 and 1."""
    bounded = probability.clip(_CERTAIN, 1 - _CERTAIN)
    bounded /= 1 - bounded
    return np.log(bounded)


def probability_of(evidence: Array) -> Array:
    """The inverse of `log_odds`."""
    odds = np.exp(evidence.clip(-30, 30))
    odds /= 1 + odds
    return odds


@kernel
def bayes_update(prior: Array, given_surface: Array, given_none: Array) -> Array:
    """Equation 3: the probability of a surface after a feature with these two likelihoods."""
    return given_surface * prior / (given_surface * prior + given_none * (np.float32(1) - prior) + np.float32(1e-12))


def linear_pool(opinions: Sequence[Array], weights: Sequence[float]) -> Array:
    """Equation 5, for sources that depend on each other."""
    weighted = [weight * opinion for weight, opinion in zip(weights, opinions, strict=True)]
    return np.asarray(sum(weighted) / sum(weights))


def independent_pool(opinions: Sequence[Array]) -> Array:
    """Equation 6, for independent sources and a prior of one half."""
    return reduce(lambda pooled, opinion: bayes_update(pooled, opinion, 1 - opinion), opinions)
