"""Notices an image that has stopped changing."""

import math

import msgspec

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError

Point = tuple[float, ...]


class FreezeState(msgspec.Struct, frozen=True):
    sample: bytes = b""
    first_mm: Point = ()
    repeats: int = 0
    stuck: int = 0


class FreezeGate:
    """Refuses a run of identical images while the probe moves. A single repeat is normal."""

    def __init__(self) -> None:
        self.state = FreezeState()

    @property
    def stuck(self) -> int:
        """How many changing images in a row have come at exactly one position."""
        return self.state.stuck

    def check(self, grey: Array, centre_mm: Point) -> None:
        sample = grey[:: len(grey) // 64 + 1].tobytes()
        if sample != self.state.sample:
            stuck = self.stuck + 1 if centre_mm == self.state.first_mm else 0
            self.state = FreezeState(sample, centre_mm, 0, stuck)
            return
        self.state = msgspec.structs.replace(self.state, repeats=self.state.repeats + 1)
        if self.state.repeats > 1 and math.dist(centre_mm, self.state.first_mm) > 1.0:
            raise UnusableFrameError("frozen_image", "The image is frozen while the probe moves.")
