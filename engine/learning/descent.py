"""Trains a table of layers with PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from sonostream.engine.arrays import Array
from sonostream.engine.learning.layers import Layer, Weights

Forward = Callable[[Array], torch.Tensor]


def forward(layers: Sequence[Layer], parameters: dict[str, torch.Tensor], batch: Array) -> torch.Tensor:
    flat = batch.ndim == 4
    value = torch.from_numpy(batch).contiguous(memory_format=torch.channels_last if flat else torch.channels_last_3d)
    convolve, outputs = functional.conv2d if flat else functional.conv3d, dict[str, torch.Tensor]()
    for layer in layers:
        if layer.joins:
            value = functional.interpolate(value, scale_factor=2) + outputs[layer.joins]
        weight, bias = parameters[f"{layer.name}.weight"].reshape(layer.shape), parameters[f"{layer.name}.bias"]
        result = convolve(value, weight, bias, *layer.geometry())
        result = result + value if layer.residual else result
        value = outputs[layer.name] = result if layer is layers[-1] else functional.relu(result)
    return value


def descend(
    layers: Sequence[Layer],
    weights: Weights,
    loss: Callable[[Forward], torch.Tensor],
    steps: int,
    pace: float,
    advance: Callable[[], None],
) -> Weights:
    """loss: draws a batch and scores the network on it. pace: the rate, relative to training from scratch."""
    # Muon needs far fewer steps than Adam alone. It takes each kernel as a matrix.
    parameters = {
        name: torch.tensor(array.reshape(len(array), -1) if array.ndim > 1 else array, requires_grad=True)
        for name, array in weights.items()
    }
    hidden = {f"{layer.name}.weight" for layer in layers[1:-1]}
    optimisers = [
        torch.optim.Muon([p for name, p in parameters.items() if name in hidden], lr=0.012 * pace, weight_decay=0.02),
        torch.optim.AdamW([p for name, p in parameters.items() if name not in hidden], lr=0.004 * pace, weight_decay=0),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 50, 1, 1.5 * (1 - step / steps)))
        for optimiser in optimisers
    ]
    for _ in range(steps):
        loss(lambda batch: forward(layers, parameters, batch)).backward()
        torch.nn.utils.clip_grad_norm_(parameters.values(), 2.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        advance()
    return {name: p.detach().numpy().reshape(weights[name].shape) for name, p in parameters.items()}
