"""A freehand sweep's bone points, traced straight from a mesh, and the errors that real ones have."""

import numpy as np
from msgspec.structs import replace
from scipy import ndimage

from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.geometry.region import Region
from sonostream.engine.geometry.slicing import first_hits
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.corrections import line_starts_px
from sonostream.engine.registration.frames import FrameSurface, FrameSurfaces, beam_geometry
from sonostream.engine.registration.poses import moves_about
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.noise import smooth_noise

RATE_HZ = 30.0
_LINES = 48
_LEAST_COSINE = 0.45


def freehand_path(mesh: Mesh, probe: SimulatedProbe, rng: np.random.Generator, frames: int = 400) -> Array:
    """(frames, 4, 4) `probe_to_reference`: to and fro along z, looking along +y, with a hand's sway and tremor."""
    low = mesh.vertices.min(axis=0)
    high = mesh.vertices.max(axis=0)
    width_mm, depth_mm = probe.size_mm
    spare_mm = max(high[0] - low[0] - 0.8 * width_mm, 0)
    passes = 2 + int(spare_mm / (0.8 * width_mm))
    progress = np.linspace(0, passes, frames)
    turning_points = np.add.outer(np.arange(passes), [0.1, 0.9]).ravel()
    side = np.interp(progress, turning_points, np.repeat(np.linspace(-1, 1, passes), 2))
    x = (low[0] + high[0] + side * spare_mm) / 2
    z = low[2] + (high[2] - low[2]) * (0.03 + 0.94 * np.abs((progress + 1) % 2 - 1))
    some = mesh.vertices[:: max(len(mesh.vertices) // 1500, 1)]
    beside_mm = np.maximum(np.abs(some[:, 0] - x[:, None]) - width_mm / 3, 0)
    top = (some[:, 1] + beside_mm + (some[:, 2] - z[:, None]) ** 2 / 90).min(axis=1)
    under_probe = np.column_stack([x, ndimage.gaussian_filter1d(top, 4), z])
    turns_deg = _sway(rng, frames, 25) * 4 + _sway(rng, frames, 3) * 0.5
    turns_deg[:, 2] += 20 * side
    shifts_mm = under_probe + _sway(rng, frames, 20) * 1.5 + _sway(rng, frames, 3) * 0.4
    poses = moves_about(np.zeros(3), turns_deg, shifts_mm)
    poses[:, :3, 3] -= 0.25 * depth_mm * poses[:, :3, 1]
    return poses


def traced(mesh: Mesh, probe: SimulatedProbe, path: Array) -> FrameSurfaces:
    """Exactly where each frame's scan lines meet bone that faces them. path: `probe_to_reference` for each frame."""
    region: Region = probe.region
    face_px, apex_px = beam_geometry(region)
    across = (np.arange(_LINES) + 0.5) / _LINES
    frames = []
    for index, probe_to_reference in enumerate(path):
        image_to_reference = probe_to_reference @ probe.image_to_probe
        along, cosine = first_hits(mesh, image_to_reference, region, _LINES)
        seen = np.isfinite(along[0]) & (cosine[0] > _LEAST_COSINE)
        points_px = np.column_stack(region.to_pixels(across[seen], along[0, seen]))
        frames.append(FrameSurface(index / RATE_HZ, image_to_reference, points_px, face_px, apex_px))
    return FrameSurfaces.of(frames)


def with_errors(frames: FrameSurfaces, rng: np.random.Generator, level: float = 1.0) -> FrameSurfaces:
    """The frames as a bone model, a tracker and a calibration would give them.

    At level 1: echoes scatter by 0.2 mm along the beam and are biased by 0.25 mm from place to place, a sixth are
    missed and one in twenty is false. Poses jitter by 0.1 mm and wander by 0.2 mm, and the calibration is 0.3 mm and
    0.3 degrees out on each axis.
    """
    frame = frames.frame_of_point()
    points_mm = frames.points_mm()
    key = rng.uniform(0, 1000)

    def by_place(size_mm: float, offset: int) -> Array:
        x, y, z = (points_mm / size_mm).T
        values = smooth_noise(x, y, z, key + offset)
        return np.asarray(values / (values.std() + 1e-9))

    deeper_mm = level * (rng.normal(0, 0.2, len(frame)) + 0.25 * by_place(15, 0) + rng.normal(0, 0.15))
    false = (by_place(8, 1) > 1.3) & (rng.random(len(frame)) < 0.5 * level)
    deeper_mm[false] = -2 - 5 * np.abs(by_place(20, 2)[false])
    beams_px = frames.points_px - line_starts_px(frames, frame, frames.points_px)
    pixel_mm = np.linalg.norm(frames.image_to_reference[0, :3, 1])
    depths_mm = np.linalg.norm(beams_px, axis=1) * pixel_mm + 1e-6
    points_px = frames.points_px + beams_px * np.maximum(deeper_mm / depths_mm, -0.9)[:, None]
    found = by_place(10, 3) + rng.normal(0, 0.5, len(frame)) > -1.1
    return replace(
        frames,
        image_to_reference=_tracked(frames, rng, level),
        counts=np.bincount(frame[found], minlength=len(frames)).astype(np.int32),
        points_px=points_px[found].astype(np.float32),
    )


def _tracked(frames: FrameSurfaces, rng: np.random.Generator, level: float) -> Array:
    """The poses with the tracker's and the calibration's errors, which act about the probe's face."""
    count = len(frames)
    pixel_mm = np.linalg.norm(frames.image_to_reference[0, :3, 1])
    to_mm = np.diag([pixel_mm, pixel_mm, 1, 1])
    turns_deg = rng.normal(0, 0.3, 3) + rng.normal(0, 0.05, (count, 3)) + 0.1 * _sway(rng, count, 40)
    shifts_mm = rng.normal(0, 0.3, 3) + rng.normal(0, 0.1, (count, 3)) + 0.2 * _sway(rng, count, 40)
    face_mm = transform_points(to_mm, np.append(frames.face_px[0], 0))
    errors = moves_about(face_mm, level * turns_deg, level * shifts_mm)
    return np.asarray(frames.image_to_reference @ np.linalg.inv(to_mm) @ errors @ to_mm)


def _sway(rng: np.random.Generator, frames: int, period: float) -> Array:
    """(frames, 3) smooth noise whose standard deviation is 1."""
    noise = ndimage.gaussian_filter1d(rng.normal(size=(frames, 3)), period, axis=0, mode="wrap")
    return np.asarray(noise * np.sqrt(2 * np.sqrt(np.pi) * period))
