"""Finds the head, then each anatomy under its context, and keeps the head whose anatomies agree best."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonostream.engine.bone.pools import log_odds, probability_of
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD
from sonostream.engine.fetal.boxes import Box, as_seen_from
from sonostream.engine.fetal.context import Expectation
from sonostream.engine.fetal.model import FetalModel
from sonostream.engine.fetal.patches import STEP_SCALES, block, standardised
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.search import aligned_cube, head_scenes, inner_scene, narrowed
from sonostream.engine.fetal.trees import Tree
from sonostream.engine.learning.runtime import Runner

_PLACES = 3
_TURNS = (16, 10, 8, 5)
_HEADS_BY_ROUND = (14, 6, 5, 4, 3)
_WORTH_FOLLOWING = 0.03
_STRAYED, _RULED_OUT = -2.5, 0.05  # A position's log-density under its context, and the probability below that.
# Two shifts and a change of size each. Averaging over them steadies the last step on unfamiliar images.
_NUDGES = np.array([[1, 1, 1], [-1, -1, 1], [1, -1, -1], [-1, 1, -1]]) * (0.02, 0.02, 0.05)
_IN_A_HEAD = 1.5  # Log-odds. An anatomy shows in about 9 heads of 10, but in only 2 training boxes of 3.


class Hypothesis(NamedTuple):
    """context: the log-density of the box given its parents, 0 at best."""

    probability: float
    box: Box
    context: float = 0.0


Located = dict[str, list[Hypothesis]]
"""By anatomy, best first. A paired anatomy has one for each hemisphere."""


def locate(pyramid: Pyramid, model: FetalModel) -> Located:
    """Empty if the volume is too small to hold a head."""
    detector = model.detectors[HEAD]
    proposals = head_proposals(pyramid, detector.trees)
    heads = refined_heads(pyramid, detector.refiner, proposals, _HEADS_BY_ROUND) if proposals else []
    followed = heads[:1] + [head for head in heads[1:] if head.probability > _WORTH_FOLLOWING]
    settled = [_symmetric(pyramid, HEAD, detector.refiner, [head.box], 1) for head in followed]
    best = max((_inside(pyramid, model, head) for head in settled), key=_joint_score, default=None)
    return _pooled(best) if best else {}


def head_proposals(pyramid: Pyramid, trees: list[Tree]) -> list[Box]:
    """The trees' answer: the best places, and the best of each level, each with several orientations."""
    factor, places, taken = ANATOMIES[HEAD].box_factor, [], list[Box]()
    for scene in (narrowed(whole, trees[0]) for whole in head_scenes(pyramid)):
        found = scene.search(trees[:2], factor)
        places += [(found.scores[n], n, scene, found.at(np.array([n]))) for n in range(len(found.scores))]
    proposals: list[Box] = []
    for _, rank, scene, found in sorted(places, key=lambda place: -place[0]):
        (box,) = scene.boxes(found, 1, 0)
        if (len(taken) < _PLACES or rank == 0) and not any(_same_place(box, other, 0.1) for other in taken):
            turns = _TURNS[min(len(taken), len(_TURNS) - 1)]
            proposals += scene.boxes(scene.search(trees, factor, found, stage=2), turns, 35)
            taken.append(box)
    return proposals


def refined_heads(pyramid: Pyramid, refiner: Runner, boxes: list[Box], counts: tuple[int, ...]) -> list[Hypothesis]:
    """counts: how many go on from each round. A head looks much alike from behind, so the best is also turned round."""
    for index, count in enumerate(counts):
        heads = _distinct(_refined(pyramid, HEAD, refiner, boxes), count)
        boxes = [head.box for head in heads]
        boxes += [
            replace(boxes[0], axes=boxes[0].axes * (2 * np.eye(3)[axis] - 1)[:, None])
            for axis in range(3)
            if index == 1
        ]
    return heads


def _same_place(a: Box, b: Box, share: float) -> bool:
    return bool(np.linalg.norm(a.centre - b.centre) < share * a.size and abs(np.log(a.size / b.size)) < 1.5 * share)


def _distinct(heads: list[Hypothesis], count: int) -> list[Hypothesis]:
    kept: list[Hypothesis] = []
    for head in heads:
        if len(kept) < count and not any(
            _same_place(head.box, other.box, 0.08) and head.box.angle_deg(other.box) < 15 for other in kept
        ):
            kept.append(head)
    return kept


