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
from sonostream.engine.fetal.training import distortions
from sonostream.engine.fetal.training.examples import Example, jittered

_BATCH = 32
_WRONG_HEADS = 12  # In each batch.
_WRONG_INSIDE = 6
_EXTRA_HIDDEN = 0.1
_ERASED_MARGIN = 0.03  # Head lengths.
_MINED_EXAMPLES = 700
_HARD_PROBABILITY = 0.03


class _Distortion(NamedTuple):
    """How far blocks are changed.

    stretch: the standard deviation of its logarithm, along each axis.
    chance: of each change to the look.
    erased: the share in which the anatomy is erased.
    """

    stretch: float
    chance: float
    erased: float


_OF_THE_HEAD = _Distortion(stretch=0.04, chance=0.22, erased=0.0)
_OF_THE_INSIDE = _Distortion(stretch=0.11, chance=0.3, erased=0.08)


class TrainingBatch(NamedTuple):
    """Blocks, and what the network should say of each.

    steps: (n, 7), in units of `STEP_SCALES`.
    in_place: (n,), 1 where the anatomy's place is within reach.
    shows: (n,), 1 where the anatomy can be seen there.
    weights: (n,), of each step's error. It is 0 where there is no step to learn.
    """

    blocks: Array
    steps: Array
    in_place: Array
    shows: Array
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
        shows = np.zeros(_BATCH, np.float32)
        weights = np.zeros(_BATCH, np.float32)
        wrong_count = _WRONG_HEADS if self._key == HEAD else _WRONG_INSIDE
        for index in range(_BATCH):
            spread = self._rng.uniform(0.1, 1.15)
            sample = self._wrong() if index < wrong_count else self._near(spread)
            grey, step = self._shown(sample)
            blocks.append(grey)
            if step is not None:
                steps[index] = step / STEP_SCALES
                shows[index] = 1
                weights[index] = 1 / (0.5 + spread)  # Small errors count most: the last step starts near the answer.
        in_place = (np.arange(_BATCH) >= wrong_count).astype(np.float32)
        return TrainingBatch(standardised(np.array(blocks)), steps, in_place, shows, weights)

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
        """A sample's distorted block, and the step to its truth if that still shows."""
        rng = self._rng
        box = sample.box
        distortion = _OF_THE_HEAD if self._key == HEAD else _OF_THE_INSIDE
        stretch = np.exp(rng.normal(0, distortion.stretch, 3))
        stretched = replace(box, axes=box.axes * stretch[:, None])
        grey = block(sample.example.pyramid, stretched, self._detector.anatomy.view, self._detector.block_cells)
        step = None
        if sample.truth:
            step = box.step_to(sample.truth, box.size)
            step[SHIFT] /= stretch
            step[LOG_SIZE] -= np.log(stretch[0])
        if step is not None and rng.random() < distortion.erased:
            grey = self._erased(grey, step, beside=False)
            step = None
        elif step is not None and rng.random() < distortion.erased:
            grey = self._erased(grey, step, beside=True)
        for change in (distortions.with_other_contrast, distortions.partly_covered, distortions.shaded):
            if rng.random() < distortion.chance:
                grey = change(grey, rng)
        return distortions.displayed_otherwise(grey, rng), step

    def _erased(self, grey: Array, step: Array, beside: bool) -> Array:
        """The block without the anatomy or, so that erasing is no cue in itself, without something beside it."""
        half_side = self._detector.anatomy.view / 2
        length = np.exp(step[LOG_SIZE].item())
        radii = (length * np.append(0.55, self._rng.uniform(0.25, 0.45, 2)) + _ERASED_MARGIN) / half_side
        centre = step[SHIFT] / half_side
        if beside:
            away = self._rng.normal(size=3)
            centre += 2 * radii * away / np.linalg.norm(away)
        return distortions.erased(grey, self._rng, centre, radii)

    def _expected(self, head: Box) -> Box:
        """Where the anatomy lies in an average head."""
        if self._key == HEAD:
            return head
        return self._detector.contexts[HEAD].expected(head).resized(head.size)

    def _near(self, spread: float) -> _Sample:
        """A box near the anatomy or, where that is hidden, near where it would be."""
        examples = self._marked
        if self._hidden and self._rng.random() < _EXTRA_HIDDEN:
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
