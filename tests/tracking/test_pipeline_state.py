"""A pipeline that is stopped, stored and restored goes on exactly as one that was not."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sonostream import Config, Frame, Pipeline, Pose
from sonostream.engine.events import Command, Configure, Drop
from sonostream.engine.pipeline import PipelineState
from sonostream.engine.state import pack_state, unpack_state
from sonostream.simulators.bone.phantom import rigid

from scenes import SCALE, plate_image

IMAGES = [plate_image(8, seed)[:80, :64].copy() for seed in range(150)]
FAULTS = ("none", "none", "spike", "step", "stuck", "reference", "hidden", "identity", "metres", "clock", "frozen")
OTHERS = (Command("pause"), Command("resume"), Command("reset"), Drop("overload", "Late."), Configure(Config()))

episodes = st.lists(st.tuples(st.sampled_from(FAULTS + OTHERS), st.integers(1, 12), st.booleans()), max_size=6)


def feed(episodes):
    """Runs of frames with one fault each, whose poses are carried or come apart."""
    events = [Pose({"ImageToLinear": SCALE}, 0.0)]
    number = 0
    z_mm = 0.0
    for fault, length, apart in episodes:
        if not isinstance(fault, str):
            events += [fault, events[0]]
            continue
        z_mm += 30 if fault == "step" else 0
        drift_mm = number * 0.01
        for index in range(length):
            number += 1
            z_mm += 0 if fault == "stuck" else 0.5
            drift_mm += 0 if fault == "reference" else 0.01
            probe = rigid((0, 0, 0), np.array([25 if fault == "spike" and index == 1 else 0, 900, z_mm]))
            probe[:3, 3] /= 1000 if fault == "metres" else 1
            transforms = {
                "LinearToTracker": np.eye(4) if fault == "identity" else probe,
                "ReferenceToTracker": rigid((0, 0, 0), (drift_mm, 800, 0)),
            }
            statuses = {"LinearToTracker": "MISSING"} if fault == "hidden" else {}
            pixels = IMAGES[0 if fault == "frozen" else number % len(IMAGES)]
            if apart:
                events.append(Pose(transforms, number / 5, statuses))
                events.append(Frame(pixels, time_s=number / 5 - (1.0 if fault == "clock" else 0.05)))
            else:
                events.append(Frame(pixels, transforms, number / 5, statuses))
    return events


def outcomes(pipeline, events):
    found = []
    for event in events:
        result = pipeline.handle(event)
        pose = result and result.image_to_reference
        found.append((result and (result.fate, result.message), None if pose is None else pose.tobytes()))
        found.append((pipeline.epoch, pipeline.compounded, dict(pipeline.skipped), pipeline.warning))
    return found


@settings(max_examples=60, deadline=None, derandomize=True)
@given(episodes, st.floats(0, 1))
def test_every_later_fate_and_pose_is_the_same_after_a_restore(model, episodes, share):
    events = feed(episodes)
    stop = round(share * len(events))
    original = Pipeline(model=model)
    outcomes(original, events[:stop])
    state = original.state()
    packed = pack_state(state)
    expected = outcomes(original, events[stop:])
    assert pack_state(state) == packed, "Later events changed the state."

    restored = Pipeline(Config(spacing_mm=2), model)
    restored.restore(unpack_state(packed, PipelineState))
    assert (restored.volume.spacing_mm, restored.volume.size_bytes) == (0.5, 0)
    assert outcomes(restored, events[stop:]) == expected
    assert pack_state(restored.state()) == pack_state(original.state())


def test_the_state_stays_small_however_long_poses_stream(model):
    pipeline = Pipeline(Config({"ImageToProbe": SCALE.tolist()}), model)
    for number in range(3000):
        pose = rigid((0, 0, 0), (0, 900, number / 10))
        pipeline.handle(Pose({"ProbeToReference": pose, "StylusToReference": pose}, number / 60))
        if number % 20 == 0:
            pipeline.process(Frame(IMAGES[number // 20 % len(IMAGES)], time_s=number / 60))
    assert "invalid_pose" not in pipeline.skipped
    assert len(pack_state(pipeline.state().screening.poses)) < 30_000


def test_calibrations_are_the_fixed_poses_and_outlive_a_reset(model):
    pipeline = Pipeline(model=model)
    pipeline.handle(Pose({"ImageToLinear": SCALE, "StylusTipToStylus": np.eye(4)}, 0.0))
    assert set(pipeline.calibrations()) == {"ImageToLinear", "StylusTipToStylus"}
    pipeline.handle(Pose({"LinearToTracker": np.eye(4), "ReferenceToTracker": np.eye(4)}, 60.0))
    pipeline.handle(Command("reset"))
    assert set(pipeline.calibrations()) == {"ImageToLinear", "StylusTipToStylus"}
    assert np.array_equal(pipeline.calibrations()["ImageToLinear"], SCALE)
    assert pipeline.process(Frame(IMAGES[0], time_s=60.0)).fate == "compounded"
