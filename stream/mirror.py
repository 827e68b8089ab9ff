"""A client's copy of the bone channel, kept current by pulling only the bricks that changed."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.volume.dense import BRICK, Bricks
from sonostream.stream.control import Control
from sonostream.stream.protocol import GetBricks

Position = tuple[int, ...]


class BrickMirror:
    """values: by position, each brick that holds a probability of at least `floor`."""

    def __init__(self, floor: float) -> None:
        self.values: dict[Position, Array] = {}
        self.epoch, self.version, self.spacing_mm = "", 0, 1.0
        self.probe: str | None = None
        self._floor = floor

    def pull(self, control: Control, probe: str | None) -> list[Position] | None:
        """Returns the bricks that have new values, or None if the volume is as it was."""
        header, empty, filled = control.bricks(GetBricks("bone", self.epoch, self.version, 0, self._floor, probe=probe))
        self.probe = header.probe
        if (header.epoch, header.version) == (self.epoch, self.version):
            return None
        if header.epoch != self.epoch:
            self.values.clear()
        for batch in empty:
            for position in batch.positions.tolist():
                self.values.pop(tuple(position), None)
        # Copies, so that one brick does not keep its whole message alive.
        fresh = {tuple(p): v.copy() for b in filled for p, v in zip(b.positions.tolist(), b.values, strict=True)}
        self.values |= fresh
        self.epoch, self.version, self.spacing_mm = header.epoch, header.version, header.spacing_mm
        return list(fresh)

    def bricks(self, wanted: list[Position] | None = None) -> Bricks:
        wanted = list(self.values) if wanted is None else wanted
        values = np.array([self.values[position] for position in wanted], np.float32)
        return Bricks(np.array(wanted, np.int32).reshape(-1, 3), values.reshape(-1, BRICK, BRICK, BRICK))
