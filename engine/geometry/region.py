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

    def outline_px(self) -> list[tuple[float, float]]:
        """Its corners or, for a fan, points along its edge, as pixel x and y."""
        across = np.linspace(0, 1, 17 if self.fan else 2)
        x, y = self.to_pixels(np.append(across, across[::-1]), np.repeat([0.0, 1.0], len(across)))
        left, top, right, bottom = self.box
        x = x.clip(left - 0.5, right - 0.5)
        y = y.clip(top - 0.5, bottom - 0.5)
        return list(zip(x.tolist(), y.tolist(), strict=True))

    def to_pixels(self, across: Array, along: Array) -> tuple[Array, Array]:
        across, along = np.broadcast_arrays(across, along)
        if (fan := self.fan) is None:
            left, top, right, bottom = self.box
            return left - 0.5 + across * (right - left), top - 0.5 + along * (bottom - top)
        angle = np.radians(fan.angles_deg[0] + across * (fan.angles_deg[1] - fan.angles_deg[0]))
        radius = fan.radius_px[0] + along * (fan.radius_px[1] - fan.radius_px[0])
        return fan.apex_px[0] + radius * np.sin(angle) * fan.aspect, fan.apex_px[1] + radius * np.cos(angle)

    def to_scan(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Returns `across` and `along`."""
        x, y = np.broadcast_arrays(x, y)
        if (fan := self.fan) is None:
            left, top, right, bottom = self.box
            return (x - left + 0.5) / (right - left), (y - top + 0.5) / (bottom - top)
        x, y = (x - fan.apex_px[0]) / fan.aspect, y - fan.apex_px[1]
        across = (np.degrees(np.arctan2(x, y)) - fan.angles_deg[0]) / (fan.angles_deg[1] - fan.angles_deg[0])
        return across, (np.hypot(x, y) - fan.radius_px[0]) / (fan.radius_px[1] - fan.radius_px[0])

    def in_box(self, x: Array, y: Array) -> Array:
        left, top, right, bottom = self.box
        return (x >= left - 0.5) & (x <= right - 0.5) & (y >= top - 0.5) & (y <= bottom - 0.5)

    def contains(self, x: Array, y: Array) -> Array:
        across, along = self.to_scan(x, y)
        return self.in_box(x, y) & (across >= 0) & (across <= 1) & (along >= 0) & (along <= 1)

    def size_mm(self, pixel_mm: tuple[float, float]) -> tuple[float, float]:
        """The width at half depth, and the depth."""
        if (fan := self.fan) is None:
            left, top, right, bottom = self.box
            return (right - left) * pixel_mm[0], (bottom - top) * pixel_mm[1]
        near, far = (radius * pixel_mm[1] for radius in fan.radius_px)
        return float(np.radians(fan.angles_deg[1] - fan.angles_deg[0])) * (near + far) / 2, far - near
