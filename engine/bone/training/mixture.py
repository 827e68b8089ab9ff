"""Draws batches of augmented examples from several sets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonostream.engine.bone.training.augmentation import (
    one_of,
    under_tissue,
    warped,
    with_graphics,
    with_other_settings,
)
from sonostream.engine.bone.training.examples import BoneExample
from sonostream.engine.geometry.grid import CELL_MULTIPLE

# A few shapes only, since PyTorch prepares its kernels anew for each one.
_DEPTHS = (11, 14, 17, 20)
_LINES = (8, 9, 11)


class ExampleSet(NamedTuple):
    """Examples of one kind, and how often they are drawn relative to the other sets."""

    examples: Sequence[BoneExample]
    share: float


class Mixture:
    """An endless source of training examples.

    tissues: frames without bone, which are sometimes laid over an example's bone.
    """

    def __init__(self, sets: Sequence[ExampleSet], tissues: Sequence[BoneExample], seed: int) -> None:
        self._sets = [one for one in sets if one.examples]
        shares = np.array([one.share for one in self._sets])
        self._shares = shares / shares.sum()
        self._tissues = tissues
        self._rng = np.random.default_rng(seed)

    def batch(self, size: int) -> list[BoneExample]:
        """Examples that all have one shape."""
        rng = self._rng
        shape = (CELL_MULTIPLE * int(rng.choice(_DEPTHS)), CELL_MULTIPLE * int(rng.choice(_LINES)))
        chosen = rng.choice(len(self._sets), size, p=self._shares)
        return [self._draw(self._sets[index].examples, shape) for index in chosen]

    def _draw(self, examples: Sequence[BoneExample], shape: tuple[int, int]) -> BoneExample:
        rng = self._rng
        example = warped(one_of(examples, rng), shape, rng)
        if self._tissues and example.facing.any() and example.known.mean() > 0.7 and rng.random() < 0.12:
            tissue = warped(one_of(self._tissues, rng), shape, rng)
            example = under_tissue(example, tissue, rng)
        example = with_other_settings(example, rng)
        if rng.random() < 0.15:
            example = with_graphics(example, rng)
        return example
