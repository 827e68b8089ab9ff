"""One probe's configuration. These types are the TOML file's schema and the wire's."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from sonostream.engine.arrays import as_builtins
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.names import TransformName

Row = tuple[float, float, float, float]
Rows = tuple[Row, Row, Row, Row]

MAX_TRANSFORMS = 64
MAX_DEPTHS = 64
MEAN_DISTANCE_IN_SIGMAS = 1.6  # A calibration's error is measured as a mean 3-D distance, and stored as a sigma.


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise SonostreamError(message)


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Fan(_Section, frozen=True):
    """A curvilinear or phased image, in pixels. A phased probe's radii start at zero.

    aspect: columns per row of equal length. Radii are counted in rows.
    """

    apex_px: tuple[float, float]
    radius_px: tuple[float, float]
    angles_deg: tuple[float, float]
    aspect: float = 1.0

    def __post_init__(self) -> None:
        _require(all(abs(x) < 1e5 for x in self.apex_px), "The fan's apex_px must lie near the image.")
        _require(0 <= self.radius_px[0] < self.radius_px[1] < 1e5, "The fan's radius_px must rise from 0 up.")
        first, last = self.angles_deg
        _require(-180 <= first < last <= 180, "The fan's angles_deg must rise, within -180 to 180.")
        _require(0.1 < self.aspect < 10, "The fan's aspect must lie between 0.1 and 10.")


class Probe(_Section, frozen=True):
    """The probe as its maker describes it. Whatever is left out is found from the frames.

    face_px: the centre of the probe's face in the image.
    image_size_px: if given, frames of another size are taken to be laid out some other way.
    """

    geometry: Literal["linear", "curvilinear", "phased"]
    face_px: tuple[float, float] | None = None
    depth_mm: float | None = None
    width_mm: float | None = None
    radius_mm: float = 0.0
    angles_deg: tuple[float, float] | None = None
    image_size_px: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        sizes = [size for size in (self.depth_mm, self.width_mm) if size is not None]
        _require(all(1 <= size <= 800 for size in sizes), "The probe's depth and width must be 1 to 800 mm.")
        _require(0 <= self.radius_mm <= 500, "The probe's radius must be 0 to 500 mm.")
        _require(all(abs(x) < 1e5 for x in self.face_px or ()), "The probe's face must lie near the image.")
        first, last = self.angles_deg or (0, 1)
        _require(-180 <= first < last <= 180, "The probe's angles must rise, within -180 to 180.")

    def fan(self, pixel_mm: tuple[float, float]) -> Fan | None:
        """Its fan at this pixel size, if it has one and enough of it is given."""
        if self.geometry == "linear" or not (self.face_px and self.depth_mm and self.angles_deg):
            return None
        near = self.radius_mm / pixel_mm[1]
        far = (self.radius_mm + self.depth_mm) / pixel_mm[1]
        apex = (self.face_px[0], self.face_px[1] - near)
        return Fan(apex, (near, far), self.angles_deg, aspect=pixel_mm[1] / pixel_mm[0])


class Depth(_Section, frozen=True):
    """The calibration for one depth or zoom setting of the scanner, and what tells that setting on the screen.

    depth_mm: the setting's name in messages.
    transforms: those that take the place of the configuration's own.
    face_width_px, tick_px, image_size_px: the width of the probe's face, the spacing of the scale bar's ticks,
        and the frame's columns and rows.
    """

    depth_mm: float
    transforms: dict[str, Rows]
    face_width_px: float | None = None
    tick_px: float | None = None
    image_size_px: tuple[int, int] | None = None
    clip_px: tuple[int, int, int, int] | None = None
    fan: Fan | None = None

    def __post_init__(self) -> None:
        _require(1 <= self.depth_mm <= 800, f"A depth's depth_mm must be 1 to 800, not {self.depth_mm:g}.")
        lengths = [length for length in (self.face_width_px, self.tick_px) if length is not None]
        _require(all(1 <= length < 1e5 for length in lengths), "A depth's face_width_px and tick_px must be 1 or more.")
        _check_clip(self.clip_px)

    @property
    def has_marks(self) -> bool:
        """Whether it says how to tell this setting from the picture."""
        return bool(self.face_width_px or self.tick_px or self.image_size_px)


class Config(_Section, frozen=True):
    """How one probe's frames are placed and compounded. docs/configuration.md describes each field."""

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
    depths: tuple[Depth, ...] = ()
    fill_holes: bool = False

    def __post_init__(self) -> None:
        self._convert_fields()
        if self.depths:
            self._check_depths()
            # The first depth stands in for a calibration that is given nowhere else.
            msgspec.structs.force_setattr(self, "transforms", self.depths[0].transforms | self.transforms)
        _check_transforms(self.transforms, self.image_frame)
        _require(0.1 <= self.spacing_mm <= 5, f"Voxels must be 0.1 to 5 mm, not {self.spacing_mm:g}.")
        _require(self.image_frame != self.reference_frame, "The image and reference frames must differ.")
        if self.pixel_mm:
            _require(all(0 < x < math.inf for x in self.pixel_mm), "The pixel size must be above zero.")
        _check_clip(self.clip_px)
        _require(abs(self.lag_s) <= 2, f"The lag must be within 2 seconds, not {self.lag_s:g}. Is it in milliseconds?")
        for error_mm in (self.tracker_error_mm, self.calibration_error_mm):
            _require(0 <= error_mm <= 5, "Tracker and calibration errors must be 0 to 5 mm.")

    def _convert_fields(self) -> None:
        """Give each field its declared type. A caller in Python may have given arrays, lists or NumPy's numbers."""
        for name, declared in Config.__annotations__.items():
            try:
                value = msgspec.convert(as_builtins(getattr(self, name)), declared)
            except msgspec.ValidationError as error:
                raise SonostreamError(f"The configuration's {name} is wrong. {error}.") from error
            msgspec.structs.force_setattr(self, name, value)

    def _check_depths(self) -> None:
        _require(len(self.depths) <= MAX_DEPTHS, f"At most {MAX_DEPTHS} depths may be given.")
        names = self.depths[0].transforms.keys()
        from_image = [name for name in names if TransformName.parse(name).start == self.image_frame]
        _require(len(from_image) == 1, f"Each depth needs its calibration, such as {self.image_frame}ToProbe.")
        for depth in self.depths:
            _require(
                depth.transforms.keys() == names, f"Every depth must give the same transforms: {', '.join(names)}."
            )
            _check_transforms(self.transforms | depth.transforms, self.image_frame)
            across, down = (math.hypot(*(row[n] for row in depth.transforms[from_image[0]])) for n in (0, 1))
            _require(across * down > 0, f"The calibration for {depth.depth_mm:g} mm holds no pixel size.")


