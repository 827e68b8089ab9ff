"""The block of voxels behind a NIfTI, NRRD or MetaImage header.

It is read straight into its array, so a CT is in memory once, and a header's word is never taken for the data's size.
"""

import bz2
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
from isal import isal_zlib
from zlib_ng import zlib_ng

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.memory import reserved
from sonostream.stream.formats.files.parsing import CUT_OFF
from sonostream.stream.formats.volumes.stored import check_shape

Encoding = Literal["raw", "deflate", "bzip2", "text"]
"""`deflate` stands for both gzip and zlib."""

GZIP = 31
ZLIB = 15
AT_END = -1
"""As a number of bytes to skip: the voxels are the file's last bytes."""

_GZIP_OR_ZLIB = 47
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 20
_SMALL_BYTES = 64 << 20
_BEST_DEFLATE_RATIO = 1032
_COMPRESSION_LEVEL = 2


@dataclass(frozen=True)
class VoxelData:
    """Where a file's voxels are, and how they are stored.

    offset: where the data starts in the file.
    skip: how many bytes come before the first voxel, after decompression.
    shape: slowest axis first.
    packed_bytes: the compressed size, if the header gives it.
    """

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    encoding: Encoding
    skip: int = 0
    packed_bytes: int | None = None

    def read(self) -> Array:
        """Read the voxels, in this machine's byte order."""
        check_shape(self.shape)
        with self.path.open("rb") as file:
            if self.encoding == "text":
                voxels = self._read_text(file)
            elif self.encoding == "raw":
                voxels = self._read_raw(file)
            else:
                voxels = self._read_compressed(file)
        if not voxels.dtype.isnative:
            voxels = voxels.byteswap(inplace=True).view(voxels.dtype.newbyteorder())
        return voxels.reshape(self.shape)

    @property
    def _count(self) -> int:
        return math.prod(self.shape)

    @property
    def _voxel_bytes(self) -> int:
        return self._count * self.dtype.itemsize

    @property
    def _held_bytes(self) -> int:
        return self.path.stat().st_size - self.offset

    def _read_text(self, file: BinaryIO) -> Array:
        if self._held_bytes < 2 * self._count - 1:
            raise SonostreamError(CUT_OFF)
        file.seek(self.offset)
        values = np.fromstring(file.read().replace(b",", b" "), self.dtype.newbyteorder("="), sep=" ")
        if len(values) < self._count:
            raise SonostreamError(CUT_OFF)
        return values[: self._count]

    def _read_raw(self, file: BinaryIO) -> Array:
        spare = self._held_bytes - self._voxel_bytes
        skip = spare if self.skip == AT_END else self.skip
        if not 0 <= skip <= spare:
            raise SonostreamError(CUT_OFF)
        file.seek(self.offset + skip)
        return np.fromfile(file, self.dtype, self._count)

    def _read_compressed(self, file: BinaryIO) -> Array:
        if self.skip < 0:
            raise SonostreamError("Its header does not say where its compressed voxels begin.")
        needed = self.skip + self._voxel_bytes
        if self.encoding == "deflate" and needed > _BEST_DEFLATE_RATIO * self._held_bytes:
            raise SonostreamError(CUT_OFF)
        # A large file that may be cut off is measured first, which takes no memory.
        if needed > _SMALL_BYTES and not self._looks_whole(file) and sum(map(len, self._chunks(file))) < needed:
            raise SonostreamError(CUT_OFF)
        content = reserved((self._voxel_bytes,), np.uint8)  # Large pages, as `np.empty` asks for, are slow to get.
        position = -self.skip
        for chunk in self._chunks(file):
            start = max(position, 0)
            wanted = np.frombuffer(chunk, np.uint8)[start - position :][: max(len(content) - start, 0)]
            content[start : start + len(wanted)] = wanted
            position += len(chunk)
        if position < len(content):
            raise SonostreamError(CUT_OFF)
        return content.view(self.dtype)

    def _looks_whole(self, file: BinaryIO) -> bool:
        if self.packed_bytes is not None:
            if self._held_bytes < self.packed_bytes:
                raise SonostreamError(CUT_OFF)
            return True
        file.seek(-4, 2)  # A gzip stream ends in its length.
        return int.from_bytes(file.read(), "little") == (self.skip + self._voxel_bytes) % (1 << 32)

    def _chunks(self, file: BinaryIO) -> Iterator[bytes]:
        file.seek(self.offset)
        if self.encoding == "deflate":
            yield from _inflated(file)
            return
        with bz2.open(file) as unpacked:
            while chunk := unpacked.read(_CHUNK_BYTES):
                yield chunk


def _inflated(file: BinaryIO) -> Iterator[bytes]:
    """Decompress zlib, or gzip of one or more members, to the end, where the checksum is."""
    inflater = zlib_ng.decompressobj(_GZIP_OR_ZLIB)
    packed = b""
    while True:
        packed = packed or file.read(_CHUNK_BYTES)
        chunk = inflater.decompress(packed, _CHUNK_BYTES)
        if not (packed or chunk or inflater.eof):
            raise SonostreamError(CUT_OFF)
        yield chunk
        packed = inflater.unconsumed_tail
        if inflater.eof:
            packed = inflater.unused_data + file.read(len(_GZIP_MAGIC))
            if not packed.startswith(_GZIP_MAGIC):
                return
            inflater = zlib_ng.decompressobj(_GZIP_OR_ZLIB)


def is_gzip(path: Path) -> bool:
    """Whether a file is compressed with gzip, whatever its name says."""
    with path.open("rb") as file:
        return file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC


def write_voxels(file: BinaryIO, voxels: Array, wrapping: int | None, header: bytes = b"") -> None:
    """Write (z, y, x) voxels as little-endian numbers, a slice at a time.

    wrapping: GZIP or ZLIB to compress them, or None.
    header: goes before the voxels, inside the compression.
    """
    deflater = isal_zlib.compressobj(_COMPRESSION_LEVEL, wbits=wrapping) if wrapping else None

    def write(content: bytes) -> None:
        file.write(deflater.compress(content) if deflater else content)

    write(header)
    for plane in voxels:
        write(plane.astype(voxels.dtype.newbyteorder("<"), copy=False).tobytes())
    if deflater:
        file.write(deflater.flush())
