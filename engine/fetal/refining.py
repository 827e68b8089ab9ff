"""Moves boxes towards an anatomy with its network, and says how sure that is."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sonostream.engine.bone.pools import probability_of
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.model import Detector
from sonostream.engine.fetal.patches import PLACE, SHOWS, STEP, STEP_SCALES, block, standardised
from sonostream.engine.fetal.sampling import Pyramid

_STEP_LIMITS = (-4, 1)


class Hypothesis(NamedTuple):
    """A box, and the log-odds that it is the anatomy's place.

    shows: the log-odds that the anatomy can be seen there.
    context: the log-density of the box given its parents, 0 at best.
    """

    log_odds: float
    box: Box
    shows: float = 0.0
    context: float = 0.0

    @property
    def probability(self) -> float:
        return float(probability_of(np.array([self.log_odds]))[0])


def best_first(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.log_odds)


def refined(pyramid: Pyramid, detector: Detector, boxes: Sequence[Box]) -> list[Hypothesis]:
    """One step of the network for each box, in order. The boxes go in with the head's length as their size."""
    blocks = np.array([block(pyramid, box, detector.anatomy.view, detector.block_cells) for box in boxes])
    answers = detector.refiner(standardised(blocks)).reshape(len(boxes), -1).astype(float)
    steps = (answers[:, STEP] * STEP_SCALES).clip(*_STEP_LIMITS)
    return [
        Hypothesis(answer[PLACE], box.stepped(step, box.size), answer[SHOWS])
        for box, step, answer in zip(boxes, steps, answers.tolist(), strict=True)
    ]


def averaged(pyramid: Pyramid, detector: Detector, boxes: Sequence[Box], mirror_axis: int | None) -> Hypothesis:
    """The mean of one step from each of some nearby boxes.

    mirror_axis: for an anatomy on the midline, the axis that runs from side to side. Each box is then also seen in a
        mirror, which cancels any lean to one side.
    """
    if mirror_axis is None:
        answers = refined(pyramid, detector, boxes)
    else:
        answers = refined(pyramid, detector, [*boxes, *(box.mirrored(mirror_axis) for box in boxes)])
        answers[len(boxes) :] = [one._replace(box=one.box.mirrored(mirror_axis)) for one in answers[len(boxes) :]]
    first = answers[0].box
    mean_step = np.mean([first.step_to(answer.box, 1) for answer in answers], axis=0)
    return Hypothesis(
        log_odds=fmean(answer.log_odds for answer in answers),
        box=first.stepped(mean_step, 1),
        shows=fmean(answer.shows for answer in answers),
    )
