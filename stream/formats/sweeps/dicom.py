"""A DICOM cine loop or picture, as a sweep without poses. Its clock starts at its first frame."""

import io
import itertools
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pydicom
from PIL import Image
from pydicom import encaps, pixels, uid

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.engine.picture.pixels import check_layout
from sonostream.stream.formats.files.dicom_codecs import plugin_for
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.sweeps import dicom_fields
from sonostream.stream.formats.sweeps.pictures import check_jpeg_size
from sonostream.stream.formats.sweeps.sweep import USUAL_FPS, Sweep, check_frame_count, cut_off_warning
from sonostream.stream.formats.sweeps.vendors import refuse_private

_ITEM = struct.Struct("<4sI")
_JPEG_END = b"\xff\xd9"
_ITEM_TAG = b"\xfe\xff\x00\xe0"


class DicomCine(Sweep):
    """The frames of one DICOM file, as the scanner showed them."""

    kind = "DICOM"

    def __init__(self, path: Path) -> None:
        self._path = path
        with parsing("DICOM file", path):
            self._header, element_at = _read_header(path)
            header = self._header
            if "Rows" not in header:
                refuse_private(path)
                raise SonostreamError("It holds no pictures.")
            check_layout((header.Rows, header.Columns), "uint8")
            self._syntax = header.file_meta.TransferSyntaxUID
            # The pixel data follows its tag and length, and its type where the syntax gives types.
            self._pixels_at = element_at + (8 if self._syntax.is_implicit_VR else 12)
            self._count = dicom_fields.count_frames(header)
            if self._count < 1:
                raise SonostreamError(f"It declares {self._count} frames.")
            check_frame_count(self._count, self._count_held)
            self.config = dicom_fields.stated_config(header)
            self.pixel_aspect = dicom_fields.pixel_aspect(header)
            self.images_per_frame = dicom_fields.count_images(header)
            self.panels = dicom_fields.panels(header)
            self._times_s = dicom_fields.frame_times_s(header)
        if self._count == 1:
            refuse_private(path)

    def __len__(self) -> int:
        return self._count

    def times_s(self) -> Array | None:
        return self._times_s

    def __iter__(self) -> Iterator[Frame]:
        frames = self._frames()
        while True:
            with parsing("DICOM file", self._path):  # It silences NumPy, so it must not span a yield.
                frame = next(frames, None)
            if frame is None:
                return
            yield frame

    def _frames(self) -> Iterator[Frame]:
        index = 0
        for image in self._images():
            if index == self._count:
                raise SonostreamError(f"It holds more than the {self._count} frames that its header gives.")
            time_s = index / USUAL_FPS if self._times_s is None else float(self._times_s[index])
            yield Frame(self._as_shown(image), time_s=time_s)
            index += 1
        if index == 0:
            raise SonostreamError("It is cut off before the end of its first frame.")
        self.warning = cut_off_warning(self._path, index, self._count)

    def _as_shown(self, image: Array) -> Array:
        photometry = self._header.get("PhotometricInterpretation")
        if photometry == "PALETTE COLOR":
            image = self._palette[image]
        elif photometry == "MONOCHROME1":
            image = (1 << self._header.BitsStored) - 1 - image
        return image.astype(image.dtype.name, copy=False)

    @cached_property
    def _palette(self) -> Array:
        bits = min(self._header.BitsAllocated, 16)
        colours = pixels.apply_color_lut(np.arange(1 << bits, dtype=f"uint{bits}"), self._header)[:, :3]
        if colours.max() > 255:
            colours = colours >> 8
        return colours.astype(np.uint8)

    def _count_held(self, enough: int) -> int:
        if self._syntax in uid.MPEGTransferSyntaxes:
            return len(self._video())
        return sum(1 for _ in itertools.islice(self._stored_frames(), enough))

    def _images(self) -> Iterator[Array]:
        if self._syntax in uid.MPEGTransferSyntaxes:
            yield from (frame.pixels for frame in self._video())
            return
        try:
            decoder = pixels.get_decoder(self._syntax)
        except NotImplementedError:
            raise SonostreamError(f"Its compression, {self._syntax.name}, is not one that is read.") from None
        options = pixels.as_pixel_options(self._header, number_of_frames=1, pixel_keyword="PixelData", pixel_vr="OW")
        options.pop("extended_offsets", None)
        for stored in self._stored_frames():
            if self._syntax == uid.JPEGBaseline8Bit:
                self._check_jpeg(stored)
            source = encaps.encapsulate([stored]) if self._syntax.is_encapsulated else stored
            yield decoder.as_array(source, decoding_plugin=plugin_for(self._syntax), **options)[0]

    def _check_jpeg(self, stored: bytes) -> None:
        """A JPEG states its own size, which its decoder believes."""
        with Image.open(io.BytesIO(stored), formats=["JPEG"]) as jpeg:
            if jpeg.size != (self._header.Columns, self._header.Rows):
                raise SonostreamError(f"A frame declares {jpeg.width} x {jpeg.height} pixels, unlike the header.")
            check_jpeg_size(jpeg, len(stored))

    def _stored_frames(self) -> Iterator[bytes]:
        """Each whole frame's bytes, not yet decoded."""
        if self._syntax.is_encapsulated:
            yield from self._compressed_frames()
            return
        frame_bytes = pixels.utils.get_expected_length(self._header) // self._count
        if self._syntax.is_deflated:  # The whole file is one compressed stream.
            data = pydicom.dcmread(self._path).PixelData
            for index in range(min(len(data) // frame_bytes, self._count)):
                yield data[index * frame_bytes : (index + 1) * frame_bytes]
            return
        whole = (self._path.stat().st_size - self._pixels_at) // frame_bytes
        with self._path.open("rb") as file:
            file.seek(self._pixels_at)
            for _ in range(min(whole, self._count)):
                yield file.read(frame_bytes)

    def _compressed_frames(self) -> Iterator[bytes]:
        fragments, is_cut_off = self._count_fragments()
        with self._path.open("rb") as file:
            file.seek(self._pixels_at)
            if fragments >= self._count and not is_cut_off:
                yield from encaps.generate_frames(file, number_of_frames=self._count)
                return
            # Frames are missing, which pydicom refuses. An RLE frame is one fragment, and a JPEG marks its own end.
            pieces = []
            for fragment in itertools.islice(encaps.generate_fragments(file), 1, 1 + fragments):
                pieces.append(fragment)
                if self._syntax == uid.RLELossless or _JPEG_END in fragment[-3:]:
                    yield b"".join(pieces)
                    pieces = []

    def _count_fragments(self) -> tuple[int, bool]:
        """How many fragments of compressed pixels are whole, and whether the file ends among them."""
        size = self._path.stat().st_size
        items = 0
        with self._path.open("rb") as file:
            file.seek(self._pixels_at)
            while len(start := file.read(_ITEM.size)) == _ITEM.size:
                tag, length = _ITEM.unpack(start)
                if tag != _ITEM_TAG:
                    return max(items - 1, 0), False  # The first item is the table of offsets.
                if file.seek(length, os.SEEK_CUR) <= size:
                    items += 1
        return max(items - 1, 0), True

    def _video(self) -> Sweep:
        from sonostream.stream.formats.sweeps.video import VideoFile

        video = VideoFile(self._path, self._video_content)
        video.keep_stored_pixels()  # The header's regions and sizes refer to them.
        return video

    @contextmanager
    def _video_content(self) -> Iterator[IO[bytes]]:
        with TemporaryFile() as video, self._path.open("rb") as file:
            file.seek(self._pixels_at)
            video.writelines(itertools.islice(encaps.generate_fragments(file), 1, None))
            video.seek(0)
            yield video


def holds_slices(path: Path) -> bool:
    """Whether a DICOM file is a volume, or one slice of a CT or an MRI, and not a picture or a cine loop."""
    with parsing("DICOM file", path):
        header, _ = _read_header(path)
        is_ultrasound_picture = header.get("Modality") == "US" and dicom_fields.count_frames(header) == 1
        return not is_ultrasound_picture and dicom_fields.holds_slices(header)


def is_frame(path: Path) -> bool:
    """Whether a DICOM file is one picture with no place in a volume, as a cine loop saved frame by frame has."""
    with parsing("DICOM file", path):
        header, _ = _read_header(path)
        return "Rows" in header and dicom_fields.count_frames(header) == 1 and not dicom_fields.holds_slices(header)


def in_recorded_order(folder: Path, names: list[str]) -> list[str]:
    """Sort the files of one series by their instance numbers. Files that have none keep their order."""
    series = set()
    numbers = {}
    for name in names:
        with parsing("DICOM file", folder / name):
            header, _ = _read_header(folder / name)
            series.add(header.get("SeriesInstanceUID"))
            numbers[name] = int(header.get("InstanceNumber") or 0)
    if 1 < len(series) < len(names):  # Some converters make up a series for each file.
        raise SonostreamError(f"{folder} holds {len(series)} DICOM series. Give a folder that holds one.")
    return sorted(names, key=numbers.__getitem__)


def _read_header(path: Path) -> tuple[pydicom.Dataset, int]:
    """The fields before the pixels, and where the pixels' element starts."""
    with path.open("rb") as file:
        return pydicom.dcmread(file, stop_before_pixels=True), file.tell()
