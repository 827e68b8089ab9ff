"""Holds any run of a sweep's frames against a registration. A run is the indices of some frames that show bone."""

from dataclasses import replace

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.layout import BoneLayout
from sonostream.engine.registration.sightlines import bone_extent_px, sightings
from sonostream.engine.registration.stretches import FEWEST_POINTS, FrameStretch, OwnPose
from sonostream.engine.registration.target import Target

_MOST_FRAMES = 150  # Of a longer run, so many are spread over it.
_FEWEST_FRAMES = 4
_TRACED_FRAMES = 15
_SEEN_MM = 2.0
_MUCH_OFF_SHARE = 0.3
_GENTLE_KNOCK = 0.85
_HARDEST_KNOCK = 1.6
_SLIGHT_UNSEEN_SHARE = 0.12
_MOST_UNSEEN_SHARE = 0.3
_BESIDE_MM = 6.0
_LEAVING_FRAMES = 4
_FOLLOWED_FRAMES = 600


class FrameRuns:
    """A sweep's frames, placed by any correction, and the layout of its bone."""

    def __init__(self, target: Target, frames: FrameSurfaces, layout: BoneLayout) -> None:
        self.frames = frames
        self.showing = np.flatnonzero(frames.counts)
        self._target = target
        self._layout = layout

    @property
    def pose(self) -> Matrix:
        """The `reference_to_ct` of the bone that the scan holds best."""
        return self._layout.poses[self._layout.main_bone]

    def is_long_enough(self, run: Array) -> bool:
        """Whether a run shows enough bone to be fitted by itself."""
        return len(run) >= _FEWEST_FRAMES and int(self.frames.counts[run].sum()) >= FEWEST_POINTS

    def stretch(self, run: Array) -> FrameStretch | None:
        """A run's points against the CT, unless they are too few."""
        if not self.is_long_enough(run):
            return None
        points = self.frames.where(run[:: len(run) // _MOST_FRAMES + 1]).points_mm()
        shared = self._layout.on(self._target, points)
        if np.mean(shared.distances_mm > _SEEN_MM) > _MUCH_OFF_SHARE:
            # The nearest bone need not be a displaced point's own, and several bones' poses would tear the run apart.
            in_ct = transform_points(self._pose_for(shared), points)
        else:
            in_ct = shared.in_ct(points)
        return FrameStretch(self._target.whole, in_ct, self._layout.distances_mm, len(run))

    def missing_share(self, run: Array) -> float:
        """Of the CT's bone that a run's frames look straight at, the share that they do not show."""
        return self._missing_share(run, self._layout)

    def could_be_moved_bone(self, run: Array, own: OwnPose) -> bool:
        """Whether a run shows most of the bone that a knock to its own pose would put in its view."""
        return self._unseen_share(run, own) < _MOST_UNSEEN_SHARE

    def is_moved_bone(self, run: Array, own: OwnPose) -> bool:
        """Whether a run that fits the CT in several far places is likelier its bone, moved, than a neighbour.

        A patch of any shaft fits somewhere on another. So two of three things must hold: the knock is a likely one,
        no other pose fits better, and the frames show the bone that the knock would put in their view.
        """
        if not own.is_unbeaten:
            return own.knock_size < _GENTLE_KNOCK and self._unseen_share(run, own) < _SLIGHT_UNSEEN_SHARE
        if own.knock_size < 1:
            return True
        return own.knock_size < _HARDEST_KNOCK and self.could_be_moved_bone(run, own)

    def drift_start(self) -> int | None:
        """The frame from which the bone stays off the CT, if it left it by degrees. A neighbour appears afar."""
        run = self.showing[-_FOLLOWED_FRAMES:]
        frames = self.frames.where(run)
        frame = frames.frame_of_point()
        distances_mm = self._layout.on(self._target, frames.points_mm()).distances_mm
        is_off = distances_mm > _SEEN_MM
        off_shares = np.bincount(frame, is_off) / frames.counts
        first = int(np.cumsum(np.append(0, off_shares - 0.4)).argmin())
        leaving = is_off & (frame >= first) & (frame < first + _LEAVING_FRAMES)
        if first == 0 or not leaving.any() or np.median(distances_mm[leaving]) > _BESIDE_MM:
            return None
        return int(run[first])

    def _unseen_share(self, run: Array, own: OwnPose) -> float:
        """As `missing_share`, had the marker moved to the run's own pose."""
        moved = replace(self._layout, poses=dict.fromkeys(self._layout.poses, own.move @ self.pose))
        return self._missing_share(run, moved)

    def _missing_share(self, run: Array, layout: BoneLayout) -> float:
        frames = self.frames.where(run[:: len(run) // _TRACED_FRAMES + 1])
        return sightings(self._target, layout, frames, bone_extent_px(self.frames), _SEEN_MM).missing_share

    def _pose_for(self, shared: BoneLayout) -> Matrix:
        """The pose of the bone that most of some points lie on, or else of the one that the scan holds best."""
        fitting = shared.owner[shared.distances_mm < _SEEN_MM]
        counts = np.bincount(fitting, minlength=1)
        if counts.max() < _MUCH_OFF_SHARE * len(shared.owner):
            return self.pose
        return shared.poses[int(counts.argmax())]
