"""Trains the bone network with PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from sonostream.engine.bone.network import network_input
from sonostream.engine.bone.training.architecture import LAYERS, Weights
from sonostream.engine.bone.training.examples import Mixture

BATCH = 16
_POSITIVE_WEIGHT = 2.0


def forward(parameters: dict[str, torch.Tensor], value: torch.Tensor) -> torch.Tensor:
    outputs: dict[str, torch.Tensor] = {}
    for layer in LAYERS:
        if layer.joins:
            value = functional.interpolate(value, scale_factor=2) + outputs[layer.joins]
        weight = parameters[f"{layer.name}.weight"].reshape(layer.shape)
        result = functional.conv2d(
            value, weight, parameters[f"{layer.name}.bias"], layer.stride, layer.padding, layer.dilation
        )
        result = result + value if layer.residual else result
        value = outputs[layer.name] = result if layer is LAYERS[-1] else functional.relu(result)
    return functional.pixel_shuffle(value, 2)[:, 0]


def train(weights: Weights, mixture: Mixture, steps: int, pace: float, advance: Callable[[], None]) -> Weights:
    """pace: the learning rate, relative to that of training from scratch."""
    # Muon reaches in minutes what Adam alone needs hours for. It takes each kernel as a matrix.
    parameters = {
        name: torch.tensor(array.reshape(len(array), -1) if array.ndim > 1 else array, requires_grad=True)
        for name, array in weights.items()
    }
    hidden = {f"{layer.name}.weight" for layer in LAYERS[1:-1]}
    optimisers = [
        torch.optim.Muon([p for name, p in parameters.items() if name in hidden], lr=0.012 * pace, weight_decay=0.02),
        torch.optim.AdamW([p for name, p in parameters.items() if name not in hidden], lr=0.004 * pace, weight_decay=0),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 50, 1, 1.5 * (1 - step / steps)))
        for optimiser in optimisers
    ]
    for _ in range(steps):
        batch = mixture.batch(BATCH)
        inputs = torch.from_numpy(np.stack([network_input(example.lines()) for example in batch]))
        target, counts = torch.from_numpy(np.stack([example.targets() for example in batch], axis=1))
        evidence = forward(parameters, inputs.contiguous(memory_format=torch.channels_last))
        weight = counts * (1 + (_POSITIVE_WEIGHT - 1) * target)
        functional.binary_cross_entropy_with_logits(evidence, target, weight).mul(30).backward()
        torch.nn.utils.clip_grad_norm_(parameters.values(), 2.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        advance()
    return {name: p.detach().numpy().reshape(weights[name].shape) for name, p in parameters.items()}
