"""Registration from random poses: its error and its trust. It needs SONOSTREAM_DATA."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sonostream import Pipeline, Target, open_sweep, read_config, read_mesh, read_volume, register
from sonostream.clients.datasets import data_folder
from sonostream.engine.arrays import transform_points
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.scan import scan_points
from sonostream.engine.registration.surfaces import Surface, from_mesh, from_volume
from sonostream.simulators.bone.clouds import random_pose, rough_cloud
from sonostream.simulators.bone.ct import simulated_ct
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import STANDARD_PROBES

MIRROR = np.diag([-1.0, 1, 1, 1])
rng = np.random.default_rng(2024)


def trial(scan, surface):
    """Register to the surface in a random pose. Returns the error in millimetres and degrees, and the trust."""
    moved = random_pose(rng)
    target = Target(Surface(transform_points(moved, surface.points), surface.normals @ moved[:3, :3].T))
    result = register(scan, target)
    residual = np.array(result.ct_to_reference) @ moved
    points = scan_points(scan)
    error_mm = np.linalg.norm(transform_points(residual, points) - points, axis=1).mean()
    return error_mm, np.degrees(Rotation.from_matrix(residual[:3, :3]).magnitude()), result.trusted


def report(name, pairs, has_answer=True):
    """Print one row, for pairs of a scan and a surface. has_answer: False where no pose is right."""
    errors, angles, trusted = np.array([trial(*pair) for pair in pairs]).T
    accuracy = f"{np.median(errors):.2f} | {errors.max():.2f} | {angles.max():.1f}" if has_answer else " | | "
    print(f"| {name} | {accuracy} | {trusted.sum():.0f} of {len(trusted)} |", flush=True)


def volume_of(frames, config):
    """The bone volume of some frames."""
    pipeline = Pipeline(config)
    for frame in frames:
        pipeline.process(frame)
    return pipeline.volume.snapshot()


def swept(mesh, seed):
    """The bone volume of a simulated sweep over a mesh."""
    phantom = BonePhantom(mesh, STANDARD_PROBES["curvilinear" if seed % 2 else "linear"], seed=seed)
    return volume_of(phantom, phantom.config)


def plain_shapes():
    """Flat patches and pieces of cylinders, which no registration should trust."""
    u, v = rng.uniform(-1, 1, (2, 8000))
    for size in (6, 12, 25):
        yield Mesh(np.column_stack([u * size, v * 30, 0 * u]) + rng.normal(0, 0.2, (8000, 3)))
        yield Mesh(
            np.column_stack([size * np.sin(1.5 * u), size * np.cos(1.5 * u), v * 50]) + rng.normal(0, 0.2, (8000, 3))
        )


def hip_bone(ct):
    """A mesh of the right side of a real pelvis, by a threshold that registration does not use."""
    dense = ndimage.binary_fill_holes(ct.voxels > 230)
    voxels = np.moveaxis(np.indices(dense.shape)[::-1], 0, -1)
    positions_mm = transform_points(ct.voxel_to_reference, voxels)
    right_hip = dense & (positions_mm[..., 0] > 35) & (positions_mm[..., 2] < 260)
    return Mesh.from_level(ndimage.gaussian_filter(np.float32(right_hip), 0.5), 0.5, ct.voxel_to_reference)


def main():
    folder = data_folder() or sys.exit("Set SONOSTREAM_DATA to the folder of public recordings.")
    fibula, sacrum, tibia = (
        read_mesh(folder / name) for name in ("fibula/Fibula.stl", "ct/sacrum.stl", "ct/tibia.stl")
    )
    scan = volume_of(open_sweep(folder / "fibula/sweep.igs.mha"), read_config(folder / "fibula/config.xml"))
    pelvis_ct = read_volume(folder / "ct/pelvis_ct.nii.gz")
    sweeps = [swept(sacrum, seed) for seed in range(100, 104)]
    hip = hip_bone(pelvis_ct)
    pelvis = from_volume(pelvis_ct)
    print("| Scan, to CT | Median mm | Worst mm | Worst degrees | Trusted |\n|---|---|---|---|---|")
    report("Real fibula, to its mesh", [(scan, from_mesh(fibula))] * 20)
    report("Real fibula, to a simulated unsegmented CT", [(scan, from_volume(simulated_ct(fibula)))] * 10)
    report("Simulated sacrum sweeps, to the mesh", [(sweep, from_mesh(sacrum)) for sweep in sweeps] * 5)
    report(
        "Simulated hip sweeps, to a real unsegmented 3 mm CT", [(swept(hip, seed), pelvis) for seed in (100, 101)] * 5
    )
    rough = [(rough_cloud(mesh, rng), mesh) for mesh in (tibia, hip, sacrum) for _ in range(7)]
    report("Simulated rough clouds of tibia, hip and sacrum", [(cloud, from_mesh(mesh)) for cloud, mesh in rough])
    right = [(scan, fibula), (sweeps[0], sacrum), *rough]
    report("Those scans, to the mirrored bone", [(one, from_mesh(mesh.moved(MIRROR))) for one, mesh in right], False)
    wrong = [(one, from_mesh(other)) for one, own in right[::2] for other in (fibula, tibia, hip) if other is not own]
    report("Those scans, to another bone", wrong, False)
    plain = [(shape, from_mesh(mesh)) for shape in plain_shapes() for mesh in (fibula, tibia, sacrum, hip)]
    report("Flat patches and cylinders", plain, False)


if __name__ == "__main__":
    main()
