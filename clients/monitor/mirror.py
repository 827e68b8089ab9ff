"""Where the bone is in a server's volume, as points to draw, with the registered CT."""

import numpy as np

from sonostream.clients.monitor.state import Scenery
from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.volume.dense import BRICK, Bricks
from sonostream.stream import protocol
from sonostream.stream.control import Control
from sonostream.stream.mirror import BrickMirror, Position

_THRESHOLD = 0.5
_MOST_CT_POINTS = 150_000


class SurfaceMirror:
    """scenery: replaced whenever something in it changes, and never edited."""

    def __init__(self) -> None:
        self.scenery = Scenery()
        self._bricks = BrickMirror(_THRESHOLD)
        self._voxels: dict[Position, Array] = {}
        self._ct: tuple[str, Array] = ("", np.empty((0, 6)))
        self._pose: object = None
        self._residuals: dict[Position, Array] = {}

    @property
    def version(self) -> tuple[str, int]:
        return self._bricks.epoch, self._bricks.version

    def pull(self, control: Control, probe: str | None, live: protocol.LiveRegistration | None = None) -> bool:
        """Returns whether the volume has started again."""
        epoch, fresh = self._bricks.epoch, self._bricks.pull(control, probe)
        result = live.result if live and live.probe == self._bricks.probe else None
        pose = result and result.ct_to_reference
        if fresh is None and pose == self._pose:
            return False
        spacing_mm = self._bricks.spacing_mm
        for position in fresh or ():
            inside = np.argwhere(self._bricks.values[position] >= _THRESHOLD)[:, ::-1]
            self._voxels[position] = ((np.multiply(position, BRICK) + inside) * spacing_mm).astype(np.float32)
        self._voxels = {position: self._voxels[position] for position in self._bricks.values}
        points_mm = np.concatenate([np.empty((0, 3), np.float32), *self._voxels.values()])
        self.scenery = Scenery(points_mm, spacing_mm)
        if live and pose:
            self._add_ct(control, live.ct, np.array(pose), list(self._voxels) if pose != self._pose else fresh or [])
        self._pose = pose
        return epoch != self._bricks.epoch

    def bricks_through(self, point_mm: Array) -> Bricks:
        crossing = (np.rint(point_mm / self._bricks.spacing_mm) // BRICK).tolist()
        return self._bricks.bricks(
            [p for p in self._bricks.values if p[0] == crossing[0] or p[1] == crossing[1] or p[2] == crossing[2]]
        )

    def _add_ct(self, control: Control, name: str, ct_to_reference: Array, changed: list[Position]) -> None:
        if self._ct[0] != name:
            from scipy.spatial import KDTree

            (part,) = control.request(protocol.GetCt(), protocol.CtHeader)[1]
            surface = protocol.array_from(part, (len(part) // 24, 6), "float32")
            self._ct = name, surface[:: len(surface) // _MOST_CT_POINTS + 1].copy()
            self._tree = KDTree(self._ct[1][:, :3])
        surface, to_ct = self._ct[1], np.linalg.inv(ct_to_reference)
        if changed:
            # A brick holds a small piece of the band, whose middle is the surface. So one distance serves it.
            middles = transform_points(to_ct, np.array([self._voxels[position].mean(axis=0) for position in changed]))
            apart, nearest = self._tree.query(middles)
            height = np.abs(np.sum((middles - surface[nearest, :3]) * surface[nearest, 3:], axis=1))
            for position, distance in zip(changed, np.maximum(height, apart - 1.5), strict=True):
                self._residuals[position] = np.full(len(self._voxels[position]), distance, np.float32)
        self._residuals = {position: self._residuals[position] for position in self._voxels}
        residuals = np.concatenate([np.empty(0, np.float32), *self._residuals.values()])
        ct_mm = transform_points(ct_to_reference, surface[:, :3]).astype(np.float32)
        self.scenery = Scenery(self.scenery.points_mm, self.scenery.spacing_mm, ct_mm, residuals)
