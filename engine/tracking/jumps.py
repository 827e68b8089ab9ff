"""Tells a tracker's stray pose from a real move of the probe. It uses no timestamps.

A frame's fate is decided at once. An image that leaps shows that the probe moved, but not where to. So a leap is
believed straight away only if the image leapt with it and it keeps to the sweep's course, as after a break in the
recording. Otherwise its frame is skipped, and if the next frames stay with it, or go on the same way, the move was
real and they are used.
"""

import copy
import math
from typing import NamedTuple

import msgspec

from sonostream.engine.arrays import Matrix
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.tracking.course import Footprint, off_course_mm, turn_deg
from sonostream.engine.tracking.thumbnails import changed_share

_LEAST_LEAP_MM = 8.0
_LEAP_RATIO = 4.0  # A leap is this many times the usual step.
_SWERVE_RATIO = 1.5  # So is a step that leaves the course by this many times the usual one.
_ON_COURSE_SHARE = 0.33  # A leap keeps to the course if it leaves it by no more than this share of its length.
_ON_COURSE_DEG = 15.0
_LONGEST_BREAK_MM = 40.0  # No longer leap is taken on the word of the image.
_WAYPOINT_MM = 3.0
_ALWAYS_A_LEAP_MM = 100.0
_FAR_LEAP_MM = 500.0
_FAR_CONFIRMATIONS = 5
_MOST_SUSPECTS = 4  # A longer run of leaps is how this probe moves.
_RECENT_STEPS = 5
_ENOUGH_STEPS = 3
_NEW_VIEW_SHARE = 0.25
_IMAGE_LEAP_SHARE = 0.33
_IMAGE_LEAP_RATIO = 3.0
_RETURN_MM = 40.0
_TRAIL_CELL_MM = 10.0
_MOST_TRAIL_CELLS = 1024


class Sighting(NamedTuple):
    """Where a frame lay, and its `thumbnail`."""

    footprint: Footprint
    image: bytes


class JumpState(msgspec.Struct):
    """What the gate remembers.

    last, before_last: the latest frames that were accepted. missed: how many have since passed the gate by.
    suspect: the latest that was refused. suspects, agreeing: how many in a row were refused, and how many agreed.
    trail: the cubes of a coarse lattice in which frames have been accepted.
    waypoint, behind: the latest two of a line of accepted frames, far enough apart to give a heading despite jitter.
    """

    last: Sighting | None = None
    before_last: Sighting | None = None
    missed: int = 0
    steps_mm: tuple[float, ...] = ()
    suspect: Footprint = ()
    suspects: int = 0
    agreeing: int = 0
    trail: tuple[tuple[int, ...], ...] = ()
    waypoint: Footprint = ()
    behind: Footprint = ()


