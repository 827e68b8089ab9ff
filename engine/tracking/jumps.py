"""Tells a tracker's stray pose from a real move of the probe. It uses no timestamps.

A frame's fate is decided at once, so the first frame after any leap is skipped. If the next frames stay with it,
or go on the same way, the move was real and they are used.
"""

import copy
import math

import msgspec

from sonostream.engine.arrays import Matrix
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.tracking.thumbnails import changed_share

Point = tuple[float, ...]
Outline = tuple[Point, ...]
"""Three points of an image in the reference frame, in millimetres. A turn moves them as a shift does."""

_LEAST_LEAP_MM = 8.0
_LEAP_RATIO = 4.0  # A leap is this many times the usual step.
_ALWAYS_A_LEAP_MM = 100.0
_FAR_LEAP_MM = 500.0
_FAR_CONFIRMATIONS = 5
_MOST_SUSPECTS = 4  # A longer run of leaps is how this probe moves.
_RECENT_STEPS = 5
_ENOUGH_STEPS = 3
_NEW_VIEW_SHARE = 0.3
_RETURN_MM = 40.0
_TRAIL_CELL_MM = 10.0
_MOST_TRAIL_CELLS = 1024


class JumpState(msgspec.Struct):
    """last: the last frame that was accepted, with its `image`. missed: how many frames have passed since.

    suspect: the last frame that was refused. suspects, agreeing: how many in a row were refused, and agreed.
    """

    last: Outline = ()
    image: bytes = b""
    missed: int = 0
    steps_mm: tuple[float, ...] = ()
    suspect: Outline = ()
    suspects: int = 0
    agreeing: int = 0
    trail: tuple[tuple[int, ...], ...] = ()


class JumpGate:
    """Refuses a pose that leaps from the last, until later frames confirm that the probe really moved."""

    def __init__(self, state: JumpState | None = None) -> None:
        self._now = copy.copy(state) if state else JumpState()
        self._trail = set(self._now.trail)

    def state(self) -> JumpState:
        return copy.copy(self._now)

    def miss(self) -> None:
        """Note a frame that never came before the gate. The probe has had more time to move."""
        self._now.missed += 1

    def check(self, outline: Outline, image: bytes) -> float:
        """Raise UnusableFrameError for a stray pose. Otherwise return the leap that this frame confirms, or 0.

        image: the frame's `thumbnail`.
        """
        now = self._now
        if not now.last:
            self._accept(outline, image)
            return 0.0
        distance_mm = _distance_mm(outline, now.last)
        if not self._is_leap(outline, image, distance_mm):
            self._note_step(distance_mm / (1 + now.missed + now.suspects))
            self._accept(outline, image)
            return 0.0

        now.agreeing = now.agreeing + 1 if self._follows_suspect(outline) else 0
        confirmed = now.agreeing >= (_FAR_CONFIRMATIONS if distance_mm > _FAR_LEAP_MM else 1)
        erratic = now.suspects >= _MOST_SUSPECTS and _distance_mm(outline, now.suspect) <= _ALWAYS_A_LEAP_MM
        if not confirmed and not (erratic and distance_mm <= _FAR_LEAP_MM):
            now.suspect = outline
            now.suspects += 1
            raise UnusableFrameError("pose_jump", f"The pose jumped by {distance_mm:.0f} mm.")
        step_mm = _distance_mm(outline, now.suspect)
        if step_mm > _LEAST_LEAP_MM:
            now.steps_mm = (step_mm,) * _RECENT_STEPS  # The probe has picked up speed.
        self._accept(outline, image)
        return distance_mm

    def _is_leap(self, outline: Outline, image: bytes, distance_mm: float) -> bool:
        now = self._now
        if distance_mm <= _LEAST_LEAP_MM:
            return False
        if len(now.steps_mm) >= _ENOUGH_STEPS and distance_mm <= self._reach_mm(now.missed + now.suspects):
            return False
        if changed_share(image, now.image) < _NEW_VIEW_SHARE:
            # Until the pace is known, only the image can tell a sparse sweep from a spike.
            return distance_mm > self._reach_mm(now.missed + now.suspects)
        if distance_mm > _RETURN_MM and _cell(outline) in self._trail:
            return False  # A replay has looped, or another pass has begun.
        return len(now.steps_mm) >= _ENOUGH_STEPS or distance_mm > _ALWAYS_A_LEAP_MM

    def _reach_mm(self, unseen_frames: int) -> float:
        """How far the probe may go at its usual pace without it being a leap."""
        steps_mm = sorted(self._now.steps_mm)
        usual_mm = steps_mm[len(steps_mm) // 2] if steps_mm else 0.0
        reach_mm = max(_LEAST_LEAP_MM, _LEAP_RATIO * usual_mm) + unseen_frames * usual_mm
        return min(reach_mm, _ALWAYS_A_LEAP_MM)

    def _follows_suspect(self, outline: Outline) -> bool:
        """Whether this frame stays with the one that leapt, or goes as far again in the same direction."""
        now = self._now
        if not now.suspect:
            return False
        step_mm = _distance_mm(outline, now.suspect)
        leap_mm = _distance_mm(now.suspect, now.last)
        if leap_mm > _ALWAYS_A_LEAP_MM:
            return step_mm <= _ALWAYS_A_LEAP_MM
        if step_mm <= self._reach_mm(0):
            return True
        onward = tuple(
            tuple(2 * to - start for start, to in zip(before, after, strict=True))
            for before, after in zip(now.last, now.suspect, strict=True)
        )
        return _distance_mm(outline, onward) <= 0.4 * leap_mm

    def _note_step(self, step_mm: float) -> None:
        now = self._now
        if len(now.steps_mm) < _ENOUGH_STEPS and step_mm > _LEAST_LEAP_MM:
            now.steps_mm = (step_mm,) * _ENOUGH_STEPS  # The sweep is a sparse one.
        elif step_mm > 0:  # A slow tracker repeats each pose, which says nothing of the pace.
            now.steps_mm = (*now.steps_mm[1 - _RECENT_STEPS :], step_mm)

    def _accept(self, outline: Outline, image: bytes) -> None:
        now = self._now
        now.last = outline
        now.image = image
        now.missed = 0
        now.suspect = ()
        now.suspects = 0
        now.agreeing = 0
        cell = _cell(outline)
        if cell not in self._trail:
            if len(now.trail) == _MOST_TRAIL_CELLS:
                self._trail.remove(now.trail[0])
                now.trail = now.trail[1:]
            self._trail.add(cell)
            now.trail += (cell,)


def outline_of(image_to_reference: Matrix, shape: tuple[int, ...]) -> Outline:
    """The image's centre, and the points halfway from it to the two deep corners."""
    rows, columns = shape
    (ax, bx, _, x), (ay, by, _, y), (az, bz, _, z) = image_to_reference[:3].tolist()
    pixels = ((columns / 2, rows / 2), (columns / 4, rows * 0.75), (columns * 0.75, rows * 0.75))
    return tuple((ax * u + bx * v + x, ay * u + by * v + y, az * u + bz * v + z) for u, v in pixels)


def _distance_mm(first: Outline, second: Outline) -> float:
    return max(map(math.dist, first, second))


def _cell(outline: Outline) -> tuple[int, ...]:
    x, y, z = outline[0]
    return math.floor(x / _TRAIL_CELL_MM), math.floor(y / _TRAIL_CELL_MM), math.floor(z / _TRAIL_CELL_MM)
