"""Built-in bones. In each, +y points from the skin into the body and z runs along the sweep."""

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.dense import Volume
from sonostream.simulators.noise import smooth_noise

_Triple = tuple[float, float, float]

_LEVEL_MM = 32.0
_BONE_HU = 150.0
_CT_STEP_MM = 2.0
_STRETCH_MM = 130.0


class _Clay:
    """A signed distance field that rods are blended into."""

    def __init__(self, low: _Triple, high: _Triple, step_mm: float) -> None:
        self._to_mm = np.diag([step_mm, step_mm, step_mm, 1.0])
        self._to_mm[:3, 3] = low
        x, y, z = (np.arange(a, b, step_mm, dtype=np.float32) for a, b in zip(low, high, strict=True))
        self._axes = (x[None, None, :], y[None, :, None], z[:, None, None])
        self._distance = np.full((len(z), len(y), len(x)), 20, np.float32)

    def rod(self, start: _Triple | Array, end: _Triple | Array, radii: _Triple | Array, blend_mm: float = 3.0) -> None:
        """An ellipsoid with these radii, swept from start to end."""
        offsets = [(axis - np.float32(s)) / np.float32(r) for axis, s, r in zip(self._axes, start, radii, strict=True)]
        run = (np.subtract(end, start) / radii).astype(np.float32)
        share = np.clip(sum(o * r for o, r in zip(offsets, run, strict=True)) / (run @ run + 1e-9), 0, 1)
        distance = (np.sqrt(sum((o - share * r) ** 2 for o, r in zip(offsets, run, strict=True))) - 1) * min(radii)
        overlap = np.maximum(blend_mm - np.abs(distance - self._distance), 0)
        self._distance = np.minimum(distance, self._distance) - overlap**2 / (4 * blend_mm)

    def mesh(self, roughness_mm: float, key: float) -> Mesh:
        x, y, z = (axis / 11 for axis in self._axes)
        return Mesh.from_level(roughness_mm * smooth_noise(x, y, z, key) - self._distance, 0.0, self._to_mm)


def vertebrae(seed: int = 0, levels: int = 2) -> Mesh:
    """Lumbar-like vertebrae. No two are alike and none is symmetric, as in life."""
    rng = np.random.default_rng(seed)
    half_mm = levels * _LEVEL_MM / 2 + 14
    clay = _Clay((-48, -8, -half_mm), (48, 80, half_mm), 1.0)
    for level in range(levels):
        centre = np.array([0, 0, (level - (levels - 1) / 2) * _LEVEL_MM])

        def at(x: float, y: float, z: float, centre: Array = centre) -> Array:
            return np.asarray(np.add(centre, (x, y, z)) + rng.uniform(-2, 2, 3))

        clay.rod(at(0, 58, -3), at(0, 58, 3), (22, 16, 10))  # Body.
        clay.rod(at(0, 5, -6), at(0, 22, -1), (rng.uniform(3.5, 5.5), 5, rng.uniform(7, 10)))  # Spinous process.
        for side in (-1, 1):
            clay.rod(at(0, 22, -3), at(14 * side, 28, 0), (5, 4, 10), 5)  # Lamina.
            clay.rod(at(15 * side, 28, 2), at(14 * side, 46, 4), (5, 5, 7))  # Pedicle.
            clay.rod(at(16 * side, 28, 4), at(18 * side, 23, 12), (5.5, 5.5, 6))  # Articular process.
            clay.rod(at(17 * side, 35, 3), at(37 * side, 31, 3), (5, 3.5, 5.5))  # Transverse process.
    return clay.mesh(0.25, seed)


def random_bones(seed: int) -> Mesh:
    """One to three shafts, ridges or plates, for training."""
    rng = np.random.default_rng(seed)
    clay = _Clay((-70, -14, -36), (70, 60, 36), 1.2)
    for index in range(rng.choice([1, 1, 2, 3])):
        centre = np.array([rng.uniform(-35, 35) if index else 0, rng.uniform(0, 16) if index else 0, 0])
        radius = np.exp(rng.uniform(np.log(4), np.log(20)))
        width = radius * rng.choice([1, 1, 1.6, 5]) * rng.uniform(0.7, 1.3)
        for _ in range(rng.integers(1, 4)):
            ends = centre + (0, radius, 0) + rng.uniform(-0.5, 0.5, (2, 3)) * radius + [[0, 0, -45], [0, 0, 45]]
            clay.rod(ends[0], ends[1], np.array([width, radius, radius]) * rng.uniform(0.5, 1), rng.uniform(1, 8))
    return clay.mesh(rng.uniform(0.05, 0.8), seed)


def spine_stretches(ct: Volume, count: int = 6) -> list[Mesh]:
    """Overlapping stretches of the spine in a CT of the trunk, each centred on the origin.

    ct: Hounsfield units, with voxel axes that run to the right, the front and the head.
    """
    voxel_mm = ct.spacing_mm[::-1]
    units = ndimage.zoom(ct.voxels.astype(np.float32), voxel_mm / _CT_STEP_MM, order=3)
    units = ndimage.gaussian_filter(units.clip(-100, 500), 0.7)
    parts, _ = ndimage.label(units > _BONE_HU)
    specks = np.bincount(parts.ravel()) * _CT_STEP_MM**3 < 1500
    units[specks[parts]] = 0
    midline = int(ndimage.center_of_mass(units > _BONE_HU)[2])
    reach = round(_STRETCH_MM / 2 / _CT_STEP_MM)
    to_mm = np.diag([_CT_STEP_MM, _CT_STEP_MM, _CT_STEP_MM, 1.0])
    to_mm[[0, 2], 3] = -_STRETCH_MM / 2
    stretches = []
    for middle in np.linspace(0.4 * len(units), len(units) - reach, count).astype(int):
        back = units[middle - reach : middle + reach, : units.shape[1] // 2, midline - reach : midline + reach]
        stretches.append(Mesh.from_level(back, _BONE_HU, to_mm))
    return stretches
