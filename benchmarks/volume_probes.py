"""Bone from 3-D probes, evidence across frames, and filled holes, on real sweeps. It needs SONOSTREAM_DATA."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import time

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from sonostream import Config, Pipeline, Scan, Volume, open_sweep, read_config, read_mesh, read_volume, ridge_surface
from sonostream.clients.datasets import data_folder
from sonostream.engine.arrays import transform_points
from sonostream.engine.volume.holes import filled_boxes
from sonostream.simulators.volume_probe import VolumePhantom

from timing import heading, row

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def stacked(placed, voxel_mm):
    """A Cartesian scan along the middle frame's axes. Each voxel takes its nearest frame, if that is within 1.5 mm."""
    rows, columns = placed[0][0].shape
    middle = placed[len(placed) // 2][1]
    axes = middle.copy()
    axes[:3, :3] *= voxel_mm / np.linalg.norm(middle[:3, :3], axis=0)
    corners_px = np.array([[0, 0, 0], [columns, 0, 0], [0, rows, 0], [columns, rows, 0]])
    corners = np.concatenate([transform_points(np.linalg.inv(axes) @ pose, corners_px) for _, pose in placed])
    axes[:, 3] = axes @ [*corners.min(axis=0), 1]
    shape = np.ceil(np.ptp(corners, axis=0)).astype(int)[::-1]
    indices = np.indices(shape, np.float32).reshape(3, -1)[::-1].T
    voxels = np.zeros(len(indices), np.uint8)
    nearest_mm = np.full(len(indices), 1.5)
    for grey, pose in placed:
        x, y, off_mm = transform_points(np.linalg.inv(pose) @ axes, indices).T
        better = (np.abs(off_mm) < nearest_mm) & (x >= 0) & (x <= columns - 1) & (y >= 0) & (y <= rows - 1)
        smooth = ndimage.uniform_filter(grey, max(round(voxel_mm / np.linalg.norm(pose[:3, 0])), 1))
        voxels[better] = ndimage.map_coordinates(smooth, [y[better], x[better]], order=1)
        nearest_mm[better] = np.abs(off_mm[better])
    return Scan(Volume(voxels.reshape(shape), np.eye(4)), {"ImageToReference": axes})


def report_surface(name, events, config, truth):
    """Also how much of the maps' own bone is false, before the volume has weighed one view against another."""
    pipeline = Pipeline(config)
    seen = []
    times_ms = []
    for event in events:
        start = time.process_time()
        result = pipeline.handle(event)
        times_ms.append(1000 * (time.process_time() - start))
        for plane in result.planes or [result]:
            if plane.fate == "compounded":
                seen.append(
                    transform_points(plane.image_to_reference, np.pad(plane.map.surface_px(), ((0, 0), (0, 1))))
                )
    surface = ridge_surface(pipeline.volume.channel())
    off_mm, _ = truth.query(surface.vertices)
    maps_off_mm, _ = truth.query(np.concatenate(seen))
    false_shares = [f"{np.mean(distances > 2):.1%}" for distances in (maps_off_mm, off_mm)]
    counts = f"{pipeline.compounded} of {len(events)}"
    row(name, counts, off_mm.mean(), *false_shares, round(surface.area_mm2), np.median(times_ms))


def tree_of(mesh):
    return KDTree(mesh.sampled(1_000_000, np.random.default_rng(0))[0])


def surfaces(folder):
    heading("Input", "Compounded", "Mean mm", "Maps over 2 mm", "Surface over 2 mm", "Surface mm2", "Median CPU ms")
    config = read_config(folder / "fibula/config.xml")
    frames = list(open_sweep(folder / "fibula/sweep.igs.mha"))
    truth = tree_of(read_mesh(folder / "fibula/Fibula.stl"))
    report_surface("Real fibula frames", frames, config, truth)
    locating = Pipeline(config, "paper")
    placed = [(result.grey, result.image_to_reference) for result in map(locating.process, frames)]
    for voxel_mm in (0.4, 0.6):
        scans = [stacked(placed[first : first + 25], voxel_mm) for first in range(0, len(placed), 25)]
        report_surface(f"Stacked into volumes of {voxel_mm} mm", scans, Config(), truth)
    phantom = VolumePhantom(seed=11)
    report_surface("A simulated matrix probe", list(phantom), phantom.config, tree_of(phantom.mesh))


def holes(folder):
    heading("The spine phantom's intensity", "Share of PLUS's voxels that have a value", "Correlation over PLUS's")
    reference = read_volume(folder / "plus/SpinePhantomFreehand_reference.mha")
    pipeline = Pipeline(read_config(folder / "plus/SpinePhantomFreehand_config.xml"))
    for frame in open_sweep(folder / "plus/SpinePhantomFreehand.igs.mha"):
        pipeline.process(frame)
    filled_by_plus = reference.voxels > 0
    indices = np.argwhere(filled_by_plus)[:, ::-1]
    points = transform_points(LPS_TO_RAS @ reference.voxel_to_reference, indices)  # PLUS does not convert to LPS.
    for name, volume in (
        ("As compounded", pipeline.volume.snapshot("intensity")),
        ("With its holes filled", next(filled_boxes(pipeline.volume.channel))),
    ):
        values = volume.sample(points)
        row(name, f"{np.mean(values > 0):.1%}", np.corrcoef(values, reference.voxels[filled_by_plus])[0, 1])


if __name__ == "__main__":
    surfaces(data_folder())
    holes(data_folder())
