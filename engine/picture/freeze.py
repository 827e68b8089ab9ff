"""Notices an image that has stopped changing."""

import math

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError

Point = tuple[float, ...]


class FreezeGate:
    """Refuses a run of identical images while the probe moves. A single repeat is normal.

    stuck: how many changing images in a row have come at exactly one position, which no real tracker reports.
    """

    def __init__(self) -> None:
        self._sample = b""
        self._first_mm: Point = ()
        self._repeats = self.stuck = 0

    def check(self, grey: Array, centre_mm: Point) -> None:
        sample = grey[:: len(grey) // 64 + 1].copy().tobytes()
        if sample != self._sample:
            self.stuck = self.stuck + 1 if centre_mm == self._first_mm else 0
            self._sample, self._first_mm, self._repeats = sample, centre_mm, 0
            return
        self._repeats += 1
        if self._repeats > 1 and math.dist(centre_mm, self._first_mm) > 1.0:
            raise UnusableFrameError("frozen_image", "The image is frozen while the probe moves.")
