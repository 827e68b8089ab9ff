"""The fetal model beyond its own simulator: a real averaged head, real MRI anatomy, absent anatomy, and no head.

It needs SONOSTREAM_DATA. For simulated heads, run `sonostream evaluate fetal`.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import sys
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sonostream import Pipeline, Volume, detect, open_sweep, read_config, read_volume
from sonostream.clients.datasets import data_folder
from sonostream.engine.arrays import transform_points
from sonostream.engine.fetal.model import load_fetal_model
from sonostream.simulators.bone.clouds import random_pose
from sonostream.simulators.fetal.head import MAY_BE_ABSENT
from sonostream.simulators.fetal.scan import simulate_scan

SHAPE = (190, 190, 190)
MRI_LABELS = {"cerebellum": 3, "thalami": 6, "corpus_callosum": 8}  # Label 6 is all the deep grey matter.
MRI_REPLACEMENTS = {"cerebellum": 4, "corpus_callosum": 2}  # The fluid that takes an absent anatomy's place.
ON_THE_SKULL_MM = 1.5  # From the averaged head's outer edge.


def smooth(rng, shape, sigma):
    """Blurred noise with a standard deviation of 1."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigma)
    return field / field.std()


def fresh_seeds(rng, count):
    """Seeds for the simulator that training never uses."""
    return rng.integers(100_000, 900_000, count).tolist()


class Case(NamedTuple):
    """A volume and its truth: the cerebellum's centre, direction and width, and any other anatomies' centres.

    cavity: over 0.5 inside the skull.
    """

    volume: Volume
    centre: np.ndarray
    direction: np.ndarray
    width_mm: float
    landmarks: dict
    cavity: Volume


def embedded(grey, mask, to_mm, rng, side_on=False):
    """A head inside speckled tissue, and its pose. It shares no code with the simulator.

    side_on: whether the beam, which runs along y, comes from the head's side and is shadowed by the skull.
        Otherwise the pose is random.
    """
    corners = transform_points(to_mm, np.argwhere(mask)[::50, ::-1])
    pose = random_pose(rng)
    if side_on:
        sideways = Rotation.from_euler("zy", [rng.choice([-90, 90]), rng.uniform(0, 360)], degrees=True)
        pose[:3, :3] = (Rotation.from_rotvec(rng.normal(0, 8, 3), degrees=True) * sideways).as_matrix()
    voxel_mm = 1.35 * np.ptp(corners, axis=0).max() / SHAPE[0]
    pose[:3, 3] = voxel_mm * SHAPE[0] / 2 + rng.uniform(-4, 4, 3) - pose[:3, :3] @ corners.mean(axis=0)
    to_source = np.linalg.inv(pose @ to_mm) @ np.diag([voxel_mm] * 3 + [1])
    head, cover = (
        ndimage.affine_transform(np.float32(layer), to_source[2::-1, 2::-1], to_source[2::-1, 3], SHAPE, order=1)
        for layer in (grey * mask, mask)
    )
    tissue = rng.uniform(0.15, 0.4) * (1 + 0.3 * ndimage.zoom(smooth(rng, (38,) * 3, 1.5), 5, order=1))
    speckle = np.hypot(smooth(rng, SHAPE, 0.8), smooth(rng, SHAPE, 0.8)) ** rng.uniform(0.35, 0.7)
    echoes = head + tissue * (1 - cover)
    if side_on:
        skull = cover * (1 - ndimage.minimum_filter(cover, 9))
        crossed_mm = np.cumsum(skull, axis=1) * voxel_mm
        echoes *= np.exp(-rng.uniform(0.03, 0.1) * (crossed_mm - 2))
    voxels = (echoes * speckle * 200).clip(0, 255).astype(np.uint8)
    return Volume(voxels, np.diag([voxel_mm] * 3 + [1])), pose


