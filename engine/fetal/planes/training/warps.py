"""Changes of shape that make abnormal anatomy out of normal planes."""

from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.planes.crops import perpendicular, unit


@dataclass(frozen=True)
class Stretch:
    """Widens or narrows one structure along its calipers. Lengths are in pixels.

    factor: of its width.
    band: how much is stretched, relative to its width. Under 1 its walls keep their thickness.
    squeeze: the distance beyond the band over which the tissue takes up the change.
    length: how far the change reaches to each side of the calipers.
    """

    calipers: Array
    factor: float
    band: float
    squeeze: float
    length: float

    @property
    def stretched_calipers(self) -> Array:
        centre = self.calipers.mean(axis=0)
        return np.asarray(centre + (self.calipers - centre) * self.factor)

    @property
    def shift(self) -> float:
        """How far the tissue just outside the band moves."""
        return (self.factor - 1) * max(self.band, 1) * float(np.linalg.norm(self.calipers[1] - self.calipers[0])) / 2

    def source(self, points: Array) -> Array:
        """Where (..., 2) points of the stretched picture lie in the original."""
        line = self.calipers[1] - self.calipers[0]
        half_width = float(np.linalg.norm(line)) / 2
        direction = unit(line).astype(np.float32)
        centre = self.calipers.mean(axis=0)
        along = points @ direction - np.float32(centre @ direction)
        across = points @ perpendicular(direction) - np.float32(centre @ perpendicular(direction))
        inner = self.band * half_width + self.shift
        outer = max(inner, self.factor * half_width) + 1e-3
        knots = [0, inner, outer, outer + self.squeeze]
        moves = np.sign(along) * np.interp(np.abs(along), knots, [0, self.shift, self.shift, 0]).astype(np.float32)
        moves *= np.exp(-np.square(np.square(across / np.float32(self.length))))
        return np.stack([points[..., 0] - moves * direction[0], points[..., 1] - moves * direction[1]], axis=-1)


@dataclass(frozen=True)
class Fold:
    """Replaces one half of a picture by the mirror image of the other. `normal` points into the half that stays."""

    origin: Array
    normal: Array

    def mirrored(self, points: Array) -> Array:
        return np.asarray(points - 2 * ((points - self.origin) @ self.normal)[..., None] * self.normal)

    def source(self, points: Array) -> Array:
        """Where (..., 2) points of the folded picture lie in the original."""
        normal = self.normal.astype(np.float32)
        moves = -2 * np.minimum(points @ normal - np.float32(self.origin @ normal), 0)
        return np.stack([points[..., 0] + moves * normal[0], points[..., 1] + moves * normal[1]], axis=-1)
