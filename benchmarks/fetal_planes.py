"""Accuracy and time of the plane networks on real 2-D planes of held-out patients. It needs SONOSTREAM_DATA."""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import fetal_plane_changes as changes
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sonostream import read_volume
from sonostream.clients.datasets import data_folder
from sonostream.clients.plane_datasets import public_planes
from sonostream.engine.fetal.planes.measure import measure_plane
from sonostream.engine.fetal.planes.model import PlaneModel, load_plane_model
from sonostream.engine.fetal.planes.results import MEASUREMENTS, STRUCTURES, VIEWS, PlaneReading
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.engine.fetal.planes.training.scoring import Comparison, compare, read_labelled
from sonostream.simulators.fetal.planes import planes_of
from sonostream.simulators.fetal.scan import simulate_scan

# The charts' median cerebellar width is 0.112 to 0.155 of the circumference, from 16 to 40 weeks.
PLAUSIBLE_CEREBELLUM = (0.10, 0.17)
SCANNERS = (
    changes.turned,
    changes.on_a_screen,
    changes.already_measured,
    changes.zoomed,
    changes.cut_off,
    changes.bright,
    changes.dark,
    changes.filtered,
    changes.blurred,
)
DISEASES = (
    ("atrium", "stretched x2", changes.widened(2)),
    ("atrium", "stretched x3", changes.widened(3)),
    ("atrium", "dilated x2", changes.dilated(2)),
    ("atrium", "dilated x3", changes.dilated(3)),
    ("atrium", "picture x2", changes.heightened),
    ("cerebellum", "stretched x0.75", changes.widened(0.75, "cerebellum")),
    ("cisterna_magna", "stretched x2.5", changes.widened(2.5, "cisterna_magna")),
    ("cisterna_magna", "dilated x2.5", changes.dilated(2.5, "cisterna_magna")),
)
Readings = list[tuple[LabelledPlane, PlaneReading]]


def read_all(planes: Iterable[LabelledPlane], model: PlaneModel) -> Readings:
    return [(plane, read_labelled(plane, model)) for plane in planes]


def print_errors(name: str, comparisons: list[Comparison], guess: float | None = None) -> None:
    """In millimetres, or as a percentage for sets that have no pixel size."""
    in_mm = [c for c in comparisons if c.plane.pixel_mm]
    comparisons = in_mm or comparisons
    measured = [(c.truth, c.measured.value_mm, c.measured.sd_mm) for c in comparisons if c.measured]
    line = f"  {name:18} measured {len(measured)} of {len(comparisons)}"
    if measured:
        truth, value, sd = np.array(measured).T
        scale = 1 if in_mm else 100 / truth
        errors = (value - truth) * scale
        within = [np.mean(np.abs(value - truth) < n * sd) for n in (1, 2)]
        line += f"; error in {'mm' if in_mm else '%'}: mean {np.abs(errors).mean():.2f}, bias {errors.mean():+.2f}"
        line += f", worst {np.abs(errors).max():.1f}; mean SD {np.mean(sd * scale):.2f}"
        line += f", within 1 and 2 SD {within[0]:.0%} {within[1]:.0%}"
        if guess:
            line += f"; a constant guess {np.mean(np.abs(guess - truth) * scale):.2f}"
        wide = truth > 12
        if name.startswith("atrium") and wide.any():
            line += f"; {np.sum(value[wide] < 10)} of {np.sum(wide)} over 12 mm read under 10"
    print(line)


def print_verdicts(readings: Readings) -> None:
    called = defaultdict(list)
    for plane, reading in readings:
        called["heads" if plane.is_head else f"others ({plane.source})"].append(reading.head is not None)
    print("  called a head:", "; ".join(f"{name} {sum(calls)} of {len(calls)}" for name, calls in called.items()))


def has_circumference(reading: PlaneReading) -> bool:
    return bool(reading.head and reading.head.circumference)


def has_width(reading: PlaneReading, key: str) -> bool:
    return any(found.width for found in reading.structures[key])


def print_views(readings: Readings) -> None:
    for view in VIEWS[:-1]:
        ours = [reading for plane, reading in readings if plane.view == view]
        right = sum(max(r.views, key=r.views.__getitem__) == view for r in ours)
        shown = ", ".join(
            f"{key} {sum(bool(r.structures[key]) for r in ours)} ({sum(has_width(r, key) for r in ours)})"
            for key in STRUCTURES
        )
        sized = sum(map(has_circumference, ours))
        print(f"  {view}: {right} of {len(ours)} named so, {sized} with a circumference; found (measured): {shown}")


def print_cerebella(readings: Readings) -> None:
    ours = [reading for plane, reading in readings if plane.view == "transcerebellar"]
    ratios = [
        np.linalg.norm(np.diff(found.width.calipers, axis=0)) / reading.head.ellipse.perimeter
        for reading in ours
        for found in reading.structures["cerebellum"]
        if found.width and reading.head
    ]
    implausible = sum(not PLAUSIBLE_CEREBELLUM[0] < ratio < PLAUSIBLE_CEREBELLUM[1] for ratio in ratios)
    print(f"  transcerebellar planes: {len(ratios)} of {len(ours)} give a width, {implausible} implausible")


def print_constant_shares(readings: Readings) -> None:
    for key in ("cerebellum", "cisterna_magna"):
        shares = np.array(
            [
                np.linalg.norm(np.diff(plane.calipers[key][0], axis=0)) / reading.head.ellipse.perimeter
                for plane, reading in readings
                if key in plane.calipers and reading.head
            ]
        )
        print(f"  {key} as a constant share of the head: {np.mean(np.abs(np.median(shares) / shares - 1)):.1%} off")