def averaged_heads(folder, rng, count, side_on=False):
    """Cases made from the real averaged head. Its cerebellum's place and width are model-labelled."""
    atlas = read_volume(folder / "fetal/average_head_28w.nii.gz")
    mask = ndimage.binary_fill_holes(ndimage.binary_closing(atlas.voxels > 10, iterations=3))
    centre = transform_points(atlas.voxel_to_reference, np.array([80, 46, 45]))
    cavity = np.float32(ndimage.distance_transform_edt(mask, atlas.spacing_mm[::-1]) > ON_THE_SKULL_MM)
    for _ in range(count):
        volume, pose = embedded(atlas.voxels / 255, mask, atlas.voxel_to_reference, rng, side_on)
        posed_cavity = Volume(cavity, pose @ atlas.voxel_to_reference)
        yield Case(volume, transform_points(pose, centre), pose[:3, 0], 33.0, landmarks={}, cavity=posed_cavity)


def mri_heads(folder, rng, each, absent=None):
    """Cases made by painting grey levels on real MRI labels. absent: an anatomy to paint as fluid."""
    for path in sorted((folder / "fetal/spina-bifida-mri").glob("*.nii.gz")):
        labels = read_volume(path)
        points = {
            key: transform_points(labels.voxel_to_reference, np.argwhere(labels.voxels == label)[:, ::-1])
            for key, label in MRI_LABELS.items()
        }
        width_mm = np.ptp(points["cerebellum"][:, 0]) + 0.8
        outside_mm = ndimage.distance_transform_edt(labels.voxels == 0, 0.8)
        cavity = np.float32(labels.voxels > 0)
        for _ in range(each):
            levels = np.array([0, 0.25, 0.04, rng.uniform(0.35, 0.6), 0.06, 0.33, 0.32, 0.3, 0.2])
            if absent:
                levels[MRI_LABELS[absent]] = levels[MRI_REPLACEMENTS[absent]]
            grey = levels[labels.voxels.astype(int)]
            grey += rng.uniform(0, 3) * ndimage.gaussian_gradient_magnitude(grey, 0.7)
            grey[(outside_mm > 0) & (outside_mm < 2.5)] = rng.uniform(0.7, 1)
            grey = ndimage.gaussian_filter(grey, 0.5)
            volume, pose = embedded(grey, outside_mm < 2.5, labels.voxel_to_reference, rng)
            centres = {key: transform_points(pose, own.mean(axis=0)) for key, own in points.items() if len(own)}
            posed_cavity = Volume(cavity, pose @ labels.voxel_to_reference)
            yield Case(volume, centres.pop("cerebellum"), pose[:3, 0], width_mm, centres, posed_cavity)


def headless_volumes(folder, rng):
    """Bone sweeps, noise, a CT and simulated surroundings."""
    pipeline = Pipeline(read_config(folder / "fibula/config.xml"))
    for frame in open_sweep(folder / "fibula/sweep.igs.mha"):
        pipeline.process(frame)
    for channel in ("bone", "intensity"):
        yield pipeline.volume.snapshot(channel)
    for sigma in (0, 1, 3, 8):
        yield Volume(smooth(rng, (150,) * 3, sigma), np.diag([0.7, 0.7, 0.7, 1]))
    yield read_volume(folder / "ct/pelvis_ct.nii.gz")
    for seed in fresh_seeds(rng, 23):
        yield simulate_scan(seed, with_head=False).volume


