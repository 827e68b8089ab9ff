"""The imaged region of a frame, and the mapping between its pixels and its scan lines.

Scan coordinates run from 0 to 1: `across` from the first line to the last, `along` from the probe's face
to the deepest sample. Pixel (0, 0) is the centre of the first pixel.
"""

from typing import Literal

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.config import Fan

Box = tuple[int, int, int, int]
"""Left, top, right, bottom in pixels. Right and bottom are excluded."""

_Polygon = list[tuple[float, float]]

_ARC_POINTS = 17


class Region(msgspec.Struct, frozen=True):
    """The part of `box` that lies in `fan`. Without a fan the probe is linear."""

    box: Box
    fan: Fan | None = None

    @property
    def geometry(self) -> Literal["linear", "curvilinear", "phased"]:
        """The kind of probe. A phased probe's lines start from nearly one point."""
        if self.fan is None:
            return "linear"
        near, far = self.fan.radius_px
        return "phased" if near < 0.06 * far else "curvilinear"

    def outline_px(self) -> _Polygon:
        """Its corners or, for a fan, points along its edge, as pixel x and y."""
        across = np.linspace(0, 1, _ARC_POINTS if self.fan else 2)
        x, y = self.to_pixels(np.append(across, across[::-1]), np.repeat([0.0, 1.0], len(across)))
        polygon = list(zip(x.tolist(), y.tolist(), strict=True))
        left, top, right, bottom = self.box
        for axis, limit, sign in ((0, left, 1), (1, top, 1), (0, right, -1), (1, bottom, -1)):
            polygon = _cut(polygon, axis, limit - 0.5, sign)
        return polygon

    def to_pixels(self, across: Array, along: Array) -> tuple[Array, Array]:
        """Scan coordinates to pixel x and y."""
        across, along = np.broadcast_arrays(across, along)
        fan = self.fan
        if fan is None:
            left, top, right, bottom = self.box
            return left - 0.5 + across * (right - left), top - 0.5 + along * (bottom - top)
        first, last = fan.angles_deg
        near, far = fan.radius_px
        angle = np.radians(first + across * (last - first))
        radius = near + along * (far - near)
        return fan.apex_px[0] + radius * np.sin(angle) * fan.aspect, fan.apex_px[1] + radius * np.cos(angle)

    def to_scan(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Pixel positions to the scan coordinates `across` and `along`."""
        x, y = np.broadcast_arrays(x, y)
        fan = self.fan
        if fan is None:
            left, top, right, bottom = self.box
            return (x - left + 0.5) / (right - left), (y - top + 0.5) / (bottom - top)
        first, last = fan.angles_deg
        near, far = fan.radius_px
        sideways = (x - fan.apex_px[0]) / fan.aspect
        down = y - fan.apex_px[1]
        across = (np.degrees(np.arctan2(sideways, down)) - first) / (last - first)
        along = (np.hypot(sideways, down) - near) / (far - near)
        return across, along

    def in_box(self, x: Array, y: Array) -> Array:
        """Whether each pixel position lies in the box, in the fan or not."""
        left, top, right, bottom = self.box
        return (x >= left - 0.5) & (x <= right - 0.5) & (y >= top - 0.5) & (y <= bottom - 0.5)

    def contains(self, x: Array, y: Array) -> Array:
        """Whether each pixel position lies in the region."""
        across, along = self.to_scan(x, y)
        return self.in_box(x, y) & (across >= 0) & (across <= 1) & (along >= 0) & (along <= 1)

    def size_mm(self, pixel_mm: tuple[float, float]) -> tuple[float, float]:
        """The width at half depth, and the depth."""
        fan = self.fan
        if fan is None:
            left, top, right, bottom = self.box
            return (right - left) * pixel_mm[0], (bottom - top) * pixel_mm[1]
        near, far = (radius * pixel_mm[1] for radius in fan.radius_px)
        return float(np.radians(fan.angles_deg[1] - fan.angles_deg[0])) * (near + far) / 2, far - near


def _cut(polygon: _Polygon, axis: int, limit: float, sign: int) -> _Polygon:
    """The part of a polygon whose x (axis 0) or y is at least the limit or, with a sign of -1, at most."""
    kept = []
    for start, end in zip(polygon, polygon[1:] + polygon[:1], strict=True):
        before = sign * (start[axis] - limit)
        after = sign * (end[axis] - limit)
        if before >= 0:
            kept.append(start)
        if before * after < 0:
            share = before / (before - after)
            kept.append((start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])))
    return kept
