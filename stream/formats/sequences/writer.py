"""Writes a PLUS sequence (.mha, .mhd or .nrrd) frame by frame."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple, Self

import numpy as np
from zlib_ng import zlib_ng

from sonostream.engine.arguments import check_kind
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Scan
from sonostream.engine.picture.pixels import check_layout
from sonostream.stream.formats.files.outputs import check_output, explained, replacing
from sonostream.stream.formats.sequences.reader import reorient, reorient_scan
from sonostream.stream.formats.volumes.voxel_data import GZIP, ZLIB

SUFFIXES = (".mha", ".mhd", ".nrrd")
_META_TYPES = {"uint8": "MET_UCHAR", "uint16": "MET_USHORT", "int16": "MET_SHORT"}
_FAST_LEVEL = 2


class _Layout(NamedTuple):
    """An image's size and type. slices: None for a 2-D frame. plane: rows, columns and any channels."""

    slices: int | None
    plane: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{' x '.join(map(str, self.size))}, {self.channels}-channel {self.dtype}"

    @property
    def size(self) -> list[int]:
        """Columns, rows and any slices."""
        rows, columns = self.plane[:2]
        return [columns, rows] if self.slices is None else [columns, rows, self.slices]

    @property
    def channels(self) -> int:
        return self.plane[2] if len(self.plane) > 2 else 1


class SequenceWriter:
    """Writes frames in a `with` block. The file appears when the block ends without an error.

    The header comes first but depends on every frame, so fields and pixels wait in temporary files.

    orientation: how to store the pixels, in PLUS's letters. Frames are given as MF.
    """

    def __init__(self, path: str | Path, compress: bool = True, orientation: str = "MF") -> None:
        if not re.fullmatch("[MU][FN][AD]?", orientation):
            raise SonostreamError(f"The orientation is {orientation!r}; it must be MF, UF, MN or UN.")
        self._path = Path(path)
        self._orientation = orientation
        self._suffix = check_output(self._path, SUFFIXES)
        self._is_nrrd = self._suffix == ".nrrd"
        self._deflate = None
        if compress:
            self._deflate = zlib_ng.compressobj(_FAST_LEVEL, wbits=GZIP if self._is_nrrd else ZLIB)
        self._layout = _Layout(slices=None, plane=(), dtype="")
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

    def write(self, image: Frame | Scan) -> None:
        """Add a frame, or a 3-D image whose Image frame is its voxel indices. All must be alike in size and type."""
        check_kind(image, Frame | Scan, "a Frame or a Scan")
        if isinstance(image, Scan):
            if not image.transforms and not np.allclose(image.volume.voxel_to_reference, np.eye(4)):
                raise SonostreamError("A sequence holds a 3-D image's voxel size in its transforms, not in the image.")
            stored = reorient_scan(image.volume.voxels, self._orientation)
            layout = _Layout(slices=len(stored), plane=stored.shape[1:], dtype=stored.dtype.name)
        else:
            check_layout(image.pixels.shape, image.pixels.dtype.name)
            stored = reorient(image.pixels, self._orientation)
            layout = _Layout(slices=None, plane=stored.shape, dtype=stored.dtype.name)
        check_layout(layout.plane, layout.dtype)
        if self._count and layout != self._layout:
            raise SonostreamError(f"Frame {self._count} is {layout}; the sequence's frames are {self._layout}.")
        lines = self._frame_lines(image)
        data = stored.astype(stored.dtype.newbyteorder("<"), copy=False).tobytes()
        with explained(self._path):
            self._fields.write(lines.encode())
            self._pixels.write(self._deflate.compress(data) if self._deflate else data)
        self._layout = layout
        self._count += 1

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with explained(self._path), self._temporary_files:
            if error_type is None:
                self._finish()

    def _frame_lines(self, frame: Frame | Scan) -> str:
        fields = {}
        for name, matrix in frame.transforms.items():
            status = frame.statuses.get(name, "OK")
            if not (re.fullmatch(r"[^\s=:#]+", name) and re.fullmatch(r"[^\r\n#]+", status)):
                raise SonostreamError(f"A sequence cannot hold the transform {name!r} with status {status!r}.")
            if np.size(matrix) != 16:
                raise SonostreamError(f"{name} has shape {np.shape(matrix)}, not (4, 4).")
            fields[f"{name}Transform"] = " ".join(map(repr, np.asarray(matrix, float).reshape(16).tolist()))
            fields[f"{name}TransformStatus"] = status
        fields["Timestamp"] = repr(float(frame.time_s))
        is_valid = isinstance(frame, Scan) or frame.image_valid
        fields["Status" if self._is_nrrd else "ImageStatus"] = "OK" if is_valid else "INVALID"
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
        sizes = [*self._layout.size, self._count]
        lines = [
            "ObjectType = Image",
            f"NDims = {len(sizes)}",
            "BinaryData = True",
            "BinaryDataByteOrderMSB = False",
            f"CompressedData = {self._deflate is not None}",
        ]
        if self._deflate:
            lines.append(f"CompressedDataSize = {data_bytes}")
        return [
            *lines,
            f"DimSize = {_spaced(sizes)}",
            f"Kinds = {_spaced(self._kinds())}",
            f"ElementNumberOfChannels = {self._layout.channels}",
            f"ElementSpacing = {_spaced(1 for _ in sizes)}",
            f"ElementType = {_META_TYPES[self._layout.dtype]}",
            f"Offset = {_spaced(0 for _ in sizes)}",
            f"TransformMatrix = {_spaced(np.eye(len(sizes), dtype=int).ravel())}",
            f"UltrasoundImageOrientation = {self._orientation}",
            "UltrasoundImageType = BRIGHTNESS",
        ]

    def _nrrd_header(self) -> list[str]:
        sizes = [*self._layout.size, self._count]
        kinds = self._kinds()
        if self._layout.channels > 1:
            sizes.insert(0, self._layout.channels)
            kinds.insert(0, "vector")
        return [
            "NRRD0004",
            f"type: {self._layout.dtype}",
            f"dimension: {len(sizes)}",
            f"sizes: {_spaced(sizes)}",
            f"kinds: {_spaced(kinds)}",
            "endian: little",
            f"encoding: {'gz' if self._deflate else 'raw'}",
            f"ultrasound image orientation:={self._orientation}",
            "ultrasound image type:=BRIGHTNESS",
        ]

    def _kinds(self) -> list[str]:
        return ["domain" for _ in self._layout.size] + ["list"]


def _spaced(values: Iterable[object]) -> str:
    return " ".join(map(str, values))
