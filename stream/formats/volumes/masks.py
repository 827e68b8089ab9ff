"""The parts of a label map, each cut down to its own box."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.volume.dense import Volume

_MARGIN_MM = 8.0


@dataclass(frozen=True)
class Mask:
    """Some voxels of a grid.

    inside: (z, y, x) bool, a box round them with a margin, as far as the grid goes.
    first: the (z, y, x) index of that box's first voxel in the grid.
    grid_to_reference: takes the grid's (x, y, z) indices to RAS millimetres.
    """

    inside: Array
    first: Array
    grid_to_reference: Matrix

    @property
    def volume(self) -> Volume:
        """The box, in its place."""
        matrix = self.grid_to_reference.copy()
        matrix[:, 3] = matrix @ [*self.first[::-1], 1]
        return Volume(self.inside, matrix)

    @property
    def end(self) -> Array:
        """The index just past the box's last voxel."""
        return self.first + self.inside.shape

    def shares_grid(self, other: "Mask") -> bool:
        """Whether the two number their voxels alike."""
        return bool(np.allclose(self.grid_to_reference, other.grid_to_reference, rtol=0, atol=1e-4))

    def share_within(self, other: "Mask") -> float:
        """The share of these voxels that are also in another mask on the same grid."""
        first = np.maximum(self.first, other.first)
        end = np.minimum(self.end, other.end)
        if (first >= end).any():
            return 0.0
        own = self.inside[_box(first - self.first, end - self.first)]
        others = other.inside[_box(first - other.first, end - other.first)]
        return int(np.count_nonzero(own & others)) / int(np.count_nonzero(self.inside))


def merged(masks: Sequence[Mask]) -> Mask:
    """The union of masks on one grid."""
    if len(masks) == 1:
        return masks[0]
    first = np.min([mask.first for mask in masks], axis=0)
    end = np.max([mask.end for mask in masks], axis=0)
    inside = np.zeros(end - first, bool)
    for mask in masks:
        inside[_box(mask.first - first, mask.end - first)] |= mask.inside
    return Mask(inside, first, masks[0].grid_to_reference)


class LabelMap:
    """A volume whose values are labels, with zero for the background.

    labels: the values that it holds, in order.
    """

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._planes: dict[float, list[int]] = {}
        for plane, values in enumerate(volume.voxels):
            for label in np.unique(values[values > 0]).tolist():
                self._planes.setdefault(int(label) if label % 1 == 0 else label, []).append(plane)
        self.labels = sorted(self._planes)

    def mask(self, label: float) -> Mask:
        """The voxels that hold one of `labels`."""
        voxels = self._volume.voxels
        planes = self._planes[label]
        footprint = np.zeros(voxels.shape[1:], bool)
        for plane in planes:
            footprint |= voxels[plane] == label
        rows, columns = np.nonzero(footprint)
        margins = np.minimum(np.ceil(_MARGIN_MM / self._volume.spacing_mm[::-1]), voxels.shape).astype(int)
        first = np.maximum([planes[0], rows.min(), columns.min()] - margins, 0)
        end = [planes[-1], rows.max(), columns.max()] + margins + 1
        return Mask(voxels[_box(first, end)] == label, first, self._volume.voxel_to_reference)


def _box(first: Array, end: Array) -> tuple[slice, ...]:
    return tuple(slice(start, stop) for start, stop in zip(first, end, strict=True))
