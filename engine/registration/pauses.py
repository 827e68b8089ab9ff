"""Holds the latest frames of a scan against its registration, since the pose that matters is the one in force now.

A fit follows most of the frames, so a marker that was bumped late leaves little trace in it. The frames since each
of the last few breaks in the scan therefore get a fit of their own, however few they are.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.registration import limits
from sonostream.engine.registration.bumps import Bump
from sonostream.engine.registration.corrections import Correction, frame_interval_s
from sonostream.engine.registration.layout import BoneLayout
from sonostream.engine.registration.runs import FrameRuns
from sonostream.engine.registration.scan import Cloud
from sonostream.engine.registration.steps import Break, find_breaks, step_in_pause
from sonostream.engine.registration.stretches import FEWEST_POINTS, FrameStretch, OwnPose
from sonostream.engine.registration.target import Target

_MOST_BREAKS = 4
_LATEST_S = (1.5, 0.5)
_FEW_FRAMES = 15
_POSSIBLE_KNOCK = 1.25
_LEAST_LATE_SHARE = 0.4
_LEAST_MISSING_SHARE = 0.6
_LEAST_DISPLACED_SHARE = 0.4


class _Suspicion(NamedTuple):
    """A possible bump, and its strength as an `OwnPose` gives it."""

    strength: float
    bump: Bump


class _Tail(NamedTuple):
    """The frames since a break. run: those that show bone. own: where they fit best, if a knock could do that."""

    run: Array
    stretch: FrameStretch
    own: OwnPose | None


class LateFrames:
    """The test of a scan's latest frames, paused ones too.

    cloud: from frames, and placed by `correction`. layout: of that cloud.
    """

    def __init__(self, target: Target, cloud: Cloud, layout: BoneLayout, correction: Correction) -> None:
        assert cloud.frames is not None and cloud.frame is not None
        self._target = target
        self._layout = layout
        self._cloud_in_ct = layout.in_ct(cloud.points)
        self._cloud_frame = cloud.frame
        self._runs = FrameRuns(target, correction.applied(cloud.frames), layout)
        self._unplaced = correction.unplaced_frames(cloud.frames)
        self._breaks = [one for one in find_breaks(cloud.frames) if self._runs.is_long_enough(self._run_since(one))]
        self._blind = [one for one in self._breaks if one.is_blind]
        self._tail = cache(self._fitted_tail)

    def bump(self) -> Bump | None:
        """The bump that they show most clearly, if any."""
        recent = sorted({*self._breaks[-_MOST_BREAKS:], *self._blind[-_MOST_BREAKS:]})
        # A late bump also drags the fit off the early frames, so these are asked only if the late ones agree.
        for test, starts in ((self._since, recent), (self._before, recent), (self._since, self._last_moments())):
            if strongest := max(filter(None, map(test, starts)), key=lambda found: found.strength, default=None):
                return strongest.bump
        for one in (*self._blind[-1:], *self._breaks[-1:]):
            if self._is_displaced_since(one):
                return Bump(one.frame, size_mm=None, is_certain=False)
        return None

    def unseen_moves(self) -> list[Matrix]:
        """The largest moves of the marker that the latest frames leave open, in the reference frame.

        The frames since a pause may fit as well farther along a shaft. Or they may show other bone, which could also
        be the CT's own after a hard knock.
        """
        moves = []
        for tail in map(self._tail, {*self._blind[-1:], *self._breaks[-1:]}):
            if tail is None or tail.own is None or tail.own.apart_mm < limits.NEIGHBOUR_MM:
                continue
            is_possible = tail.own.knock_size < _POSSIBLE_KNOCK or self._runs.could_be_moved_bone(tail.run, tail.own)
            if is_possible and _counts(tail.own, limits.CLEAR_STRENGTH):
                moves.append(tail.own.move)
        for tail in map(self._tail, reversed(self._blind[-_MOST_BREAKS:])):
            if tail and tail.stretch.shows_the_ct:
                moves += tail.stretch.unseen_moves(limits.slide_strength(len(tail.run)))
                break
        pose = self._runs.pose
        return [np.linalg.inv(pose) @ np.linalg.inv(move) @ pose for move in moves]

    def _last_moments(self) -> list[Break]:
        """Where the last moments of bone begin. A marker that slips slowly makes no break."""
        showing = self._runs.showing
        counts = {max(round(span_s / frame_interval_s(self._runs.frames)), _FEW_FRAMES) for span_s in _LATEST_S}
        return [Break(int(showing[-count]), is_blind=False) for count in counts if 3 * count < len(showing)]

    def _run_since(self, start: Break) -> Array:
        first = start.frame + self._unplaced if start.is_blind else start.frame
        return np.asarray(self._runs.showing[self._runs.showing >= first])

    def _fitted_tail(self, start: Break) -> _Tail | None:
        run = self._run_since(start)
        stretch = self._runs.stretch(run)
        return _Tail(run, stretch, stretch.own_pose(anywhere=True)) if stretch else None

    def _since(self, start: Break) -> _Suspicion | None:
        """What the frames since a break say against the layout."""
        tail = self._tail(start)
        if tail is None:
            return None
        own = tail.own
        if own and self._gains_enough(start, own, len(tail.run)):
            if own.apart_mm < limits.NEIGHBOUR_MM:
                is_proven = own.strength > limits.CERTAIN_STRENGTH and len(tail.run) >= _FEW_FRAMES
                return _Suspicion(own.strength, Bump(start.frame, own.apart_mm, is_proven and start in self._breaks))
            if (first := self._far_move_frame(start, own, tail.run)) is not None:
                return _Suspicion(own.strength, Bump(first, own.apart_mm, is_certain=False))
        if start.is_blind and (step := step_in_pause(self._runs.frames, start.frame)):
            pose = self._runs.pose
            if tail.stretch.fits_as_well(pose @ step.undoing @ np.linalg.inv(pose)):
                return _Suspicion(limits.SUSPECT_STRENGTH, Bump(start.frame, step.size_mm, is_certain=False))
        return None

    def _gains_enough(self, start: Break, own: OwnPose, frame_count: int) -> bool:
        """Every test may raise a false alarm, so only at the last pause or break does a slight misfit count."""
        if frame_count < _FEW_FRAMES or start not in (*self._blind[-1:], *self._breaks[-1:]):
            return _counts(own, limits.CLEAR_STRENGTH)
        if start.is_blind and own.apart_mm > limits.SLIDE_MM:
            return _counts(own, limits.slide_strength(frame_count))
        return _counts(own, limits.SUSPECT_STRENGTH)

    def _far_move_frame(self, start: Break, own: OwnPose, run: Array) -> int | None:
        """When the marker moved, if bone that fits the CT far from its place is the CT's own and no neighbour."""
        is_proven = own.is_decisive or self._runs.missing_share(run) > _LEAST_MISSING_SHARE
        if not (is_proven or self._runs.is_moved_bone(run, own)):
            return None
        if start in self._breaks:
            return start.frame
        drift_start = self._runs.drift_start()
        if drift_start is None and is_proven:
            return start.frame
        return drift_start

    def _is_displaced_since(self, start: Break) -> bool:
        """Whether bone shows beside its place. That is evidence, even if no pose is found for so small a patch."""
        tail = self._tail(start)
        if tail is None or not tail.stretch.is_near_miss():
            return False
        return self._runs.missing_share(tail.run) > (_LEAST_DISPLACED_SHARE if start.is_blind else _LEAST_MISSING_SHARE)

    def _before(self, start: Break) -> _Suspicion | None:
        """What the frames before a break say against the layout, on bones whose pose follows the later frames."""
        for bone in self._layout.poses:
            on_bone = self._layout.owner == bone
            early = on_bone & (self._cloud_frame < start.frame)
            if not FEWEST_POINTS <= early.sum() < (1 - _LEAST_LATE_SHARE) * on_bone.sum():
                continue
            own = FrameStretch(self._target.whole, self._cloud_in_ct[early], self._layout.distances_mm).own_pose()
            if own and _counts(own, limits.CLEAR_STRENGTH) and own.apart_mm < limits.NEIGHBOUR_MM:
                return _Suspicion(own.strength, Bump(start.frame, own.apart_mm, is_certain=False))
        return None


def _counts(own: OwnPose, least_strength: float) -> bool:
    """Whether a pose gains enough, and lies far enough away to matter."""
    return own.strength > least_strength and own.apart_mm > limits.HARMLESS_BONE_SHIFT_MM
