"""Fills the gaps between frames in the intensity channel.

An unseen voxel takes its value from the shortest straight run, in any of 13 directions, that has a seen voxel at
each end. So gaps are bridged, but nothing grows outwards from the edge of the sweep.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel
from sonostream.engine.volume.boxes import ChannelReader, SparseChannel, dense_boxes
from sonostream.engine.volume.dense import Bricks, Channel, Volume

WIDEST_GAP_MM = 10.0
_STEPS = [step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]


def filled_boxes(read: ChannelReader) -> Iterator[Volume]:
    """The intensity channel as dense volumes, as `dense_boxes` gives it, with its gaps filled."""

    def read_marked(channel: Channel) -> SparseChannel:
        return _marked(read("intensity"), read("coverage")) if channel == "intensity" else read(channel)

    for box in dense_boxes(read_marked, "intensity"):
        voxels = box.voxels
        seen = voxels > 0
        shortest = np.full(voxels.shape, 255, np.uint8)
        for step in _STEPS:
            step_mm = float(np.linalg.norm(step) * box.spacing_mm[0])
            most_steps = int(WIDEST_GAP_MM / step_mm) + 1
            _bridge(voxels, seen, shortest, np.array(step), most_steps, 125 * step_mm / WIDEST_GAP_MM)
        np.subtract(voxels, 1, out=voxels, where=voxels > 0)
        yield box


def _marked(intensity: SparseChannel, coverage: SparseChannel) -> SparseChannel:
    """The intensity plus one where it was seen, so that zero means unseen and not black."""
    seen = intensity.bricks.values > 0
    shared = min(len(seen), len(coverage.bricks.values))  # A live volume may have grown between the two.
    same = np.asarray((intensity.bricks.positions[:shared] == coverage.bricks.positions[:shared]).all(axis=1))
    seen[:shared] |= (coverage.bricks.values[:shared] > 0) & same[:, None, None, None]
    return SparseChannel(Bricks(intensity.bricks.positions, intensity.bricks.values + seen), intensity.spacing_mm)


@kernel
def _bridge(voxels: Array, seen: Array, shortest: Array, step: Array, most: int, unit: float) -> None:
    """Interpolates along each unseen run of this direction. shortest: each voxel's best run so far, `unit` a step."""
    slices, rows, columns = seen.shape
    dz, dy, dx = step
    for z in range(slices):
        for y in range(rows):
            for x in range(columns):
                if not seen[z, y, x]:
                    continue
                steps = 0
                found = False
                while steps < most and not found:
                    steps += 1
                    k = z + steps * dz
                    j = y + steps * dy
                    i = x + steps * dx
                    if not (0 <= k < slices and 0 <= j < rows and 0 <= i < columns):
                        break
                    found = seen[k, j, i]
                if not found or steps == 1:
                    continue
                length = min(int(steps * unit), 254)
                start = voxels[z, y, x]
                rise = (voxels[z + steps * dz, y + steps * dy, x + steps * dx] - start) / steps
                for n in range(1, steps):
                    if length < shortest[z + n * dz, y + n * dy, x + n * dx]:
                        shortest[z + n * dz, y + n * dy, x + n * dx] = length
                        voxels[z + n * dz, y + n * dy, x + n * dx] = start + n * rise
