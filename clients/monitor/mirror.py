"""Where the bone is in a server's volume, as points to draw."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.volume.dense import BRICK
from sonostream.stream.control import Control
from sonostream.stream.mirror import BrickMirror, Position

_THRESHOLD = 0.5


class SurfaceMirror:
    """points_mm: (n, 3), the voxels likelier to be bone than not. A pull replaces the array, never edits it."""

    def __init__(self) -> None:
        self.points_mm: Array = np.empty((0, 3), np.float32)
        self.spacing_mm = 1.0
        self._bricks = BrickMirror(_THRESHOLD)
        self._voxels: dict[Position, Array] = {}

    def pull(self, control: Control, probe: str | None) -> None:
        if (fresh := self._bricks.pull(control, probe)) is None:
            return
        for position in fresh:
            inside = np.argwhere(self._bricks.values[position] >= _THRESHOLD)[:, ::-1]
            self._voxels[position] = (np.multiply(position, BRICK) + inside).astype(np.float32)
        self._voxels = {position: self._voxels[position] for position in self._bricks.values}
        self.spacing_mm = self._bricks.spacing_mm
        self.points_mm = np.concatenate([self.points_mm[:0], *self._voxels.values()]) * np.float32(self.spacing_mm)
