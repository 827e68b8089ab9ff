"""The checks on a frame's pose that need the frames before it."""

from typing import NamedTuple

import msgspec

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.tracking.jumps import JumpGate, JumpState, Point, outline_of
from sonostream.engine.tracking.readings import IDENTITY, Numbers, as_numbers
from sonostream.engine.tracking.repeats import RepeatGate, RepeatState
from sonostream.engine.tracking.thumbnails import thumbnail
from sonostream.engine.tracking.transforms import FramePoses
from sonostream.engine.tracking.units import MetresGate, MetresState
from sonostream.engine.tracking.units import check_scale as check_scale

_MOST_IDENTITY_FRAMES = 150
_OTHER_PLACE_MM = 100.0
_FIXED_CHAIN = "the configuration's fixed chain"


class Retraction(NamedTuple):
    """New evidence that the last few frames were wrongly placed, and the reason that they should have had."""

    frames: int
    reason: str
    message: str


class GatesState(msgspec.Struct, frozen=True):
    jumps: JumpState
    repeats: RepeatState
    metres: MetresState
    identity_frames: int


class PoseGates:
    """Runs every check on a pose.

    retraction: what the latest call showed about the frames before, if anything.
    """

    def __init__(self, state: GatesState | None = None) -> None:
        self._jumps = JumpGate(state.jumps if state else None)
        self._repeats = RepeatGate(state.repeats if state else None)
        self._metres = MetresGate(state.metres if state else None)
        self._identity_frames = state.identity_frames if state else 0
        self.retraction: Retraction | None = None

    def state(self) -> GatesState:
        return GatesState(self._jumps.state(), self._repeats.state(), self._metres.state(), self._identity_frames)

    @property
    def warning(self) -> str:
        return self._repeats.warning

    @property
    def all_alike(self) -> bool:
        return self._repeats.all_alike

    def miss(self, problem: UnusableFrameError) -> None:
        """Note a frame that was skipped before it reached the gates."""
        self._jumps.miss()
        self.retraction = None
        if problem.reason == "clocks_disagree":  # It takes two frames to tell.
            self.retraction = Retraction(1, problem.reason, str(problem))

    def check(self, poses: FramePoses, image_to_reference: Matrix, grey: Array) -> Point:
        """Raise UnusableFrameError unless the pose can be believed. Returns the image's centre, in millimetres."""
        self.retraction = None
        route = poses.route()
        tracked = {name: as_numbers(poses.transforms[name]) for name in (route.tracked if route else ())}
        outline = outline_of(image_to_reference, grey.shape)
        image = thumbnail(grey)
        try:
            self._check_unit(tracked)
            self._repeats.check(tracked or {_FIXED_CHAIN: IDENTITY}, image, outline[0])
        except UnusableFrameError:
            self._jumps.miss()
            raise
        leap_mm = self._jumps.check(outline, image)
        at_identity = IDENTITY in tracked.values()
        if leap_mm:
            self.retraction = self._doubt_the_start(leap_mm, at_identity)
        self._identity_frames = self._identity_frames + 1 if at_identity else 0
        return outline[0]

    def _check_unit(self, tracked: dict[str, Numbers]) -> None:
        if not tracked:
            return
        name, numbers = next(iter(tracked.items()))
        try:
            self._metres.check(name, numbers)
        except UnusableFrameError as problem:
            self.retraction = Retraction(self._metres.doubted_frames, problem.reason, str(problem))
            raise

    def _doubt_the_start(self, leap_mm: float, at_identity: bool) -> Retraction:
        """Nothing could vouch for the first poses, and their successors agree on another place."""
        if leap_mm > _OTHER_PLACE_MM and not at_identity and 1 < self._identity_frames <= _MOST_IDENTITY_FRAMES:
            message = "A marker was hidden at the start, and its pose was sent as the identity."
            return Retraction(self._identity_frames, "invalid_pose", message)
        return Retraction(1, "pose_jump", f"The pose jumped by {leap_mm:.0f} mm.")
