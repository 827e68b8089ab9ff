"""Finds the head, then each anatomy that is asked for, under the context of its parents.

What is found for one anatomy depends on its ancestors alone, and never on what else was asked for.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import CEREBELLUM, HEAD
from sonostream.engine.fetal.boxes import Box, as_seen_from
from sonostream.engine.fetal.context import Expectation
from sonostream.engine.fetal.cuts import plane_quality
from sonostream.engine.fetal.findings import Findings
from sonostream.engine.fetal.heads import distinct, head_places, head_proposals, oriented, refined_heads
from sonostream.engine.fetal.model import Detector, FetalModel
from sonostream.engine.fetal.refining import Hypothesis, averaged, best_first, refined
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.search import LEVELS_MM, NARROW, UprightHead, head_scenes, inner_scene

FOUND = 0.5

_SIDE_AXIS = 1
_QUICK_ORIENTATIONS = 8
_QUICK_ROUNDS = (3, 1, 2)  # How many heads go on from each round.
_FULL_ROUNDS = (14, 6, 5, 4, 3)
_FOLLOWING_ROUNDS = 2
_SURE = 4.6  # The log-odds at which a head needs no further search.
_BEYOND_DOUBT = 6.0  # The log-odds at which it needs nothing to vouch for it.
_RIVAL = -3.5  # The log-odds at which another head is worth a look inside.
_STRAYED = -2.5  # The log-density of a position under its context.
_RULED_OUT = -3.0  # The log-odds of an anatomy that has strayed.
_IN_A_HEAD = 1.5  # Log-odds. An anatomy is in its place, and shows, far more often in a head than in training.
_MOST_ABSENCE_COSTS = 2.0
_HOPELESS = -6.0  # The log-odds under which a head's planes are not shown to the 2-D networks.
_PLANE_WEIGHTS = {HEAD: 1.0, CEREBELLUM: 0.5}  # A true head's cerebellum may be in shadow, or absent.
_PLANES_PRIOR = -1.0  # Log-odds. A search finds the most head-like planes that a volume has.
_LEAST_QUALITY = 0.02
_WITNESS_WEIGHT = 0.25  # Their networks find a place in many a false head too.
# Steps to nearby boxes. Averaging over them steadies the last step on unfamiliar images.
_NUDGES = np.array(
    [
        [0, 0.02, 0.02, 0.05, 0, 0, 0],
        [0, -0.02, -0.02, 0.05, 0, 0, 0],
        [0, 0.02, -0.02, -0.05, 0, 0, 0],
        [0, -0.02, 0.02, -0.05, 0, 0, 0],
    ]
)


class Location(NamedTuple):
    """Where the detector puts an anatomy.

    probability: that this is its place.
    shows: the probability that it can be seen there. The detector learned that from simulation alone.
    """

    probability: float
    box: Box
    shows: float


@dataclass
class LocatedHead:
    """One candidate for the head. Each anatomy in it is located when it is first asked for.

    hints: for some anatomies, (n, 3) places in the head's own frame where they were last time, in head lengths.
    support: the log-odds that its planes and anatomies add to the head's own.
    """

    pyramid: Pyramid
    model: FetalModel
    hypothesis: Hypothesis
    hints: dict[str, Array] = field(default_factory=dict)
    support: float = 0.0
    _located: dict[str, list[Hypothesis]] = field(default_factory=dict)

    @property
    def box(self) -> Box:
        return self.hypothesis.box

    @property
    def probability(self) -> float:
        return float(expit(self.hypothesis.log_odds + self.support))

    def anatomy(self, key: str) -> list[Location]:
        """Its place, or for a pair each hemisphere's, best first. None is likelier than the head."""
        if key == HEAD:
            return [Location(self.probability, self.box, shows=1.0)]
        return [
            Location(self.probability * _in_a_head(side.log_odds), side.box, shows=_in_a_head(side.shows))
            for side in self._hypotheses(key)
        ]

    def weigh_witnesses(self) -> float:
        """Let its planes, and the anatomies that vouch for a head, change its probability. Returns its ranking score.

        The anatomies can speak only for it, and their absence costs only so much, since a shadow may hide them all.
        """
        witnesses = [self._hypotheses(key) for key, anatomy in self.model.anatomies.items() if anatomy.vouches]
        if self.hypothesis.log_odds > _HOPELESS:
            self.support = self._planes_log_odds()
        if witnesses:
            self.support += _WITNESS_WEIGHT * max(fmean(side.log_odds for sides in witnesses for side in sides), 0)
        scores = [np.log(sides[0].probability + 1e-6) + 0.1 * sides[0].context for sides in witnesses]
        # The head counts by its log-odds, since two likely heads have nearly the same probability.
        return float(self.hypothesis.log_odds + self.support + np.maximum(scores, -_MOST_ABSENCE_COSTS).sum())

    def _planes_log_odds(self) -> float:
        """How far the 2-D networks take the head's plane, and the cerebellum's, for the standard ones.

        They learned from real images, so they know heads whose look the simulator never made.
        """
        total = _PLANES_PRIOR
        for key, weight in _PLANE_WEIGHTS.items():
            if key in self.model.detectors:
                quality = plane_quality(self.pyramid, self.box, key, self.anatomy(key)[0].box)
                total += weight * float(logit(np.clip(quality, _LEAST_QUALITY, 1 - _LEAST_QUALITY)))
        return total

    @cached_property
    def _upright(self) -> UprightHead:
        return UprightHead.of(self.pyramid, self.box)

    @cached_property
    def _upright_mirrored(self) -> UprightHead:
        return UprightHead.of(self.pyramid, self.box.mirrored())

    def _hypotheses(self, key: str) -> list[Hypothesis]:
        if key not in self._located:
            sides = [self._locate(key, mirrored=False)]
            if self.model.detectors[key].anatomy.paired:
                sides.append(self._locate(key, mirrored=True))
            self._located[key] = best_first(sides)
        return self._located[key]

    def _locate(self, key: str, mirrored: bool) -> Hypothesis:
        """One anatomy or, of a pair, the one on the side of the head's second axis."""
        detector = self.model.detectors[key]
        head = self.box.mirrored() if mirrored else self.box
        parents = [(detector.contexts[HEAD], head)]
        for parent in detector.anatomy.parents[1:]:
            believed = [side.box for side in self._hypotheses(parent) if min(side.log_odds, side.shows) > 0]
            if box := as_seen_from(head, self.model.detectors[parent].anatomy, believed):
                parents.append((detector.contexts[parent], box))
        expected = Expectation(parents)

        if key in self.hints:
            places = self.box.centre + self.box.size * self.hints[key] @ self.box.axes
            hinted = [Box(place, expected.box.axes, head.size) for place in places]
            start = as_seen_from(head, detector.anatomy, hinted)
            found = self._settled(detector, [start or expected.box], head, expected, thorough=start is None)
            if found.log_odds > 0 or start is None:
                return found
        upright = self._upright_mirrored if mirrored else self._upright
        scene = inner_scene(upright, detector.anatomy.box_factor, parents)
        return self._settled(detector, [scene.box(scene.search(detector.trees)), expected.box], head, expected)

    def _settled(
        self, detector: Detector, starts: Iterable[Box], head: Box, expected: Expectation, thorough: bool = True
    ) -> Hypothesis:
        """Where the network takes an anatomy, from the best of these starts."""
        boxes = [box.resized(head.size) for box in starts]
        mirror_axis = None
        if not detector.anatomy.paired:
            mirror_axis = int(np.abs(expected.box.axes @ head.axes[_SIDE_AXIS]).argmax())
        for _ in range(2 if thorough else 1):
            moved = best_first(refined(self.pyramid, detector, boxes))
            boxes = [one.box.resized(head.size) for one in moved]
        nearby = boxes[:1]
        if thorough:
            nearby = [boxes[0].stepped(nudge, head.size) for nudge in _NUDGES]
        found = averaged(self.pyramid, detector, nearby, mirror_axis)

        placed = expected.of_centres(found.box.centre[None]).item()
        turned = expected.of_axes(found.box.axes[None]).item()
        log_odds = found.log_odds
        has_strayed = placed < _STRAYED  # The network has wandered off, to something that only looks alike.
        if has_strayed or not self.pyramid.holds(found.box.centre):
            log_odds = min(log_odds, _RULED_OUT)
        return found._replace(log_odds=log_odds, context=placed + turned)


