"""Guides a hand through a calibration: what has been covered, what to do next, and the error so far."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.calibration import landmarks, pivot, tip
from sonostream.engine.calibration.collectors import TipCollector, WireCollector
from sonostream.engine.calibration.feeds import ToolFeed
from sonostream.engine.calibration.result import Calibration
from sonostream.engine.calibration.wires import LEAST_FRAMES, middle_shares
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.transforms import pixel_size

_Collector = TypeVar("_Collector", WireCollector, TipCollector)

_SECTORS = 8
_SECTOR_TILT_DEG = 12.0
_POSES_PER_SECTOR = 5
_ENOUGH_POSES = 200
_ENOUGH_FRAMES = 150
_ENOUGH_TIP_FRAMES = 250
_ALONG_WIRES_SHARE = 0.3
_ACROSS_WIRES_MM = 6.0
_TIP_RANGE_MM = 18.0
_ENOUGH_TILT_DEG = 20.0


def _no_points() -> Array:
    return np.empty((0, 2))


class Goal(NamedTuple):
    """Something that a calibration needs.

    share: how much of it is there, up to 1.
    order, advice: how to get more, in two words and in a sentence.
    """

    name: str
    share: float
    order: str
    advice: str


@dataclass(frozen=True)
class Coverage:
    """How far a calibration has come. Places are (n, 2): the pixels of `grey`, or else in any one unit.

    error_mm: the held-out error so far. Without one, `refusal` says why.
    hidden: why the latest pose is of no use, or an empty string.
    samples, latest: the places that have been covered, and those of this moment.
    targets, reached: the places to go to, and which of them the hand has been to.
    """

    goals: tuple[Goal, ...] = ()
    error_mm: float | None = None
    refusal: str = ""
    hidden: str = ""
    grey: Array | None = None
    samples: Array = field(default_factory=_no_points)
    latest: Array = field(default_factory=_no_points)
    targets: Array = field(default_factory=_no_points)
    reached: tuple[bool, ...] = ()

    @property
    def unmet(self) -> list[Goal]:
        return [goal for goal in self.goals if goal.share < 1]

    @property
    def is_complete(self) -> bool:
        return self.error_mm is not None and not self.unmet

    @property
    def advice(self) -> str:
        """What the hand should do now."""
        return self.hidden or (self.unmet[0].advice if self.unmet else self.refusal)


class Guide(ABC):
    """One calibration in progress. `add` and `coverage` are quick; `assess` fits everything again."""

    def __init__(self) -> None:
        self._assessed = Coverage()

    @abstractmethod
    def add(self, event: Frame | Pose) -> None: ...

    @abstractmethod
    def result(self) -> Calibration:
        """The calibration so far, or an error that says what it lacks."""

    @abstractmethod
    def coverage(self) -> Coverage:
        """The last assessment, with what is seen at this moment."""

    def assess(self) -> None:
        try:
            result = self.result()
        except SonostreamError as error:
            self._assessed = replace(self._covered(None), refusal=str(error))
        else:
            self._assessed = replace(self._covered(result), error_mm=result.error_mm, samples=result.coverage)

    @abstractmethod
    def _covered(self, result: Calibration | None) -> Coverage:
        """The goals and the targets."""


class PivotGuide(Guide):
    """A stylus swivels until it has leant to every side. Places are its tilts, in degrees."""

    def __init__(self, feed: ToolFeed) -> None:
        super().__init__()
        self._feed = feed
        self._tip_and_poses: tuple[Array, Array] | None = None

    def add(self, event: Frame | Pose) -> None:
        self._feed.add(event)

    def result(self) -> Calibration:
        return pivot.calibrate_pivot(self._feed.poses()[0])

    def coverage(self) -> Coverage:
        if self._feed.problem or self._tip_and_poses is None:
            return replace(self._assessed, hidden=self._feed.problem)
        return replace(self._assessed, latest=pivot.tilts_deg(self._feed.latest[None], *self._tip_and_poses))

    def _covered(self, result: Calibration | None) -> Coverage:
        tilts_deg = _no_points()
        if result:
            tilts_deg = result.coverage
            self._tip_and_poses = (result.matrix[:3, 3], pivot.pivoting_poses(self._feed.poses()[0]))
        sideways, forwards = tilts_deg[np.linalg.norm(tilts_deg, axis=1) > _SECTOR_TILT_DEG].T
        sectors = np.rint(np.arctan2(forwards, sideways) / (2 * np.pi) * _SECTORS).astype(int) % _SECTORS
        reached = np.bincount(sectors, minlength=_SECTORS) >= _POSES_PER_SECTOR
        angles = np.arange(_SECTORS) * 2 * np.pi / _SECTORS
        goals = (
            Goal(
                "Sides", reached.mean(), "Swivel", "Hold the tip in a divot, and swing the stylus round in a wide cone."
            ),
            _goal("Poses", len(tilts_deg) / _ENOUGH_POSES, "Swivel", "Keep swinging the stylus round."),
        )
        targets = 1.7 * _SECTOR_TILT_DEG * np.column_stack([np.cos(angles), np.sin(angles)])
        return Coverage(goals, targets=targets, reached=tuple(reached.tolist()))


class TouchGuide(Guide):
    """A stylus touches a phantom's landmarks in order. Places are those of a drawing of the phantom."""

    def __init__(self, feed: ToolFeed, tip_mm: Array, points_mm: Array) -> None:
        super().__init__()
        landmarks.require_landmarks(points_mm)
        self._feed = feed
        self._tip_mm = tip_mm
        self._points_mm = points_mm

    def add(self, event: Frame | Pose) -> None:
        self._feed.add(event)

    def found(self) -> landmarks.PhantomCalibration:
        """The result, with the tip that was used."""
        return landmarks.calibrate_phantom(*self._feed.poses(), self._tip_mm, self._points_mm)

    def result(self) -> Calibration:
        return self.found().calibration

    def coverage(self) -> Coverage:
        return replace(self._assessed, hidden=self._feed.problem, samples=_no_points())

    def _covered(self, result: Calibration | None) -> Coverage:
        count = len(self._points_mm)
        touched = landmarks.count_touched(*self._feed.poses(), self._tip_mm, self._points_mm) if self._feed else 0
        advice = f"Hold the tip in landmark {touched + 1} of {count} for two seconds."
        if touched:
            advice += " If it is not taken, start again at landmark 1."
        return Coverage(
            goals=(Goal("Landmarks", touched / count, f"Touch number {touched + 1}", advice),),
            targets=landmarks.drawn_flat(self._points_mm),
            reached=tuple(number < touched for number in range(count)),
        )


