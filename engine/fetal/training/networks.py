"""Trains an anatomy's refining network with PyTorch."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.boxes import LOG_SIZE
from sonostream.engine.fetal.model import Detector
from sonostream.engine.fetal.patches import PLACE, SHOWS, STEP, STEP_SCALES
from sonostream.engine.fetal.training.architecture import Refiner
from sonostream.engine.fetal.training.batches import BatchSource, TrainingBatch
from sonostream.engine.fetal.training.examples import Example
from sonostream.engine.learning.export import to_onnx

_WARM_UP_STEPS = 50
_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()  # It saves a third of the time, but is very slow if emulated.


class _Round(NamedTuple):
    share_of_steps: float
    learning_rate: float


_HEAD_ROUNDS = (_Round(0.35, 0.0084), _Round(0.35, 0.006), _Round(0.3, 0.0036))
_INNER_ROUNDS = (_Round(1.0, 0.0084),)


def train_refiner(
    key: str, detector: Detector, examples: list[Example], steps: int, seed: int, advance: Callable[[], None]
) -> Refiner:
    """A new network for a detector. Between its rounds, the head's learns from its own mistakes."""
    rng = np.random.default_rng(seed)
    source = BatchSource(key, detector, examples, rng)
    network = Refiner(detector.block_cells, wide=key == HEAD or detector.anatomy.vouches, rng=rng)
    if key != HEAD:  # Start at the anatomy's usual size.
        usual = detector.contexts[HEAD].mean[LOG_SIZE] / STEP_SCALES[LOG_SIZE]
        network.out.bias.data[LOG_SIZE] = usual.item()
    for index, (share, learning_rate) in enumerate(_HEAD_ROUNDS if key == HEAD else _INNER_ROUNDS):
        if index:
            source.mine_hard_negatives(with_network(detector, network))
        _train(network, source, max(round(share * steps), 1), learning_rate, advance)
    return network


def with_network(detector: Detector, network: Refiner) -> Detector:
    """The detector, with this network exported into it."""
    cells = detector.block_cells
    return replace(detector, refiner_onnx=to_onnx(network, (1, cells, cells, cells)))


def _train(
    network: Refiner, source: BatchSource, steps: int, learning_rate: float, advance: Callable[[], None]
) -> None:
    """Muon, which needs far fewer steps than Adam, trains the inner layers. Adam trains the rest."""
    inner: list[torch.Tensor] = []
    others: list[torch.Tensor] = []
    for name, parameter in network.named_parameters():
        if name.endswith("weight") and not name.startswith(("first", "out")):
            inner.append(parameter)
        else:
            others.append(parameter)
    # Muon takes only matrices, so it gets a view of each kernel that shares its memory.
    matrices = [parameter.detach().view(len(parameter), -1) for parameter in inner]
    optimisers = [
        torch.optim.Muon(matrices, lr=learning_rate, weight_decay=0.02),
        torch.optim.AdamW(others, lr=learning_rate / 3, weight_decay=0),
    ]

    def rate_factor(step: int) -> float:
        return min((step + 1) / _WARM_UP_STEPS, 1, 1.5 * (1 - step / steps))

    schedules = [torch.optim.lr_scheduler.LambdaLR(optimiser, rate_factor) for optimiser in optimisers]
    for _ in range(steps):
        network.zero_grad()
        _loss(network, source.draw()).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        for matrix, parameter in zip(matrices, inner, strict=True):
            assert parameter.grad is not None
            matrix.grad = parameter.grad.reshape(matrix.shape)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        advance()


def _loss(network: Refiner, batch: TrainingBatch) -> torch.Tensor:
    blocks, steps, in_place, shows, weights = (torch.from_numpy(array) for array in batch)
    with torch.autocast("cpu", torch.bfloat16, enabled=_HAS_BFLOAT16):
        answers = network(blocks.to(memory_format=torch.channels_last_3d)).float()
    errors = functional.smooth_l1_loss(answers[:, STEP], steps, reduction="none", beta=0.2)
    placing = (errors.mean(dim=1) * weights).mean()
    judging_place = functional.binary_cross_entropy_with_logits(answers[:, PLACE], in_place)
    judging_presence = functional.binary_cross_entropy_with_logits(answers[:, SHOWS], shows, weight=in_place)
    return 2 * placing + judging_place + judging_presence
