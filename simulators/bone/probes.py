"""Simulated probes and the screens that they draw on."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import Fan
from sonostream.engine.geometry.region import Region
from sonostream.engine.geometry.resampling import Sampler

LINES = 192


@dataclass(frozen=True)
class SimulatedProbe:
    """A probe and the screen that it draws on.

    In the probe's own frame the origin is the middle of its face, x runs along it and y into the body.

    blur: the pulse's size, relative to a 10 MHz probe's.
    """

    region: Region
    shape: tuple[int, int]
    pixel_mm: float
    blur: float

    @classmethod
    def linear(
        cls, width_mm: float = 60, depth_mm: float = 48, shape: tuple[int, int] = (480, 640), blur: float = 1.0
    ) -> "SimulatedProbe":
        """A linear probe, with its picture centred at the top of the screen."""
        pixel_mm = max(width_mm / shape[1], depth_mm / shape[0])
        margin = round((shape[1] - width_mm / pixel_mm) / 2)
        return cls(Region((margin, 0, shape[1] - margin, round(depth_mm / pixel_mm))), shape, pixel_mm, blur)

    @classmethod
    def curvilinear(
        cls,
        radius_mm: float = 50,
        depth_mm: float = 90,
        half_angle_deg: float = 30,
        shape: tuple[int, int] = (480, 640),
        blur: float = 2.0,
    ) -> "SimulatedProbe":
        """A curvilinear probe. A radius near zero gives a phased probe."""
        above_mm = radius_mm * math.cos(math.radians(half_angle_deg))
        pixel_mm = (radius_mm + depth_mm - above_mm) / (shape[0] - 8)
        radii = (radius_mm / pixel_mm, (radius_mm + depth_mm) / pixel_mm)
        fan = Fan(((shape[1] - 1) / 2, 4 - above_mm / pixel_mm), radii, (-half_angle_deg, half_angle_deg))
        return cls(Region((0, 0, shape[1], shape[0]), fan), shape, pixel_mm, blur)

    @cached_property
    def image_to_probe(self) -> Matrix:
        matrix = np.diag([self.pixel_mm, self.pixel_mm, 1.0, 1.0])
        matrix[:2, 3] = -self.pixel_mm * np.array(self.region.to_pixels(np.array(0.5), np.array(0.0)))
        return matrix

    @cached_property
    def size_mm(self) -> tuple[float, float]:
        return self.region.size_mm((self.pixel_mm, self.pixel_mm))

    @cached_property
    def depths_mm(self) -> Array:
        """(samples, 1): each echo sample's distance from the face."""
        samples = round(self.size_mm[1] / (0.13 * self.blur))
        return ((np.arange(samples, dtype=np.float32) + 0.5) * np.float32(self.size_mm[1] / samples))[:, None]

    @cached_property
    def samples_mm(self) -> tuple[Array, Array]:
        """Each (sample, line)'s x and y in the probe's frame."""
        x, y = self.region.to_pixels((np.arange(LINES) + 0.5) / LINES, self.depths_mm / self.size_mm[1])
        x0, y0 = self.image_to_probe[:2, 3]
        return (x * self.pixel_mm + x0).astype(np.float32), (y * self.pixel_mm + y0).astype(np.float32)

    def scan_convert(self, levels: Array) -> Array:
        """(samples, lines) from 0 to 1, to 8-bit pixels."""
        sampler, inside = self._to_screen
        return (np.clip(sampler(levels), 0, 1) * inside + 0.5).astype(np.uint8)

    @cached_property
    def _to_screen(self) -> tuple[Sampler, Array]:
        y, x = np.ogrid[: self.shape[0], : self.shape[1]]
        across, along = self.region.to_scan(x, y)
        samples = len(self.depths_mm)
        sampler = Sampler((samples, LINES), along * samples - 0.5, across * LINES - 0.5)
        return sampler, self.region.contains(x, y) * np.float32(255)


def random_probe(rng: np.random.Generator, fan_share: float = 0.5) -> SimulatedProbe:
    """A linear probe or, this often, a curvilinear or phased one."""
    uniform = rng.uniform
    if rng.random() > fan_share:
        width_mm = uniform(28, 60)
        depth_mm = uniform(25, 70)
        shape = (int(depth_mm / 0.13), int(width_mm / 0.13))
        return SimulatedProbe.linear(width_mm, depth_mm, shape, blur=uniform(0.8, 1.6))
    is_phased = rng.random() < 0.12
    return SimulatedProbe.curvilinear(
        radius_mm=uniform(1, 15) if is_phased else uniform(35, 65),
        depth_mm=uniform(60, 150),
        half_angle_deg=uniform(35, 60) if is_phased else uniform(24, 38),
        shape=(400, 560),
        blur=uniform(1.6, 3.2),
    )


STANDARD_PROBES = {
    "linear": SimulatedProbe.linear(),
    "curvilinear": SimulatedProbe.curvilinear(),
    "phased": SimulatedProbe.curvilinear(radius_mm=1, depth_mm=100, half_angle_deg=40),
}
