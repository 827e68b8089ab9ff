"""Changes to a block's look, since shapes and contrasts vary more in life than in any simulator.

Blocks are (1, cells, cells, cells), with grey from 0 to 255. Positions in one run from -1 to 1 along each axis.
"""

import numpy as np

from sonostream.engine.arrays import Array


def with_other_contrast(grey: Array, rng: np.random.Generator) -> Array:
    """The block through a random curve, which may even swap some tissues' order."""
    knots = np.linspace(0, 255, 7)
    curve = np.interp(np.arange(256), knots, np.abs(knots + rng.normal(0, 35, len(knots))))
    return np.asarray(curve.astype(np.float32)[grey.astype(np.uint8)])


def partly_covered(grey: Array, rng: np.random.Generator) -> Array:
    """The block with all beyond a random plane made even, so that no one neighbour is relied on."""
    share = (5 * (_heights(grey, rng) - np.float32(rng.uniform(0.25, 0.7)))).clip(0, 1)
    return np.asarray(grey + share * (np.float32(rng.uniform(0, 1.6) * grey.mean()) - grey))


def shaded(grey: Array, rng: np.random.Generator) -> Array:
    """The block under a gain that changes along a random direction, in slopes and bands."""
    log_gains = np.interp(np.arange(64), np.linspace(0, 63, 9), rng.normal(0, 0.3, 9).cumsum())
    gains = np.exp(log_gains - log_gains[32]).astype(np.float32)
    return np.asarray(grey * gains[(_heights(grey, rng) * 18 + 32).astype(np.uint8)])


def erased(grey: Array, rng: np.random.Generator, centre: Array, radii: Array) -> Array:
    """The block with an ellipsoid filled with plain fluid or tissue."""
    along = np.linspace(-1, 1, grey.shape[-1], dtype=np.float32)
    first, second, third = (((along - centre[:, None]) / radii[:, None]) ** 2).astype(np.float32)
    share = (3 * (1.2 - first[:, None, None] - second[:, None] - third)).clip(0, 1)
    level = np.float32(rng.uniform(0.1, 0.9) * grey.mean())
    speckle = np.float32(rng.uniform(0, 0.7)) * (rng.random(grey.shape, np.float32) - np.float32(0.5))
    return np.asarray(grey + share * (level * (1 + speckle) - grey))


def displayed_otherwise(grey: Array, rng: np.random.Generator) -> Array:
    """The block through another display curve, and sometimes with noise."""
    gamma = np.float32(np.exp(rng.normal(0, 0.25)))
    grey = np.float32(255) * (grey * np.float32(1 / 255) + np.float32(1e-6)) ** gamma
    if rng.random() < 0.3:
        noise = rng.random(grey.shape, np.float32) - np.float32(0.5)
        grey += np.float32(rng.random() * grey.std()) * noise
    return np.asarray(grey)


def _heights(grey: Array, rng: np.random.Generator) -> Array:
    """Each cell's position along a random direction."""
    normal = rng.normal(size=3).astype(np.float32)
    normal /= np.linalg.norm(normal)
    along = np.linspace(-1, 1, grey.shape[-1], dtype=np.float32)
    return np.asarray(normal[0] * along[:, None, None] + normal[1] * along[:, None] + normal[2] * along)
