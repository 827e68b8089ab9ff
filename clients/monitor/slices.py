"""Three slices through one point of a server's volume. Only the bricks that they cut are fetched."""

from typing import NamedTuple

import numpy as np

from sonostream.clients.monitor import colours
from sonostream.clients.monitor.mirror import LIKELY
from sonostream.clients.monitor.sections import Section
from sonostream.engine.arrays import Array
from sonostream.engine.volume.dense import BRICK, Bricks, Channel
from sonostream.stream.control import Control
from sonostream.stream.protocol import GetBricks

_REACH_BRICKS = 160  # Each way from the point.


class _Tiles(NamedTuple):
    """What one plane cuts from some bricks. positions: (n, 2) column and row, in bricks. values: (n, 8, 8)."""

    positions: Array
    values: Array


def fetch_slices(control: Control, probe: str, point_mm: Array, channel: Channel, bone: Bricks) -> tuple[Section, ...]:
    """Slices of a channel across x, y and z, with the bone drawn over them.

    Each slice's columns follow the lower of the other two axes, and its plane's origin is where both are zero.
    """
    request = GetBricks(channel, floor=1e-3, through_mm=tuple(point_mm.tolist()), probe=probe)
    pull = control.bricks(request)
    background = Bricks.joined(pull.filled)
    spacing_mm = pull.header.spacing_mm
    voxel = np.rint(point_mm / spacing_mm).astype(int)

    slices = []
    for axis in range(3):
        background_tiles = _cut(background, voxel, axis)
        bone_tiles = _cut(bone, voxel, axis)
        positions = np.vstack([background_tiles.positions, bone_tiles.positions, np.delete(voxel // BRICK, axis)])
        first = positions.min(axis=0)
        size = np.ptp(positions, axis=0) + 1

        pixels = _coloured(_mosaic(background_tiles, first, size), channel)
        pixels[_mosaic(bone_tiles, first, size) > LIKELY] = colours.rgb(colours.BONE)
        slices.append(Section(pixels, to_plane=spacing_mm * np.column_stack([np.eye(2), first * BRICK])))
    return tuple(slices)


def _cut(bricks: Bricks, voxel: Array, axis: int) -> _Tiles:
    offsets = np.abs(bricks.positions - voxel // BRICK)
    on_plane = (offsets[:, axis] == 0) & (offsets.max(axis=1, initial=0) < _REACH_BRICKS)
    return _Tiles(
        positions=np.delete(bricks.positions[on_plane], axis, axis=1),
        values=bricks.values[on_plane].take(voxel[axis] % BRICK, axis=3 - axis),  # Values are indexed z, y, x.
    )


def _mosaic(tiles: _Tiles, first: Array, size: Array) -> Array:
    """The tiles side by side, in a picture of `size` bricks whose corner is the brick `first`."""
    columns, rows = size
    positions = tiles.positions - first
    mosaic = np.zeros((rows, BRICK, columns, BRICK), np.float32)
    mosaic[positions[:, 1], :, positions[:, 0]] = tiles.values
    return mosaic.reshape(rows * BRICK, columns * BRICK)


def _coloured(values: Array, channel: Channel) -> Array:
    if channel == "intensity":
        return np.repeat(values.astype(np.uint8)[..., None], 3, axis=2)
    brightness = np.where(values > 0, 0.3 + 0.4 * values, 0)
    return np.asarray(brightness[..., None] * colours.rgb(colours.PROBE)).astype(np.uint8)
