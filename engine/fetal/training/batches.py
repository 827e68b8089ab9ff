"""Draws the boxes that one anatomy's network learns from."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.boxes import LOG_SIZE, SHIFT, Box, as_seen_from
from sonostream.engine.fetal.heads import refined_heads
from sonostream.engine.fetal.model import Detector
from sonostream.engine.fetal.patches import STEP_SCALES, block, standardised
from sonostream.engine.fetal.rotations import rotation_matrix
from sonostream.engine.fetal.training.examples import Example, jittered

_BATCH = 32
_WRONG_HEADS = 12  # In each batch.
_WRONG_INSIDE = 6
_STRETCH = 0.11  # The standard deviation of its logarithm, along each axis.
_EXTRA_HIDDEN = 0.25
_MINED_EXAMPLES = 700
_HARD_PROBABILITY = 0.03


class TrainingBatch(NamedTuple):
    """Blocks, and what the network should say of each.

    steps: (n, 7), in units of `STEP_SCALES`.
    present: (n,), 1 where the anatomy is within reach.
    weights: (n,), of each step's error. It is 0 where there is no step to learn.
    """

    blocks: Array
    steps: Array
    present: Array
    weights: Array


class _Sample(NamedTuple):
    """A box to show, whose size is the head's, and the truth if the anatomy is within its reach."""

    example: Example
    box: Box
    truth: Box | None = None


