"""Varied single frames of the phantom: any probe, any look, many bones or none."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.outline import Outline
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.mesh import Mesh
from sonostream.simulators.bone.phantom import PhantomScene
from sonostream.simulators.bone.probes import random_probe
from sonostream.simulators.bone.scanner import Look
from sonostream.simulators.bone.shapes import random_bones, vertebrae
from sonostream.simulators.bone.surfaces import random_placement

_FRAMES_PER_PROBE = 12
_FRAMES_PER_SHAPE = 48
_WITHOUT_BONE = 0.14


def simulated_frames(count: int, seed: int) -> Iterator[tuple[Array, ScanGrid, Outline]]:
    """Each frame's pixels, its grid and its true outline."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        if index % _FRAMES_PER_SHAPE == 0:
            shape_seed = int(rng.integers(1 << 20))
            spine = vertebrae(shape_seed, 3)
            others = random_bones(shape_seed)
        if index % _FRAMES_PER_PROBE == 0:
            probe = random_probe(rng)
            grid = ScanGrid(probe.region, probe.shape, (probe.pixel_mm, probe.pixel_mm))
        bone = spine if rng.random() < (0.7 if probe.region.fan else 0.2) else others
        pose = random_placement(bone, probe, rng, over_spine=bone is spine)
        if rng.random() < _WITHOUT_BONE:
            bone = Mesh(bone.vertices[:3])
        pixels, outline = PhantomScene(bone, probe, Look.random(rng), rng).image(pose, rng)
        yield pixels, grid, outline


def frames_in_air(count: int, seed: int) -> Iterator[tuple[Array, ScanGrid, None]]:
    """Frames of any probe held off the skin. No gate has masked their grids."""
    rng = np.random.default_rng(seed)
    bone = vertebrae()
    for _ in range(count):
        probe = random_probe(rng)
        look = replace(Look.random(rng), lost_contact=1.1)
        pixels, _ = PhantomScene(bone, probe, look, rng).image(np.eye(4), rng)
        yield pixels, ScanGrid(probe.region, probe.shape, (probe.pixel_mm, probe.pixel_mm)), None
