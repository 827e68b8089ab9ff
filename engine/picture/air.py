"""Notices a frame with no echoes from the body: a blank one, or a probe in air.

In air, the probe's lens rings. Every scan line then shows the same few echoes, fading from the face down.
Wires and a tank's floor are sparse too, but they differ from line to line or begin well below the face.
"""

import msgspec
import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.geometry.region import Region
from sonostream.engine.jit import kernel
from sonostream.engine.picture.pixels import read_only
from sonostream.engine.picture.thumbnail import RUN, SHAPE, Thumbnail, cells_inside, lattice

_LINES = 9
_MOST_SAMPLES = 240
_BRIGHTEST_NOISE = 45
_BRIGHTEST_BLANK = 20


class EmptyFrame(msgspec.Struct, frozen=True):
    """A frame that was found to be empty: its thumbnail's sums, and its brightest pixel."""

    sums: np.ndarray
    brightest: int


class AirCheck:
    """Judges frames of one size that image one region."""

    def __init__(self, region: Region, frame_shape: tuple[int, ...]) -> None:
        self.inside = cells_inside(region, frame_shape)
        left, top, right, bottom = region.box
        guesses = [region]
        if bottom - top < frame_shape[0] / 2:
            # A region that was learnt from the ring-down alone ends with it, and its shape is in doubt.
            bottom = frame_shape[0]
            guesses = [Region((left, top, right, bottom))]
            if fan := region.fan:
                longer = replace(fan, radius_px=(fan.radius_px[0], max(bottom - fan.apex_px[1], fan.radius_px[1])))
                guesses.insert(0, Region(guesses[0].box, longer))
        self._window = np.s_[top:bottom, left:right]
        y, x = lattice(frame_shape)
        across, along = guesses[0].to_scan(x + RUN / 2, y[:, None])
        self._deep = cells_inside(guesses[0], frame_shape) & (along > 0.55) & (np.abs(across - 0.5) < 0.4)
        count = min(bottom - top, _MOST_SAMPLES)
        samples = (np.arange(count) + 0.5) / count
        bundles = [guess.to_pixels(np.linspace(0.14, 0.86, _LINES)[:, None], samples) for guess in guesses]
        if guesses[-1].fan is None:  # It may be a fan that no tissue has shown yet, whose middle lines are plumb.
            bundles.append(guesses[-1].to_pixels(np.linspace(0.492, 0.508, _LINES)[:, None], samples))
        x, y = np.stack(bundles, axis=1).round()
        self._x_px = np.ascontiguousarray(x.clip(left + 1, right - 2), np.int32)
        self._y_px = np.ascontiguousarray(y.clip(top, bottom - 1), np.int32)

    def judge(self, grey: Array, thumbnail: Thumbnail, last: EmptyFrame | None) -> EmptyFrame | None:
        """None if the frame shows more than noise and the lens's ring-down. Otherwise, what to pass as `last`.

        last: given while the frames are empty. Noise can hide the rings now and then, but it adds no echo.
        """
        mean, highest, rings = _judge(read_only(grey), thumbnail.sums, self.inside, self._deep, self._x_px, self._y_px)
        is_dim = mean <= _BRIGHTEST_BLANK and highest <= 3.5 * mean + 8
        if rings or (is_dim and self._is_featureless(grey, thumbnail.sums / RUN, mean)):
            return EmptyFrame(thumbnail.sums, int(grey[self._window].max()))
        if last and self._adds_no_echo(grey, thumbnail.sums, last):
            return last
        return None

    def _adds_no_echo(self, grey: Array, sums: Array, last: EmptyFrame) -> bool:
        if grey[self._window].max() > 1.5 * last.brightest + 10:
            return False
        old = _patches(last.sums * self.inside)
        new = _patches(sums * self.inside)
        return bool(np.all(new <= 1.5 * old + 3 * RUN) and np.abs(new - old).sum() <= 0.3 * old.sum())

    def _is_featureless(self, grey: Array, levels: Array, mean: float) -> bool:
        """Whether a dim frame is even. Noise may grow with depth, but has no patches, and no lone bright point."""
        if grey[self._window].max() > 8 * mean + 24:
            return False
        if self._deep.any() and mean > 1.2 * levels[self._deep].mean() + 0.5:
            return False
        is_whole = _patches(self.inside) == 1
        patches = _patches(levels)
        across = np.abs(patches[:, 3:] - patches[:, :-3])[is_whole[:, 3:] & is_whole[:, :-3]]
        down = np.abs(patches[1:] - patches[:-1])[is_whole[1:] & is_whole[:-1]]
        steps = np.append(across, down)
        return bool(np.count_nonzero(steps > 0.6 + 0.4 * mean) <= 0.02 * len(steps))


