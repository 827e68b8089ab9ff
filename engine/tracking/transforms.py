"""The transform graph: chains and inverts named transforms to place an image in the reference frame."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Frame, Scan
from sonostream.engine.tracking.routes import (
    Edges,
    Link,
    Route,
    Step,
    explain_missing_link,
    find_route,
    is_conventional,
    paths_from,
)

_RIGID_TOLERANCE = 0.03
_MAX_SKEW = math.sin(math.radians(10))  # Real calibrations are a few degrees off square.
_MAX_DISTANCE_MM = 50_000.0
_IN_PLANE = np.diag([1.0, 1.0, 0.0, 1.0])


def pixel_size(image_to_any: Matrix) -> tuple[float, float]:
    """Millimetres per column and per row."""
    across, down = image_to_any[:3, :2].T.tolist()
    return math.hypot(*across), math.hypot(*down)


def _holds_scale(image_to_any: Matrix) -> bool:
    """Whether a chain has reached millimetres. Crops and placeholders leave it in pixels."""
    return not math.isclose(pixel_size(image_to_any)[0], 1, abs_tol=0.02)


class TransformGraph:
    """A configuration's fixed transforms, to be joined with those of a feed. It remembers nothing of the feed."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.configured = {name: np.array(rows, dtype=np.float64) for name, rows in config.transforms.items()}
        self._configured_names = tuple(self.configured)

    @property
    def is_calibrated(self) -> bool:
        """Whether the configuration joins the image to any other frame."""
        return len(paths_from(self.config.image_frame, self._configured_names)) > 1

    def joins(self, start: str, end: str) -> bool:
        """Whether the configuration alone leads from one frame to the other."""
        return end in paths_from(start, self._configured_names)

    def edges(self, fed: Iterable[str], moving: frozenset[str] = frozenset()) -> Edges:
        """The graph's edges, when a feed brings transforms of these names."""
        return Edges(tuple(fed), self._configured_names, self.config.image_frame, moving)

    def route(self, edges: Edges, source: str | None = None) -> Route | None:
        """The chain to the reference frame, from the image or from another frame."""
        return find_route(source or self.config.image_frame, self.config.reference_frame, edges)

    def calibrations(self, transforms: Mapping[str, Matrix]) -> dict[str, Matrix]:
        """Those of the transforms that stay on the probe or the stylus, by PLUS's conventions."""
        return {name: matrix for name, matrix in transforms.items() if is_conventional(name, self.config.image_frame)}

    def at(self, frame: Frame | Scan) -> "FramePoses":
        """The poses of a frame that carries all of its own."""
        return FramePoses(self, self.edges(frame.transforms), frame.transforms, frame.statuses)

    def image_to_reference(self, transforms: Mapping[str, Matrix], statuses: Mapping[str, str]) -> Matrix:
        """See `FramePoses.image_to_reference`."""
        return FramePoses(self, self.edges(transforms), transforms, statuses).image_to_reference()

    def pixel_mm(self, transforms: Mapping[str, Matrix]) -> tuple[float, float] | None:
        """See `FramePoses.pixel_mm`."""
        return FramePoses(self, self.edges(transforms), transforms, {}).pixel_mm()


