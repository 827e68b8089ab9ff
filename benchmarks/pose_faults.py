"""Each fault of a tracker, injected into the real fibula sweep, and the cost of the checks on clean real sweeps.

For each fault it gives the share of the surface that lies over 2 mm from the CT, and what the user is told.
It needs SONOSTREAM_DATA. Words on the command line choose the faults whose names hold them.
"""

import sys
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
from scipy.spatial import KDTree

from sonostream import Config, Pipeline, Pose, open_sweep, read_config, read_mesh, ridge_surface
from sonostream.clients.datasets import data_folder
from sonostream.engine.bone.models import load_model
from sonostream.engine.screening import Screening
from sonostream.engine.state import pack_state
from sonostream.engine.tracking.gates import PoseGates
from sonostream.engine.tracking.pairing import PoseHistory
from sonostream.simulators.bone.phantom import rigid

POSE = "ProbeToReference"
CLEAN_SWEEPS = {
    "fibula/sweep.igs.mha": "fibula/config.xml",
    "plus/BoneUltrasound_L14.igs.mha": "plus/BoneUltrasound_L14_config.xml",
    "plus/SpinePhantomFreehand.igs.mha": "plus/SpinePhantomFreehand_config.xml",
    "calibration/nwire.igs.mha": "calibration/nwire-plus-result.xml",
    "calibration/nwire-validation.igs.mha": "calibration/nwire-plus-result.xml",
}


def config_in(path):
    """A configuration, or the one transform in the result of PLUS's probe calibration."""
    result = ElementTree.parse(path).find("CalibrationResults/Transform")
    if result is None:
        return read_config(path)
    return Config({"ImageToProbe": np.array(result.get("Matrix").split(), float).reshape(4, 4).tolist()})


def with_reference(frames):
    """The poses as a tracker gives them, with a made-up patient who drifts and breathes."""
    split = []
    for number, frame in enumerate(frames):
        reference = rigid((0, 0, 30 + 0.004 * number), (100 + 0.04 * number, 4 * np.sin(number / 20), -900))
        transforms = {"ProbeToTracker": reference @ frame.transforms[POSE], "ReferenceToTracker": reference}
        split.append(replace(frame, transforms=transforms, statuses={}))
    return split


def altered(frames, name, numbers, change, status="OK"):
    """The frames, with `change(matrix)` in place of one transform in those of these numbers."""
    frames = list(frames)
    for number in numbers:
        frame = frames[number]
        transforms = {**frame.transforms, name: change(frame.transforms[name])}
        frames[number] = replace(frame, transforms=transforms, statuses={name: status})
    return frames


def apart(frames, image_clock_s=0.0):
    """The poses as a stream of their own, each just ahead of its frame."""
    for frame in frames:
        yield Pose(frame.transforms, frame.time_s, frame.statuses)
        yield replace(frame, transforms={}, statuses={}, time_s=frame.time_s + image_clock_s)


def spikes(frames, size_mm, share, one_way=False, turn_deg=0.0):
    rng = np.random.default_rng(1)

    def spiked(matrix):
        direction = np.array([0.6, 0.8, 0]) if one_way else rng.normal(size=3)
        return (
            rigid((0, 0, 0), size_mm * direction / np.linalg.norm(direction))
            @ matrix
            @ rigid((turn_deg, 0, 0), (0, 0, 0))
        )

    if one_way:
        return altered(frames, POSE, range(0, len(frames), round(1 / share)), spiked)
    return altered(frames, POSE, np.flatnonzero(rng.random(len(frames)) < share), spiked)


def spikes_between_frames(frames, size_mm):
    """A tracker at twice the scanner's rate and out of step with it, whose every 25th pose is a spike."""
    history = PoseHistory(Config())
    for frame in frames:
        history.add(Pose(frame.transforms, frame.time_s))
    events = []
    for number, (frame, later) in enumerate(pairwise(frames[1:])):
        early_s = frame.time_s - 0.25 * (frame.time_s - frames[number].time_s)
        late_s = frame.time_s + 0.25 * (later.time_s - frame.time_s)
        for side, time_s in enumerate((early_s, late_s)):
            pose = history.peek(replace(frame, transforms={}, time_s=time_s))[0][POSE]
            if (2 * number + side) % 25 == 12:
                pose = rigid((0, 0, 0), (0.6 * size_mm, 0.8 * size_mm, 0)) @ pose
            events.append(Pose({POSE: pose}, time_s))
        events.append(replace(frame, transforms={}))
    return events


def repeats(frames, tool, first, count, runs=1):
    frames = with_reference(frames)
    name = f"{tool}ToTracker"
    for start in range(first, first + 2 * count * runs, 2 * count):
        stale = frames[start].transforms[name]
        frames = altered(frames, name, range(start, start + count), lambda _, stale=stale: stale)
    return frames


def hidden(frames, tool, numbers, matrix, status="OK"):
    return altered(with_reference(frames), f"{tool}ToTracker", numbers, lambda _: matrix, status)


def in_metres(frames, first=0):
    return altered(frames, POSE, range(first, 500), lambda matrix: rigid((0, 0, 0), -0.999 * matrix[:3, 3]) @ matrix)


