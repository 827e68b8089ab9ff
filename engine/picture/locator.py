"""Works out, for each frame of one feed, its grey pixels, its scan-line grid and its place."""

import math
from dataclasses import dataclass

import msgspec

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Frame
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.picture.freeze import FreezeGate, FreezeState, Point
from sonostream.engine.picture.pixels import GreyScale
from sonostream.engine.picture.region_finder import FinderState, RegionFinder
from sonostream.engine.tracking.transforms import FramePoses, TransformGraph, pixel_size
from sonostream.engine.tracking.units import check_scale

_SAME_SCALE = 0.02


@dataclass(frozen=True)
class Located:
    """pose: `image_to_reference`, or why there is none. changed: whether the image differs from the last one."""

    grey: Array
    grid: ScanGrid
    pose: Matrix | UnusableFrameError
    changed: bool = True


class LayoutState(msgspec.Struct, frozen=True):
    shape: tuple[int, ...]
    pixel_mm: tuple[float, float]
    finder: FinderState


class LocatorState(msgspec.Struct, frozen=True):
    """All that a `Locator` remembers of the pictures. It holds nothing about poses."""

    grey_bits: int
    last_sample: bytes
    tracked: LayoutState | None
    untracked: LayoutState | None
    freeze: FreezeState


class _Layout:
    """What is known about frames of one size and scale."""

    def __init__(self, config: Config, shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> None:
        check_scale(shape, pixel_mm)
        self.shape, self.pixel_mm = shape, (float(f"{pixel_mm[0]:.3g}"), float(f"{pixel_mm[1]:.3g}"))
        self._finder = RegionFinder(config, shape, self.pixel_mm)
        self._grid: ScanGrid | None = None

    def state(self) -> LayoutState:
        return LayoutState(self.shape, self.pixel_mm, self._finder.state())

    @classmethod
    def restored(cls, config: Config, state: LayoutState) -> "_Layout":
        layout = cls(config, state.shape, state.pixel_mm)
        layout._finder.restore(state.finder)
        return layout

    def has_scale(self, pixel_mm: tuple[float, float]) -> bool:
        return all(math.isclose(a, b, rel_tol=_SAME_SCALE) for a, b in zip(pixel_mm, self.pixel_mm, strict=True))

    def grid(self, learn_from: Array | None) -> ScanGrid:
        if learn_from is not None:
            self._finder.add(learn_from)
        if self._grid is None or self._grid.region != self._finder.fit.region:
            self._grid = ScanGrid(self._finder.fit.region, self.shape, self.pixel_mm)
        return self._grid


class Locator:
    """Frames with a valid pose teach it the imaged region.

    The others may show a menu or a probe in air, so what they teach is kept apart, and serves only their
    own maps until a tracked frame arrives.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._graph = TransformGraph(config)
        self._to_grey = GreyScale()
        self._tracked: _Layout | None = None
        self._untracked: _Layout | None = None
        self._freezes = FreezeGate()
        self._last_sample = b""

    def state(self) -> LocatorState:
        """What it remembers of the pictures so far. Later frames do not change it."""
        return LocatorState(
            grey_bits=self._to_grey.bits,
            last_sample=self._last_sample,
            tracked=self._tracked.state() if self._tracked else None,
            untracked=self._untracked.state() if self._untracked else None,
            freeze=self._freezes.state,
        )

    def restore(self, state: LocatorState) -> None:
        """Go on from a state of a locator with the same configuration."""
        self._to_grey.bits = state.grey_bits
        self._last_sample = state.last_sample
        self._tracked = _Layout.restored(self._config, state.tracked) if state.tracked else None
        self._untracked = _Layout.restored(self._config, state.untracked) if state.untracked else None
        self._freezes.state = state.freeze

    def check(self, located: Located, centre_mm: Point) -> None:
        """Raise UnusableFrameError unless the latest frame shows live tissue. Call it just before compounding."""
        self._freezes.check(located.grey, centre_mm)

    def locate(self, frame: Frame, poses: FramePoses | None = None) -> Located:
        """Raises UnusableFrameError if not even a map can be made."""
        if not frame.image_valid:
            raise UnusableFrameError("invalid_image", "The scanner marked the image as invalid.")
        grey = self._to_grey(frame.pixels)
        sample = grey[:: len(grey) // 64 + 1].tobytes()
        changed = sample != self._last_sample
        self._last_sample = sample
        poses = poses or self._graph.at(frame)
        try:
            pose = poses.image_to_reference()
            return Located(grey, self._tracked_layout(grey.shape, pixel_size(pose)).grid(grey), pose, changed)
        except UnusableFrameError as problem:
            if problem.reason == "implausible_scale":
                raise
            if self._tracked and self._tracked.shape == grey.shape:
                return Located(grey, self._tracked.grid(None), problem.detached(), changed)
            if (pixel_mm := poses.pixel_mm()) is None:
                raise
            if not (self._untracked and self._untracked.shape == grey.shape and self._untracked.has_scale(pixel_mm)):
                self._untracked = _Layout(self._config, grey.shape, pixel_mm)
            return Located(grey, self._untracked.grid(grey), problem.detached(), changed)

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
