"""MetaImage volumes, whose positions are LPS."""

import math
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sonostream.engine.arrays import LPS_TO_RAS, Array, affine
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.files.parsing import CUT_OFF
from sonostream.stream.formats.volumes.stored import NOT_A_VOLUME, StoredImage, describes_frames
from sonostream.stream.formats.volumes.voxel_data import AT_END, ZLIB, Encoding, VoxelData, write_voxels

_Fields = dict[str, str]

_TYPE_NAMES = {
    "i1": "MET_CHAR",
    "u1": "MET_UCHAR",
    "i2": "MET_SHORT",
    "u2": "MET_USHORT",
    "i4": "MET_INT",
    "u4": "MET_UINT",
    "i8": "MET_LONG_LONG",
    "u8": "MET_ULONG_LONG",
    "f4": "MET_FLOAT",
    "f8": "MET_DOUBLE",
}
_TYPES = {name: code for code, name in _TYPE_NAMES.items()} | {"MET_LONG": "i4", "MET_ULONG": "u4"}
_MAX_LINE_BYTES = 1 << 20


def read_metaimage(path: Path) -> StoredImage:
    """Read a .mha file, or a .mhd with its data file."""
    with path.open("rb") as file:
        fields = _read_header(file)
        offset = file.tell()
    sizes = [int(word) for word in fields["dimsize"].split()]
    rank = len(sizes)
    if rank not in (3, 4) or int(fields.get("elementnumberofchannels", 1)) != 1:
        raise SonostreamError(NOT_A_VOLUME)
    voxels = _voxel_data(path, offset, fields, sizes).read()
    spacing = _numbers(fields, ["elementspacing", "elementsize"], np.ones(rank))
    origin = _numbers(fields, ["offset", "position", "origin"], np.zeros(rank))
    directions = _numbers(fields, ["transformmatrix", "rotation", "orientation"], np.eye(rank))
    voxel_to_lps = affine(directions[:3, :3] * spacing[:3, None], origin[:3])
    return StoredImage(list(voxels), LPS_TO_RAS @ voxel_to_lps, is_sweep=describes_frames(fields))


def write_metaimage(file: BinaryIO, volume: Volume) -> None:
    """Write a volume as compressed MetaImage."""
    file.write(_header(volume, packed_bytes=0))
    start = file.tell()
    write_voxels(file, volume.voxels, ZLIB)
    packed_bytes = file.tell() - start
    file.seek(0)
    file.write(_header(volume, packed_bytes))


def _header(volume: Volume, packed_bytes: int) -> bytes:
    """The header, whose length does not depend on `packed_bytes`."""
    voxel_to_lps = LPS_TO_RAS @ volume.voxel_to_reference
    fields = {
        "ObjectType": "Image",
        "NDims": "3",
        "BinaryData": "True",
        "BinaryDataByteOrderMSB": "False",
        "CompressedData": "True",
        "CompressedDataSize": f"{packed_bytes:<12}",
        "TransformMatrix": _words((voxel_to_lps[:3, :3] / volume.spacing_mm).T),
        "Offset": _words(voxel_to_lps[:3, 3]),
        "ElementSpacing": _words(volume.spacing_mm),
        "DimSize": _words(np.array(volume.voxels.shape[::-1])),
        "ElementType": _TYPE_NAMES[volume.voxels.dtype.str[1:]],
        "ElementDataFile": "LOCAL",
    }
    return "".join(f"{key} = {value}\n" for key, value in fields.items()).encode()


def _words(numbers: Array) -> str:
    return " ".join(map(str, numbers.ravel().tolist()))


def _read_header(file: BinaryIO) -> _Fields:
    """The fields, by their names in lower case. ElementDataFile is always the last."""
    fields: _Fields = {}
    while "elementdatafile" not in fields:
        line = file.readline(_MAX_LINE_BYTES).decode("utf-8-sig", errors="surrogateescape")
        if not line:
            raise SonostreamError(CUT_OFF)
        key, equals, value = line.partition("=")
        if line.strip() and not equals and not fields:
            raise SonostreamError("It has no MetaImage header.")
        fields[key.strip().lower()] = value.strip()
    return fields


def _numbers(fields: _Fields, names: list[str], default: Array) -> Array:
    """The first of these synonymous fields that is present, in the shape of `default`."""
    for name in names:
        if name in fields:
            return np.array(fields[name].split(), float).reshape(default.shape)
    return default


def _is_true(fields: _Fields, name: str, default: str = "False") -> bool:
    return fields.get(name, default)[:1] in ("T", "t", "1")


def _voxel_data(path: Path, offset: int, fields: _Fields, sizes: list[int]) -> VoxelData:
    data_file = fields["elementdatafile"]
    if data_file.upper().split()[0] == "LIST" or re.search(r"%\d*d", data_file):
        raise SonostreamError("Its voxels are spread over several files. Save it as one .mha.")
    if data_file.upper() != "LOCAL":
        path = path.parent / data_file
        offset = 0
    header_size = int(fields.get("headersize", 0))
    encoding: Encoding = "raw"
    if not _is_true(fields, "binarydata", "True"):
        encoding = "text"
    elif _is_true(fields, "compresseddata"):
        encoding = "deflate"
    is_big_endian = _is_true(fields, "binarydatabyteordermsb") or _is_true(fields, "elementbyteordermsb")
    return VoxelData(
        path=path,
        offset=header_size if header_size > 0 else offset,
        shape=(math.prod(sizes[3:]), *sizes[2::-1]),
        dtype=np.dtype((">" if is_big_endian else "<") + _TYPES[fields["elementtype"].upper()]),
        encoding=encoding,
        skip=AT_END if header_size == -1 and encoding == "raw" else 0,
        packed_bytes=int(fields.get("compresseddatasize", 0)) or None,
    )
