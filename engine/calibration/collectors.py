"""Gathers a probe's calibration from its frames, one at a time. Of each frame only its echoes are kept."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.calibration.chains import Chain
from sonostream.engine.calibration.feeds import FrameFeed
from sonostream.engine.calibration.image_fit import PoseTrack
from sonostream.engine.calibration.phantom import MAX_PATTERNS, NWire
from sonostream.engine.calibration.pivot import tip_frame
from sonostream.engine.calibration.result import Calibration
from sonostream.engine.calibration.shaft import shaft_axis
from sonostream.engine.calibration.spots import ShrunkFrame, best_pattern, candidate_patterns, find_spots, shrunk
from sonostream.engine.calibration.tip import TipSweep, TipView, calibrate_on_tip, require_wandering
from sonostream.engine.calibration.tip_echoes import find_echoes
from sonostream.engine.calibration.wires import WireSweep, WireView, calibrate_on_wires, picture_tests, require_travel
from sonostream.engine.calibration.wiring import require_even_pixels
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.picture.pixels import GreyScale
from sonostream.engine.tracking.names import TransformName

_View = TypeVar("_View")

_FIRST_MOVE_MM = 8.0
_MOST_WAITING = 200
_MOST_FITTED = 1000


class ImageCollector(ABC, Generic[_View]):
    """The frames of one sweep. They wait until things have moved, since only that tells echoes from text.

    views: what each tracked frame shows.
    grey: the latest frame.
    problem: why that frame had no pose, or an empty string.
    """

    def __init__(self, followed: TransformName, config: Config, hint: str) -> None:
        self.views: list[_View] = []
        self.grey: Array | None = None
        self.problem = "There are no frames."
        self._followed = followed
        self._chain = Chain(followed, config, hint)
        self._feed = FrameFeed(config)
        self._to_grey = GreyScale()
        self._poses: list[Matrix] = []
        self._times_s: list[float] = []
        self._darkest = np.empty(0)
        self._waiting: deque[tuple[int, ShrunkFrame]] = deque(maxlen=_MOST_WAITING)

    def add(self, event: Frame | Pose) -> None:
        for frame in self._feed.add(event):
            self._take(frame)

    def finish(self) -> None:
        """Take in the frames that still wait for their poses."""
        for frame in self._feed.until():
            self._take(frame)

    @property
    def track(self) -> PoseTrack:
        """The pose of each tracked frame. It is an error if there are none."""
        if not self._poses:
            start, end = self._followed
            raise SonostreamError(f"No frame has the pose of {start} against {end}. {self.problem}")
        return PoseTrack(np.array(self._poses), np.array(self._times_s))

    @abstractmethod
    def _view_of(self, index: int, frame: ShrunkFrame) -> _View: ...

    def _pose_at(self, frame: Frame) -> Matrix | None:
        return self._chain.at(frame)

    def _take(self, frame: Frame) -> None:
        if not frame.image_valid:
            return
        grey = self._to_grey(frame.pixels)
        if self.grey is not None and grey.shape != self.grey.shape:
            raise SonostreamError("The frames change in size. A calibration is for one depth and one size.")
        self.grey = grey
        pose = self._pose_at(frame)
        self.problem = self._chain.problem if pose is None else ""
        if pose is None:
            return
        small = shrunk(grey)
        self._darkest = np.minimum(self._darkest, small.grey) if self._poses else small.grey
        self._waiting.append((len(self._poses), small))
        self._poses.append(pose)
        self._times_s.append(frame.time_s)
        if self.views or np.linalg.norm(pose[:3, 3] - self._poses[0][:3, 3]) > _FIRST_MOVE_MM:
            self._look()

    def _look(self) -> None:
        while self._waiting:
            self.views.append(self._view_of(*self._waiting.popleft()))

    def _fitted_views(self) -> list[_View]:
        """The views, evenly thinned if they are very many."""
        self._look()
        return self.views[:: len(self.views) // _MOST_FITTED + 1]


class WireCollector(ImageCollector[WireView]):
    """A sweep of an N-wire phantom. probe, phantom: the names of the probe's marker and of the phantom's frame."""

    def __init__(self, probe: str, patterns: Sequence[NWire], config: Config, phantom: str = "Phantom") -> None:
        if not 2 <= len(patterns) <= MAX_PATTERNS:
            raise SonostreamError(
                f"The phantom has {len(patterns)} patterns of the type NWire; it needs 2 to {MAX_PATTERNS}."
            )
        hint = f"Has the phantom been calibrated, and is the probe's marker called {probe}?"
        super().__init__(TransformName(phantom, probe), config, hint)
        self.patterns = patterns
        self._picture_tests = picture_tests(patterns)
        self._stated_pixel_mm = config.pixel_mm

    def sweep(self) -> WireSweep:
        """What has been gathered so far."""
        return WireSweep(self._fitted_views(), self.track)

    def result(self, validation: "WireCollector | None" = None) -> Calibration:
        """The calibration so far, or an error that says what it lacks."""
        require_travel(self.track.poses)
        result = calibrate_on_wires(self.sweep(), self.patterns, validation.sweep() if validation else None)
        require_even_pixels(result.matrix, self._stated_pixel_mm)
        return result

    def latest_wires(self) -> Array:
        """The (n, 2) pixels of the wires in the latest frame. There are none unless it shows them all."""
        if self.views and not self.problem:
            view = self.views[-1]
            for test in self._picture_tests:
                if (pixels := best_pattern(view.spots, view.candidates, test)) is not None:
                    return pixels.reshape(-1, 2)
        return np.empty((0, 2))

    def _view_of(self, index: int, frame: ShrunkFrame) -> WireView:
        spots = find_spots(frame, self._darkest, wires=3 * len(self.patterns))
        return WireView(index, spots, candidate_patterns(spots, len(self.patterns)))


class TipCollector(ImageCollector[TipView]):
    """A sweep of a stylus's tip. probe, stylus: the names of their markers. tip: its frame, if not STYLUSTip."""

    def __init__(self, probe: str, stylus: str, config: Config, tip: str | None = None) -> None:
        tip = tip or f"{stylus}Tip"
        super().__init__(TransformName(tip, probe), config, hint="Has the stylus been calibrated?")
        self._tip_to_marker = Chain(TransformName(tip, stylus), config)

    def sweep(self) -> TipSweep:
        """What has been gathered so far."""
        return TipSweep(self._fitted_views(), self.track)

    def result(self, validation: "TipCollector | None" = None) -> Calibration:
        """The calibration so far, or an error that says what it lacks."""
        require_wandering(self.track.poses[:, :3, 3])
        return calibrate_on_tip(self.sweep(), validation.sweep() if validation else None)

    def _pose_at(self, frame: Frame) -> Matrix | None:
        """The tip's pose, turned so that its x axis is the shaft whichever program calibrated it."""
        pose = super()._pose_at(frame)
        tip_to_marker = self._tip_to_marker.at(frame)
        if pose is None or tip_to_marker is None:
            return pose
        turn = tip_frame(shaft_axis(tip_to_marker[:3, 3] @ tip_to_marker[:3, :3]))
        turn[:3, 3] = 0
        return pose @ turn

    def _view_of(self, index: int, frame: ShrunkFrame) -> TipView:
        return TipView(index, find_echoes(frame, self._darkest))
