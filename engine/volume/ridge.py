"""The bone surface: one sheet along the ridge of the probability.

The probable band is about 1.5 mm thick, so its iso-surface would be a double shell. The ridge is where
the slope across the band, the direction of strongest downward curvature, is zero. Each lattice edge that
crosses it gives one quad, joining the four cells around that edge (a surface net).
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.band import across_band
from sonostream.engine.volume.dense import Volume

THRESHOLD = 0.5
FLOOR = 0.1  # Voxels under this do not shape the ridge.
_SMOOTHING_MM = 0.6
_SMALLEST_PIECE_MM2 = 15.0
_SIDE_MM = 5.0


def ridge_surface(bone: Volume) -> Mesh:
    """Faces are wound so that their normals point to the side that the probe saw."""
    if not (probable := bone.voxels > THRESHOLD).any():
        raise SonostreamError("The volume shows no bone.")
    near = bone.around(probable, 3.0)
    indices = np.unravel_index(np.flatnonzero(near.voxels > FLOOR), near.voxels.shape)
    across, slope = across_band(near.voxels, indices, _SMOOTHING_MM / near.spacing_mm[::-1])
    # Numbered with room between the rows, so that a step along one axis never wraps round.
    strides = np.cumprod([1, *np.add(near.voxels.shape[:0:-1], 2)])
    places, probability = np.column_stack(indices[::-1]), near.voxels[indices]
    voxels = places @ strides

    quads, crossings, normals = [], [], []
    for axis in range(3):
        beyond = np.minimum(np.searchsorted(voxels, voxels + strides[axis]), len(voxels) - 1)
        agreement = np.einsum("nd,nd->n", across, across[beyond])
        other_slope = slope[beyond] * np.sign(agreement)
        likely = np.maximum(probability, probability[beyond]) > THRESHOLD
        joined = (voxels[beyond] == voxels + strides[axis]) & (np.abs(agreement) > 0.7)
        crossed = np.flatnonzero(joined & likely & ((slope > 0) != (other_slope > 0)))
        points = places[crossed].astype(float)
        points[:, axis] += slope[crossed] / (slope[crossed] - other_slope[crossed])
        u, v = strides[(axis + 1) % 3], strides[(axis + 2) % 3]
        quads.append(voxels[crossed, None] + [-u - v, -v, 0, -u])  # Its normal is +axis.
        crossings.append(points)
        normals.append(across[crossed] * np.where(other_slope[crossed] > slope[crossed], -1, 1)[:, None])
    corners = np.unique(np.concatenate(quads), return_inverse=True)[1].reshape(-1, 4)
    if not len(corners):
        raise SonostreamError("The volume shows no bone surface.")
    positions, normal = np.concatenate(crossings), np.concatenate(normals)
    sums = [np.bincount(corners.ravel(), np.repeat(coordinate, 4)) for coordinate in positions.T]
    vertices = np.column_stack(sums) / np.bincount(corners.ravel())[:, None]

    pieces, flipped = _orient(corners, normal)
    outward = normal * np.where(flipped, -1, 1)[:, None]
    reach = outward * _SIDE_MM / near.spacing_mm
    front, back = (bone.sample(transform_points(near.voxel_to_reference, positions + side)) for side in (reach, -reach))
    votes = np.sign(np.minimum(front, FLOOR) - np.minimum(back, FLOOR))  # Shadow is lower than seen tissue.
    flipped ^= (np.bincount(pieces, votes) < 0)[pieces]
    corners = np.where(flipped[:, None], corners[:, ::-1], corners)
    faces = np.concatenate([corners[:, [0, 1, 2]], corners[:, [0, 2, 3]]])
    whole = Mesh(vertices, faces).moved(near.voxel_to_reference)
    owners = np.tile(pieces, 2)
    areas = np.bincount(owners, np.linalg.norm(whole.area_normals(), axis=1))
    used, kept = np.unique(whole.faces[(areas >= min(_SMALLEST_PIECE_MM2, areas.max()))[owners]], return_inverse=True)
    return Mesh(whole.vertices[used], kept.reshape(-1, 3))


def _orient(corners: Array, normals: Array) -> tuple[Array, Array]:
    """Each quad's connected piece, and whether to flip it so that its piece has one side."""
    count = len(corners)
    touches = sparse.csr_array((np.ones(corners.size), (np.repeat(np.arange(count), 4), corners.ravel())))
    pairs = sparse.triu(touches @ touches.T, 1).tocoo()
    agreement = np.abs(np.einsum("nd,nd->n", normals[pairs.row], normals[pairs.col]))
    tree = csgraph.minimum_spanning_tree(sparse.coo_array((2 - agreement, pairs.coords), (count, count))).tocoo()
    # Give each quad two nodes, one per side, and join the sides that agree.
    opposed = np.einsum("nd,nd->n", normals[tree.row], normals[tree.col]) < 0
    links = (np.append(tree.row, tree.row + count), np.append(tree.col + count * opposed, tree.col + count * ~opposed))
    sides = csgraph.connected_components(sparse.coo_array((np.ones(len(links[0])), links), (2 * count,) * 2))[1]
    return np.minimum(sides[:count], sides[count:]), sides[:count] > sides[count:]
