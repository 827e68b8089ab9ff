"""A triangle mesh or a point cloud."""

from dataclasses import dataclass, field

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh or, without faces, a point cloud.

    vertices: (n, 3) RAS millimetres.
    faces: (m, 3) vertex numbers.
    """

    vertices: Array
    faces: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))

    @classmethod
    def from_level(cls, voxels: Array, level: float, voxel_to_reference: Matrix) -> "Mesh":
        """The closed surface around (z, y, x) voxels above `level`, with faces wound outwards."""
        from skimage.measure import marching_cubes

        outside = min(float(voxels.min()), level - 1e-3)
        padded = np.pad(voxels.astype(np.float32, copy=False), 1, constant_values=outside)
        corners, faces, _, _ = marching_cubes(padded, level)
        indices = corners[:, ::-1].astype(np.float64) - 1
        return cls(indices, faces.astype(np.int64)).moved(voxel_to_reference)

    def _repr_png_(self) -> bytes | None:
        from sonostream.engine.previews import points_preview

        if not len(self.vertices):
            return None
        if not len(self.faces):
            return points_preview(self.vertices)
        points, _ = self.sampled(300_000, np.random.default_rng(0))
        return points_preview(points)

    def moved(self, matrix: Matrix) -> "Mesh":
        """The mesh under an affine matrix. Its faces stay wound outwards, even if the matrix mirrors."""
        faces = self.faces
        if np.linalg.det(matrix[:3, :3]) < 0:
            faces = faces[:, ::-1].copy()
        return Mesh(transform_points(matrix, self.vertices), faces)

    def sampled(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """(count, 3) points spread over the faces by area, and the (count, 3) unit normals there."""
        normals = self.area_normals()
        areas = np.linalg.norm(normals, axis=1)
        chosen = np.searchsorted(np.cumsum(areas), (np.arange(count) + 0.5) / count * areas.sum())
        corner_weights = rng.dirichlet((1, 1, 1), count)
        points = np.einsum("nk,nkd->nd", corner_weights, self.vertices[self.faces[chosen]])
        return points, normals[chosen] / areas[chosen, None]

    @property
    def area_mm2(self) -> float:
        """The area of all the faces."""
        return float(np.linalg.norm(self.area_normals(), axis=1).sum())

    def area_normals(self) -> Array:
        """Each face's normal, (m, 3), as long as the face's area."""
        a, b, c = self.vertices[self.faces].transpose(1, 0, 2)
        return np.cross(b - a, c - a) / 2
