"""The transform graph: chains and inverts named transforms to place an image in the reference frame."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import Config, split_name
from sonostream.engine.errors import SonostreamError, UnusableFrameError

Chain = tuple[tuple[str, bool], ...]
"""Transform names in the order applied, each with whether it is inverted."""

_RIGID_TOLERANCE = 0.03
_MAX_SKEW = math.sin(math.radians(10))  # Real calibrations are a few degrees off square.
_MAX_DISTANCE_MM = 50_000.0
_IN_PLANE = np.diag([1.0, 1.0, 0.0, 1.0])


@lru_cache(maxsize=64)
def chains_from(source: str, names: tuple[str, ...]) -> dict[str, Chain]:
    """The shortest chain from `source` to each frame that it reaches. Earlier names win ties."""
    links: dict[str, list[tuple[str, str, bool]]] = {}
    for name in names:
        try:
            start, end = split_name(name)
        except SonostreamError:
            continue  # Recordings carry other fields; a needed one shows up as a missing link.
        links.setdefault(start, []).append((end, name, False))
        links.setdefault(end, []).append((start, name, True))
    chains: dict[str, Chain] = {source: ()}
    queue = deque([source])
    while queue:
        here = queue.popleft()
        for there, name, inverted in links.get(here, ()):
            if there not in chains:
                chains[there] = (*chains[here], (name, inverted))
                queue.append(there)
    return chains


def is_calibration(name: str, config: Config) -> bool:
    """Whether a transform may carry the pixel scale, rather than being a tracker's rigid pose."""
    return config.image_frame in name or "Pixel" in name or name == "TransducerToProbe"


def pixel_size(image_to_any: Matrix) -> tuple[float, float]:
    """Millimetres per column and per row."""
    across, down = image_to_any[:3, :2].T.tolist()
    return math.hypot(*across), math.hypot(*down)


class TransformGraph:
    """A configuration's fixed transforms, joined with those of each frame. A frame's own take priority."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._fixed = {name: np.array(rows, dtype=np.float64) for name, rows in config.transforms.items()}

    def image_to_reference(self, transforms: Mapping[str, Matrix], statuses: Mapping[str, str]) -> Matrix:
        """Pixels to millimetres. The third column is the unit normal of the image plane."""
        names = (*transforms, *self._fixed)
        chain = chains_from(self._config.image_frame, names).get(self._config.reference_frame)
        if chain is None:
            raise UnusableFrameError("missing_transform", self._missing_link(names))
        matrix = self._compose(chain, transforms, statuses)
        (ax, bx, _, x), (ay, by, _, y), (az, bz, _, z) = matrix[:3].tolist()
        normal = (ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)
        area = math.hypot(*normal)
        if not area > 0 or abs(ax * bx + ay * by + az * bz) > _MAX_SKEW * area:
            raise UnusableFrameError(
                "invalid_pose", f"The image's axes are not perpendicular after {_listed(n for n, _ in chain)}."
            )
        if math.hypot(x, y, z) > _MAX_DISTANCE_MM:
            raise UnusableFrameError("invalid_pose", "The pose puts the image over 50 m from the reference.")
        matrix[0, 2], matrix[1, 2], matrix[2, 2] = (part / area for part in normal)
        return matrix

    def pixel_mm(self, transforms: Mapping[str, Matrix]) -> tuple[float, float] | None:
        """The pixel size when the pose is unusable: from the calibration, else the configuration's."""
        calibrations = [name for name in transforms if is_calibration(name, self._config)]
        for chain in reversed(chains_from(self._config.image_frame, (*calibrations, *self._fixed)).values()):
            try:
                size = pixel_size(self._compose(chain, transforms, {}))
            except UnusableFrameError:
                continue
            if not math.isclose(size[0], 1, abs_tol=0.02):  # Crops and placeholders hold no scale.
                return size
        return self._config.pixel_mm

    def _compose(self, chain: Chain, transforms: Mapping[str, Matrix], statuses: Mapping[str, str]) -> Matrix:
        result = _IN_PLANE
        for index, (name, inverted) in enumerate(chain):
            carried = name in transforms
            if carried and statuses.get(name, "OK") != "OK":
                raise UnusableFrameError("invalid_pose", f"{name} has the status {statuses[name]}.")
            matrix = np.array(transforms[name] if carried else self._fixed[name], dtype=np.float64)
            if matrix.shape != (4, 4):
                raise UnusableFrameError("invalid_pose", f"{name} has shape {matrix.shape}, not (4, 4).")
            if index == 0 and not inverted:
                matrix[:, 2] = 0
            if carried:
                _check(name, matrix, rigid=not is_calibration(name, self._config))
            try:
                result = (np.linalg.inv(matrix) if inverted else matrix) @ result
            except np.linalg.LinAlgError:
                raise UnusableFrameError("invalid_pose", f"{name} cannot be inverted.") from None
        return result

    def _missing_link(self, names: tuple[str, ...]) -> str:
        image, reference = self._config.image_frame, self._config.reference_frame
        near, far = list(chains_from(image, names)), list(chains_from(reference, names))
        if not any(not is_calibration(name, self._config) for name in names):
            advice = "The frames carry no poses: give a table of them (--poses)"
            advice += (
                "." if len(near) > 1 else f", and a configuration with the calibration, {image}ToProbe (--config)."
            )
        elif len(near) == 1:
            advice = f"The calibration, {image}To{'Probe' if 'Probe' in far or len(far) == 1 else far[-1]}, "
            advice += "is missing: give a configuration that holds it (--config)."
        else:
            advice = f"A link such as {near[-1]}To{far[-1]} is missing."
            if len(far) == 1 and len(near) > 2:
                advice += f" If there is no reference marker, set the reference frame to {near[-1]}."
        return f"No chain of transforms leads from {image} to {reference}. {advice} Seen: {_listed(names)}."


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names)) or "no transforms"


def _check(name: str, matrix: Matrix, rigid: bool) -> None:
    """In plain numbers, since NumPy's calls would cost ten times as much."""
    (a, b, c, x), (d, e, f, y), (g, h, i, z), last = matrix.tolist()
    if not math.hypot(a, b, c, d, e, f, g, h, i, x, y, z, *last) < 1e12:
        raise UnusableFrameError("invalid_pose", f"{name} holds a value that is not a finite number.")
    if math.dist(last, (0, 0, 0, 1)) > 1e-4:
        raise UnusableFrameError("invalid_pose", f"{name} does not end in the row 0 0 0 1. Is it transposed?")
    lengths = (a * a + d * d + g * g - 1, b * b + e * e + h * h - 1, c * c + f * f + i * i - 1)
    angles = (a * b + d * e + g * h, a * c + d * f + g * i, b * c + e * f + h * i)
    if rigid and max(map(abs, lengths + angles)) > _RIGID_TOLERANCE:
        raise UnusableFrameError("invalid_pose", f"{name} is sheared or scaled; a tracked pose is rigid.")
