"""Works out which tracked tools lie behind the pose that PlusServer embeds in an image.

PlusServer sends an image even when a marker is hidden. It gives each tool's status, but not the chain that it used,
and an unrelated tool may be hidden for ever. The chain is `inverse(reference) @ probe` between two fixed transforms,
so each pair of tools is a candidate, and three things choose among them, in this order:

1. the configuration, and the frame named after the underscore in the image's name;
2. the motion, since fixed transforms do not change how far the image turns or slides;
3. PLUS's usual names.

While several candidates remain, all of their tools count.
"""

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.tracking.names import TransformName, parsed
from sonostream.engine.tracking.routes import PROBE_FRAMES, STYLUS_FRAMES
from sonostream.engine.tracking.transforms import TransformGraph

_MOST_TOOLS = 12
_SAME_ANGLE = 2e-5  # Radians. The embedded pose has only 32-bit numbers.
_SAME_SLIDE_MM = 0.02


class _Candidate(NamedTuple):
    """A guess at the probe and the reference. reference: None if the image is given in the tracker's own frame."""

    probe: str
    reference: str | None


class _Observation(NamedTuple):
    embedded: Matrix
    tools: Mapping[str, Matrix]
    hidden: frozenset[str]


class _Motion(NamedTuple):
    angle: float
    slide_mm: float

    def matches(self, other: "_Motion") -> bool:
        if max(self.angle, other.angle) > _SAME_ANGLE:
            return math.isclose(self.angle, other.angle, rel_tol=0.01, abs_tol=_SAME_ANGLE)
        return math.isclose(self.slide_mm, other.slide_mm, rel_tol=0.01, abs_tol=_SAME_SLIDE_MM)


class Attribution:
    """The tools behind one image stream. target: the frame that its embedded pose leads to."""

    def __init__(self, graph: TransformGraph, target: str) -> None:
        self._graph = graph
        self._target = target
        self._recent: deque[_Observation] = deque(maxlen=3)
        self._names: frozenset[str] = frozenset()
        self._candidates: list[_Candidate] = []

    def observe(self, embedded: Matrix, tools: Mapping[str, Matrix], hidden: Collection[str] = ()) -> None:
        """Keep an image's pose with the tools' poses of the same moment. They are looked at only when needed."""
        self._recent.append(_Observation(embedded, tools, frozenset(hidden)))

    def tools_among(self, names: Collection[str]) -> set[str]:
        """Those of the feed's tools that may be in the image's chain."""
        if self._names != frozenset(names):
            self._names = frozenset(names)
            self._candidates = list(self._declared_candidates(names))
        for before, after in pairwise(self._recent):
            if len(self._candidates) > 1 and before.hidden == after.hidden:
                self._rule_out(before, after)
        while len(self._recent) > 1:
            self._recent.popleft()
        if not self._candidates:
            return set(self._declared_references(names))
        best = max(map(self._usualness, self._candidates))
        likeliest = [candidate for candidate in self._candidates if self._usualness(candidate) == best]
        return {name for candidate in likeliest for name in candidate if name}

    def _declared_references(self, names: Collection[str]) -> list[str]:
        return [text for text in names if (name := parsed(text)) and self._graph.joins(name.start, self._target)]

    def _declared_candidates(self, names: Collection[str]) -> Iterator[_Candidate]:
        graph = self._graph
        tools = {text: name for text in names if (name := parsed(text))}
        probes = [text for text, name in tools.items() if graph.joins(graph.config.image_frame, name.start)]
        references = self._declared_references(names)
        any_tool = list(tools)[:_MOST_TOOLS]
        for probe in probes or any_tool:
            if probe in references:
                continue
            if graph.joins(tools[probe].end, self._target):
                yield _Candidate(probe, None)
                continue
            if not references:
                yield _Candidate(probe, None)
            for reference in references or any_tool:
                if reference != probe:
                    yield _Candidate(probe, reference)

    def _rule_out(self, before: _Observation, after: _Observation) -> None:
        with np.errstate(all="ignore"):
            motion = _motion(before.embedded, after.embedded)
            if motion is None or motion.matches(_Motion(0, 0)):
                return
            fitting = [candidate for candidate in self._candidates if _fits(candidate, motion, before, after)]
        # If none fits, the calibration has just changed, or the chain is a longer one.
        self._candidates = fitting or self._candidates

    def _usualness(self, candidate: _Candidate) -> int:
        score = 0
        probe = TransformName.parse(candidate.probe).start
        if probe in PROBE_FRAMES:
            score += 1
        elif probe in STYLUS_FRAMES:
            score -= 1
        if candidate.reference:
            reference = TransformName.parse(candidate.reference).start
            if reference in ("Reference", self._graph.config.reference_frame):
                score += 1
            elif reference in STYLUS_FRAMES:
                score -= 1
        return score


def _fits(candidate: _Candidate, motion: _Motion, before: _Observation, after: _Observation) -> bool:
    """Whether the candidate moved as the image did. One whose poses are not known cannot be ruled out."""
    try:
        own = _motion(_composed(candidate, before.tools), _composed(candidate, after.tools))
    except (KeyError, np.linalg.LinAlgError):
        return True
    return own is not None and own.matches(motion)


def _composed(candidate: _Candidate, tools: Mapping[str, Matrix]) -> Matrix:
    if candidate.reference is None:
        return tools[candidate.probe]
    return np.linalg.solve(tools[candidate.reference], tools[candidate.probe])


def _motion(before: Matrix, after: Matrix) -> _Motion | None:
    """How far a pose turned and slid, whatever its scale. None if it is no pose."""
    turn = _directions(after) @ _directions(before).T
    angle = math.atan2(float(np.linalg.norm(turn - turn.T)) / math.sqrt(8), (turn.trace() - 1) / 2)
    slide_mm = float(np.linalg.norm(after[:3, 3] - before[:3, 3]))
    return _Motion(angle, slide_mm) if math.isfinite(angle + slide_mm) else None


def _directions(pose: Matrix) -> Matrix:
    """Three unit axes at right angles that turn with a pose's first two."""
    first = pose[:3, 0] / np.linalg.norm(pose[:3, 0])
    third = np.cross(first, pose[:3, 1])
    third /= np.linalg.norm(third)
    return np.column_stack([first, np.cross(third, first), third])
