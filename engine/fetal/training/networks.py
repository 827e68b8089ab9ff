"""Trains the refining and the edge networks with PyTorch."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.fetal import patches
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.context import Context
from sonostream.engine.fetal.locate import refined_heads
from sonostream.engine.fetal.training.examples import Example, shaken
from sonostream.engine.learning.descent import Forward, descend
from sonostream.engine.learning.layers import Layer, initial_weights, to_onnx
from sonostream.engine.learning.runtime import Runner

_BATCH = 32
_HEAD_ROUNDS = ((0.35, 0.7), (0.35, 0.5), (0.3, 0.3))  # Each one's share of the steps, and its pace.
_MINED_EXAMPLES = 1000
_CUBE = (3, 3, 3)
EDGE_LAYERS = (
    Layer("fine", patches.STRIP[0], 16, (5, 4), (1, 2)),
    Layer("narrow", 16, 16, (3, 4), (1, 2)),
    Layer("line", 16, 32, (3, 6), unpadded=(1,)),
    *(Layer(f"along{n}", 32, 32, (3, 1), dilation=(n, 1), residual=True) for n in (2, 4, 8, 16, 1)),
    Layer("out", 32, 3, (1, 1)),
)
"""Its channels are the first edge, the second, and whether both can be seen."""


def refiner_layers(key: str) -> tuple[Layer, ...]:
    return (
        Layer("half", 1, 16, (4, 4, 4), 2),
        Layer("quarter", 16, 32, _CUBE, 2),
        Layer("eighth", 32, 48, _CUBE, 2),
        Layer("context", 48, 48, _CUBE, residual=True),
        Layer("thin", 48, 24, (1, 1, 1)),
        Layer("whole", 24, 128, (patches.block_side(key) // 8,) * 3, unpadded=(0, 1, 2)),
        Layer("think", 128, 128, (1, 1, 1), residual=True),
        Layer("out", 128, 8, (1, 1, 1)),
    )


class _Draws:
    """Boxes to show one anatomy's networks, each with the truth if the anatomy is within its reach."""

    def __init__(self, key: str, examples: list[Example], context: Context | None, seed: int) -> None:
        self.key, self.rng, self._context = key, np.random.default_rng(seed), context
        self._mistakes = [(example, box) for example in examples for box in example.proposals if example.is_wrong(box)]
        self._lures: list[tuple[Example, Box]] = []
        self._searched = [example for example in examples if example.proposals]
        self._heads = [example for example in examples if HEAD in example.annotation]

    def _any(self, examples: list[Example]) -> Example:
        return examples[self.rng.integers(len(examples))]

    def near(self, spread: float) -> tuple[Example, Box, Box | None]:
        """Where the anatomy is not annotated, the box lies where it would have been."""
        example = self._any(self._heads)
        head, seen = example.view(self.rng)
        truth = seen.get(self.key)
        box = truth or head.stepped(self._context.mean, head.size)  # type: ignore[union-attr]
        size = 0.08 * spread if self.key == HEAD else 0.05
        turn_deg = spread * (17 if self.key == HEAD else 9)
        return example, shaken(replace(box, size=head.size), head.size, self.rng, 0.05 * spread, size, turn_deg), truth

    def wrong(self) -> tuple[Example, Box, None]:
        rng, kind = self.rng, self.rng.random()
        if pool := (self._lures if kind < 0.45 and self._lures else self._mistakes if kind < 0.6 else None):
            example, head = pool[rng.integers(len(pool))]
            box = replace(head.stepped(self._context.mean, head.size), size=head.size) if self._context else head
            spread = rng.uniform(0.1, 1)
            return example, shaken(box, box.size, rng, 0.04 * spread, 0.08 * spread, 8 * spread), None
        example, box, _ = self.near(0.4)
        if kind < 0.93:  # The right place in a head, but turned too far: half of the time, right round.
            axis = np.eye(3)[rng.integers(3)] if kind < 0.8 else rng.normal(size=3)
            turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * rng.choice([np.pi, rng.uniform(1.2, np.pi)]))
            pivot = example.annotation[HEAD][0].centre
            whole = box.axes.T @ turn.as_matrix() @ box.axes
            return example, Box(pivot + whole @ (box.centre - pivot), box.axes @ whole.T, box.size), None
        volume = example.pyramid.original
        place = transform_points(volume.voxel_to_reference, rng.random(3) * volume.voxels.shape[::-1])
        away = (place - box.centre) / np.linalg.norm(place - box.centre)
        return example, replace(box, centre=box.centre + away * box.size * rng.uniform(0.28, 0.6)), None

    def mine(self, refiner: Runner) -> None:
        """Refinement makes a wrong box look ever more like a head, so learn from where it ends."""
        for n in self.rng.permutation(len(self._searched))[:_MINED_EXAMPLES]:
            example = self._searched[n]
            some = [box for box in example.proposals if self.rng.random() < 0.5] or example.proposals
            heads = refined_heads(example.pyramid, refiner, some, (8, 4, 5))
            self._lures += [
                (example, head.box) for head in heads if head.probability > 0.03 and example.is_wrong(head.box)
            ]

    def disguised(self, patch: Array) -> Array:
        rng = self.rng
        patch = np.float32(255) * (patch / np.float32(255)) ** np.float32(np.exp(rng.normal(0, 0.25)))
        if rng.random() < 0.3:
            patch += np.float32(rng.uniform(0, 0.3) * patch.std()) * rng.standard_normal(patch.shape, np.float32)
        return patches.standardised(patch)