def faults():
    """Each fault's name, and the function that turns the clean frames into its events."""
    yield "none", list
    yield "none, with a moving reference", with_reference
    yield "none, with the poses apart", apart
    for size_mm, share in ((10, 0.05), (20, 0.02), (20, 0.1), (30, 0.05), (30, 0.2), (60, 0.05), (1000, 0.05)):
        yield f"spikes of {size_mm} mm in {share:.0%}", partial(spikes, size_mm=size_mm, share=share)
    for size_mm, share in ((20, 0.1), (30, 0.2), (25, 1 / 3)):
        yield (
            f"spikes of {size_mm} mm one way in {share:.0%}",
            partial(spikes, size_mm=size_mm, share=share, one_way=True),
        )
    for every in (3, 5, 10):
        yield f"none, thinned {every} times", lambda frames, every=every: frames[::every]
        yield f"spikes, thinned {every} times", lambda frames, every=every: spikes(frames[::every], 25, 1 / 7)
    yield "spikes of 10 degrees in 5%", partial(spikes, size_mm=0, share=0.05, turn_deg=10)
    for size_mm in (20, 30):
        yield f"spikes of {size_mm} mm, interpolated", partial(spikes_between_frames, size_mm=size_mm)
    for tool in ("Reference", "Probe"):
        for first, count, runs in ((0, 500, 1), (5, 495, 1), (150, 350, 1), (200, 100, 1), (50, 20, 10)):
            name = f"{tool} repeats for {runs} x {count} from {first}"
            yield name, partial(repeats, tool=tool, first=first, count=count, runs=runs)
        for label, matrix in (("the identity", np.eye(4)), ("NaN", np.full((4, 4), np.nan))):
            for numbers in (range(200, 260), range(9), range(200)):
                name = f"{tool} is {label} from {numbers.start} to {numbers.stop}"
                yield name, partial(hidden, tool=tool, numbers=numbers, matrix=matrix)
        yield (
            f"{tool} is MISSING",
            partial(hidden, tool=tool, numbers=range(200, 260), matrix=np.eye(4), status="MISSING"),
        )
    for clock_s in (-3600, -4, -1, -0.5, 1, 4):
        yield f"image clock off by {clock_s} s", partial(apart, image_clock_s=clock_s)
    yield "metres", in_metres
    yield "metres from 250", partial(in_metres, first=250)
    yield "left-handed", lambda frames: altered(frames, POSE, range(500), lambda pose: np.diag([1, 1, -1, 1]) @ pose)
    yield "all alike", lambda frames: altered(frames, POSE, range(500), lambda _: frames[0].transforms[POSE])


def report(name, events, config, model, ct):
    pipeline = Pipeline(config, model)
    for event in events:
        pipeline.handle(event)
    if pipeline.verdict() or not pipeline.compounded:
        result = "refused"
    else:
        points = ridge_surface(pipeline.volume.snapshot()).vertices
        result = f"{np.mean(ct.query(points, distance_upper_bound=3)[0] > 2):.1%} false"
    reason = max(pipeline.skipped, key=pipeline.skipped.get, default="")
    told = pipeline.verdict() or pipeline.warning or pipeline.problems.get(reason, "")
    print(f"{name:44} {result:12} {pipeline.compounded:3} compounded {dict(pipeline.skipped)} {told}", flush=True)


def report_clean(folder):
    for sweep, config in CLEAN_SWEEPS.items():
        screening = Screening(config_in(folder / config))
        for frame in open_sweep(folder / sweep):
            screening.count(screening.screen(frame).problem)
        total = screening.accepted + screening.skipped.total()
        print(f"{sweep:44} {screening.skipped.total() / total:.1%} of {total} skipped {dict(screening.skipped)}")


def report_times(frames, config, model):
    """CPU time, which other work on the machine disturbs little."""
    history = PoseHistory(config)
    frames = with_reference(frames)[:100]
    matrices = [PoseHistory(config).at(frame).image_to_reference() for frame in frames]
    started = time.process_time()
    for _ in range(20):
        gates = PoseGates()
        for frame, matrix in zip(frames, matrices, strict=True):
            gates.check(history.at(frame), matrix, frame.pixels)
    print(f"The checks on a pose take {(time.process_time() - started) / 2:.3f} ms a frame.")

    pipeline = Pipeline(config, model)
    for event in apart(frames):
        pipeline.handle(event)
    started = time.process_time()
    for _ in range(1000):
        state = pipeline.state()
    print(f"A pipeline's state takes {time.process_time() - started:.3f} ms, and {len(pack_state(state)):,} bytes.")


def main(words):
    folder = data_folder()
    frames = list(open_sweep(folder / "fibula/sweep.igs.mha"))
    config = read_config(folder / "fibula/config.xml")
    model = load_model("default")
    ct = KDTree(read_mesh(folder / "fibula/Fibula.stl").sampled(1_000_000, np.random.default_rng(0))[0])
    for name, inject in faults():
        if not words or any(word in name for word in words):
            report(name, inject(frames), config, model, ct)
    if not words or "fixed" in words:
        fixed = Config({**config.transforms, POSE: frames[0].transforms[POSE].tolist()})
        report("a fixed chain beside the moving one", with_reference(frames), fixed, model, ct)
    report_clean(folder)
    report_times(frames, config, model)


if __name__ == "__main__":
    main(sys.argv[1:])
