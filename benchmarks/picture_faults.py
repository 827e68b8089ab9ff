"""How the checks of the picture fare on real data. It needs SONOSTREAM_DATA.

python benchmarks/picture_faults.py [faults] [clean] [fans] [cost]

faults: each fault is put into the fibula sweep, and the surface is compared with the CT.
clean:  the share of frames that the checks skip in recordings without faults.
fans:   the overlap of the found fan with the labelled one, on the half of the liver pictures that is held out.
cost:   the time that locating and checking a 640 x 480 frame takes.
"""

import csv
import os
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import KDTree

from sonostream import Config, Frame, Pipeline, open_sweep, read_config, read_mesh, ridge_surface
from sonostream.engine.arrays import Array
from sonostream.engine.bone.models import load_model
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.picture.description import describe_region
from sonostream.engine.picture.locator import Locator
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.simulators import screen

DATA = Path(os.environ["SONOSTREAM_DATA"])
FAULTY = range(200, 320)
FACE_PX = (237, 0)
CLEAN = {
    "fibula/sweep.igs.mha": "fibula/config.xml",
    "plus/BoneUltrasound_L14.igs.mha": "plus/BoneUltrasound_L14_config.xml",
    "plus/SpinePhantomFreehand.igs.mha": "plus/SpinePhantomFreehand_config.xml",
    "plus/UltrasonixCurvilinearScanConvertedData.igs.mha": None,
    "plus/WaterTankBottomTranslationVideoBuffer.igs.mha": None,
    "calibration/nwire.igs.mha": None,
    "calibration/nwire-validation.igs.mha": None,
}

Fault = Callable[[int], Array]
"""The pixels that a faulty frame has, by its number."""


