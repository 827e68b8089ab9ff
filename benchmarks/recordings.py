"""The real fibula saved in each way that users have their sweeps, against its PLUS file. It needs SONOSTREAM_DATA."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
from pydicom import uid
from scipy.spatial import KDTree

from sonostream import PoseOptions, open_sweep, read_config, ridge_surface, with_poses
from sonostream.clients.datasets import data_folder
from sonostream.simulators.bone.phantom import rigid

from exports import cine, pose_rows, region, write_pictures, write_table, write_video
from timing import volume_of


def with_moving_marker(path, poses):
    """A table of the probe and a reference marker, both in the frame of a tracker that sees the patient move."""
    markers = [rigid((10, 0.05 * n, -20), (200 + 0.1 * n, -50, -1500)) for n in range(len(poses))]
    header, probe_rows = pose_rows(np.array(markers) @ poses, "quaternion")
    _, marker_rows = pose_rows(markers, "quaternion")
    names = [f"{tool}_{name}" for tool in ("probe", "reference") for name in header]
    return write_table(path, names, np.hstack([probe_rows, marker_rows]).tolist())


def exported(frames, home):
    """Each way's name, its sweep and its table."""
    images = [frame.pixels for frame in frames]
    poses = np.array([frame.transforms["ProbeToReference"] for frame in frames])
    folder = write_pictures(home / "png", images)
    matrices = write_table(home / "matrices.csv", *pose_rows(poses, "matrix"))
    yield "PNG, with matrices in order", folder, matrices

    names = [f"frame{n}.png" for n in range(len(frames))]
    quaternions = write_table(home / "quaternions.csv", *pose_rows(poses, "quaternion"), file=names)
    yield "PNG, with quaternions by file", folder, quaternions

    times_s = [frame.time_s for frame in frames]
    angles = write_table(home / "angles.csv", *pose_rows(poses, "euler"), time=times_s)
    yield "PNG, with Euler angles and times", folder, angles
    yield "PNG, with the probe and a moving marker", folder, with_moving_marker(home / "tools.csv", poses)

    sitk.WriteImage(sitk.GetImageFromArray(np.array(images)), home / "stack.nrrd")
    np.savetxt(home / "blocks.txt", poses.reshape(-1, 4))
    yield "NRRD stack, with matrices of four lines", home / "stack.nrrd", home / "blocks.txt"

    rows, columns = images[0].shape
    dataset = cine(images, [region((0, 0, columns - 1, rows - 1), 0.108)])
    dataset.compress(uid.RLELossless)
    dataset.save_as(home / "cine.dcm", enforce_file_format=True)
    yield "DICOM, lossless", home / "cine.dcm", matrices
    yield "JPEG, quality 75", write_pictures(home / "jpeg", images, "frame{}.jpg"), matrices
    for crf in ("23", "30"):
        yield f"MP4, H.264 at CRF {crf}", write_video(home / f"{crf}.mp4", images, crf=crf), matrices


def main(home):
    folder = data_folder() or sys.exit("Set SONOSTREAM_DATA to the folder of public recordings.")
    frames = list(open_sweep(folder / "fibula/sweep.igs.mha"))
    config = read_config(folder / "fibula/config.xml")
    reference = volume_of(frames, config)
    surface = ridge_surface(reference)
    nearest = KDTree(surface.sampled(2_000_000, np.random.default_rng(0))[0])
    print("| Saved as | Largest change in a voxel | Mean shift of the surface, mm |\n|---|---|---|")
    for name, sweep, table in exported(frames, home):
        volume = volume_of(with_poses(open_sweep(sweep), table, config, PoseOptions(euler="xyz")), config)
        same_box = volume.voxels.shape == reference.voxels.shape
        change = f"{np.abs(volume.voxels - reference.voxels).max():.2g}" if same_box else "another box"
        vertices = ridge_surface(volume).vertices
        shift_mm = np.minimum(nearest.query(vertices)[0], KDTree(surface.vertices).query(vertices)[0]).mean()
        print(f"| {name} | {change} | {shift_mm:.2f} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
