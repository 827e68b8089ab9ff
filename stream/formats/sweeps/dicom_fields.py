"""What a DICOM header says of its pictures: their scale, their times, and whether they are slices.

Only fields about the pixels are read, so nothing about the patient can reach a result or a message.
"""

from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, uid

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.stream.formats.sweeps.sweep import Panel

_TWO_DIMENSIONAL = 1
_TISSUE = 1
_COLOUR_FLOW = 2
_MOST_OVERREACH = 1.05  # Scanners misplace a region's edge by a few pixels.
_CENTIMETRES = 3
_RATE_FIELDS = ("FrameTime", "FrameTimeVector", "CineRate")
_SLICE_FIELDS = ("SpacingBetweenSlices", "SliceThickness")
_SECTIONAL_MODALITIES = ("CT", "MR", "PT", "NM", "SEG")
_POSITION_FIELDS = {
    "PlanePositionSequence": "ImagePositionPatient",
    "PlanePositionVolumeSequence": "ImagePositionVolume",
}


class _Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def holds_centre_of(self, other: "_Rectangle") -> bool:
        across = other.left + other.width / 2 - self.left
        down = other.top + other.height / 2 - self.top
        return 0 <= across <= self.width and 0 <= down <= self.height


def count_frames(header: Dataset) -> int:
    """The number of frames that the header declares."""
    return int(header.get("NumberOfFrames") or 1)


def holds_slices(header: Dataset) -> bool:
    """Whether the frames lie side by side in space, and are not moments in time.

    Positions decide first, then a frame rate. Many scanners give a cine loop a slice thickness, so that counts last.
    """
    if header.get("Modality") in _SECTIONAL_MODALITIES:
        return True
    if count_frames(header) == 1:
        return bool(header.get("ImagePositionPatient") and header.get("ImageOrientationPatient"))
    positions = _frame_positions(header)
    if positions:
        return len(positions) > 1
    if any(header.get(name) for name in _RATE_FIELDS):
        return False
    if header.get("SOPClassUID") == uid.EnhancedUSVolumeStorage:
        return True
    if header.get("SamplesPerPixel", 1) > 1:
        return False
    measures = _pixel_measures(header)
    if header.get("RecommendedDisplayFrameRate") and not measures.get("SpacingBetweenSlices"):
        return False
    distances_mm = [float(measures.get(name)) for name in _SLICE_FIELDS if measures.get(name)]
    if any(distance_mm != 1 for distance_mm in distances_mm):
        return True
    # Programs write 1 mm when they know no size.
    return bool(distances_mm) and not _tissue_regions(header) and _pixel_spacing_mm(header) is not None


def stated_config(header: Dataset) -> Config:
    """The pixel size and the imaged area, from the largest B-mode region or else from the pixel spacing.

    Neither holds for a picture that was shrunk or cropped under its header.
    """
    if not all(panel.fits for panel in panels(header)):
        return Config()
    regions = _tissue_regions(header)
    if not regions:
        return Config(pixel_mm=_pixel_spacing_mm(header))
    region = _largest(regions)
    area = _rectangle(region)
    return Config(
        pixel_mm=_region_pixel_mm(region) or _pixel_spacing_mm(header),
        clip_px=(area.left, area.top, area.width, area.height) if min(area.width, area.height) > 1 else None,
    )


def pixel_aspect(header: Dataset) -> float:
    """A pixel's width over its height."""
    ratio = header.get("PixelAspectRatio")
    if not ratio or len(ratio) != 2 or min(ratio) <= 0:
        return 1.0
    height, width = ratio
    return float(width) / float(height)


def count_images(header: Dataset) -> int:
    """How many B-mode images stand side by side in each frame."""
    regions = _tissue_regions(header)
    if not regions:
        return 1
    largest = _rectangle(_largest(regions))
    return 1 + sum(not largest.holds_centre_of(_rectangle(region)) for region in regions)