def picture_faults(images: list[Array]) -> Iterator[tuple[str, Fault]]:
    rng = np.random.default_rng(0)
    start = FAULTY.start

    def each(change: Callable[..., Array], **options: object) -> Fault:
        return lambda n: change(images[n], **options)

    for levels in (0, 1, 3):
        yield f"frozen, noise of {levels}", lambda n, levels=levels: screen.with_noise(images[start], levels, rng)
    for size in (12, 24, 40):
        text = partial(screen.with_text, images[start], at_px=(20, 340), size_px=size)
        yield f"frozen, counter of {size} px", lambda n, text=text: text(f"{n * 37:05d} / {n}")
    yield "review, backwards", lambda n: images[2 * start - n]
    yield "review, from 150 frames before", lambda n: images[n - 150]
    yield "review, slow and noisy", lambda n: screen.with_noise(images[start - (n - start) // 3], 1, rng)
    yield "review, loop of 30 frames", lambda n: images[start - 30 + n % 30]
    for box in ((150, 120, 330, 190), (90, 80, 390, 270), (0, 200, 475, 405), (0, 0, 475, 405)):
        size = f"{box[2] - box[0]} x {box[3] - box[1]}"
        for level in (0, 90, 230):
            yield f"menu, {size}, grey {level}", each(screen.with_menu, box=box, level=level)
    yield "menu, bare", each(screen.with_menu, box=(90, 80, 390, 200), level=200, lettered=False)
    yield "menu, see-through", each(screen.with_menu, box=(90, 80, 390, 270), level=30, opacity=0.6)
    for size in (14, 24):
        yield f"label of {size} px", each(screen.with_text, text="Left fibula, distal", at_px=(150, 300), size_px=size)
    for noise in (2, 12):
        yield f"probe in air, noise of {noise}", lambda n, noise=noise: screen.in_air(images[0].shape, rng, noise=noise)
    yield "upside down", each(np.flipud)
    yield "mirrored", each(np.fliplr)
    for scale in (0.5, 0.75, 0.9, 1.06, 1.25, 1.5, 2.0):
        yield f"depth, scale {scale}", each(screen.zoomed, scale=(scale, scale), about_px=FACE_PX)
    for scale in (0.8, 1.33):
        yield f"depth, rows alone by {scale}", each(screen.zoomed, scale=(1, scale), about_px=FACE_PX)
    for scale in (0.7, 1.3):
        deeper = each(screen.zoomed, scale=(scale, scale), about_px=FACE_PX)
        lifted = [*FAULTY[:25], *FAULTY[-25:]]
        yield (
            f"depth, scale {scale}, set in air",
            lambda n, deeper=deeper, lifted=lifted: screen.in_air(images[0].shape, rng) if n in lifted else deeper(n),
        )
    yield "zoom of 1.5, off centre", each(screen.zoomed, scale=(1.5, 1.5), about_px=(330, 220))


def with_hot_pixel(frames: list[Frame], level: int) -> Iterator[Frame]:
    for number, frame in enumerate(frames):
        pixels = frame.pixels.astype(np.uint16) * 4
        if number >= FAULTY.start:
            pixels[17, 300] = level
        yield replace(frame, pixels=pixels)


def faults() -> None:
    config = read_config(DATA / "fibula/config.xml")
    frames = list(open_sweep(DATA / "fibula/sweep.igs.mha"))
    model = load_model()
    ct = KDTree(read_mesh(DATA / "fibula/Fibula.stl").sampled(600_000, np.random.default_rng(0))[0])

    def report(name: str, faulty: Iterator[Frame]) -> None:
        pipeline = Pipeline(config, model)
        fates = [pipeline.process(frame).fate for frame in faulty]
        errors_mm = ct.query(ridge_surface(pipeline.volume.snapshot()).vertices)[0]
        good_lost = sum(fate != "compounded" for number, fate in enumerate(fates) if number not in FAULTY)
        off = np.mean(errors_mm > 2)
        print(f"{name:34} {off:6.1%} {len(errors_mm):8} {good_lost:5}  {dict(pipeline.skipped)}", flush=True)

    print(f"{'Fault in frames 200 to 319':34} > 2 mm   points  good frames lost, and the causes given")
    report("none", iter(frames))
    for name, fault in picture_faults([frame.pixels for frame in frames]):
        report(name, (replace(frame, pixels=fault(n)) if n in FAULTY else frame for n, frame in enumerate(frames)))
    for level in (4095, 65535):
        report(f"10 bits, hot pixel of {level}", with_hot_pixel(frames, level))


def clean() -> None:
    """A recording without a calibration is given a pose that advances, which is the hardest case for the checks."""
    for sweep, config in CLEAN.items():
        locator = Locator(read_config(DATA / config) if config else Config())
        fates: Counter[str] = Counter()
        for number, frame in enumerate(open_sweep(DATA / sweep)):
            pose = np.diag([0.1, 0.1, 1, 1])
            pose[2, 3] = 0.5 * number
            try:
                located = locator.locate(frame if config else Frame(frame.pixels, {"ImageToReference": pose}))
                locator.check(located)
                fates[located.pose.reason if isinstance(located.pose, UnusableFrameError) else "live"] += 1
            except UnusableFrameError as problem:
                fates[problem.reason] += 1
        print(f"{sweep:56} {1 - fates['live'] / fates.total():6.1%} skipped  {dict(fates)}")


def fans() -> None:
    """The table names no subjects, so the pictures are split by a hash of their names."""
    folder = DATA / "soft-tissue/liver"
    overlaps = []
    for row in csv.DictReader((folder / "table.csv").read_text().splitlines()):
        if zlib.crc32((row["group"] or row["file"]).encode()) % 2 == 0:
            continue
        picture = Image.open(folder / row["file"])
        region = describe_region([np.array(picture)])
        drawn = Image.new("1", picture.size)
        if region["geometry"] != "linear":
            ImageDraw.Draw(drawn).polygon([tuple(point) for point in region["outline_px"]], 1)
        found = np.array(drawn)
        labelled = np.array(Image.open(folder / row["file"].replace(".jpg", "_labels.png"))) > 0
        overlaps.append(np.sum(found & labelled) / np.sum(found | labelled))
    share = np.mean(np.array(overlaps) >= 0.85)
    print(f"{len(overlaps)} held-out pictures: {share:.1%} overlap by 0.85 or more; median {np.median(overlaps):.3f}")


def cost() -> None:
    config = read_config(DATA / "fibula/config.xml")
    graph = TransformGraph(config)
    frames = [
        replace(frame, pixels=np.array(Image.fromarray(frame.pixels).resize((640, 480))))
        for frame in open_sweep(DATA / "fibula/sweep.igs.mha")
    ]
    for _ in range(2):  # The first pass loads the kernels.
        locator = Locator(config)
        times_ms = []
        for frame in frames:
            poses = graph.at(frame)
            frame.pixels.max()  # A frame that has just arrived is in the processor's cache.
            start = time.thread_time()
            poses.image_to_reference()
            placed = time.thread_time()
            locator.check(locator.locate(frame, poses))
            times_ms.append(1000 * (time.thread_time() - placed - (placed - start)))
    start = time.thread_time()
    locator.state()
    state_ms = 1000 * (time.thread_time() - start)
    median, slow = np.percentile(times_ms, [50, 99])
    print(
        f"Each frame, less its pose: median {median:.3f} ms, mean {np.mean(times_ms):.3f}, 99th percentile {slow:.2f}"
    )
    print(f"Slowest frame {max(times_ms):.1f} ms; taking the state {state_ms:.3f} ms")


if __name__ == "__main__":
    for part in (faults, clean, fans, cost):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
