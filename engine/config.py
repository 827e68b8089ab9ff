"""One probe's configuration. These types are the TOML file's schema and the wire's."""

import math
import re
from typing import Any, Literal

import msgspec

from sonostream.engine.errors import SonostreamError

Row = tuple[float, float, float, float]
Rows = tuple[Row, Row, Row, Row]

MAX_TRANSFORMS = 64

_TO = re.compile(r"(?<=.)To(?=[^a-z])")


def split_name(name: str) -> tuple[str, str]:
    """`StylusToolToTracker` gives `("StylusTool", "Tracker")`."""
    parts = _TO.split(name)
    if len(parts) != 2:
        raise SonostreamError(f"{name!r} is not a transform name such as ProbeToTracker.")
    return parts[0], parts[1]


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise SonostreamError(message)


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Fan(_Section, frozen=True):
    """A curvilinear or phased image. A phased probe's radii start at zero."""

    apex_px: tuple[float, float]
    radius_px: tuple[float, float]
    angles_deg: tuple[float, float]
    aspect: float = 1.0
    """Columns per row of equal length. Radii are counted in rows."""

    def __post_init__(self) -> None:
        _require(all(abs(x) < 1e5 for x in self.apex_px), "The fan's apex_px must lie near the image.")
        _require(0 <= self.radius_px[0] < self.radius_px[1] < 1e5, "The fan's radius_px must rise from 0 up.")
        first, last = self.angles_deg
        _require(-180 <= first < last <= 180, "The fan's angles_deg must rise, within -180 to 180.")
        _require(0.1 < self.aspect < 10, "The fan's aspect must lie between 0.1 and 10.")


class Probe(_Section, frozen=True):
    """The probe as its maker describes it. Whatever is left out is found from the frames."""

    geometry: Literal["linear", "curvilinear", "phased"]
    face_px: tuple[float, float] | None = None
    """The centre of the probe's face in the image."""
    depth_mm: float | None = None
    width_mm: float | None = None
    radius_mm: float = 0.0
    angles_deg: tuple[float, float] | None = None
    image_size_px: tuple[int, int] | None = None
    """If given, frames of another size are taken to be laid out some other way."""

    def __post_init__(self) -> None:
        sizes = [size for size in (self.depth_mm, self.width_mm) if size is not None]
        _require(all(1 <= size <= 800 for size in sizes), "The probe's depth and width must be 1 to 800 mm.")
        _require(0 <= self.radius_mm <= 500, "The probe's radius must be 0 to 500 mm.")
        _require(all(abs(x) < 1e5 for x in self.face_px or ()), "The probe's face must lie near the image.")
        first, last = self.angles_deg or (0, 1)
        _require(-180 <= first < last <= 180, "The probe's angles must rise, within -180 to 180.")

    def fan(self, pixel_mm: tuple[float, float]) -> Fan | None:
        if self.geometry == "linear" or not (self.face_px and self.depth_mm and self.angles_deg):
            return None
        near, far = self.radius_mm / pixel_mm[1], (self.radius_mm + self.depth_mm) / pixel_mm[1]
        apex = (self.face_px[0], self.face_px[1] - near)
        return Fan(apex, (near, far), self.angles_deg, pixel_mm[1] / pixel_mm[0])


class Config(_Section, frozen=True):
    """See docs/configuration.md for each field."""

    transforms: dict[str, Rows] = {}
    image_frame: str = "Image"
    reference_frame: str = "Reference"
    spacing_mm: float = 0.5
    pixel_mm: tuple[float, float] | None = None
    probe: Probe | None = None
    fan: Fan | None = None
    clip_px: tuple[int, int, int, int] | None = None
    tracker_error_mm: float = 0.25
    calibration_error_mm: float = 0.0
    lag_s: float = 0.0

    def __post_init__(self) -> None:
        _require(len(self.transforms) <= MAX_TRANSFORMS, f"At most {MAX_TRANSFORMS} transforms may be given.")
        joined: dict[str, set[str]] = {}
        for name, rows in self.transforms.items():
            start, end = (joined.get(frame, {frame}) for frame in split_name(name))
            _require(start != end, f"{name} closes a loop of transforms, which may disagree. Remove one.")
            joined |= dict.fromkeys(start | end, start | end)
            # A calibration's third column means nothing for a 2-D image.
            columns = (0, 1, 3) if split_name(name)[0] == self.image_frame else range(4)
            finite = all(math.isfinite(row[column]) for row in rows for column in columns)
            _require(finite, f"{name} holds a value that is not a finite number.")
            affine = all(abs(rows[3][column] - (column == 3)) < 1e-6 for column in columns)
            _require(affine, f"{name} must end in the row 0 0 0 1. Is it transposed?")
        _require(0.1 <= self.spacing_mm <= 5, f"Voxels must be 0.1 to 5 mm, not {self.spacing_mm:g}.")
        _require(self.image_frame != self.reference_frame, "The image and reference frames must differ.")
        if self.pixel_mm:
            _require(all(0 < x < math.inf for x in self.pixel_mm), "The pixel size must be above zero.")
        if self.clip_px:
            _require(min(self.clip_px[2:]) > 0, "clip_px needs a width and a height above zero.")
        _require(abs(self.lag_s) <= 2, f"The lag must be within 2 seconds, not {self.lag_s:g}. Is it in milliseconds?")
        for error_mm in (self.tracker_error_mm, self.calibration_error_mm):
            _require(0 <= error_mm <= 5, "Tracker and calibration errors must be 0 to 5 mm.")


def parse_config(fields: Any) -> Config:
    """Validate plain data, as it comes from a file or the wire."""
    try:
        return msgspec.convert(fields, Config)
    except msgspec.ValidationError as error:
        raise SonostreamError(f"{error}.") from error
