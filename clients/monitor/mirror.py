"""A copy of the bone in a server's volume, as points to draw, with the registered CTs."""

import numpy as np

from sonostream.clients.monitor.bones import BoneStore, PlacedBone, thinned
from sonostream.clients.monitor.state import Scenery, no_points
from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.volume.dense import BRICK, Bricks
from sonostream.stream.control import Control
from sonostream.stream.mirror import BrickMirror, Position
from sonostream.stream.status import LiveRegistration

LIKELY = 0.5
"""The probability from which a voxel is drawn as bone."""


class SurfaceMirror:
    """Keeps `scenery` up to date, by working only on the bricks that changed. It is replaced, never edited.

    bones: every bone with a registration, also to another probe's volume.
    """

    def __init__(self) -> None:
        self.scenery = Scenery()
        self.bones: dict[str, PlacedBone] = {}
        self._bricks = BrickMirror(LIKELY)
        self._store = BoneStore()
        self._points_mm: dict[Position, Array] = {}
        self._residuals_mm: dict[Position, float] = {}
        self._own_bones: list[PlacedBone] = []
        self._ct_mm = no_points()

    @property
    def version(self) -> tuple[str, int]:
        """A value that changes whenever the volume does."""
        return self._bricks.epoch, self._bricks.version

    def pull(self, control: Control, probe: str | None, *registrations: LiveRegistration) -> bool:
        """Fetch what has changed. Returns whether the volume has started again, as it does after a reset."""
        epoch = self._bricks.epoch
        self.bones = self._store.placed(control, registrations)
        changed = self._bricks.pull(control, probe)
        if changed is not None:
            self._update_points(changed)
        ct_moved = self._place_cts()
        if changed is not None or ct_moved:
            self.scenery = Scenery(
                points_mm=np.concatenate([no_points(), *self._points_mm.values()]),
                spacing_mm=self._bricks.spacing_mm,
                ct_mm=self._ct_mm,
                residuals_mm=self._point_residuals_mm() if self._own_bones else None,
                epoch=self._bricks.epoch,
            )
        return epoch != self._bricks.epoch

    def bricks_through(self, point_mm: Array) -> Bricks:
        """The bricks with bone that lie on any of the three axis planes through the point."""
        x, y, z = (np.rint(point_mm / self._bricks.spacing_mm) // BRICK).tolist()
        return self._bricks.bricks([at for at in self._bricks.values if at[0] == x or at[1] == y or at[2] == z])

    def _update_points(self, changed: list[Position]) -> None:
        bricks = self._bricks.bricks(changed)
        numbers, z, y, x = np.nonzero(bricks.values >= LIKELY)
        voxels = bricks.positions[numbers] * BRICK + np.column_stack([x, y, z])
        points_mm = (voxels * self._bricks.spacing_mm).astype(np.float32)
        starts = np.searchsorted(numbers, np.arange(len(changed) + 1)).tolist()
        for number, position in enumerate(changed):
            self._points_mm[position] = points_mm[starts[number] : starts[number + 1]].copy()
            self._residuals_mm.pop(position, None)
        self._points_mm = {position: self._points_mm[position] for position in self._bricks.values}

    def _place_cts(self) -> bool:
        """Returns whether any CT of this probe, or its place, has changed."""
        bones = [bone for bone in self.bones.values() if bone.probe == self._bricks.probe]
        if _places(bones) == _places(self._own_bones):
            return False
        self._own_bones = bones
        placed = [transform_points(bone.ct_to_reference.astype(np.float32), bone.surface.points_mm) for bone in bones]
        self._ct_mm = thinned(np.concatenate([no_points(), *placed]))
        self._residuals_mm.clear()
        return True

    def _point_residuals_mm(self) -> Array:
        """Each point's distance from the nearest CT.

        A brick holds a small piece of the bone's band, whose middle is the surface, so one distance serves it all.
        """
        unmeasured = [position for position in self._points_mm if position not in self._residuals_mm]
        if unmeasured:
            pieces = [self._points_mm[position] for position in unmeasured]
            counts = np.array([len(piece) for piece in pieces])
            middles_mm = np.add.reduceat(np.concatenate(pieces), np.cumsum(counts) - counts) / counts[:, None]
            distances_mm = [
                bone.surface.distances_mm(transform_points(np.linalg.inv(bone.ct_to_reference), middles_mm))
                for bone in self._own_bones
            ]
            self._residuals_mm.update(zip(unmeasured, np.min(distances_mm, axis=0).tolist(), strict=True))
        by_brick = np.array([self._residuals_mm[position] for position in self._points_mm], np.float32)
        point_counts = np.array([len(points_mm) for points_mm in self._points_mm.values()], int)
        return np.repeat(by_brick, point_counts)


def _places(bones: list[PlacedBone]) -> list[tuple[str, str, bytes]]:
    return [(bone.ct, bone.name, bone.ct_to_reference.tobytes()) for bone in bones]
