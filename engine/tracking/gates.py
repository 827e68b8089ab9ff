"""The checks on a frame's pose that need the frames before it."""

from typing import NamedTuple

import msgspec

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.tracking.jumps import JumpGate, JumpState, Sighting, footprint_of
from sonostream.engine.tracking.readings import IDENTITY, FlatMatrix, flattened
from sonostream.engine.tracking.repeats import RepeatState, StuckPoseGate
from sonostream.engine.tracking.thumbnails import thumbnail
from sonostream.engine.tracking.transforms import FramePoses
from sonostream.engine.tracking.units import MetresGate, MetresState

_MOST_IDENTITY_FRAMES = 300  # More may be a scan that was made on purpose without a reference marker.
_OTHER_PLACE_MM = 100.0
_FIXED_CHAIN = "the configuration's fixed chain"


class Retraction(NamedTuple):
    """New evidence that the first few frames were wrongly placed, and the reason that they should have had."""

    frames: int
    reason: str
    message: str


class GatesState(msgspec.Struct, frozen=True):
    jumps: JumpState
    repeats: RepeatState
    metres: MetresState
    passed: int
    identity_frames: int
    lasting_warning: str


class PoseGates:
    """Runs every check on a pose.

    retraction: what the latest call showed about the first frames, if anything.
    """

    def __init__(self, state: GatesState | None = None) -> None:
        state = state or GatesState(JumpState(), RepeatState(), MetresState(), 0, 0, "")
        self._jumps = JumpGate(state.jumps)
        self._repeats = StuckPoseGate(state.repeats)
        self._metres = MetresGate(state.metres)
        self._passed = state.passed
        self._identity_frames = state.identity_frames  # How many of the first to pass had a link at the identity.
        self._lasting_warning = state.lasting_warning
        self.retraction: Retraction | None = None

    def state(self) -> GatesState:
        return GatesState(
            jumps=self._jumps.state(),
            repeats=self._repeats.state(),
            metres=self._metres.state(),
            passed=self._passed,
            identity_frames=self._identity_frames,
            lasting_warning=self._lasting_warning,
        )

    @property
    def warning(self) -> str:
        return self._repeats.warning or self._lasting_warning

    @property
    def all_alike(self) -> bool:
        return self._repeats.all_alike

    def miss(self, problem: UnusableFrameError) -> None:
        """Note a frame that was skipped before it reached the gates."""
        self._jumps.miss()
        self.retraction = None
        if problem.reason == "clocks_disagree":  # It takes two frames to tell.
            self.retraction = Retraction(1, problem.reason, str(problem))

    def check(self, poses: FramePoses, image_to_reference: Matrix, grey: Array) -> None:
        """Raise UnusableFrameError unless the pose can be believed."""
        self.retraction = None
        route = poses.route()
        tracked = {name: flattened(poses.transforms[name]) for name in (route.tracked if route else ())}
        seen = Sighting(footprint_of(image_to_reference, grey.shape), thumbnail(grey))
        centre_mm = seen.footprint[0]
        try:
            self._check_unit(tracked)
            self._repeats.check(tracked or {_FIXED_CHAIN: IDENTITY}, seen.image, centre_mm)
        except UnusableFrameError:
            self._jumps.miss()
            raise
        leap_mm = self._jumps.check(seen)
        at_identity = IDENTITY in tracked.values()
        if leap_mm:
            self._doubt_the_start(leap_mm, at_identity)
        if at_identity and self._identity_frames == self._passed:
            self._identity_frames += 1
        self._passed += 1

    def _check_unit(self, tracked: dict[str, FlatMatrix]) -> None:
        if not tracked:
            return
        name, numbers = next(iter(tracked.items()))
        try:
            self._metres.check(name, numbers)
        except UnusableFrameError as problem:
            if self._metres.from_the_start:
                self.retraction = Retraction(self._passed, problem.reason, str(problem))
            raise

    def _doubt_the_start(self, leap_mm: float, at_identity: bool) -> None:
        """Nothing could vouch for the first poses, and now their successors agree on another place."""
        left_identity = leap_mm > _OTHER_PLACE_MM and not at_identity and self._identity_frames == self._passed
        message = "A marker was hidden at the start, and its pose was sent as the identity."
        if not left_identity:
            self.retraction = Retraction(1, "pose_jump", f"The pose jumped by {leap_mm:.0f} mm.")
        elif self._passed <= _MOST_IDENTITY_FRAMES:
            self.retraction = Retraction(self._passed, "invalid_pose", message)
        else:
            self._lasting_warning = f"{message} The first {self._passed} frames are misplaced: reset the volume."
