"""A tracked 3-D probe over the bone phantom. Its beams fan out both ways from one apex, as a matrix probe's do."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import parse_config
from sonostream.engine.events import Scan
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.dense import Volume
from sonostream.simulators.bone.phantom import PhantomScene, rigid
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.bone.scanner import Look
from sonostream.simulators.bone.shapes import vertebrae

RATE_HZ = 4.0
_RADIUS_MM = 20.0
_DEPTH_MM = 60.0
_HALF_ANGLE_DEG = 32.0
_HALF_TILT_DEG = 22.0
_PLANES = 45
_VOXEL_MM = 0.4
_STANDOFF_MM = 16.0


class VolumePhantom:
    """One pass of a 3-D probe along two vertebrae, or along a mesh's z axis with its -y side up.

    The mesh's own frame is the reference frame. The same arguments always give the same scans.
    """

    def __init__(self, mesh: Mesh | None = None, scans: int = 8, seed: int = 0, tracker_noise_mm: float = 0.15) -> None:
        self.mesh = mesh or vertebrae(seed)
        self._scans = scans
        self._seed = seed
        self._noise_mm = tracker_noise_mm
        self._probe = SimulatedProbe.curvilinear(_RADIUS_MM, _DEPTH_MM, _HALF_ANGLE_DEG, shape=(240, 320), blur=1.4)
        self._scene = PhantomScene(self.mesh, self._probe, Look(), np.random.default_rng([seed, 0]))
        reach_mm = _RADIUS_MM + _DEPTH_MM
        top_mm = _RADIUS_MM * (np.cos(np.radians(_HALF_ANGLE_DEG)) * np.cos(np.radians(_HALF_TILT_DEG)) - 1)
        half_width_mm = reach_mm * np.sin(np.radians(_HALF_ANGLE_DEG))
        half_thickness_mm = reach_mm * np.sin(np.radians(_HALF_TILT_DEG))
        low_mm = np.array([-half_width_mm, top_mm, -half_thickness_mm])
        high_mm = np.array([half_width_mm, _DEPTH_MM, half_thickness_mm])
        self._axes_mm = [np.arange(low, high, _VOXEL_MM) for low, high in zip(low_mm, high_mm, strict=True)]
        self.image_to_probe = rigid((0, 0, 0), low_mm) @ np.diag([_VOXEL_MM, _VOXEL_MM, _VOXEL_MM, 1])
        self.config = parse_config({"transforms": {"ImageToProbe": self.image_to_probe.tolist()}})

    def __len__(self) -> int:
        return self._scans

    def __iter__(self) -> Iterator[Scan]:
        low = self.mesh.vertices.min(axis=0)
        high = self.mesh.vertices.max(axis=0)
        for index in range(self._scans):
            rng = np.random.default_rng([self._seed, 2, index])
            along = (index + 0.5) / self._scans
            side = np.sin(index * 1.3)
            place_mm = ((low[0] + high[0]) / 2 + 12 * side, low[1] - _STANDOFF_MM, low[2] + along * (high[2] - low[2]))
            probe_to_reference = rigid((4 * np.cos(index), 5 * side, 12 * side), place_mm)
            tilts_deg = np.linspace(-_HALF_TILT_DEG, _HALF_TILT_DEG, _PLANES)
            planes = [self._scene.image(probe_to_reference @ _tilted(tilt_deg), rng)[0] for tilt_deg in tilts_deg]
            volume = Volume(self._scan_converted(np.array(planes)), np.diag([_VOXEL_MM, _VOXEL_MM, _VOXEL_MM, 1]))
            noise = rigid(rng.normal(0, self._noise_mm / 2, 3), rng.normal(0, self._noise_mm, 3))
            yield Scan(volume, {"ProbeToReference": probe_to_reference @ noise}, time_s=index / RATE_HZ)

    def _scan_converted(self, planes: Array) -> Array:
        """(planes, rows, columns) pictures as (z, y, x) voxels."""
        x_mm, y_mm, z_mm = self._axes_mm
        z, y, x = np.meshgrid(z_mm, y_mm + _RADIUS_MM, x_mm, indexing="ij", sparse=True)
        plane = (np.degrees(np.arctan2(z, y)) + _HALF_TILT_DEG) / (2 * _HALF_TILT_DEG) * (_PLANES - 1)
        x0_mm, y0_mm = self._probe.image_to_probe[:2, 3]
        row = (np.hypot(y, z) - _RADIUS_MM - y0_mm) / self._probe.pixel_mm
        column = (x - x0_mm) / self._probe.pixel_mm
        return np.asarray(ndimage.map_coordinates(planes, np.broadcast_arrays(plane, row, column), order=1))


def _tilted(tilt_deg: float) -> Matrix:
    """From a plane that is tilted about the apex, towards +z, to the probe."""
    return rigid((tilt_deg, 0, 0), (0, -_RADIUS_MM, 0)) @ rigid((0, 0, 0), (0, _RADIUS_MM, 0))
