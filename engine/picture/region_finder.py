"""Finds the imaged region from the frames so far, within what the configuration gives.

The evidence is each pixel's brightest value. Text and scale marks are thin, so an opening removes them.
An edge is believed only where it is straight or a true arc: a ragged one is where the echoes faded, and
the dark beyond it is shadow that the bone map needs.
"""

from functools import reduce

import msgspec
import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config, Fan, Probe
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.geometry.region import Box, Region
from sonostream.engine.picture.pixels import MIN_SIDE_PX

_WORKING_SIDE = 320
_REFIT_GROWTH = 1.03
_BRIGHTEST_BACKGROUND = 48


class FinderState(msgspec.Struct, frozen=True):
    brightest: np.ndarray
    background: int
    lit_at_fit: int
    region: Region


class RegionFinder:
    """One finder serves one frame size and pixel size."""

    def __init__(self, config: Config, shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> None:
        probe = config.probe
        if probe and probe.image_size_px not in (None, (shape[1], shape[0])):
            probe = None
        left, top, right, bottom = _given_box(config, probe, shape, pixel_mm)
        self._linear = probe is not None and probe.geometry == "linear"
        self._given_fan = config.fan or (probe.fan(pixel_mm) if probe else None)
        self._aspect = pixel_mm[1] / pixel_mm[0]
        self._step = -(-max(right - left, bottom - top) // _WORKING_SIDE)
        self._clip = (left, top, right, bottom)
        self._window = np.s_[top:bottom, left:right]
        self._brightest = np.zeros((bottom - top, right - left), np.uint8)
        self._background = 0
        self._lit_at_fit = -1
        self.region = Region(self._clip, self._given_fan)

    def add(self, grey: Array) -> None:
        if self._given_fan:
            return
        np.maximum(self._brightest, grey[self._window], out=self._brightest)
        if self._lit() > self._lit_at_fit * _REFIT_GROWTH:
            self._background = min(int(np.percentile(self._brightest[::4, ::4], 3)), _BRIGHTEST_BACKGROUND)
            self._lit_at_fit = self._lit()
            self.region = self._fit()

    def state(self) -> FinderState:
        return FinderState(self._brightest.copy(), self._background, self._lit_at_fit, self.region)

    def restore(self, state: FinderState) -> None:
        self._brightest = state.brightest.copy()
        self._background = state.background
        self._lit_at_fit = state.lit_at_fit
        self.region = state.region

    def _lit(self) -> int:
        return int(np.count_nonzero(self._brightest[::8] > self._background + 1))

    def _fit(self) -> Region:
        step, (left, top, right, bottom) = self._step, self._clip
        lit = self._brightest[::step, ::step] > self._background + 1
        solid = _opened(lit)
        labels, _ = ndimage.label(solid)
        areas = np.bincount(labels.ravel(), minlength=2)[1:]
        if areas.max() < 0.03 * lit.size:
            return Region(self._clip)
        body = np.append(False, areas >= 0.2 * areas.max())[labels]
        fan = None if self._linear else _find_fan(body, self._aspect)
        if not (fan or self._linear):
            # Dark speckle and lost contact leave holes in a fan's sides. Close them, and try again.
            labels, _ = ndimage.label(_opened(~_opened(~lit)))
            mended = labels == np.bincount(labels[body]).argmax()
            if fan := _find_fan(mended, self._aspect):
                body = mended
        x0, y0, x1, y1 = _find_box(body, curved_top=fan is not None)
        # An edge lies somewhere between two samples, so keep to the lit one.
        box = (
            left + x0 * step,
            top + y0 * step,
            right if x1 == lit.shape[1] else left + (x1 - 1) * step + 1,
            bottom if y1 == lit.shape[0] else top + (y1 - 1) * step + 1,
        )
        if min(box[2] - box[0], box[3] - box[1]) < MIN_SIDE_PX:
            return Region(self._clip)
        if fan:
            apex = (left + fan.apex_px[0] * step, top + fan.apex_px[1] * step)
            fan = Fan(apex, (fan.radius_px[0] * step, fan.radius_px[1] * step), fan.angles_deg, fan.aspect)
        return Region(box, fan)


def _opened(mask: Array) -> Array:
    """By a square of five cells. SciPy's filters would hold a frame up for milliseconds."""
    for _ in range(2):
        padded = np.pad(mask, 2, constant_values=True)
        rows = reduce(np.logical_and, (padded[n : n + mask.shape[0]] for n in range(5)))
        mask = ~reduce(np.logical_and, (rows[:, n : n + mask.shape[1]] for n in range(5)))
    return mask


def _given_box(config: Config, probe: Probe | None, shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> Box:
    boxes = [(0.0, 0.0, float(shape[1]), float(shape[0]))]
    if config.clip_px:
        x, y, width, height = config.clip_px
        boxes.append((x, y, x + width, y + height))
    if probe and probe.geometry == "linear" and probe.face_px and probe.width_mm and probe.depth_mm:
        (middle, face), half = probe.face_px, probe.width_mm / pixel_mm[0] / 2
        boxes.append((middle - half + 0.5, face, middle + half + 0.5, face + probe.depth_mm / pixel_mm[1]))
    left, top = (round(max(box[side] for box in boxes)) for side in (0, 1))
    right, bottom = (round(min(box[side] for box in boxes)) for side in (2, 3))
    if min(right - left, bottom - top) < MIN_SIDE_PX:
        message = f"The configuration's clip rectangle or probe lies outside the {shape[1]} x {shape[0]} frame."
        raise UnusableFrameError("outside_frame", message)
    return left, top, right, bottom


def _find_box(body: Array, curved_top: bool) -> Box:
    per_row, columns = body.sum(axis=1), np.flatnonzero(body.any(axis=0))
    rows = np.flatnonzero(per_row)
    wide = per_row > (0.25 if curved_top else 0.6) * (columns[-1] - columns[0])
    top = rows[0] if curved_top or wide[rows[0] : rows[0] + 2].any() else 0
    bottom = rows[-1] + 1 if wide[max(rows[-1] - 1, 0) : rows[-1] + 1].any() else len(body)
    return int(columns[0]), int(top), int(columns[-1]) + 1, int(bottom)


def _find_fan(body: Array, aspect: float) -> Fan | None:
    """The fan whose sides are the body's two straight, mirrored edges, if it has them."""
    edge = body.copy()
    edge[1:-1, 1:-1] &= ~(body[:-2, 1:-1] & body[2:, 1:-1] & body[1:-1, :-2] & body[1:-1, 2:])
    rows, columns = np.divmod(np.flatnonzero(edge), body.shape[1])
    outline = np.column_stack([columns / aspect, rows])
    sides = _straight_sides(outline, shortest=0.06 * np.ptp(rows))
    pairs = [
        (a, b)
        for a in sides
        for b in sides
        if a[0] < 0 < b[0] and abs(a[0] + b[0]) < 5 and a[2] + b[2] > 0.25 * np.ptp(rows)
    ]
    if not pairs:
        return None
    (first, first_point, _), (last, last_point, _) = max(pairs, key=lambda pair: pair[0][2] + pair[1][2])
    directions = np.array([np.sin(np.radians([first, last])), np.cos(np.radians([first, last]))])
    apex = first_point + directions[:, 0] * np.linalg.solve(directions, last_point - first_point)[0]

    offsets = outline - apex
    radii, angles = np.hypot(*offsets.T), np.degrees(np.arctan2(*offsets.T))
    sector = np.clip((angles - first) / (last - first) * 16, 0, 15).astype(int)
    nearest, farthest = np.full(16, np.inf), np.zeros(16)
    np.minimum.at(nearest, sector, radii)
    np.maximum.at(farthest, sector, radii)
    near, far = float(radii.min()), float(radii.max())
    # Skin that bulges under a linear probe has sloping sides too, but its top is no arc about their apex.
    arc_top = np.mean(nearest < 1.25 * near) > 0.6 and np.mean(nearest < near + 0.04 * far) > 0.6 and near > 0.05 * far
    flat_top = last < 35 and np.ptp(outline[rows <= rows.min() + 1, 0]) > 1.5 * near * np.tan(np.radians(last))
    if not (arc_top or flat_top or (near < 0.12 * far and last < 60)):
        return None
    if np.mean(farthest > far - 2) < 0.3:
        far = max(far, len(body) - apex[1])
    return Fan((float(apex[0] * aspect), float(apex[1])), (near, float(far)), (first, last), aspect)


def _straight_sides(outline: Array, shortest: float) -> list[tuple[float, Array, float]]:
    """Upper edges of the hull that the outline really follows: angle from straight down, a point, length."""
    hull = ConvexHull(outline)
    sides = []
    for (*normal, offset), ends in zip(hull.equations, hull.simplices, strict=True):
        if normal[1] > -0.08 or abs(normal[0]) < 0.08 or np.ptp(outline[ends], axis=0).max() < shortest / 3:
            continue
        points = outline[outline @ normal + offset > -1.5]
        centre = points.mean(axis=0)
        direction = np.linalg.eigh(np.cov(points.T))[1][:, 1]
        direction *= np.sign(direction[1])
        along = np.sort((points - centre) @ direction)
        gaps = np.diff(along)
        length = gaps[gaps < 3].sum()
        if length >= max(shortest, 0.6 * (along[-1] - along[0])):
            sides.append((float(np.degrees(np.arctan2(*direction))), centre, float(length)))
    return sides
