"""What a case must know of the one before it, so that the last patient's image stays out.

A scanner that is left frozen goes on sending that image. The images are held only in memory, and are never saved
with the new case.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.events import Drop, Scan
from sonostream.engine.picture.pixels import MIN_SIDE_PX
from sonostream.engine.picture.sameness import is_same_picture
from sonostream.stream.status import Origin
from sonostream.stream.storage.state import Recalibration

FROZEN_FROM_BEFORE = Drop("earlier_case", "The scanner still shows the last case's image. Unfreeze it.")
EVERY_PROBE = "/"
"""Stands for every live probe among those that are paused. No probe can have this name."""
_THUMBNAIL_SIDE_PX = 256
_CHANGES_THAT_SHOW_LIFE = 2  # One could be a menu.


def thumbnail(pixels: Array) -> Array:
    """A view of every few pixels, in which text cannot be read. A thumbnail is its own thumbnail."""
    step = -(-max(pixels.shape[:2]) // _THUMBNAIL_SIDE_PX)
    step = max(min(step, min(pixels.shape[:2]) // MIN_SIDE_PX), 1)
    return pixels[::step, ::step]


class Handover:
    """What live probes bring with them into a case.

    images: thumbnails of the last that they showed.
    paused: those that were paused, and have not joined this case yet.
    recent: thumbnails of the images before those, which a frozen scanner can be wound back to.
    recalibrations: the calibrations that an operator gave them or replays, by probe.
    """

    def __init__(
        self,
        images: Iterable[Array] = (),
        paused: Iterable[str] = (),
        recent: Iterable[Array] = (),
        recalibrations: Mapping[str, Recalibration] | None = None,
    ) -> None:
        self.recalibrations = dict(recalibrations or {})
        self.images = list(images)
        self.paused = set(paused)
        self.recent = list(recent)
        self._changes: dict[str, int] = {}
        self._found_frozen: set[str] = set()

    def is_paused(self, probe: str, origin: Origin) -> bool:
        """Whether a probe that joins the case starts paused."""
        return probe in self.paused or (origin == "live" and EVERY_PROBE in self.paused)

    def is_from_before(self, probe: str, pixels: Array, previous: Array | None) -> bool:
        """Whether a live probe's image is the last case's. previous: the last image that it was allowed in this one."""
        changes = self._changes.get(probe, 0)
        if not self.images or changes >= _CHANGES_THAT_SHOW_LIFE:
            return False
        small = thumbnail(pixels)
        earlier = self.images + self.recent[::-1] if probe in self._found_frozen else self.images
        if any(is_same_picture(small, image) for image in earlier):
            self._found_frozen.add(probe)
            self._changes[probe] = 0
            return True
        if previous is None or not is_same_picture(small, thumbnail(previous)):
            self._changes[probe] = changes + 1
        return False


def scan_image(scan: Scan) -> Array:
    """A 3-D scan's middle slice as an 8-bit frame, which stands for the scan."""
    middle = np.nan_to_num(scan.volume.voxels[len(scan.volume.voxels) // 2].astype(np.float32))
    grey = (middle - middle.min()) * (255 / max(float(np.ptp(middle)), 1e-9))
    return np.pad(grey.astype(np.uint8), (0, MIN_SIDE_PX))
