"""DICOM volumes and segmentations: classic series, enhanced multi-frame files and DICOM SEG."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import LPS_TO_RAS, Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.volumes.dicom_series import find_stack
from sonostream.stream.formats.volumes.dicom_slices import Slice, read_pixels
from sonostream.stream.formats.volumes.stacking import WIDEST_BRIDGE_MM, Stack
from sonostream.stream.formats.volumes.stored import Segment, StoredImage, check_shape

_Choice = dict[int, int]
"""For each level of a stack, in order, which slice to use."""


def read_dicom(path: Path) -> StoredImage:
    """Read a folder, a multi-frame file, or the series of one slice. A CT's values are Hounsfield units."""
    slices = sorted(find_stack(path), key=lambda one: (one.file.acquired, one.frame))
    first = slices[0]
    names = first.file.segment_names
    next(read_pixels(slices[-1:]))  # A compressed file that is cut off fails now, before the work.
    stack = Stack([one.placement for one in slices], first.step_mm, omits_empty=bool(names))
    reader = _StackReader(slices, stack)
    if first.file.full_value is None:
        choices = _repeats(slices, stack)
        check_shape((len(choices), *stack.shape))
        layers = [reader.volume(choice, smooth=not names) for choice in choices]
        segments = [Segment(name, number) for number, name in names.items() if number]
    else:
        layers, segments = reader.segmentation(names, first.file.full_value)
    return StoredImage(
        layers=layers,
        voxel_to_reference=LPS_TO_RAS @ stack.voxel_to_lps,
        segments=segments,
        is_sized=all(one.is_sized for one in slices),
        note="" if names else _note(stack),
    )


def _note(stack: Stack) -> str:
    if not stack.is_resampled:
        return ""
    note = "The slices are uneven, or some are missing, so they were resampled."
    if None in stack.blends:
        note += f" Gaps over {WIDEST_BRIDGE_MM:g} mm were left empty."
    return note


def _repeats(slices: list[Slice], stack: Stack) -> list[_Choice]:
    """The slices of each volume. There are several if every level was imaged several times."""
    at_level: list[dict[tuple[str, int], int]] = [{} for _ in range(stack.level_count)]
    for index, one in enumerate(slices):
        at_level[stack.levels[index]].setdefault((one.file.instance, one.frame), index)  # Copies count once.
    indices = [list(distinct.values()) for distinct in at_level]
    counts = [len(own) for own in indices]
    if min(counts) != max(counts) and np.median(counts) > 1:
        raise SonostreamError("It holds several passes over the same slices, and they are not all complete.")
    return [{level: own[repeat] for level, own in enumerate(indices)} for repeat in range(min(counts))]


class _StackReader:
    """Fills a stack's grid, holding two slices at a time."""

    def __init__(self, slices: list[Slice], stack: Stack) -> None:
        self._slices = slices
        self._stack = stack

    def volume(self, choice: _Choice, smooth: bool) -> Array:
        """The (z, y, x) voxels. Gaps hold the lowest value. smooth: False for labels, which must not be mixed."""
        voxels = None
        lowest = np.inf
        for plane, pixels in self._planes(choice, _rescaled, smooth):
            if voxels is None:
                voxels = np.empty(self._stack.shape, pixels.dtype)
            voxels = voxels.astype(np.promote_types(voxels.dtype, pixels.dtype), copy=False)
            voxels[plane] = pixels
            lowest = min(lowest, pixels.min())
        assert voxels is not None
        voxels[[blend is None for blend in self._stack.blends]] = lowest if smooth else 0
        return voxels

    def segmentation(self, names: dict[int, str], full_value: int) -> tuple[list[Array], list[Segment]]:
        """Label maps of the segment numbers. A segment goes in the first layer where it overlaps no other."""
        choices: dict[int, _Choice] = {number: {} for number in names}
        for index in np.argsort(self._stack.levels).tolist():
            number = self._slices[index].segment
            if number is None and len(names) == 1:
                number = min(names)
            if number not in choices:
                raise SonostreamError("One of its frames belongs to no segment.")
            choices[number][int(self._stack.levels[index])] = index
        dtype = np.min_scalar_type(max(names))
        layers = [np.zeros(self._stack.shape, dtype)]
        segments = []
        for number, choice in choices.items():
            masks = dict(self._planes(choice, lambda _, stored: stored > full_value / 2, smooth=False))
            is_free = [not any(layer[plane][mask].any() for plane, mask in masks.items()) for layer in layers]
            if not any(is_free):
                check_shape((len(layers) + 1, *self._stack.shape))
                layers.append(np.zeros(self._stack.shape, dtype))
                is_free.append(True)
            layer = is_free.index(True)
            for plane, mask in masks.items():
                layers[layer][plane][mask] = number
            segments.append(Segment(names[number], number, layer))
        return layers, segments

    def _planes(
        self, choice: _Choice, convert: Callable[[Slice, Array], Array], smooth: bool
    ) -> Iterator[tuple[int, Array]]:
        """Each plane's number and pixels, for the planes that the chosen slices reach."""
        decoded = zip(choice.items(), read_pixels(self._slices[index] for index in choice.values()), strict=True)
        held: dict[int, Array] = {}

        def pixels_at(wanted: int) -> Array:
            while wanted not in held:
                (level, index), stored = next(decoded)
                held[level] = self._stack.fitted(index, convert(self._slices[index], stored), smooth)
                held.pop(level - 2, None)
            return held[wanted]

        for plane, blend in enumerate(self._stack.blends):
            if blend is None:
                continue
            if smooth and blend.weight:
                yield plane, _mixed(pixels_at(blend.lower), pixels_at(blend.upper), blend.weight)
            elif blend.nearest in choice:
                yield plane, pixels_at(blend.nearest)


def _mixed(lower: Array, upper: Array, weight: float) -> Array:
    mixed = lower * np.float32(1 - weight) + upper * np.float32(weight)
    dtype = np.promote_types(lower.dtype, upper.dtype)
    return mixed if dtype.kind == "f" else mixed.round().astype(dtype)


def _rescaled(one: Slice, stored: Array) -> Array:
    """A slice's real values, in 16 bits where they fit."""
    if one.slope == 1 and one.intercept == 0:
        return stored.astype(stored.dtype.newbyteorder("="), copy=False)
    values = stored * np.float32(one.slope) + np.float32(one.intercept)
    is_whole = stored.dtype.kind != "f" and one.slope % 1 == 0 and one.intercept % 1 == 0
    limits = np.iinfo(np.int16)
    if is_whole and limits.min <= values.min() and values.max() <= limits.max:
        return values.astype(np.int16)
    return values.astype(np.float32, copy=False)
