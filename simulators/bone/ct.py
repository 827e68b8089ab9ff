"""A CT of a closed mesh: cortex, marrow, soft tissue, blur and noise."""

import numpy as np
from scipy import ndimage

from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.dense import Volume

_MARGIN_MM = 12.0


def solid(mesh: Mesh, voxel_mm: float) -> Volume:
    """A volume that is 1 inside the mesh and 0 outside."""
    low = mesh.vertices.min(axis=0) - _MARGIN_MM
    shape = np.ceil((np.ptp(mesh.vertices, axis=0) + 2 * _MARGIN_MM) / voxel_mm).astype(int)[::-1]
    points, normals = mesh.sampled(int(25 * mesh.area_mm2 / voxel_mm**2), np.random.default_rng(0))
    indices = (points - low) / voxel_mm
    crossed = np.ravel_multi_index(tuple(np.rint(indices).astype(int).T[::-1]), shape)
    shell = np.bincount(crossed, minlength=shape.prod()).reshape(shape) > 0
    # Of the voxels that the surface crosses, those whose centre lies outside it are not bone.
    outside = np.bincount(crossed, np.einsum("nd,nd->n", np.rint(indices) - indices, normals), shape.prod()) > 0
    voxel_to_reference = np.diag([voxel_mm, voxel_mm, voxel_mm, 1.0])
    voxel_to_reference[:3, 3] = low
    return Volume((ndimage.binary_fill_holes(shell) & ~outside.reshape(shape)).astype(np.uint8), voxel_to_reference)


def simulated_ct(mesh: Mesh, voxel_mm: float = 1.0, seed: int = 0) -> Volume:
    """A CT of the mesh in soft tissue, in int16 Hounsfield units."""
    inside = solid(mesh, voxel_mm)
    depth_mm = ndimage.distance_transform_edt(inside.voxels, voxel_mm)
    units = ndimage.gaussian_filter(np.select([depth_mm > 2.2, depth_mm > 0], [120.0, 1100.0], 40.0), 0.6 / voxel_mm)
    units += np.random.default_rng(seed).normal(0, 20, units.shape)
    return Volume(units.astype(np.int16), inside.voxel_to_reference)
