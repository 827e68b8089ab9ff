"""The slices of a DICOM file, classic or enhanced: where each lies, and its pixels.

Only fields about the pixels and their place are kept, so nothing about the patient can reach a result or a message.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pydicom
from pydicom import pixels, uid

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.dicom_codecs import plugin_for
from sonostream.stream.formats.files.parsing import CUT_OFF, parsing
from sonostream.stream.formats.volumes.stacking import Placement
from sonostream.stream.formats.volumes.stored import check_shape

_MAX_SIDE = 8192
_MAX_FRAMES = 100_000
_AXIAL = (1, 0, 0, 0, 1, 0)
_CENTIMETRES = 3
_CINE_FIELDS = ("FrameTime", "FrameTimeVector", "CineRate")
_MODALITIES = ("CT", "MR", "PT", "SEG", "US", "XA")
_BARE_STARTS = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", b"\x08\x00")


@dataclass(frozen=True)
class DicomFile:
    """What the slices of one file share.

    series: tells series apart, and is never shown.
    description: the series in words, such as "CT series 3".
    instance: tells a copy of a file from another file.
    acquired: sorts files in the order of acquisition.
    is_streamed: whether a frame can be read without loading the file.
    pixels_at: where the pixel data's element begins in a file that is streamed.
    segment_names: by segment number. Only a segmentation has them.
    full_value: in a segmentation with a frame for each segment, the value of a pixel that is wholly inside.
    """

    path: Path
    series: str
    description: str
    instance: str
    acquired: tuple[int, ...]
    syntax: uid.UID
    is_streamed: bool
    pixels_at: int
    bits: int
    frame_count: int
    is_localiser: bool
    segment_names: dict[int, str] = field(default_factory=dict)
    full_value: int | None = None


@dataclass(frozen=True)
class Slice:
    """One frame of a file, which lies somewhere.

    step_mm: the distance to the next slice that the header states, or 1.
    is_sized: whether the header gives the pixel size, and a position or that step.
    slope, intercept: from stored values to Hounsfield units.
    segment: the number of the segment that the frame shows.
    """

    file: DicomFile
    frame: int
    placement: Placement
    step_mm: float
    is_sized: bool
    slope: float
    intercept: float
    segment: int | None


def looks_like_dicom(path: Path) -> bool:
    """Whether a file begins as DICOM does, with or without the preamble that old exports leave out."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(132)
    is_bare = start.startswith(_BARE_STARTS) and path.suffix.lower() not in (".raw", ".img", ".stl")
    return start[128:] == b"DICM" or (is_bare and start[3:4] == b"\0" and len(start) == 132)


def is_segmentation(path: Path) -> bool:
    """Whether a DICOM file is a DICOM SEG."""
    with parsing("file", path):
        return "SegmentSequence" in pydicom.dcmread(path, stop_before_pixels=True, force=True)


def may_belong_to(path: Path, series: str) -> bool:
    """Whether a DICOM file is of this series, or too damaged to tell."""
    with parsing("file", path):
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=["SeriesInstanceUID"])
        return series.startswith(header.get("SeriesInstanceUID") or "")


def read_slices(path: Path) -> list[Slice]:
    """The file's grey frames that have a place. A report, a screenshot or a cine loop has none."""
    with path.open("rb") as stream:
        header = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        pixels_at = stream.tell()
    if not header.get("BitsAllocated"):
        kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
        if header.preamble and (not kind or "Image Storage" in kind.name or kind == uid.SegmentationStorage):
            raise SonostreamError(CUT_OFF)
        return []
    if header.get("SamplesPerPixel", 1) != 1:
        return []
    file = _described(path, header, pixels_at)
    if max(header.Rows, header.Columns) > _MAX_SIDE or not 0 < file.frame_count <= _MAX_FRAMES:
        raise SonostreamError(f"It declares over {_MAX_FRAMES:,} frames, or frames over {_MAX_SIDE} pixels wide.")
    if file.is_streamed and not file.syntax.is_compressed:
        if path.stat().st_size - pixels_at < pixels.utils.get_expected_length(header):
            raise SonostreamError(CUT_OFF)
    elif "PerFrameFunctionalGroupsSequence" not in header:
        check_shape((file.frame_count, header.Rows, header.Columns))
    shared = (header.get("SharedFunctionalGroupsSequence") or [])[:1]
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    if per_frame and len(per_frame) != file.frame_count:
        raise SonostreamError(f"It declares {file.frame_count:,} frames, but describes {len(per_frame):,}.")
    depths = _first(_numbers(header, "GridFrameOffsetVector"), _numbers(header, "SliceLocationVector"))
    slices = []
    for frame in range(file.frame_count):
        groups = [per_frame[frame], *shared] if per_frame else shared
        if placed := _slice(file, frame, _FrameFields(header, groups, depths)):
            slices.append(placed)
    if slices and len(slices) < file.frame_count:
        raise SonostreamError("Some of its frames have no position.")
    return slices


