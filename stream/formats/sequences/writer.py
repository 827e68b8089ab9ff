"""Writes a PLUS sequence (.mha, .mhd or .nrrd) frame by frame."""

import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, Self

import numpy as np
from zlib_ng import zlib_ng

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.engine.picture.pixels import check_layout
from sonostream.stream.formats.files.outputs import check_output, explained, replacing
from sonostream.stream.formats.sequences.reader import reorient

SUFFIXES = (".mha", ".mhd", ".nrrd")
_META_TYPES = {"uint8": "MET_UCHAR", "uint16": "MET_USHORT", "int16": "MET_SHORT"}
_FAST_LEVEL = 2
_ZLIB = zlib_ng.MAX_WBITS
_GZIP = 16 + zlib_ng.MAX_WBITS


class SequenceWriter:
    """Writes frames in a `with` block. The file appears when the block ends without an error.

    The header comes first but depends on every frame, so fields and pixels wait in temporary files.

    orientation: how to store the pixels, in PLUS's letters. Frames are given as MF.
    """

    def __init__(self, path: str | Path, compress: bool = True, orientation: str = "MF") -> None:
        self._path = Path(path)
        self._orientation = orientation
        self._suffix = check_output(self._path, SUFFIXES)
        self._is_nrrd = self._suffix == ".nrrd"
        self._deflate = None
        if compress:
            self._deflate = zlib_ng.compressobj(_FAST_LEVEL, wbits=_GZIP if self._is_nrrd else _ZLIB)
        self._shape: tuple[int, ...] = ()
        self._dtype = ""
        self._count = 0

    @property
    def data_path(self) -> Path:
        """The file that gets the pixels. For a `.mhd` it is another than the header's."""
        if self._suffix != ".mhd":
            return self._path
        return self._path.with_suffix(".zraw" if self._deflate else ".raw")

    def __enter__(self) -> Self:
        with explained(self._path), ExitStack() as stack:
            self._fields = stack.enter_context(TemporaryFile(dir=self._path.parent))
            self._pixels = stack.enter_context(TemporaryFile(dir=self._path.parent))
            self._temporary_files = stack.pop_all()
        return self

    def write(self, frame: Frame) -> None:
        """Add a frame. All must have the same size and type of pixel."""
        shape = frame.pixels.shape
        dtype = frame.pixels.dtype.name
        check_layout(shape, dtype)
        if self._count and (shape, dtype) != (self._shape, self._dtype):
            raise SonostreamError(
                f"Frame {self._count} is {shape} {dtype}; the sequence's frames are {self._shape} {self._dtype}."
            )
        lines = self._frame_lines(frame)
        stored = reorient(frame.pixels, self._orientation)
        data = stored.astype(stored.dtype.newbyteorder("<"), copy=False).tobytes()
        with explained(self._path):
            self._fields.write(lines.encode())
            self._pixels.write(self._deflate.compress(data) if self._deflate else data)
        self._shape = shape
        self._dtype = dtype
        self._count += 1

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with explained(self._path), self._temporary_files:
            if error_type is None:
                self._finish()

    def _frame_lines(self, frame: Frame) -> str:
        fields = {}
        for name, matrix in frame.transforms.items():
            status = frame.statuses.get(name, "OK")
            if not (re.fullmatch(r"[^\s=:#]+", name) and re.fullmatch(r"[^\r\n#]+", status)):
                raise SonostreamError(f"A sequence cannot hold the transform {name!r} with status {status!r}.")
            fields[f"{name}Transform"] = " ".join(map(repr, np.asarray(matrix, float).reshape(16).tolist()))
            fields[f"{name}TransformStatus"] = status
        fields["Timestamp"] = repr(float(frame.time_s))
        fields["Status" if self._is_nrrd else "ImageStatus"] = "OK" if frame.image_valid else "INVALID"
        equals = ":=" if self._is_nrrd else " = "
        return "".join(f"Seq_Frame{self._count:04d}_{name}{equals}{value}\n" for name, value in fields.items())

    def _finish(self) -> None:
        if not self._count:
            raise SonostreamError(f"There are no frames to write to {self._path}.")
        if self._deflate:
            self._pixels.write(self._deflate.flush())
        data_bytes = self._pixels.tell()
        self._pixels.seek(0)
        with replacing(self._path) as draft:
            with draft.open("wb") as file:
                self._write_header(file, data_bytes)
                if self.data_path == self._path:
                    shutil.copyfileobj(self._pixels, file)
            # The header is on the disk by now, so a full disk cannot leave the old one with new pixels.
            if self.data_path != self._path:
                with replacing(self.data_path) as data_draft, data_draft.open("wb") as file:
                    shutil.copyfileobj(self._pixels, file)

    def _write_header(self, file: BinaryIO, data_bytes: int) -> None:
        if self._is_nrrd:
            general = self._nrrd_header()
            last = ""
        else:
            general = self._meta_header(data_bytes)
            last = f"ElementDataFile = {'LOCAL' if self.data_path == self._path else self.data_path.name}"
        file.write("".join(f"{line}\n" for line in general).encode())
        self._fields.seek(0)
        shutil.copyfileobj(self._fields, file)
        file.write(os.fsencode(f"{last}\n"))

    def _meta_header(self, data_bytes: int) -> list[str]:
        rows, columns, *channels = self._shape
        lines = [
            "ObjectType = Image",
            "NDims = 3",
            "BinaryData = True",
            "BinaryDataByteOrderMSB = False",
            f"CompressedData = {self._deflate is not None}",
        ]
        if self._deflate:
            lines.append(f"CompressedDataSize = {data_bytes}")
        return [
            *lines,
            f"DimSize = {columns} {rows} {self._count}",
            "Kinds = domain domain list",
            f"ElementNumberOfChannels = {channels[0] if channels else 1}",
            "ElementSpacing = 1 1 1",
            f"ElementType = {_META_TYPES[self._dtype]}",
            "Offset = 0 0 0",
            "TransformMatrix = 1 0 0 0 1 0 0 0 1",
            f"UltrasoundImageOrientation = {self._orientation}",
            "UltrasoundImageType = BRIGHTNESS",
        ]

    def _nrrd_header(self) -> list[str]:
        rows, columns, *channels = self._shape
        return [
            "NRRD0004",
            f"type: {self._dtype}",
            f"dimension: {3 + len(channels)}",
            f"sizes: {' '.join(map(str, [*channels, columns, rows, self._count]))}",
            f"kinds: {'vector ' if channels else ''}domain domain list",
            "endian: little",
            f"encoding: {'gz' if self._deflate else 'raw'}",
            f"ultrasound image orientation:={self._orientation}",
            "ultrasound image type:=BRIGHTNESS",
        ]
