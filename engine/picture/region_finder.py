"""Finds the imaged region from the frames so far, within what the configuration gives.

The evidence is each cell's brightest level, and whether it has ever differed from its neighbours.
An edge is believed only where it is straight or a true arc: a ragged one is where the echoes faded, and the dark
beyond it is shadow that the bone map needs.
"""

import math

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config, Fan, Probe
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.geometry.region import PixelBox, Region
from sonostream.engine.jit import kernel
from sonostream.engine.picture.body import (
    FLAT_DIFFERENCE,
    CellBox,
    background_level,
    extent,
    find_body,
    find_panels,
    mended,
)
from sonostream.engine.picture.fan_fit import FanFit, fit_fan
from sonostream.engine.picture.pixels import MIN_SIDE_PX, read_only

_WORKING_SIDE = 320
_REFIT_GROWTH = 0.03
_SETTLED_GROWTH = 0.25


class RegionFit(msgspec.Struct, frozen=True):
    """A region, and what else its outline says.

    face_px: the first and last column of the probe's face, where both ends are plainly seen.
    upside_down: the outline is a fan that opens upwards.
    """

    region: Region
    face_px: tuple[float, float] | None = None
    upside_down: bool = False


class FinderState(msgspec.Struct, frozen=True):
    brightest: np.ndarray
    rough_bits: np.ndarray
    background: int
    lit_at_fit: tuple[int, int]
    fit: RegionFit


