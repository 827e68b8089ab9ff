"""Varied single frames for training: any probe, any look, many bones or none."""

from collections.abc import Iterator

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.bone.outline import Outline
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.mesh import Mesh
from sonostream.simulators.bone.phantom import Scene, rigid
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.bone.scanner import Look
from sonostream.simulators.bone.shapes import random_bones, vertebrae

_FRAMES_PER_SETUP = 12
_SETUPS_PER_SHAPE = 4


def random_probe(rng: np.random.Generator) -> SimulatedProbe:
    uniform, kind = rng.uniform, rng.random()
    if kind < 0.5:
        width_mm, depth_mm = uniform(28, 60), uniform(25, 70)
        return SimulatedProbe.linear(
            width_mm, depth_mm, (int(depth_mm / 0.13), int(width_mm / 0.13)), uniform(0.8, 1.6)
        )
    radius_mm, half_angle_deg = (uniform(35, 65), uniform(24, 38)) if kind < 0.92 else (uniform(1, 15), uniform(35, 60))
    return SimulatedProbe.curvilinear(radius_mm, uniform(60, 130), half_angle_deg, (400, 560), uniform(1.6, 3.2))


def simulated_frames(count: int, seed: int) -> Iterator[tuple[Array, ScanGrid, Outline]]:
    rng = np.random.default_rng(seed)
    for index in range(count):
        if index % (_FRAMES_PER_SETUP * _SETUPS_PER_SHAPE) == 0:
            shape_seed = int(rng.integers(1 << 20))
            spine, others = vertebrae(shape_seed, 3), random_bones(shape_seed)
        if index % _FRAMES_PER_SETUP == 0:
            probe = random_probe(rng)
            grid = ScanGrid(probe.region, probe.shape, (probe.pixel_mm, probe.pixel_mm))
        bone = spine if rng.random() < (0.7 if probe.region.fan else 0.2) else others
        pose = _random_pose(bone, probe, rng, over_spine=bone is spine)
        if rng.random() < 0.14:
            bone = Mesh(bone.vertices[:3])
        pixels, outline = Scene(bone, probe, Look.random(rng), rng).image(pose, rng)
        yield pixels, grid, outline


def _random_pose(bone: Mesh, probe: SimulatedProbe, rng: np.random.Generator, over_spine: bool) -> Matrix:
    width_mm, depth_mm = probe.size_mm
    lengthwise = rng.random() < 0.35
    turn = rigid((0, 90 * lengthwise + rng.normal(0, 8), 0), (0, 0, 0))
    across_mm = rng.uniform(-30, 30) if over_spine and lengthwise else rng.normal(0, 3 if lengthwise else width_mm / 7)
    pose = rigid((rng.normal(0, 6), 0, rng.normal(0, 9)), (across_mm, 0, rng.uniform(-16, 16))) @ turn
    under = transform_points(np.linalg.inv(pose), bone.vertices[::7])
    top_mm = np.min(
        under[:, 1] + np.maximum(np.abs(under[:, 2]) - 3, 0) + np.maximum(np.abs(under[:, 0]) - width_mm / 2, 0)
    )
    return pose @ rigid((0, 0, 0), (0, top_mm - rng.uniform(0.08, 0.45 if over_spine else 0.75) * depth_mm, 0))