def train_refiner(
    key: str, examples: list[Example], context: Context | None, steps: int, seed: int, advance: Callable[[], None]
) -> bytes:
    draws, layers = _Draws(key, examples, context, seed), refiner_layers(key)
    typical = context.mean[3] / patches.STEP_SCALES[3] if context else 0.0

    def loss(network: Forward) -> torch.Tensor:
        inputs, targets, wrong = [], np.zeros((_BATCH, 9), np.float32), _BATCH * (3 if key == HEAD else 2) // 8
        for n in range(_BATCH):
            spread = draws.rng.uniform(0.1, 1.15)
            example, box, truth = draws.wrong() if n < wrong else draws.near(spread)
            inputs.append(draws.disguised(patches.block(example.pyramid, key, box)))
            if truth:  # Small errors count most, since the last step starts near the answer.
                targets[n] = (*box.step_to(truth, box.size) / patches.STEP_SCALES, 1, 1 / (0.5 + spread))
        answer, target = network(np.array(inputs)).flatten(1), torch.from_numpy(targets)
        errors = functional.smooth_l1_loss(answer[:, :7], target[:, :7], reduction="none", beta=0.2)
        return (errors.mean(1) * target[:, 8]).mean() * 2 + functional.binary_cross_entropy_with_logits(
            answer[:, 7], target[:, 7]
        )

    weights = initial_weights(layers, seed)
    weights["out.weight"] *= 0.1
    weights["out.bias"][3] = typical
    rounds = _HEAD_ROUNDS if key == HEAD else ((1.0, 0.7),)
    for index, (share, pace) in enumerate(rounds):
        if index:
            draws.mine(Runner(to_onnx(layers, weights)))
        weights = descend(layers, weights, loss, max(round(share * steps), 1), pace, advance)
    return to_onnx(layers, weights)


def train_edges(
    key: str, examples: list[Example], context: Context, steps: int, seed: int, advance: Callable[[], None]
) -> bytes:
    draws, length = _Draws(key, examples, context, seed), patches.STRIP[1]

    def loss(network: Forward) -> torch.Tensor:
        inputs, edges, seen, rng = (
            [],
            np.zeros((_BATCH, 2, length), np.float32),
            np.zeros(_BATCH, np.float32),
            draws.rng,
        )
        for n in range(_BATCH):
            example, box, truth = draws.wrong() if n < 2 else draws.near(rng.uniform(0.1, 0.45))
            # Sliding and stretching the strip keeps the network from learning where edges usually are.
            box = box.stepped(np.array([rng.normal(0, 0.03), 0, 0, rng.normal(0, 0.1), 0, 0, 0]), box.size)
            image = patches.strip(example.pyramid, key, box)[:: rng.choice([-1, 1])]
            if truth:
                at = box.local(truth.calipers)[:, 0] / patches.strip_step_mm(key, box) + (length - 1) / 2
                seen[n] = at.min() > 1 and at.max() < length - 2 and n >= 4
                edges[n] = np.maximum(1 - np.abs(np.arange(length) - at[:, None]), 0) * seen[n]
                if n < 4:  # One edge lost in shadow or haze.
                    lost = np.abs(np.arange(length) - rng.choice(at)) < rng.uniform(9, 30)
                    image[:, lost] = np.abs(
                        rng.normal(rng.uniform(0, 1.2) * image.mean(), rng.uniform(0, 8), image[:, lost].shape)
                    )
            inputs.append(draws.disguised(image))
        answer = network(np.array(inputs))[..., 0]
        placing = -(torch.from_numpy(edges) * answer[:, :2].log_softmax(2)).sum(2).mean()
        return placing + functional.binary_cross_entropy_with_logits(answer[:, 2].mean(1), torch.from_numpy(seen))

    return to_onnx(EDGE_LAYERS, descend(EDGE_LAYERS, initial_weights(EDGE_LAYERS, seed), loss, steps, 0.7, advance))
