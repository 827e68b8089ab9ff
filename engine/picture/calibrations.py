"""The calibrations that a configuration holds for the scanner's depths, and which of them fits a picture."""

import math

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import Config, Depth, Probe
from sonostream.engine.picture.magnification import Warp
from sonostream.engine.picture.marks import SAME_FACE, SAME_TICKS, Marks
from sonostream.engine.tracking.names import TransformName

_SCALE_TOLERANCE = 0.045
_SHIFT_TOLERANCE = 0.04


class Calibrations:
    """Number 0 is the configuration's own calibration, at which a feed is taken to start. The rest are its depths.

    depths: for each number, its entry in the configuration. The first may have none.
    name: of the transform that holds the pixel size, if there are depths.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        own = next((depth for depth in config.depths if _is_own(depth, config)), None)
        self.depths = [own, *(depth for depth in config.depths if depth is not own)]
        self.have_marks = any(depth.has_marks for depth in config.depths)
        names = config.depths[0].transforms if config.depths else ()
        self.name = next((name for name in names if TransformName.parse(name).start == config.image_frame), None)
        self._transforms = [
            {name: np.array(rows, float) for name, rows in depth.transforms.items()} if depth else None
            for depth in self.depths
        ]

    def transforms(self, index: int) -> dict[str, Matrix] | None:
        """The transforms that take the place of the configuration's."""
        return self._transforms[index]

    def config(self, index: int) -> Config:
        """The configuration with the geometry that holds at this depth. Its own is in pixels of number 0."""
        config = self._config
        depth = self.depths[index]
        if depth is None:
            return config
        if index > 0:
            config = replace(config, fan=None, probe=Probe(config.probe.geometry) if config.probe else None)
        return replace(config, fan=depth.fan or config.fan, clip_px=depth.clip_px or config.clip_px)

    def has_size(self, frame_shape: tuple[int, ...]) -> bool:
        """Whether a depth is known by frames of this size."""
        return any(depth.image_size_px == (frame_shape[1], frame_shape[0]) for depth in self._config.depths)

    def recognise(self, marks: Marks) -> int | None:
        """The one calibration that a first picture's marks point to."""
        confirmed = [index for index, depth in enumerate(self.depths) if _agrees(depth, marks)]
        if not confirmed:
            own = self.depths[0]
            return None if own and own.has_marks else 0
        (least_error, best), *others = sorted((_error(self.depths[index], marks), index) for index in confirmed)
        is_clear = not others or others[0][0] > least_error + 0.02
        # Where the marks cannot tell, the feed is taken to start at the configuration's own calibration.
        return best if is_clear or best == 0 else None

    def follow(self, index: int, warp: Warp, is_exact: bool, marks: Marks) -> int | None:
        """The calibration of a picture that is this warp of calibration `index`'s, if there is one."""
        fitting = []
        for other, depth in enumerate(self.depths):
            agrees = _agrees(depth, marks)
            if other == index or agrees is False:
                continue
            expected = self._warp_between(index, other, marks.size_px)
            scale_error = max(abs(a / b - 1) for a, b in zip(warp.scale, expected.scale, strict=True))
            # Where the top of the middle line went tells a depth from a zoom of the same size.
            drift = math.dist(warp.at(0.5, 0.25), expected.at(0.5, 0.25))
            if is_exact:
                fits = scale_error < _SCALE_TOLERANCE and drift < _SHIFT_TOLERANCE
            else:
                fits = not warp.is_flipped and (bool(agrees) or scale_error < _SCALE_TOLERANCE)
            if fits:
                fitting.append((not agrees, scale_error, other))
        return min(fitting)[2] if fitting else None

    def _warp_between(self, start: int, end: int, size_px: tuple[int, int]) -> Warp:
        """Where the two calibrations put the same tissue."""
        first, second = (self._matrix(index)[:3, [0, 1, 3]] for index in (start, end))
        first[:, 2] -= second[:, 2]
        (scale_x, _, x), (_, scale_y, y) = np.linalg.lstsq(second[:, :2], first)[0].tolist()
        return Warp((scale_x or 1e-9, scale_y or 1e-9), (x / size_px[0], y / size_px[1]))

    def _matrix(self, index: int) -> Matrix:
        assert self.name is not None
        depth = self.depths[index]
        return np.array((depth or self._config).transforms[self.name], float)


def _is_own(depth: Depth, config: Config) -> bool:
    return all(np.allclose(rows, config.transforms[name], equal_nan=True) for name, rows in depth.transforms.items())


def _differences(depth: Depth | None, marks: Marks) -> list[tuple[float, float]]:
    """For each mark that is both given and seen: its relative error, and the most that is allowed."""
    if depth is None:
        return []
    differences = []
    if depth.image_size_px:
        differences.append((float(depth.image_size_px != marks.size_px), 0.5))
    if depth.face_width_px and marks.face_width_px:
        differences.append((abs(marks.face_width_px / depth.face_width_px - 1), SAME_FACE))
    if depth.tick_px and marks.tick_px:
        differences.append((abs(marks.tick_px / depth.tick_px - 1), SAME_TICKS))
    return differences


def _agrees(depth: Depth | None, marks: Marks) -> bool | None:
    """Whether a picture has a depth's marks, or None if none of them can be compared."""
    differences = _differences(depth, marks)
    return all(error <= most for error, most in differences) if differences else None


def _error(depth: Depth | None, marks: Marks) -> float:
    return sum(error for error, _ in _differences(depth, marks))
