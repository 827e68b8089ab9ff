"""The three calibrations on real recordings, beside the published answers. It needs SONOSTREAM_DATA."""

import io
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw

from sonostream import SonostreamError, open_sweep, read_config
from sonostream.clients.calibration import pivot_from, tool_poses
from sonostream.clients.datasets import data_folder
from sonostream.engine.arrays import transform_points
from sonostream.engine.calibration.collectors import WireCollector
from sonostream.engine.calibration.landmarks import calibrate_phantom
from sonostream.engine.config import Config
from sonostream.stream.formats.configurations.plus_phantom import read_phantom
from sonostream.stream.formats.poses.options import PoseOptions

from timing import heading, row

PUBLISHED_TIP_MM = (-17.780, 1.111, -156.865)


def pivots(folder):
    heading("Pivot", "From the published tip, mm", "Held-out error, mm")
    for name in ("pivot.txt", "pivot-outliers.txt"):
        result, _ = pivot_from(folder / name, "Stylus", Config(), PoseOptions())
        row(name, np.linalg.norm(result.matrix[:3, 3] - PUBLISHED_TIP_MM), result.error_mm)


def landmarks(folder):
    config = read_config(folder / "landmarks-plus-result.xml")
    points = read_phantom(folder / "landmarks-plus-result.xml").landmarks
    poses, times_s = tool_poses(folder / "landmarks.igs.mha", "Stylus", config, PoseOptions())
    tip_mm = np.array(config.transforms["StylusTipToStylus"])[:3, 3]
    result = calibrate_phantom(poses, times_s, tip_mm, points).calibration
    apart = transform_points(result.matrix - config.transforms["PhantomToReference"], points)
    heading("Phantom", "From PLUS's at the worst landmark, mm", "Held-out error, mm")
    row("landmarks", np.linalg.norm(apart, axis=1).max(), result.error_mm)


def missed_by(matrix, report, poses, patterns):
    """The mean distance from the slanted wires to the spots that PLUS found in the validation sweep."""
    misses_mm = []
    for frame in report.find(".//ValidationData"):
        found = [point.get("Position").split() for point in frame.findall("SegmentedPoints/Point")]
        if not found:
            continue
        for pattern, (first, middle, last) in zip(patterns, np.array(found, float).reshape(-1, 3, 3), strict=True):
            share = np.linalg.norm(middle - first) / np.linalg.norm(last - first)
            true = transform_points(poses[int(frame.get("Index"))], pattern.crossing(share[None]))
            misses_mm.append(np.linalg.norm(transform_points(matrix, middle[None]) - true))
    return np.mean(misses_mm)


def as_jpeg(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=50)
    return np.array(Image.open(content))


def with_text(pixels):
    picture = Image.fromarray(pixels)
    ImageDraw.Draw(picture).text((10, 10), "L14-5  10 MHz\nGain 50%\nDepth 45", fill=255, font_size=16)
    return np.array(picture)


def collected(frames, phantom, config):
    collector = WireCollector("Probe", phantom.patterns, config)
    for frame in frames:
        collector.add(frame)
    return collector


def probes(folder):
    config = read_config(folder / "nwire.xml")
    phantom = read_phantom(folder / "nwire.xml")
    report = ElementTree.parse(folder / "nwire-plus-result.xml")
    validation = collected(open_sweep(folder / "nwire-validation.igs.mha"), phantom, config)
    by_plus = np.array(report.find(".//Transform").get("Matrix").split(), float).reshape(4, 4)
    lag_s = collected(open_sweep(folder / "nwire.igs.mha"), phantom, config).result().lag_s

    def misses_mm(matrix):
        tracks = (validation.track.poses, validation.track.delayed(lag_s))
        return [f"{missed_by(matrix, report, poses, phantom.patterns):.3f}" for poses in tracks]

    as_recorded = "Misses PLUS's validation spots by, mm"
    heading("Probe", "Frames used", as_recorded, f"With a lag of {lag_s} s", "Its own validation error, mm")
    row("PLUS", "", *misses_mm(by_plus), "")
    rng = np.random.default_rng(0)
    changes = {
        "As recorded": lambda pixels: pixels,
        "A quarter of the gain": lambda pixels: pixels // 4,
        "Four times the gain": lambda pixels: np.minimum(pixels, 63) * 4,
        "Noise": lambda pixels: np.clip(pixels + rng.rayleigh(20, pixels.shape), 0, 255).astype(np.uint8),
        "JPEG": as_jpeg,
        "Text": with_text,
        "Text, and a quarter of the gain": lambda pixels: with_text(pixels // 4),
    }
    for name, change in changes.items():
        frames = (replace(frame, pixels=change(frame.pixels)) for frame in open_sweep(folder / "nwire.igs.mha"))
        try:
            result = collected(frames, phantom, config).result(validation)
        except SonostreamError as error:
            row(name, str(error), "", "", "")
        else:
            row(name, result.used, *misses_mm(result.matrix), f"{result.error_mm:.3f}")


if __name__ == "__main__":
    for part in (pivots, landmarks, probes):
        part(data_folder() / "calibration")
