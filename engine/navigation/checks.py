"""A case's landmark checks, and what they say of trust.

A calibration that is rigidly wrong moves the whole scan, so the CT still fits it. Only a touched landmark shows that.
So nothing but another touch answers a failed check: not a new registration, a new CT or a new sweep.
"""

import math
from collections.abc import Collection, Sequence
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import transform_points
from sonostream.engine.navigation.figures import TOLERANCE_MM, Landmark, LandmarkCheck
from sonostream.engine.registration.result import Registration

MAX_CHECKS = 1000
_SAME_PLACE_MM = 0.5
_CLEARLY_BETTER_MM = 1.0
_STAND_INS = 2
_SLACK_MM = 0.5  # So that a check that only just passed does not make trust flicker.


class CheckLog:
    """Every check so far, in order."""

    def __init__(self, checks: Sequence[LandmarkCheck] = ()) -> None:
        self.checks = list(checks)

    def add(self, check: LandmarkCheck) -> None:
        if check.number > len(self.checks):
            self.checks.append(check)

    def failures(self) -> list[LandmarkCheck]:
        """The checks whose error was too large, and that nothing has answered."""
        answered = {number for check in self.checks for number in check.answers}
        return [check for check in self.checks if check.is_off and check.number not in answered]

    def latest(self, landmarks: Sequence[Landmark]) -> list[LandmarkCheck]:
        """The last check of each of these landmarks that has one, in the order that they were made."""
        found = (self._touches(landmark)[-1:] for landmark in landmarks)
        return sorted((check for last in found for check in last), key=lambda check: check.number)

    def next_landmark(self, landmarks: Sequence[Landmark]) -> str | None:
        """The one that failed last, which is the one that `doubt` asks for. Or else the one checked longest ago."""
        placed = [landmark for landmark in landmarks if landmark.bone is not None]
        for failure in reversed(self.failures()):
            for landmark in placed:
                if _is_same(landmark, failure.landmark):
                    return landmark.name

        def last_check(landmark: Landmark) -> int:
            return max((check.number for check in self._touches(landmark)), default=0)

        return min(placed, key=last_check).name if placed else None

    def judged(self, check: LandmarkCheck, landmarks: Sequence[Landmark], bones: Collection[str]) -> LandmarkCheck:
        """A new check, with the failures that it answers. bones: those that the case now registers."""
        if not check.passed:
            return check
        answers = []
        note = check.note
        for failure in self.failures():
            if _is_same(failure.landmark, check.landmark):
                if self._outweighs(check, failure):
                    answers.append(failure.number)
                else:
                    note = f"It is too near the {failure.error_mm:.1f} mm that failed to answer that. Touch it again."
            elif self._stands_in(check, failure, landmarks, bones):
                answers.append(failure.number)
        return replace(check, answers=answers, note=note)

    def doubt(self, landmarks: Sequence[Landmark], bones: Collection[str], bone: str | None = None) -> str:
        """Why a failed check withdraws trust from this bone, or from any, if one does.

        A wrong calibration spoils every bone. A bone that was not trusted anyway says nothing of the others.
        """
        for failure in reversed(self.failures()):
            own = failure.landmark.bone
            if not (failure.trusted or bone in (None, own) or own not in bones):
                continue
            if current := next((other for other in landmarks if _is_same(other, failure.landmark)), None):
                advice = f"Find the cause, then check {current.name} again."
            else:
                advice = f"That landmark is gone, so check {_STAND_INS} others on the same bone."
            return (
                f"A landmark check failed: {failure.landmark.name} was {failure.error_mm:.1f} mm off, "
                f"and the limit is {failure.tolerance_mm:g} mm. {advice}"
            )
        return ""

    def doubt_about_tool(self, tool: str) -> str:
        """Why a tool gets no guidance although another has passed, if so."""
        best_since_mm = math.inf
        for check in reversed(self.checks):
            if check.tool != tool or not check.trusted:
                continue
            if check.passed:
                best_since_mm = min(best_since_mm, check.error_mm)
            elif best_since_mm > _limit_mm(check):
                return f"{tool} was {check.error_mm:.1f} mm off at a landmark. Calibrate it, and check it again."
        return ""

    def _touches(self, landmark: Landmark) -> list[LandmarkCheck]:
        return [check for check in self.checks if _is_same(check.landmark, landmark)]

    def _outweighs(self, check: LandmarkCheck, failure: LandmarkCheck) -> bool:
        """Whether a pass is more than luck."""
        limit_mm = _limit_mm(failure)
        if check.error_mm <= min(failure.error_mm - _CLEARLY_BETTER_MM, limit_mm):
            return True
        since = [touch for touch in self._touches(failure.landmark) if touch.number >= failure.number]
        return fmean(touch.error_mm for touch in (*since, check)) <= limit_mm

    def _stands_in(
        self, check: LandmarkCheck, failure: LandmarkCheck, landmarks: Sequence[Landmark], bones: Collection[str]
    ) -> bool:
        """Whether, with this pass, enough other landmarks answer for one that has been moved or removed."""
        if any(_is_same(landmark, failure.landmark) for landmark in landmarks):
            return False
        limit_mm = _limit_mm(failure)
        others = [landmark for landmark in landmarks if not _is_same(landmark, check.landmark)]
        passes = [
            touch
            for touch in (*self.latest(others), check)
            if touch.number > failure.number and touch.passed and touch.error_mm <= limit_mm
        ]
        if failure.landmark.bone in bones:
            passes = [touch for touch in passes if touch.landmark.bone == failure.landmark.bone]
        return len(passes) >= _STAND_INS


def drift_doubt(check: LandmarkCheck, result: Registration) -> str:
    """Why a check that passed no longer vouches for its bone's registration, if that has moved away from it."""
    shown_mm = transform_points(np.array(result.ct_to_reference), np.array(check.landmark.position_mm))
    error_mm = math.dist(shown_mm, check.tip_mm)
    if not check.passed or error_mm <= check.tolerance_mm + _SLACK_MM:
        return ""
    name = check.landmark.name
    return f"The registration has moved: it puts {name} {error_mm:.1f} mm from where it was touched. Check it again."


def _limit_mm(failure: LandmarkCheck) -> float:
    """The largest error that can answer a failure. Widening the tolerance afterwards does not raise it."""
    return max(failure.tolerance_mm, TOLERANCE_MM)


def _is_same(one: Landmark, other: Landmark) -> bool:
    return math.dist(one.position_mm, other.position_mm) <= _SAME_PLACE_MM
