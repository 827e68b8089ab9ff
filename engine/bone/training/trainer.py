"""Trains the bone network with PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from sonostream.engine.bone.network import network_input
from sonostream.engine.bone.training.architecture import BoneNet
from sonostream.engine.bone.training.examples import BoneExample
from sonostream.engine.bone.training.mixture import Mixture
from sonostream.engine.learning.optimising import Optimisers, as_matrix

BATCH = 16
_MUON_RATE = 0.012
_ADAM_RATE = 0.004
_WARM_UP_STEPS = 50
_POSITIVE_WEIGHT = 2.0
_CELL_WEIGHT = 30.0
_LINE_WEIGHT = 0.7
_DEPTH_WEIGHT = 0.5


def train(network: BoneNet, mixture: Mixture, steps: int, learning_rate: float, advance: Callable[[], None]) -> None:
    """Change the network's weights in place.

    learning_rate: relative to the rate for training from scratch.
    advance: called after each step.
    """
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    named = dict(network.named_parameters())
    kernels = [p for name, p in named.items() if p.ndim > 1 and not name.startswith(("first", "out"))]
    others = [p for p in named.values() if not any(p is kernel for kernel in kernels)]
    # Muon needs far fewer steps than Adam alone. It takes matrices, so it is given views of the kernels.
    matrices = [as_matrix(kernel.detach()) for kernel in kernels]
    muon = torch.optim.Muon(matrices, lr=_MUON_RATE * learning_rate, weight_decay=0.02)
    adam = torch.optim.AdamW(others, lr=_ADAM_RATE * learning_rate, weight_decay=0)
    optimisers = Optimisers(network, kernels, muon, adam, warm_up_steps=_WARM_UP_STEPS, steps=steps)
    for _ in range(steps):
        optimisers.step(_loss(network, mixture.batch(BATCH)))
        advance()


def _loss(network: BoneNet, batch: list[BoneExample]) -> torch.Tensor:
    """The cross-entropy of each cell, and of each line's answer: whether there is bone, and how deep."""
    channels = torch.from_numpy(np.stack([network_input(example.lines()) for example in batch]))
    target, counts = torch.from_numpy(np.stack([example.targets() for example in batch], axis=1))
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        evidence = network(channels.contiguous(memory_format=torch.channels_last))[:, 0]
    evidence = evidence.float()
    weight = counts * (1 + (_POSITIVE_WEIGHT - 1) * target)
    cells = functional.binary_cross_entropy_with_logits(evidence, target, weight)

    has_bone = target.amax(dim=1)
    best_cell = evidence.amax(dim=1)
    lines = functional.binary_cross_entropy_with_logits(best_cell, has_bone, counts.amin(dim=1))

    # Within the band every cell is right, but the best one should be its middle.
    middle = target**3 * counts
    middle /= middle.sum(dim=1, keepdim=True) + 1e-3
    depths = functional.cross_entropy(evidence, middle)
    return _CELL_WEIGHT * cells + _LINE_WEIGHT * lines + _DEPTH_WEIGHT * depths
