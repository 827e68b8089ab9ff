"""A file's own word on its pixels, set against the calibration's."""

import math

from msgspec.structs import replace

from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.stream.formats.sweeps.sweep import Sweep

PixelSize = tuple[float, float]

# A calibration differs from the scanner's own scale by a few percent, with the speed of sound in its phantom.
# Neighbouring depth settings differ by more.
_WARN_ABOVE = 0.03
_REFUSE_ABOVE = 0.06


class PixelSizeError(SonostreamError):
    """A file and a calibration disagree on the pixel size."""


def size_to_trust(sweep: Sweep, config: Config) -> PixelSize | None:
    """The pixel size that a calibration must agree with: the file's, unless its frames no longer fit its header.

    Then the configuration must give it, since a calibration for the scanner's own screen would misplace every echo.
    """
    if sweep.fits_header:
        return sweep.config.pixel_mm
    if config.pixel_mm is None:
        raise PixelSizeError(
            "The frames are smaller than the image that their header describes. They were shrunk or cropped, so "
            "neither the header's pixel size nor a calibration for the scanner's screen may hold. Export them at "
            "full size, or give their true size with --pixel-mm, or as pixel_mm in the configuration."
        )
    return config.pixel_mm


def calibrated_sizes(config: Config) -> list[PixelSize]:
    """The pixel size of a configuration's calibration, or of each of its depths."""
    sizes = []
    for own in [depth.transforms for depth in config.depths] or [{}]:
        bare = replace(config, transforms=config.transforms | own, depths=(), pixel_mm=None)
        if size := TransformGraph(bare).pixel_mm({}):
            sizes.append(size)
    return sizes


def with_nearest_depth(config: Config, stated_mm: PixelSize | None) -> Config:
    """A configuration with only that one of its depths whose pixel size is nearest to the file's."""
    sizes = calibrated_sizes(config)
    if stated_mm is None or len(sizes) != len(config.depths) or not sizes:
        return config
    differences = [_difference(size, stated_mm) for size in sizes]
    depth = config.depths[differences.index(min(differences))]
    return replace(config, transforms=config.transforms | depth.transforms, depths=(depth,))


def check_pixel_size(stated_mm: PixelSize | None, config: Config, is_given: bool = False) -> str:
    """Refuse a calibration that was made at another depth or zoom than the file states.

    is_given: whether the user stated the size, in the file's place.
    Returns a warning, which is empty if the two agree or either is unknown.
    """
    sizes = calibrated_sizes(config)
    if stated_mm is None or not sizes:
        return ""
    nearest_mm = min(sizes, key=lambda size: _difference(size, stated_mm))
    difference = _difference(nearest_mm, stated_mm)
    if difference <= _WARN_ABOVE:
        return ""
    source = "You gave" if is_given else "The file states"
    message = f"{source} a pixel size of {_shown(stated_mm)}, but the calibration has {_shown(nearest_mm)}."
    if difference <= _REFUSE_ABOVE:
        return f"{message} The calibration's is used."
    raise PixelSizeError(f"{message} Use a calibration made at this depth and zoom.")


def is_for_stored_pixels(config: Config, stored_aspect: float) -> bool:
    """Whether a configuration describes pixels of this width over height, and not square ones."""
    sizes = calibrated_sizes(config) or [config.pixel_mm or (1, 1)]
    across_mm, down_mm = sizes[0]
    aspect = across_mm / down_mm
    return abs(math.log(aspect / stored_aspect)) < abs(math.log(aspect))


def _difference(first: PixelSize, second: PixelSize) -> float:
    return max(max(a, b) / min(a, b) - 1 for a, b in zip(first, second, strict=True))


def _shown(size: PixelSize) -> str:
    across, down = (f"{side:.4g}" for side in size)
    return f"{across} mm" if across == down else f"{across} x {down} mm"
