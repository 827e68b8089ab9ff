"""The growing volume: bone, intensity and coverage, in bricks that are made as the probe reaches them."""

import math

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.bone.filters import along_depth, gaussian
from sonostream.engine.bone.maps import BoneMap
from sonostream.engine.errors import SonostreamError
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.geometry.resampling import Raster
from sonostream.engine.jit import kernel
from sonostream.engine.volume.dense import BRICK, Bricks, Channel, Volume, assemble
from sonostream.engine.volume.pages import GREY_LAYER, MAX_BYTES, STORED_AT, Pages, brick_positions
from sonostream.engine.volume.slab import Falloff, Slab
from sonostream.engine.volume.views import pool_views

GREY_REACH_MM = 1.0
BRIDGED_GAP_MM = 3.0
_BEAM_SIGMA_MM = 0.6
_BAND_SIGMA_MM = 0.6  # A map's band, taken as a Gaussian.
_BATCH = 2048


class SparseVolume:
    """error_mm: the standard deviation of a frame's position, from tracking and calibration."""

    def __init__(self, spacing_mm: float, error_mm: float = 0.0, max_bytes: int = MAX_BYTES) -> None:
        self.spacing_mm = spacing_mm
        self.version = 0
        self._pages = Pages(max_bytes)
        half_diagonal = 0.87 * spacing_mm
        grey_reach_mm = max(GREY_REACH_MM, half_diagonal)
        self._grey_falloff = Falloff(max(0.5 * spacing_mm, 0.2), 0.0, grey_reach_mm)
        sure_mm = max(BRIDGED_GAP_MM / 2, half_diagonal)
        self._bone_falloff = Falloff(math.hypot(_BEAM_SIGMA_MM, error_mm), sure_mm, sure_mm + 0.25)
        self._blur_mm = math.hypot(error_mm, 0.3 * spacing_mm)
        self._grey_raster: tuple[ScanGrid, Raster, Array] | None = None

    @property
    def size_bytes(self) -> int:
        return self._pages.size_bytes

    def insert(self, grey: Array, bone: BoneMap, image_to_reference: Matrix) -> None:
        """grey: (rows, columns) uint8. The matrix's third column is the image plane's unit normal."""
        slabs = (self._grey_slab(grey, bone.grid, image_to_reference), self._bone_slab(bone, image_to_reference))
        numbers = self._pages.claim(np.concatenate([slab.keys for slab in slabs]))
        split = len(slabs[0].keys)
        slabs[0].add_to(self._pages, numbers[:split])
        slabs[1].add_to(self._pages, numbers[split:])
        self.version += 1
        self._pages.note(numbers, slabs[1].beams, self.version)

    def prepare(self) -> None:
        """Work that a later frame would otherwise wait for. Call it in idle moments."""
        self._pages.prepare()

    def changed_since(self, version: int) -> Array:
        """The numbers of the bricks changed after `version`, ascending. Version 0 gives them all."""
        return np.flatnonzero(self._pages.brick_version[: self._pages.brick_count] > version)

    def positions(self) -> Array:
        """(bricks, 3): each brick's x, y and z, by number."""
        return brick_positions(self._pages.brick_keys)

    def read(self, bricks: Array, channel: Channel) -> Bricks:
        """bricks: ascending brick numbers."""
        pages = self._pages
        wanted = np.zeros(pages.brick_count, bool)
        wanted[bricks] = True
        numbers = np.flatnonzero(wanted[pages.brick[: len(pages)]])
        numbers = numbers[np.argsort(pages.keys[numbers])]  # By brick and layer, whatever the frames' order.
        numbers = numbers[np.argsort(pages.brick[numbers], kind="stable")]
        positions = brick_positions(pages.keys[numbers[np.searchsorted(pages.brick[numbers], bricks)]])
        is_grey = (pages.keys[numbers] & 0xFF) == GREY_LAYER
        numbers = numbers[is_grey != (channel == "bone")]
        (sums, confidence), owners = pages.gather(numbers), np.searchsorted(bricks, pages.brick[numbers])
        totals, weights = (sums[:, :, n].reshape(len(numbers), BRICK**3) for n in (0, 1))
        confidence = confidence / np.float32(255)
        if channel == "bone":
            beams = pages.beam[numbers] / (np.linalg.norm(pages.beam[numbers], axis=1, keepdims=True) + 1e-9)
            values = pool_views(totals, weights, confidence, beams, np.searchsorted(owners, np.arange(len(bricks) + 1)))
        elif channel in ("intensity", "coverage"):
            values = np.zeros((len(bricks), BRICK**3), np.float32)
            values[owners] = confidence if channel == "coverage" else totals / (weights + 1e-30)
        else:
            raise SonostreamError(f"There is no channel {channel!r}. Use bone, intensity or coverage.")
        return Bricks(positions, values.take(STORED_AT, axis=1).reshape(-1, BRICK, BRICK, BRICK))

    def snapshot(self, channel: Channel = "bone") -> Volume:
        bricks = self.changed_since(0)
        batches = [self.read(bricks[i : i + _BATCH], channel) for i in range(0, len(bricks), _BATCH)]
        return assemble(batches, self.spacing_mm)

    def _grey_slab(self, grey: Array, grid: ScanGrid, image_to_reference: Matrix) -> Slab:
        if self._grey_raster is None or self._grey_raster[0] is not grid:
            raster = Raster(grid.region.box, grid.pixel_mm, 0.9 * self.spacing_mm)
            self._grey_raster = grid, raster, grid.region.contains(*raster.centres()).astype(np.float32)
        _, raster, inside = self._grey_raster
        placed = image_to_reference @ raster.to_image
        return Slab(raster.average(grey), inside, 255.0, placed, self.spacing_mm, self._grey_falloff)

    def _bone_slab(self, bone: BoneMap, image_to_reference: Matrix) -> Slab:
        grid, raster = bone.grid, bone.grid.raster
        # Uncertainty widens the band but keeps its height, so views that it displaces still agree.
        widened = along_depth(bone.probability, gaussian(self._blur_mm / grid.depth_mm))
        _restore_heights(widened, bone.probability, math.hypot(1, self._blur_mm / _BAND_SIGMA_MM))
        source = (0.0, -1.0, 0.0)
        if fan := grid.region.fan:
            x, y = np.subtract(fan.apex_px, raster.origin_px) / raster.step
            source = (float(x), float(y), 1.0)
        values, weights = grid.flattened(widened), grid.flattened(bone.visibility)
        placed = image_to_reference @ grid.flat_to_image
        return Slab(values, weights, 1.0, placed, self.spacing_mm, self._bone_falloff, source)


@kernel
def _restore_heights(blurred: Array, sharp: Array, most: float) -> None:
    """Scales each line of `blurred` to the peak of the same line of `sharp`, by a factor of at most `most`."""
    depths, lines = sharp.shape
    gains, lower = np.zeros(lines, np.float32), np.full(lines, 1e-9, np.float32)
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
