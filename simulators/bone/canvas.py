"""Paints echoes and shadows into a real frame, on its scan-line grid.

Grey levels run from 0 to 1, as displayed. Bone and the things that only look like it are painted with the same
strokes, so that a network cannot tell them apart by the paint.
"""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import across_lines, gaussian, smooth
from sonostream.engine.bone.training.augmentation import noise, random_curve
from sonostream.engine.bone.training.examples import BoneExample

_FAR_MM = 1e3
_LEAST_ECHO = 0.06  # A dimmer echo is lost in the speckle.


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A value between two positive ones, with every ratio equally likely."""
    return float(low * (high / low) ** rng.random())


class Canvas:
    """A frame that is being painted, with the bone painted so far.

    grey: (depth, line) float32.
    depths_mm: (depth, 1).
    blur: the pulse's size, relative to a 10 MHz probe's.
    """

    def __init__(self, grey: Array, depth_mm: float, line_mm: float, blur: float, rng: np.random.Generator) -> None:
        self.grey = grey
        self.depth_mm = depth_mm
        self.line_mm = line_mm
        self.blur = blur
        self.rng = rng
        self.lines = grey.shape[1]
        self.depths_mm = (np.arange(len(grey), dtype=np.float32)[:, None] + 0.5) * np.float32(depth_mm)
        self.bottom_mm = len(grey) * depth_mm
        self._beam_lines = round(rng.uniform(0.3, 0.75 + 0.35 * blur), 1)
        self._grain = (rng.uniform(0.4, 0.9), self._beam_lines + rng.uniform(0.1, 0.6))
        self._speckle = rng.uniform(0.05, 0.22)
        self._bone_mm = np.full(self.lines, np.nan)
        self._bone_echo = np.zeros(self.lines)

    def example(self) -> BoneExample:
        """The finished frame and its label."""
        inside = self._bone_mm < self.bottom_mm
        return BoneExample(
            grey=(self.grey.clip(0, 1) * 255 + 0.5).astype(np.uint8),
            surface=np.where(inside, self._bone_mm / self.depth_mm - 0.5, np.nan),
            facing=inside & (self._bone_echo > _LEAST_ECHO),
            known=np.ones(self.lines, bool),
            depth_mm=self.depth_mm,
            line_mm=self.line_mm,
        )

    def label(self, surface_mm: Array, echo: Array) -> None:
        """Record bone at this depth on each line, or NaN, and how bright its echo is."""
        self._bone_mm = surface_mm
        self._bone_echo = echo

    def past_mm(self, surface_mm: Array) -> Array:
        """Each cell's distance beneath a surface. Lines where that is NaN lie far above it."""
        return self.depths_mm - np.where(np.isnan(surface_mm), _FAR_MM, surface_mm).astype(np.float32)

    def speckle(self, strength: float = 1.0) -> Array:
        """A factor of about one for each cell."""
        return (1 + strength * self._speckle * noise(self.grey.shape, self.rng, *self._grain)).clip(0.1, None)

    def blotches(self, strength: float, depth_sigma: float, line_sigma: float) -> Array:
        """A factor of about one that varies more slowly than speckle. The sigmas are in cells."""
        return np.exp(strength * noise(self.grey.shape, self.rng, depth_sigma, line_sigma))

    def patches(self, strength: float) -> Array:
        """A factor for each line, up to 1.2, that breaks an echo into bright and dim stretches."""
        knots = int(self.lines / self.rng.uniform(3, 12)) + 2
        return (1 + strength * (random_curve(self.lines, knots, self.rng) - 0.3)).clip(0.05, 1.2)

    def ambient(self) -> Array:
        """The grey level around each cell, without its structure."""
        return smooth(self.grey, 7.0, 7.0)

    def level_around(self, surface_mm: Array) -> Array:
        """Per line: the mean grey level within seven cells of a surface, or zero where there is none."""
        near = np.abs(self.past_mm(surface_mm)) < 7 * self.depth_mm
        return np.asarray((self.softened(self.grey, 3.0) * near).sum(axis=0) / (near.sum(axis=0) + 1e-3))

    def lit_beneath(self, surface_mm: Array) -> Array:
        """Per line, from 0 to 1: how far the tissue beneath a surface is bright enough to be told from a shadow."""
        return (self.level_around(surface_mm + 10 * self.depth_mm) / 0.12 - 0.3).clip(0, 1)

    def blend(self, share: Array, grey: Array | float) -> None:
        """Move each cell by this share of the way towards another grey level."""
        self.grey = (self.grey + share * (grey - self.grey)).astype(np.float32)

    def softened(self, cells: Array, line_sigma: float | None = None) -> Array:
        """Cells blurred across the lines, by the beam's width unless told otherwise."""
        taps = gaussian(round(line_sigma or self._beam_lines, 1))
        return across_lines(np.ascontiguousarray(cells, np.float32), taps)

    def echo(self, surface_mm: Array, brightness: Array, thickness_mm: float, cosine: Array | None = None) -> None:
        """Add a surface's echo, which rises sharply and falls slowly. Arrays are per line.

        cosine: of incidence. A slanted surface's echo is longer along the beam.
        """
        past = self.past_mm(surface_mm) - np.float32(0.25)
        if cosine is not None:
            past *= np.maximum(cosine, 0.4).astype(np.float32)
        rise_mm = max(thickness_mm * self.rng.uniform(0.5, 1), 0.6 * self.depth_mm)
        fall_mm = max(thickness_mm * self.rng.uniform(1, 1.7), 0.6 * self.depth_mm)
        distance = np.maximum(past / -rise_mm, past / fall_mm).clip(0, 6)
        pulse = np.exp(-distance * np.sqrt(distance)) * brightness.astype(np.float32)
        side_lobes = self.rng.uniform(0, 0.35) * smooth(pulse, 2.0, 3.5)
        self.grey += (
            (self.softened(pulse) + side_lobes) * self.speckle(self.rng.uniform(0.4, 1.5)) * (1 - self.grey / 2)
        )

    def shadow(self, surface_mm: Array, haze: float, floor: float, haze_mm: float, delay_mm: float = 0.0) -> None:
        """Darken what lies beneath a surface.

        haze, floor: the shadow's grey level just under the surface and far beneath it, as shares of the tissue's.
        haze_mm: how far the haze reaches.
        delay_mm: how far beneath the surface the shadow starts.
        """
        rng = self.rng
        past = self.past_mm(surface_mm + delay_mm)
        blocked = (past / (rng.uniform(0.4, 1.2) * self.blur**0.5) + 0.3).clip(0, 1)
        # The aperture is wide, so the shadow's sides soften with depth.
        narrow = self.softened(blocked, self._beam_lines + rng.uniform(0, 1.5))
        wide = self.softened(blocked, self._beam_lines + rng.uniform(1, 7))
        reach = (self.softened(past.clip(0, 30), 7.0) / rng.uniform(1, 8)).clip(0, 1)
        lit = (1 - narrow - reach * (wide - narrow)).clip(1e-4, 1)
        dark = (1 - lit ** np.float32(rng.uniform(1, 2.2))) * min(rng.uniform(0.88, 1.1), 1)
        level = floor + (haze - floor) * np.exp(past.clip(0, 20 * haze_mm) / -haze_mm)
        clutter = self.blotches(rng.uniform(0, 0.25), rng.uniform(1, 5), rng.uniform(2, 5))
        self.blend(dark, self.ambient() * self.softened(level, 1.5) * clutter * self.speckle())

    def fade(self, start_mm: float, length_mm: float) -> None:
        """Let the picture sink into black or noise beyond a depth, and towards its sides."""
        rng = self.rng
        sides = rng.uniform(0, 0.45) * np.linspace(-1, 1, self.lines) ** 2
        starts_mm = start_mm * (1 - sides + 0.06 * random_curve(self.lines, 6, rng))
        gain = np.exp(-((self.past_mm(starts_mm).clip(0, 4 * length_mm) / length_mm) ** np.float32(1.4)))
        if rng.random() < 0.5:
            self.grey *= gain
        else:  # In decibels attenuation subtracts, so the brightest echoes last longest.
            self.grey = (self.grey - (1 - gain) * float(self.grey.mean()) * 1.3).clip(0, 1) * gain**0.4
        floor = max(rng.uniform(-0.04, 0.08), 0)
        self.grey = np.maximum(self.grey, floor * self.speckle(1.5))
        at_bone = np.nan_to_num(self._bone_mm / self.depth_mm).clip(0, len(gain) - 1).astype(int)
        self._bone_echo = self._bone_echo * gain[at_bone, np.arange(self.lines)]

    def lift(self, in_air: Array) -> None:
        """Show the probe's own ringing on the lines that miss the skin. in_air: per line, from 0 to 1."""
        rng = self.rng
        period_mm = max(log_uniform(rng, 0.7, 5) * self.blur**0.7, 2.2 * self.depth_mm)
        bow_mm = rng.choice([0, 0, 0.4, 1.5]) * random_curve(self.lines, 4, rng)
        depths_mm = self.past_mm(bow_mm).clip(0, None)
        phase = depths_mm * np.float32(np.pi / period_mm) + rng.uniform(0, 3)
        rings = (np.cos(phase) ** 2 + 1e-3) ** np.float32(log_uniform(rng, 0.7, 8))
        uneven = np.exp(rng.uniform(0, 0.6) * random_curve(len(rings), 40, rng)).astype(np.float32)[:, None]
        decay = np.exp(-((depths_mm / (log_uniform(rng, 1.2, 14) * self.blur)) ** np.float32(rng.uniform(0.8, 2))))
        glow = rng.uniform(0, 0.5)
        ringing = rng.uniform(0.25, 1.2) * decay * uneven * (glow + (1 - glow) * rings)
        ringing *= self.patches(rng.choice([0, 0.1, 0.5])) * self.speckle(rng.uniform(0, 0.6))
        floor = max(rng.uniform(-0.05, 0.12), 0) * (self.depths_mm / self.bottom_mm) ** rng.uniform(0, 2)
        self.blend(in_air, np.maximum(ringing, floor * self.speckle(2)))
        self._bone_mm = np.where(in_air > 0.85, np.nan, self._bone_mm)
        self._bone_echo = self._bone_echo * (1 - in_air) ** 2
