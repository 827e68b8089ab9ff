"""Trains the bone network with PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from sonostream.engine.bone.network import network_input
from sonostream.engine.bone.training.architecture import LAYERS
from sonostream.engine.bone.training.examples import Mixture
from sonostream.engine.learning.descent import Forward, descend
from sonostream.engine.learning.layers import Weights

BATCH = 16
_POSITIVE_WEIGHT = 2.0


def train(weights: Weights, mixture: Mixture, steps: int, pace: float, advance: Callable[[], None]) -> Weights:
    def loss(network: Forward) -> torch.Tensor:
        batch = mixture.batch(BATCH)
        target, counts = torch.from_numpy(np.stack([example.targets() for example in batch], axis=1))
        evidence = functional.pixel_shuffle(network(np.stack([network_input(e.lines()) for e in batch])), 2)[:, 0]
        weight = counts * (1 + (_POSITIVE_WEIGHT - 1) * target)
        return 30 * functional.binary_cross_entropy_with_logits(evidence, target, weight)

    return descend(LAYERS, weights, loss, steps, pace, advance)
