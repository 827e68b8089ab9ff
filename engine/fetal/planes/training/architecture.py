"""The four plane networks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sonostream.engine.fetal.planes.crops import RAY_SAMPLES
from sonostream.engine.fetal.planes.results import SLOTS, STRUCTURES, VIEWS


def _layer(inputs: int, outputs: int, stride: int | tuple[int, int] = 1, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = _layer(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.layer(features))


class UNet(nn.Module):
    """From (batch, 1, rows, columns) to maps at a quarter of that size, and scores for the whole crop.

    widths: the channels at a half, a quarter, an eighth and so on of the crop's size.
    """

    def __init__(self, widths: Sequence[int], maps: int, scores: int) -> None:
        super().__init__()
        self.first = _layer(1, widths[0], stride=2, kernel=4)
        self.down = nn.ModuleList(nn.Sequential(_layer(a, b, stride=2), _Residual(b)) for a, b in pairwise(widths))
        self.bottom = _Residual(widths[-1])
        self.context = nn.Linear(2 * widths[-1], widths[-1])
        rising = list(pairwise(widths[:0:-1]))
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in rising)
        self.up = nn.ModuleList(_layer(b, b) for _, b in rising)
        self.out_maps = nn.Conv2d(widths[1], maps, 1)
        self.out_scores = nn.Linear(2 * widths[-1], scores)

    def forward(self, crop: Tensor) -> tuple[Tensor, Tensor]:
        features = self.first(crop)
        skips = []
        for down in self.down:
            features = down(features)
            skips.append(features)
        features = self.bottom(skips.pop())
        pooled = torch.cat([features.mean(dim=(2, 3)), features.amax(dim=(2, 3)) / 4], dim=1)
        features = features + self.context(pooled)[:, :, None, None]
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(functional.interpolate(narrow(features), scale_factor=2.0) + skips.pop())
        return self.out_maps(features), self.out_scores(pooled)


def scene_network() -> UNet:
    """Finds the head in a whole picture. It gives the log-odds of each cell being head, and of there being one."""
    return UNet((16, 32, 48, 64, 96), maps=1, scores=1)


class SkullNet(nn.Module):
    """Finds the skull's outer edge in the unrolled band about a rough ellipse.

    It gives the edge's offset on every fourth ray, and the logarithm of the expected error of the mean radius, the
    long radius and the short radius. All are in hundredths of the rough ellipse's mean radius.
    """

    _WRAP = 16  # Rays that are repeated at each end, since the band is a ring.

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.local = nn.Sequential(
            _layer(1, 16, stride=2, kernel=4),
            _layer(16, 32, stride=2, kernel=4),
            _layer(32, 32, stride=(1, 2)),
            nn.Dropout2d(0.15),
        )
        self.ray = nn.Linear(32 * RAY_SAMPLES // 8, width)
        self.ring = nn.ModuleList(
            nn.Sequential(nn.Linear(4 * width, width), nn.LayerNorm(width), nn.ReLU()) for _ in range(3)
        )
        self.out_offsets = nn.Linear(width, 1)
        self.out_errors = nn.Linear(width, 3)

    def forward(self, rays: Tensor) -> tuple[Tensor, Tensor]:
        wrapped = torch.cat([rays[:, :, -self._WRAP :], rays, rays[:, :, : self._WRAP]], dim=2)
        local = self.local(wrapped)[:, :, self._WRAP // 4 : -self._WRAP // 4]
        features = self.ray(local.permute(0, 2, 3, 1).flatten(2))
        for n, layer in enumerate(self.ring):
            neighbours = [features.roll(shift, dims=1) for shift in (2**n, -(2**n))]
            whole = features.mean(dim=1, keepdim=True).expand_as(features)
            features = features + layer(torch.cat([features, *neighbours, whole], dim=2))
        with torch.autocast("cpu", enabled=False):
            features = features.float()
            return self.out_offsets(features)[..., 0], self.out_errors(features.mean(dim=1)) / 4


class BrainNet(nn.Module):
    """Judges the view of a head, and finds each structure in it.

    For each of `SLOTS` it gives a map of logits for the place, two maps of the cosine and sine of twice the angle at
    which the structure's edges run, and the log-odds that it shows. Then come the logits of `VIEWS`, and the cosine
    and sine of twice the midline's angle.
    """

    def __init__(self) -> None:
        super().__init__()
        self.body = UNet((24, 40, 64, 80, 96), maps=3 * len(SLOTS), scores=len(SLOTS) + len(VIEWS) + 2)

    def forward(self, crop: Tensor) -> tuple[Tensor, ...]:
        maps, scores = self.body(crop)
        places, cosines, sines = maps.flatten(2).chunk(3, dim=1)
        shown, views, midline = scores.split([len(SLOTS), len(VIEWS), 2], dim=1)
        return places, torch.stack([cosines, sines], dim=3), shown, views, midline


class EdgeNet(nn.Module):
    """Places the calipers on the middle column of a close view.

    For each of `STRUCTURES` it gives (2, rows) logits for its upper and its lower edge, and the log-odds that both
    can be seen.
    """

    def __init__(self) -> None:
        super().__init__()
        self.body = UNet((24, 48, 64, 96), maps=len(STRUCTURES) * 2 * 4, scores=len(STRUCTURES))

    def forward(self, crop: Tensor) -> tuple[Tensor, Tensor]:
        maps, seen = self.body(crop)
        middle = maps[:, :, :, 4:-4].mean(dim=3)
        rows = middle.shape[2]
        edges = middle.reshape(-1, len(STRUCTURES), 2, 4, rows).transpose(3, 4)  # Each cell answers for four rows.
        return 2 * edges.flatten(3), seen