def constant_guesses(planes: list[LabelledPlane]) -> dict[str, float]:
    """The median of each measurement's training labels, where they are in millimetres."""
    nothing = PlaneReading(0, None, {}, dict.fromkeys(STRUCTURES, ()))
    guesses = {}
    for key, labels in compare((plane, nothing) for plane in planes if plane.split == "training").items():
        if truths := [c.truth for c in labels if c.plane.pixel_mm]:
            guesses[key] = float(np.median(truths))
    return guesses


def report_unchanged(planes: list[LabelledPlane], model: PlaneModel, guesses: dict[str, float]) -> None:
    print("As they are")
    readings = read_all(planes, model)
    print_verdicts(readings)
    print_views(readings)
    print_cerebella(readings)
    print_constant_shares(readings)
    comparisons = compare(readings)
    for key in MEASUREMENTS:
        print_errors(key, comparisons[key], guesses.get(key))
    print_errors("  of under 100 mm", [c for c in comparisons["circumference"] if c.truth < 100])


def report_scanner(change: changes.Change, planes: list[LabelledPlane], model: PlaneModel) -> None:
    print(change.__doc__)
    readings = read_all(map(change, planes), model)
    print_verdicts(readings)
    print_cerebella(readings)
    comparisons = compare(readings)
    for key in ("circumference", "atrium"):
        print_errors(key, comparisons[key])


def report_diseases(planes: list[LabelledPlane], model: PlaneModel) -> None:
    print("Made abnormal")
    for key, name, change in DISEASES:
        labelled = [plane for plane in planes if key in plane.calipers]
        print_errors(f"{key} {name}", compare(read_all(map(change, labelled), model))[key])
    for key, with_fluid in (("cerebellum", True), ("cerebellum", False), ("cavum", False)):
        labelled = [plane for plane in planes if key in plane.calipers]
        readings = [reading for _, reading in read_all(map(changes.erased(key, with_fluid), labelled), model)]
        found = sum(bool(reading.structures[key]) for reading in readings)
        measured = sum(has_width(reading, key) for reading in readings)
        cover = "fluid" if with_fluid else "tissue"
        print(f"  {key} covered with {cover}: of {len(readings)}, {found} found and {measured} measured")


def averaged_head_cuts(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Named cuts through the real averaged head, with speckle and pixels of half a voxel."""
    voxels = read_volume(folder / "fetal/average_head_28w.nii.gz").voxels.astype(np.float32)
    rng = np.random.default_rng(0)
    down, right = np.mgrid[-100:100:0.5, -110:110:0.5]
    # Each kind's turn from the axial plane about the (z, y, x) axes, which run to the top, the front and the side.
    kinds = {
        "axial": ((0, 0, 0), 84),
        "tipped 30 degrees to one side": ((0, 30, 0), 84),
        "tipped 45 degrees to one side": ((0, 45, 0), 84),
        "high": ((0, 0, 0), 118),
        "coronal": ((0, 0, 90), 84),
        "sagittal": ((0, 90, 0), 84),
    }
    for name, (turn_deg, height) in kinds.items():
        for _ in range(10):
            turn = Rotation.from_rotvec(np.add(turn_deg, rng.normal(0, 2, 3)), degrees=True)
            centre = np.array([height, 80, 80]) + rng.normal(0, 2, 3)
            points = centre + down[..., None] * turn.apply([0, 0, 1]) + right[..., None] * turn.apply([0, 1, 0])
            grey = ndimage.map_coordinates(voxels, np.moveaxis(points, 2, 0), order=1) + 25
            speckle = np.exp(0.8 * ndimage.gaussian_filter(rng.standard_normal(grey.shape), (1, 2)))
            yield name, (grey * speckle).clip(0, 255).astype(np.uint8)


def simulated_cuts(count: int) -> Iterator[tuple[str, np.ndarray]]:
    """Named cuts through simulated heads that were not trained on."""
    for seed in range(7000, 7000 + count):
        *standard, far, oblique = planes_of(simulate_scan(seed, shape=None), np.random.default_rng(seed))
        yield from (("standard", plane.pixels) for plane in standard)
        yield "high, coronal or sagittal", far.pixels
        yield "tipped 17 to 31 degrees", oblique.pixels


def report_cuts(title: str, cuts: Iterable[tuple[str, np.ndarray]], model: PlaneModel) -> None:
    sized = defaultdict(list)
    for name, grey in cuts:
        sized[name].append(has_circumference(measure_plane(grey, 1.0, (), model=model)))
    print(f"{title} with a circumference:", "; ".join(f"{name} {sum(s)} of {len(s)}" for name, s in sized.items()))


def report_time(planes: list[LabelledPlane], model: PlaneModel) -> None:
    times = []
    for plane in planes:
        start = time.perf_counter()
        read_labelled(plane, model)
        times.append(1000 * (time.perf_counter() - start))
    print(f"One plane: median {np.median(times):.1f} ms, 95th percentile {np.percentile(times, 95):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="A plane model's folder. By default the shipped one.")
    parser.add_argument("--split", choices=["settings", "test"], default="test")
    arguments = parser.parse_args()
    if (folder := data_folder()) is None:
        parser.error("Set SONOSTREAM_DATA to the folder of public data.")
    model = load_plane_model(arguments.model)
    everything = public_planes(folder)
    planes = [plane for plane in everything if plane.split == arguments.split]

    report_unchanged(planes, model, constant_guesses(everything))
    for change in SCANNERS:
        report_scanner(change, planes, model)
    report_diseases(planes, model)
    report_cuts("Cuts of the real averaged head", averaged_head_cuts(folder), model)
    report_cuts("Simulated cuts", simulated_cuts(40), model)
    report_time([plane for plane in planes if plane.is_head], model)


if __name__ == "__main__":
    main()
