"""Accuracy and time of the plane networks on real 2-D planes of held-out patients. It needs SONOSTREAM_DATA."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from sonostream.clients.datasets import data_folder
from sonostream.clients.plane_datasets import public_planes
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import Pyramid2D, Window, rotation, unit
from sonostream.engine.fetal.planes.model import PlaneModel, load_plane_model
from sonostream.engine.fetal.planes.results import MEASUREMENTS, STRUCTURES, PlaneReading
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.engine.fetal.planes.training.scoring import Comparison, compare, read_labelled
from sonostream.engine.fetal.planes.training.warps import Stretch

# The charts' median cerebellar width is 0.112 to 0.155 of the circumference, from 16 to 40 weeks.
PLAUSIBLE_CEREBELLUM = (0.10, 0.17)
Readings = list[tuple[LabelledPlane, PlaneReading]]
rng = np.random.default_rng(0)


def turned(plane: LabelledPlane) -> LabelledPlane:
    """Mirrored, at a random angle, enlarged twice, and with a wide black border."""
    size = np.array(plane.picture.grey.shape[::-1])
    side = int(2.6 * size.max())
    window = Window((size - 1) / 2, np.diag([0.5, -0.5]) @ rotation(rng.uniform(0, 2 * np.pi)), (side, side))
    skull = plane.skull and Ellipse.fit(window.from_picture(plane.skull.outline(32)[0]))
    return replace(
        plane,
        picture=Pyramid2D(window.cut(plane.picture).astype(np.uint8)),
        pixel_mm=plane.pixel_mm and plane.pixel_mm / 2,
        skull=skull,
        calipers={key: [2 * ends for ends in labelled] for key, labelled in plane.calipers.items()},
    )


def blurred(plane: LabelledPlane) -> LabelledPlane:
    """With about 0.5 mm of Gaussian blur, as a cut through a volume has."""
    grey = ndimage.gaussian_filter(plane.picture.grey, 0.5 / (plane.pixel_mm or 0.25))
    return replace(plane, picture=Pyramid2D(grey))


def widened(factor: float, key: str = "atrium") -> Callable[[LabelledPlane], LabelledPlane]:
    """Stretches a structure, and squeezes the brain about it."""

    def change(plane: LabelledPlane) -> LabelledPlane:
        ends = plane.calipers[key][0]
        width = float(np.linalg.norm(ends[1] - ends[0]))
        stretch = Stretch(ends, factor, band=1, squeeze=3 * width, length=4 * width)
        points = np.indices(plane.picture.grey.shape)[::-1].transpose(1, 2, 0)
        grey = plane.picture.sample(stretch.source(points), step=1).astype(np.uint8)
        return replace(plane, picture=Pyramid2D(grey), calipers={key: [stretch.stretched_calipers]})

    return change


def heightened(plane: LabelledPlane) -> LabelledPlane:
    """The whole picture at twice its height."""
    rows, columns = plane.picture.grey.shape
    grey = np.array(Image.fromarray(plane.picture.grey).resize((columns, 2 * rows), Image.Resampling.BILINEAR))
    ends = plane.calipers["atrium"][0]
    factor = 1 / np.linalg.norm(unit(ends[1] - ends[0]) * [1, 0.5])  # Of the distance between its walls.
    return replace(plane, picture=Pyramid2D(grey), calipers={"atrium": [ends * factor]})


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


def print_views(readings: Readings) -> None:
    for view in ("transthalamic", "transventricular", "transcerebellar"):
        ours = [reading for plane, reading in readings if plane.view == view]
        right = sum(max(r.views, key=r.views.__getitem__) == view for r in ours)
        shown = ", ".join(f"{key} {sum(bool(r.structures[key]) for r in ours)}" for key in STRUCTURES)
        print(f"  {view}: {right} of {len(ours)} named so; found: {shown}")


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


def report(planes: list[LabelledPlane], model: PlaneModel, guesses: dict[str, float]) -> Readings:
    readings = [(plane, read_labelled(plane, model)) for plane in planes]
    print_verdicts(readings)
    print_views(readings)
    print_cerebella(readings)
    comparisons = compare(readings)
    for key in MEASUREMENTS:
        print_errors(key, comparisons[key], guesses.get(key))
    return readings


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
    heads = [plane for plane in planes if plane.is_head]

    print("As they are")
    report(planes, model, constant_guesses(everything))
    print("Mirrored, turned, enlarged and with a border")
    report([turned(plane) for plane in planes], model, {})
    print("Blurred")
    report([blurred(plane) for plane in heads], model, {})
    print("Stretched")
    atria = [plane for plane in heads if "atrium" in plane.calipers and plane.pixel_mm]
    for name, change in (("atrium x2", widened(2)), ("atrium x3", widened(3)), ("atrium, picture x2", heightened)):
        print_errors(name, compare((plane, read_labelled(plane, model)) for plane in map(change, atria))["atrium"])
    for key, factor in (("cerebellum", 0.75), ("cisterna_magna", 2.5)):
        changed = [widened(factor, key)(plane) for plane in heads if key in plane.calipers]
        print_errors(f"{key} x{factor}", compare((plane, read_labelled(plane, model)) for plane in changed)[key])

    times = []
    for plane in heads:
        start = time.perf_counter()
        read_labelled(plane, model)
        times.append(1000 * (time.perf_counter() - start))
    print(f"One plane: median {np.median(times):.1f} ms, 95th percentile {np.percentile(times, 95):.1f} ms")


if __name__ == "__main__":
    main()
