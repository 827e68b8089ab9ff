"""Notices lengths that are not in millimetres, in a calibration or in a tracker's positions."""

import math

import msgspec

from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.tracking.readings import FlatMatrix, PointMm, position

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

    last: PointMm = ()
    first: PointMm = ()
    from_the_start: bool = False
    steps: int = 0
    path: float = 0.0
    in_metres: bool = False


class MetresGate:
    """Refuses a probe that stays within a few units of the origin, and travels steadily by thousandths of one."""

    def __init__(self, state: MetresState) -> None:
        self._now = state

    def state(self) -> MetresState:
        return self._now

    @property
    def from_the_start(self) -> bool:
        """Whether the probe has never been anywhere but near the origin."""
        return self._now.from_the_start

    def check(self, name: str, numbers: FlatMatrix) -> None:
        """Raise UnusableFrameError if the probe's own tracked pose, of this name, is in metres."""
        self._now = _moved_to(position(numbers), self._now)
        if self._now.in_metres:
            raise UnusableFrameError(
                "poses_in_metres",
                f"{name} seems to be in metres: it stays within {_ROOM_M:g} of its origin, and moves by thousandths. "
                "Poses must be in millimetres.",
            )


def _moved_to(here: PointMm, before: MetresState) -> MetresState:
    if math.hypot(*here) > _ROOM_M:
        return MetresState(last=here)
    if not before.last:
        return MetresState(last=here, first=here, from_the_start=True)
    step = math.dist(here, before.last)
    if not before.first:
        if step < _LEAP_INTO_ROOM:
            return MetresState(last=here)  # A probe that glides in from outside has shown its unit already.
        same_place = math.dist([1000 * part for part in here], before.last) < step / 2
        return MetresState(last=here, first=here, in_metres=same_place)
    steps = before.steps + 1 if step > 0 else before.steps
    path = before.path + step
    in_metres = before.in_metres or _creeps(before.first, here, path / max(steps, 1))
    return MetresState(here, before.first, before.from_the_start, steps, path, in_metres)


def _creeps(first: PointMm, here: PointMm, mean_step: float) -> bool:
    """Whether these are tiny steps that lead somewhere, as jitter about a still position does not."""
    longest_step = _STEP_OFF_ORIGIN_M if math.hypot(*first) > _OFF_ORIGIN_M else _STEP_M
    return 0 < mean_step < longest_step and math.dist(first, here) > _TRAVEL_STEPS * mean_step
