"""Three slices through one point of a server's volume. Only the bricks that they cut are fetched."""

import numpy as np

from sonostream.clients.monitor.pictures import BACKGROUND, MAP_COLOUR
from sonostream.clients.monitor.state import Slice
from sonostream.engine.arrays import Array
from sonostream.engine.volume.dense import BRICK, Bricks, Channel
from sonostream.stream.control import Control
from sonostream.stream.protocol import GetBricks

_COVERED = np.array([70, 160, 120], np.float32)
_MOST_BRICKS = 160  # Each way from the point.


def fetch_slices(control: Control, probe: str, point_mm: Array, channel: Channel, bone: Bricks) -> tuple[Slice, ...]:
    """Across x, y and z. Each one's columns follow the lower of the other two axes."""
    header, _, batches = control.bricks(
        GetBricks(channel, floor=1e-3, through_mm=tuple(point_mm.tolist()), probe=probe)
    )
    under = Bricks(*(np.concatenate(parts) for parts in zip(*((b.positions, b.values) for b in batches), strict=True)))
    voxel = np.rint(point_mm / header.spacing_mm).astype(int)
    slices = []
    for axis in range(3):
        (places, tiles), (bone_places, bone_tiles) = (_cut(bricks, voxel, axis) for bricks in (under, bone))
        every = np.concatenate([places, bone_places, np.delete(voxel // BRICK, axis)[None]])
        first, shape = every.min(axis=0), np.ptp(every, axis=0) + 1
        values, likely = _mosaic(places - first, tiles, shape), _mosaic(bone_places - first, bone_tiles, shape) > 0.5
        picture = np.where(
            values[..., None] > 0,
            values[..., None] if channel == "intensity" else _COVERED * (0.5 + values[..., None] / 2),
            BACKGROUND,
        )
        picture[likely] = MAP_COLOUR
        corner = first * BRICK * header.spacing_mm
        slices.append(Slice(picture.astype(np.uint8), (float(corner[0]), float(corner[1])), header.spacing_mm))
    return tuple(slices)


def _cut(bricks: Bricks, voxel: Array, axis: int) -> tuple[Array, Array]:
    offsets = np.abs(bricks.positions - voxel // BRICK)
    cut = (offsets[:, axis] == 0) & (offsets.max(axis=1, initial=0) < _MOST_BRICKS)
    return np.delete(bricks.positions[cut], axis, axis=1), bricks.values[cut].take(voxel[axis] % BRICK, axis=3 - axis)


def _mosaic(places: Array, tiles: Array, shape: Array) -> Array:
    whole = np.zeros((shape[1], BRICK, shape[0], BRICK), np.float32)
    whole[places[:, 1], :, places[:, 0]] = tiles
    return whole.reshape(shape[1] * BRICK, shape[0] * BRICK)
