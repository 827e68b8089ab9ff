"""A tracked sweep over a mesh, with its truth."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.bone.outline import Outline
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.engine.geometry.slicing import first_hits
from sonostream.engine.mesh import Mesh
from sonostream.simulators.bone.probes import LINES, SimulatedProbe
from sonostream.simulators.bone.scanner import BEAM_PLANES, Look, b_mode, echo_power
from sonostream.simulators.bone.shapes import vertebrae
from sonostream.simulators.bone.tissue import Tissue

RATE_HZ = 30.0
_FACING_COSINE = 0.5


@dataclass(frozen=True)
class Truth:
    """A frame's exact pose, and where its scan lines first meet the bone."""

    image_to_reference: Matrix
    outline: Outline


def rigid(angles_deg: Array | tuple[float, ...], position_mm: Array | tuple[float, ...]) -> Matrix:
    """A rigid transform from a rotation vector and a shift."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(angles_deg, degrees=True).as_matrix()
    matrix[:3, 3] = position_mm
    return matrix


class PhantomScene:
    """A bone in tissue, under one probe. In the scene +y points into the body and z along the sweep."""

    def __init__(self, bone: Mesh, probe: SimulatedProbe, look: Look, rng: np.random.Generator) -> None:
        self._bone = bone
        self._probe = probe
        self._look = look
        self._tissue = Tissue(rng, probe)

    def image(self, probe_to_scene: Matrix, rng: np.random.Generator) -> tuple[Array, Outline]:
        """The frame that the probe shows at this pose, and the bone in it."""
        probe = self._probe
        look = self._look
        planes = tuple(BEAM_PLANES * look.beam_mm * probe.blur**0.7)
        along, cosine = first_hits(self._bone, probe_to_scene @ probe.image_to_probe, probe.region, LINES, planes)
        bone_mm = along * probe.size_mm[1]
        middle = len(planes) // 2
        px, py = probe.samples_mm
        x, _, z = (row[0] * px + row[1] * py + row[3] for row in probe_to_scene[:3].astype(np.float32))
        tissue_db = self._tissue.level_db(x, z, bone_mm[middle])
        power = echo_power(probe, look, tissue_db, bone_mm, cosine, rng.uniform(0, 1000))
        seen = np.where(look.contact() > 0.5, along[middle], np.nan)
        outline_x, outline_y = probe.region.to_pixels((np.arange(LINES) + 0.5) / LINES, seen)
        return b_mode(probe, look, power, rng), Outline(outline_x, outline_y, cosine[middle] > _FACING_COSINE)


class BonePhantom:
    """A freehand sweep along a mesh's longest axis, in as many passes as its width needs.

    The mesh's own frame is the reference frame. The same arguments always give the same frames.
    """

    orientation = "MF"
    warning = ""

    def __init__(
        self,
        mesh: Mesh | None = None,
        probe: SimulatedProbe | None = None,
        frames: int = 240,
        seed: int = 0,
        tracker_noise_mm: float = 0.15,
        look: Look | None = None,
    ) -> None:
        self.mesh = mesh or vertebrae(seed)
        self.probe = probe or SimulatedProbe.linear()
        self._frames = frames
        self._seed = seed
        self._noise_mm = tracker_noise_mm
        self._scene_to_reference = np.eye(4) if mesh is None else _principal_axes(mesh)
        bone = self.mesh.moved(np.linalg.inv(self._scene_to_reference))
        self._scene = PhantomScene(bone, self.probe, look or Look(), np.random.default_rng([seed, 0]))
        self._path = _path(bone, self.probe, frames)
        self.config = Config({"ImageToProbe": tuple(map(tuple, self.probe.image_to_probe.tolist()))})  # type: ignore[dict-item]

    def __len__(self) -> int:
        return self._frames

    def __iter__(self) -> Iterator[Frame]:
        return (self.frame(index)[0] for index in range(self._frames))

    def frame(self, index: int) -> tuple[Frame, Truth]:
        """One frame of the sweep, with its truth."""
        rng = np.random.default_rng([self._seed, 1, index])
        pixels, outline = self._scene.image(self._path[index], rng)
        probe_to_reference = self._scene_to_reference @ self._path[index]
        noise = rigid(rng.normal(0, self._noise_mm / 2, 3), rng.normal(0, self._noise_mm, 3))
        frame = Frame(pixels, {"ProbeToReference": probe_to_reference @ noise}, index / RATE_HZ)
        return frame, Truth(probe_to_reference @ self.probe.image_to_probe, outline)


def _principal_axes(mesh: Mesh) -> Matrix:
    """A scene in which the mesh is longest along z and thinnest along y."""
    if not len(mesh.faces) or not 5 < np.ptp(mesh.vertices, axis=0).max() < 2000:
        raise SonostreamError("The phantom needs a mesh with faces, in millimetres, from 5 mm to 2 m long.")
    _, thin_to_long = np.linalg.eigh(np.cov(mesh.vertices.T))
    y, z = (axis * np.sign(axis[np.abs(axis).argmax()]) for axis in thin_to_long.T[[0, 2]])
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([np.cross(y, z), y, z, mesh.vertices.mean(axis=0)])
    return matrix


def _path(bone: Mesh, probe: SimulatedProbe, frames: int) -> list[Matrix]:
    """`probe_to_scene` for each frame: to and fro, leaning inwards, at a steady height over the bone."""
    low = bone.vertices.min(axis=0)
    high = bone.vertices.max(axis=0)
    width_mm, depth_mm = probe.size_mm
    spare_mm = max(high[0] - low[0] - 0.85 * width_mm, 0)
    passes = 2 + int(spare_mm / (0.8 * width_mm))
    progress = np.linspace(0, passes, frames)
    side = np.interp(
        progress, np.add.outer(np.arange(passes), [0.08, 0.92]).ravel(), np.repeat(np.linspace(-1, 1, passes), 2)
    )
    x = (low[0] + high[0] + side * spare_mm) / 2
    z = low[2] + (high[2] - low[2]) * (0.03 + 0.94 * np.abs((progress + 1) % 2 - 1))
    some = bone.vertices[:: max(len(bone.vertices) // 3000, 1)]
    poses = []
    for n in range(frames):
        lean = rigid((5 * np.sin(progress[n] * 9), 3 * np.sin(progress[n] * 5), 12 * side[n]), (x[n], 0, z[n]))
        under = transform_points(np.linalg.inv(lean), some)
        # Skin spans the bone's hollows: rest the probe on the nearest bone, with farther bone counting less.
        clearance = under[:, 1] + np.maximum(np.abs(under[:, 0]) - width_mm / 2, 0) + under[:, 2] ** 2 / 90
        poses.append(lean @ rigid((0, 0, 0), (0, clearance.min() - 0.22 * depth_mm, 0)))
    return poses
