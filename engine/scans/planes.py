"""Cuts a 3-D scan into planes that hold its beams, so that each looks like a frame.

The beam runs along +y. Seen from the side, along x, a scan is a box or a fan. A box is cut into parallel slices. A fan,
from a matrix probe or a rocking one, is cut into planes that tilt about its apex. Parallel slices would cross those
beams, and a bone's shadow would fall in another slice.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import Config
from sonostream.engine.jit import kernel
from sonostream.engine.picture.layout import Layout, LayoutState
from sonostream.engine.picture.pixels import MIN_SIDE_PX

_WIDEST_GAP_MM = 1.55  # The volume bridges twice this, and a 3-D probe's beam is no thinner.
_FAN_GAP_MM = 1.0  # At half depth. A fan's planes part by up to twice this.
_EAGER_SCANS = 3
_LEARN_EVERY = 8
_BLANK_LEVEL = 4
_WHOLE_SHARE = 0.8


class ScanPlane(NamedTuple):
    """One cut. grey: (rows, columns) uint8. plane_to_voxel: takes (column, row, 0) to the scan's x, y and z."""

    grey: Array
    plane_to_voxel: Matrix


class CutterState(msgspec.Struct, frozen=True):
    """What a `PlaneCutter` has learnt. scans: how many it has been shown."""

    shape: tuple[int, int, int]
    voxel_mm: tuple[float, float, float]
    scans: int
    front: LayoutState
    side: LayoutState | None


class PlaneCutter:
    """Cuts scans of one size, and learns their imaged region as it goes.

    shape: z, y, x. voxel_mm: x, y, z.
    front: the layout that every plane shares.
    """

    def __init__(self, shape: tuple[int, int, int], voxel_mm: tuple[float, float, float]) -> None:
        slices, rows, columns = shape
        x_mm, y_mm, z_mm = voxel_mm
        self.shape = shape
        self.voxel_mm = voxel_mm
        self.front = Layout(Config(), (rows, columns), (x_mm, y_mm), depth_index=0)
        self._side = Layout(Config(), (rows, slices), (z_mm, y_mm), depth_index=0) if slices >= MIN_SIDE_PX else None
        self._scans = 0

    @classmethod
    def restored(cls, state: CutterState) -> "PlaneCutter":
        cutter = cls(state.shape, state.voxel_mm)
        cutter._scans = state.scans
        cutter.front.restore(state.front)
        if cutter._side and state.side:
            cutter._side.restore(state.side)
        return cutter

    def state(self) -> CutterState:
        side = self._side.state() if self._side else None
        return CutterState(self.shape, self.voxel_mm, self._scans, self.front.state(), side)

    def cut(self, voxels: Array, learn: bool) -> list[ScanPlane]:
        """The planes of (z, y, x) uint8 voxels that are not blank. learn: whether the scan may shape the region."""
        learning = learn and (self._scans < _EAGER_SCANS or self._scans % _LEARN_EVERY == 0)
        self._scans += learn
        if learning and self._side:
            self._side.learn(np.ascontiguousarray(voxels.max(axis=2).T))
        planes = [ScanPlane(_sampled(voxels, matrix), matrix) for matrix in self._placements()]
        planes = _without_partial_ends([plane for plane in planes if plane.grey.max() > _BLANK_LEVEL])
        if learning and planes:
            self.front.learn(np.max([plane.grey for plane in planes], axis=0))
        return planes

    def _placements(self) -> list[Matrix]:
        _, y_mm, z_mm = self.voxel_mm
        fan = self._side.fit.region.fan if self._side else None
        if fan is None:
            slices = self.shape[0]
            widest_step = max(int(_WIDEST_GAP_MM / z_mm), 1)
            count = math.ceil((slices - 1) / widest_step) + 1
            return [_tilted(0.0, z, 0.0, aspect=1.0) for z in np.linspace(0, slices - 1, count).round()]
        first, last = np.radians(fan.angles_deg)
        near, far = fan.radius_px
        arc_mm = (last - first) * (near + far) / 2 * y_mm
        count = math.ceil(arc_mm / _FAN_GAP_MM)
        angles = first + (np.arange(count) + 0.5) / count * (last - first)
        apex_z, apex_y = fan.apex_px
        return [_tilted(angle, apex_z, apex_y, aspect=y_mm / z_mm) for angle in angles]


def _without_partial_ends(planes: list[ScanPlane]) -> list[ScanPlane]:
    """Drops the planes at each end that the scan fills only in part.

    Their tissue stops at voxels that were never scanned, which looks like a bone and its shadow.
    """
    if not planes:
        return planes
    filled = np.array([np.count_nonzero(plane.grey) for plane in planes])
    whole = np.flatnonzero(filled >= _WHOLE_SHARE * np.median(filled))
    return planes[whole[0] : whole[-1] + 1]


def _tilted(angle: float, z: float, y: float, aspect: float) -> Matrix:
    """The slice at `z`, turned about its row `y`. aspect: slices per row of equal length."""
    down = np.array([0.0, math.cos(angle), math.sin(angle) * aspect])
    matrix = np.eye(4)
    matrix[:3, 1] = down
    matrix[:3, 3] = np.array([0.0, y, z]) - y * down
    return matrix


def _sampled(voxels: Array, plane_to_voxel: Matrix) -> Array:
    rows = np.arange(voxels.shape[1])
    y = plane_to_voxel[1, 1] * rows + plane_to_voxel[1, 3]
    z = plane_to_voxel[2, 1] * rows + plane_to_voxel[2, 3]
    return _blend_rows(voxels, y, z)


@kernel
def _blend_rows(voxels: Array, y: Array, z: Array) -> Array:
    """For each fractional y and z, the line along x there. Lines outside the scan are black."""
    slices, rows, columns = voxels.shape
    plane = np.zeros((len(y), columns), np.uint8)
    for row in range(len(y)):
        if not (0 <= y[row] <= rows - 1 and 0 <= z[row] <= slices - 1):
            continue
        upper = min(int(y[row]), rows - 2)
        nearer = min(int(z[row]), slices - 2)
        down = np.float32(y[row] - upper)
        across = np.float32(z[row] - nearer)
        a = voxels[nearer, upper]
        b = voxels[nearer, upper + 1]
        c = voxels[nearer + 1, upper]
        d = voxels[nearer + 1, upper + 1]
        for x in range(columns):
            first = np.float32(a[x]) + down * (np.float32(b[x]) - np.float32(a[x]))
            second = np.float32(c[x]) + down * (np.float32(d[x]) - np.float32(c[x]))
            plane[row, x] = np.uint8(first + across * (second - first) + np.float32(0.5))
    return plane
