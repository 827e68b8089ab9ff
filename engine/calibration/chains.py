"""The pose of one tracked body in another's frame, and a configuration with a new calibration in it."""

import msgspec
import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.calibration.pivot import tip_frame
from sonostream.engine.calibration.result import Calibration
from sonostream.engine.config import MEAN_DISTANCE_IN_SIGMAS, Config, Depth, parse_config
from sonostream.engine.errors import SonostreamError, UnusableFrameError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.names import TransformName
from sonostream.engine.tracking.routes import paths_from
from sonostream.engine.tracking.transforms import FramePoses, TransformGraph

_ALIGNED_COSINE = np.cos(np.radians(0.5))


class Chain:
    """Follows one transform through a recording, by way of the configuration's.

    hint: what to add to `problem` if there is no chain at all.
    problem: why it last had no value.
    """

    def __init__(self, name: TransformName, config: Config, hint: str = "") -> None:
        self._hint = hint
        self._name = name
        self._graph = TransformGraph(msgspec.structs.replace(config, reference_frame=name.end))
        self.problem = "There are no poses."

    def at(self, event: Frame | Pose) -> Matrix | None:
        """Its value, or None if a link is missing or not valid."""
        edges = self._graph.edges(event.transforms)
        route = self._graph.route(edges, self._name.start)
        if route is None:
            known = ", ".join(edges.fed + edges.configured) or "none"
            start, end = self._name
            self.problem = f"{self._hint} No chain of transforms leads from {start} to {end}. Seen: {known}.".lstrip()
            return None
        try:
            return FramePoses(self._graph, edges, event.transforms, event.statuses).compose(route, np.eye(4))
        except UnusableFrameError as error:
            self.problem = str(error)
            return None


def outdated_by(name: TransformName, config: Config) -> str | None:
    """The configuration's transform that a new one replaces: the first link of any chain between the same frames."""
    path = paths_from(name.start, tuple(config.transforms)).get(name.end)
    return path[0].name if path else None


def with_transform(config: Config, name: TransformName, matrix: Matrix) -> Config:
    """The configuration with a new fixed transform."""
    outdated = outdated_by(name, config)
    transforms = {text: rows for text, rows in config.transforms.items() if text != outdated}
    transforms[str(name)] = matrix.tolist()
    return parse_config(msgspec.to_builtins(config) | {"transforms": transforms})


def with_tip(config: Config, name: TransformName, tip_mm: Array) -> Config:
    """The configuration with a tool's tip moved. A shaft that ran from the marker to the tip follows it."""
    matrix = Chain(name, config).at(Pose({}, time_s=0))
    if matrix is None or np.abs(tip_frame(matrix[:3, 3])[:3, 0] @ matrix[:3, :3]).max() > _ALIGNED_COSINE:
        matrix = tip_frame(tip_mm)
    matrix[:3, 3] = tip_mm
    return with_transform(config, name, matrix)


def completed(config: Config, spare: Config) -> Config:
    """The configuration, with those of another's settings and transforms that it says nothing of."""
    transforms = dict(config.transforms)
    for text, rows in spare.transforms.items():
        name = TransformName.parse(text)
        if name.end not in paths_from(name.start, tuple(transforms)):
            transforms[text] = rows
    fields = msgspec.to_builtins(spare) | msgspec.to_builtins(config) | {"transforms": transforms}
    if TransformGraph(config).is_calibrated:
        fields["depths"] = msgspec.to_builtins(config.depths)
    return parse_config(fields)


def check_depth(config: Config, name: TransformName, depth_mm: float | None) -> None:
    """Refuse to mix a calibration whose depth is stated with one whose depth is not."""
    if depth_mm is None and config.depths:
        raise SonostreamError("The configuration has a calibration for each depth, and this one's is not stated.")
    if depth_mm is not None and not config.depths and outdated_by(name, config):
        raise SonostreamError("The configuration already has a calibration, whose depth it does not state.")


def with_probe_calibration(config: Config, name: TransformName, result: Calibration, depth_mm: float | None) -> Config:
    """The configuration with a probe's calibration and its error. With several depths, the worst error counts."""
    check_depth(config, name, depth_mm)
    error_mm = round(result.error_mm / MEAN_DISTANCE_IN_SIGMAS, 3)
    if depth_mm is not None:
        calibrated = _with_depth(config, name, result.matrix, depth_mm)
        error_mm = max(error_mm, config.calibration_error_mm)
    else:
        calibrated = with_transform(config, name, result.matrix)
    return msgspec.structs.replace(calibrated, calibration_error_mm=error_mm)


def _with_depth(config: Config, name: TransformName, matrix: Matrix, depth_mm: float) -> Config:
    """The configuration with a calibration for one depth. The marks of an earlier entry for that depth are kept."""
    earlier = next((depth for depth in config.depths if depth.depth_mm == depth_mm), Depth(depth_mm, {}))
    entry = msgspec.structs.replace(earlier, transforms={str(name): matrix.tolist()})
    depths = [entry if depth is earlier else depth for depth in config.depths]
    if earlier not in config.depths:
        depths.append(entry)
    transforms = dict(config.transforms)
    if transforms.get(str(name)) == earlier.transforms.get(str(name)):
        transforms[str(name)] = matrix.tolist()
    changes = {"transforms": transforms, "depths": msgspec.to_builtins(depths)}
    return parse_config(msgspec.to_builtins(config) | changes)