def report_cases(name, cases, model):
    """Print how often the head and cerebellum are found, the width's error, and where the other places lie."""
    counts = Counter()
    outside = Counter()
    width_errors_mm = []
    distances_mm = defaultdict(list)
    for case in cases:
        findings = detect(case.volume, "all", model=model).result.findings
        counts["volumes"] += 1
        counts["heads"] += findings["head"].found
        for key, finding in findings.items():
            places = [side.center_mm for side in finding.sides or [finding] if side.found]
            counts["places"] += len(places)
            outside.update(key for place in places if case.cavity.sample(np.array([place]))[0] < 0.5)
            if finding.found and key in case.landmarks:
                distances_mm[key].append(np.linalg.norm(finding.center_mm - case.landmarks[key]))
        finding = findings["cerebellum"]
        if finding.found:
            near = np.linalg.norm(finding.center_mm - case.centre) <= 6
            aligned = abs(finding.axes[0] @ case.direction) >= np.cos(np.radians(12))
            counts["located" if near and aligned else "elsewhere"] += 1
            counts["seen"] += finding.presence == "seen"
            distances_mm["cerebellum"].append(np.linalg.norm(finding.center_mm - case.centre))
        if finding.value_mm:
            width_errors_mm.append(abs(finding.value_mm - case.width_mm))
    print(f"{name}: {counts['heads']} heads found of {counts['volumes']}")
    print(f"  cerebellum: {counts['located']} within 6 mm and 12 degrees, {counts['elsewhere']} found elsewhere")
    wrong = sum(error > 3 for error in width_errors_mm)
    print(f"  {counts['seen']} seen, {len(width_errors_mm)} measured, {wrong} over 3 mm wrong")
    if width_errors_mm:
        print(f"  width's error: median {np.median(width_errors_mm):.1f} mm, worst {max(width_errors_mm):.1f}")
    print(f"  {outside.total()} of {counts['places']} places on or outside the skull {dict(outside)}")
    for key, values in distances_mm.items():
        print(
            f"  {key}: {len(values)} found, median {np.median(values):.1f} mm from its label, worst {max(values):.1f}"
        )


def report_absent(name, key, volumes, model):
    """Print what is said of an anatomy in heads that lack it."""
    findings = [detect(volume, key, model=model).result.findings[key] for volume in volumes]
    said = Counter(finding.presence or "not found" for finding in findings)
    measured = sum(finding.value_mm is not None for finding in findings)
    print(f"{name} without the {key}: {dict(said)}, {measured} measured")


def report_headless(volumes, model):
    """Print the false findings in volumes that hold no head. No anatomy is likelier than the head."""
    best = [detect(volume, "head", model=model).result.findings["head"].probability for volume in volumes]
    print(f"No head: {sum(p > 0.5 for p in best)} findings in {len(best)} volumes; highest probability {max(best):.2f}")


def report_atria(rng, model):
    """Print what simulated atria of 14 mm measure."""
    values = []
    for seed in fresh_seeds(rng, 20):
        volume = simulate_scan(seed, 24 + seed % 10, atrium_mm=14).volume
        if value_mm := detect(volume, "atrium", model=model).result.findings["lateral_ventricles"].value_mm:
            values.append(value_mm)
    print(
        f"14 mm atria: {len(values)} of 20 measured, "
        f"mean {np.mean(values):.1f} mm, from {min(values):.1f} to {max(values):.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="by default, the shipped one")
    parser.add_argument("--seed", type=int, default=2032, help="draws every pose and simulated head")
    arguments = parser.parse_args()
    folder = data_folder() or sys.exit("Set SONOSTREAM_DATA to the folder of public recordings.")
    model = load_fetal_model(arguments.model)
    rng = np.random.default_rng(arguments.seed)
    report_cases("Real averaged head", averaged_heads(folder, rng, 20), model)
    report_cases("Real averaged head, side on with shadows", averaged_heads(folder, rng, 30, side_on=True), model)
    report_cases("Spina bifida MRI anatomy", mri_heads(folder, rng, 6), model)
    report_headless(headless_volumes(folder, rng), model)
    for key in MRI_REPLACEMENTS:
        report_absent("MRI anatomy", key, (case.volume for case in mri_heads(folder, rng, 2, absent=key)), model)
    for key in MAY_BE_ABSENT:
        scans = (simulate_scan(seed, shape=None, absent=[key]) for seed in fresh_seeds(rng, 20))
        report_absent("Simulated heads", key, (scan.volume for scan in scans), model)
    report_atria(rng, model)


if __name__ == "__main__":
    main()
