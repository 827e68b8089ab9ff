"""What the tracker last said of each tool, and where a stylus's tip is."""

from collections.abc import Mapping

import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import MAX_TRANSFORMS, Config
from sonostream.engine.tracking.transforms import chains_from, is_calibration

_SILENT_S = 1.0


class Tools:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._latest: dict[str, tuple[Matrix, str, float]] = {}

    def add(self, transforms: Mapping[str, Matrix], statuses: Mapping[str, str], now: float) -> None:
        for name, matrix in transforms.items():
            if name in self._latest or len(self._latest) < MAX_TRANSFORMS:
                self._latest[name] = matrix, statuses.get(name, "OK"), now

    def states(self, now: float) -> dict[str, str]:
        """Each tracked transform's status, or `SILENT` if it has stopped coming."""
        return {
            name: status if now - heard_at < _SILENT_S else "SILENT"
            for name, (_, status, heard_at) in self._latest.items()
            if self._config.reference_frame in name
            or not (is_calibration(name, self._config) or name == "StylusTipToStylus")
        }

    def stylus_tip(self, now: float) -> list[float] | None:
        """In the reference frame, while every link to it is tracked. Without a tip's calibration there is none."""
        matrices = {name: np.array(rows) for name, rows in self._config.transforms.items()} | {
            n: t[0] for n, t in self._latest.items()
        }
        chain, states = chains_from("StylusTip", tuple(matrices)).get(self._config.reference_frame), self.states(now)
        if not chain or any(
            states.get(name, "OK") != "OK" or not np.isfinite(matrices[name]).all() for name, _ in chain
        ):
            return None
        tip = np.array([0.0, 0, 0, 1])
        for name, inverted in chain:
            tip = (np.linalg.pinv(matrices[name]) if inverted else matrices[name]) @ tip
        return list(tip[:3].tolist())