class RegionFinder:
    """Learns the region of frames of one size and one pixel size."""

    def __init__(self, config: Config, shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> None:
        probe = config.probe
        if probe and probe.image_size_px not in (None, (shape[1], shape[0])):
            probe = None
        self._clip = _given_box(config, probe, shape, pixel_mm)
        left, top, right, bottom = self._clip
        self._linear = probe is not None and probe.geometry == "linear"
        self._given_fan = config.fan or (probe.fan(pixel_mm) if probe else None)
        self._aspect = pixel_mm[1] / pixel_mm[0]
        self._step = math.ceil(max(right - left, bottom - top) / _WORKING_SIDE)
        cells = (math.ceil((bottom - top) / self._step), math.ceil((right - left) / self._step))
        self._brightest = np.zeros(cells, np.uint8)
        self._rough = np.zeros(cells, bool)
        self._background = 0
        self._lit_at_fit = (-1, -1)
        self.fit = RegionFit(Region(self._clip, self._given_fan))

    def add(self, grey: Array) -> None:
        """Learn from a frame. The region is fitted again once the lit area has grown."""
        if self._given_fan:
            return
        _accumulate(read_only(grey), self._clip[0], self._clip[1], self._step, self._brightest, self._rough)
        if self._has_grown():
            self._background = background_level(self._brightest)
            self.fit = self._fitted()
            self._lit_at_fit = self._count_lit()

    def state(self) -> FinderState:
        return FinderState(
            self._brightest.copy(), np.packbits(self._rough), self._background, self._lit_at_fit, self.fit
        )

    def restore(self, state: FinderState) -> None:
        self._brightest = state.brightest.copy()
        self._rough = np.unpackbits(state.rough_bits, count=self._rough.size).reshape(self._rough.shape) > 0
        self._background = state.background
        self._lit_at_fit = state.lit_at_fit
        self.fit = state.fit

    def _count_lit(self) -> tuple[int, int]:
        """How many cells of every fourth row are lit, and how many outside the region's box are rough too."""
        lit = self._brightest[::4] > self._background + 1
        rough = lit & self._rough[::4]
        left, top, right, bottom = (
            (side - self._clip[n % 2]) // self._step for n, side in enumerate(self.fit.region.box)
        )
        rough[top // 4 : bottom // 4 + 1, left : right + 1] = False
        return int(np.count_nonzero(lit)), int(np.count_nonzero(rough))

    def _has_grown(self) -> bool:
        """A fit takes milliseconds, so a region whose sides are plain is left alone until echoes appear outside it."""
        lit, outside = self._count_lit()
        lit_before, outside_before = self._lit_at_fit
        if outside - outside_before > _REFIT_GROWTH * lit_before:
            return True
        return lit - lit_before > (_SETTLED_GROWTH if self.fit.face_px else _REFIT_GROWTH) * lit_before

    def _fitted(self) -> RegionFit:
        panels = find_panels(self._brightest, self._rough, self._background)
        background = self._background
        if panels.any():
            background = min(background, background_level(np.where(panels, 255, self._brightest)))
        lit = (self._brightest > background + 1) & ~panels
        limits = _box_between(panels)
        body = find_body(lit)
        if body is None:
            return RegionFit(Region(self._in_pixels(limits)))
        if not self._linear and not _fills_its_corners(body):
            closed = mended(lit, body)
            upright = fit_fan(closed, self._aspect)
            if upright is None:  # Mending may have joined text to it.
                closed = body
                upright = fit_fan(body, self._aspect)
            if upright is None or not upright.plain:
                inverted = fit_fan(closed[::-1], self._aspect)
                is_better = inverted is not None and (upright is None or inverted.support > 1.5 * upright.support)
                if inverted and is_better and inverted.plain and _stands_alone(inverted.fan, lit[::-1]):
                    return RegionFit(Region(self._clip), upside_down=True)
            if upright:
                return self._fan_region(upright, closed, limits)
        return self._linear_region(body, limits)

    def _fan_region(self, fit: FanFit, body: Array, limits: CellBox) -> RegionFit:
        step = self._step
        apex_x = self._clip[0] + fit.fan.apex_px[0] * step
        apex_y = self._clip[1] + fit.fan.apex_px[1] * step
        near, far = (radius * step for radius in fit.fan.radius_px)
        fan = Fan((apex_x, apex_y), (near, far), fit.fan.angles_deg, self._aspect)
        region = Region(self._in_pixels(_fan_box(body, fit.fan, limits)), fan)
        if not fit.whole or region.geometry == "phased":
            return RegionFit(region)
        first, last = (apex_x + near * math.sin(math.radians(angle)) * self._aspect for angle in fan.angles_deg)
        return RegionFit(region, (first, last))

    def _linear_region(self, body: Array, limits: CellBox) -> RegionFit:
        cells = _linear_box(body, self._brightest, limits)
        left, top, right, bottom = cells
        box = self._in_pixels(cells)
        shares = (body[top:bottom, left : left + 2].any(axis=1), body[top:bottom, right - 2 : right].any(axis=1))
        if min(share.mean() for share in shares) < 0.35:
            return RegionFit(Region(box))
        return RegionFit(Region(box), (float(box[0]), float(box[2] - 1)))

    def _in_pixels(self, cells: CellBox) -> PixelBox:
        """An edge lies somewhere between two cells, so it keeps to the lit one."""
        left, top, right, bottom = self._clip
        rows, columns = self._brightest.shape
        if cells[2] < columns:
            right = left + (cells[2] - 1) * self._step + 1
        if cells[3] < rows:
            bottom = top + (cells[3] - 1) * self._step + 1
        left += cells[0] * self._step
        top += cells[1] * self._step
        if min(right - left, bottom - top) < MIN_SIDE_PX:
            return self._clip
        return left, top, right, bottom


@kernel
def _accumulate(grey: Array, left: int, top: int, step: int, brightest: Array, rough: Array) -> None:
    rows, columns = brightest.shape
    last = np.uint64(grey.shape[1] - 1)
    for row in range(rows):
        line = grey[top + row * step]
        below = grey[min(top + row * step + step, len(grey) - 1)]
        for column in range(columns):
            x = np.uint64(left + column * step)
            level = np.int32(line[x])
            beside = np.int32(line[min(x + np.uint64(step), last)])
            difference = max(abs(level - beside), abs(level - np.int32(below[x])))
            brightest[row, column] = max(brightest[row, column], level)
            rough[row, column] |= difference > FLAT_DIFFERENCE


def _given_box(config: Config, probe: Probe | None, shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> PixelBox:
    """The part of the frame that the configuration's clip rectangle and linear probe leave."""
    boxes = [(0.0, 0.0, float(shape[1]), float(shape[0]))]
    if config.clip_px:
        x, y, width, height = config.clip_px
        boxes.append((x, y, x + width, y + height))
    if probe and probe.geometry == "linear" and probe.face_px and probe.width_mm and probe.depth_mm:
        middle, face = probe.face_px
        half_width = probe.width_mm / pixel_mm[0] / 2
        boxes.append((middle - half_width + 0.5, face, middle + half_width + 0.5, face + probe.depth_mm / pixel_mm[1]))
    left, top = (round(max(box[side] for box in boxes)) for side in (0, 1))
    right, bottom = (round(min(box[side] for box in boxes)) for side in (2, 3))
    if min(right - left, bottom - top) < MIN_SIDE_PX:
        message = f"The configuration's clip rectangle or probe lies outside the {shape[1]} x {shape[0]} frame."
        raise UnusableFrameError("outside_frame", message)
    return left, top, right, bottom


def _box_between(panels: Array) -> CellBox:
    """What is left of the screen without the bars along its edges."""
    free = ~panels & (panels.mean(axis=1, keepdims=True) < 0.9) & (panels.mean(axis=0) < 0.9)
    if not free.any():
        return 0, 0, panels.shape[1], panels.shape[0]
    return extent(free)


def _fills_its_corners(body: Array) -> bool:
    """Whether a mask is plainly a rectangle, which spares the search for a fan."""
    left, top, right, bottom = extent(body)
    sides = body[top:bottom, [min(left + 1, right - 1), max(right - 2, left)]]
    return bool(sides[: max(len(sides) // 5, 1)].mean() > 0.9)


def _stands_alone(fan: Fan, lit: Array) -> bool:
    """Whether a fan is mostly lit, and the screen beside it is dark but for some text."""
    y, x = np.ogrid[0 : lit.shape[0] : 3, 0 : lit.shape[1] : 3]
    inside = Region((0, 0, lit.shape[1], lit.shape[0]), fan).contains(x, y)
    some = lit[::3, ::3]
    return bool(np.sum(some & inside) > 0.45 * np.sum(inside) and np.sum(some & ~inside) < 0.15 * np.sum(~inside))


def _linear_box(body: Array, brightest: Array, limits: CellBox) -> CellBox:
    left, top, right, bottom = extent(body)
    is_wide = body.sum(axis=1) > 0.6 * (right - left - 1)
    is_one_echo = bottom - top < 0.15 * len(body)  # Such as a tank's floor, with water above it.
    if is_one_echo or not is_wide[top : top + 2].any():
        top = min(limits[1], top)
    if not is_wide[max(bottom - 2, 0) : bottom].any() or _ends_in_an_echo(brightest[:bottom, left:right], body):
        bottom = max(limits[3], bottom)
    return left, top, right, bottom


def _ends_in_an_echo(levels: Array, body: Array) -> bool:
    """Whether the last of these rows are a bright line and its fading tail, under which lies shadow and no margin."""
    last_rows = levels[-max(len(body) // 12, 8) :].mean(axis=1)
    fades_out = last_rows[-2:].mean() < 0.3 * last_rows.max()
    return bool(fades_out or last_rows.max() > max(1.8 * np.median(levels[::4, ::4]), 128))


def _fan_box(body: Array, fan: Fan, limits: CellBox) -> CellBox:
    """The window that a fan is shown in. A side that is cut straight has its mirror image, even in the dark."""
    left, top, right, bottom = extent(body)
    axis = fan.apex_px[0]
    near, far = fan.radius_px
    half_width = far * math.sin(math.radians(min(max(np.abs(fan.angles_deg)), 90))) * fan.aspect
    reach = max(axis - left, right - 1 - axis)
    is_left_cut, is_right_cut = (
        _longest_run(side.max(axis=1)) > 0.08 * (far - near)
        for side in (body[:, left : left + 2], body[:, right - 2 : right])
    )
    is_wider_side_cut = is_left_cut if axis - left >= right - 1 - axis else is_right_cut
    is_centred = abs(left + right - 1 - 2 * axis) < 0.03 * reach
    if (is_wider_side_cut and reach > 0.75 * half_width) or (is_left_cut and is_right_cut and is_centred):
        half_width = min(half_width, reach)
    if body[max(bottom - 2, 0) : bottom].any(axis=0).sum() < 0.3 * (right - left):
        bottom = max(bottom, min(math.ceil(fan.apex_px[1] + far) + 1, limits[3]))
    if axis - half_width < left - 2:
        left = max(round(axis - half_width), min(limits[0], left))
    if axis + half_width > right + 1:
        right = min(round(axis + half_width) + 1, max(limits[2], right))
    return left, top, right, bottom


def _longest_run(flags: Array) -> int:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return int((edges[1::2] - edges[::2]).max(initial=0))
