"""Streams the frames of a PLUS sequence (.mha, .mhd, .nrrd, .nhdr), one in memory at a time."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from zlib_ng import zlib_ng

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.picture.pixels import check_layout
from sonostream.stream.formats.sequences.header import read_header
from sonostream.stream.formats.sweeps.sweep import Sweep

_READ_BYTES = 1 << 16
_ZLIB_OR_GZIP = 32 + zlib_ng.MAX_WBITS


def reorient(pixels: Array, orientation: str) -> Array:
    """Between a stored orientation and MF, either way. Matrices always refer to the MF image."""
    return pixels[:: -1 if orientation[1] == "N" else 1, :: -1 if orientation[0] == "U" else 1]


class SequenceFile(Sweep):
    """Iterating gives MF frames. Afterwards `warning` says if the file was cut off."""

    kind = "PLUS sequence"

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._header = read_header(path)
            if self._header.frame_shape:
                check_layout(self._header.frame_shape, self._header.dtype.name)
                if not self._header.data_path.is_file():
                    raise SonostreamError(f"Its pixel file {self._header.data_path} is missing.")
        except SonostreamError as error:
            raise SonostreamError(f"Cannot read {path}. {error}") from error
        self.orientation = self._header.orientation
        self.has_images = bool(self._header.frame_shape and self._header.count)

    def __len__(self) -> int:
        return self._header.count

    def times_s(self) -> Array:
        return np.array([pose_from_fields(self._header.fields(index)).time_s for index in range(len(self))])

    def poses(self) -> Iterator[Pose]:
        """Every frame's transforms, without reading a pixel."""
        return (pose_from_fields(self._header.fields(index)) for index in sorted(self._header.frame_fields))

    def __iter__(self) -> Iterator[Frame]:
        header = self._header
        if not self.has_images:
            raise SonostreamError(f"{self.path} holds no images, only tracker poses.")
        size, whole = math.prod(header.frame_shape) * header.dtype.itemsize, 0
        with header.data_path.open("rb") as file:
            file.seek(header.data_offset)
            blocks = self._inflated(file, size) if header.compressed else iter(lambda: file.read(size), b"")
            for block in blocks:
                if whole == header.count:
                    raise SonostreamError(f"{self.path} holds more pixels than its header's sizes account for.")
                if len(block) < size:
                    break
                pixels = np.frombuffer(block, header.dtype).reshape(header.frame_shape)
                pixels = reorient(pixels.astype(header.dtype.name, copy=False), self.orientation)
                fields = header.fields(whole)
                pose, status = pose_from_fields(fields), fields.get("ImageStatus", fields.get("Status", "OK"))
                yield Frame(pixels, pose.transforms, pose.time_s, pose.statuses, status.upper() == "OK")
                whole += 1
                if whole == header.count and not header.compressed and not file.read(3).strip():
                    break  # An editor may have added a line ending.
        if whole == 0:
            raise SonostreamError(f"{self.path} is cut off before the end of its first frame.")
        if whole < header.count:
            self.warning = f"{self.path} is cut off: only {whole} of its {header.count} frames are whole."

    def _inflated(self, file: BinaryIO, size: int) -> Iterator[bytes]:
        """Blocks of `size`. Reading to the stream's end checks its checksum."""
        stream = zlib_ng.decompressobj(_ZLIB_OR_GZIP)
        pieces: list[bytes] = []
        missing = size
        while not stream.eof:
            packed = stream.unconsumed_tail or file.read(_READ_BYTES)
            try:
                pieces.append(stream.decompress(packed, missing))
            except zlib_ng.error as error:  # type: ignore[misc]
                raise SonostreamError(f"The compressed pixels of {self.path} are damaged ({error}).") from error
            if not (packed or pieces[-1]):
                break
            missing -= len(pieces[-1])
            if not missing:
                yield b"".join(pieces)
                pieces, missing = [], size
        if missing < size:
            yield b"".join(pieces)


def pose_from_fields(fields: dict[str, str]) -> Pose:
    transforms, statuses = {}, {}
    for field, text in fields.items():
        if field.endswith("Transform"):
            name = field.removesuffix("Transform")
            statuses[name] = fields.get(f"{field}Status", "").upper() or "OK"
            try:
                transforms[name] = np.array(text.split(), np.float64).reshape(4, 4)
            except ValueError:
                transforms[name], statuses[name] = np.eye(4), "NOT_16_NUMBERS"
    try:
        time_s = float(fields.get("Timestamp", fields.get("UnfilteredTimestamp", "0")))
    except ValueError:
        time_s = 0.0
    return Pose(transforms, time_s if math.isfinite(time_s) else 0.0, statuses)
