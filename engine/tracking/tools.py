"""What the tracker last said of each tool, and where a stylus's tip is."""

from collections.abc import Mapping
from typing import NamedTuple

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import MAX_TRANSFORMS, Config
from sonostream.engine.tracking.pairing import ENDED
from sonostream.engine.tracking.readings import HIDDEN_AS_IDENTITY, Readings, flattened
from sonostream.engine.tracking.routes import Edges, is_conventional
from sonostream.engine.tracking.transforms import TransformGraph

_SILENT_S = 1.0
_STYLUS_TIP = "StylusTip"


class _Heard(NamedTuple):
    matrix: Matrix
    status: str
    at: float


class Tools:
    """The latest of every transform in a feed, for display. `now` is the time of arrival, on any steady clock."""

    def __init__(self, config: Config) -> None:
        self._graph = TransformGraph(config)
        self._latest: dict[str, _Heard] = {}
        self._readings: dict[str, Readings] = {}

    def add(self, transforms: Mapping[str, Matrix], statuses: Mapping[str, str], now: float) -> None:
        for name, matrix in transforms.items():
            status = statuses.get(name, "OK")
            if status == ENDED:
                if name in self.states(now):
                    del self._latest[name], self._readings[name]
                continue
            if name not in self._readings:
                if len(self._readings) >= MAX_TRANSFORMS:
                    continue
                self._readings[name] = Readings()
            status = self._readings[name].note(flattened(matrix), status, now)
            self._latest[name] = _Heard(matrix, "MISSING" if status == HIDDEN_AS_IDENTITY else status, now)

    def states(self, now: float) -> dict[str, str]:
        """Each tracked transform's status, or `SILENT` if it has stopped coming."""
        edges = self._edges()
        fixed = {name for name in self._latest if is_conventional(name, edges.image_frame)}
        for source in (edges.image_frame, _STYLUS_TIP):
            if route := self._graph.route(edges, source):
                fixed.update(link.name for link in route.links if not link.tracked)
        tracked = {name: heard for name, heard in self._latest.items() if name not in fixed}
        return {name: heard.status if now - heard.at < _SILENT_S else "SILENT" for name, heard in tracked.items()}

    def _edges(self) -> Edges:
        moving = frozenset(name for name, readings in self._readings.items() if readings.moving)
        return self._graph.edges(self._latest, moving)
