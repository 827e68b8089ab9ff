"""Divides a sparse volume into the dense boxes that files, surfaces and 3D Slicer need.

Nearly every volume is one box. One that holds places far apart, such as two bones or a stray patch, would be
almost all empty space, so it is divided between its connected groups of bricks. No brick is ever left out.
"""

import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import BRICK, MAX_DENSE_VOXELS, Bricks, Channel, Volume, assemble

THRESHOLD = 0.5  # A voxel above this probability is bone.
_SMALL_BOX_VOXELS = 64_000_000
_LEAST_FILLED_SHARE = 0.02  # Of a larger box, by one group. A long sweep that runs diagonally fills about twice this.
_GROUP_CELL_BRICKS = 4  # Bricks in neighbouring cells of this size are connected.

log = logging.getLogger("sonostream")


@dataclass(frozen=True)
class SparseChannel:
    """One channel of a whole volume, as bricks."""

    bricks: Bricks
    spacing_mm: float

    def within(self, corner_mm: Array, opposite_mm: Array) -> "SparseChannel":
        """The bricks that reach between two opposite corners."""
        brick_mm = BRICK * self.spacing_mm
        low = np.floor(np.minimum(corner_mm, opposite_mm) / brick_mm)
        high = np.floor(np.maximum(corner_mm, opposite_mm) / brick_mm)
        positions = self.bricks.positions
        inside = np.asarray(((positions >= low) & (positions <= high)).all(axis=1))
        if len(positions) and not inside.any():
            spans = zip("RAS", positions.min(axis=0) * brick_mm, (positions.max(axis=0) + 1) * brick_mm, strict=True)
            extent = ", ".join(f"{axis} {first:.0f} to {last:.0f}" for axis, first, last in spans)
            raise SonostreamError(f"Nothing was scanned in that region. The volume spans {extent} mm.")
        return SparseChannel(self.bricks.where(inside), self.spacing_mm)


ChannelReader = Callable[[Channel], SparseChannel]
"""Gives any channel of one volume."""


def dense_boxes(read: ChannelReader, channel: Channel) -> Iterator[Volume]:
    """The channel as dense volumes, made one at a time. The one with the most bone comes first."""
    whole = read(channel)
    boxes = divide(whole.bricks.positions)
    if len(boxes) <= 1:
        yield assemble([whole.bricks], whole.spacing_mm)
        return
    bone = whole if channel == "bone" else read("bone")
    for box in by_bone(boxes, whole.bricks.positions, bone.bricks):
        yield assemble([whole.bricks.where(box)], whole.spacing_mm)


def main_box(read: ChannelReader, channel: Channel) -> Volume:
    """The channel as one dense volume: all of it, or else the box with the most bone."""
    whole = read(channel)
    boxes = divide(whole.bricks.positions)
    if len(boxes) <= 1:
        return assemble([whole.bricks], whole.spacing_mm)
    log.warning("The volume holds %d places far apart. This is the one with the most bone.", len(boxes))
    return next(dense_boxes(lambda wanted: whole if wanted == channel else read(wanted), channel))


def by_bone(boxes: list[Array], positions: Array, bone: Bricks) -> list[Array]:
    """The boxes, from the most bone to the least. Of equals, the one with more bricks comes first."""
    bone_voxels = (bone.values > THRESHOLD).sum(axis=(1, 2, 3))
    bone_keys = _keys(bone.positions)

    def content(box: Array) -> tuple[int, int]:
        inside = np.isin(bone_keys, _keys(positions[box]))
        return int(bone_voxels[inside].sum()), len(box)

    return sorted(boxes, key=content, reverse=True)


def divide(positions: Array) -> list[Array]:
    """For each dense box, the indices of its bricks. positions: (n, 3), counted in bricks."""
    everything = np.arange(len(positions))
    if not len(positions):
        return []
    if _box_voxels(positions) <= _SMALL_BOX_VOXELS:
        return [everything]
    pieces = [piece for group in connected_groups(positions) for piece in _halved(positions, group)]
    return _merged(positions, sorted(pieces, key=len, reverse=True))


def connected_groups(positions: Array) -> list[Array]:
    """For each group of bricks that lie together, their indices."""
    from scipy import sparse
    from scipy.sparse import csgraph

    cells, cell_of_brick = np.unique(positions // _GROUP_CELL_BRICKS, axis=0, return_inverse=True)
    keys = _keys(cells)
    starts = []
    ends = []
    for step in itertools.product((-1, 0, 1), repeat=3):
        wanted = _keys(cells + step)
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        exists = keys[found] == wanted
        starts.append(np.flatnonzero(exists))
        ends.append(found[exists])
    links = (np.concatenate(starts), np.concatenate(ends))
    graph = sparse.coo_array((np.ones(len(links[0])), links), shape=(len(cells), len(cells)))
    _, group_of_cell = csgraph.connected_components(graph)
    group_of_brick = group_of_cell[cell_of_brick.ravel()]
    order = np.argsort(group_of_brick, kind="stable")
    return np.split(order, np.cumsum(np.bincount(group_of_brick))[:-1])


def _merged(positions: Array, pieces: list[Array]) -> list[Array]:
    """Puts each piece in the first box that stays small with it, or need not grow."""
    boxes: list[list[Array]] = []
    lows = np.empty((len(pieces), 3))
    highs = np.empty((len(pieces), 3))
    for piece in pieces:
        count = len(boxes)
        lows[count] = positions[piece].min(axis=0)
        highs[count] = positions[piece].max(axis=0) + 1
        joined_lows = np.minimum(lows[: count + 1], lows[count])
        joined_highs = np.maximum(highs[: count + 1], highs[count])
        voxels = np.prod(highs[: count + 1] - lows[: count + 1], axis=1) * BRICK**3
        joined_voxels = np.prod(joined_highs - joined_lows, axis=1) * BRICK**3
        index = int(np.argmax(joined_voxels <= np.maximum(voxels, _SMALL_BOX_VOXELS)))  # Its own box always will do.
        if index == count:
            boxes.append([])
        boxes[index].append(piece)
        lows[index] = joined_lows[index]
        highs[index] = joined_highs[index]
    return [np.concatenate(box) for box in boxes]


def _halved(positions: Array, group: Array) -> list[Array]:
    """The group, cut across its longest side until each piece fits a box."""
    own = positions[group]
    if _fits_one_box(own):
        return [group]
    along = own[:, np.ptp(own, axis=0).argmax()]
    first_half = along <= (int(along.min()) + int(along.max())) // 2
    return _halved(positions, group[first_half]) + _halved(positions, group[~first_half])


def _fits_one_box(positions: Array) -> bool:
    voxels = _box_voxels(positions)
    if voxels <= _SMALL_BOX_VOXELS:
        return True
    filled_share = len(positions) * BRICK**3 / voxels
    return voxels <= MAX_DENSE_VOXELS and filled_share >= _LEAST_FILLED_SHARE


def _box_voxels(positions: Array) -> float:
    return float(np.prod(np.ptp(positions, axis=0) + 1.0)) * BRICK**3


def _keys(positions: Array) -> Array:
    """One integer for each position, which sorts as the positions do."""
    x, y, z = positions.astype(np.int64).T + (1 << 19)
    return np.asarray((x << 40) | (y << 20) | z)
