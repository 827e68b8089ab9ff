"""The fetal model beyond its own simulator: real planes, a real averaged head and real MRI anatomy.

It needs SONOSTREAM_DATA. For simulated heads, run `sonostream evaluate fetal`.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import csv
import sys

import numpy as np
from scipy import ndimage

from sonostream import Pipeline, Volume, detect, measure_head, open_sweep, read_config, read_volume
from sonostream.clients.datasets import data_folder
from sonostream.engine.arrays import transform_points
from sonostream.engine.fetal.model import load_fetal_model
from sonostream.simulators.bone.clouds import random_pose
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream.formats.sweeps.pictures import read_picture

SHAPE = (190, 190, 190)


def smooth(rng, shape, sigma):
    """Blurred noise with a standard deviation of 1."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigma)
    return field / field.std()


def embedded(grey, mask, to_mm, rng):
    """A head in a random pose inside speckled tissue, and that pose. It shares no code with the simulator."""
    corners = transform_points(to_mm, np.argwhere(mask)[::50, ::-1])
    pose = random_pose(rng)
    voxel_mm = 1.35 * np.ptp(corners, axis=0).max() / SHAPE[0]
    pose[:3, 3] = voxel_mm * SHAPE[0] / 2 + rng.uniform(-4, 4, 3) - pose[:3, :3] @ corners.mean(axis=0)
    to_source = np.linalg.inv(pose @ to_mm) @ np.diag([voxel_mm] * 3 + [1])
    head, cover = (
        ndimage.affine_transform(np.float32(layer), to_source[2::-1, 2::-1], to_source[2::-1, 3], SHAPE, order=1)
        for layer in (grey * mask, mask)
    )
    tissue = rng.uniform(0.15, 0.4) * (1 + 0.3 * ndimage.zoom(smooth(rng, (38,) * 3, 1.5), 5, order=1))
    speckle = np.hypot(smooth(rng, SHAPE, 0.8), smooth(rng, SHAPE, 0.8)) ** rng.uniform(0.35, 0.7)
    voxels = ((head + tissue * (1 - cover)) * speckle * 200).clip(0, 255).astype(np.uint8)
    return Volume(voxels, np.diag([voxel_mm] * 3 + [1])), pose


def averaged_heads(folder, rng, count):
    """Cases made from the real averaged head."""
    atlas = read_volume(folder / "fetal/average_head_28w.nii.gz")
    mask = ndimage.binary_fill_holes(ndimage.binary_closing(atlas.voxels > 10, iterations=3))
    centre = transform_points(atlas.voxel_to_reference, np.array([80, 46, 45]))  # Model-labelled.
    for _ in range(count):
        volume, pose = embedded(atlas.voxels / 255, mask, atlas.voxel_to_reference, rng)
        yield volume, transform_points(pose, centre), pose[:3, 0], None


def mri_heads(folder, rng, each):
    """Cases made by painting grey levels on real MRI labels."""
    for path in sorted((folder / "fetal/spina-bifida-mri").glob("*.nii.gz")):
        labels = read_volume(path)
        cerebellum = transform_points(labels.voxel_to_reference, np.argwhere(labels.voxels == 3)[:, ::-1])
        outside_mm = ndimage.distance_transform_edt(labels.voxels == 0, 0.8)
        for _ in range(each):
            levels = np.array([0, 0.25, 0.04, rng.uniform(0.35, 0.6), 0.06, 0.33, 0.32, 0.3, 0.2])
            grey = levels[labels.voxels.astype(int)]
            grey += rng.uniform(0, 3) * ndimage.gaussian_gradient_magnitude(grey, 0.7)
            grey[(outside_mm > 0) & (outside_mm < 2.5)] = rng.uniform(0.7, 1)
            volume, pose = embedded(
                ndimage.gaussian_filter(grey, 0.5), outside_mm < 2.5, labels.voxel_to_reference, rng
            )
            yield volume, transform_points(pose, cerebellum.mean(axis=0)), pose[:3, 0], np.ptp(cerebellum[:, 0]) + 0.8


