"""A client's copy of the bone channel, kept current by pulling only the bricks that changed."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.volume.boxes import SparseChannel
from sonostream.engine.volume.dense import BRICK, Bricks
from sonostream.stream.control import Control
from sonostream.stream.protocol import GetBricks

Position = tuple[int, ...]


class BrickMirror:
    """The bone of one probe's volume. It starts afresh when the volume does, as in a new case.

    values: by position, each brick that holds a probability of at least `floor`.
    """

    def __init__(self, floor: float) -> None:
        self.values: dict[Position, Array] = {}
        self.epoch = ""
        self.version = 0
        self.spacing_mm = 1.0
        self.probe: str | None = None
        self._floor = floor

    def pull(self, control: Control, probe: str | None, case: str | None = None) -> list[Position] | None:
        """Catches up. Returns the bricks that have new values, or None if the volume is as it was.

        case: fail rather than pull from any other case.
        """
        request = GetBricks("bone", epoch=self.epoch, since=self.version, floor=self._floor, probe=probe, case=case)
        header, empty, filled = control.bricks(request)
        self.probe = header.probe
        if header.epoch == self.epoch and header.version == self.version:
            return None
        if header.epoch != self.epoch:
            self.values.clear()
        for batch in empty:
            for position in batch.positions.tolist():
                self.values.pop(tuple(position), None)
        fresh = {}
        for batch in filled:
            for position, values in zip(batch.positions.tolist(), batch.values, strict=True):
                fresh[tuple(position)] = values.copy()  # So that one brick does not keep its whole message alive.
        self.values |= fresh
        self.epoch = header.epoch
        self.version = header.version
        self.spacing_mm = header.spacing_mm
        return list(fresh)

    def bricks(self, wanted: list[Position] | None = None) -> Bricks:
        """These bricks, or all."""
        if wanted is None:
            wanted = list(self.values)
        values = np.array([self.values[position] for position in wanted], np.float32)
        return Bricks(np.array(wanted, np.int32).reshape(-1, 3), values.reshape(-1, BRICK, BRICK, BRICK))

    def channel(self) -> SparseChannel:
        """Everything that it holds."""
        return SparseChannel(self.bricks(), self.spacing_mm)