def _refined(pyramid: Pyramid, key: str, refiner: Runner, boxes: list[Box]) -> list[Hypothesis]:
    """One step of the refining network, best first. The boxes go in with the head's length as their size."""
    answers = refiner(np.array([standardised(block(pyramid, key, box)) for box in boxes]))
    answers = answers.reshape(len(boxes), -1).astype(float)
    steps = (answers[:, :7] * STEP_SCALES).clip(-4, 1)
    moved = [box.stepped(step, box.size) for box, step in zip(boxes, steps, strict=True)]
    return [Hypothesis(float(probability_of(answers[n, 7])), moved[n]) for n in np.argsort(-answers[:, 7])]


def _symmetric(pyramid: Pyramid, key: str, refiner: Runner, boxes: list[Box], side_axis: int) -> Hypothesis:
    """One step for a midline anatomy: the mean of what the network says of these boxes and their mirror images."""
    flip = 1 - 2 * np.eye(3)[side_axis][:, None]
    own = _refined(pyramid, key, refiner, boxes)
    others = _refined(pyramid, key, refiner, [replace(box, axes=box.axes * flip) for box in boxes])
    answers = [one.box for one in own] + [replace(other.box, axes=other.box.axes * flip) for other in others]
    mean = answers[0].stepped(np.mean([answers[0].step_to(answer, 1) for answer in answers], axis=0), 1)
    odds = log_odds(np.array([one.probability for one in own + others]))
    return Hypothesis(probability_of(odds.mean(keepdims=True)).item(), mean)


def _settled(pyramid: Pyramid, key: str, refiner: Runner, boxes: list[Box], head: Box) -> Hypothesis:
    """Where the network takes an inner anatomy, from the better of these starts."""
    side_axis = int(np.abs(boxes[0].axes @ head.axes[1]).argmax())
    for count in (2, 1, 1):
        boxes = [replace(box, size=head.size) for box in boxes]
        if ANATOMIES[key].paired:
            found = _refined(pyramid, key, refiner, boxes)
        else:
            found = [_symmetric(pyramid, key, refiner, [box], side_axis) for box in boxes]
        found = sorted(found, key=lambda one: -one.probability)[:count]
        boxes = [one.box for one in found]
    if ANATOMIES[key].paired:
        return found[0]
    nudged = [replace(boxes[0], size=head.size).stepped(np.pad(nudge, (1, 3)), head.size) for nudge in _NUDGES]
    return _symmetric(pyramid, key, refiner, nudged, side_axis)


def _inside(pyramid: Pyramid, model: FetalModel, head: Hypothesis) -> Located:
    located: Located = {HEAD: [head]}
    views = [(box, aligned_cube(pyramid, box)) for box in (head.box, head.box.mirrored())]
    for key, detector in model.detectors.items():
        for view, aligned in () if key == HEAD else views[: 1 + ANATOMIES[key].paired]:
            believed = {k: [h.box for h in found if h.probability > 0.5] for k, found in located.items()}
            seen = {parent: as_seen_from(view, parent, believed) for parent in detector.contexts} | {HEAD: view}
            parents = [(detector.contexts[parent], box) for parent, box in seen.items() if box]
            scene, expected = inner_scene(aligned, parents), Expectation(parents)
            boxes = [*scene.boxes(scene.search(detector.trees, ANATOMIES[key].box_factor), 1, 0), expected.box]
            found = _settled(pyramid, key, detector.refiner, boxes, view)
            placed = expected.of_centres(found.box.centre[None])
            context = placed + expected.of_axes(found.box.axes[None])
            if placed[0] < _STRAYED:  # The network has wandered off, to something that only looks alike.
                found = found._replace(probability=min(found.probability, _RULED_OUT))
            located[key] = sorted(
                [*located.get(key, ()), found._replace(context=float(context[0]))], key=lambda h: -h.probability
            )
    return located


def _pooled(located: Located) -> Located:
    """The anatomies vouch for the head, and each is only as probable as the head that holds it.

    They can speak only for it, since a shadow may hide them all.
    """
    odds = {key: log_odds(np.array([side.probability for side in sides])) for key, sides in located.items()}
    support = np.concatenate([own for key, own in odds.items() if key != HEAD]).mean()
    head = probability_of(odds[HEAD] + max(support, 0))
    pooled = {key: head if key == HEAD else head * probability_of(own + _IN_A_HEAD) for key, own in odds.items()}
    return {
        key: [side._replace(probability=float(p)) for side, p in zip(sides, pooled[key], strict=True)]
        for key, sides in located.items()
    }


def _joint_score(located: Located) -> float:
    """Equation 5, in logarithms. An anatomy may be hidden, so its absence costs only so much."""
    scores = [np.log(best.probability + 1e-6) + 0.1 * best.context for best, *_ in located.values()]
    return float(scores[0] + np.maximum(scores[1:], -2).sum())
