"""What Sonostream needs from a PLUS device-set file. `Device` elements are PLUS's own and are not read."""

import math
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sonostream.engine.errors import SonostreamError

_MEAN_DISTANCE_IN_SIGMAS = 1.6  # PLUS reports a calibration's error as a mean 3-D distance.


def config_fields(content: str) -> dict[str, Any]:
    """The fields of a `Config`."""
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise SonostreamError(f"It is not valid XML: {error}.") from error
    if root.tag != "PlusConfiguration":
        raise SonostreamError(f"Its root element is {root.tag}, not PlusConfiguration.")
    fields: dict[str, Any] = {}
    if (reconstruction := root.find(".//VolumeReconstruction")) is not None:
        fields |= _reconstruction(reconstruction)
    if (conversion := root.find(".//ScanConversion")) is not None:
        fields |= {"probe": _probe(conversion), "pixel_mm": _numbers(conversion, "OutputImageSpacingMmPerPixel", 2)}
    fields["transforms"] = {}
    for transform in root.iterfind(".//CoordinateDefinitions/Transform"):
        start, end, matrix = transform.get("From"), transform.get("To"), _numbers(transform, "Matrix", 16)
        if not (start and end and matrix):
            raise SonostreamError("A Transform needs From, To and Matrix.")
        name = f"{start}To{end[0].upper()}{end[1:]}"
        if name in fields["transforms"]:
            raise SonostreamError(f"It defines {name} twice.")
        if transform.get("Status", "OK").upper() == "OK":
            fields["transforms"][name] = [matrix[row : row + 4] for row in range(0, 16, 4)]
            if start == fields.get("image_frame", "Image") and (error_mm := _numbers(transform, "Error", 1)):
                fields["calibration_error_mm"] = min(max(error_mm[0], 0) / _MEAN_DISTANCE_IN_SIGMAS, 5)
    return {key: value for key, value in fields.items() if value is not None}


def _numbers(element: Element, name: str, count: int) -> list[float] | None:
    if not (text := element.get(name, "").strip()):
        return None
    try:
        numbers = [float(word) for word in text.split()]
    except ValueError:
        numbers = []
    # Some files give two-element attributes a third, for the slice axis.
    if len(numbers) not in (count, 3 if count == 2 else count) or not all(map(math.isfinite, numbers)):
        shown = " ".join(text.split())[:200]
        raise SonostreamError(f'{element.tag} has {name}="{shown}"; it needs {count} numbers, with decimal points.')
    return numbers[:count]


def _number(element: Element, name: str, default: float) -> float:
    return (_numbers(element, name, 1) or [default])[0]


def _reconstruction(element: Element) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "image_frame": element.get("ImageCoordinateFrame") or "Image",
        "reference_frame": element.get("ReferenceCoordinateFrame") or "Reference",
    }
    if spacing := _numbers(element, "OutputSpacing", 3):
        fields["spacing_mm"] = min(spacing)
    size = _numbers(element, "ClipRectangleSize", 2)
    if size and any(size):
        origin = _numbers(element, "ClipRectangleOrigin", 2) or [0, 0]
        # PLUS keeps the pixel at origin + size too.
        fields["clip_px"] = [round(x) for x in (*origin, size[0] + 1, size[1] + 1)]
    angles = _numbers(element, "FanAnglesDeg", 2) or _numbers(element, "FanAngles", 2)
    if angles and any(angles):
        far = _number(element, "FanRadiusStopPixel", _number(element, "FanDepth", 500))
        fields["fan"] = {
            "apex_px": _numbers(element, "FanOriginPixel", 2) or _numbers(element, "FanOrigin", 2) or [0, 0],
            "radius_px": [_number(element, "FanRadiusStartPixel", 0), far],
            "angles_deg": sorted(angles),
        }
    return fields


def _probe(element: Element) -> dict[str, Any] | None:
    geometry = element.get("TransducerGeometry", "").lower()
    size = _numbers(element, "OutputImageSizePixel", 2)
    probe: dict[str, Any] = {
        "geometry": geometry,
        "face_px": _numbers(element, "TransducerCenterPixel", 2),
        "image_size_px": size and [round(x) for x in size],
    }
    if geometry == "linear":
        depth_mm, width_mm = _number(element, "ImagingDepthMm", 0), _number(element, "TransducerWidthMm", 0)
        return probe | {"depth_mm": depth_mm or None, "width_mm": width_mm or None}
    if geometry == "curvilinear":
        near, far = _number(element, "RadiusStartMm", 0), _number(element, "RadiusStopMm", 0)
        angles = sorted(_number(element, name, 0) for name in ("ThetaStartDeg", "ThetaStopDeg"))
        return probe | {
            "radius_mm": near,
            "depth_mm": (far and far - near) or None,
            "angles_deg": angles if any(angles) else None,
        }
    return None
