"""A copy of the bone in a server's volume, as points to draw, with the registered CTs."""

from collections.abc import Iterable

import numpy as np

from sonostream.clients.monitor.state import Scenery, no_points
from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.config import Rows
from sonostream.engine.volume.dense import BRICK, Bricks
from sonostream.stream.control import Control
from sonostream.stream.mirror import BrickMirror, Position
from sonostream.stream.status import LiveRegistration

LIKELY = 0.5
"""The probability from which a voxel is drawn as bone."""
_MAX_CT_POINTS = 150_000
_CT_POINT_GAP_MM = 1.5


class _CtSurface:
    """A CT's surface, thinned for drawing. It is made from (n, 6) points and normals."""

    def __init__(self, surface: Array) -> None:
        from scipy.spatial import KDTree

        thinned = _thinned(surface)
        self.points_mm = thinned[:, :3]
        self._normals = thinned[:, 3:]
        self._tree = KDTree(self.points_mm)

    def distances_mm(self, points_mm: Array) -> Array:
        """Each of the (n, 3) points' distance: along the normal, or from the edge where the surface has ended."""
        straight_mm, nearest = self._tree.query(points_mm)
        along_normal_mm = np.abs(np.sum((points_mm - self.points_mm[nearest]) * self._normals[nearest], axis=1))
        return np.asarray(np.maximum(along_normal_mm, straight_mm - _CT_POINT_GAP_MM))


class SurfaceMirror:
    """Keeps `scenery` up to date, by working only on the bricks that changed. It is replaced, never edited."""

    def __init__(self) -> None:
        self.scenery = Scenery()
        self._bricks = BrickMirror(LIKELY)
        self._points_mm: dict[Position, Array] = {}
        self._residuals_mm: dict[Position, float] = {}
        self._cts: dict[str, _CtSurface] = {}  # By the CT's id, as are the poses.
        self._ct_poses: dict[str, Rows] = {}

    @property
    def version(self) -> tuple[str, int]:
        """A value that changes whenever the volume does."""
        return self._bricks.epoch, self._bricks.version

    def pull(self, control: Control, probe: str | None, *registrations: LiveRegistration) -> bool:
        """Fetch what has changed. Returns whether the volume has started again, as it does after a reset."""
        epoch = self._bricks.epoch
        changed = self._bricks.pull(control, probe)
        if changed is not None:
            self._update_points(changed)
        ct_changed = self._update_cts(control, registrations)
        if changed is not None or ct_changed:
            self.scenery = self._new_scenery()
        return epoch != self._bricks.epoch

    def bricks_through(self, point_mm: Array) -> Bricks:
        """The bricks with bone that lie on any of the three axis planes through the point."""
        x, y, z = (np.rint(point_mm / self._bricks.spacing_mm) // BRICK).tolist()
        return self._bricks.bricks([at for at in self._bricks.values if at[0] == x or at[1] == y or at[2] == z])

    def _update_points(self, changed: list[Position]) -> None:
        for position in changed:
            in_brick = np.argwhere(self._bricks.values[position] >= LIKELY)[:, ::-1]
            voxels = np.multiply(position, BRICK) + in_brick
            self._points_mm[position] = (voxels * self._bricks.spacing_mm).astype(np.float32)
            self._residuals_mm.pop(position, None)
        self._points_mm = {position: self._points_mm[position] for position in self._bricks.values}

    def _update_cts(self, control: Control, registrations: Iterable[LiveRegistration]) -> bool:
        """Returns whether any CT or its place has changed."""
        poses = {}
        for live in registrations:
            if live.result is None or live.probe != self._bricks.probe:
                continue
            poses[live.ct] = live.result.ct_to_reference
            if live.ct not in self._cts:
                self._cts[live.ct] = _CtSurface(control.ct(live.bone))
        if poses == self._ct_poses:
            return False
        self._ct_poses = poses
        self._cts = {ct_id: self._cts[ct_id] for ct_id in poses}
        self._residuals_mm.clear()
        return True

    def _new_scenery(self) -> Scenery:
        points_mm = np.concatenate([no_points(), *self._points_mm.values()])
        if not self._ct_poses:
            return Scenery(points_mm=points_mm, spacing_mm=self._bricks.spacing_mm)
        placed = [
            transform_points(np.array(pose), self._cts[ct_id].points_mm) for ct_id, pose in self._ct_poses.items()
        ]
        ct_mm = np.concatenate(placed, dtype=np.float32)
        return Scenery(
            points_mm=points_mm,
            spacing_mm=self._bricks.spacing_mm,
            ct_mm=_thinned(ct_mm),
            residuals_mm=self._point_residuals_mm(),
        )

    def _point_residuals_mm(self) -> Array:
        """Each point's distance from the nearest CT.

        A brick holds a small piece of the bone's band, whose middle is the surface, so one distance serves it all.
        """
        unmeasured = [position for position in self._points_mm if position not in self._residuals_mm]
        if unmeasured:
            middles_mm = np.array([self._points_mm[position].mean(axis=0) for position in unmeasured])
            distances_mm = [
                self._cts[ct_id].distances_mm(transform_points(np.linalg.inv(pose), middles_mm))
                for ct_id, pose in self._ct_poses.items()
            ]
            self._residuals_mm.update(zip(unmeasured, np.min(distances_mm, axis=0).tolist(), strict=True))
        by_brick = np.array([self._residuals_mm[position] for position in self._points_mm], np.float32)
        point_counts = np.array([len(points_mm) for points_mm in self._points_mm.values()], int)
        return np.repeat(by_brick, point_counts)


def _thinned(points: Array) -> Array:
    return points[:: len(points) // _MAX_CT_POINTS + 1].copy()
