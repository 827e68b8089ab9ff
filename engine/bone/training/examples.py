"""Labelled frames on the scan-line grid, and the random changes that multiply them."""

from dataclasses import dataclass, replace

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.continuity import BAND_MM
from sonostream.engine.bone.filters import smooth
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.outline import Outline
from sonostream.engine.bone.pools import probability_of
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.geometry.resampling import Sampler


@dataclass(frozen=True)
class Example:
    """grey: (depth, line) uint8.

    surface: per line, the bone's depth in cells, or NaN.
    facing: per line. A steep surface gives little echo, so the cells near it are neither right nor wrong.
    known: per line, whether it is labelled at all.
    """

    grey: Array
    surface: Array
    facing: Array
    known: Array
    depth_mm: float
    line_mm: float

    @classmethod
    def from_frame(cls, grey: Array, grid: ScanGrid, outline: Outline | None) -> "Example":
        """Without an outline, the frame holds no bone."""
        depths, lines = grid.shape
        surface, facing = np.full(lines, np.nan), np.zeros(lines, bool)
        if outline is not None:
            depth, line = grid.to_cells(outline.x, outline.y)
            surface, facing = Outline(line, depth, outline.facing).by_column(lines)
            facing &= grid.inside[np.clip(np.nan_to_num(surface), 0, depths - 1).astype(int), np.arange(lines)] > 0
        cells = (grid.sample(grey) + 0.5).astype(np.uint8)
        return cls(cells, surface, facing, np.ones(lines, bool), grid.depth_mm, grid.line_mm)

    def lines(self) -> ScanLines:
        return ScanLines(self.grey.astype(np.float32, "C"), self.depth_mm, self.line_mm)

    def beneath_mm(self) -> Array:
        """Each cell's distance below the surface; far above it where there is none."""
        surface = np.nan_to_num(self.surface, nan=1e4)
        return ((np.arange(len(self.grey))[:, None] - surface) * self.depth_mm).astype(np.float32)

    def targets(self) -> tuple[Array, Array]:
        """Per cell: the wanted probability, and whether the cell counts."""
        distance = np.abs(self.beneath_mm())
        near = probability_of((BAND_MM - distance) * np.float32(6))
        counts = self.known & (self.facing | (distance > 2.5))
        return near * self.facing, counts.astype(np.float32)


def warped(example: Example, shape: tuple[int, int], rng: np.random.Generator) -> Example:
    """Cropped, scaled, mirrored and bent onto a grid of this shape."""
    depths, lines = example.grey.shape
    # Shrinking, with the frame mirrored beyond its sides and top, imitates a deep curvilinear scan.
    shrink = rng.uniform(1.3, 1.9) if example.depth_mm < 0.4 and rng.random() < 0.2 else 1.0
    span = min(shape[1] * np.exp(rng.uniform(-0.4, 0.4)), lines - 1) * shrink
    source = rng.random() * (lines - 1 - span) + np.linspace(0, span, shape[1])[:: rng.choice([-1, 1])]
    source = lines - 1 - np.abs(lines - 1 - np.abs(source))
    across = np.linspace(-1, 1, shape[1])
    bend = (rng.normal(0, 5) * across + rng.normal(0, 4) * (across**2 - 0.3)) * (rng.random() < 0.7)
    scale = min(np.exp(rng.uniform(-0.3, 0.4)), 1.1 * depths / shape[0]) * shrink**0.7
    top = rng.uniform(0, 0.12) * depths * (rng.random() < 0.5)
    if shrink > 1:
        top = -rng.uniform(0.3, 0.8) * np.nanmin([*example.surface, depths / 2])
    # The bend grows with depth, so that the skin stays at the probe.
    steps = np.maximum(scale + bend / shape[0] * 2, 0.3)
    grey = Sampler(example.grey.shape, np.abs(top + np.arange(shape[0])[:, None] * steps), source)(example.grey)
    nearest = np.rint(source).astype(int)
    between = np.interp(source, np.arange(lines), example.surface)
    surface = (np.where(np.isnan(between), example.surface[nearest], between) - top) / steps
    facing = example.facing[nearest] & (surface > 4) & (surface < shape[0] - 5)
    return replace(example, grey=grey, surface=surface, facing=facing, known=example.known[nearest])


def disguised(example: Example, tissue: Example | None, rng: np.random.Generator) -> Example:
    """As another scanner might show it. `tissue`, a frame of the same shape without bone, is laid over it."""
    grey = example.grey.astype(np.float32) / 255
    depths, lines = grey.shape
    if tissue is not None:
        above = smooth(probability_of(-example.beneath_mm() - np.float32(1.5)), 1.0, 2.0)
        share = np.float32(rng.uniform(0.4, 0.9)) * above
        grey += share * (tissue.grey * np.float32(rng.uniform(0.8, 1.3) / 255) - grey)
    if rng.random() < 0.3:
        grey = smooth(grey, round(rng.uniform(0.3, 1.2), 1), round(rng.uniform(0.3, 1.5), 1))
    elif rng.random() < 0.3:
        grey += np.float32(rng.uniform(0.3, 1.2)) * (grey - smooth(grey, 1.5, 1.5))
    gain = np.exp(np.interp(np.arange(depths), np.linspace(0, depths, 4), rng.normal(0, 0.2, 4)))
    grey *= gain[:, None].astype(np.float32)
    grey *= 1 + np.float32(rng.uniform(0, 0.12)) * rng.standard_normal(grey.shape, np.float32)
    grey = np.clip(grey - np.float32(max(rng.uniform(-0.15, 0.12), 0)), 0, 1) ** np.float32(
        np.exp(rng.uniform(-0.35, 0.5))
    )
    if rng.random() < 0.08:  # Lettering on the screen.
        letters = rng.random((rng.integers(4, 9), rng.integers(6, lines // 2))) < 0.5
        row, column = rng.integers(depths - len(letters)), rng.integers(lines - letters.shape[1])
        grey[row : row + len(letters), column : column + letters.shape[1]][letters] = rng.uniform(0.6, 1)
    cut = depths * (rng.uniform(0.88, 1.02) - max(rng.uniform(-0.15, 0.15), 0) * np.linspace(-1, 1, lines) ** 2)
    if rng.random() < 0.12 and not (example.surface > cut - 8).any():  # A margin beneath the image.
        grey[np.arange(depths)[:, None] > cut] = 0
    return replace(example, grey=grey * 255)


class Mixture:
    """Draws changed examples from several sets, each with its share."""

    def __init__(self, sets: list[tuple[list[Example], float]], tissues: list[Example], seed: int) -> None:
        self._sets = [examples for examples, _ in sets if examples]
        shares = np.array([share for examples, share in sets if examples])
        self._shares, self._tissues = shares / shares.sum(), tissues
        self._rng = np.random.default_rng(seed)

    def batch(self, size: int) -> list[Example]:
        """All of one shape."""
        rng = self._rng
        shape = (8 * int(rng.integers(11, 21)), 8 * int(rng.integers(8, 13)))
        batch = []
        for chosen in rng.choice(len(self._sets), size, p=self._shares):
            example = self._sets[chosen][rng.integers(len(self._sets[chosen]))]
            overlaid = self._tissues and rng.random() < 0.15
            tissue = warped(self._tissues[rng.integers(len(self._tissues))], shape, rng) if overlaid else None
            batch.append(disguised(warped(example, shape, rng), tissue, rng))
        return batch
