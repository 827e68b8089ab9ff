"""The refining network."""

import numpy as np
import torch
from torch import nn

from sonostream.engine.fetal.patches import OUTPUTS


class Refiner(nn.Module):
    """From (n, 1, cells, cells, cells) blocks to (n, 9), as `OUTPUTS` names them.

    wide: whether it has about twice the weights.
    rng: draws the first weights. PyTorch's own generator is shared by all threads, so it would not repeat.
    """

    def __init__(self, cells: int, wide: bool, rng: np.random.Generator) -> None:
        super().__init__()
        fine, middle, coarse, thin, hidden = (16, 32, 48, 24, 128) if wide else (16, 24, 32, 16, 96)
        self.first = nn.Conv3d(1, fine, 4, stride=2, padding=1)
        self.quarter = nn.Conv3d(fine, middle, 3, stride=2, padding=1)
        self.eighth = nn.Conv3d(middle, coarse, 3, stride=2, padding=1)
        self.context = nn.Conv3d(coarse, coarse, 3, padding=1)
        self.thin = nn.Conv3d(coarse, thin, 1)
        self.whole = nn.Linear(thin * (cells // 8) ** 3, hidden)
        self.hidden = nn.Linear(hidden, hidden)
        self.out = nn.Linear(hidden, len(OUTPUTS))
        self._initialise(rng)

    def forward(self, blocks: torch.Tensor) -> torch.Tensor:
        features = self.first(blocks).relu()
        features = self.quarter(features).relu()
        features = self.eighth(features).relu()
        features = (features + self.context(features)).relu()
        features = self.whole(self.thin(features).relu().flatten(1)).relu()
        features = (features + self.hidden(features)).relu()
        answers: torch.Tensor = self.out(features)
        return answers

    def _initialise(self, rng: np.random.Generator) -> None:
        gains = {"context.weight": 0.3, "hidden.weight": 0.3, "out.weight": 0.1}  # Branches and answers start small.
        for name, parameter in self.named_parameters():
            spread = 0.0
            if name.endswith("weight"):
                spread = gains.get(name, 1) * np.sqrt(2 / parameter[0].numel())
            parameter.data = torch.from_numpy(rng.normal(0, spread, parameter.shape).astype(np.float32))
