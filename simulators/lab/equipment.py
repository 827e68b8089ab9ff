"""A tracked probe and stylus, whose true calibrations are known only to the simulator."""

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.calibration.pivot import tip_frame
from sonostream.engine.config import Config, parse_config
from sonostream.simulators.bone.clouds import random_pose
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.bone.probes import STANDARD_PROBES, SimulatedProbe

RATE_HZ = 30.0
_DEGREES_PER_MM = 0.4


class Equipment:
    """A probe, a stylus and a reference marker, as one tracker sees them.

    noise_mm: the tracker's error on each axis. Its angles err by 0.4 times as many degrees.
    slip_mm: how far the probe's marker has slipped since `config` was right.

    tip_mm: the stylus's true tip. Its shaft runs there from the marker's origin.
    face_to_probe, image_to_probe: where the probe's face and its image truly lie against its marker.
    config: the calibration as it would have been made without any error, before the slip.
    """

    def __init__(
        self, seed: int = 0, probe: SimulatedProbe | None = None, noise_mm: float = 0.15, slip_mm: float = 0.0
    ) -> None:
        rng = np.random.default_rng([seed, 10])
        self.seed = seed
        self.probe = probe or STANDARD_PROBES["linear"]
        self._noise_mm = noise_mm
        self.tip_mm = np.array([150.0, 0, 0]) + rng.normal(0, 10, 3)
        self._reference_to_tracker = rigid((0, 0, 0), (0, 0, -1200)) @ random_pose(rng, reach_mm=100)
        image_to_face = self.probe.image_to_probe @ np.diag([1, 1, self.probe.pixel_mm, 1])
        mounting = random_pose(rng, reach_mm=40)
        transforms = {
            "ImageToProbe": (mounting @ image_to_face).tolist(),
            "StylusTipToStylus": tip_frame(self.tip_mm).tolist(),
        }
        self.config: Config = parse_config({"transforms": transforms})
        self.face_to_probe = rigid((0, 0, 0), slip_mm * unit(rng.normal(size=3))) @ mounting
        self.image_to_probe = self.face_to_probe @ image_to_face

    def probe_at(self, face_to_reference: Matrix, rng: np.random.Generator) -> dict[str, Matrix]:
        """What the tracker reports when the probe's face has this pose."""
        return self._tracked("Probe", face_to_reference @ np.linalg.inv(self.face_to_probe), rng)

    def stylus_at(self, tip_to_reference: Matrix, rng: np.random.Generator) -> dict[str, Matrix]:
        """What the tracker reports when the stylus's tip has this pose. Its x axis is the way that it points."""
        return self._tracked("Stylus", tip_to_reference @ np.linalg.inv(tip_frame(self.tip_mm)), rng)

    def _tracked(self, tool: str, tool_to_reference: Matrix, rng: np.random.Generator) -> dict[str, Matrix]:
        return {
            f"{tool}ToTracker": self._reference_to_tracker @ tool_to_reference @ self._jitter(rng),
            "ReferenceToTracker": self._reference_to_tracker @ self._jitter(rng),
        }

    def _jitter(self, rng: np.random.Generator) -> Matrix:
        return rigid(rng.normal(0, _DEGREES_PER_MM * self._noise_mm, 3), rng.normal(0, self._noise_mm, 3))


def pointing(tip_mm: Array, direction: Array) -> Matrix:
    """The pose of a tip at this place, which points this way."""
    pose = tip_frame(direction)
    pose[:3, 3] = tip_mm
    return pose


def unit(vector: Array) -> Array:
    """The vector's direction."""
    return np.asarray(vector / np.linalg.norm(vector))
