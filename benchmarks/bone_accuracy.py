"""The accuracy of bone maps, surfaces and grey volumes. The real rows need SONOSTREAM_DATA.

Further models, such as `paper` or a file, can be named as arguments.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from sonostream import Config, Frame, Pipeline, Volume, open_sweep, read_config, read_mesh, read_volume, ridge_surface
from sonostream.clients import bone_data, datasets
from sonostream.engine.arrays import transform_points
from sonostream.engine.bone.models import load_model
from sonostream.engine.bone.outline import Outline
from sonostream.engine.bone.scoring import MapScore, score_maps
from sonostream.engine.bone.training.examples import BoneExample
from sonostream.engine.bone.training.recipe import purpose
from sonostream.engine.picture.locator import Locator
from sonostream.simulators.bone.examples import frames_in_air, simulated_frames
from sonostream.simulators.bone.probes import LINES, SimulatedProbe
from sonostream.stream.formats.volumes.images import LPS_TO_RAS

MODELS = {name: load_model(name) for name in ("default", "classic", *sys.argv[1:])}


def report_maps(name, frames, keys=("f1", "precision", "recall")):
    cells = []
    for model in MODELS.values():
        scores = score_maps(model, frames)
        cells.append(", ".join(f"{key} {scores[key]}" for key in keys))
    print(f"| {name}, {len(frames)} frames | {' | '.join(cells)} |", flush=True)


def report_false_bone(name, frames):
    report_maps(name, frames, ["frames_with_bone"])


def held_out_frames(folder, name):
    frames = bone_data.public_frames(folder, name, "test")
    return [(f.grey, f.grid, f.label.outline()) for f in frames if f.label]


def report_constant_guess(folder, name, frames):
    """One level line across the middle third of each frame, at the training labels' median depth."""
    trained = (f.label.outline() for f in bone_data.public_frames(folder, name, "train") if f.label)
    row = int(np.median(np.concatenate([outline.y[outline.facing] for outline in trained])))
    score = MapScore()
    for grey, grid, outline in frames:
        guess = np.zeros(grey.shape)
        guess[row, grey.shape[1] // 3 : 2 * grey.shape[1] // 3] = 1
        score.add(guess, outline, grid.pixel_mm)
    print(f"| The same, by a constant guess | f1 {score.summary()['f1']} |")


def as_fan(grey, outline):
    """A linear frame's columns, spread over a curvilinear probe's lines. The fan must be found again."""
    probe = SimulatedProbe.curvilinear(45, 65, 28)
    lines = ndimage.zoom(grey / 255, np.divide((len(probe.depths_mm), LINES), grey.shape), order=1)
    pixels = probe.scan_convert(lines)
    x, y = probe.region.to_pixels(outline.x / (grey.shape[1] - 1), outline.y / (grey.shape[0] - 1))
    grid = Locator(Config(pixel_mm=(probe.pixel_mm,) * 2)).locate(Frame(pixels)).grid
    return pixels, grid, Outline(x, y, outline.facing)


def report_calibration(frames):
    predicted = []
    actual = []
    for grey, grid, outline in frames:
        example = BoneExample.from_frame(grey, grid, outline)
        predicted.append(MODELS["default"].map(grey, grid).probability.ravel())
        actual.append(np.abs(example.beneath_mm()).ravel() <= 0.75)
    predicted = np.concatenate(predicted)
    actual = np.concatenate(actual)
    bins = np.digitize(predicted, [0.1, 0.3, 0.5, 0.7, 0.9])
    pairs = [f"{predicted[bins == n].mean():.3f} -> {actual[bins == n].mean():.3f}" for n in np.unique(bins)]
    print("\nCalibration, stated -> observed:", "; ".join(pairs))


def volume_of(frames, config, channel="bone"):
    pipeline = Pipeline(config, MODELS["default"])
    for frame in frames:
        pipeline.process(frame)
    return pipeline.volume.snapshot(channel)


def report_surface(name, frames, wanted, config, ct, truth):
    rng = np.random.default_rng(0)
    points = ridge_surface(volume_of([frames[n] for n in wanted], config)).sampled(200_000, rng)[0]
    errors = ct.query(points[::5])[0]
    seen = [
        transform_points(truth["image_to_ct"][n], np.column_stack([x, truth["row"][n, x], 0 * x]))
        for n in wanted
        for x in [np.flatnonzero(truth["facing"][n])[::4]]
    ]
    coverage = np.mean(KDTree(points).query(np.concatenate(seen))[0] <= 1)
    print(f"{name}: mean error {errors.mean():.2f} mm, stray {np.mean(errors > 2):.1%}, coverage {coverage:.1%}")


def report_fibula(folder):
    frames = list(open_sweep(folder / "fibula/sweep.igs.mha"))
    config = read_config(folder / "fibula/config.xml")
    ct = KDTree(read_mesh(folder / "fibula/Fibula.stl").sampled(1_000_000, np.random.default_rng(0))[0])
    truth = dict(np.load(folder / "fibula/sweep.truth.npz"))
    held_out = [n for n in range(len(frames)) if purpose(n, len(frames)) == "test"]
    report_surface("Surface, held-out stretches", frames, held_out, config, ct, truth)
    report_surface("Surface, whole sweep, partly trained on", frames, range(len(frames)), config, ct, truth)
    forward = KDTree(ridge_surface(volume_of(frames, config)).vertices)
    doubled = [replace(frame) for frame in frames for _ in range(2)]
    for name, changed in (("reversed", frames[::-1]), ("duplicated", doubled)):
        shifts = forward.query(ridge_surface(volume_of(changed, config)).vertices)[0]
        print(f"Frames {name}: the surface moves by {shifts.mean():.4f} mm on average, {shifts.max():.3f} at most")


def report_grey(folder, variant):
    stem = folder / "plus/SpinePhantomFreehand"
    frames = list(open_sweep(f"{stem}.igs.mha"))
    config = read_config(f"{stem}{variant}_config.xml")
    reference = read_volume(f"{stem}{variant}_reference.mha")
    indices = np.moveaxis(np.indices(reference.voxels.shape)[::-1], 0, -1)
    points = transform_points(LPS_TO_RAS @ reference.voxel_to_reference, indices)  # PLUS does not convert to LPS.
    ours = volume_of(frames, config, "intensity")
    coverage = volume_of(frames, config, "coverage")
    reached = Volume(np.float32(coverage.voxels > 0), coverage.voxel_to_reference).sample(points) > 0.99
    blurred = [ndimage.gaussian_filter(np.float32(v), 1)[reached] for v in (ours.sample(points), reference.voxels)]
    print(f"Grey volume against PLUS{variant}: correlation {np.corrcoef(*blurred)[0, 1]:.3f}")


def main():
    print(f"| Maps | {' | '.join(MODELS)} |\n|---|{'---|' * len(MODELS)}")
    simulated = list(simulated_frames(600, seed=999))
    report_maps("Simulated, linear", [frame for frame in simulated if not frame[1].region.fan])
    report_maps("Simulated, curvilinear and phased", [frame for frame in simulated if frame[1].region.fan])
    report_false_bone("Simulated, in air", list(frames_in_air(100, seed=999)))
    if folder := datasets.data_folder():
        held_out = [frame for n, frame in enumerate(datasets.fibula(folder)) if purpose(n, 500) == "test"]
        report_maps("Fibula, held out", held_out, ["f1", "band_mm"])
        report_maps("The same, warped into fans", [as_fan(grey, outline) for grey, _, outline in held_out])
        for name in (bone_data.RIBS, bone_data.HIPS):
            frames = held_out_frames(folder, name)
            report_maps(f"{name}, model-labelled", frames)
            report_constant_guess(folder, name, frames)
        report_maps("Fetal femurs, model-labelled", held_out_frames(folder, bone_data.FEMURS), ["recall"])
        for name in (bone_data.MUSCLE, bone_data.LIVER):
            report_false_bone(name, held_out_frames(folder, name))
        report_calibration(held_out)
        report_fibula(folder)
        report_grey(folder, "")
        report_grey(folder, "_fan")


if __name__ == "__main__":
    main()
