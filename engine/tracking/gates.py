"""Checks on a frame that need the frames before it. They use no timestamps."""

import math

from sonostream.engine.errors import UnusableFrameError

Point = tuple[float, ...]

JUMP_MM = 100.0
_FAR_JUMP_MM = 500.0
_TRAIL_CELL_MM = 10.0


class JumpGate:
    """Refuses a pose far from the last one, until later frames confirm that the probe really moved."""

    def __init__(self) -> None:
        self._last: Point | None = None
        self._suspect: Point | None = None
        self._agreeing = 0
        self._trail: set[tuple[int, ...]] = set()

    def check(self, centre_mm: Point) -> bool:
        """Returns whether this frame confirms a move to a new place."""
        cell = tuple(math.floor(x / _TRAIL_CELL_MM) for x in centre_mm)
        distance_mm = math.dist(centre_mm, self._last or centre_mm)
        moved = distance_mm > JUMP_MM and cell not in self._trail
        if moved:
            agrees = self._suspect is not None and math.dist(centre_mm, self._suspect) <= JUMP_MM
            self._suspect, self._agreeing = centre_mm, self._agreeing + 1 if agrees else 0
            if self._agreeing < (5 if distance_mm > _FAR_JUMP_MM else 1):
                raise UnusableFrameError("pose_jump", f"The pose jumped by {distance_mm:.0f} mm.")
        self._last, self._suspect = centre_mm, None
        self._trail.add(cell)
        return moved


def check_scale(shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> None:
    width_mm, depth_mm = shape[1] * pixel_mm[0], shape[0] * pixel_mm[1]
    if all(math.isclose(size, 1, abs_tol=0.02) for size in pixel_mm):
        cause = "The calibration seems to hold no pixel scale."
    elif min(width_mm, depth_mm) < 2:
        cause = "The calibration or pixel size may be in metres; it must be in millimetres."
    elif max(width_mm, depth_mm) > 800:
        cause = "The calibration or pixel size must give millimetres per pixel."
    else:
        return
    raise UnusableFrameError("implausible_scale", f"The image would be {width_mm:.3g} x {depth_mm:.3g} mm. {cause}")
