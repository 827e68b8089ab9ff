"""Random changes that show one example as other patients and other scanners might."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import smooth
from sonostream.engine.bone.training.examples import BoneExample
from sonostream.engine.jit import kernel

_Choice = TypeVar("_Choice")

_NOISE_SIDE = 768
_FINE_CELL_MM = 0.45  # Cells up to this size come from a shallow picture.


@cache
def _noise_bank() -> Array:
    return np.random.default_rng(0).standard_normal((_NOISE_SIDE, _NOISE_SIDE), np.float32)


def noise(shape: tuple[int, ...], rng: np.random.Generator, depth_sigma: float = 0, line_sigma: float = 0) -> Array:
    """Gaussian noise of unit variance. The sigmas are the size of its grain, in cells."""
    row, column = (rng.random(2) * (_NOISE_SIDE - np.array(shape))).astype(int)
    white = np.ascontiguousarray(_noise_bank()[row : row + shape[0], column : column + shape[1]])
    if not depth_sigma:
        return white
    grain = smooth(white, round(depth_sigma, 1), round(line_sigma, 1))
    return grain / np.sqrt(np.vdot(grain, grain) / grain.size)


def one_of(choices: Sequence[_Choice], rng: np.random.Generator) -> _Choice:
    """A random member."""
    return choices[int(rng.integers(len(choices)))]


def random_curve(count: int, knots: int, rng: np.random.Generator) -> Array:
    """`count` values that run in straight lines between `knots` standard normal ones."""
    return np.interp(np.arange(count) * ((knots - 1) / count), np.arange(knots), rng.standard_normal(knots))


def warped(example: BoneExample, shape: tuple[int, int], rng: np.random.Generator) -> BoneExample:
    """The example cropped, scaled, mirrored and bent onto a grid of this shape."""
    depths, lines = example.grey.shape
    # Shrinking a shallow frame, mirrored beyond its sides and top, imitates a deep curvilinear scan.
    shrink = 1.0
    if example.depth_mm < _FINE_CELL_MM and rng.random() < 0.25:
        shrink = rng.uniform(1.3, 2.1)

    span = min(shape[1] * np.exp(rng.uniform(-0.4, 0.45)), lines - 1) * shrink
    source_lines = rng.random() * (lines - 1 - span) + np.arange(shape[1]) * (span / (shape[1] - 1))
    source_lines = np.abs(lines - 1 - np.abs(lines - 1 - np.abs(source_lines)))
    if rng.random() < 0.5:
        source_lines = source_lines[::-1].copy()

    scale = min(np.exp(rng.uniform(-0.35, 0.4)), 1.05 * depths / shape[0]) * shrink**0.7
    top = 0.0
    if shrink > 1:
        top = -rng.uniform(0.2, 0.8) * np.nanmin(example.surface, initial=depths / 2)
    elif rng.random() < 0.3:
        top = rng.uniform(0, 0.08) * depths

    # The bend grows with depth, so that the skin stays at the probe.
    steps = np.full(shape[1], scale)
    if rng.random() < 0.7:
        across = np.arange(shape[1]) * (2 / shape[1]) - 1
        steps *= np.exp(rng.normal(0, 0.09) * across + rng.normal(0, 0.08) * (across**2 - 0.3))

    nearest = np.rint(source_lines).astype(int)
    between = np.interp(source_lines, np.arange(lines), example.surface)
    surface = (np.where(np.isnan(between), example.surface[nearest], between) - top) / steps
    return BoneExample(
        grey=_resampled(example.grey, top, steps, source_lines, shape[0]),
        surface=surface,
        facing=example.facing[nearest] & (surface > 3) & (surface < shape[0] - 4),
        known=example.known[nearest],
        depth_mm=example.depth_mm * min(max(scale, 0.9), 1.5),
        line_mm=example.line_mm * span / shape[1],
    )


@kernel
def _resampled(grey: Array, top: float, steps: Array, source_lines: Array, depths: int) -> Array:
    """Bilinear look-up. Above and beneath its ends, a line is mirrored."""
    last_depth = grey.shape[0] - 1
    result = np.empty((depths, len(steps)), np.float32)
    for line in range(len(steps)):
        column = min(int(source_lines[line]), grey.shape[1] - 2)
        right = source_lines[line] - column
        for depth in range(depths):
            source = abs(last_depth - abs(last_depth - abs(top + depth * steps[line])))
            row = min(int(source), last_depth - 1)
            upper = grey[row, column] * (1 - right) + grey[row, column + 1] * right
            lower = grey[row + 1, column] * (1 - right) + grey[row + 1, column + 1] * right
            result[depth, line] = upper + (source - row) * (lower - upper)
    return result


def under_tissue(example: BoneExample, tissue: BoneExample, rng: np.random.Generator) -> BoneExample:
    """The example with other tissue laid over its bone. Both have one shape, and `tissue` holds no bone."""
    above = (-0.6 - 0.5 * example.beneath_mm()).clip(0, 1)
    share = smooth(above, 1.0, 2.0) * rng.uniform(0.4, 0.9)
    return replace(example, grey=example.grey + share * (tissue.grey * rng.uniform(0.7, 1.2) - example.grey))


def with_other_settings(example: BoneExample, rng: np.random.Generator) -> BoneExample:
    """The example with another sharpness, gain, noise and grey curve."""
    grey = example.grey * np.float32(1 / 255)
    depths, lines = grey.shape
    sharpness = rng.random()
    if sharpness < 0.3:
        grey = smooth(grey, round(rng.uniform(0.3, 1.1), 1), round(rng.uniform(0.3, 1.6), 1))
    elif sharpness < 0.5:
        grey += rng.uniform(0.3, 1.2) * (grey - smooth(grey, 1.5, 1.5))

    attenuation = max(rng.uniform(-3, 1.4), 0) * np.arange(depths) / depths
    grey *= np.exp(0.2 * random_curve(depths, 4, rng) - attenuation).astype(np.float32)[:, None]
    grey *= np.exp(0.08 * random_curve(lines, 5, rng)).astype(np.float32)
    grey *= 1 + rng.uniform(0, 0.1) * noise(grey.shape, rng)
    if rng.random() < 0.2:  # A high gain lifts the receiver's noise, most of all far from the probe.
        floor = rng.uniform(0.03, 0.3) * (np.arange(depths, dtype=np.float32)[:, None] / depths) ** rng.uniform(0, 2)
        grey = np.sqrt(grey**2 + (floor * (1 + 0.12 * noise(grey.shape, rng))) ** 2)
    black = max(rng.uniform(-0.15, 0.1), 0)
    grey = (grey - black).clip(1e-4, 1) ** np.float32(np.exp(rng.uniform(-0.35, 0.45)))
    return replace(example, grey=grey * 255)


def with_graphics(example: BoneExample, rng: np.random.Generator) -> BoneExample:
    """The example under lettering, a drawn line or a blanking box, or within black margins."""
    grey = example.grey.copy()
    depths, lines = grey.shape
    covered = np.zeros(grey.shape, bool)
    row = rng.integers(depths - 10)
    left = rng.integers(lines - 8)
    columns = slice(left, left + rng.integers(6, lines))
    kind = rng.choice(["lettering", "line", "box", "corners", "margin"])
    if kind == "lettering":
        for _ in range(rng.integers(1, 4)):
            height = rng.integers(2, 8)
            patch = grey[row : row + height, columns]
            letters = noise(patch.shape, rng).clip(-0.5, 0.5) + 0.5
            patch += letters * (rng.uniform(120, 255) - patch)
            row = min(row + height + rng.integers(1, 5), depths - 2)
    elif kind == "line":
        grey[row : row + rng.integers(1, 3), columns] = rng.uniform(120, 255)
        grey[row : row + rng.integers(depths), left] = rng.uniform(120, 255)
    elif kind == "box":
        covered[row : row + rng.integers(8, depths), columns] = True
    elif kind == "corners":  # As around a fan that was taken for a rectangle.
        half_width = rng.uniform(0.3, 0.85) + rng.uniform(0.3, 1.2) * np.arange(depths)[:, None] / depths
        covered = np.abs(np.linspace(-1, 1, lines)) > half_width
    else:
        curve = rng.uniform(-0.15, 0.25) * np.linspace(-1, 1, lines) ** 2
        covered = np.arange(depths)[:, None] > depths * (rng.uniform(0.65, 1.0) - curve)
    grey[covered] = 0
    under_bone = np.nan_to_num(example.surface + 4).clip(0, depths - 1).astype(int)
    return replace(example, grey=grey, facing=example.facing & ~covered[under_bone, np.arange(lines)])
