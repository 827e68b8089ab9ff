"""A patient whose lumbar levels have moved since the CT, with a plan, landmarks, a sweep and a hand with a tool."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.dense import Volume
from sonostream.simulators.bone.clouds import random_pose
from sonostream.simulators.bone.ct import simulated_ct, solid
from sonostream.simulators.bone.phantom import PhantomScene
from sonostream.simulators.bone.scanner import Look
from sonostream.simulators.lab.equipment import RATE_HZ, Equipment, pointing, unit
from sonostream.simulators.registration.anatomy import joined, random_move, spine
from sonostream.simulators.registration.sweeps import freehand_path

LEVELS = ("L3", "L4", "L5")
USUAL_LANDMARK = "L4 spinous process"
USUAL_SCREW = "L4 left"
_TURN_DEG = 3.0
_SHIFT_MM = 1.5
_VOXEL_MM = 0.8
_PEDICLE_DEPTH_MM = 39.0
_PAST_PEDICLE_MM = 15.0
_INWARDS = 0.15
_START_MM = 25.0
_MOVE_S = 2.0


class BoneLandmark(NamedTuple):
    """A point on a bone's surface, in the CT."""

    bone: str
    point_mm: Array


class PedicleScrew(NamedTuple):
    """A planned screw, in the CT."""

    bone: str
    entry_mm: Array
    target_mm: Array


class SimulatedPatient:
    """Three vertebrae, in the CT's RAS millimetres and on the table.

    bones: each level as the CT shows it, from the head down.
    ct_to_reference: where each level truly lies now.
    landmarks, screws: by name, such as `L4 spinous process` and `L4 left`.
    """

    def __init__(self, equipment: Equipment) -> None:
        self.equipment = equipment
        self._rng = np.random.default_rng([equipment.seed, 12])
        upwards = list(spine(equipment.seed, len(LEVELS)).values())
        self.bones = dict(zip(LEVELS, reversed(upwards), strict=True))
        self._table_to_reference = random_pose(self._rng, reach_mm=60)
        self._ct_to_table = {
            name: random_move(self._rng, mesh.vertices.mean(axis=0), _TURN_DEG, _SHIFT_MM)
            for name, mesh in self.bones.items()
        }
        self.ct_to_reference = {name: self._table_to_reference @ move for name, move in self._ct_to_table.items()}
        self.landmarks = {}
        self.screws = {}
        for name, mesh in self.bones.items():
            hindmost = mesh.vertices[mesh.vertices[:, 1].argmin()]
            self.landmarks[f"{name} spinous process"] = BoneLandmark(name, hindmost)
            self.screws[f"{name} left"] = PedicleScrew(name, *_through_pedicle(mesh, side=-1))
            self.screws[f"{name} right"] = PedicleScrew(name, *_through_pedicle(mesh, side=1))

    @cached_property
    def ct(self) -> Volume:
        """The CT, in Hounsfield units."""
        return simulated_ct(joined(self.bones), _VOXEL_MM, self.equipment.seed)

    @cached_property
    def labels(self) -> Volume:
        """The CT's label map. The levels count from 1, in the order of `bones`."""
        whole = joined(self.bones)
        inside = solid(whole, _VOXEL_MM)
        indices = np.argwhere(inside.voxels)
        _, nearest = KDTree(whole.vertices).query(transform_points(inside.voxel_to_reference, indices[:, ::-1]))
        counts = [len(mesh.vertices) for mesh in self.bones.values()]
        voxels = np.zeros_like(inside.voxels)
        voxels[tuple(indices.T)] = np.repeat(np.arange(1, len(counts) + 1), counts)[nearest]
        return Volume(voxels, inside.voxel_to_reference)

    def sweeping(self, count: int = 300) -> Iterator[Frame]:
        """The probe goes up one side of the spine and down the other."""
        probe = self.equipment.probe
        rng = np.random.default_rng([self.equipment.seed, 13])
        on_table = joined({name: mesh.moved(self._ct_to_table[name]) for name, mesh in self.bones.items()})
        scene = PhantomScene(on_table, probe, Look(), rng)
        for index, face_to_table in enumerate(freehand_path(on_table, probe, rng, count)):
            pixels, _ = scene.image(face_to_table, rng)
            yield Frame(pixels, self.equipment.probe_at(self._table_to_reference @ face_to_table, rng), index / RATE_HZ)

    def touching(self, name: str, hold_s: float) -> Iterator[Pose]:
        """The stylus comes down on a landmark, and stays there."""
        bone, point_mm = self.landmarks[_known(name, list(self.landmarks), "landmark")]
        direction = unit(np.array([0.2, 1, 0.1]))
        stops = [(point_mm - _START_MM * direction, direction), (point_mm, direction)]
        return self._moving(self.ct_to_reference[bone], stops, hold_s)

    def drilling(self, name: str, hold_s: float) -> Iterator[Pose]:
        """The tool comes in askew, lines up on a screw's entry, goes on to its target, and stays there."""
        bone, entry_mm, target_mm = self.screws[_known(name, list(self.screws), "screw")]
        direction = unit(target_mm - entry_mm)
        askew = unit(direction + np.array([0.25, 0, 0.15]))
        stops = [(entry_mm - _START_MM * askew + (6, 0, 4), askew), (entry_mm, direction), (target_mm, direction)]
        return self._moving(self.ct_to_reference[bone], stops, hold_s)

    def _moving(self, ct_to_reference: Matrix, stops: list[tuple[Array, Array]], hold_s: float) -> Iterator[Pose]:
        """The tip goes smoothly from stop to stop. Each is a place and a direction in the CT."""
        course: Array = np.array(stops).reshape(len(stops), 6)
        stop_times_s = _MOVE_S * np.arange(len(stops))
        for index in range(round((stop_times_s[-1] + hold_s) * RATE_HZ) + 1):
            time_s = index / RATE_HZ
            eased_s = time_s - np.sin(2 * np.pi * time_s / _MOVE_S) * _MOVE_S / (2 * np.pi)
            now = np.array([np.interp(eased_s, stop_times_s, column) for column in course.T])
            yield Pose(self.equipment.stylus_at(ct_to_reference @ pointing(now[:3], now[3:]), self._rng), time_s)


def _through_pedicle(vertebra: Mesh, side: int) -> tuple[Array, Array]:
    """The entry and the target of a screw through the middle of a pedicle. side: 1 is the patient's right."""
    x, y, _ = vertebra.vertices.T
    ring = vertebra.vertices[(np.abs(y - _PEDICLE_DEPTH_MM) < 1) & (np.abs(side * x - 15) < 9)]
    middle = (ring.min(axis=0) + ring.max(axis=0)) / 2
    direction = unit(np.array([-side * _INWARDS, 1, 0]))
    along_mm = (vertebra.vertices - middle) @ direction
    aside_mm = np.linalg.norm(vertebra.vertices - middle - along_mm[:, None] * direction, axis=1)
    return middle + along_mm[aside_mm < 1].min() * direction, middle + _PAST_PEDICLE_MM * direction


def _known(name: str, names: list[str], kind: str) -> str:
    if name not in names:
        raise SonostreamError(f"The simulated patient has no {kind} {name}. There are: {', '.join(names)}.")
    return name
