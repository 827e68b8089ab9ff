"""A calibration bench with known answers: an N-wire phantom with landmarks, in a water tank."""

from collections.abc import Iterator

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.calibration.phantom import CalibrationPhantom, NWire
from sonostream.engine.events import Frame, Pose
from sonostream.simulators.bone.clouds import random_pose
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.lab.equipment import RATE_HZ, Equipment, pointing, unit
from sonostream.simulators.lab.tank import Echoes, stylus_echoes, tank_picture

_TOUCH_POSES = 60
_TRAVEL_POSES = 20
_WIRE_LENGTH_MM = 40
_FLOOR_UNDER_WIRES_MM = 12.0
_DOWN = np.array([0.0, 0, -1])


def n_wire(height_mm: float, first: float, slanted: tuple[float, float], last: float) -> NWire:
    """A level N whose wires run along y. The other arguments are their places along x, at the front and the back."""
    pairs = ((first, first), slanted, (last, last))
    return NWire(
        np.array([[(front, 0, height_mm), (back, _WIRE_LENGTH_MM, height_mm)] for front, back in pairs], float)
    )


PHANTOM = CalibrationPhantom(
    patterns=(n_wire(20, 0, (5, 25), 30), n_wire(10, 0, (30, 8), 35), n_wire(0, 5, (10, 30), 35)),
    landmarks=np.array(
        [(70, 0, 20), (70, 40, 20), (70, 40, -5), (70, -10, 0), (-40, 40, 10), (-40, -10, 20), (-40, 0, -5)], float
    ),
)


class CalibrationBench:
    """The hand's movements for each calibration, as the tracker and the scanner report them.

    phantom_to_reference: the phantom's true pose.
    """

    def __init__(self, equipment: Equipment, phantom: CalibrationPhantom = PHANTOM) -> None:
        self.equipment = equipment
        self.phantom = phantom
        self._rng = np.random.default_rng([equipment.seed, 11])
        self.phantom_to_reference = random_pose(self._rng, reach_mm=60)

    def pivoting(self, count: int = 300, cone_deg: float = 25) -> Iterator[Pose]:
        """The stylus swivels in the first landmark."""
        upright = pointing(self.phantom.landmarks[0], _DOWN)
        for index in range(count):
            turn = 0.1 * index
            width = 0.8 + 0.2 * np.cos(turn / 2.3)
            tilt_deg = cone_deg * np.array([0.3 * np.sin(turn / 3), width * np.cos(turn), width * np.sin(turn)])
            yield Pose(self._stylus_at(upright @ rigid(tilt_deg, (0, 0, 0))), index / RATE_HZ)

    def touching(self) -> Iterator[Pose]:
        """The stylus lies on the table, and then rests in each landmark in turn."""
        stops = np.vstack([(200, 100, 0), self.phantom.landmarks])
        tilts_deg = self._rng.normal(0, 25, stops.shape)
        shares = np.concatenate([np.zeros(_TOUCH_POSES), np.linspace(0, 1, _TRAVEL_POSES)])
        for here in range(len(stops)):
            there = (here + 1) % len(stops)
            for step, share in enumerate(shares):
                lifted = stops[here] + share * (stops[there] - stops[here]) + (0, 0, 40 * np.sin(np.pi * share))
                tilt_deg = tilts_deg[here] + share * (tilts_deg[there] - tilts_deg[here])
                pose = pointing(lifted, _DOWN) @ rigid(tilt_deg, (0, 0, 0))
                yield Pose(self._stylus_at(pose), (here * len(shares) + step) / RATE_HZ)

    def scanning(self, count: int = 150, motion: float = 1.0) -> Iterator[Frame]:
        """The probe looks down on the wires, and slides and tilts. motion: 0 holds it still."""
        probe = self.equipment.probe
        ends = np.array([pattern.ends for pattern in self.phantom.patterns]).reshape(-1, 2, 3)
        low = ends.min(axis=(0, 1))
        high = ends.max(axis=(0, 1))
        spare_mm = np.maximum(np.subtract(probe.size_mm, (high - low)[[0, 2]]), 0)
        reach_mm = np.array([0.3 * spare_mm[0], 0.3 * _WIRE_LENGTH_MM, 0.3 * spare_mm[1]])
        looking_down = rigid((-90, 0, 0), (0, 0, 0)) @ rigid((0, 0, 0), (0, -probe.size_mm[1] / 2, 0))
        phases = self._rng.uniform(0, 2 * np.pi, 6)
        for index in range(count):
            swing = motion * np.sin(phases + index * np.array([0.11, 0.09, 0.07, 0.1, 0.06, 0.15]))
            face_to_phantom = rigid(swing[:3] * 8, (low + high) / 2 + swing[3:] * reach_mm) @ looking_down
            phantom_to_face = np.linalg.inv(face_to_phantom)
            front = transform_points(phantom_to_face, ends[:, 0])
            back = transform_points(phantom_to_face, ends[:, 1])
            crossings = front + (front[:, 2] / (front[:, 2] - back[:, 2]))[:, None] * (back - front)
            echoes = Echoes(crossings[:, :2], self._rng.uniform(80, 255, len(crossings)))
            floor = face_to_phantom[2] - (0, 0, 0, low[2] - _FLOOR_UNDER_WIRES_MM)
            pixels = tank_picture(probe, echoes, floor, self._rng)
            yield Frame(pixels, self._probe_at(face_to_phantom), index / RATE_HZ)

    def showing_the_tip(self, count: int = 300, lean_deg: float = 60, overshoot_mm: float = 0.0) -> Iterator[Frame]:
        """The probe is held in open water, and the stylus's tip wanders over its image, in and out of its plane.

        lean_deg: how far the stylus swings to either side of square to the image.
        overshoot_mm: how far the hand pushes the tip through the image, on average.
        """
        probe = self.equipment.probe
        width_mm, depth_mm = probe.size_mm
        phases = self._rng.uniform(0, 2 * np.pi, 7)
        floor = np.array([0, -1, 0, 0.95 * depth_mm])
        for index in range(count):
            swing = np.sin(phases + index * np.array([0.05, 0.083, 0.21, 0.121, 0.067, 0.03, 0.04]))
            face_to_phantom = rigid((-90 + 3 * swing[5], 3 * swing[6], 0), (200 + 2 * swing[5], 0, 30))
            sideways, downwards = np.radians(lean_deg * np.array([swing[3], 0.3 + 0.3 * swing[4]]))
            direction = unit(np.array([np.sin(sideways), np.sin(downwards), np.cos(sideways) * np.cos(downwards)]))
            aim_mm = np.array([0.38 * width_mm * swing[0], depth_mm * (0.48 + 0.33 * swing[1]), 0])
            tip_mm = aim_mm + (overshoot_mm + 1.5 * swing[2] ** 3) * direction
            pixels = tank_picture(probe, stylus_echoes(tip_mm, direction), floor, self._rng)
            stylus = self._stylus_at(face_to_phantom @ pointing(tip_mm, direction))
            yield Frame(pixels, stylus | self._probe_at(face_to_phantom), index / RATE_HZ)

    def _stylus_at(self, tip_to_phantom: Matrix) -> dict[str, Matrix]:
        return self.equipment.stylus_at(self.phantom_to_reference @ tip_to_phantom, self._rng)

    def _probe_at(self, face_to_phantom: Array) -> dict[str, Matrix]:
        return self.equipment.probe_at(self.phantom_to_reference @ face_to_phantom, self._rng)
