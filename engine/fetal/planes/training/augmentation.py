"""Makes a crop look as if another scanner, or a cut through a volume, had given it."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from sonostream.engine.arrays import Array
from sonostream.engine.bone.pictures import resized
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import cell_offsets, normalised, perpendicular, rotation


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def mirrors(rng: np.random.Generator) -> Array:
    """A (2, 2) matrix that reverses each axis or not."""
    return np.diag(rng.choice([-1.0, 1.0], 2))


def augmented(crop: Array, rng: np.random.Generator, blur: float, text: float = 0.1, smooth: bool = False) -> Array:
    """A network's input from a crop of grey levels, with other speckle, sharpness, gain, contrast and marks.

    blur: the largest factor by which it may lose resolution.
    text: the chance of letters, calipers and graphics on it.
    smooth: whether it has no speckle of its own, and so should usually get some.
    """
    rows, columns = crop.shape
    speckled = rng.random() < (0.7 if smooth else 0.33)
    speckle_last = smooth or rng.random() < 0.5
    if speckled and not speckle_last:
        crop = _speckled(crop, rng)
    sharpness = rng.random()
    if sharpness < 0.35:
        crop = _blurred(crop, log_uniform(rng, 1.1, blur) * rng.uniform(0.75, 1.15, 2))
    elif sharpness < 0.45:
        crop = (crop + np.float32(rng.uniform(0.3, 1.5)) * (crop - _blurred(crop, rng.uniform(2, 5, 2)))).clip(0)
    crop = (crop / np.float32(255)) ** np.float32(log_uniform(rng, 0.6, 1.75))
    if speckled and speckle_last:
        crop = _speckled(crop, rng)
    crop *= np.exp(rng.uniform(0, 0.35) * smooth_noise(rng, crop.shape, 3, 3))
    gain = log_uniform(rng, 0.6, 1.4 if rng.random() < 0.85 else 3)
    crop *= np.float32(255 * min(gain, 0.55 / (crop.mean() + 1e-3)))  # Bone may saturate, but not the whole brain.
    if rng.random() < 0.3:
        crop += np.float32(rng.uniform(-0.3, 0.45) * crop.mean())
    if rng.random() < 0.2:
        crop += np.float32(rng.uniform(0, 0.12) * crop.mean()) * smooth_noise(rng, crop.shape, rows, columns)
    if rng.random() < text:
        marks = _marks()
        top, left = rng.integers(0, np.subtract(marks.shape, crop.shape))
        crop = np.maximum(crop, marks[top : top + rows, left : left + columns] * np.float32(rng.uniform(0.5, 1)))
    return normalised(crop.clip(0, 255))


def _speckled(crop: Array, rng: np.random.Generator) -> Array:
    grains = np.divide(crop.shape, rng.uniform(1, 3.2, 2))
    return np.asarray(crop * np.exp(rng.uniform(0.04, 0.32) * smooth_noise(rng, crop.shape, *grains)))


def _blurred(crop: Array, loss: Array) -> Array:
    return resized(resized(crop, (int(crop.shape[0] / loss[0]), int(crop.shape[1] / loss[1]))), crop.shape)


def in_fan(crop: Array, rng: np.random.Generator, centre: Array, radius: float) -> Array:
    """A crop with a plain screen outside another probe's field of view, which holds a disc that is given in cells."""
    beam = rotation(rng.uniform(0, 2 * np.pi)).astype(np.float32)
    distance = radius * log_uniform(rng, 1.3, 8)
    points = (cell_offsets(crop.shape) - centre.astype(np.float32)) @ beam.T
    along = points[..., 0] + np.float32(distance)
    depth = np.hypot(along, points[..., 1])
    half_angle = min(np.arcsin(radius / distance) * rng.uniform(0.95, 1.6), 1.5)
    inside = along > depth * np.float32(np.cos(half_angle))
    inside &= depth > distance - radius * rng.uniform(1, 1.8)
    inside &= depth < distance + radius * rng.uniform(1, 1.8)
    screen = rng.choice([0, rng.uniform(5, 70), 255], p=[0.6, 0.3, 0.1])
    return np.where(inside, crop, np.float32(screen))


def zoomed(crop: Array, rng: np.random.Generator, points: Array, outline: Ellipse) -> Array:
    """A crop that is black outside a frame, which fits an outline closely or cuts one side off it.

    points: where the crop's cells lie in the picture.
    """
    frame = rotation(rng.uniform(0, np.pi) if rng.random() < 0.4 else 0)
    extents = np.linalg.norm(frame @ outline.axes.T * outline.radii, axis=1)
    limits = rng.uniform(0.96, 1.1, (2, 2))
    if rng.random() < 0.35:
        limits = rng.uniform(1, 1.4, (2, 2))
        limits[rng.integers(2), rng.integers(2)] = rng.uniform(0.6, 1)
    x, y = ((points.reshape(-1, 2) - outline.centre) @ (frame.T / extents)).T
    inside = (-limits[0, 0] < x) & (x < limits[0, 1]) & (-limits[1, 0] < y) & (y < limits[1, 1])
    return np.asarray(crop * inside.reshape(crop.shape))


def drawn_on(crop: Array, rng: np.random.Generator, points: Array, outline: Ellipse) -> Array:
    """A crop with a sonographer's ellipse about an outline, as a picture has once it has been measured.

    points: where the crop's cells lie in the picture.
    """
    x, y = ((points.reshape(-1, 2) - outline.centre) @ (outline.axes.T / outline.radii)).T
    miss = np.abs(np.hypot(x, y) - rng.normal(1, 0.015))
    line = (1.5 - miss / rng.uniform(0.006, 0.02)).clip(0, 1)
    dashes = np.sin(np.arctan2(y, x) * rng.integers(25, 110)) > rng.uniform(-1.3, 0.5)
    return np.maximum(crop, (rng.uniform(130, 255) * line * dashes).reshape(crop.shape), dtype=np.float32)


def shadowed(crop: Array, rng: np.random.Generator, through: Array, direction: Array, width: float) -> Array:
    """A crop with a dark band, as bone casts. `through` is a point of the band, in cells from the crop's middle."""
    across = (cell_offsets(crop.shape) - through.astype(np.float32)) @ perpendicular(direction).astype(np.float32)
    squared = np.square(across / np.float32(width / 2))
    return np.asarray(crop * (1 - np.float32(rng.uniform(0.5, 0.95)) / (1 + squared * squared)))


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], rows: float, columns: float) -> Array:
    """Smooth noise with about this many independent values down and across."""
    coarse = rng.standard_normal((int(rows), int(columns)), np.float32)
    return resized(coarse, shape)


@cache
def _marks() -> Array:
    """A sheet of scattered words, crosses, dotted lines, panels and drawn ellipses."""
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
    for x, y, width, height in rng.uniform([0, 0, 4, 4], [1600, 1600, 70, 70], (40, 4)):
        fill = int(rng.integers(40, 255)) if rng.random() < 0.6 else None
        draw.rectangle((x, y, x + width, y + height / 2), fill=fill, outline=200)
    for x, y, width in rng.uniform([0, 0, 20], [1600, 1600, 200], (45, 3)):
        box = (x, y, x + width, y + width * rng.uniform(0.7, 1.3))
        dash = rng.choice([3, 8])
        for angle in range(0, 360, 8):
            draw.arc(box, angle, angle + dash, fill=255, width=2)
    return np.asarray(sheet.reduce(2), np.float32)