@dataclass(slots=True)
class FramePoses:
    """The feed's transforms at the moment of one frame.

    faults: for some of the transforms whose status is not OK, more than the status can say.
    Where a method takes a `calibration`, its transforms take the place of the configuration's.
    """

    graph: TransformGraph
    edges: Edges
    transforms: Mapping[str, Matrix]
    statuses: Mapping[str, str]
    faults: Mapping[str, UnusableFrameError] = field(default_factory=dict)
    is_3d: bool = False

    def route(self) -> Route | None:
        """The chain from the image to the reference."""
        return self.graph.route(self.edges)

    def image_to_reference(self, calibration: Mapping[str, Matrix] | None = None) -> Matrix:
        """Pixels to millimetres, with the image plane's unit normal as the third column.

        Raises UnusableFrameError, with the cause, unless every link of the chain is valid.
        """
        edges = self._edges_with(calibration)
        route = self.graph.route(edges)
        if route is None:
            raise UnusableFrameError(
                "missing_transform", explain_missing_link(self.graph.config.reference_frame, edges)
            )
        matrix = self.compose(route, _IN_PLANE, calibration)
        (ax, bx, _, x), (ay, by, _, y), (az, bz, _, z) = matrix[:3].tolist()
        normal = (ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)
        area = math.hypot(*normal)
        if not area > 0 or abs(ax * bx + ay * by + az * bz) > _MAX_SKEW * area:
            raise UnusableFrameError("invalid_pose", f"The image's axes are not perpendicular after {route}.")
        if math.hypot(x, y, z) > _MAX_DISTANCE_MM:
            raise UnusableFrameError("invalid_pose", "The pose puts the image over 50 m from the reference.")
        for row, part in enumerate(normal):
            matrix[row, 2] = part / area
        return matrix

    def voxel_to_reference(self) -> Matrix:
        """A 3-D image's indices to millimetres. Here the calibration's third column counts."""
        self.image_to_reference()
        route = self.route()
        assert route is not None
        matrix = replace(self, is_3d=True).compose(route, np.eye(4))
        if not np.isfinite(matrix).all():
            raise UnusableFrameError("invalid_pose", "The calibration's third column is not finite.")
        return matrix

    def pixel_mm(self, calibration: Mapping[str, Matrix] | None = None) -> tuple[float, float] | None:
        """The pixel size when the pose is unusable: from the calibration, else the configuration's `pixel_mm`."""
        edges = self._edges_with(calibration)
        valid = tuple(name for name in edges.fed if self.statuses.get(name, "OK") == "OK")
        for fed in (valid, edges.fed):
            for path in paths_from(edges.image_frame, fed + edges.configured).values():
                matrix = _IN_PLANE
                try:
                    for step in path:
                        matrix = _applied(step, self._matrix(step, calibration), matrix)
                except UnusableFrameError:
                    continue
                size = pixel_size(matrix)
                if _holds_scale(matrix) and all(0 < side < math.inf for side in size):
                    return size
        return self.graph.config.pixel_mm

    def compose(self, route: Route, start: Matrix, calibration: Mapping[str, Matrix] | None = None) -> Matrix:
        """Apply a route's links to `start`. Raises UnusableFrameError, naming the link, if one is not valid."""
        if route.conflict:
            raise UnusableFrameError("conflicting_transforms", route.conflict)
        result = start
        for link in route.links:
            if link.fed:
                self._require_status(link.name)
            matrix = self._matrix(link, calibration)
            if link.fed:
                _check_fed(link, matrix, applied_to=result)
            result = _applied(link, matrix, result)
        return result

    def _edges_with(self, calibration: Mapping[str, Matrix] | None) -> Edges:
        if not calibration:
            return self.edges
        return self.edges._replace(configured=tuple(dict.fromkeys((*calibration, *self.edges.configured))))

    def _require_status(self, name: str) -> None:
        status = self.statuses.get(name, "OK")
        if status == "OK":
            return
        if name in self.faults:
            raise self.faults[name].detached()
        raise UnusableFrameError("invalid_pose", f"{name} has the status {status}.")

    def _matrix(self, step: Step | Link, calibration: Mapping[str, Matrix] | None) -> Matrix:
        name = step.name
        if name in self.transforms:
            matrix = np.asarray(self.transforms[name], np.float64)
        elif calibration and name in calibration:
            matrix = np.asarray(calibration[name], np.float64)
        else:
            matrix = self.graph.configured[name]
        if matrix.shape != (4, 4):
            raise UnusableFrameError("invalid_pose", f"{name} has shape {matrix.shape}, not (4, 4).")
        if not self.is_3d and not step.inverted and name.startswith(f"{self.edges.image_frame}To"):
            matrix = matrix.copy()
            matrix[:, 2] = 0  # It means nothing for a 2-D image, and may hold anything.
        return matrix


def _applied(step: Step | Link, matrix: Matrix, earlier: Matrix) -> Matrix:
    if not step.inverted:
        return matrix @ earlier
    try:
        return np.linalg.inv(matrix) @ earlier
    except np.linalg.LinAlgError:
        raise UnusableFrameError("invalid_pose", f"{step.name} cannot be inverted.") from None


def _check_fed(link: Link, matrix: Matrix, applied_to: Matrix) -> None:
    """Refuse a matrix that cannot be this link. In plain numbers, since NumPy's calls cost ten times as much."""
    name = link.name
    (a, b, c, x), (d, e, f, y), (g, h, i, z), last = matrix.tolist()
    if not math.hypot(a, b, c, d, e, f, g, h, i, x, y, z, *last) < 1e12:
        raise UnusableFrameError("invalid_pose", f"{name} holds a value that is not a finite number.")
    if math.dist(last, (0, 0, 0, 1)) > 1e-4:
        raise UnusableFrameError("invalid_pose", f"{name} does not end in the row 0 0 0 1. Is it transposed?")
    if link.conventional:
        return
    lengths = (a * a + d * d + g * g - 1, b * b + e * e + h * h - 1, c * c + f * f + i * i - 1)
    angles = (a * b + d * e + g * h, a * c + d * f + g * i, b * c + e * f + h * i)
    if max(map(abs, lengths + angles)) > _RIGID_TOLERANCE:
        # The link that turns pixels into millimetres is the only one that may scale.
        if _holds_scale(applied_to):
            raise UnusableFrameError("invalid_pose", f"{name} is sheared or scaled; a tracked pose is rigid.")
    elif link.tracked and a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g) < 0:
        raise UnusableFrameError(
            "mirrored_pose",
            f"{name} is left-handed, so it would mirror the volume. Is one of the tracker's axes reversed?",
        )
