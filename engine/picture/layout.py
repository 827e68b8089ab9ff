"""What has been learnt about frames of one size and scale."""

import math

import msgspec

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.picture.air import AirCheck
from sonostream.engine.picture.region_finder import FinderState, RegionFinder, RegionFit
from sonostream.engine.tracking.units import check_scale

_SAME_SCALE = 0.02
_EAGER_FRAMES = 32
_LEARN_EVERY = 8


class LayoutState(msgspec.Struct, frozen=True):
    shape: tuple[int, ...]
    pixel_mm: tuple[float, float]
    depth_index: int
    live_frames: int
    finder: FinderState


class Layout:
    """The imaged region, and the grid and the checks that follow from it.

    depth_index: the number of the calibration whose geometry `config` holds.
    live_frames: how many frames of tissue it has been shown.
    """

    def __init__(self, config: Config, shape: tuple[int, ...], pixel_mm: tuple[float, float], depth_index: int) -> None:
        check_scale(shape, pixel_mm)
        self.shape = shape
        self.pixel_mm = (float(f"{pixel_mm[0]:.3g}"), float(f"{pixel_mm[1]:.3g}"))
        self.depth_index = depth_index
        self.has_given_face = bool(config.probe and config.probe.face_px)
        self._config = config
        self._grid: ScanGrid | None = None
        self.forget()

    def forget(self) -> None:
        """Drop all that the frames have taught."""
        self._finder = RegionFinder(self._config, self.shape, self.pixel_mm)
        self.live_frames = 0
        self._follow_region()

    def state(self) -> LayoutState:
        return LayoutState(self.shape, self.pixel_mm, self.depth_index, self.live_frames, self._finder.state())

    def restore(self, state: LayoutState) -> None:
        self.live_frames = state.live_frames
        self._finder.restore(state.finder)
        self._follow_region()

    @property
    def fit(self) -> RegionFit:
        return self._finder.fit

    @property
    def grid(self) -> ScanGrid:
        if self._grid is None or self._grid.region != self.fit.region:
            self._grid = ScanGrid(self.fit.region, self.shape, self.pixel_mm)
        return self._grid

    def has_scale(self, pixel_mm: tuple[float, float]) -> bool:
        same_across = math.isclose(pixel_mm[0], self.pixel_mm[0], rel_tol=_SAME_SCALE)
        return same_across and math.isclose(pixel_mm[1], self.pixel_mm[1], rel_tol=_SAME_SCALE)

    def learn(self, grey: Array) -> None:
        """Let a frame shape the region."""
        region = self.fit.region
        self._finder.add(grey)
        if self.fit.region != region:
            self._follow_region()

    def learn_from_tissue(self, grey: Array) -> None:
        """Count a live frame. Once the region has had time to settle, only some of them shape it."""
        if self.live_frames < _EAGER_FRAMES or self.live_frames % _LEARN_EVERY == 0:
            self.learn(grey)
        self.live_frames += 1

    def _follow_region(self) -> None:
        self.air = AirCheck(self.fit.region, self.shape)
        self.inside = self.air.inside