def panels(header: Dataset) -> tuple[Panel, ...]:
    """The B-mode regions, the largest first, and then those of colour flow that have a scale."""
    regions = sorted(_tissue_regions(header), key=_area, reverse=True)
    regions += [
        region
        for region in _flat_regions(header)
        if region.get("RegionDataType") == _COLOUR_FLOW and _region_pixel_mm(region) and region not in regions
    ]
    found = []
    for region in regions:
        left, top, width, height = _rectangle(region)
        fits = left + width <= _MOST_OVERREACH * header.Columns and top + height <= _MOST_OVERREACH * header.Rows
        if min(width, height) > 1:
            found.append(Panel((left, top, width, height), _region_pixel_mm(region), fits))
    return tuple(found)


def frame_times_s(header: Dataset) -> Array | None:
    """Each frame's time after the first, or None if the header gives none."""
    count = count_frames(header)
    offsets_s = [item.get("TemporalPositionTimeOffset") for item in _frame_items(header, "TemporalPositionSequence")]
    if len(offsets_s) == count and None not in offsets_s:
        return np.array(offsets_s, float) - offsets_s[0]
    steps_ms = np.atleast_1d(np.array(header.get("FrameTimeVector") or [], float))
    if len(steps_ms) == count:
        return (np.cumsum(steps_ms) - steps_ms[0]) / 1000
    if step_ms := header.get("FrameTime"):
        return np.arange(count) * float(step_ms) / 1000
    if rate_hz := header.get("CineRate"):
        return np.arange(count) / float(rate_hz)
    return None


def _frame_items(header: Dataset, sequence: str) -> list[Any]:
    """Each frame's item of one functional group, in an enhanced file."""
    groups = header.get("PerFrameFunctionalGroupsSequence") or []
    return [group.get(sequence)[0] for group in groups if group.get(sequence)]


def _frame_positions(header: Dataset) -> set[tuple[float, ...]]:
    for sequence, name in _POSITION_FIELDS.items():
        positions = {tuple(item.get(name)) for item in _frame_items(header, sequence) if item.get(name)}
        if positions:
            return positions
    return set()


def _pixel_measures(header: Dataset) -> Any:
    """Where the spacings are: in an enhanced file's functional groups, or else in the header itself."""
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        groups = header.get(name)
        if groups and groups[0].get("PixelMeasuresSequence"):
            return groups[0].PixelMeasuresSequence[0]
    return header


def _pixel_spacing_mm(header: Dataset) -> tuple[float, float] | None:
    spacing = _pixel_measures(header).get("PixelSpacing")
    if not spacing or len(spacing) != 2 or not 0 < min(spacing) < 1:
        return None
    between_rows, between_columns = spacing
    return float(between_columns), float(between_rows)


def _flat_regions(header: Dataset) -> list[Any]:
    regions = header.get("SequenceOfUltrasoundRegions") or []
    return [region for region in regions if region.get("RegionSpatialFormat", _TWO_DIMENSIONAL) == _TWO_DIMENSIONAL]


def _tissue_regions(header: Dataset) -> list[Any]:
    flat = _flat_regions(header)
    return [region for region in flat if region.get("RegionDataType") == _TISSUE] or flat


def _largest(regions: list[Any]) -> Any:
    return max(regions, key=_area)


def _area(region: Any) -> int:
    return _rectangle(region).width * _rectangle(region).height


def _rectangle(region: Any) -> _Rectangle:
    left = int(region.get("RegionLocationMinX0") or 0)
    top = int(region.get("RegionLocationMinY0") or 0)
    right = int(region.get("RegionLocationMaxX1") or 0)
    bottom = int(region.get("RegionLocationMaxY1") or 0)
    return _Rectangle(left=left, top=top, width=right - left + 1, height=bottom - top + 1)


def _region_pixel_mm(region: Any) -> tuple[float, float] | None:
    if any(region.get(f"PhysicalUnits{axis}Direction") != _CENTIMETRES for axis in "XY"):
        return None
    across_mm = round(10 * abs(region.get("PhysicalDeltaX") or 0), 9)
    down_mm = round(10 * abs(region.get("PhysicalDeltaY") or 0), 9)
    return (across_mm, down_mm) if across_mm > 0 and down_mm > 0 else None