def read_pixels(slices: Iterable[Slice]) -> Iterator[Array]:
    """Decode the slices one at a time, in the order given, as their stored values."""
    for path, run in itertools.groupby(slices, key=lambda one: one.file.path):
        try:
            yield from _decoded(list(run))
        except (MemoryError, PermissionError):
            raise
        except Exception:  # Decoders raise whatever they run into.
            raise SonostreamError(
                f"The pixels of {path.name} are cut off or damaged, or their compression is unknown."
            ) from None


def _decoded(slices: list[Slice]) -> Iterator[Array]:
    """Decode slices of one file."""
    file = slices[0].file
    if file.bits == 1 and not file.syntax.is_compressed:
        return _unpacked_bits(slices)
    source = file.path if file.is_streamed else _loaded(file)
    return pixels.iter_pixels(source, indices=[one.frame for one in slices], decoding_plugin=plugin_for(file.syntax))


def _loaded(file: DicomFile) -> pydicom.Dataset:
    dataset = pydicom.dcmread(file.path, force=True)
    dataset.file_meta.TransferSyntaxUID = file.syntax
    return dataset


def _unpacked_bits(slices: list[Slice]) -> Iterator[Array]:
    """A binary segmentation's frames. They may begin in the middle of a byte, which pydicom 3.0 does not allow for."""
    file = slices[0].file
    if file.is_streamed:
        tag_bytes = 8 if file.syntax == uid.ImplicitVRLittleEndian else 12
        packed: Array = np.memmap(file.path, np.uint8, "r", offset=file.pixels_at + tag_bytes)
    else:
        packed = np.frombuffer(_loaded(file).PixelData, np.uint8)
    rows, columns = slices[0].placement.shape
    count = rows * columns
    for one in slices:
        byte, bit = divmod(one.frame * count, 8)
        bits = np.unpackbits(np.asarray(packed[byte : byte + count // 8 + 2]), bitorder="little")
        yield bits[bit : bit + count].reshape(rows, columns)


class _FrameFields:
    """Looks a frame's fields up: in its own functional groups, the shared ones, and then the classic header."""

    def __init__(self, header: pydicom.Dataset, groups: list[pydicom.Dataset], depths: Array | None) -> None:
        """depths: of every frame, where an older multi-frame file lists them."""
        self.header = header
        self.depths = depths
        self._groups = groups

    def grouped(self, sequence: str, keyword: str) -> Array | None:
        for group in self._groups:
            if (items := group.get(sequence)) and (value := _numbers(items[0], keyword)) is not None:
                return value
        return None

    def get(self, sequence: str, keyword: str) -> Array | None:
        return _first(self.grouped(sequence, keyword), _numbers(self.header, keyword))

    def number(self, sequence: str, keyword: str, default: float) -> float:
        value = self.get(sequence, keyword)
        return default if value is None else float(value[0])


def _numbers(item: pydicom.Dataset, keyword: str) -> Array | None:
    value = item.get(keyword)
    if value is None or value == "":
        return None
    numbers = np.array(value, float, ndmin=1)
    if not np.isfinite(numbers).all():
        raise ValueError
    return numbers


def _first(*values: Array | None) -> Array | None:
    return next((value for value in values if value is not None), None)


def _whole_number(header: pydicom.Dataset, keyword: str) -> int:
    """A field that only orders or names things, so that nonsense in it does no harm."""
    try:
        return int(header.get(keyword) or 0)
    except (TypeError, ValueError, OverflowError):
        return 0


def _described(path: Path, header: pydicom.Dataset, pixels_at: int) -> DicomFile:
    syntax = header.file_meta.get("TransferSyntaxUID")
    is_streamed = bool(header.preamble and syntax and syntax != uid.DeflatedExplicitVRLittleEndian)
    description = f"{header.Modality} series" if header.get("Modality") in _MODALITIES else "series"
    if number := _whole_number(header, "SeriesNumber"):
        description += f" {number}"
    names = {}
    for segment in header.get("SegmentSequence") or []:
        names[int(segment.SegmentNumber)] = str(segment.get("SegmentLabel") or segment.SegmentNumber)
    full_values = {"BINARY": 1, "FRACTIONAL": header.get("MaximumFractionalValue") or 255}
    order = ("TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber")
    return DicomFile(
        path=path,
        series=str(header.get("SeriesInstanceUID", "")),
        description=description,
        instance=str(header.get("SOPInstanceUID") or path),
        acquired=tuple(_whole_number(header, keyword) for keyword in order),
        syntax=syntax or uid.ImplicitVRLittleEndian,
        is_streamed=is_streamed,
        pixels_at=pixels_at,
        bits=int(header.BitsAllocated),
        frame_count=int(header.get("NumberOfFrames") or 1),
        is_localiser="LOCALIZER" in (header.get("ImageType") or ()),
        segment_names=names,
        full_value=full_values.get(header.get("SegmentationType", "BINARY")) if names else None,
    )


def _slice(file: DicomFile, frame: int, fields: _FrameFields) -> Slice | None:
    header = fields.header
    corner = fields.grouped("PlanePositionSequence", "ImagePositionPatient")
    orientation = fields.get("PlaneOrientationSequence", "ImageOrientationPatient")
    if corner is None:  # Enhanced ultrasound has a frame of reference of its own.
        corner = fields.grouped("PlanePositionVolumeSequence", "ImagePositionVolume")
        if corner is not None:
            orientation = fields.get("PlaneOrientationVolumeSequence", "ImageOrientationVolume")
    directions = _directions(orientation)
    step_mm = abs(fields.number("PixelMeasuresSequence", "SpacingBetweenSlices", 0))
    step_mm = step_mm or abs(fields.number("PixelMeasuresSequence", "SliceThickness", 0))
    has_depth = True
    if corner is None:
        corner = _numbers(header, "ImagePositionPatient")
        if file.frame_count > 1:  # An older multi-frame file, which gives depths or a step in place of positions.
            if any(header.get(keyword) for keyword in _CINE_FIELDS):
                return None
            normal = np.cross(directions[1], directions[0])
            depths = fields.depths
            depth_mm = frame * (step_mm or 1) if depths is None else depths[frame] - depths[0]
            corner = (np.zeros(3) if corner is None else corner) + depth_mm * normal
            has_depth = bool(step_mm) or depths is not None
    if corner is None:
        return None
    pixel_mm = _first(
        fields.get("PixelMeasuresSequence", "PixelSpacing"),
        _numbers(header, "NominalScannedPixelSpacing"),
        _region_pixel_mm(header),
    )
    has_pixel_size = pixel_mm is not None and bool((pixel_mm > 0).all())
    placement = Placement(
        corner=corner.reshape(3),
        directions=directions,
        pixel_mm=pixel_mm.reshape(2) if pixel_mm is not None and has_pixel_size else np.ones(2),
        shape=(header.Rows, header.Columns),
    )
    return Slice(
        file=file,
        frame=frame,
        placement=placement,
        step_mm=step_mm or 1.0,
        is_sized=has_pixel_size and has_depth,
        slope=fields.number("PixelValueTransformationSequence", "RescaleSlope", 1) or 1,
        intercept=fields.number("PixelValueTransformationSequence", "RescaleIntercept", 0),
        segment=int(fields.number("SegmentIdentificationSequence", "ReferencedSegmentNumber", 0)) or None,
    )


def _directions(orientation: Array | None) -> Array:
    """(2, 3): down the rows, then along a row. DICOM gives them in the other order."""
    right, down = np.reshape(_AXIAL if orientation is None else orientation, (2, 3))
    directions = np.array([down, right], float)
    if not np.allclose(directions @ directions.T, np.eye(2), atol=0.02):
        raise SonostreamError("Its image orientation is not two perpendicular directions.")
    directions[1] /= np.linalg.norm(directions[1])
    directions[0] -= directions[1] * (directions[0] @ directions[1])
    directions[0] /= np.linalg.norm(directions[0])
    return directions


def _region_pixel_mm(header: pydicom.Dataset) -> Array | None:
    """The pixel size as ultrasound scanners give it."""
    for region in header.get("SequenceOfUltrasoundRegions") or []:
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES:
            return 10 * np.abs([region.PhysicalDeltaY, region.PhysicalDeltaX])
    return None
