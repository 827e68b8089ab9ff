"""Writes a PLUS sequence (.mha, .mhd or .nrrd) frame by frame."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import numpy as np
from zlib_ng import zlib_ng

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.engine.picture.pixels import check_layout
from sonostream.stream.formats.files.outputs import check_output, replacing
from sonostream.stream.formats.sequences.reader import reorient

SUFFIXES = (".mha", ".mhd", ".nrrd")
_META_TYPES = {"uint8": "MET_UCHAR", "uint16": "MET_USHORT", "int16": "MET_SHORT"}


class SequenceWriter:
    """Use it in a `with` block. The file appears when the block ends without an error.

    The header comes first but depends on every frame, so fields and pixels wait in temporary files.
    """

    def __init__(self, path: str | Path, compress: bool = True, orientation: str = "MF") -> None:
        self._path, self._orientation = Path(path), orientation
        self._suffix = check_output(self._path, SUFFIXES)
        self._nrrd = self._suffix == ".nrrd"
        self._deflate = zlib_ng.compressobj(2, wbits=31 if self._nrrd else 15) if compress else None
        self._layout: tuple[tuple[int, ...], str] = ((), "")
        self._count = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._fields = stack.enter_context(TemporaryFile(dir=self._path.parent))
            self._pixels = stack.enter_context(TemporaryFile(dir=self._path.parent))
            self._files = stack.pop_all()
        return self

    def write(self, frame: Frame) -> None:
        layout = (frame.pixels.shape, frame.pixels.dtype.name)
        check_layout(*layout)
        if self._count and layout != self._layout:
            raise SonostreamError(f"Frame {self._count} is {layout}; the sequence's frames are {self._layout}.")
        fields = {}
        for name, matrix in frame.transforms.items():
            status = frame.statuses.get(name, "OK")
            if not re.fullmatch(r"[^\s=:#]+ [^\r\n#]+", f"{name} {status}") or " " in name:
                raise SonostreamError(f"A sequence cannot hold the transform {name!r} with status {status!r}.")
            fields[f"{name}Transform"] = " ".join(map(repr, np.asarray(matrix, float).reshape(16).tolist()))
            fields[f"{name}TransformStatus"] = status
        fields["Timestamp"] = repr(float(frame.time_s))
        fields["Status" if self._nrrd else "ImageStatus"] = "OK" if frame.image_valid else "INVALID"
        equals = ":=" if self._nrrd else " = "
        for name, value in fields.items():
            self._fields.write(f"Seq_Frame{self._count:04d}_{name}{equals}{value}\n".encode())
        stored = reorient(frame.pixels, self._orientation)
        data = stored.astype(stored.dtype.newbyteorder("<"), copy=False).tobytes()
        self._pixels.write(self._deflate.compress(data) if self._deflate else data)
        self._layout, self._count = layout, self._count + 1

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._files:
            if error_type is None:
                self._finish()

    def _finish(self) -> None:
        if not self._count:
            raise SonostreamError(f"There are no frames to write to {self._path}.")
        if self._deflate:
            self._pixels.write(self._deflate.flush())
        header = self._nrrd_header() if self._nrrd else self._meta_header(self._pixels.tell())
        self._fields.seek(0)
        self._pixels.seek(0)
        detached = self._path.with_suffix(".zraw" if self._deflate else ".raw") if self._suffix == ".mhd" else None
        with replacing(self._path) as draft, draft.open("wb") as file:
            file.write("\n".join([*header, ""]).encode())
            shutil.copyfileobj(self._fields, file)
            file.write(
                b"\n" if self._nrrd else f"ElementDataFile = {detached.name if detached else 'LOCAL'}\n".encode()
            )
            if detached is None:
                shutil.copyfileobj(self._pixels, file)
            else:
                with replacing(detached) as data_draft, data_draft.open("wb") as data:
                    shutil.copyfileobj(self._pixels, data)

    def _meta_header(self, data_bytes: int) -> list[str]:
        (rows, columns, *channels), dtype = self._layout
        return [
            "ObjectType = Image",
            "NDims = 3",
            "BinaryData = True",
            "BinaryDataByteOrderMSB = False",
            f"CompressedData = {self._deflate is not None}",
            *([f"CompressedDataSize = {data_bytes}"] if self._deflate else []),
            f"DimSize = {columns} {rows} {self._count}",
            "Kinds = domain domain list",
            f"ElementNumberOfChannels = {channels[0] if channels else 1}",
            "ElementSpacing = 1 1 1",
            f"ElementType = {_META_TYPES[dtype]}",
            "Offset = 0 0 0",
            "TransformMatrix = 1 0 0 0 1 0 0 0 1",
            f"UltrasoundImageOrientation = {self._orientation}",
            "UltrasoundImageType = BRIGHTNESS",
        ]

    def _nrrd_header(self) -> list[str]:
        (rows, columns, *channels), dtype = self._layout
        return [
            "NRRD0004",
            f"type: {dtype}",
            f"dimension: {3 + len(channels)}",
            f"sizes: {' '.join(map(str, [*channels, columns, rows, self._count]))}",
            f"kinds: {'vector ' if channels else ''}domain domain list",
            "endian: little",
            f"encoding: {'gz' if self._deflate else 'raw'}",
            f"ultrasound image orientation:={self._orientation}",
            "ultrasound image type:=BRIGHTNESS",
        ]
