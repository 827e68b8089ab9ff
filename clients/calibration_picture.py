"""A picture of a calibration's errors: where the samples lay, and how each one fared."""

import numpy as np
from PIL import Image, ImageDraw

from sonostream.engine.arrays import Array
from sonostream.engine.calibration.result import Calibration
from sonostream.engine.previews import png_bytes

_SIZE = (1000, 480)
_PANELS = ((70, 80, 450, 420), (570, 80, 960, 420))
_LOW = np.array([0, 114, 178])
_HIGH = np.array([230, 159, 0])


def calibration_picture(calibration: Calibration, title: str, coverage: str) -> bytes:
    """A PNG. coverage: what the left panel's axes are. Its second axis runs down, as an image's rows do."""
    picture = Image.new("RGB", _SIZE, "white")
    draw = ImageDraw.Draw(picture)
    errors_mm = calibration.errors_mm
    top_mm = max(float(errors_mm.max()), 0.1)
    heading = f"{title}: a mean error of {calibration.error_mm:.2f} mm, on samples that were not fitted"
    draw.text((_SIZE[0] / 2, 26), heading, fill="black", font_size=20, anchor="mm")
    shares = errors_mm / top_mm
    places = calibration.coverage
    _scatter(draw, _PANELS[0], places, (places.min(axis=0), places.max(axis=0)), shares, coverage)
    in_order = np.column_stack([np.arange(1, len(errors_mm) + 1), errors_mm])
    limits = (np.array([1, top_mm]), np.array([len(errors_mm), 0]))
    _scatter(draw, _PANELS[1], in_order, limits, shares, "Each sample's error in mm, in order")
    return png_bytes(picture)


def _scatter(
    draw: ImageDraw.ImageDraw,
    box: tuple[int, int, int, int],
    points: Array,
    limits: tuple[Array, Array],
    shares: Array,
    label: str,
) -> None:
    """Draw one panel of dots.

    limits: the values at the top left and the bottom right. shares: each point's colour, from blue to orange.
    """
    left, top, right, bottom = box
    first, last = limits
    draw.rectangle((left - 8, top - 8, right + 8, bottom + 8), outline="grey")
    draw.text(((left + right) / 2, top - 14), label, fill="black", font_size=16, anchor="mb")
    for x, value in ((left, first[0]), (right, last[0])):
        draw.text((x, bottom + 14), f"{value:.0f}", fill="black", font_size=14, anchor="mt")
    for y, value in ((top, first[1]), (bottom, last[1])):
        draw.text((left - 14, y), f"{value:.3g}", fill="black", font_size=14, anchor="rm")
    spans = np.where(last == first, 1, last - first)
    centres = (points - first) / spans * (right - left, bottom - top) + (left, top)
    for (x, y), share in zip(centres, shares, strict=True):
        colour = tuple(int(part) for part in _LOW + share * (_HIGH - _LOW))
        draw.ellipse((x - 3, y - 3, x + 3, y + 3), fill=colour)
