"""Notices that the reference marker has moved against the bone, from frames that a registration does not explain.

Bone that is off the CT proves nothing, since it may be a neighbour. There are three proofs:

- The CT's bone is missing from where the frames look straight at it, and one rigid move would put all right.
- The pose takes a step while the image stays the same, and the scan fits the CT as well with the step undone.
- The frames since a pause fit the CT far better a few millimetres away, where no neighbour can be.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.registration import limits
from sonostream.engine.registration.corrections import Correction, frame_interval_s
from sonostream.engine.registration.evidence import roughness_mm
from sonostream.engine.registration.field import cost
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.layout import BoneLayout
from sonostream.engine.registration.poses import mean_shift_mm, principal_axes, translation
from sonostream.engine.registration.sightlines import bone_extent_px, sightings
from sonostream.engine.registration.steps import PoseStep, find_breaks, find_steps, has_break
from sonostream.engine.registration.stretches import FrameStretch
from sonostream.engine.registration.target import Target

_WINDOW_S = 0.6
_FEWEST_FRAMES = 5
_FEWEST_POINTS = 4  # In a frame that counts as showing bone.
_MOST_WINDOWS = 4
_MOST_STEPS = 6
_SMALL_STEP_MM = 4.5
_ALLOWANCE_PER_MM = 0.01
_LEAST_MOVE_MM = 3.0
_LEAST_OFF_SHARE = 0.25
_LEAST_SHARE = 0.35  # A bone with fewer points than this, against the best held, has no pose to go by.


class Bump(NamedTuple):
    """A move of the reference marker against the bone.

    frame: the index of the first frame after it. size_mm: how far it took the bone, if that is known.
    is_certain: False if a neighbouring bone or a poor stretch of frames could look the same.
    """

    frame: int
    size_mm: float | None
    is_certain: bool = True

    @property
    def doubt(self) -> str:
        if self.size_mm is None:
            return (
                "The reference marker may have been bumped: later frames show bone beside its place, and none in it. "
                "Scan a well-shaped part of this bone again."
            )
        if not self.is_certain:
            return (
                f"The reference marker may have been bumped: later frames fit the CT {self.size_mm:.1f} mm from where "
                "earlier ones did. Scan a well-shaped part of this bone again."
            )
        return (
            f"The reference marker was bumped: later frames put the bone {self.size_mm:.1f} mm from where earlier ones "
            "did. Keep only the frames since then, or reset and scan again."
        )


class BumpWatch:
    """Holds frames against one registration.

    layout: of `points`, which the registration was made from. Only its bones are expected to be seen.
    """

    def __init__(self, target: Target, layout: BoneLayout, points: Array, correction: Correction) -> None:
        self._target = target
        counts = np.bincount(layout.owner, minlength=len(target.bones))
        held = {bone: pose for bone, pose in layout.poses.items() if counts[bone] >= _LEAST_SHARE * counts.max()}
        self._layout = BoneLayout.measured(target, points, held)
        self._correction = correction
        self._known = layout.in_ct(points)[layout.distances_mm < 3][:500]
        self._distances_mm = layout.distances_mm
        self._scale_mm = roughness_mm(layout.distances_mm)
        self._tolerance_mm = max(1.2, 2.5 * self._scale_mm)

    def check(self, frames: FrameSurfaces, since: int = 0) -> Bump | None:
        """The bump that the frames show, if any. since: those before this index have been checked already."""
        window = max(round(_WINDOW_S / frame_interval_s(frames)), _FEWEST_FRAMES)
        start = max(since - 4 * window, 0)
        extent_px = bone_extent_px(frames)
        recent = frames.where(slice(start, None))
        showing = np.flatnonzero(recent.counts >= _FEWEST_POINTS)
        if len(showing) < window or len(self._known) < _FEWEST_POINTS:
            return None
        for step in find_steps(recent)[:_MOST_STEPS]:
            if np.count_nonzero(showing >= step.frame) >= window // 2 and self._is_undone(recent, step, start == 0):
                return Bump(start + step.frame, step.size_mm)
        breaks = [one.frame for one in find_breaks(recent) if one.is_blind]
        recent = self._correction.applied(recent)
        for chosen, first in _off_windows(showing, self._off_shares(recent)[showing], window, whole=start == 0):
            size_mm = self._move_mm(recent.where(chosen[-window:]), extent_px)
            if size_mm and size_mm > limits.NEIGHBOUR_MM:
                could_be = len(chosen) == 2 * window and has_break(frames, start + first)
                size_mm = self._move_mm(recent.where(chosen), extent_px) if could_be else None
            if size_mm:
                return Bump(start + first, size_mm)
        for first in breaks[-1:]:
            since_pause = showing[showing >= first + self._correction.unplaced_frames(frames)]
            if len(since_pause) >= window and (size_mm := self._own_move_mm(recent.where(since_pause[: 4 * window]))):
                return Bump(start + first, size_mm)
        return None

    def _in_ct(self, points: Array) -> Array:
        return self._layout.on(self._target, points).in_ct(points)

    def _off_shares(self, frames: FrameSurfaces) -> Array:
        """For each frame, the share of its points that lie off the CT."""
        off = self._layout.on(self._target, frames.points_mm()).distances_mm > self._tolerance_mm
        return np.asarray(np.bincount(frames.frame_of_point(), off, len(frames)) / np.maximum(frames.counts, 1))

    def _is_undone(self, frames: FrameSurfaces, step: PoseStep, whole: bool) -> bool:
        """Whether the frames fit the CT as well with a step of the pose taken out. A small step must fit better.

        whole: the frames are all that there are. Otherwise the registration's own points stand for the earlier ones.
        """
        pose = self._layout.poses[self._layout.main_bone]
        seeds = np.array([np.eye(4), pose @ np.linalg.inv(step.undoing) @ np.linalg.inv(pose)])
        late = frames.frame_of_point() >= step.frame
        costs = []
        for version in (frames, frames.moved_from(step.frame, step.undoing)):
            points = self._correction.applied(version).points_mm()
            early = self._in_ct(_thinned(points[~late], 400)) if whole else self._known
            both = np.concatenate([early, self._in_ct(_thinned(points[late], 400))])
            distances = self._target.whole.fit(seeds, both, np.geomspace(2, self._scale_mm, 8))[1]
            costs.append(cost(distances, 2 * self._scale_mm).mean(axis=1).min())
        on_ct = np.mean(distances < self._tolerance_mm, axis=1).max()
        allowance = min(_ALLOWANCE_PER_MM * (step.size_mm - _SMALL_STEP_MM), 0.05)
        return bool(on_ct > 0.7 and costs[1] < costs[0] + allowance)

    def _move_mm(self, frames: FrameSurfaces, extent_px: Array) -> float | None:
        """How far the bone has moved in these frames, if they prove that it has."""
        points = frames.points_mm()
        expected, missing_share = sightings(self._target, self._layout, frames, extent_px, 1.25 * self._tolerance_mm)
        off_share = float(np.mean(self._layout.on(self._target, points).distances_mm > self._tolerance_mm))
        if missing_share < max(_LEAST_OFF_SHARE, 0.55 * off_share):
            return None
        field = self._target.whole
        in_ct = _thinned(self._in_ct(points), 200)
        to_expected = self._in_ct(expected).mean(axis=0) - in_ct.mean(axis=0)
        slides = np.concatenate([principal_axes(in_ct) * mm for mm in (5, -5)])
        seeds = np.array([np.eye(4), *map(translation, [to_expected, *slides])])
        poses, distances = field.fit(seeds, in_ct, np.geomspace(5, self._scale_mm, 16))
        best = cost(distances, self._scale_mm).mean(axis=1).argmin()
        still_off = np.mean(distances[best] > self._tolerance_mm)
        fits = still_off < 0.3 * off_share and np.median(distances[best]) < 1.2 * self._scale_mm
        if not fits or self._reconciles(in_ct, off_share):
            return None
        sizes_mm = [mean_shift_mm(pose, np.eye(4), in_ct) for pose in poses]
        as_good = cost(distances, self._scale_mm).mean(axis=1) < cost(distances[best], self._scale_mm).mean() + 0.1
        size_mm = float(np.min(sizes_mm, where=as_good, initial=np.inf))
        if size_mm > limits.NEIGHBOUR_MM and (missing_share < 0.85 or len(expected) < 0.15 * len(points)):
            return None
        return size_mm if size_mm >= _LEAST_MOVE_MM else None

    def _own_move_mm(self, frames: FrameSurfaces) -> float | None:
        """How far these frames put the bone from the pose that suits them and the known points, if beyond doubt."""
        field = self._target.whole
        in_ct = self._in_ct(frames.points_mm())
        both = np.concatenate([_thinned(in_ct, 100), self._known])
        pose = field.fit(np.eye(4)[None], both, np.geomspace(2, self._scale_mm, 12))[0][0]
        own = FrameStretch(field, transform_points(pose, in_ct), self._distances_mm).own_pose()
        if (
            own
            and own.strength > limits.CERTAIN_STRENGTH
            and limits.HARMLESS_SHIFT_MM < own.apart_mm < limits.NEIGHBOUR_MM
        ):
            return own.apart_mm
        return None

    def _reconciles(self, in_ct: Array, off_share: float) -> bool:
        """Whether one pose fits both these points and the known ones, as when a scan goes on to a bone's far end."""
        field = self._target.whole
        both = np.concatenate([in_ct, self._known])
        distances = field.fit(np.eye(4)[None], both, np.geomspace(5, self._scale_mm, 16))[1][0]
        new_mm, known_mm = np.split(distances, [len(in_ct)])
        unharmed = np.median(known_mm) < 1.25 * np.median(field.distances(self._known)) + 0.05
        return bool(unharmed and np.mean(new_mm > self._tolerance_mm) < 0.5 * off_share)


def _thinned(points: Array, count: int) -> Array:
    return points[:: len(points) // count + 1]


def _off_windows(showing: Array, off_shares: Array, window: int, whole: bool) -> Iterator[tuple[Array, int]]:
    """Runs of one or two windows whose bone is off the CT, each with the frame at which the marker would have moved.

    A marker stays moved, so only a stretch that lasts to the end counts, or one from the start of a whole scan.
    """
    off = off_shares > _LEAST_OFF_SHARE
    for backwards in (False, True) if whole else (False,):
        frames = showing[::-1] if backwards else showing
        is_off = off[::-1] if backwards else off
        first = int(np.cumsum(np.append(0, is_off - 0.6)).argmin())
        if len(frames) - first < window:
            continue
        moved_at = frames[max(first - 1, 0)] if backwards else frames[first]
        count = min((len(frames) - first) // window, _MOST_WINDOWS)
        for start in np.linspace(len(frames) - window, first, count).astype(int):
            yield frames[max(start - window, first) : start + window], int(moved_at)
