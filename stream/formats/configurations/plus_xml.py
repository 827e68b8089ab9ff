"""What Sonostream needs from a PLUS device-set file. `Device` elements are PLUS's own and are not read.

PLUS writes 0 or -1 for a size that is not set, so no size counts unless it is above zero.
"""

import math
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sonostream.engine.config import MEAN_DISTANCE_IN_SIGMAS
from sonostream.engine.errors import SonostreamError
from sonostream.engine.picture.pixels import MAX_SIDE_PX

PROBE_CALIBRATION = "ProbeCalibrationAlgo"
PHANTOM_CALIBRATION = "PhantomLandmarkRegistrationAlgo"
PIVOT_CALIBRATION = "PivotCalibrationAlgo"

_LARGEST_ERROR_MM = 5.0
_USUAL_FAN_RADIUS_PX = 500.0


def config_fields(content: str) -> dict[str, Any]:
    """The fields of a `Config`, from the file's text."""
    root = parse_root(content)
    image_frame = frame_name(root, "Image", "VolumeReconstruction", PROBE_CALIBRATION)
    fields: dict[str, Any] = {"image_frame": image_frame, "reference_frame": _reference_frame(root)}
    reconstruction = root.find(".//VolumeReconstruction")
    if reconstruction is not None:
        spacing_mm = _sizes(reconstruction, "OutputSpacing", 3)
        fields["spacing_mm"] = min(spacing_mm) if spacing_mm else None
        fields["clip_px"] = _clip_px(reconstruction)
        fields["fan"] = _fan(reconstruction)
        if reconstruction.get("FillHoles", "").strip().upper() in ("ON", "TRUE"):
            fields["fill_holes"] = True
    conversion = root.find(".//ScanConversion")
    if conversion is not None:
        fields["probe"] = _probe(conversion)
        fields["pixel_mm"] = _sizes(conversion, "OutputImageSpacingMmPerPixel", 2)
    transforms = root.findall(".//CoordinateDefinitions/Transform")
    transforms = [element for element in transforms if element.get("Status", "OK").strip().upper() == "OK"]
    fields["transforms"] = _matrices(transforms)
    fields["calibration_error_mm"] = _calibration_error_mm(transforms, image_frame or "Image")
    return {key: value for key, value in fields.items() if value is not None}


def parse_root(content: str) -> Element:
    """The `PlusConfiguration` element of a file's text."""
    if "<!ENTITY" in content:
        raise SonostreamError("It defines XML entities, which a PLUS device-set file does not.")
    try:
        keeping_comments = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        root = ElementTree.fromstring(content.lstrip(), keeping_comments)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise SonostreamError(f"It is not valid XML: {error}.") from error
    if root.tag != "PlusConfiguration":
        raise SonostreamError(f"Its root element is {root.tag}, not the PlusConfiguration of a PLUS device-set file.")
    return root


def frame_name(root: Element, role: str, *tags: str) -> str | None:
    """The `ROLECoordinateFrame` of the first of these elements that has one, under any PLUS version's prefix."""
    for tag in tags:
        for prefix in ("", "vtkPlus", "vtkIGSIO", "vtk"):
            element = root.find(f".//{prefix}{tag}")
            if element is not None and (name := element.get(f"{role}CoordinateFrame", "").strip()):
                return name
    return None


def _reference_frame(root: Element) -> str | None:
    """The reference frame that the file names for the volume, or else for its calibrations.

    A calibration's `Tracker` is passed over: a tank may need no marker, while a patient still has one.
    """
    of_calibrations = frame_name(root, "Reference", PROBE_CALIBRATION, PHANTOM_CALIBRATION, PIVOT_CALIBRATION)
    if of_calibrations == "Tracker":
        of_calibrations = None
    return frame_name(root, "Reference", "VolumeReconstruction") or of_calibrations


def transform_name(element: Element) -> str | None:
    """A `Transform` element's name, such as ImageToProbe, if it has both of its frames."""
    start = element.get("From", "").strip()
    end = element.get("To", "").strip()
    return f"{start}To{end[0].upper()}{end[1:]}" if start and end else None


