"""Fetal detection, registration and surfaces: through the Python API, the command line and a server."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import ndimage

from sonostream import (
    Control,
    Target,
    Volume,
    detect,
    open_sweep,
    read_config,
    read_mesh,
    read_volume,
    register,
    ridge_surface,
    write_mesh,
    write_volume,
)
from sonostream.clients.datasets import data_folder
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.clouds import random_pose, rough_cloud
from sonostream.simulators.bone.ct import simulated_ct
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import STANDARD_PROBES
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream.formats.volumes.ct import read_ct

from timing import each_ms, heading, row, serving, simulated, timed, volume_of

ANATOMIES = ("cerebellum", "cisterna magna", "lateral ventricles")


def seconds(work, items):
    """The median seconds that the work takes on an item, after one run to warm up."""
    work(items[0])
    return np.median(each_ms(work, items)) / 1000


def resized(volume, side):
    """The same scan as a cube of this many voxels a side."""
    zoom = side / np.array(volume.voxels.shape)
    return Volume(ndimage.zoom(volume.voxels, zoom, order=0), volume.voxel_to_reference @ np.diag([*1 / zoom[::-1], 1]))


def report_fetal(home):
    """Time the detection of three anatomies, in volumes of three sizes."""
    heads = [simulate_scan(seed).volume for seed in range(7000, 7008)]
    heading("Three fetal anatomies", "API, s", "Server, upload included, s", "Command, s", "Command's peak MB")
    with serving() as (_, address), Control(address, timeout_s=60) as control:
        for name, volumes in (
            ("250 x 200 x 150", heads),
            ("128 x 128 x 128", [resized(head, 128) for head in heads]),
            ("400 x 400 x 400", [resized(head, 400) for head in heads[:4]]),
        ):
            write_volume(home / "head.nrrd", volumes[0])
            here = seconds(lambda volume: detect(volume, ANATOMIES), volumes)
            served = seconds(lambda volume: control.detect(ANATOMIES, None, control.send_volume(volume)), volumes)
            row(name, here, served, *timed(home, "detect", "head.nrrd", *ANATOMIES))


def report_registration(home):
    """Time registration, from scans to meshes and to unsegmented CTs."""
    phantom, frames = simulated()
    rng = np.random.default_rng(77)
    scan = volume_of(frames, phantom.config)
    cases = [
        ("Simulated vertebrae, to their mesh", scan, phantom.mesh),
        ("The same, to an unsegmented CT", scan, simulated_ct(phantom.mesh)),
    ]
    if folder := data_folder():
        from registration_accuracy import real_shapes

        hip = BonePhantom(real_shapes()["hip bone"], STANDARD_PROBES["linear"], seed=78)
        real = volume_of(open_sweep(folder / "fibula/sweep.igs.mha"), read_config(folder / "fibula/config.xml"))
        sacrum = read_mesh(folder / "ct/sacrum.stl")
        pelvis = read_volume(folder / "ct/pelvis_ct.nii.gz")
        cases += [
            ("Real fibula, to its mesh", real, read_mesh(folder / "fibula/Fibula.stl")),
            ("A simulated rough cloud, to a real sacrum", rough_cloud(sacrum, rng), sacrum),
            ("A simulated hip sweep, to a real unsegmented pelvis", volume_of(hip, hip.config), pelvis),
        ]
    heading("Registration from any pose", "API, s", "Loading the CT, s", "Command, s", "Command's peak MB")
    for name, *shapes in cases:
        files = [home / f"{n}.{'nrrd' if isinstance(shape, Volume) else 'ply'}" for n, shape in enumerate(shapes)]
        for file, shape in zip(files, shapes, strict=True):
            (write_volume if isinstance(shape, Volume) else write_mesh)(file, shape)
        start = time.perf_counter()
        targets = [Target(read_ct(files[1]))]
        loading_s = time.perf_counter() - start
        if not isinstance(shapes[1], Volume):
            targets = [Target(from_mesh(shapes[1].moved(random_pose(rng)))) for _ in range(5)]
        here = seconds(lambda target, own=shapes[0]: register(own, target), targets)
        row(name, here, loading_s, *timed(home, "register", *files))
    print(f"\nThe simulated volume's surface takes {seconds(ridge_surface, [scan] * 3):.2f} s, of that.")


def main():
    with TemporaryDirectory() as folder:
        report_fetal(Path(folder))
        report_registration(Path(folder))
