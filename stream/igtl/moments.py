"""Notices the transforms that PlusServer withholds.

PlusServer sends an image and then its transforms, all under one timestamp, and by default leaves out any that is
invalid. So a transform that has come with every image, and then does not, belongs to a hidden marker.
"""

from collections import Counter

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import MAX_TRANSFORMS
from sonostream.engine.events import Pose
from sonostream.engine.tracking.readings import HIDDEN_AS_IDENTITY, Readings, flattened

_REGULAR = 2  # A transform that came with only one image may be a calibration.


class Moments:
    """Groups one connection's messages by their timestamps.

    time_s, has_image, arrived: the current moment, and the statuses of the transforms that have come in it.
    latest: the last matrix of every streamed transform. independent: those that also come between the images.
    """

    def __init__(self) -> None:
        self.time_s: float | None = None
        self.has_image = False
        self.arrived: dict[str, str] = {}
        self.latest: dict[str, Matrix] = {}
        self.independent: set[str] = set()
        self._with_images: Counter[str] = Counter()
        self._readings: dict[str, Readings] = {}

    def begin(self, time_s: float) -> None:
        """End the current moment and begin another."""
        if self.has_image:
            self._with_images.update(self.arrived.keys())
        else:
            self.independent.update(self.arrived)
        self.time_s = time_s
        self.has_image = False
        self.arrived = {}

    def add(self, pose: Pose) -> None:
        for name, matrix in pose.transforms.items():
            if name not in self.latest and len(self.latest) >= MAX_TRANSFORMS:
                continue
            self.latest[name] = matrix
            readings = self._readings.setdefault(name, Readings())
            status = readings.note(flattened(matrix), pose.statuses[name], pose.time_s)
            self.arrived[name] = "MISSING" if status == HIDDEN_AS_IDENTITY else status

    def companions(self) -> list[str]:
        """The transforms that come with the images, and only with them."""
        regular = (name for name, count in self._with_images.items() if count >= _REGULAR)
        return [name for name in regular if name not in self.independent]

    def absent(self) -> list[str]:
        """The companions that have not come in this moment."""
        return [name for name in self.companions() if name not in self.arrived]
