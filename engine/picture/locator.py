"""Works out, for each frame of one feed, its grey pixels, its scan-line grid and its place."""

import math
from dataclasses import dataclass

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Frame
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.picture.pixels import GreyScale
from sonostream.engine.picture.region_finder import RegionFinder
from sonostream.engine.tracking.gates import check_scale
from sonostream.engine.tracking.pairing import PoseHistory
from sonostream.engine.tracking.transforms import TransformGraph, pixel_size

_SAME_SCALE = 0.02


@dataclass(frozen=True)
class Located:
    """pose: `image_to_reference`, or why there is none."""

    grey: Array
    grid: ScanGrid
    pose: Matrix | UnusableFrameError


class _Layout:
    """What is known about frames of one size and scale."""

    def __init__(self, config: Config, shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> None:
        check_scale(shape, pixel_mm)
        self.shape, self.pixel_mm = shape, (float(f"{pixel_mm[0]:.3g}"), float(f"{pixel_mm[1]:.3g}"))
        self._finder = RegionFinder(config, shape, self.pixel_mm)
        self._grid: ScanGrid | None = None

    def has_scale(self, pixel_mm: tuple[float, float]) -> bool:
        return all(math.isclose(a, b, rel_tol=_SAME_SCALE) for a, b in zip(pixel_mm, self.pixel_mm, strict=True))

    def grid(self, learn_from: Array | None) -> ScanGrid:
        if learn_from is not None:
            self._finder.add(learn_from)
        if self._grid is None or self._grid.region != self._finder.region:
            self._grid = ScanGrid(self._finder.region, self.shape, self.pixel_mm)
        return self._grid


class Locator:
    """Frames with a valid pose teach it the imaged region.

    The others may show a menu or a probe in air, so what they teach is kept apart, and serves only their
    own maps until a tracked frame arrives.
    """

    def __init__(self, config: Config) -> None:
        self.poses = PoseHistory(config)
        self._config = config
        self._graph = TransformGraph(config)
        self._to_grey = GreyScale()
        self._tracked: _Layout | None = None
        self._untracked: _Layout | None = None

    def locate(self, frame: Frame) -> Located:
        """Raises UnusableFrameError if not even a map can be made."""
        if not frame.image_valid:
            raise UnusableFrameError("invalid_image", "The scanner marked the image as invalid.")
        grey = self._to_grey(frame.pixels)
        transforms, statuses = self.poses.for_frame(frame)
        try:
            pose = self._graph.image_to_reference(transforms, statuses)
            return Located(grey, self._tracked_layout(grey.shape, pixel_size(pose)).grid(grey), pose)
        except UnusableFrameError as problem:
            if problem.reason == "implausible_scale":
                raise
            if self._tracked and self._tracked.shape == grey.shape:
                return Located(grey, self._tracked.grid(None), problem.detached())
            if (pixel_mm := self._graph.pixel_mm(transforms)) is None:
                raise
            if not (self._untracked and self._untracked.shape == grey.shape and self._untracked.has_scale(pixel_mm)):
                self._untracked = _Layout(self._config, grey.shape, pixel_mm)
            return Located(grey, self._untracked.grid(grey), problem.detached())

    def _tracked_layout(self, shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> _Layout:
        if self._tracked is None or not self._tracked.has_scale(pixel_mm):
            self._tracked = _Layout(self._config, shape, pixel_mm)
        elif self._tracked.shape != shape:
            before, now = (f"{columns} x {rows}" for rows, columns in (self._tracked.shape, shape))
            raise UnusableFrameError(
                "frame_size_changed",
                f"Frames changed from {before} to {now} but the calibration did not. "
                "Restore the imaging depth, or send the calibration for the new one.",
            )
        return self._tracked
