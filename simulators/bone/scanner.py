"""Turns tissue and bone into a B-mode image: echo, shadow, reverberation, speckle and compression."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import signal

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import across_lines, gaussian, smooth
from sonostream.simulators.bone.probes import LINES, SimulatedProbe
from sonostream.simulators.noise import smooth_noise

BEAM_PLANES = np.linspace(-1, 1, 5)
"""Across the beam's thickness, in units of `Look.beam_mm`."""
_FAN_RANGE_DB = 11.0  # Presets for deep scans show a wider range of echoes, and so less contrast.
_PLANE_WEIGHTS = np.exp(-1.5 * BEAM_PLANES**2) / np.exp(-1.5 * BEAM_PLANES**2).sum()


@dataclass(frozen=True)
class Look:
    """A scanner's settings and a patient's acoustics. Levels are in decibels relative to muscle."""

    bone_db: float = 28.0
    gloss: float = 2.2
    """The power of the cosine of incidence by which the bone's echo fades."""
    tail_mm: float = 0.45
    beam_mm: float = 0.8
    shadow_db: float = -30.0
    haze_mm: float = 2.0
    penumbra_mm: float = 0.9
    leak_mm: float = 2.5
    reverberation_db: float = -27.0
    fade_db: float = -12.0
    """Attenuation at full depth that the gain does not make up for."""
    noise_db: float = -26.0
    black_db: float = -22.0
    white_db: float = 27.0
    gamma: float = 1.45
    looks: int = 3
    smoothing: float = 0.7
    lost_contact: float = 0.0
    """The share of the lines that miss the skin; its sign says on which side."""
    patches_db: float = 2.0
    """How unevenly the bone echoes."""
    clutter_db: float = -17.0
    """The veil over a fan's picture, relative to the echoes that cause it."""

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Look":
        """Any scanner and any patient."""
        uniform = rng.uniform
        bone_db = uniform(10, 32)
        black_db = uniform(-32, -10)
        return cls(
            bone_db=bone_db,
            gloss=uniform(1, 5),
            tail_mm=uniform(0.2, 0.8),
            beam_mm=uniform(0.4, 1.6),
            shadow_db=uniform(-36, -11),
            haze_mm=np.exp(uniform(-0.7, 1.9)),
            penumbra_mm=uniform(0.3, 2.0),
            leak_mm=uniform(1, 5),
            reverberation_db=uniform(-48, -12),
            fade_db=uniform(-26, 3),
            noise_db=black_db + uniform(-10, 6),
            black_db=black_db,
            white_db=max(bone_db + uniform(-6, 10), 20),
            gamma=uniform(0.95, 1.9),
            looks=int(rng.integers(1, 5)),
            smoothing=uniform(0.2, 1.3),
            lost_contact=float(rng.choice([0, uniform(-0.3, 0.3), 1.1], p=[0.85, 0.14, 0.01])),
            patches_db=uniform(1, 4),
            clutter_db=uniform(-24, -8),
        )

    def contact(self) -> Array:
        """Per line: 1 on the skin, 0 in air."""
        across = (np.arange(LINES, dtype=np.float32) + 0.5) / LINES
        from_edge = across if self.lost_contact > 0 else across[::-1]
        return np.clip((from_edge - abs(self.lost_contact)) * 25 + 1, 0, 1)


def _power(level_db: Array | float) -> Array:
    return np.exp(np.asarray(level_db, np.float32) * np.float32(np.log(10) / 10))


class _BoneFields(NamedTuple):
    """Per (sample, line), summed across the beam's thickness: the echo, the share that is blocked, and the haze."""

    echo: Array
    blocked: Array
    haze: Array


def echo_power(probe: SimulatedProbe, look: Look, tissue_db: Array, bone_mm: Array, cosine: Array, key: float) -> Array:
    """The mean echo at each (sample, line).

    bone_mm, cosine: (beam planes, lines), NaN where no bone is hit.
    key: picks the pattern in which the bone's echo is broken up.
    """
    depth = probe.depths_mm
    blur = probe.blur
    bone = _bone_fields(probe, look, bone_mm, cosine)
    lit = _lit(probe, look, bone.blocked)
    shadow = _power(look.shadow_db + 0.5 * tissue_db) + bone.haze * _power(look.bone_db - 24)
    patches = smooth_noise(probe.samples_mm[0] / (4 * blur), depth / 20, 0, key)
    echo = bone.echo * _power(look.patches_db * blur**0.7 * patches) * _power(look.bone_db)
    power = _with_clutter(probe, look, _power(tissue_db) * lit + (1 - lit) * shadow + echo)

    contact = look.contact()
    attenuation = _power(look.fade_db * max(blur, 1) ** 0.8 * (depth / depth[-1]) ** 1.3)
    rings = _power(14 - 2.5 * depth / blur) * np.cos(depth * 2.2 / blur) ** 8
    return np.asarray(power * contact**4 * attenuation + rings * (1 - contact), np.float32)


