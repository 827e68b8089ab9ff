"""Notices lengths that are not in millimetres, in a calibration or in a tracker's positions."""

import math

import msgspec

from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.tracking.readings import Numbers, position

_ROOM_M = 5.0  # No tracker reaches further, and no real marker stays within as many millimetres of its origin.
_LEAP_INTO_ROOM = 20.0
_STEP_M = 0.008
_STEP_OFF_ORIGIN_M = 0.04
_OFF_ORIGIN_M = 0.05
_TRAVEL_STEPS = 3.9


def check_scale(shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> None:
    """Raise UnusableFrameError if no ultrasound image could have this size."""
    width_mm = shape[1] * pixel_mm[0]
    depth_mm = shape[0] * pixel_mm[1]
    if all(math.isclose(size, 1, abs_tol=0.02) for size in pixel_mm):
        cause = "The calibration seems to hold no pixel scale."
    elif min(width_mm, depth_mm) < 2:
        cause = "The calibration or pixel size may be in metres; it must be in millimetres."
    elif max(width_mm, depth_mm) > 800:
        cause = "The calibration or pixel size must give millimetres per pixel."
    else:
        return
    raise UnusableFrameError("implausible_scale", f"The image would be {width_mm:.3g} x {depth_mm:.3g} mm. {cause}")


class MetresState(msgspec.Struct, frozen=True):
    """The probe's stay near the origin: where it began, and its path since. `first` is empty if there is none."""

    last: Numbers = ()
    first: Numbers = ()
    frames: int = 0
    steps: int = 0
    path: float = 0.0
    in_metres: bool = False


class MetresGate:
    """Refuses a probe that stays within a few units of the origin, and travels steadily by thousandths of one."""

    def __init__(self, state: MetresState | None = None) -> None:
        self._now = state or MetresState()

    def state(self) -> MetresState:
        return self._now

    @property
    def doubted_frames(self) -> int:
        """How many frames the stay near the origin has lasted."""
        return self._now.frames

    def check(self, name: str, numbers: Numbers) -> None:
        """numbers: the probe's own tracked pose, of this name."""
        here = position(numbers)
        now = self._now
        if math.hypot(*here) > _ROOM_M:
            self._now = MetresState(last=here)
            return
        if not now.first:
            # A probe that glides into the origin from outside has shown its unit already.
            leapt = not now.last or math.dist(here, now.last) > _LEAP_INTO_ROOM
            self._now = MetresState(last=here, first=here if leapt else (), frames=1)
            return
        step = math.dist(here, now.last)
        steps = now.steps + 1 if step > 0 else now.steps
        path = now.path + step
        in_metres = now.in_metres or _creeps(now.first, here, path / max(steps, 1))
        self._now = MetresState(here, now.first, now.frames + 1, steps, path, in_metres)
        if in_metres:
            raise UnusableFrameError(
                "poses_in_metres",
                f"{name} seems to be in metres: it moves by {path / steps:.2g} a frame, and stays within "
                f"{_ROOM_M:g} of its origin. Poses must be in millimetres.",
            )


def _creeps(first: Numbers, here: Numbers, mean_step: float) -> bool:
    """Whether these are tiny steps that lead somewhere, as jitter about a still position does not."""
    longest_step = _STEP_OFF_ORIGIN_M if math.hypot(*first) > _OFF_ORIGIN_M else _STEP_M
    return 0 < mean_step < longest_step and math.dist(first, here) > _TRAVEL_STEPS * mean_step
