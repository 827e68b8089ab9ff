"""The imaged region of a frame, and the mapping between its pixels and its scan lines.

Scan coordinates run from 0 to 1: `across` from the first line to the last, `along` from the probe's face
to the deepest sample. Pixel (0, 0) is the centre of the first pixel.
"""

from typing import Literal

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.config import Fan

PixelBox = tuple[int, int, int, int]
"""Left, top, right, bottom in pixels. Right and bottom are excluded."""

_OUTLINE_LINES = 33


class Region(msgspec.Struct, frozen=True):
    """The part of `box` that lies in `fan`. Without a fan the probe is linear."""

    box: PixelBox
    fan: Fan | None = None

    @property
    def geometry(self) -> Literal["linear", "curvilinear", "phased"]:
        """The kind of probe. A phased probe's lines start from nearly one point."""
        if self.fan is None:
            return "linear"
        near, far = self.fan.radius_px
        return "phased" if near < 0.06 * far else "curvilinear"

    def outline_px(self) -> list[tuple[float, float]]:
        """Its edge as pixel x and y: where some scan lines enter the box and then, in reverse, where they leave it."""
        across = np.linspace(0, 1, _OUTLINE_LINES if self.fan else 2)
        starts = np.array(self.to_pixels(across, np.array(0.0)))
        spans = np.array(self.to_pixels(across, np.array(1.0))) - starts
        corners = np.reshape(self.box, (2, 2, 1)) - 0.5 + np.reshape([-1e-6, 1e-6], (2, 1, 1))
        crossings = (corners - starts) / np.where(spans == 0, 1e-12, spans)
        enters = crossings.min(axis=0).max(axis=0).clip(0, None)
        leaves = crossings.max(axis=0).min(axis=0).clip(None, 1)
        shown = enters < leaves
        near = (starts + enters * spans)[:, shown]
        far = (starts + leaves * spans)[:, shown]
        return [(x, y) for x, y in np.hstack([near, far[:, ::-1]]).T.round(3).tolist()]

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
