"""The process that answers fetal queries, one at a time."""

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import keys_for
from sonostream.engine.fetal.detect import detect, measure_at
from sonostream.engine.fetal.findings import Detection, Findings, HeadPose
from sonostream.engine.fetal.model import FetalModel, load_fetal_model
from sonostream.engine.volume.dense import Volume
from sonostream.stream.control import Control
from sonostream.stream.parts import array_bytes
from sonostream.stream.protocol import ChosenPlane
from sonostream.stream.services.messages import FetalQuery, FetalReport
from sonostream.stream.services.processes import Post, run_worker

_ORTHONORMAL = 1e-2
_FARTHEST_MM = 1e6


class FetalQueries:
    """Answers one case's queries. It remembers the last head that it found, for those that follow it."""

    def __init__(self, model: FetalModel) -> None:
        self._model = model
        self._last: Findings | None = None
        self._heads: dict[int, HeadPose | None] = {}

    def answer(self, query: FetalQuery, volume: Volume) -> Detection:
        """Search a volume or, if the query chooses a plane, measure there."""
        if query.plane:
            return self._on_plane(query, query.plane, volume)
        detection = detect(volume, query.keys, query.weeks, self._model, start=self._last if query.follow else None)
        self._heads[query.volume] = detection.result.head_pose
        if detection.result.head_pose:
            self._last = detection.result
        return detection

    def _on_plane(self, query: FetalQuery, plane: ChosenPlane, volume: Volume) -> Detection:
        keys = keys_for(query.keys, self._model.anatomies)
        if len(keys) != 1:
            raise SonostreamError("A query on a chosen plane takes one keyword.")
        centre_mm = np.array(plane.center_mm)
        axes = np.reshape(plane.axes, (3, 3))
        if not (np.abs(centre_mm).max() < _FARTHEST_MM and np.abs(axes).max() <= 1 + _ORTHONORMAL):
            raise SonostreamError("A chosen plane needs a finite centre, and axes of length 1.")
        if not np.allclose(axes @ axes.T, np.eye(3), atol=_ORTHONORMAL):
            raise SonostreamError("A chosen plane's axes must have length 1, and be at right angles.")
        return measure_at(volume, keys[0], centre_mm, axes, query.weeks, self._model, self._heads.get(query.volume))


def main() -> None:
    post: Post[str] = Post(str)
    queries = FetalQueries(load_fetal_model(post.setup or None))
    with Control(post.server, timeout_s=60) as control:
        while True:
            query = post.order(FetalQuery)
            try:
                detection = queries.answer(query, control.held_volume(query.volume))
            except SonostreamError as error:
                post.report(FetalReport(None, problem=str(error)))
                continue
            shown = [key for key, finding in detection.result.findings.items() if finding.view]
            pictures = b"".join(array_bytes(detection.pictures[key]) for key in shown)
            post.report(FetalReport(detection.result, pictures))


if __name__ == "__main__":
    run_worker(main)
