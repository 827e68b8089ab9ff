"""One step of training with Muon and AdamW, which the bone network and the plane networks share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_MOST_GRADIENT_NORM = 2.0


def as_matrix(kernel: Tensor) -> Tensor:
    """A view of a channels-last kernel with one row for each output, as Muon takes it."""
    if kernel.ndim == 2:
        return kernel
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


class Optimisers:
    """Muon for a network's kernels and AdamW for the rest. Their rates warm up, hold, and fall to zero.

    kernels: the parameters whose `as_matrix` views `muon` was given, in that order.
    steps: how many the whole training takes.
    """

    def __init__(
        self,
        network: nn.Module,
        kernels: Sequence[Tensor],
        muon: torch.optim.Optimizer,
        adam: torch.optim.Optimizer,
        warm_up_steps: int,
        steps: int,
    ) -> None:
        def rate(step: int) -> float:
            return min((step + 1) / warm_up_steps, 1, 1.4 * (1 - step / steps))

        self._network = network
        self._kernels = kernels
        self._matrices = muon.param_groups[0]["params"]
        self._schedules = [torch.optim.lr_scheduler.LambdaLR(optimiser, rate) for optimiser in (muon, adam)]

    def step(self, loss: Tensor) -> None:
        """Change the weights by one batch's loss."""
        self._network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self._network.parameters(), _MOST_GRADIENT_NORM)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = as_matrix(kernel.grad)
        for schedule in self._schedules:
            schedule.optimizer.step()
            schedule.step()