def _bone_fields(probe: SimulatedProbe, look: Look, bone_mm: Array, cosine: Array) -> _BoneFields:
    echo, blocked, haze = np.zeros((3, len(probe.depths_mm), LINES), np.float32)
    for weight, plane_mm, facing in zip(_PLANE_WEIGHTS.tolist(), bone_mm, cosine.astype(np.float32), strict=True):
        if np.isnan(plane_mm).all():
            continue
        hit_mm = np.nan_to_num(plane_mm, nan=1e4).astype(np.float32)
        past = probe.depths_mm - hit_mm
        strength = weight * (facing ** (2 * look.gloss) + 0.03 * facing**2)
        echo += strength * _pulse(past, look, probe.blur)
        again = _pulse((past - hit_mm) / 2, look, probe.blur)  # The echo rebounds off the probe's face.
        echo += strength * facing**8 * _power(look.reverberation_db) * again
        blocked += weight * (past > 0)
        decay = np.exp(-np.clip(past / (look.haze_mm * probe.blur**0.5), 0, 30))
        haze += (past > 0) * (strength + 0.05 * weight) * decay
    return _BoneFields(echo, blocked, haze)


def _lit(probe: SimulatedProbe, look: Look, blocked: Array) -> Array:
    """The share of the tissue's echo that returns. The aperture is wide, so echoes leak into a shadow's sides."""
    line_mm = probe.size_mm[0] / LINES
    soft = across_lines(blocked, gaussian(look.penumbra_mm * probe.blur**0.5 / line_mm))
    wide = np.minimum(across_lines(soft, gaussian(look.leak_mm * probe.blur**0.5 / line_mm)), 1)
    return np.asarray((1 - np.maximum(soft, 0.9 * blocked)) ** 2 * (1 - wide) ** 1.5 + 0.25 * soft * (1 - wide) ** 3)


def _with_clutter(probe: SimulatedProbe, look: Look, power: Array) -> Array:
    """Add the side lobes and the multiple scattering that veil a deep picture and trail beneath its echoes."""
    if probe.region.fan is None:
        return power
    spread = across_lines(np.ascontiguousarray(power, np.float32), gaussian(6.0))
    keep = np.exp(-float(probe.depths_mm[1, 0] - probe.depths_mm[0, 0]) / (2 * look.haze_mm))
    trail = signal.lfilter([1 - keep], [1, -keep], spread, axis=0)
    return np.asarray(power + _power(look.clutter_db) * (0.5 * spread + trail), np.float32)


def _pulse(past_mm: Array, look: Look, blur: float) -> Array:
    """A sharp rise and a slow fall, which peak just beneath the surface."""
    past = past_mm - np.float32(0.25)
    width = np.where(past < 0, np.float32(0.17 * blur), np.float32(look.tail_mm * blur**0.6 * 0.7))
    return np.exp(-np.minimum(np.abs(past / width) ** np.float32(1.5), 40))


def b_mode(probe: SimulatedProbe, look: Look, power: Array, rng: np.random.Generator) -> Array:
    """Scatter, blur by the pulse, detect, compress and scan-convert. Returns 8-bit pixels."""
    lateral = 0.24 * probe.blur / (probe.size_mm[0] / LINES)
    gain = 2 * look.looks * float(np.sum(gaussian(0.8) ** 2) * np.sum(gaussian(lateral) ** 2))
    amplitude = np.sqrt(power + _power(look.noise_db + 6 * (probe.depths_mm / probe.depths_mm[-1] - 1)))
    speckled = np.zeros_like(power)
    for _ in range(2 * look.looks):  # The real and the imaginary part of each look.
        speckled += smooth(amplitude * rng.standard_normal(power.shape, np.float32), 0.8, lateral) ** 2
    # Strong reflectors echo coherently, so they speckle less than scatterers do.
    coherent = smooth(power, 0.8, lateral)
    share = np.float32(0.7) * coherent / (coherent + 12)
    level_db = 10 * np.log10(speckled / np.float32(gain) * (1 - share) + coherent * share + np.float32(1e-9))
    black_db = look.black_db - (_FAN_RANGE_DB if probe.region.fan else 0)
    levels = (level_db - np.float32(black_db)) / np.float32(look.white_db - black_db)
    levels = smooth(np.clip(levels, 0, 1.05), look.smoothing, look.smoothing * 0.8)
    return probe.scan_convert(levels ** np.float32(look.gamma))