class JumpGate:
    """Refuses a pose that leaps from the last, until later frames confirm that the probe really moved."""

    def __init__(self, state: JumpState) -> None:
        self._now = copy.copy(state)
        self._trail = set(self._now.trail)

    def state(self) -> JumpState:
        return copy.copy(self._now)

    def miss(self) -> None:
        """Note a frame that never came before the gate. The probe has had more time to move."""
        self._now.missed += 1

    def check(self, seen: Sighting) -> float:
        """Raise UnusableFrameError for a stray pose. Otherwise return the leap that this frame confirms, or 0."""
        last = self._now.last
        leap_mm = 0.0
        if last is not None:
            distance_mm = _distance_mm(seen.footprint, last.footprint)
            if self._is_leap(seen, last, distance_mm):
                self._require_confirmation(seen.footprint, last.footprint, distance_mm)
                leap_mm = distance_mm
            else:
                self._note_step(seen.footprint, distance_mm)
        self._accept(seen)
        return leap_mm

    def _is_leap(self, seen: Sighting, last: Sighting, distance_mm: float) -> bool:
        now = self._now
        if distance_mm <= _LEAST_LEAP_MM:
            return False
        unseen_frames = now.missed + now.suspects
        swerve_mm = off_course_mm(seen.footprint, last.footprint, now.behind)
        in_reach = distance_mm <= self._reach_mm(unseen_frames)
        if in_reach and swerve_mm <= self._reach_mm(unseen_frames, _SWERVE_RATIO):
            return False
        change = changed_share(seen.image, last.image)
        if change < _NEW_VIEW_SHARE:
            return True
        if distance_mm > _RETURN_MM and _cell(seen.footprint) in self._trail:
            return False  # A replay has looped, or another pass has begun.
        if distance_mm > _ALWAYS_A_LEAP_MM or now.suspects:
            return True
        if now.before_last is None:
            return False
        if in_reach or distance_mm > _LONGEST_BREAK_MM:
            return True
        if swerve_mm > _ON_COURSE_SHARE * distance_mm or turn_deg(seen.footprint, last.footprint) > _ON_COURSE_DEG:
            return True
        usual_change = changed_share(last.image, now.before_last.image)
        if usual_change >= _NEW_VIEW_SHARE:
            # Every image is a new view, so only the pace can tell, once it is known.
            return len(now.steps_mm) >= _ENOUGH_STEPS
        return now.missed > 0 or change < max(_IMAGE_LEAP_SHARE, _IMAGE_LEAP_RATIO * usual_change)

    def _reach_mm(self, unseen_frames: int, ratio: float = _LEAP_RATIO) -> float:
        """How far the probe may go at its usual pace without it being a leap."""
        steps_mm = sorted(self._now.steps_mm)
        usual_mm = steps_mm[(len(steps_mm) - 1) // 2] if steps_mm else 0.0
        reach_mm = max(_LEAST_LEAP_MM, ratio * usual_mm) + unseen_frames * usual_mm
        return min(reach_mm, _ALWAYS_A_LEAP_MM)

    def _require_confirmation(self, footprint: Footprint, last: Footprint, distance_mm: float) -> None:
        now = self._now
        step_mm = _distance_mm(footprint, now.suspect) if now.suspect else math.inf
        now.agreeing = now.agreeing + 1 if now.suspect and self._follows_suspect(footprint, last) else 0
        if distance_mm > _FAR_LEAP_MM:
            confirmed = now.agreeing >= _FAR_CONFIRMATIONS
        else:
            confirmed = now.agreeing > 0 or (now.suspects >= _MOST_SUSPECTS and step_mm <= _ALWAYS_A_LEAP_MM)
        if not confirmed:
            now.suspect = footprint
            now.suspects += 1
            raise UnusableFrameError("pose_jump", f"The pose jumped by {distance_mm:.0f} mm.")
        if step_mm > _LEAST_LEAP_MM:
            now.steps_mm = (step_mm,) * _ENOUGH_STEPS  # The probe has picked up speed.

    def _follows_suspect(self, footprint: Footprint, last: Footprint) -> bool:
        """Whether this frame stays with the one that leapt, or goes as far again in the same direction."""
        suspect = self._now.suspect
        step_mm = _distance_mm(footprint, suspect)
        leap_mm = _distance_mm(suspect, last)
        if leap_mm > _ALWAYS_A_LEAP_MM:
            return step_mm <= _ALWAYS_A_LEAP_MM
        if step_mm <= self._reach_mm(0, _SWERVE_RATIO):
            return True
        onward = tuple(
            tuple(2 * end - start for start, end in zip(before, after, strict=True))
            for before, after in zip(last, suspect, strict=True)
        )
        return _distance_mm(footprint, onward) <= 0.4 * leap_mm

    def _note_step(self, footprint: Footprint, distance_mm: float) -> None:
        """Keep the probe's pace up to date."""
        now = self._now
        step_mm = distance_mm / (1 + now.missed + now.suspects)
        if step_mm > _LEAST_LEAP_MM:
            back_mm = _distance_mm(footprint, now.before_last.footprint) if now.before_last else math.inf
            if back_mm < _LEAST_LEAP_MM and len(now.steps_mm) <= _ENOUGH_STEPS:
                now.steps_mm = (back_mm / 2,) * _ENOUGH_STEPS  # What looked like a sparse sweep was an early spike.
                return
            if len(now.steps_mm) < _ENOUGH_STEPS:
                now.steps_mm = (step_mm,) * _ENOUGH_STEPS  # The sweep is a sparse one.
                return
        if step_mm > 0:  # A slow tracker repeats each pose, which says nothing of the pace.
            now.steps_mm = (*now.steps_mm[1 - _RECENT_STEPS :], step_mm)

    def _accept(self, seen: Sighting) -> None:
        now = self._now
        now.before_last = now.last
        now.last = seen
        now.missed = 0
        now.suspect = ()
        now.suspects = 0
        now.agreeing = 0
        if not now.waypoint or _distance_mm(seen.footprint, now.waypoint) > _WAYPOINT_MM:
            now.behind = now.waypoint
            now.waypoint = seen.footprint
        cell = _cell(seen.footprint)
        if cell not in self._trail:
            if len(now.trail) == _MOST_TRAIL_CELLS:
                self._trail.remove(now.trail[0])
                now.trail = now.trail[1:]
            self._trail.add(cell)
            now.trail += (cell,)


def footprint_of(image_to_reference: Matrix, shape: tuple[int, ...]) -> Footprint:
    """The image's centre, and the points halfway from it to the two deep corners."""
    rows, columns = shape
    (ax, bx, _, x), (ay, by, _, y), (az, bz, _, z) = image_to_reference[:3].tolist()
    pixels = ((columns / 2, rows / 2), (columns / 4, rows * 0.75), (columns * 0.75, rows * 0.75))
    return tuple([(ax * u + bx * v + x, ay * u + by * v + y, az * u + bz * v + z) for u, v in pixels])


def _distance_mm(first: Footprint, second: Footprint) -> float:
    return max(map(math.dist, first, second))


def _cell(footprint: Footprint) -> tuple[int, ...]:
    x, y, z = footprint[0]
    return math.floor(x / _TRAIL_CELL_MM), math.floor(y / _TRAIL_CELL_MM), math.floor(z / _TRAIL_CELL_MM)