def report_cerebellum(name, cases, model):
    """Print how often the cerebellum is found in its place. A case is a volume, and its true centre, axis and width."""
    total = right = wrong = 0
    width_errors_mm = []
    for volume, centre, axis, width_mm in cases:
        total += 1
        finding = detect(volume, ["cerebellum"], model=model).result.findings["cerebellum"]
        if not finding.found:
            continue
        near = np.linalg.norm(finding.center_mm - centre) <= 6
        aligned = abs(finding.axes[0] @ axis) >= np.cos(np.radians(12))
        if near and aligned:
            right += 1
        else:
            wrong += 1
        if width_mm and finding.value_mm:
            width_errors_mm.append(abs(finding.value_mm - width_mm))
    text = f"{name}: of {total}, {right} within 6 mm and 12 degrees, {wrong} found elsewhere"
    if width_errors_mm:
        text += (
            f"; {len(width_errors_mm)} measured, "
            f"median width error {np.median(width_errors_mm):.1f} mm, worst {max(width_errors_mm):.1f}"
        )
    print(text, flush=True)


def report_planes(folder):
    """Print the error of the head's circumference on real planes."""
    with (folder / "fetal/hc18/measurements.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    for name, half in (("tuned on", rows[::2]), ("held out", rows[1::2])):
        errors = []
        for file, pixel_mm, true_mm in half:
            picture = read_picture(folder / "fetal/hc18/images" / file)
            finding = measure_head(picture, float(pixel_mm)).result.findings["head"]
            if finding.found:
                errors.append(abs(finding.value_mm - float(true_mm)))
        print(
            f"HC18, {name}: {len(errors)} of {len(half)} found, "
            f"median error {np.median(errors):.1f} mm, worst {max(errors):.1f}"
        )


def report_headless(folder, rng, model):
    """Print the false findings in volumes that hold no head."""
    pipeline = Pipeline(read_config(folder / "fibula/config.xml"))
    for frame in open_sweep(folder / "fibula/sweep.igs.mha"):
        pipeline.process(frame)
    volumes = [pipeline.volume.snapshot(channel) for channel in ("bone", "intensity")]
    volumes += [Volume(smooth(rng, (150,) * 3, sigma), np.diag([0.7, 0.7, 0.7, 1])) for sigma in (0, 1, 3, 8)]
    volumes += [read_volume(folder / "ct/pelvis_ct.nii.gz")]
    volumes += [simulate_scan(seed, with_head=False).volume for seed in range(5000, 5023)]
    best = [max(f.probability for f in detect(volume, model=model).result.findings.values()) for volume in volumes]
    print(f"No head: {sum(p > 0.5 for p in best)} findings in {len(best)} volumes; highest probability {max(best):.2f}")


def report_atria(model):
    """Print what simulated atria of 14 mm measure."""
    volumes = (simulate_scan(seed, 24 + seed % 10, atrium_mm=14).volume for seed in range(6000, 6020))
    values = [detect(volume, model=model).result.findings["lateral_ventricles"].value_mm for volume in volumes]
    values = list(filter(None, values))
    print(
        f"14 mm atria: {len(values)} of 20 measured, "
        f"mean {np.mean(values):.1f} mm, from {min(values):.1f} to {max(values):.1f}"
    )


def main():
    folder = data_folder() or sys.exit("Set SONOSTREAM_DATA to the folder of public recordings.")
    model = load_fetal_model(*sys.argv[1:])
    rng = np.random.default_rng(2028)
    report_planes(folder)
    report_cerebellum("Real averaged head", averaged_heads(folder, rng, 40), model)
    report_cerebellum("Spina bifida MRI anatomy", mri_heads(folder, rng, 6), model)
    report_headless(folder, rng, model)
    report_atria(model)


if __name__ == "__main__":
    main()
