"""Decides whether each frame of a feed may be compounded, and counts the frames' fates.

The server, `reconstruct`, `check` and `info` all judge frames here, so they agree.
"""

from collections import Counter
from typing import NamedTuple

import msgspec

from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Frame, Scan
from sonostream.engine.picture.locator import LocatedFrame, Locator, LocatorState
from sonostream.engine.scans.screening import PlacedScan, ScanScreening, ScanScreeningState
from sonostream.engine.tracking.gates import GatesState, PoseGates
from sonostream.engine.tracking.pairing import HistoryState, PoseHistory
from sonostream.engine.tracking.routes import Route
from sonostream.engine.tracking.transforms import FramePoses

_PAUSED = UnusableFrameError("paused", "Compounding is paused.")


class Screened(NamedTuple):
    """The judgement of one frame.

    located: None if not even a map can be made of it. problem: why it must not be compounded, if so.
    starts_again: it showed that every frame accepted before it was wrongly placed, and they now count as skipped.
    """

    located: LocatedFrame | None
    problem: UnusableFrameError | None
    starts_again: bool = False


class ScreeningState(msgspec.Struct, frozen=True):
    accepted: int
    skipped: dict[str, int]
    problems: dict[str, str]
    poses: HistoryState
    gates: GatesState
    locator: LocatorState
    scans: ScanScreeningState | None = None
    pictures: int = 2


class Screening:
    """The checks on one feed.

    accepted, skipped: the frames' fates, the latter by reason. problems: the latest message for each reason.
    poses: takes the poses that arrive in messages of their own. route: the latest frame's chain.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.poses = PoseHistory(config)
        self.route: Route | None = None
        self._locator = Locator(config)
        self.start_again()

    def start_again(self) -> None:
        """Forget the frames so far. The poses stay, so that a calibration sent once outlives a volume."""
        self.accepted = 0
        self.skipped: Counter[str] = Counter()
        self.problems: dict[str, str] = {}
        self._gates = PoseGates()
        self._scans = ScanScreening()
        self._pictures = 0  # How many different ones the accepted frames show, counted up to two.
        self._locator = self._locator.afresh()

    def state(self) -> ScreeningState:
        return ScreeningState(
            accepted=self.accepted,
            skipped=dict(self.skipped),
            problems=dict(self.problems),
            poses=self.poses.state(),
            gates=self._gates.state(),
            locator=self._locator.state(),
            scans=self._scans.state(),
            pictures=self._pictures,
        )

    def restore(self, state: ScreeningState) -> None:
        self.accepted = state.accepted
        self.skipped = Counter(state.skipped)
        self.problems = dict(state.problems)
        self.poses.restore(state.poses)
        self._gates = PoseGates(state.gates)
        self._locator.restore(state.locator)
        self._scans = ScanScreening(state.scans)
        self._pictures = state.pictures

    @property
    def warning(self) -> str:
        """A doubt about the latest frames, or an empty string."""
        return self._gates.warning or self.poses.warning

    def verdict(self) -> str:
        """Why the frames so far make no volume although some were accepted, or an empty string."""
        if not self._gates.all_alike:
            return ""
        return f"The poses are all alike. {self.problems.get('repeated_pose') or self._gates.warning}"

    def screen(self, frame: Frame, paused: bool = False) -> Screened:
        """Judge a frame. The caller then counts it, with `count`."""
        poses = self.poses.at(frame)
        self.route = poses.route()
        try:
            located = self._locator.locate(frame, poses)
        except UnusableFrameError as error:
            self._gates.miss(error)
            return Screened(None, error.detached())
        problem = self._check(located, poses, paused)
        if problem is None and (located.changed or not self._pictures):
            self._pictures = min(self._pictures + 1, 2)
        return Screened(located, problem, self._retract(problem))

    def screen_scan(self, scan: Scan, paused: bool = False) -> PlacedScan:
        """Judge a tracked 3-D scan. Raises UnusableFrameError if it has no place. The caller then counts it."""
        poses = self.poses.at(scan)
        self.route = poses.route()
        self._pictures = 2
        return self._scans.screen(scan, poses, _PAUSED if paused else None)

    def count(self, problem: UnusableFrameError | None) -> None:
        """Count a frame as accepted, or as skipped for this problem."""
        if problem is None:
            self.accepted += 1
        else:
            self.skipped[problem.reason] += 1
            self.problems[problem.reason] = str(problem)

    def drop(self, reason: str, message: str) -> None:
        """Count a frame whose pixels never arrived."""
        problem = UnusableFrameError(reason, message)
        self._gates.miss(problem)
        self.count(problem)

    def _check(self, located: LocatedFrame, poses: FramePoses, paused: bool) -> UnusableFrameError | None:
        if paused:
            self._gates.miss(_PAUSED)
            return _PAUSED
        if isinstance(located.pose, UnusableFrameError):
            self._gates.miss(located.pose)
            return located.pose
        if located.problem:  # The gates read the image too, and a menu or a probe in air would mislead them.
            self._gates.miss(located.problem)
            return located.problem
        try:
            self._gates.check(poses, located.pose, located.grey)
            self._locator.check(located)
        except UnusableFrameError as error:
            return error.detached()
        return None

    def _retract(self, problem: UnusableFrameError | None) -> bool:
        """Take back the accepted frames, if all of them are now known to be wrong. A volume cannot lose just some."""
        retraction = self._gates.retraction
        if problem and problem.reason == "frozen_image" and self._pictures == 1:
            reason = problem.reason  # It was frozen from the start, perhaps on the last patient.
            message = str(problem)
        elif retraction and 0 < self.accepted <= retraction.frames:
            reason = retraction.reason
            message = retraction.message
        else:
            return False
        self.skipped[reason] += self.accepted
        self.problems[reason] = message
        self.accepted = 0
        self._pictures = 0
        return True