def _matrices(transforms: list[Element]) -> dict[str, list[list[float]]]:
    matrices: dict[str, list[list[float]]] = {}
    for element in transforms:
        name = transform_name(element)
        numbers = numbers_of(element, "Matrix", 16)
        if not (name and numbers):
            raise SonostreamError("A Transform needs From, To and Matrix.")
        rows = [numbers[first : first + 4] for first in range(0, 16, 4)]
        if matrices.setdefault(name, rows) != rows:
            raise SonostreamError(f"It defines {name} twice, with different matrices.")
    return matrices


def _calibration_error_mm(transforms: list[Element], image_frame: str) -> float | None:
    error_mm = None
    for element in transforms:
        if element.get("From") == image_frame:
            with suppress(ValueError):  # A failed calibration leaves such words as -1.#IND.
                mean_mm = float(element.get("Error", "").replace(",", "."))
                if mean_mm > 0:
                    error_mm = min(mean_mm / MEAN_DISTANCE_IN_SIGMAS, _LARGEST_ERROR_MM)
    return error_mm


def _clip_px(element: Element) -> list[int] | None:
    size = numbers_of(element, "ClipRectangleSize", 2)
    if not size or max(size) <= 0:
        return None
    origin = numbers_of(element, "ClipRectangleOrigin", 2) or [0, 0]
    starts = []
    lengths = []
    for start, length in zip(origin, size, strict=True):
        starts.append(max(round(start), 0))
        if length > 0:
            lengths.append(round(length) + 1)  # PLUS keeps the pixel at origin + size too.
        else:
            lengths.append(MAX_SIDE_PX)
    return starts + lengths


def _fan(element: Element) -> dict[str, Any] | None:
    angles_deg = numbers_of(element, "FanAnglesDeg", 2) or numbers_of(element, "FanAngles", 2)
    if not angles_deg or angles_deg[0] == angles_deg[1]:
        return None
    near_px = _size(element, "FanRadiusStartPixel") or 0
    far_px = _size(element, "FanRadiusStopPixel") or _size(element, "FanDepth") or _USUAL_FAN_RADIUS_PX
    return {
        "apex_px": numbers_of(element, "FanOriginPixel", 2) or numbers_of(element, "FanOrigin", 2) or [0, 0],
        "radius_px": [near_px, far_px],
        "angles_deg": sorted(angles_deg),
    }


def _probe(element: Element) -> dict[str, Any] | None:
    geometry = element.get("TransducerGeometry", "").strip().lower()
    if geometry not in ("linear", "curvilinear"):
        return None
    size_px = _sizes(element, "OutputImageSizePixel", 2)
    probe: dict[str, Any] = {
        "geometry": geometry,
        "face_px": numbers_of(element, "TransducerCenterPixel", 2),
        "image_size_px": [round(side) for side in size_px] if size_px else None,
    }
    if geometry == "linear":
        probe["depth_mm"] = _size(element, "ImagingDepthMm")
        probe["width_mm"] = _size(element, "TransducerWidthMm")
        return probe
    near_mm = _size(element, "RadiusStartMm") or 0
    far_mm = _size(element, "RadiusStopMm")
    angles_deg = sorted((numbers_of(element, name, 1) or [0])[0] for name in ("ThetaStartDeg", "ThetaStopDeg"))
    probe["radius_mm"] = near_mm
    probe["depth_mm"] = far_mm - near_mm if far_mm else None
    probe["angles_deg"] = angles_deg if angles_deg[0] < angles_deg[1] else None
    return probe


def numbers_of(element: Element, name: str, count: int) -> list[float] | None:
    """An attribute's numbers, or None if it is absent or empty."""
    words = element.get(name, "").split()
    if not words:
        return None
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        numbers = []
    if count == 2 and len(numbers) == 3:
        numbers.pop()  # Some files give a third, for the slice axis.
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        shown = " ".join(words)[:200]
        raise SonostreamError(f'{element.tag} has {name}="{shown}"; it needs {count} numbers, with decimal points.')
    return numbers


def _sizes(element: Element, name: str, count: int) -> list[float] | None:
    """An attribute's sizes, or None if they are not set."""
    numbers = numbers_of(element, name, count)
    return numbers if numbers and max(numbers) > 0 else None


def _size(element: Element, name: str) -> float | None:
    sizes = _sizes(element, name, 1)
    return sizes[0] if sizes else None