def _patches(cells: Array) -> Array:
    """The means of blocks of four by four cells."""
    return np.asarray(cells.reshape(SHAPE[0] // 4, 4, SHAPE[1] // 4, 4).mean(axis=(1, 3)))


@kernel
def _judge(grey: Array, sums: Array, inside: Array, deep: Array, x_px: Array, y_px: Array) -> tuple[float, float, bool]:
    """The mean and the highest level of the cells inside, and whether the frame is a ring-down alone.

    x_px, y_px: (bundles, lines, samples). If there are several bundles, the last holds only the middle lines.
    """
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
    is_narrow = False
    for bundle in range(len(x_px)):
        is_middle = bundle > 0 and bundle == len(x_px) - 1
        if rings or not is_dark_below or (is_middle and not is_narrow):
            break
        levels = _sampled(grey, x_px[bundle], y_px[bundle])
        rings = _is_ring_down(levels, floor, not is_middle)
        is_narrow = max(levels[0].max(), levels[-1].max()) < 0.5 * levels.max()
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
def _is_ring_down(levels: Array, floor: float, may_be_one_band: bool) -> bool:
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
    spacing = _ring_spacing(profile[:extent], floor)
    if not fades or spacing == 0:
        return False
    return _rings_cross_all_lines(levels, faces, profile, spacing) or _each_line_rings(levels, faces, floor, spacing)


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
def _ring_spacing(profile: Array, floor: float) -> int:
    """The samples between the first peaks, if three or more are evenly spaced and grow no brighter. Otherwise 0."""
    peaks = np.zeros(6, np.int64)
    count = 0
    lowest = profile[0]
    for sample in range(len(profile)):
        level = profile[sample]
        peak = profile[peaks[count]]
        has_dipped = peak - lowest > max(8.0, 0.25 * (peak - floor))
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
        return 0
    spacings = peaks[1 : count + 1] - peaks[:count]
    heights = profile[peaks[: count + 1]] - floor
    if spacings.max() > 1.4 * spacings.min() + 1 or (heights[2:] > 1.2 * heights[1:-1]).any():
        return 0
    return int(spacings[0])


@kernel
def _rings_cross_all_lines(levels: Array, faces: Array, profile: Array, spacing: int) -> bool:
    """Whether the lines ripple together. Speckle's ripples cancel in the profile, and a ring's do not."""
    half = max(spacing // 2, 1)
    shared = own = 0.0
    for line in range(_LINES):
        if faces[line] < 0:
            continue
        for sample in range(half, min(3 * spacing, len(profile) - faces[line] - half)):
            shared += (profile[sample] - profile[sample + half]) ** 2
            own += (levels[line, faces[line] + sample] - levels[line, faces[line] + sample + half]) ** 2
    return shared > 0.5 * own


@kernel
def _each_line_rings(levels: Array, faces: Array, floor: float, spacing: int) -> bool:
    """Whether most lines have rings of about this spacing on their own. Lines that cut arcs askew are out of step."""
    lit = ringing = 0
    for line in range(_LINES):
        if faces[line] >= 0:
            lit += 1
            ringing += 0.7 * spacing <= _ring_spacing(levels[line, faces[line] :], floor) <= 1.4 * spacing
    return ringing > 0.6 * lit