class BatchSource:
    """Boxes near one anatomy, and wrong ones of the kinds that a search comes upon."""

    def __init__(self, key: str, detector: Detector, examples: list[Example], rng: np.random.Generator) -> None:
        self._key = key
        self._detector = detector
        self._rng = rng
        self._marked = [example for example in examples if example.head and key in example.annotation]
        self._hidden = [example for example in self._marked if not example.annotation[key]]
        self._searched = [example for example in examples if example.proposals]
        self._false_proposals = [
            _Sample(example, box) for example in examples for box in example.proposals or () if example.is_wrong(box)
        ]
        self._hard_negatives: list[_Sample] = []

    def draw(self) -> TrainingBatch:
        blocks = []
        steps = np.zeros((_BATCH, len(STEP_SCALES)), np.float32)
        present = np.zeros(_BATCH, np.float32)
        weights = np.zeros(_BATCH, np.float32)
        wrong_count = _WRONG_HEADS if self._key == HEAD else _WRONG_INSIDE
        for index in range(_BATCH):
            spread = self._rng.uniform(0.1, 1.15)
            sample = self._wrong() if index < wrong_count else self._near(spread)
            grey, step = self._shown(sample)
            blocks.append(self._augmented(grey))
            if step is not None:
                steps[index] = step / STEP_SCALES
                present[index] = 1
                weights[index] = 1 / (0.5 + spread)  # Small errors count most: the last step starts near the answer.
        return TrainingBatch(standardised(np.array(blocks)), steps, present, weights)

    def mine_hard_negatives(self, trained: Detector) -> None:
        """Refinement makes a wrong box look ever more like a head, so learn from where it ends."""
        for index in self._rng.permutation(len(self._searched))[:_MINED_EXAMPLES]:
            example = self._searched[index]
            assert example.proposals
            some = [box for box in example.proposals if self._rng.random() < 0.4] or example.proposals
            for head in refined_heads(example.pyramid, trained, some, counts=(8, 4, 5)):
                if head.probability > _HARD_PROBABILITY and example.is_wrong(head.box):
                    self._hard_negatives.append(_Sample(example, head.box))

    def _shown(self, sample: _Sample) -> tuple[Array, Array | None]:
        """A sample's block, and the step to its truth.

        Inside the head, shapes and contrasts vary more in life than in any simulator, so those blocks are distorted.
        """
        example, box, truth = sample
        view = self._detector.anatomy.view
        cells = self._detector.block_cells
        step = box.step_to(truth, box.size) if truth else None
        if self._key == HEAD:
            return block(example.pyramid, box, view, cells), step
        stretch = np.exp(self._rng.normal(0, _STRETCH, 3))
        grey = block(example.pyramid, replace(box, axes=box.axes * stretch[:, None]), view, cells)
        if step is not None:
            step[SHIFT] /= stretch
            step[LOG_SIZE] -= np.log(stretch[0])
        if self._rng.random() < 0.35:
            grey = self._with_other_contrast(grey)
        if self._rng.random() < 0.35:
            grey = self._partly_covered(grey)
        return grey, step

    def _with_other_contrast(self, grey: Array) -> Array:
        """The block through a random curve, which may even swap some tissues' order."""
        knots = np.linspace(0, 255, 7)
        curve = np.interp(np.arange(256), knots, np.abs(knots + self._rng.normal(0, 35, len(knots))))
        return np.asarray(curve.astype(np.float32)[grey.astype(np.uint8)])

    def _partly_covered(self, grey: Array) -> Array:
        """The block with all beyond a random plane made even, so that no one neighbour is relied on."""
        normal = self._rng.normal(size=3).astype(np.float32)
        normal /= np.linalg.norm(normal)
        along = np.linspace(-1, 1, grey.shape[-1], dtype=np.float32)
        height = normal[0] * along[:, None, None] + normal[1] * along[:, None] + normal[2] * along
        share = (5 * (height - np.float32(self._rng.uniform(0.25, 0.7)))).clip(0, 1)
        return np.asarray(grey + share * (np.float32(self._rng.uniform(0, 1.6) * grey.mean()) - grey))

    def _expected(self, head: Box) -> Box:
        """Where the anatomy lies in an average head."""
        if self._key == HEAD:
            return head
        return self._detector.contexts[HEAD].expected(head).resized(head.size)

    def _near(self, spread: float) -> _Sample:
        """A box near the anatomy or, where that is hidden, near where it would be."""
        examples = self._marked
        # One that vouches for the head must accept an odd look. Any other must notice that it is missing.
        if self._hidden and not self._detector.anatomy.vouches and self._rng.random() < _EXTRA_HIDDEN:
            examples = self._hidden
        example = examples[self._rng.integers(len(examples))]
        head = example.either_way(self._rng)
        truth = as_seen_from(head, self._detector.anatomy, example.annotation[self._key])
        box = truth.resized(head.size) if truth else self._expected(head)
        shift = 0.05 * spread * head.size
        if self._key == HEAD:
            return _Sample(example, jittered(box, self._rng, shift, size=0.08 * spread, turn_deg=17 * spread), truth)
        return _Sample(example, jittered(box, self._rng, shift, size=0.05, turn_deg=9 * spread), truth)

    def _wrong(self) -> _Sample:
        kind = self._rng.random()
        if kind < 0.45 and self._hard_negatives:
            return self._in_a_false_head(self._hard_negatives)
        if kind < 0.6 and self._false_proposals:
            return self._in_a_false_head(self._false_proposals)
        if kind < 0.8:
            return self._turned(np.eye(3)[self._rng.integers(3)])
        if kind < 0.93:
            return self._turned(self._rng.normal(size=3))
        return self._displaced()

    def _in_a_false_head(self, heads: list[_Sample]) -> _Sample:
        example, head, _ = heads[self._rng.integers(len(heads))]
        spread = self._rng.uniform(0.1, 1)
        shift = 0.04 * spread * head.size
        box = jittered(self._expected(head), self._rng, shift, size=0.08 * spread, turn_deg=8 * spread)
        return _Sample(example, box)

    def _turned(self, axis: Array) -> _Sample:
        """The right place in a head that is turned too far, and half of the time right round."""
        example, box, _ = self._near(0.4)
        assert example.head
        angle = np.pi if self._rng.random() < 0.5 else self._rng.uniform(1.2, np.pi)
        turn = box.axes.T @ rotation_matrix(axis / np.linalg.norm(axis) * angle) @ box.axes
        pivot = example.head.centre
        return _Sample(example, Box(pivot + turn @ (box.centre - pivot), box.axes @ turn.T, box.size))

    def _displaced(self) -> _Sample:
        """Too far from the anatomy, towards a random point of the volume."""
        example, box, _ = self._near(0.4)
        volume = example.pyramid.original
        point = transform_points(volume.voxel_to_reference, self._rng.random(3) * volume.voxels.shape[::-1])
        away = (point - box.centre) / np.linalg.norm(point - box.centre)
        return _Sample(example, replace(box, centre=box.centre + away * box.size * self._rng.uniform(0.28, 0.6)))

    def _augmented(self, grey: Array) -> Array:
        """The same block through another display curve, and sometimes with noise."""
        gamma = np.float32(np.exp(self._rng.normal(0, 0.25)))
        grey = np.float32(255) * (grey * np.float32(1 / 255) + np.float32(1e-6)) ** gamma
        if self._rng.random() < 0.3:
            noise = self._rng.random(grey.shape, np.float32) - np.float32(0.5)
            grey += np.float32(self._rng.random() * grey.std()) * noise
        return np.asarray(grey)