def parse_config(fields: Any) -> Config:
    """Validate plain data, as it comes from a file or the wire."""
    try:
        return msgspec.convert(fields, Config)
    except msgspec.ValidationError as error:
        raise SonostreamError(f"{error}.") from error


def _check_clip(clip_px: tuple[int, int, int, int] | None) -> None:
    if clip_px:
        _require(min(clip_px[2:]) > 0, "clip_px needs a width and a height above zero.")


def _check_transforms(transforms: Mapping[str, Rows], image_frame: str) -> None:
    _require(len(transforms) <= MAX_TRANSFORMS, f"At most {MAX_TRANSFORMS} transforms may be given.")
    joined: dict[str, set[str]] = {}
    for text, rows in transforms.items():
        name = TransformName.parse(text)
        with_start = joined.get(name.start, {name.start})
        with_end = joined.get(name.end, {name.end})
        _require(with_start != with_end, f"{text} closes a loop of transforms, which may disagree. Remove one.")
        together = with_start | with_end
        joined |= dict.fromkeys(together, together)
        # A calibration's third column means nothing for a 2-D image.
        columns = (0, 1, 3) if name.start == image_frame else (0, 1, 2, 3)
        is_finite = all(math.isfinite(row[column]) for row in rows for column in columns)
        _require(is_finite, f"{text} holds a value that is not a finite number.")
        is_affine = all(abs(rows[3][column] - (0, 0, 0, 1)[column]) < 1e-6 for column in columns)
        _require(is_affine, f"{text} must end in the row 0 0 0 1. Is it transposed?")
