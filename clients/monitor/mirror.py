"""A client's copy of where the bone is, kept current by pulling only the bricks that changed."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.volume.dense import BRICK
from sonostream.stream.control import Control
from sonostream.stream.protocol import GetBricks

THRESHOLD = 0.5


class SurfaceMirror:
    """points_mm: (n, 3), the voxels likelier to be bone than not. A pull replaces the array, never edits it."""

    def __init__(self) -> None:
        self.points_mm: Array = np.empty((0, 3), np.float32)
        self.spacing_mm = 1.0
        self._epoch, self._version = "", 0
        self._voxels: dict[tuple[int, ...], Array] = {}

    def pull(self, control: Control, probe: str | None) -> None:
        header, empty, filled = control.bricks(GetBricks("bone", self._epoch, self._version, 0, THRESHOLD, probe=probe))
        if (header.epoch, header.version) == (self._epoch, self._version):
            return
        if header.epoch != self._epoch:
            self._voxels.clear()
        for batch in empty:
            for position in batch.positions.tolist():
                self._voxels.pop(tuple(position), None)
        for batch in filled:
            for position, values in zip(batch.positions, batch.values, strict=True):
                inside = np.argwhere(values >= THRESHOLD)[:, ::-1]
                self._voxels[tuple(position.tolist())] = (position * BRICK + inside).astype(np.float32)
        self._epoch, self._version, self.spacing_mm = header.epoch, header.version, header.spacing_mm
        self.points_mm = np.concatenate([self.points_mm[:0], *self._voxels.values()]) * np.float32(header.spacing_mm)