class _ImageGuide(Guide, Generic[_Collector]):
    """A calibration of a probe. Places are pixels."""

    def __init__(self, collector: _Collector) -> None:
        super().__init__()
        self._collector: _Collector = collector

    def add(self, event: Frame | Pose) -> None:
        self._collector.add(event)

    def result(self) -> Calibration:
        return self._collector.result()


class WireGuide(_ImageGuide[WireCollector]):
    """A probe moves over an N-wire phantom in every direction."""

    def coverage(self) -> Coverage:
        collector = self._collector
        return replace(self._assessed, grey=collector.grey, hidden=collector.problem, latest=collector.latest_wires())

    def _covered(self, result: Calibration | None) -> Coverage:
        patterns = self._collector.patterns
        spots = np.array([view.spots[view.candidates[0], :2] for view in self._collector.views if len(view.candidates)])
        along = 0.0
        across_mm = np.zeros(2)
        if len(spots):
            widths_px = np.linalg.norm(spots[:, :, 2] - spots[:, :, 0], axis=2)
            pixel_mm = np.mean([np.linalg.norm(pattern.across) for pattern in patterns]) / np.median(widths_px.mean(1))
            along = _extent(middle_shares(spots)).max()
            across_mm = _extent(spots[:, :, [0, 2]].mean(axis=(1, 2))) * pixel_mm
        showing = f"Bring all {3 * len(patterns)} wires into the image, and move the probe slowly."
        return Coverage(
            goals=(
                _goal("Wires seen", len(spots) / LEAST_FRAMES, "Find the wires", showing),
                _goal(
                    "Along",
                    along / _ALONG_WIRES_SHARE,
                    "Slide along",
                    "Slide the probe along the wires, from end to end.",
                ),
                _goal(
                    "Sideways",
                    across_mm[0] / _ACROSS_WIRES_MM,
                    "Move sideways",
                    "Move the probe left and right, across the wires.",
                ),
                _goal("Up and down", across_mm[1] / _ACROSS_WIRES_MM, "Raise and lower", "Raise and lower the probe."),
                _goal(
                    "Frames", len(spots) / _ENOUGH_FRAMES, "Keep moving", "Keep moving, and tilt the probe a little."
                ),
            )
        )


class TipGuide(_ImageGuide[TipCollector]):
    """A stylus's tip goes all over a probe's image, from several directions."""

    def coverage(self) -> Coverage:
        collector = self._collector
        latest = collector.views[-1].echoes if collector.views and not collector.problem else _no_points()
        return replace(self._assessed, grey=collector.grey, hidden=collector.problem, latest=latest)

    def _covered(self, result: Calibration | None) -> Coverage:
        range_mm = _extent(result.coverage) * pixel_size(result.matrix) if result else np.zeros(2)
        used = result.used if result else 0
        turn_deg = 0.0
        if self._collector.views:
            poses = self._collector.track.poses
            turn_deg = tip.tilt_deg(poses[:, :3, 0], poses[:, :3, 3])
        tilting = "Bring the tip into the image, until its echo is brightest. Come at it from several directions."
        return Coverage(
            goals=(
                _goal("Directions", turn_deg / _ENOUGH_TILT_DEG, "Tilt the stylus", tilting),
                _goal(
                    "Sideways",
                    range_mm[0] / _TIP_RANGE_MM,
                    "Move sideways",
                    "Take the tip to every corner of the image.",
                ),
                _goal(
                    "Up and down",
                    range_mm[1] / _TIP_RANGE_MM,
                    "Raise and lower",
                    "Take the tip to the image's top and bottom.",
                ),
                _goal("Frames", used / _ENOUGH_TIP_FRAMES, "Keep moving", "Keep the tip moving, slowly."),
            )
        )


def _goal(name: str, share: float, order: str, advice: str) -> Goal:
    return Goal(name, min(float(share), 1.0), order, advice)


def _extent(values: Array) -> Array:
    """The range of each column, without its strays."""
    low, high = np.percentile(values, [5, 95], axis=0)
    return np.asarray(high - low)
