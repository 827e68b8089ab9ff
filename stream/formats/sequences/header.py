"""What a sequence's header says of its frames, and where their pixels are."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.sequences.axes import Axes, find_axes, index_times_s
from sonostream.stream.formats.sequences.fields import HeaderFields, read_fields

SLICE_DIRECTIONS = {"MF": "A", "UF": "D", "MN": "D", "UN": "A"}
"""Whether PLUS takes the slices to be ascending or descending, where an orientation has only two letters."""
_TYPE_NAMES = {
    "u1": ("met_uchar", "uint8", "uchar", "unsigned char", "uint8_t"),
    "u2": ("met_ushort", "uint16", "ushort", "unsigned short", "unsigned short int", "uint16_t"),
    "i2": ("met_short", "int16", "short", "signed short", "short int", "signed short int", "int16_t"),
}


@dataclass(frozen=True)
class SequenceHeader:
    """A sequence's header, interpreted.

    frame_shape: (rows, columns) or (rows, columns, channels); empty if the file holds poses only.
    slices: how many such planes each image has. With more than one it is a 3-D image.
    first_number: the number in the first frame's field names.
    index_times_s: the frames' times, where 3D Slicer gave them apart from the frames' fields.
    """

    fields: HeaderFields
    axes: Axes
    frame_shape: tuple[int, ...]
    slices: int
    dtype: np.dtype
    orientation: str
    compressed: bool
    data_path: Path
    data_offset: int
    first_number: int
    index_times_s: Array | None

    def frame_fields(self, index: int) -> dict[str, str]:
        """The fields of the frame at this place in the file, counted from zero."""
        fields = self.fields.of_frame(self.first_number + index)
        if self.index_times_s is not None:
            fields.setdefault("Timestamp", repr(float(self.index_times_s[index])))
        return fields

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one stored image: a frame's, after the number of slices if it is 3-D."""
        return (self.slices, *self.frame_shape) if self.slices > 1 else self.frame_shape

    @property
    def pixel_mm(self) -> tuple[float, float] | None:
        """The pixel size that the file states. PLUS ignores it, so in a file with poses it means nothing."""
        sizes = self.axes.spacing_mm[:2]
        if self.fields.per_frame or len(sizes) < 2 or not all(0 < size < 0.999 for size in sizes):
            return None
        return round(sizes[0], 9), round(sizes[1], 9)


def read_header(path: Path) -> SequenceHeader:
    """Read and check the header of a .mha, .mhd, .nrrd or .nhdr file."""
    fields = read_fields(path)
    image_type = fields.text("UltrasoundImageType")
    if image_type.upper().startswith("RF"):
        raise SonostreamError(f"It holds RF data ({image_type}), not B-mode. Scan-convert it with PLUS first.")
    axes = find_axes(fields)
    frame_shape = _frame_shape(axes)
    data_file = _data_file(fields)
    return SequenceHeader(
        fields=fields,
        axes=axes,
        frame_shape=frame_shape,
        slices=axes.image_size[2] if axes.has_volume_frames else 1,
        dtype=_pixel_type(fields) if frame_shape else np.dtype(np.uint8),
        orientation=_orientation(fields),
        compressed=_is_compressed(fields) if frame_shape else False,
        data_path=path.parent / data_file if data_file else path,
        data_offset=0 if data_file else fields.end,
        first_number=_first_number(fields, axes.frames),
        index_times_s=index_times_s(fields, axes),
    )


def is_sweep(path: Path) -> bool:
    """Whether a file holds 2-D frames, tracked 3-D images or poses, and not one or more untracked volumes.

    Whatever cannot be read counts as a sweep, so that the sweep's reader explains it.
    """
    try:
        fields = read_fields(path)
        axes = find_axes(fields)
    except SonostreamError:
        return True
    if axes.has_volume_frames:
        return any(b"Transform=" in lines for lines in fields.per_frame.values())
    if axes.frames == 1 or len(axes.image_size) != 2 or axes.frame_axis == 0:
        return True
    if axes.is_stack:
        return len(fields.per_frame) > 1  # ITK keeps a sequence's fields, but calls every axis one of space.
    # Older versions of PLUS call a reconstructed volume's third axis a list.
    return bool(fields.per_frame) or (bool(fields.text("kinds")) and not axes.has_slice_spacing)


