"""Point clouds of a mesh, as partial and rough as other people's segmentations."""

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Matrix
from sonostream.engine.mesh import Mesh
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.noise import smooth_noise


def random_pose(rng: np.random.Generator, reach_mm: float = 200) -> Matrix:
    """Any rotation, and a shift of up to this much along each axis."""
    turn = Rotation.from_quat(rng.normal(size=4))
    return rigid(turn.as_rotvec(degrees=True), rng.uniform(-reach_mm, reach_mm, 3))


def rough_cloud(mesh: Mesh, rng: np.random.Generator, roughness: float = 1.0, count: int = 40_000) -> Mesh:
    """Points on the side of a mesh that faces one way, with holes.

    They are as if from several sweeps, each misplaced a little, with patches of soft tissue taken for bone. At
    roughness 1 about a third lie over 2 mm from the mesh.
    """
    points, normals = mesh.sampled(6 * count, rng)
    key = rng.uniform(0, 1000)
    towards = np.linalg.eigh(np.cov(points.T))[1] @ (rng.normal(size=3) * [1, 1, 0.2])

    def field(size_mm: float, index: int) -> np.ndarray:
        return smooth_noise(points[:, 0] / size_mm, points[:, 1] / size_mm, points[:, 2] / size_mm, key + index)

    seen = (normals @ towards > 0.1 * np.linalg.norm(towards)) & (field(50, 0) > -0.7)
    chosen = rng.permutation(np.flatnonzero(seen))[:count]
    points = points[chosen]
    normals = normals[chosen]
    tissue = (field(18, 1) > 0.75) & (rng.random(len(points)) < 0.6)
    outward = 0.3 + 0.9 * field(25, 2) + rng.normal(0, 0.9, len(points)) + tissue * rng.exponential(8, len(points))
    sweeps = rng.normal(0, 0.9, (6, 3))[rng.integers(6, size=len(points))]
    return Mesh(points + roughness * (outward[:, None] * normals + sweeps))
