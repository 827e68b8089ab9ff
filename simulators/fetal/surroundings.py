"""What lies around the head: the mother's tissue, the fluid, and the fetus's limbs and trunk."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.simulators.fetal.canvas import coarse_noise, ellipsoid_distance
from sonostream.simulators.fetal.proportions import Variety


@dataclass(frozen=True)
class Field:
    """A scan's lattice, centred on the origin. shape: (z, y, x)."""

    shape: tuple[int, int, int]
    voxel_mm: float

    @property
    def size_mm(self) -> Array:
        """Along x, y and z."""
        return np.array(self.shape[::-1]) * self.voxel_mm

    @property
    def voxel_to_mm(self) -> Matrix:
        matrix = np.diag([self.voxel_mm, self.voxel_mm, self.voxel_mm, 1.0])
        matrix[:3, 3] = -self.size_mm / 2
        return matrix

    @cached_property
    def positions_mm(self) -> list[Array]:
        """x, y and z, as three arrays that broadcast to the shape."""
        indices = np.ogrid[: self.shape[0], : self.shape[1], : self.shape[2]][::-1]
        return [
            (index * self.voxel_mm - size_mm / 2).astype(np.float32)
            for index, size_mm in zip(indices, self.size_mm, strict=True)
        ]

    def offsets_mm(self, centre: Array) -> list[Array]:
        """x, y and z relative to a point."""
        return [axis - np.float32(middle) for axis, middle in zip(self.positions_mm, centre, strict=True)]


def surroundings(draw: Variety, field: Field, head_mm: float, head_centre: Array) -> tuple[Array, Array]:
    """The grey and the bone of everything but the head."""
    rng = draw.rng
    broad = coarse_noise(rng, field.shape, head_mm * draw(0.4, 0.9) / field.voxel_mm)
    layer_mm = np.array([9, 1.8, 9]) * draw(0.7, 1.6, wild=(0.4, 3))
    if draw.odd(0.4):
        layer_mm = np.full(3, draw(2, 12))
    layers = coarse_noise(rng, field.shape, layer_mm / field.voxel_mm)
    texture = np.float32(draw(0.2, 0.45, wild=(0, 0.45))) * layers + np.float32(draw(0.15, 0.35, wild=(0, 0.3))) * broad
    grey = np.float32(draw(0.2, 0.45, wild=(0.05, 0.55))) * (1 + texture).clip(0.05)
    bone = np.zeros(field.shape, np.float32)
    if draw.odd(0.35):
        return grey, bone

    sac_centre = head_centre + rng.normal(0, 0.2 * head_mm, 3)
    sac = ellipsoid_distance(field.offsets_mm(sac_centre), head_mm * rng.uniform(0.3, 0.9, 3))
    sac += np.float32(0.09 * head_mm) * broad
    in_fluid = (np.float32(0.5) - sac / np.float32(2)).clip(0, 1)
    grey += in_fluid * (np.float32(draw(0.01, 0.06)) - grey)
    for _ in range(rng.integers(0, 4)):
        away = rng.normal(size=3)
        centre = head_centre + away / np.linalg.norm(away) * head_mm * rng.uniform(0.65, 1)
        radii_mm = head_mm * rng.uniform(0.08, 0.4, 3)
        _paint_limb(draw, field, centre, radii_mm, head_mm, grey=grey, bone=bone, layers=layers)
    return grey, bone


def _paint_limb(
    draw: Variety, field: Field, centre: Array, radii_mm: Array, head_mm: float, grey: Array, bone: Array, layers: Array
) -> None:
    """An ellipsoid with pieces of bone under its skin, like a limb or a chest."""
    low = np.maximum((centre - radii_mm + field.size_mm / 2) / field.voxel_mm, 0).astype(int)
    high = np.maximum((centre + radii_mm + field.size_mm / 2) / field.voxel_mm + 2, 0).astype(int)
    window = tuple(slice(low[axis], high[axis]) for axis in (2, 1, 0))
    x, y, z = field.offsets_mm(centre)
    limb = ellipsoid_distance([x[:, :, window[2]], y[:, window[1]], z[window[0]]], radii_mm)
    flesh = np.float32(draw(0.15, 0.5)) * (1 + np.float32(0.3) * layers[window])
    grey[window] = np.where(limb < 0, flesh, grey[window])
    ribs = (np.abs(limb + np.float32(0.05 * head_mm)) < 0.018 * head_mm) & (layers[window] > draw(-1.5, 1))
    grey[window][ribs] = 0.85
    bone[window][ribs] = 0.7
