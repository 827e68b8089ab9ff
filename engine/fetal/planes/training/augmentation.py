"""Makes a crop look as if another scanner, or a cut through a volume, had given it."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from sonostream.engine.arrays import Array
from sonostream.engine.bone.pictures import resized
from sonostream.engine.fetal.planes.crops import cell_offsets, normalised, perpendicular


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def mirrors(rng: np.random.Generator) -> Array:
    """A (2, 2) matrix that reverses each axis or not."""
    return np.diag(rng.choice([-1.0, 1.0], 2))


def augmented(crop: Array, rng: np.random.Generator, blur: float, text: float = 0.1) -> Array:
    """A network's input from a crop of grey levels, with other speckle, sharpness, gain, contrast and marks.

    blur: the largest factor by which it may lose resolution.
    text: the chance of letters and caliper marks on it.
    """
    rows, columns = crop.shape
    if rng.random() < 0.35:
        grain = rng.uniform(1, 3.5, 2)
        crop = crop * np.exp(rng.uniform(0.05, 0.3) * _noise(rng, crop.shape, rows / grain[0], columns / grain[1]))
    if rng.random() < 0.4:
        loss = log_uniform(rng, 1.1, blur) * rng.uniform(0.75, 1.15, 2)
        crop = resized(resized(crop, (int(rows / loss[0]), int(columns / loss[1]))), crop.shape)
    crop = (crop / np.float32(255)) ** np.float32(log_uniform(rng, 0.6, 1.6))
    crop *= np.exp(rng.uniform(0, 0.35) * _noise(rng, crop.shape, 3, 3))
    crop *= np.float32(255 * log_uniform(rng, 0.7, 1.4))
    if rng.random() < 0.3:
        crop += np.float32(rng.uniform(-0.25, 0.5) * crop.mean())
    if rng.random() < 0.2:
        crop += np.float32(rng.uniform(0, 0.12) * crop.mean()) * _noise(rng, crop.shape, rows, columns)
    if rng.random() < text:
        marks = _marks()
        top, left = rng.integers(0, np.subtract(marks.shape, crop.shape))
        crop = np.maximum(crop, marks[top : top + rows, left : left + columns] * np.float32(rng.uniform(0.5, 1)))
    return normalised(crop.clip(0, 255))


def shadowed(crop: Array, rng: np.random.Generator, through: Array, direction: Array, width: float) -> Array:
    """A crop with a dark band, as bone casts. `through` is a point of the band, in cells from the crop's middle."""
    across = (cell_offsets(crop.shape) - through.astype(np.float32)) @ perpendicular(direction).astype(np.float32)
    squared = np.square(across / np.float32(width / 2))
    return np.asarray(crop * (1 - np.float32(rng.uniform(0.5, 0.95)) / (1 + squared * squared)))


def _noise(rng: np.random.Generator, shape: tuple[int, ...], rows: float, columns: float) -> Array:
    """Smooth noise with about this many independent values down and across."""
    coarse = rng.standard_normal((int(rows), int(columns)), np.float32)
    return resized(coarse, shape)


@cache
def _marks() -> Array:
    """A sheet of scattered words, crosses and dotted lines."""
    rng = np.random.default_rng(0)
    sheet = Image.new("L", (1600, 1600))
    draw = ImageDraw.Draw(sheet)
    letters = list("ABCDGHLMPTVcmz0123456789.+x/ ")
    for x, y in rng.uniform(0, 1600, (260, 2)):
        word = "".join(rng.choice(letters, rng.integers(1, 9)))
        draw.text((x, y), word, fill=255, font_size=int(rng.integers(8, 18)))
    for start in rng.uniform(0, 1600, (60, 2)):
        for x, y in np.linspace(start, start + rng.normal(0, 60, 2), 12):
            draw.ellipse((x, y, x + 2, y + 2), fill=255)
    return np.asarray(sheet.reduce(2), np.float32)