def locate_head(pyramid: Pyramid, model: FetalModel, start: Findings | None = None) -> LocatedHead | None:
    """The likeliest head, or None if the volume is too small to hold one.

    The search stops as soon as it is sure. It tries the last answer, then a narrow search, then a broad one.
    start: the answer for an earlier volume of the same fetus.
    """
    detector = model.detectors[HEAD]
    if start and start.head_pose:
        last = Box.from_pose(start.head_pose)
        head = _followed(pyramid, detector, last)
        if head.log_odds >= _SURE:
            return LocatedHead(pyramid, model, head, _hints(start, last))

    heads = _searched(pyramid, detector)
    if not heads:
        return None
    candidates = [LocatedHead(pyramid, model, head) for head in heads]
    if _is_clear(heads) and heads[0].log_odds >= _BEYOND_DOUBT:
        return candidates[0]
    return max(candidates, key=LocatedHead.weigh_witnesses)


def _searched(pyramid: Pyramid, detector: Detector) -> list[Hypothesis]:
    """The best head in the whole volume, and any rivals. The finest level is slow, so it waits until it is needed."""
    scenes = []
    for levels_mm in (LEVELS_MM[:-1], LEVELS_MM[-1:]):
        new_scenes = list(head_scenes(pyramid, detector.anatomy.box_factor, levels_mm=levels_mm))
        if not new_scenes:
            continue
        scenes += new_scenes
        best_place = head_places(new_scenes, detector.trees, NARROW)[0]
        proposals = oriented(best_place, 0, detector.trees)[:_QUICK_ORIENTATIONS]
        heads = _contenders(pyramid, detector, proposals, _QUICK_ROUNDS)
        if _is_clear(heads):
            return heads
    if not scenes:
        return []
    return _contenders(pyramid, detector, head_proposals(scenes, detector.trees), _FULL_ROUNDS)


