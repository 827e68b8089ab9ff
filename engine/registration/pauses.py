"""Holds the latest frames of a scan against its registration, since the pose that matters is the one in force now.

A fit follows most of the frames, so a marker that was bumped late leaves little trace in it. The frames since each
of the last few breaks in the scan therefore get a fit of their own, however few they are.
"""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.registration import limits
from sonostream.engine.registration.bumps import Bump
from sonostream.engine.registration.corrections import Correction, frame_interval_s
from sonostream.engine.registration.layout import BoneLayout
from sonostream.engine.registration.scan import Cloud
from sonostream.engine.registration.sightlines import bone_extent_px, sightings
from sonostream.engine.registration.steps import Break, find_breaks, step_in_pause
from sonostream.engine.registration.stretches import FEWEST_POINTS, FrameStretch, OwnPose
from sonostream.engine.registration.target import Target

_MOST_BREAKS = 4
_LATEST_S = (1.5, 0.5)
_MOST_FRAMES = 150  # Of a longer stretch, so many are spread over it.
_TRACED_FRAMES = 15
_FEWEST_FRAMES = 4
_FEW_FRAMES = 15
_LEAST_LATE_SHARE = 0.4
_LEAST_MISSING_SHARE = 0.6
_LEAST_DISPLACED_SHARE = 0.4
_SEEN_MM = 2.0


class _Suspicion(NamedTuple):
    """A possible bump, and its strength as an `OwnPose` gives it."""

    strength: float
    bump: Bump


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
        self._breaks = find_breaks(cloud.frames)
        self._frames = correction.applied(cloud.frames)
        self._showing = np.flatnonzero(cloud.frames.counts)
        self._unplaced = correction.unplaced_frames(cloud.frames)

    def bump(self) -> Bump | None:
        """The bump that they show most clearly, if any."""
        blind = [one for one in self._breaks if one.is_blind]
        suspicions = []
        for one in sorted({*self._breaks[-_MOST_BREAKS:], *blind[-_MOST_BREAKS:]}):
            # Every test may raise a false alarm, so only at the last pause or break does a slight misfit count.
            least_strength = (
                limits.SUSPECT_STRENGTH if one in (*blind[-1:], self._breaks[-1]) else limits.CLEAR_STRENGTH
            )
            suspicions += [self._since(one, least_strength), self._before(one.frame)]
        if not any(suspicions):
            suspicions = [self._since(one, limits.CLEAR_STRENGTH) for one in self._last_moments()]
        strongest = max(filter(None, suspicions), default=None)
        if strongest:
            return strongest.bump
        return self._displaced_since(blind[-1]) if blind else None

    def _last_moments(self) -> list[Break]:
        """Where the last moments of bone begin. A marker that slips slowly makes no break."""
        counts = {max(round(span_s / frame_interval_s(self._frames)), _FEW_FRAMES) for span_s in _LATEST_S}
        return [Break(int(self._showing[-count]), is_blind=False) for count in counts if 3 * count < len(self._showing)]

    def _since(self, start: Break, least_strength: float) -> _Suspicion | None:
        """What the frames since a break say against the layout."""
        showing = self._showing_since(start)
        stretch = self._stretch(showing)
        if stretch is None:
            return None
        are_few = len(showing) < _FEW_FRAMES
        if are_few:
            least_strength = limits.CLEAR_STRENGTH
        layout = self._layout
        own = stretch.own_pose(anywhere=True)
        if own and _counts(own, least_strength):
            is_near = own.apart_mm < limits.NEIGHBOUR_MM
            # Where the track is unbroken, bone that lies far off is more likely a neighbour that the probe moved on to.
            if is_near or (start.is_blind and not are_few) or own.is_decisive or self._is_missing(showing):
                is_certain = is_near and own.strength > limits.CERTAIN_STRENGTH and start in self._breaks
                return _Suspicion(own.strength, Bump(start.frame, own.apart_mm, is_certain and not are_few))
        if start.is_blind and (step := step_in_pause(self._frames, start.frame)):
            pose = layout.poses[layout.main_bone]
            if stretch.fits_as_well(pose @ step.undoing @ np.linalg.inv(pose)):
                return _Suspicion(least_strength, Bump(start.frame, step.size_mm, is_certain=False))
        return None

    def _displaced_since(self, start: Break) -> Bump | None:
        """Bone that shows beside its place. That is evidence, even if the search finds no pose for so small a patch."""
        showing = self._showing_since(start)
        stretch = self._stretch(showing)
        miss_mm = stretch.near_miss_mm() if stretch else None
        if miss_mm and self._is_missing(showing, _LEAST_DISPLACED_SHARE):
            return Bump(start.frame, miss_mm, is_certain=False)
        return None

    def _showing_since(self, start: Break) -> Array:
        first = start.frame + self._unplaced if start.is_blind else start.frame
        return np.asarray(self._showing[self._showing >= first])

    def _stretch(self, showing: Array) -> FrameStretch | None:
        """These frames' points against the CT, unless they are too few."""
        points = self._frames.where(showing[:: len(showing) // _MOST_FRAMES + 1]).points_mm()
        if len(showing) < _FEWEST_FRAMES or len(points) < FEWEST_POINTS:
            return None
        in_ct = self._layout.on(self._target, points).in_ct(points)
        return FrameStretch(self._target.whole, in_ct, self._layout.distances_mm)

    def _before(self, first: int) -> _Suspicion | None:
        """What the frames before this one say against the layout, on bones whose pose follows the later frames."""
        for bone in self._layout.poses:
            on_bone = self._layout.owner == bone
            early = on_bone & (self._cloud_frame < first)
            if not FEWEST_POINTS <= early.sum() < (1 - _LEAST_LATE_SHARE) * on_bone.sum():
                continue
            own = FrameStretch(self._target.whole, self._cloud_in_ct[early], self._layout.distances_mm).own_pose()
            if own and _counts(own, limits.CLEAR_STRENGTH) and own.apart_mm < limits.NEIGHBOUR_MM:
                return _Suspicion(own.strength, Bump(first, own.apart_mm, is_certain=False))
        return None

    def _is_missing(self, indices: Array, least_share: float = _LEAST_MISSING_SHARE) -> bool:
        """Whether these frames look straight at where the CT's bone should be, and do not show it."""
        frames = self._frames.where(indices[:: len(indices) // _TRACED_FRAMES + 1])
        found = sightings(self._target, self._layout, frames, bone_extent_px(self._frames), _SEEN_MM)
        return found.missing_share > least_share


def _counts(own: OwnPose, least_strength: float) -> bool:
    return own.strength > least_strength and own.apart_mm > limits.HARMLESS_BONE_SHIFT_MM
