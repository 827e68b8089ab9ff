"""Notices a frame with no echoes from the body: a blank one, or a probe in air.

In air, the probe's lens rings. Every scan line then shows the same few echoes, fading from the face down.
Wires and a tank's floor are sparse too, but they differ from line to line or begin well below the face.
"""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.geometry.region import Region
from sonostream.engine.jit import kernel
from sonostream.engine.picture.pixels import read_only
from sonostream.engine.picture.thumbnail import RUN, SHAPE, Thumbnail, cells_inside, lattice

_LINES = 9
_MOST_SAMPLES = 240
_BRIGHTEST_NOISE = 45
_BRIGHTEST_BLANK = 20


class AirCheck:
    """Judges frames of one size that image one region."""

    def __init__(self, region: Region, frame_shape: tuple[int, ...]) -> None:
        self.inside = cells_inside(region, frame_shape)
        left, top, right, bottom = region.box
        if bottom - top < frame_shape[0] / 2:  # A region that was learnt from the ring-down alone ends with it.
            bottom = frame_shape[0]
            region = Region((left, top, right, bottom))
        self._window = np.s_[top:bottom, left:right]
        y, x = lattice(frame_shape)
        across, along = region.to_scan(x + RUN / 2, y[:, None])
        self._deep = cells_inside(region, frame_shape) & (along > 0.55) & (np.abs(across - 0.5) < 0.4)
        samples = (np.arange(min(bottom - top, _MOST_SAMPLES)) + 0.5) / min(bottom - top, _MOST_SAMPLES)
        # Before any tissue has shown the fan, the scan lines are known only near the middle.
        spread = region.to_pixels(np.linspace(0.14, 0.86, _LINES)[:, None], samples)
        middle = Region(region.box).to_pixels(np.linspace(0.485, 0.515, _LINES)[:, None], samples)
        x, y = np.stack([spread] if region.fan else [spread, middle], axis=1).round()
        self._x_px = np.ascontiguousarray(x.clip(left + 1, right - 2), np.int32)
        self._y_px = np.ascontiguousarray(y.clip(top, bottom - 1), np.int32)

    def is_empty(self, grey: Array, thumbnail: Thumbnail) -> bool:
        """Whether the frame shows nothing but noise and the lens's ring-down."""
        mean, highest, rings = _judge(read_only(grey), thumbnail.sums, self.inside, self._deep, self._x_px, self._y_px)
        if rings:
            return True
        if mean > _BRIGHTEST_BLANK or highest > 3.5 * mean + 8:
            return False
        return self._is_featureless(grey, thumbnail.sums / RUN, mean)

    def _is_featureless(self, grey: Array, levels: Array, mean: float) -> bool:
        """Whether a dim frame is even. Noise may grow with depth, but has no patches, and no lone bright point."""
        if grey[self._window].max() > 8 * mean + 24:
            return False
        if self._deep.any() and mean > 1.2 * levels[self._deep].mean() + 0.5:
            return False
        blocks = (SHAPE[0] // 4, 4, SHAPE[1] // 4, 4)
        is_whole = self.inside.reshape(blocks).min(axis=(1, 3))
        patches = levels.reshape(blocks).mean(axis=(1, 3))
        across = np.abs(patches[:, 3:] - patches[:, :-3])[is_whole[:, 3:] & is_whole[:, :-3]]
        down = np.abs(patches[1:] - patches[:-1])[is_whole[1:] & is_whole[:-1]]
        steps = np.append(across, down)
        return bool(np.count_nonzero(steps > 0.6 + 0.4 * mean) <= 0.02 * len(steps))


@kernel
def _judge(grey: Array, sums: Array, inside: Array, deep: Array, x_px: Array, y_px: Array) -> tuple[float, float, bool]:
    """The mean and the highest level of the cells inside, and whether the frame is a ring-down alone."""
    total = count = deep_total = deep_count = np.int32(0)
    highest = deep_highest = np.int16(0)
    for row in range(SHAPE[0]):
        for column in range(SHAPE[1]):
            level = np.int16(sums[row, column] * inside[row, column])
            deep_level = np.int16(sums[row, column] * deep[row, column])
            total = np.int32(total + level)
            count = np.int32(count + inside[row, column])
            highest = max(highest, level)
            deep_total = np.int32(deep_total + deep_level)
            deep_count = np.int32(deep_count + deep[row, column])
            deep_highest = max(deep_highest, deep_level)
    if count == 0:
        return 255.0, 255.0, False
    floor = deep_total / (RUN * max(int(deep_count), 1))
    is_dark_below = floor <= _BRIGHTEST_NOISE and deep_highest / RUN <= max(2 * floor + 25, 0.45 * highest / RUN)
    rings = False
    if is_dark_below:
        spread = _sampled(grey, x_px[0], y_px[0])
        rings = _is_ring_down(spread, floor, np.True_)
        outer_peak = max(spread[0].max(), spread[-1].max())
        if not rings and len(x_px) > 1 and outer_peak < 0.5 * spread.max():
            rings = _is_ring_down(_sampled(grey, x_px[1], y_px[1]), floor, np.False_)
    return total / (RUN * count), highest / RUN, rings


@kernel
def _sampled(grey: Array, x_px: Array, y_px: Array) -> Array:
    """(lines, samples): the levels along the scan lines, each a mean of three pixels of a row."""
    levels = np.empty(x_px.shape, np.float32)
    for sample in range(x_px.shape[1]):
        for line in range(_LINES):
            row = grey[y_px[line, sample]]
            x = np.uint64(x_px[line, sample] - 1)
            levels[line, sample] = (np.int32(row[x]) + row[x + np.uint64(1)] + row[x + np.uint64(2)]) / np.float32(3)
    return levels


@kernel
def _is_ring_down(levels: Array, floor: float, may_be_one_band: np.bool_) -> bool:
    """Whether these scan lines show the same regular, fading echoes from the face down, and nothing else."""
    samples = levels.shape[1]
    faces = np.full(_LINES, -1)
    profile = np.zeros(samples, np.float32)
    lit = 0
    highest_face = samples
    for line in range(_LINES):
        peak = levels[line].max()
        if peak < 1.8 * floor + 18:
            continue
        face = 0
        while levels[line, face] < floor + 0.4 * (peak - floor):
            face += 1
        faces[line] = face
        highest_face = min(highest_face, face)
        lit += 1
        for sample in range(samples):
            profile[sample] += levels[line, min(face + sample, samples - 1)]
    if lit < 3 or highest_face > 0.22 * samples:
        return False
    profile /= lit
    peak = profile.max()
    extent = samples * 3 // 4
    while extent > 1 and min(profile[extent - 1], profile[extent - 2] + 10) < floor + max(14, 0.12 * (peak - floor)):
        extent -= 1
    if profile[: extent // 3 + 3].max() < 0.9 * peak or not _lines_agree(levels, faces, profile, extent, floor):
        return False
    starts_at_top = 2 * np.count_nonzero((faces >= 0) & (faces <= 0.06 * samples)) > lit
    is_one_band = starts_at_top and extent <= 0.15 * samples and peak > floor + 50
    if may_be_one_band and is_one_band:
        return True
    third = max(extent // 3, 1)
    fades = profile[extent - third : extent].mean() - floor < 0.7 * (profile[:third].mean() - floor)
    return fades and _has_regular_rings(profile[:extent], floor)


@kernel
def _lines_agree(levels: Array, faces: Array, profile: Array, extent: int, floor: float) -> bool:
    """Whether each line, taken from its face, follows the profile. Stretches are compared, as arcs drift apart."""
    samples = len(profile)
    stretch = max(samples // 24, 3)
    height = profile.max() - floor
    difference = energy = 0.0
    for line in range(_LINES):
        if faces[line] < 0:
            continue
        for start in range(0, samples - faces[line] - stretch, stretch):
            expected = profile[start : start + stretch].mean()
            seen = levels[line, faces[line] + start : faces[line] + start + stretch].mean()
            if start > extent and seen - expected > max(0.15 * height, 12 + 0.5 * floor):
                return False
            if start < extent:
                difference += abs(seen - expected)
                energy += expected - floor
    return difference < 0.22 * energy


@kernel
def _has_regular_rings(profile: Array, floor: float) -> bool:
    """Whether the profile's first peaks, three or more, are evenly spaced and grow no brighter."""
    peaks = np.zeros(6, np.int64)
    count = 0
    lowest = profile[0]
    for sample in range(len(profile)):
        level = profile[sample]
        peak = profile[peaks[count]]
        has_dipped = peak - lowest > max(8.0, 0.33 * (peak - floor))
        if has_dipped and level - lowest > max(6.0, 0.3 * (lowest - floor)):
            if count == len(peaks) - 1:
                break
            count += 1
            peaks[count] = sample
            lowest = level
        elif level > peak:
            peaks[count] = sample
            lowest = level
        lowest = min(lowest, level)
    count = min(count, len(peaks) - 2)  # The last peak may not have been climbed to its top.
    if count < 2:
        return False
    spacings = peaks[1 : count + 1] - peaks[:count]
    heights = profile[peaks[: count + 1]] - floor
    return bool(spacings.max() <= 1.4 * spacings.min() + 1 and (heights[2:] < 1.2 * heights[1:-1]).all())
