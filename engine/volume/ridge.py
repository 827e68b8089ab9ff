"""The bone surface: one sheet along the ridge of the probability.

The probable band is about 1.5 mm thick, so its iso-surface would be a double shell. The ridge is where
the slope across the band, the direction of strongest downward curvature, is zero. Each lattice edge that
crosses it gives one quad, joining the four cells around that edge (a surface net).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.band import across_band
from sonostream.engine.volume.boxes import THRESHOLD, SparseChannel, divide
from sonostream.engine.volume.dense import Volume, assemble

FLOOR = 0.1  # Voxels under this do not shape the ridge.
_SMOOTHING_MM = 0.6
_MARGIN_MM = 3.0
_LEAST_AGREEMENT = 0.7  # The cosine between the directions across the band at the two ends of an edge.
_SMALLEST_PIECE_MM2 = 15.0
_SIDE_MM = 5.0


class _Quads(NamedTuple):
    """One quad for each lattice edge that crosses the ridge.

    corners: (n, 4) vertex numbers. crossings: (n, 3) x, y, z in voxels. normals: (n, 3), as the corners are wound.
    """

    corners: Array
    crossings: Array
    normals: Array


class _Sheets(NamedTuple):
    """A dense box's surface.

    piece_mm2: for each face, the area of the connected piece that it belongs to.
    probability: the volume's value at each vertex.
    """

    mesh: Mesh
    piece_mm2: Array
    probability: Array


def ridge_surface(bone: Volume | SparseChannel) -> Mesh:
    """The bone surface in a volume of probabilities. Its normals point to the side that the probe saw."""
    check_kind(bone, Volume | SparseChannel, "a Volume, as read_volume or a pipeline's volume.snapshot gives")
    return ridge_with_probability(bone)[0]


def ridge_with_probability(bone: Volume | SparseChannel) -> tuple[Mesh, Array]:
    """The bone surface, and the probability at each of its vertices."""
    found = [_sheets(box) for box in _boxes_with_bone(bone)]
    if not found:
        raise SonostreamError("The volume shows no bone.")
    boxes = [sheets for sheets in found if sheets is not None]
    if not boxes:
        raise SonostreamError("The volume shows no bone surface.")
    first_vertices = np.cumsum([0] + [len(sheets.mesh.vertices) for sheets in boxes[:-1]])
    faces = np.concatenate([sheets.mesh.faces + first for sheets, first in zip(boxes, first_vertices, strict=True)])
    vertices = np.concatenate([sheets.mesh.vertices for sheets in boxes])
    probability = np.concatenate([sheets.probability for sheets in boxes])
    piece_mm2 = np.concatenate([sheets.piece_mm2 for sheets in boxes])
    large_enough = piece_mm2 >= min(_SMALLEST_PIECE_MM2, piece_mm2.max())
    used, renumbered = np.unique(faces[large_enough], return_inverse=True)
    return Mesh(vertices[used], renumbered.reshape(-1, 3)), probability[used]


def _boxes_with_bone(bone: Volume | SparseChannel) -> Iterator[Volume]:
    if isinstance(bone, Volume):
        if bone.voxels.max() > THRESHOLD:
            yield bone
        return
    shows_bone = bone.bricks.values.max(axis=(1, 2, 3), initial=0) > THRESHOLD
    for box in divide(bone.bricks.positions):
        if shows_bone[box].any():
            yield assemble([bone.bricks.where(box)], bone.spacing_mm)


def _sheets(bone: Volume) -> _Sheets | None:
    near = bone.around(bone.voxels > THRESHOLD, _MARGIN_MM)
    quads = _crossing_quads(near)
    if not len(quads.corners):
        return None
    sums = [np.bincount(quads.corners.ravel(), np.repeat(coordinate, 4)) for coordinate in quads.crossings.T]
    vertices = np.column_stack(sums) / np.bincount(quads.corners.ravel())[:, None]

    pieces, flipped = _orient(quads.corners, quads.normals)
    outward = quads.normals * np.where(flipped, -1, 1)[:, None]
    reach = outward * _SIDE_MM / near.spacing_mm
    front = bone.sample(transform_points(near.voxel_to_reference, quads.crossings + reach))
    back = bone.sample(transform_points(near.voxel_to_reference, quads.crossings - reach))
    votes = np.sign(np.minimum(front, FLOOR) - np.minimum(back, FLOOR))  # Shadow is lower than seen tissue.
    flipped ^= (np.bincount(pieces, votes) < 0)[pieces]

    corners = np.where(flipped[:, None], quads.corners[:, ::-1], quads.corners)
    faces = np.concatenate([corners[:, [0, 1, 2]], corners[:, [0, 2, 3]]])
    mesh = Mesh(vertices, faces).moved(near.voxel_to_reference)
    piece_of_face = np.tile(pieces, 2)
    areas_mm2 = np.bincount(piece_of_face, np.linalg.norm(mesh.area_normals(), axis=1))
    return _Sheets(mesh, areas_mm2[piece_of_face], bone.sample(mesh.vertices))


def _crossing_quads(bone: Volume) -> _Quads:
    indices = np.unravel_index(np.flatnonzero(bone.voxels > FLOOR), bone.voxels.shape)
    across, slope = across_band(bone.voxels, indices, _SMOOTHING_MM / bone.spacing_mm[::-1])
    places = np.column_stack(indices[::-1])
    probability = bone.voxels[indices]
    # Numbered with room between the rows, so that a step along one axis never wraps round.
    strides = np.cumprod([1, *np.add(bone.voxels.shape[:0:-1], 2)])
    voxels = places @ strides

    cells = []
    crossings = []
    normals = []
    for axis in range(3):
        beyond = np.minimum(np.searchsorted(voxels, voxels + strides[axis]), len(voxels) - 1)
        agreement = np.einsum("nd,nd->n", across, across[beyond])
        other_slope = slope[beyond] * np.sign(agreement)
        likely = np.maximum(probability, probability[beyond]) > THRESHOLD
        joined = (voxels[beyond] == voxels + strides[axis]) & (np.abs(agreement) > _LEAST_AGREEMENT)
        crossed = np.flatnonzero(joined & likely & ((slope > 0) != (other_slope > 0)))
        points = places[crossed].astype(float)
        points[:, axis] += slope[crossed] / (slope[crossed] - other_slope[crossed])
        u = strides[(axis + 1) % 3]
        v = strides[(axis + 2) % 3]
        cells.append(voxels[crossed, None] + [-u - v, -v, 0, -u])  # Its normal is +axis.
        crossings.append(points)
        normals.append(across[crossed] * np.where(other_slope[crossed] > slope[crossed], -1, 1)[:, None])
    _, corners = np.unique(np.concatenate(cells), return_inverse=True)
    return _Quads(corners.reshape(-1, 4), np.concatenate(crossings), np.concatenate(normals))


def _orient(corners: Array, normals: Array) -> tuple[Array, Array]:
    """Each quad's connected piece, and whether to flip it so that its piece has one side."""
    count = len(corners)
    touches = sparse.csr_array((np.ones(corners.size), (np.repeat(np.arange(count), 4), corners.ravel())))
    pairs = sparse.triu(touches @ touches.T, 1).tocoo()
    agreement = np.abs(np.einsum("nd,nd->n", normals[pairs.row], normals[pairs.col]))
    tree = csgraph.minimum_spanning_tree(sparse.coo_matrix((2 - agreement, pairs.coords), (count, count))).tocoo()
    # Give each quad two nodes, one per side, and join the sides that agree.
    opposed = np.einsum("nd,nd->n", normals[tree.row], normals[tree.col]) < 0
    starts = np.append(tree.row, tree.row + count)
    ends = np.append(tree.col + count * opposed, tree.col + count * ~opposed)
    graph = sparse.coo_array((np.ones(len(starts)), (starts, ends)), (2 * count, 2 * count))
    _, sides = csgraph.connected_components(graph)
    return np.minimum(sides[:count], sides[count:]), sides[:count] > sides[count:]
