"""NRRD files, among them 3D Slicer's segmentations (.seg.nrrd) and sequences (.seq.nrrd). pynrrd parses the header."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np

from sonostream.engine.arrays import LPS_TO_RAS, Matrix, affine
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.files.parsing import CUT_OFF
from sonostream.stream.formats.volumes.stored import NOT_A_VOLUME, Segment, StoredImage, describes_frames
from sonostream.stream.formats.volumes.voxel_data import GZIP, Encoding, VoxelData, write_voxels

_Fields = dict[str, Any]

_TYPE_NAMES = {
    "i1": ["signed char", "int8", "int8_t"],
    "u1": ["unsigned char", "uchar", "uint8", "uint8_t"],
    "i2": ["short", "short int", "signed short", "signed short int", "int16", "int16_t"],
    "u2": ["unsigned short", "ushort", "unsigned short int", "uint16", "uint16_t"],
    "i4": ["int", "signed int", "int32", "int32_t"],
    "u4": ["unsigned int", "uint", "uint32", "uint32_t"],
    "i8": ["long long", "longlong", "long long int", "signed long long", "signed long long int", "int64", "int64_t"],
    "u8": ["unsigned long long", "ulonglong", "unsigned long long int", "uint64", "uint64_t"],
    "f4": ["float"],
    "f8": ["double"],
}
_TYPES = {name: code for code, names in _TYPE_NAMES.items() for name in names}
_ENCODINGS: dict[str, Encoding] = {
    "raw": "raw",
    "gz": "deflate",
    "gzip": "deflate",
    "bz2": "bzip2",
    "bzip2": "bzip2",
    "ascii": "text",
    "text": "text",
    "txt": "text",
}
_SIGNS_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1)}  # Any other space is LPS, as ITK takes it.
_MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "um": 0.001, "microns": 0.001}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_MAX_LINE_BYTES = 1 << 22


def read_nrrd(path: Path) -> StoredImage:
    """Read a .nrrd file, or a .nhdr with its data file."""
    with path.open("rb") as file:
        if file.read(4) != b"NRRD":
            raise SonostreamError("It has no NRRD header.")
        file.seek(0)
        fields = nrrd.read_header(_header_lines(file))
        offset = file.tell()
    if "sizes" not in fields or "encoding" not in fields:
        raise SonostreamError(CUT_OFF)
    sizes = [int(size) for size in fields["sizes"]]
    segments = _segments(fields, is_layered=len(sizes) == 4)
    layer_axis = _layer_axis(fields, is_segmentation=bool(segments))
    voxels = _voxel_data(path, offset, fields, sizes).read()
    layers = [voxels] if layer_axis is None else list(np.moveaxis(voxels, 3 - layer_axis, 0))
    if any(not 0 <= segment.layer < len(layers) for segment in segments):
        raise SonostreamError("A segment lies in a layer that the file does not hold.")
    spatial_axes = [axis for axis in range(len(sizes)) if axis != layer_axis]
    matrix, is_sized = _position(fields, spatial_axes)
    return StoredImage(layers, matrix, segments, is_sized=is_sized, is_sweep=describes_frames(fields))


def write_nrrd(file: BinaryIO, volume: Volume) -> None:
    """Write a volume as compressed NRRD, in LPS."""
    file.write(nrrd_header(volume.voxels.shape, volume.voxels.dtype, volume.voxel_to_reference))
    write_voxels(file, volume.voxels, GZIP)


def nrrd_header(shape: tuple[int, ...], dtype: np.dtype, voxel_to_reference: Matrix) -> bytes:
    """The header for (z, y, x) voxels that follow it, little-endian and compressed with gzip."""
    *axes, origin = (LPS_TO_RAS @ voxel_to_reference)[:3].T
    lines = [
        "NRRD0004",
        f"type: {_TYPE_NAMES[dtype.str[1:]][0]}",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {nrrd.format_number_list(np.array(shape[::-1]))}",
        f"space directions: {nrrd.format_matrix(np.array(axes))}",
        "kinds: domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {nrrd.format_vector(origin)}",
    ]
    return ("\n".join(lines) + "\n\n").encode()


def _header_lines(file: BinaryIO) -> Iterator[str]:
    """The lines as text. Given bytes, pynrrd would drop every letter of a segment's name that is not ASCII."""
    while line := file.readline(_MAX_LINE_BYTES):
        yield line.decode(errors="surrogateescape")