def is_single_picture(path: Path) -> bool:
    """Whether a file holds one 2-D image and no poses."""
    try:
        fields = read_fields(path)
        axes = find_axes(fields)
    except SonostreamError:
        return False
    return axes.frames == 1 and not axes.has_volume_frames and not fields.per_frame


def _frame_shape(axes: Axes) -> tuple[int, ...]:
    if math.prod(axes.image_size) <= 1:
        return ()
    if len(axes.image_size) < 2 or math.prod(axes.image_size[3:]) != 1:
        size = " x ".join(map(str, axes.image_size))
        raise SonostreamError(f"It holds images of {size}, which are neither 2-D nor 3-D.")
    columns, rows = axes.image_size[:2]
    if axes.channels == 1:
        return rows, columns
    return rows, columns, axes.channels


def _first_number(fields: HeaderFields, frames: int) -> int:
    """Zero, unless every frame has fields and they start later, as in MATLAB's files and trimmed ones."""
    first = min(fields.per_frame, default=0)
    if len(fields.per_frame) == frames and max(fields.per_frame, default=0) == first + frames - 1:
        return first
    return 0


def _data_file(fields: HeaderFields) -> str:
    """The name of the file that holds the pixels. It is empty if they follow the header."""
    if any(fields.text(name, default="0") != "0" for name in ("HeaderSize", "byte skip", "line skip")):
        raise SonostreamError("Its data follows a skipped block (HeaderSize, byte skip or line skip).")
    name = fields.text("ElementDataFile", "data file", default="LOCAL")
    words = name.split()
    if words[:1] == ["LIST"] or ("%" in name and len(words) > 3):
        raise SonostreamError("Its frames are each in a file of their own. Save them as one .mha or .nrrd file.")
    if "\0" in name or len(name) > 255:
        raise SonostreamError(f"The name of its pixel file is damaged: {name[:40]!r}.")
    return "" if name.upper() == "LOCAL" else name


def _is_compressed(fields: HeaderFields) -> bool:
    encoding = fields.text("encoding", default="raw").lower()
    if not fields.flag("BinaryData", default=True):
        encoding = "text"
    if encoding not in ("raw", "gz", "gzip"):
        raise SonostreamError(f"Its encoding is {encoding}; only raw and gzip are read.")
    return encoding != "raw" or fields.flag("CompressedData")


def _pixel_type(fields: HeaderFields) -> np.dtype:
    name = fields.text("ElementType", "type", default="missing")
    big_endian = (
        fields.flag("BinaryDataByteOrderMSB") or fields.flag("ElementByteOrderMSB") or fields.text("endian") == "big"
    )
    for code, names in _TYPE_NAMES.items():
        if name.lower().removesuffix("_array") in names:
            return np.dtype(code).newbyteorder(">" if big_endian else "<")
    raise SonostreamError(
        f"Its pixel type is {name}; B-mode frames have 8-bit or 16-bit pixels. It may be a volume, and not a sweep."
    )


def _orientation(fields: HeaderFields) -> str:
    """Two letters, or three where the slices' direction is not the one that the first two imply."""
    letters = fields.text("UltrasoundImageOrientation").upper()
    if letters[:2] in ("", "??", "XX"):
        return "MF"
    if letters[:2] not in SLICE_DIRECTIONS:
        raise SonostreamError(
            f"Its orientation is {letters[:3]}, an RF or transposed layout. B-mode is MF, UF, MN or UN."
        )
    if letters[2:] in ("A", "D") and letters[2] != SLICE_DIRECTIONS[letters[:2]]:
        return letters
    return letters[:2]
