"""A DICOM cine loop or picture, as a sweep without poses. Its clock starts at its first frame.

Only fields about the pixels are read, so nothing about the patient can reach a result or a message.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, BinaryIO

import numpy as np
import pydicom
from pydicom import encaps, pixels, uid

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.engine.picture.pixels import check_layout
from sonostream.stream.formats.sequences.header import MAX_FRAMES
from sonostream.stream.formats.sweeps.sweep import USUAL_FPS, Sweep
from sonostream.stream.formats.sweeps.vendors import refuse_private

_TWO_D, _TISSUE, _CENTIMETRES = 1, 1, 3
_SLICE_FIELDS = ("SpacingBetweenSlices", "SliceThickness", "PerFrameFunctionalGroupsSequence")
# pydicom leaves these to other packages, or decodes them slowly.
_CODECS = {
    uid.RLELossless: "dicomrle",
    uid.JPEGLossless: "jpeg8",
    uid.JPEGLosslessSV1: "jpeg8",
    uid.JPEGLSLossless: "jpegls",
    uid.JPEGLSNearLossless: "jpegls",
}

warnings.filterwarnings("ignore", module="pydicom")  # Its warnings quote the file's fields.


class DicomCine(Sweep):
    """is_volume: the frames are slices, not moments."""

    kind = "DICOM"

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explained(), path.open("rb") as file:
            self._header = header = pydicom.dcmread(file, stop_before_pixels=True)
            self._pixels_at, self._syntax = file.tell(), header.file_meta.TransferSyntaxUID
            if "Rows" not in header:
                refuse_private(path)
                raise SonostreamError("It holds no pictures.")
            check_layout((header.Rows, header.Columns), "uint8")
            self._count = int(header.get("NumberOfFrames") or 1)
            if not 0 < self._count <= MAX_FRAMES:
                raise SonostreamError(f"It claims {self._count:,} frames; the limit is {MAX_FRAMES:,}.")
            self.is_volume = any(header.get(name) for name in _SLICE_FIELDS) and not header.get("FrameTime")
            self.config, self.images_per_frame = _stated(header)
            self._times_s = _times_s(header, self._count)
        if self._count == 1:
            refuse_private(path)

    def __len__(self) -> int:
        return self._count

    def times_s(self) -> Array | None:
        return self._times_s

    def __iter__(self) -> Iterator[Frame]:
        index, photometry = 0, self._header.get("PhotometricInterpretation")
        with self._explained():
            for image in self._images():
                if index == self._count:
                    raise SonostreamError(f"It holds more than the {self._count} frames that its header gives.")
                if photometry == "PALETTE COLOR":
                    image = self._palette[image]
                elif photometry == "MONOCHROME1":
                    image = (1 << self._header.BitsStored) - 1 - image
                time_s = index / USUAL_FPS if self._times_s is None else float(self._times_s[index])
                yield Frame(image.astype(image.dtype.name, copy=False), time_s=time_s)
                index += 1
        if index < self._count:
            self.warning = f"{self._path} is cut off: only {index} of its {self._count} frames are whole."

    @cached_property
    def _palette(self) -> Array:
        entries = np.arange(1 << self._header.BitsAllocated, dtype=f"uint{self._header.BitsAllocated}")
        colours = pixels.apply_color_lut(entries, self._header)[:, :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)

    def _images(self) -> Iterator[Array]:
        if self._syntax in uid.MPEGTransferSyntaxes:
            from sonostream.stream.formats.sweeps.video import VideoFile

            return (frame.pixels for frame in VideoFile(self._path, self._video))
        if self._syntax == uid.DeflatedExplicitVRLittleEndian:  # The whole file is one compressed stream.
            return pixels.iter_pixels(pydicom.dcmread(self._path))
        if self._syntax in _CODECS:
            return map(self._decoded, self._parts(partial(encaps.generate_frames, number_of_frames=self._count)))
        if self._syntax.is_compressed:
            return pixels.iter_pixels(self._path, decoding_plugin="pillow")
        frame_bytes = pixels.utils.get_expected_length(self._header) // self._count
        whole = min((self._path.stat().st_size - self._pixels_at - 8) // frame_bytes, self._count)
        if whole < 1:
            raise SonostreamError("It is cut off before the end of its first frame.")
        return pixels.iter_pixels(self._path, indices=range(whole))

    def _parts(self, split: Callable[[BinaryIO], Iterator[bytes]]) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            file.seek(self._pixels_at + 12)  # The tag, its type and its length.
            yield from split(file)

    def _decoded(self, part: bytes) -> Array:
        import imagecodecs

        header, codec = self._header, getattr(imagecodecs, f"{_CODECS[self._syntax]}_decode")
        dtype = f"{'i' if header.PixelRepresentation else 'u'}{header.BitsAllocated // 8}"
        if self._syntax == uid.RLELossless:
            planes = np.frombuffer(codec(part, dtype), dtype).reshape(-1, header.Rows, header.Columns)
            image = np.moveaxis(planes, 0, -1).squeeze()
        else:
            image = codec(part).astype(dtype, copy=False)
        ybr = header.PhotometricInterpretation == "YBR_FULL"
        return pixels.convert_color_space(image, "YBR_FULL", "RGB") if ybr else image

    @contextmanager
    def _video(self) -> Iterator[IO[bytes]]:
        with TemporaryFile() as video:
            video.writelines(itertools.islice(self._parts(encaps.generate_fragments), 1, None))  # After the offsets.
            video.seek(0)
            yield video

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, PermissionError):
            raise
        except Exception as error:  # pydicom and its decoders raise whatever they run into.
            cause = error if isinstance(error, SonostreamError) else "It is damaged, or its compression is unknown."
            raise SonostreamError(f"Cannot read the DICOM file {self._path}. {cause}") from error


def _stated(header: pydicom.Dataset) -> tuple[Config, int]:
    """The pixel size and the imaged area, and how many B-mode images stand side by side."""
    flat = [r for r in header.get("SequenceOfUltrasoundRegions", []) if r.get("RegionSpatialFormat", _TWO_D) == _TWO_D]
    tissue = [region for region in flat if region.get("RegionDataType") == _TISSUE] or flat
    if not tissue:
        spacing = header.get("PixelSpacing")
        usable = spacing and len(spacing) == 2 and 0 < min(spacing) < 1
        return Config(pixel_mm=(float(spacing[1]), float(spacing[0])) if usable else None), 1
    region = max(tissue, key=lambda region: _box(region)[2] * _box(region)[3])
    left, top, width, height = _box(region)
    beside = sum(
        not (left <= x + w / 2 <= left + width and top <= y + h / 2 <= top + height) for x, y, w, h in map(_box, tissue)
    )
    pixel_mm = tuple(round(10 * abs(region.get(f"PhysicalDelta{axis}") or 0), 9) for axis in "XY")
    metric = all(region.get(f"PhysicalUnits{axis}Direction") == _CENTIMETRES for axis in "XY") and min(pixel_mm) > 0
    size = (pixel_mm[0], pixel_mm[1]) if metric else None
    return Config(pixel_mm=size, clip_px=_box(region) if min(width, height) > 1 else None), 1 + beside


def _box(region: Any) -> tuple[int, int, int, int]:
    left, top, right, bottom = (
        int(region.get(f"RegionLocation{n}") or 0) for n in ("MinX0", "MinY0", "MaxX1", "MaxY1")
    )
    return left, top, right - left + 1, bottom - top + 1


def _times_s(header: pydicom.Dataset, count: int) -> Array | None:
    steps_ms = np.atleast_1d(np.array(header.get("FrameTimeVector") or [], float))
    if len(steps_ms) == count:
        return (np.cumsum(steps_ms) - steps_ms[0]) / 1000
    if step_ms := header.get("FrameTime"):
        return np.arange(count) * float(step_ms) / 1000
    fps = header.get("CineRate")
    return np.arange(count) / float(fps) if fps else None
