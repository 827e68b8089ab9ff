"""Which of a file's axes are the image's, which holds colours and which counts frames."""

import math
import re
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.sequences.fields import HeaderFields

_LIST_KINDS = ("list", "time")
_SPACE_KINDS = ("domain", "space")
_SECONDS_IN = {"": 1.0, "s": 1.0, "sec": 1.0, "ms": 1e-3, "us": 1e-6}


@dataclass(frozen=True)
class Axes:
    """A file's axes.

    image_size: columns, rows and any further sizes in space.
    frame_axis: the number of the axis that counts frames, or None for a single image.
    is_stack: whether that axis is one of space. The frames are then pictures in a stack, or a volume's slices.
    spacing_mm: along each axis of space, as far as the file gives it.
    """

    image_size: list[int]
    channels: int
    frames: int
    frame_axis: int | None
    is_stack: bool
    spacing_mm: list[float]

    @property
    def has_volume_frames(self) -> bool:
        """Whether each frame is a 3-D image."""
        return math.prod(self.image_size[2:]) > 1

    @property
    def has_slice_spacing(self) -> bool:
        """Whether the third axis has a spacing, other than the 1 that programs write when they know none."""
        return len(self.spacing_mm) > 2 and not math.isclose(self.spacing_mm[2], 1, abs_tol=1e-4)


def find_axes(fields: HeaderFields) -> Axes:
    """Interpret the sizes and kinds. Without kinds, the last of three or more axes counts frames."""
    if fields.is_nrrd:
        sizes = fields.whole_numbers("sizes")
    else:
        sizes = fields.whole_numbers("DimSize", default=f"0 0 {len(fields.per_frame)}")
    kinds = fields.text("kinds").lower().split()
    if len(kinds) != len(sizes):
        kinds = _usual_kinds(fields, sizes)
    in_space = [axis for axis, kind in enumerate(kinds) if kind in _SPACE_KINDS]
    lists = [axis for axis, kind in enumerate(kinds) if kind in _LIST_KINDS]
    if len(lists) == 2 and lists[0] == 0:
        lists.pop(0)  # Some writers call the colours a list too.
    others = [axis for axis in range(len(sizes)) if axis not in in_space + lists]
    if others not in ([], [0]) or lists not in ([], [0], [len(sizes) - 1]):
        raise SonostreamError(f"Its axes are {' '.join(kinds)[:80]}, which is no sequence of images.")

    is_stack = not lists and len(in_space) == 3
    if is_stack:
        lists = [in_space.pop()]
    return Axes(
        image_size=[sizes[axis] for axis in in_space],
        channels=sizes[0] if others else fields.whole_numbers("ElementNumberOfChannels", default="1")[0],
        frames=sizes[lists[0]] if lists else 1,
        frame_axis=lists[0] if lists else None,
        is_stack=is_stack,
        spacing_mm=_spacing_mm(fields),
    )


def _usual_kinds(fields: HeaderFields, sizes: list[int]) -> list[str]:
    if len(sizes) < 3:
        return ["domain"] * len(sizes)
    if fields.is_nrrd and sizes[0] in (3, 4):
        return ["vector", *_usual_kinds(fields, sizes[1:])]
    return ["domain"] * (len(sizes) - 1) + ["list"]


def _spacing_mm(fields: HeaderFields) -> list[float]:
    try:
        if directions := re.findall(r"\(([^()]*)\)", fields.text("space directions")):
            return [math.hypot(*map(float, direction.split(","))) for direction in directions]
        return [abs(float(word)) for word in fields.text("ElementSpacing", "spacings").split() if word != "nan"]
    except ValueError:
        return []


def index_times_s(fields: HeaderFields, axes: Axes) -> Array | None:
    """The frames' times in a 3D Slicer `.seq.nrrd`. None if its index is not a time, or there is no index."""
    if axes.frame_axis is None:
        return None
    words = fields.text(f"axis {axes.frame_axis} index values").split()
    label = _quoted_word(fields.text("labels"), axes.frame_axis)
    unit = _quoted_word(fields.text("units"), axes.frame_axis)
    if not words or label not in ("", "time") or unit not in _SECONDS_IN:
        return None
    if len(words) != axes.frames:
        raise SonostreamError(f"It declares {axes.frames:,} frames but gives {len(words):,} times.")
    try:
        times = np.array([float(unquote(word)) for word in words])
    except ValueError:
        return None
    return times * _SECONDS_IN[unit] if np.isfinite(times).all() else None


def _quoted_word(text: str, axis: int) -> str:
    words = re.findall(r'"([^"]*)"', text)
    return words[axis].lower() if axis < len(words) else ""
