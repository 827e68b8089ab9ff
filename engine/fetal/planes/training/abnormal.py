"""Makes abnormal anatomy out of normal planes: structures that are too wide, too narrow, full of fluid or missing."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import Pyramid2D, Window, cell_offsets, perpendicular, unit
from sonostream.engine.fetal.planes.training.augmentation import log_uniform, smooth_noise
from sonostream.engine.fetal.planes.training.warps import Stretch

_FACTORS = {"cerebellum": (0.6, 1.2), "cisterna_magna": (0.5, 3.6), "atrium": (0.7, 4.0), "cavum": (0.7, 2.2)}
_WIDEST = {"cerebellum": 1.35, "cisterna_magna": 0.8, "atrium": 0.85, "cavum": 0.55}  # In the skull's short radius.
# The radii of a structure's outline, along and across its calipers, in its width.
_EXTENTS = {"cerebellum": (0.62, 0.36), "cavum": (1.1, 1.4)}
_HOLDS_FLUID = ("atrium", "cisterna_magna")


def random_stretch(rng: np.random.Generator, skull: Ellipse, structure: str, calipers: Array) -> Stretch:
    """A change of one structure's width, to anything that disease can give."""
    radius = float(skull.radii[1])
    width = float(np.linalg.norm(calipers[1] - calipers[0]))
    least, most = _FACTORS[structure]
    most = min(most, max(_WIDEST[structure] * radius / width, 1))
    return Stretch(
        calipers=calipers,
        factor=rng.uniform(least, most),
        band=rng.uniform(0.7, 1.2) if rng.random() < 0.6 else rng.uniform(1.2, 2.2),
        squeeze=radius * log_uniform(rng, 0.3, 4),
        length=radius * log_uniform(rng, 0.35, 3),
    )


def closing(rng: np.random.Generator, skull: Ellipse, cisterna: Array) -> Stretch:
    """A change that brings the vermis against the bone, as spina bifida does."""
    radius = float(skull.radii[1])
    return Stretch(cisterna, factor=rng.uniform(0.02, 0.12), band=1, squeeze=2 * radius, length=2 * radius)


def flooded(crop: Array, rng: np.random.Generator, window: Window, structure: str, stretch: Stretch) -> Array:
    """A stretched crop in which, half the time, the new room holds fluid.

    The choroid plexus does not grow with its ventricle. It lies against one wall, with fluid between it and the other.
    """
    if structure not in _HOLDS_FLUID or stretch.factor < 1.3 or rng.random() < 0.5:
        return crop
    ends = stretch.stretched_calipers
    line = ends[1] - ends[0]
    width = float(np.linalg.norm(line))
    share = rng.uniform(0.35, 0.85)
    centre = ends.mean(axis=0) + rng.choice([-1, 1]) * (0.85 - share) / 2 * line
    radii = width * np.array([share / 2, rng.uniform(0.45, 1.5 if structure == "atrium" else 1.0)])
    return _covered(crop, window, Ellipse(centre, _axes(line), radii), _fluid(rng, crop))


def without(
    crop: Array, rng: np.random.Generator, picture: Pyramid2D, window: Window, skull: Ellipse, place: Ellipse
) -> Array:
    """A crop with fluid, an even haze or other brain in the place of a structure."""
    kind = rng.random()
    if kind < 0.45:
        return _covered(crop, window, place, _fluid(rng, crop))
    if kind < 0.65:
        return _covered(crop, window, place, _fluid(rng, crop) + np.float32(rng.uniform(0.3, 0.9) * crop.mean()))
    donor = skull.centre + (rng.uniform(-0.3, 0.3, 2) * skull.radii) @ skull.axes
    moved = Window(window.centre + donor - place.centre, window.steps, window.shape)
    return _covered(crop, window, place, moved.cut(picture))


def place_of(rng: np.random.Generator, structure: str, calipers: Array) -> Ellipse:
    """An outline that holds the whole of a cerebellum or a cavum."""
    line = calipers[1] - calipers[0]
    radii = np.linalg.norm(line) * np.array(_EXTENTS[structure]) * rng.uniform(0.95, 1.2, 2)
    return Ellipse(calipers.mean(axis=0), _axes(line), radii)


def _axes(line: Array) -> Array:
    return np.array([unit(line), perpendicular(unit(line))])


def _fluid(rng: np.random.Generator, crop: Array) -> Array:
    level = rng.uniform(0.02, 0.45) * crop.mean()
    grain = np.divide(crop.shape, rng.uniform(1, 3))
    return np.asarray(np.float32(level) * np.exp(rng.uniform(0, 0.4) * smooth_noise(rng, crop.shape, *grain)))


def _covered(crop: Array, window: Window, place: Ellipse, cover: Array) -> Array:
    to_circle = place.axes.T / place.radii
    points = cell_offsets(window.shape) @ (window.steps @ to_circle).astype(np.float32)
    points += ((window.centre - place.centre) @ to_circle).astype(np.float32)
    share = ((1.08 - np.hypot(points[..., 0], points[..., 1])) * 6).clip(0, 1)
    return np.asarray(crop + (cover - crop) * share, np.float32)
