"""The training loop that all the plane networks share."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.engine.learning.optimising import Optimisers, as_matrix

_MUON_RATE = 0.012
_ADAM_RATE = 0.003
_WARM_UP_STEPS = 40
_KEPT_BATCHES = 60


class Task(Protocol):
    """What one network learns from."""

    batch: int

    def example(self, rng: np.random.Generator) -> Sequence[Array]:
        """A random crop, followed by its targets."""

    def loss(self, outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        """Of a batch."""


class PlaneMixture:
    """Draws planes from several lists, each with its own share. Empty lists are left out."""

    def __init__(self, *parts: tuple[float, Sequence[LabelledPlane]]) -> None:
        self._lists = [planes for _, planes in parts if planes]
        shares = np.array([share for share, planes in parts if planes])
        self._bounds = np.cumsum(shares / shares.sum())[:-1]

    def draw(self, rng: np.random.Generator) -> LabelledPlane:
        planes = self._lists[np.searchsorted(self._bounds, rng.random())]
        return planes[int(rng.integers(len(planes)))]


def train(network: nn.Module, task: Task, steps: int, learning_rate: float, advance: Callable[[float], None]) -> None:
    """Change the network's weights in place.

    learning_rate: relative to the rate for training from scratch.
    advance: called with the loss after each step.
    """
    rng = np.random.default_rng(0)
    network.train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    named = dict(network.named_parameters())
    kernels = [p for name, p in named.items() if p.ndim > 1 and p.shape[1] > 1 and not name.startswith("out")]
    others = [p for p in named.values() if not any(p is kernel for kernel in kernels)]
    matrices = [as_matrix(kernel.detach()) for kernel in kernels]
    muon = torch.optim.Muon(matrices, lr=_MUON_RATE * learning_rate, weight_decay=0.05, ns_steps=4)
    adam = torch.optim.AdamW(others, lr=_ADAM_RATE * learning_rate, weight_decay=0, fused=True)
    optimisers = Optimisers(network, kernels, muon, adam, warm_up_steps=_WARM_UP_STEPS, steps=steps)
    # Making an example takes half as long as learning from it, so each is used again some steps later.
    half = task.batch // 2
    earlier = deque(task.example(rng) for _ in range(half * min(_KEPT_BATCHES, steps)))
    for _ in range(steps):
        fresh = [task.example(rng) for _ in range(half)]
        examples = fresh + [earlier.popleft() for _ in range(half)]
        earlier.extend(fresh)
        crops, *targets = (torch.from_numpy(np.array(part, np.float32)) for part in zip(*examples, strict=True))
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            outputs = network(crops[..., None].permute(0, 3, 1, 2))
        loss = task.loss([output.float() for output in outputs], targets)
        optimisers.step(loss)
        advance(loss.item())
    network.eval()
