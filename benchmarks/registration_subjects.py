"""The bones and sweeps that registration is measured on. FIRST_SEED chooses the simulated ones."""

import os
import sys
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from sonostream import Target, read_mesh, read_volume
from sonostream.clients.datasets import data_folder
from sonostream.clients.jobs.job import no_bar
from sonostream.clients.jobs.sweep_surfaces import read_surfaces
from sonostream.clients.sources import Reading
from sonostream.engine.arrays import transform_points
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.poses import mean_shift_mm, moves_about, principal_axes, translation
from sonostream.engine.registration.surfaces import Surface, from_mesh, mask_mesh
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.registration.anatomy import hips, joined, spine
from sonostream.simulators.registration.sweeps import freehand_path, traced

DATA = data_folder() or sys.exit("Set SONOSTREAM_DATA to the folder of public recordings.")
PROBES = (SimulatedProbe.linear(), SimulatedProbe.curvilinear())
FIRST_SEED = int(os.environ.get("FIRST_SEED", 900))
rng = np.random.default_rng(FIRST_SEED)


@dataclass
class Subject:
    """Bones, a sweep over them without errors, and their prepared CT."""

    kind: str
    bones: dict[str, Mesh]
    frames: FrameSurfaces
    surfaces: dict[str, Surface]
    target: Target

    @property
    def seen(self):
        return self.frames.points_mm()[::10]


def subject(kind, bones, probe, frames=400):
    mesh = joined(bones)
    surfaces = {name: from_mesh(bone) for name, bone in bones.items()}
    sweep = traced(mesh, probe, freehand_path(mesh, probe, rng, frames))
    return Subject(kind, bones, sweep, surfaces, Target(Surface.of_bones(surfaces)))


def laid_flat(mesh, roll_deg):
    """The mesh with its length along z, turned about it."""
    thin, _, long = principal_axes(mesh.vertices)
    matrix = np.eye(4)
    matrix[:3, :3] = np.cross(thin, long), thin, long
    roll = moves_about(np.zeros(3), np.array([[0, 0, roll_deg]]), np.zeros(3))[0]
    return mesh.moved(roll @ matrix @ translation(-mesh.vertices.mean(axis=0)))


@cache
def real_shapes():
    """Meshes from real people. The hip bone is the right side of a pelvic CT, by a threshold."""
    ct = read_volume(DATA / "ct/pelvis_ct.nii.gz")
    positions_mm = transform_points(ct.voxel_to_reference, np.moveaxis(np.indices(ct.voxels.shape)[::-1], 0, -1))
    right_hip = ndimage.binary_fill_holes(ct.voxels > 230) & (positions_mm[..., 0] > 35) & (positions_mm[..., 2] < 260)
    hip = Mesh.from_level(ndimage.gaussian_filter(np.float32(right_hip), 0.5), 0.5, ct.voxel_to_reference)
    return {"tibia": read_mesh(DATA / "ct/tibia.stl"), "sacrum": read_mesh(DATA / "ct/sacrum.stl"), "hip bone": hip}


@cache
def real_vertebrae():
    labels = read_volume(DATA / "ct/abdomen_labels.nii.gz")
    return {str(label): mask_mesh(labels, labels.voxels == label) for label in (30, 31, 32, 33)}


@cache
def spines():
    return [subject("simulated spine", spine(FIRST_SEED + n), PROBES[n % 2]) for n in range(6)]


@cache
def simulated_hips():
    return [subject("simulated hips", hips(FIRST_SEED + n), PROBES[1], frames=700) for n in range(2)]


@cache
def real_subjects():
    subjects = [subject("real vertebrae", real_vertebrae(), probe) for probe in PROBES]
    for name, mesh in real_shapes().items():
        subjects += [subject(f"real {name}", {name: laid_flat(mesh, 120 * n)}, PROBES[n % 2]) for n in range(3)]
    return subjects


@cache
def fibula():
    reading = Reading(config=DATA / "fibula/config.xml")
    frames = read_surfaces(DATA / "fibula/sweep.igs.mha", reading, None, no_bar).frames
    return Subject("real fibula", {}, frames, {}, Target(from_mesh(read_mesh(DATA / "fibula/Fibula.stl"))))


def error_mm(result, truth, points):
    """The mean distance between where a result and the true `ct_to_reference` put these points of the CT."""
    return mean_shift_mm(np.array(result.ct_to_reference), truth, points)


def heading(*titles):
    """Print the head of a Markdown table."""
    print("|", " | ".join(titles), "|")
    print("|", " | ".join("---" for _ in titles), "|")
