"""A calibration bench with known answers: a stylus, an N-wire phantom with landmarks, and a probe in a water tank."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.calibration.phantom import CalibrationPhantom, NWire
from sonostream.engine.events import Frame, Pose
from sonostream.simulators.bone.phantom import rigid

_POSE_GAP_S = 0.05
_TOUCH_POSES = 40
_TRAVEL_POSES = 20
_WIRE_LENGTH_MM = 40
_FLOOR_MM = -12.0


def _n_wire(height_mm: float, first: float, slanted: tuple[float, float], last: float) -> NWire:
    pairs = ((first, first), slanted, (last, last))
    return NWire(
        np.array([[(front, 0, height_mm), (back, _WIRE_LENGTH_MM, height_mm)] for front, back in pairs], float)
    )


PHANTOM = CalibrationPhantom(
    patterns=(_n_wire(14, 0, (4, 21), 25), _n_wire(7, 0, (25, 9), 30), _n_wire(0, 5, (9, 26), 30)),
    landmarks=np.array(
        [(70, 0, 20), (70, 40, 20), (70, 40, -5), (70, -10, 0), (-40, 40, 10), (-40, -10, 20), (-40, 0, -5)], float
    ),
)


class CalibrationBench:
    """The true answers are `tip_mm`, `phantom_to_reference` and `image_to_probe`.

    noise_mm: the tracker's error on each axis. Its angles err by a tenth as many degrees.
    """

    def __init__(
        self,
        seed: int = 0,
        phantom: CalibrationPhantom = PHANTOM,
        shape: tuple[int, int] = (360, 420),
        pixel_mm: float = 0.12,
        noise_mm: float = 0.1,
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._shape = shape
        self._pixel_mm = pixel_mm
        self._noise_mm = noise_mm
        self.phantom = phantom
        self.tip_mm = np.array([150.0, 0, 0]) + self._rng.normal(0, 10, 3)
        self.phantom_to_reference = self._any_pose(60)
        self.image_to_probe = self._any_pose(40) @ np.diag([pixel_mm, pixel_mm, pixel_mm, 1])
        self._reference_to_tracker = rigid((0, 0, 0), (0, 0, -1200)) @ self._any_pose(100)

    def pivoting(self, count: int = 200, cone_deg: float = 25) -> Iterator[Pose]:
        """The stylus swivels in the first landmark."""
        for index in range(count):
            turn = 0.15 * index
            tilt_deg = cone_deg * np.array([0.3 * np.sin(turn / 3), np.cos(turn), np.sin(turn)])
            yield self._stylus(self.phantom.landmarks[0], tilt_deg, index)

    def touching(self) -> Iterator[Pose]:
        """The stylus lies on the table, and then rests in each landmark in turn."""
        stops = np.vstack([(200, 100, 0), self.phantom.landmarks])
        index = 0
        for here, there in zip(stops, np.roll(stops, -1, axis=0), strict=True):
            tilt_deg = self._rng.normal(0, 25, 3)
            shares = np.concatenate([np.zeros(_TOUCH_POSES), np.linspace(0, 1, _TRAVEL_POSES)])
            for share in shares:
                lifted = here + share * (there - here) + (0, 0, 40 * np.sin(np.pi * share))
                yield self._stylus(lifted, tilt_deg, index)
                index += 1

    def scanning(self, count: int = 60, motion: float = 1.0) -> Iterator[Frame]:
        """The probe looks down on the wires, and slides and tilts. motion: 0 holds it still."""
        rows, columns = self._shape
        ends = np.array([pattern.ends for pattern in self.phantom.patterns]).reshape(-1, 2, 3)
        centred = np.diag([self._pixel_mm] * 3 + [1]) @ rigid((0, 0, 0), (-columns / 2, -rows / 2, 0))
        phases = self._rng.uniform(0, 2 * np.pi, 6)
        for index in range(count):
            swing = motion * np.sin(phases + index * np.array([0.23, 0.17, 0.13, 0.19, 0.11, 0.29]))
            moved = rigid(swing[:3] * 8, ends.mean(axis=(0, 1)) + swing[3:] * (4, 12, 3))
            image_to_phantom = moved @ rigid((-90, 0, 0), (0, 0, 0)) @ centred
            probe_to_phantom = image_to_phantom @ np.linalg.inv(self.image_to_probe)
            pixels = self._image(np.linalg.inv(image_to_phantom), ends)
            yield Frame(pixels, self._tracked("Probe", probe_to_phantom), time_s=index * _POSE_GAP_S)

    def _image(self, phantom_to_image: Matrix, ends: Array) -> Array:
        """Each wire's spot, with the tank's floor, a few bubbles and noise."""
        front = transform_points(phantom_to_image, ends[:, 0])
        back = transform_points(phantom_to_image, ends[:, 1])
        crossings = front + (front[:, 2] / (front[:, 2] - back[:, 2]))[:, None] * (back - front)
        bubbles = self._rng.uniform(0, 1, (3, 2)) * self._shape[::-1]
        y, x = np.ogrid[: self._shape[0], : self._shape[1]]
        speckle = ndimage.gaussian_filter(self._rng.rayleigh(12, self._shape), (1, 2))
        normal = np.linalg.inv(phantom_to_image)[2]
        echoes = speckle + 200 * np.exp(-((normal[0] * x + normal[1] * y + normal[3] - _FLOOR_MM) ** 2))
        for column, row in np.vstack([crossings[:, :2], bubbles]):
            across = np.exp(-(((x - column) * self._pixel_mm / 0.7) ** 2))
            down = np.exp(-(((y - row) * self._pixel_mm / 0.35) ** 2))
            echoes += self._rng.uniform(80, 255) * across * down
        return np.clip(echoes, 0, 255).astype(np.uint8)

    def _stylus(self, tip_in_phantom: Array, tilt_deg: Array, index: int) -> Pose:
        pose = rigid(tilt_deg, (0, 0, 0))
        pose[:3, 3] = tip_in_phantom - pose[:3, :3] @ self.tip_mm
        return Pose(self._tracked("Stylus", pose), time_s=index * _POSE_GAP_S)

    def _tracked(self, tool: str, tool_to_phantom: Matrix) -> dict[str, Matrix]:
        tool_to_tracker = self._reference_to_tracker @ self.phantom_to_reference @ tool_to_phantom
        return {
            f"{tool}ToTracker": tool_to_tracker @ self._jitter(),
            "ReferenceToTracker": self._reference_to_tracker @ self._jitter(),
        }

    def _jitter(self) -> Matrix:
        return rigid(self._rng.normal(0, self._noise_mm / 10, 3), self._rng.normal(0, self._noise_mm, 3))

    def _any_pose(self, reach_mm: float) -> Matrix:
        turn = Rotation.from_quat(self._rng.normal(size=4))
        return rigid(turn.as_rotvec(degrees=True), self._rng.uniform(-reach_mm, reach_mm, 3))