def _segments(fields: _Fields, is_layered: bool) -> list[Segment]:
    """Slicer's segments. Before Slicer 4.11, each had a layer of its own and the label 1."""
    numbers = {int(match[1]) for key in fields if (match := re.fullmatch(r"Segment(\d+)_(ID|Name|LabelValue)", key))}
    segments = []
    for number in sorted(numbers):
        label = int(fields.get(f"Segment{number}_LabelValue", 1))
        layer = int(fields.get(f"Segment{number}_Layer", number if is_layered else 0))
        name = fields.get(f"Segment{number}_Name") or str(label)
        segments.append(Segment(name.encode(errors="surrogateescape").decode(errors="replace"), label, layer))
    return segments


def _layer_axis(fields: _Fields, is_segmentation: bool) -> int | None:
    """Which axis of a 4-D file counts layers or moments. None for a 3-D file."""
    sizes = fields["sizes"]
    kinds = [kind.lower() for kind in fields.get("kinds", ["domain"] * len(sizes))]
    if len(sizes) not in (3, 4) or len(kinds) != len(sizes):
        raise SonostreamError(NOT_A_VOLUME)
    others = [axis for axis, kind in enumerate(kinds) if kind not in _SPATIAL_KINDS]
    if len(sizes) == 3:
        if others not in ([], [2]):  # Older versions of PLUS call a volume's third axis a list.
            raise SonostreamError(NOT_A_VOLUME)
        return None
    undirected = [axis for axis in range(4) if _direction(fields, axis) is None]
    if not others:
        return undirected[0] if len(undirected) == 1 else 3
    axis = others[0]
    if len(others) > 1 or not (is_segmentation or kinds[axis] in ("list", "time") or sizes[axis] == 1):
        raise SonostreamError(NOT_A_VOLUME)
    return axis


def _direction(fields: _Fields, axis: int) -> Any:
    directions = fields.get("space directions")
    if directions is None or directions[axis] is None or np.isnan(directions[axis]).all():
        return None
    return directions[axis][:3]


def _voxel_data(path: Path, offset: int, fields: _Fields, sizes: list[int]) -> VoxelData:
    encoding = _ENCODINGS.get(fields["encoding"].lower())
    if encoding is None:
        raise SonostreamError("Its encoding is not raw, gzip, bzip2 or text.")
    if data_file := fields.get("data file", fields.get("datafile")):
        if data_file.startswith("LIST") or re.search(r"%\d*d", data_file):
            raise SonostreamError("Its voxels are spread over several files. Save it as one .nrrd.")
        path = path.parent / data_file
        offset = 0
    with path.open("rb") as file:
        file.seek(offset)
        for _ in range(fields.get("line skip") or fields.get("lineskip", 0)):
            if not file.readline():
                raise SonostreamError(CUT_OFF)
        offset = file.tell()
    order = ">" if fields.get("endian", "").lower() == "big" else "<"
    return VoxelData(
        path=path,
        offset=offset,
        shape=tuple(sizes[::-1]),
        dtype=np.dtype(order + _TYPES[fields["type"].lower()]),
        encoding=encoding,
        skip=fields.get("byte skip") or fields.get("byteskip", 0),
    )


def _position(fields: _Fields, spatial_axes: list[int]) -> tuple[Matrix, bool]:
    """The matrix from voxels to RAS millimetres, and whether the header gives every axis a size."""
    axes = np.eye(3)
    is_sized = True
    for row, axis in enumerate(spatial_axes):
        direction = _direction(fields, axis)
        if direction is not None:
            axes[row] = direction
        elif "spacings" in fields and not np.isnan(fields["spacings"][axis]):
            axes[row] *= fields["spacings"][axis]
        else:
            is_sized = False
    origin = np.asarray(fields.get("space origin", np.zeros(3)))[:3]
    space = fields.get("space", "").lower()
    if "-" in space:
        space = "".join(word[:1] for word in space.split("-"))
    signs = np.array(_SIGNS_TO_RAS.get(space[:3], (-1, -1, 1)))
    units = fields.get("space units") or ["mm"]
    to_ras_mm = signs * _MM_PER_UNIT.get(units[0].lower(), 1.0)
    return affine(axes * to_ras_mm, origin * to_ras_mm), is_sized
