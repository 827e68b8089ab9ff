from dataclasses import dataclass

import numpy as np
import pytest

from sonostream import FrameSurfaces, Target
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.poses import mean_shift_mm
from sonostream.engine.registration.surfaces import Surface, from_mesh
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.registration.anatomy import joined, spine
from sonostream.simulators.registration.sweeps import freehand_path, traced, with_errors


@dataclass
class Spine:
    """Five vertebrae in the reference frame, and a sweep over them with small errors."""

    bones: dict[str, Mesh]
    surfaces: dict[str, Surface]
    target: Target
    frames: FrameSurfaces

    def sweep(self, *names, frames=150):
        return sweep_over(joined({name: self.bones[name] for name in names}), frames)

    def error_mm(self, result, truth=None):
        truth = np.eye(4) if truth is None else truth
        return mean_shift_mm(np.array(result.ct_to_reference), truth, self.frames.points_mm())


def sweep_over(mesh, frames, probe=None):
    rng = np.random.default_rng(0)
    probe = probe or SimulatedProbe.linear()
    return with_errors(traced(mesh, probe, freehand_path(mesh, probe, rng, frames)), rng, level=0.5)


@pytest.fixture(scope="session")
def swept():
    return sweep_over


@pytest.fixture(scope="session")
def lumbar():
    bones = spine(seed=7)
    surfaces = {name: from_mesh(bone) for name, bone in bones.items()}
    return Spine(bones, surfaces, Target(Surface.of_bones(surfaces)), sweep_over(joined(bones), 300))


@pytest.fixture(scope="session")
def one_piece(lumbar):
    """The same spine, as a CT that does not name its bones."""
    whole = Surface.of_bones(lumbar.surfaces)
    return Target(Surface(whole.points, whole.normals))
