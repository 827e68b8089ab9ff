"""Finds heads in a volume: the trees propose boxes, and the network refines and scores them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.model import Detector
from sonostream.engine.fetal.refining import Hypothesis, best_first, refined
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.search import BROAD, Breadth, Candidates, Scene, Stage, narrowed
from sonostream.engine.fetal.trees import Tree

_BEST_PLACES = 3
_ORIENTATIONS = (16, 10, 8, 5)  # For the first place, the second, the third and every other.
_ORIENTATIONS_APART_DEG = 35
_HALF_TURNS = [np.diag(signs) for signs in ([1, -1, -1], [-1, 1, -1], [-1, -1, 1])]


class Place(NamedTuple):
    """A position and a size for the head, as one candidate of a scene."""

    scene: Scene
    found: Candidates


def head_places(scenes: Iterable[Scene], trees: Sequence[Tree], breadth: Breadth) -> list[Place]:
    """The best few places and the best of each level, best first."""
    ranked = []
    for whole in scenes:
        scene = narrowed(whole, trees[Stage.POSITION], breadth)
        found = scene.search(trees[: Stage.ORIENTATION])
        ranked += [(rank, Place(scene, found.at(slice(rank, rank + 1)))) for rank in range(len(found.scores))]
    places = []
    taken: list[Box] = []
    for rank, place in sorted(ranked, key=lambda pair: -pair[1].found.scores[0]):
        box = place.scene.box(place.found)
        if (len(taken) < _BEST_PLACES or rank == 0) and not any(same_place(box, other, 0.1) for other in taken):
            places.append(place)
            taken.append(box)
    return places


def oriented(place: Place, rank: int, trees: Sequence[Tree]) -> list[Box]:
    """Several orientations at one place, and the more of them the better it ranks."""
    found = place.scene.advance(Stage.ORIENTATION, trees[Stage.ORIENTATION], place.found)
    count = _ORIENTATIONS[min(rank, len(_ORIENTATIONS) - 1)]
    return place.scene.boxes(found, count, _ORIENTATIONS_APART_DEG)


def head_proposals(scenes: Iterable[Scene], trees: Sequence[Tree]) -> list[Box]:
    """The trees' whole answer: every place, with its orientations."""
    places = head_places(scenes, trees, BROAD)
    return [box for rank, place in enumerate(places) for box in oriented(place, rank, trees)]


def refined_heads(
    pyramid: Pyramid, detector: Detector, boxes: Sequence[Box], counts: Sequence[int]
) -> list[Hypothesis]:
    """Refine boxes over several rounds, and return the distinct heads, best first.

    counts: how many go on from each round.
    """
    for index, count in enumerate(counts):
        heads = distinct(refined(pyramid, detector, boxes))[:count]
        boxes = [head.box for head in heads]
        if index == 1:  # A head looks much alike from behind, so the best is also tried turned round.
            boxes += [replace(boxes[0], axes=turn @ boxes[0].axes) for turn in _HALF_TURNS]
    return heads


def distinct(heads: Sequence[Hypothesis]) -> list[Hypothesis]:
    """The heads, best first, without those that repeat a better one."""
    kept: list[Hypothesis] = []
    for head in best_first(heads):
        if not any(same_place(head.box, other.box, 0.08) and head.box.angle_deg(other.box) < 15 for other in kept):
            kept.append(head)
    return kept


def same_place(first: Box, second: Box, share: float) -> bool:
    """Whether two heads' centres and sizes differ by less than about this share of their size."""
    offset = first.centre - second.centre
    return bool(offset @ offset < (share * first.size) ** 2 and abs(np.log(first.size / second.size)) < 1.5 * share)