def _in_a_head(log_odds: float) -> float:
    return float(expit(log_odds + _IN_A_HEAD))


def _contenders(pyramid: Pyramid, detector: Detector, boxes: list[Box], rounds: tuple[int, ...]) -> list[Hypothesis]:
    """The best head that these boxes lead to, and any rivals."""
    best, *others = refined_heads(pyramid, detector, boxes, rounds)
    heads = [best, *(head for head in others if head.log_odds > _RIVAL)]
    return distinct([averaged(pyramid, detector, [head.box], _SIDE_AXIS) for head in heads])


def _is_clear(heads: list[Hypothesis]) -> bool:
    return heads[0].log_odds >= _SURE and all(rival.log_odds < 0 for rival in heads[1:])


def _followed(pyramid: Pyramid, detector: Detector, box: Box) -> Hypothesis:
    for _ in range(_FOLLOWING_ROUNDS):
        box = refined(pyramid, detector, [box])[0].box
    return averaged(pyramid, detector, [box], _SIDE_AXIS)


def _hints(start: Findings, head: Box) -> dict[str, Array]:
    hints = {}
    for key, finding in start.findings.items():
        centres = [side.center_mm for side in finding.sides or [finding] if side.found and side.center_mm]
        if centres:
            hints[key] = head.local(np.array(centres)) / head.size
    return hints
