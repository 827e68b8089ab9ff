"""Streams the frames of a sequence (.mha, .mhd, .nrrd, .nhdr), one in memory at a time."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Drop, Frame, Pose, Scan
from sonostream.engine.picture.pixels import check_layout, one_channel
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.sequences.header import SLICE_DIRECTIONS, read_header
from sonostream.stream.formats.sweeps.sweep import (
    USUAL_FPS,
    Sweep,
    check_frame_count,
    cut_off_warning,
    not_frames_error,
)

MAX_SCAN_BYTES = 256 << 20
MAX_INTERLEAVED_BYTES = 4 << 30
_READ_BYTES = 1 << 16
_ZLIB_OR_GZIP = 32 + isal_zlib.MAX_WBITS
_TIME_FIELDS = ("Timestamp", "UnfilteredTimestamp")


def reorient(pixels: Array, orientation: str) -> Array:
    """Flip pixels between a stored orientation and MF, either way. Matrices always refer to the MF image."""
    if orientation[0] == "U":
        pixels = pixels[:, ::-1]
    if orientation[1] == "N":
        pixels = pixels[::-1]
    return pixels


def reorient_scan(voxels: Array, orientation: str) -> Array:
    """Flip (slices, rows, columns) between a stored orientation and MFA, either way."""
    if (orientation[2:] or SLICE_DIRECTIONS[orientation]) == "D":
        voxels = voxels[::-1]
    return np.moveaxis(reorient(np.moveaxis(voxels, 0, -1), orientation), -1, 0)


class SequenceFile(Sweep):
    """A PLUS sequence, a 3D Slicer sequence or a stack of pictures. It may hold 3-D images, or only poses."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._header = read_header(path)
            self._check()
        except SonostreamError as error:
            raise SonostreamError(f"Cannot read {path}. {error}") from error
        header = self._header
        self.orientation = header.orientation
        self.config = Config(pixel_mm=header.pixel_mm)
        self.has_images = bool(header.frame_shape and len(self))
        self.holds_scans = header.slices > 1
        self.may_be_volume = header.axes.is_stack and header.axes.has_slice_spacing and len(header.fields.per_frame) < 2
        """Whether it seems to be a volume's slices, which have a distance from each other, or untracked volumes."""
        if self.holds_scans:
            self.may_be_volume = not any(pose.transforms for pose in self.poses())
            self.kind = "sequence of 3-D images"
        elif header.index_times_s is not None:
            self.kind = "3D Slicer sequence"
        elif header.axes.is_stack and not header.fields.per_frame:
            self.kind = "stack of pictures"
        else:
            self.kind = "PLUS sequence"

    def __len__(self) -> int:
        return self._header.axes.frames

    def times_s(self) -> Array | None:
        every_frame = (self._header.frame_fields(index) for index in range(len(self)))
        times_s = np.array([_time_s(fields) for fields in every_frame])
        return times_s if times_s.any() else None

    def poses(self) -> Iterator[Pose]:
        """Every frame's transforms, without reading a pixel."""
        return (pose_from_fields(self._header.frame_fields(index)) for index in range(len(self)))

    def __iter__(self) -> Iterator[Frame]:
        if self.holds_scans:
            raise not_frames_error(self.path)
        for image, pose, is_valid in self._described_images():
            yield Frame(
                pixels=reorient(image, self.orientation),
                transforms=pose.transforms,
                time_s=pose.time_s,
                statuses=pose.statuses,
                image_valid=is_valid,
            )

    def scans(self) -> Iterator[Scan | Drop]:
        if not self.holds_scans:
            return
        for image, pose, is_valid in self._described_images():
            if not is_valid:
                yield Drop("invalid_image", "The scanner marked the image as invalid.")
                continue
            if image.ndim == 4:
                image = np.array([one_channel(plane) for plane in image])
            voxels = np.ascontiguousarray(reorient_scan(image, self.orientation))
            yield Scan(Volume(voxels, np.eye(4)), pose.transforms, pose.time_s, pose.statuses)

    def _described_images(self) -> Iterator[tuple[Array, Pose, bool]]:
        """Each whole image as it is stored, with its pose and whether it is valid."""
        header = self._header
        if not self.has_images:
            raise SonostreamError(f"{self.path} holds no images, only tracker poses.")
        is_timed = bool(header.fields.per_frame) or header.index_times_s is not None
        images = self._interleaved_images() if header.axes.frame_axis == 0 else self._images()
        native_type = header.dtype.newbyteorder("=")
        whole = 0
        for image in images:
            fields = header.frame_fields(whole)
            pose = pose_from_fields(fields) if is_timed else Pose({}, time_s=whole / USUAL_FPS)
            status = fields.get("ImageStatus", fields.get("Status", "OK"))
            yield image.astype(native_type, copy=False), pose, status.upper() == "OK"
            whole += 1
        if whole == 0:
            raise SonostreamError(f"{self.path} is cut off before the end of its first frame.")
        self.warning = cut_off_warning(self.path, whole, len(self))

    def _check(self) -> None:
        header = self._header
        if header.frame_shape:
            check_layout(header.frame_shape, header.dtype.name)
            if math.prod(header.image_shape) * header.dtype.itemsize > MAX_SCAN_BYTES:
                raise SonostreamError(f"It declares images of over {MAX_SCAN_BYTES >> 20} MiB each.")
            if not header.data_path.is_file():
                raise SonostreamError(f"Its pixel file {header.data_path} is missing.")
        check_frame_count(len(self), self._count_held)

    def _count_held(self, enough: int) -> int:
        described = len(self._header.fields.per_frame)
        if described >= enough or not self._header.frame_shape:
            return described
        return sum(1 for _ in itertools.islice(self._images(), enough))

    def _images(self) -> Iterator[Array]:
        """The stored pixels, an image's worth at a time, as far as they are whole."""
        header = self._header
        size = math.prod(header.image_shape) * header.dtype.itemsize
        with header.data_path.open("rb") as file:
            file.seek(header.data_offset)
            blocks = self._inflated(file, size) if header.compressed else iter(lambda: file.read(size), b"")
            for index, block in enumerate(blocks):
                if index == len(self):
                    is_line_ending = not header.compressed and len(block) < 3 and not block.strip()
                    if not is_line_ending:  # An editor may have added one.
                        raise SonostreamError(f"{self.path} holds more pixels than its header's sizes account for.")
                elif len(block) == size:
                    yield np.frombuffer(block, header.dtype).reshape(header.image_shape)

    def _interleaved_images(self) -> Iterator[Array]:
        """The frames of an older 3D Slicer sequence. It stores each pixel's values together, so it is held whole."""
        header = self._header
        size = len(self) * math.prod(header.image_shape) * header.dtype.itemsize
        if size > MAX_INTERLEAVED_BYTES:
            raise SonostreamError(
                f"{self.path} has its frames interleaved, and declares over {MAX_INTERLEAVED_BYTES >> 30} GiB of them."
            )
        if sum(block.nbytes for block in self._images()) < size:
            raise SonostreamError(f"{self.path} is cut off. Its frames are interleaved, so none is whole.")
        stored = np.empty((len(self), *header.image_shape), header.dtype)
        for index, block in enumerate(self._images()):
            stored[index] = block
        interleaved = stored.reshape(*header.image_shape, len(self))
        for index in range(len(self)):
            yield interleaved[..., index].copy()

    def _inflated(self, file: BinaryIO, size: int) -> Iterator[bytes]:
        """Blocks of `size` bytes; the last may be short. Reading to the stream's end checks its checksum."""
        stream = isal_zlib.decompressobj(_ZLIB_OR_GZIP)
        pieces: list[bytes] = []
        missing = size
        while not stream.eof:
            packed = stream.unconsumed_tail or file.read(_READ_BYTES)
            try:
                piece = stream.decompress(packed, missing)
            except isal_zlib.error as error:  # type: ignore[misc]
                raise SonostreamError(f"The compressed pixels of {self.path} are damaged ({error}).") from error
            if not (packed or piece):
                break
            pieces.append(piece)
            missing -= len(piece)
            if not missing:
                yield b"".join(pieces)
                pieces = []
                missing = size
        if missing < size:
            yield b"".join(pieces)


def pose_from_fields(fields: dict[str, str]) -> Pose:
    """The transforms, statuses and time in one frame's PLUS fields. A transform without a status is OK."""
    transforms = {}
    statuses = {}
    for field, text in fields.items():
        if not field.endswith("Transform"):
            continue
        name = field.removesuffix("Transform")
        try:
            transforms[name] = np.array(text.split(), np.float64).reshape(4, 4)
            statuses[name] = fields.get(f"{field}Status", "").upper() or "OK"
        except ValueError:
            transforms[name] = np.eye(4)
            statuses[name] = "NOT_16_NUMBERS"
    return Pose(transforms=transforms, time_s=_time_s(fields), statuses=statuses)


def _time_s(fields: dict[str, str]) -> float:
    """A frame's time, or zero if it has none."""
    text = next((fields[name] for name in _TIME_FIELDS if name in fields), "0")
    try:
        time_s = float(text)
    except ValueError:
        return 0.0
    return time_s if math.isfinite(time_s) else 0.0
