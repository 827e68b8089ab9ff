"""The growing volume: bone, intensity and coverage, in bricks that are made as the probe reaches them."""

import math
from collections.abc import Iterable, Iterator
from typing import get_args

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.bone.filters import along_depth, gaussian
from sonostream.engine.bone.maps import BoneMap
from sonostream.engine.errors import SonostreamError
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.geometry.resampling import Raster
from sonostream.engine.jit import kernel
from sonostream.engine.volume.boxes import SparseChannel, dense_boxes, main_box
from sonostream.engine.volume.dense import BRICK, Bricks, Channel, Volume
from sonostream.engine.volume.page_batch import PageBatch
from sonostream.engine.volume.pages import GREY_LAYER, MAX_BYTES, STORED_AT, PageCopy, Pages
from sonostream.engine.volume.slab import Falloff, Slab
from sonostream.engine.volume.views import pool_views

GREY_REACH_MM = 1.0
BRIDGED_GAP_MM = 3.0
_BEAM_SIGMA_MM = 0.6
_BAND_SIGMA_MM = 0.6  # A map's band, taken as a Gaussian.
_BATCH = 128  # So many bricks stay in the processor's cache while they are read.


class SparseVolume:
    """One probe's volume.

    error_mm: the standard deviation of a frame's position, from tracking and calibration.
    bone_only: leave out intensity and coverage, which saves time and memory. The bone and its box are the same.
    version: rises with each change.
    """

    def __init__(
        self, spacing_mm: float, error_mm: float = 0.0, max_bytes: int = MAX_BYTES, bone_only: bool = False
    ) -> None:
        self.spacing_mm = spacing_mm
        self._bone_only = bone_only
        self.version = 0
        self._pages = Pages(max_bytes)
        half_diagonal_mm = 0.87 * spacing_mm
        self._grey_falloff = Falloff(
            sigma_mm=max(0.5 * spacing_mm, 0.2), sure_mm=0.0, reach_mm=max(GREY_REACH_MM, half_diagonal_mm)
        )
        sure_mm = max(BRIDGED_GAP_MM / 2, half_diagonal_mm)
        self._bone_falloff = Falloff(
            sigma_mm=math.hypot(_BEAM_SIGMA_MM, error_mm), sure_mm=sure_mm, reach_mm=sure_mm + 0.25
        )
        self._blur_mm = math.hypot(error_mm, 0.3 * spacing_mm)
        self._grey_raster: tuple[ScanGrid, Raster, Array] | None = None

    @property
    def size_bytes(self) -> int:
        return self._pages.size_bytes

    @property
    def page_count(self) -> int:
        return len(self._pages)

    def surely_has_room(self, grid: ScanGrid) -> bool:
        """Whether a frame on this grid fits, wherever it lies. Close to the limit, only `insert` can tell."""
        brick_mm = BRICK * self.spacing_mm
        diagonal_mm = math.hypot(*grid.frame_shape) * max(grid.pixel_mm)
        side = diagonal_mm / brick_mm + 4
        thickness = 4 * self._bone_falloff.reach_mm / brick_mm + 4
        return 2 * side * side * thickness < self._pages.room

    def insert(self, grey: Array, bone: BoneMap, image_to_reference: Matrix) -> None:
        """Compounds one frame.

        grey: (rows, columns) uint8.
        image_to_reference: its third column is the image plane's unit normal.
        """
        grey_slab = self._grey_slab(grey, bone.grid, image_to_reference)
        bone_slab = self._bone_slab(bone, image_to_reference)
        if self._bone_only:
            self._pages.reach(grey_slab.keys, self.version + 1)
            numbers = self._pages.claim(bone_slab.keys)
            bone_slab.add_to(self._pages, numbers)
        else:
            numbers = self._pages.claim(np.concatenate([grey_slab.keys, bone_slab.keys]))
            grey_slab.add_to(self._pages, numbers[: len(grey_slab.keys)])
            bone_slab.add_to(self._pages, numbers[len(grey_slab.keys) :])
        self.version += 1
        self._pages.note(numbers, bone_slab.beams, self.version)

    def prepare(self) -> None:
        """Does work that a later frame would otherwise wait for. Call it in idle moments."""
        self._pages.prepare()

    def copy_out(self, since: int = 0) -> PageCopy:
        """The pages that changed after version `since`, as they are at this call."""
        return self._pages.copy_out(since)

    def restore(self, batches: Iterable[PageBatch], version: int) -> None:
        """Fills an empty volume with what `copy_out` gave at this version."""
        self.version = version
        for batch in batches:
            self._pages.copy_in(batch, version)

    def changed_since(self, version: int) -> Array:
        """The numbers of the bricks changed after `version`, ascending. Version 0 gives them all."""
        return np.flatnonzero(self._pages.brick_version[: self._pages.brick_count] > version)

    def positions(self) -> Array:
        """Each brick's x, y and z, by its number: (bricks, 3)."""
        return self._pages.positions_of(np.arange(self._pages.brick_count))

    def read(self, bricks: Array, channel: Channel) -> Bricks:
        """One channel of some bricks, given by their numbers in ascending order."""
        if channel not in get_args(Channel):
            raise SonostreamError(f"There is no channel {channel!r}. Use bone, intensity or coverage.")
        if self._bone_only and channel != "bone":
            raise SonostreamError(f"This volume was made with bone only, so it has no {channel}.")
        pages = self._pages
        numbers = self._pages_of(bricks)
        is_grey = (pages.keys[numbers] & 0xFF) == GREY_LAYER
        numbers = numbers[~is_grey] if channel == "bone" else numbers[is_grey]
        owners = np.searchsorted(bricks, pages.brick[numbers])

        values = np.empty((len(bricks), BRICK**3), np.float32)
        for first in range(0, len(bricks), _BATCH):
            batch = values[first : first + _BATCH]
            starts = np.searchsorted(owners, first + np.arange(len(batch) + 1))
            stored = self._stored_values(numbers[starts[0] : starts[-1]], starts - starts[0], channel)
            stored.take(STORED_AT, axis=1, out=batch, mode="clip")  # The default mode would copy it once more.
        return Bricks(pages.positions_of(bricks), values.reshape(-1, BRICK, BRICK, BRICK))

    def channel(self, channel: Channel = "bone") -> SparseChannel:
        """One whole channel, as bricks."""
        return SparseChannel(self.read(self.changed_since(0), channel), self.spacing_mm)

    def snapshot(self, channel: Channel = "bone") -> Volume:
        """One channel as a dense volume. Of places too far apart for one box, it is the one with the most bone."""
        return main_box(self.channel, channel)

    def snapshots(self, channel: Channel = "bone") -> Iterator[Volume]:
        """One channel as dense volumes that together hold all of it. There is usually one."""
        return dense_boxes(self.channel, channel)

    def _pages_of(self, bricks: Array) -> Array:
        """The numbers of these bricks' pages, sorted by brick and then layer, whatever the frames' order was."""
        pages = self._pages
        wanted = np.zeros(pages.brick_count, bool)
        wanted[bricks] = True
        numbers = np.flatnonzero(wanted[pages.brick[: len(pages)]])
        numbers = numbers[np.argsort(pages.keys[numbers])]
        return numbers[np.argsort(pages.brick[numbers], kind="stable")]

    def _stored_values(self, numbers: Array, starts: Array, channel: Channel) -> Array:
        """(bricks, voxels) in a page's order. Brick i has the pages from `starts[i]` to `starts[i + 1]`."""
        sums, confidence = self._pages.gather(numbers)
        totals = sums[:, :, 0].reshape(len(numbers), BRICK**3)
        weights = sums[:, :, 1].reshape(len(numbers), BRICK**3)
        confidence = confidence / np.float32(255)
        if channel == "bone":
            beams = self._pages.beam[numbers]
            beams /= np.linalg.norm(beams, axis=1, keepdims=True) + 1e-9
            return pool_views(totals, weights, confidence, beams, starts)
        values = np.zeros((len(starts) - 1, BRICK**3), np.float32)
        has_page = starts[1:] > starts[:-1]
        values[has_page] = confidence if channel == "coverage" else totals / (weights + 1e-30)
        return values

    def _grey_slab(self, grey: Array, grid: ScanGrid, image_to_reference: Matrix) -> Slab:
        if self._grey_raster is None or self._grey_raster[0] is not grid:
            raster = Raster(grid.region.box, grid.pixel_mm, 0.9 * self.spacing_mm)
            self._grey_raster = grid, raster, grid.region.contains(*raster.centres()).astype(np.float32)
        _, raster, inside = self._grey_raster
        placed = image_to_reference @ raster.to_image
        levels = inside if self._bone_only else raster.average(grey)
        return Slab(levels, inside, 255.0, placed, self.spacing_mm, self._grey_falloff)

    def _bone_slab(self, bone: BoneMap, image_to_reference: Matrix) -> Slab:
        grid = bone.grid
        raster = grid.raster
        # Uncertainty widens the band but keeps its height, so views that it displaces still agree.
        widened = along_depth(bone.probability, gaussian(self._blur_mm / grid.depth_mm))
        _restore_heights(widened, bone.probability, math.hypot(1, self._blur_mm / _BAND_SIGMA_MM))
        source = (0.0, -1.0, 0.0)
        if fan := grid.region.fan:
            x, y = np.subtract(fan.apex_px, raster.origin_px) / raster.step
            source = (float(x), float(y), 1.0)
        values = grid.flattened(widened)
        weights = grid.flattened(bone.visibility)
        placed = image_to_reference @ grid.flat_to_image
        return Slab(values, weights, 1.0, placed, self.spacing_mm, self._bone_falloff, source)


@kernel
def _restore_heights(blurred: Array, sharp: Array, most: float) -> None:
    """Scales each line of `blurred` to the peak of the same line of `sharp`, by a factor of at most `most`."""
    depths, lines = sharp.shape
    gains = np.zeros(lines, np.float32)
    lower = np.full(lines, 1e-9, np.float32)
    for depth in range(depths):
        for peaks, row in ((gains, sharp[depth]), (lower, blurred[depth])):
            for line in range(lines):
                peaks[line] = row[line] if row[line] > peaks[line] else peaks[line]
    for line in range(lines):
        gains[line] = min(gains[line] / lower[line], most)
    for depth in range(depths):
        row = blurred[depth]
        for line in range(lines):
            row[line] *= gains[line]
