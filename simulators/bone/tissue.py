"""Soft tissue: how strongly each point scatters, in decibels relative to muscle."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.simulators.bone.probes import LINES, SimulatedProbe
from sonostream.simulators.noise import smooth_noise


class _Sheet(NamedTuple):
    """A fascia, and the muscle beneath it."""

    depth_mm: float
    slope: float
    half_thickness_mm: float
    level_db: float
    below_db: float
    fibre_slope: float


class _Tube(NamedTuple):
    """A vessel or a tendon."""

    x_mm: float
    depth_mm: float
    half_width_mm: float
    half_height_mm: float
    level_db: float


class Tissue:
    """Gel, skin, fat, sheets of fascia, fibrous muscle and vessels, all drawn from one seed."""

    def __init__(self, rng: np.random.Generator, probe: SimulatedProbe) -> None:
        self._probe = probe
        width_mm, depth_mm = probe.size_mm
        uniform = rng.uniform
        self._key = uniform(0, 1000)
        self._gel_mm = uniform(0.5, 3.5) if probe.region.fan is None and rng.random() < 0.35 else -1.0
        self._fat_mm = uniform(0.04, 0.25) * depth_mm
        self._fat_db = uniform(-9, 3)
        self._skin_db = uniform(2, 14)
        self._fibre_db = uniform(4, 11)
        self._fibre_cut = uniform(-0.2, 1.0)
        self._fibre_mm = (uniform(2, 9) * probe.blur**0.5, uniform(0.4, 1.0) * probe.blur**0.7)
        self._patch_db = uniform(1, 4.5)
        self._mottle_db = uniform(0.5, 3)
        self._drape = uniform(0, 1)
        self._waves_mm = uniform(0.3, 2.2)
        deeper_mm = np.sort(uniform(self._fat_mm, depth_mm * 0.9, rng.integers(1, 5)))
        self._sheets = [
            _Sheet(
                depth_mm=sheet_mm,
                slope=uniform(-0.3, 0.3),
                half_thickness_mm=uniform(0.12, 0.4) * probe.blur,
                level_db=uniform(5, 22),
                below_db=uniform(-6, 4),
                fibre_slope=uniform(-0.4, 0.4),
            )
            for sheet_mm in [self._fat_mm, *deeper_mm]
        ]
        self._sheets[0] = self._sheets[0]._replace(slope=0.0)  # The fat's floor follows the skin.
        self._tubes = [
            _Tube(
                x_mm=uniform(-0.5, 0.5) * width_mm,
                depth_mm=uniform(0.15, 0.8) * depth_mm,
                half_width_mm=size * uniform(1, 2.5),
                half_height_mm=size,
                level_db=rng.choice([-28, -15, -8, 7]),
            )
            for size in uniform(1, 5, rng.choice([0, 0, 1, 2, 3]))
        ]

    def level_db(self, x: Array, z: Array, bone_mm: Array) -> Array:
        """How strongly each (sample, line) scatters.

        x, z: its position across and along the sweep.
        bone_mm: the bone's depth on each line, or NaN.
        """
        key = self._key
        blur = self._probe.blur
        from_face = self._probe.depths_mm
        y = self._probe.samples_mm[1]
        skin_mm = self._gel_mm * (1 + 0.5 * smooth_noise(x[0] / 50, 0, z[0] / 80, key + 1)) if self._gel_mm > 0 else 0
        under_skin = from_face - skin_mm
        # Shallow layers follow the probe's face; deeper ones lie flat, or drape over the bone.
        flat = np.clip(from_face / 30, 0, 1)
        depth = under_skin + flat * (y - from_face) + self._draping(bone_mm)
        depth += self._waves_mm * np.clip(under_skin / 12, 0, 1) * smooth_noise(x / 28, depth / 18, z / 50, key + 2)

        level = np.full(x.shape, self._fat_db, np.float32)
        fibre_slope = np.zeros_like(level)
        sheets = np.zeros_like(level)
        strength = np.clip(0.8 + 0.3 * smooth_noise(x / 9, depth / 4, z / 20, key + 3), 0, 1.3)
        for sheet_mm, slope, half_mm, sheet_db, below_db, below_slope in self._sheets:
            past = depth - np.float32(sheet_mm) - np.float32(slope) * x
            level[past > 0] = below_db
            fibre_slope[past > 0] = below_slope
            sheets = np.maximum(sheets, sheet_db / (1 + (past / (1.6 * half_mm)) ** 2) ** 2)
        long_mm, thin_mm = self._fibre_mm
        fibres = smooth_noise(x / long_mm, (depth + fibre_slope * x) / thin_mm, z / 12, key + 4)
        level += np.maximum(sheets * strength, self._fibre_db * np.maximum(fibres - self._fibre_cut, 0))
        level += self._patch_db * smooth_noise(x / 16, depth / 8, z / 30, key + 5)
        level += self._mottle_db * smooth_noise(x / (2.2 * blur), depth / (1.1 * blur), z / 4, key + 6)

        for tube_x, tube_mm, half_width, half_height, tube_db in self._tubes:
            radius = np.hypot((x - tube_x) / half_width, (depth - tube_mm) / half_height)
            wall = np.exp(-(((radius - 1.1) * half_height / (0.4 * blur)) ** 2)) * np.abs(depth - tube_mm) / half_height
            level += tube_db * np.clip((1 - radius) * 6, 0, 1) + 9 * np.minimum(wall, 1)
        level += self._skin_db * np.exp(-((under_skin / (0.9 * blur**0.5)) ** 2))
        return np.where(under_skin < 0, np.float32(-45), level).astype(np.float32)

    def _draping(self, bone_mm: Array) -> Array | float:
        """How much deeper a layer would lie if the bone did not lift it."""
        if np.isnan(bone_mm).all():
            return 0.0
        top_mm = max(float(np.nanmin(bone_mm)), 3.0)
        lift = np.clip(top_mm + 9 - np.nan_to_num(bone_mm, nan=1e3), 0, None)
        lift = ndimage.gaussian_filter1d(lift, LINES * 4 / self._probe.size_mm[0], mode="nearest")
        return np.asarray(self._drape * lift * np.clip(self._probe.depths_mm / top_mm, 0, 1) ** 2, np.float32)
