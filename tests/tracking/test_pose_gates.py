"""Poses that are valid one by one, and wrong when taken together. And those that only look wrong."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sonostream import Config, Frame, Pipeline, Pose, SequenceWriter, open_sweep, read_config
from sonostream.engine.inspection import Inspection
from sonostream.engine.screening import Screening
from sonostream.simulators.bone.phantom import rigid

from scenes import SCALE, plate_image

CALIBRATED = Config({"ImageToProbe": SCALE.tolist()})
EYE = np.eye(4)


def at(z_mm, x_mm=0.0, degrees=0.0):
    return rigid((degrees, 0, 0), (x_mm, 0, z_mm))


def noisy(pixels, seed):
    return np.clip(pixels + np.random.default_rng(seed).normal(0, 4, pixels.shape), 0, 255).astype(np.uint8)


def sweep(probes, references=None, still=False):
    """Frames with fresh speckle each, or with one view under electronic noise."""
    frames = []
    for number, probe in enumerate(probes):
        pixels = noisy(plate_image(), number) if still else plate_image(seed=number)
        if references is None:
            transforms = {"ProbeToReference": probe}
        else:
            transforms = {"ProbeToTracker": probe, "ReferenceToTracker": references[number]}
        frames.append(Frame(pixels, transforms, 1 + number / 20))
    return frames


def screened(events, config=CALIBRATED):
    """The screening, and the reason for each frame that it skipped, by number."""
    screening = Screening(config)
    reasons = []
    for event in events:
        if isinstance(event, Pose):
            screening.poses.add(event)
        else:
            problem = screening.screen(event).problem
            screening.count(problem)
            reasons.append(problem and problem.reason)
    return screening, {number: reason for number, reason in enumerate(reasons) if reason}


def apart(frames, image_clock_s=0.0):
    for frame in frames:
        yield Pose(frame.transforms, frame.time_s)
        yield replace(frame, transforms={}, time_s=frame.time_s + image_clock_s)


@pytest.mark.parametrize(
    "spike", [at(0, 20), at(0, 30), at(25), at(-20), at(0, degrees=40), at(1000)], ids=lambda _: ""
)
def test_single_spikes_are_skipped_and_cost_no_other_frame(spike):
    spiked = [6, 8, 20, 33]
    probes = [at(0.7 * number) @ (spike if number in spiked else EYE) for number in range(40)]
    assert screened(sweep(probes))[1] == dict.fromkeys(spiked, "pose_jump")


@pytest.mark.parametrize("spike", [at(0, 20), at(12, -15), at(-25)], ids=["sideways", "slanting", "backwards"])
@pytest.mark.parametrize("step_mm", [4, 7])
def test_a_spike_in_a_fast_sweep_is_told_by_its_direction(spike, step_mm):
    spiked = [2, 9, 15]
    probes = [at(step_mm * number) @ (spike if number in spiked else EYE) for number in range(20)]
    assert screened(sweep(probes))[1] == dict.fromkeys(spiked, "pose_jump")


@pytest.mark.parametrize("spike", [at(0, 25), at(-55), at(0, degrees=60)], ids=["sideways", "backwards", "turned"])
def test_a_leap_of_the_image_does_not_vouch_for_a_pose_off_the_course(spike):
    probes = [at(number + (30 if number >= 10 else 0)) @ (spike if number == 10 else EYE) for number in range(14)]
    frames = sweep(probes, still=True)
    frames[10:] = [replace(frame, pixels=noisy(plate_image(12, 5), n)) for n, frame in enumerate(frames[10:])]
    assert screened(frames)[1][10] == "pose_jump"


def test_two_spikes_in_a_row_do_not_confirm_each_other():
    probes = [at(0.7 * number, {10: 25, 11: -25}.get(number, 0)) for number in range(20)]
    assert list(screened(sweep(probes))[1]) == [10, 11]


@pytest.mark.parametrize(
    ("positions", "skipped"),
    [
        ([*range(10), *range(40, 50)], [10]),
        ([*range(10), *range(39, 200, 30)], [10]),
        (range(0, 300, 30), []),
        ([0, 1, 1000, 2, 32, 62], [2]),
        ([0, 1, 1000, 1001, 2], [2, 3]),
        ([0, 1, 200, 201, 202], [2]),
        ([*range(0, 120, 2), *range(0, 20, 2)], []),
        (40 * np.sin(np.arange(60) / 4), []),
    ],
)
def test_real_steps_are_followed(positions, skipped):
    assert list(screened(sweep([at(z_mm) for z_mm in positions]))[1]) == skipped


def test_a_turn_of_25_degrees_at_every_frame_is_real():
    assert not screened(sweep([at(0, degrees=25 * number) for number in range(12)]))[1]


def test_a_probe_may_move_on_while_it_is_hidden():
    frames = sweep([at(number) for number in range(60)])
    frames[10:50] = [replace(frame, statuses={"ProbeToReference": "MISSING"}) for frame in frames[10:50]]
    assert list(screened(frames)[1]) == list(range(10, 50))


def test_a_leap_is_believed_at_once_only_if_the_image_leaps_too():
    frames = sweep([at(number + (30 if number >= 10 else 0)) for number in range(14)], still=True)
    assert screened(frames)[0].skipped["pose_jump"] == 1
    frames[10:] = [replace(frame, pixels=noisy(plate_image(12, 5), n)) for n, frame in enumerate(frames[10:])]
    assert screened(frames)[0].skipped["pose_jump"] == 0


def test_a_stray_first_pose_is_taken_out_of_the_volume(model):
    pipeline = Pipeline(CALIBRATED, model)
    for frame in sweep([at(z_mm) for z_mm in [1000, *range(10)]]):
        pipeline.process(frame)
    assert (pipeline.compounded, pipeline.skipped, pipeline.epoch) == (5, {"pose_jump": 6}, 2)
    assert len(pipeline.volume.snapshot().voxels) * 0.5 < 20


def test_a_spike_is_not_spread_over_the_frames_beside_it():
    events = []
    for number in range(30):
        events.append(Pose({"ProbeToReference": at(number, 24 if number == 12 else 0)}, number / 20))
        if number:
            events.append(Frame(plate_image(seed=number), time_s=(number - 0.5) / 20))
    assert screened(events)[1] == {11: "pose_jump", 12: "pose_jump"}


def jittered(pose, seed):
    return pose @ rigid(*np.random.default_rng(seed).normal(0, 0.05, (2, 3)))


@pytest.mark.parametrize("deliver", [list, apart])
@pytest.mark.parametrize("tool", ["Probe", "Reference"])
def test_a_marker_that_repeats_its_last_pose_is_refused_by_name(tool, deliver):
    poses = {
        "Probe": [jittered(at(900 + 0.5 * number), number) for number in range(40)],
        "Reference": [jittered(at(800), 100 + number) for number in range(40)],
    }
    poses[tool][15:30] = [poses[tool][14]] * 15
    screening, skipped = screened(deliver(sweep(poses["Probe"], poses["Reference"])))
    assert {number: skipped[number] for number in range(16, 30)} == dict.fromkeys(range(16, 30), "repeated_pose")
    assert skipped.keys() <= set(range(16, 31))
    assert f"repeats one pose for {tool}ToTracker" in screening.problems["repeated_pose"]
    assert not screening.verdict()
    assert not screening.warning


@pytest.mark.parametrize(
    "frames",
    [
        pytest.param(sweep([at(z / 2) for z in range(40)], [EYE] * 40), id="an identity reference"),
        pytest.param(sweep([at(z / 2) for z in range(40)], [at(700)] * 20 + [at(704)] * 20), id="a bumped one"),
        pytest.param(sweep([at(min(z, 10)) for z in range(40)], still=True), id="a probe that comes to rest"),
        pytest.param(sweep([at(3)] * 40, still=True), id="one that never moves"),
        pytest.param(sweep([jittered(EYE, seed) for seed in range(200)]), id="one that jitters at the origin"),
        pytest.param(sweep([at(number // 4) for number in range(60)]), id="a slow tracker"),
        pytest.param(sweep([EYE] * 40, [at(-z) for z in range(40)]), id="an object that moves past the probe"),
        pytest.param(sweep([at(0, degrees=angle / 2) for angle in range(40)]), id="a fan about the origin"),
        pytest.param(sweep([at(z / 20) for z in range(-20, 20)]), id="a slow sweep through the identity"),
    ],
)
def test_exact_and_still_poses_raise_no_alarm(frames):
    screening, skipped = screened(frames)
    assert set(skipped.values()) <= {"frozen_image"}  # One view, while the probe moves, is that.
    assert not screening.verdict()


@pytest.mark.parametrize("patient_stops", [True, False])
def test_an_exact_reference_may_come_to_rest_if_the_probe_does_so_with_it(patient_stops):
    references = [at(800, 0.2 * min(number, 20)) for number in range(40)]
    patient = references if patient_stops else [at(800, 0.2 * number) for number in range(40)]
    skipped = screened(sweep([pose @ at(100 + number / 2) for number, pose in enumerate(patient)], references))[1]
    assert skipped == ({} if patient_stops else dict.fromkeys(range(22, 40), "repeated_pose"))


@pytest.mark.parametrize(("step_mm", "noise_mm"), [(0.25, 0.06), (0.1, 0.025), (0.1, 0.035)])
def test_a_still_reference_whose_pose_is_rounded_is_not_stuck(step_mm, noise_mm):
    shifts = step_mm * np.round(np.random.default_rng(0).normal(0, noise_mm, (150, 3)) / step_mm)
    references = [rigid((0, 0, 0), shift) @ at(800) for shift in shifts]
    assert not screened(sweep([jittered(at(900 + number / 2), number) for number in range(150)], references))[1]


def test_a_rounded_reference_that_sticks_after_turning_back_is_stuck():
    references = [at(800, x_mm / 4) for x_mm in [*range(12), 10, 9, *[8] * 10]]
    skipped = screened(sweep([jittered(at(900 + number / 2), number) for number in range(24)], references))[1]
    assert skipped == dict.fromkeys(range(16, 24), "repeated_pose")


def test_a_marker_that_falls_back_on_an_older_pose_is_stuck():
    references = [jittered(at(800), 100 + (number if number < 15 else 11)) for number in range(30)]
    skipped = screened(sweep([jittered(at(900 + number / 2), number) for number in range(30)], references))[1]
    assert skipped == dict.fromkeys(range(17, 30), "repeated_pose")


def test_a_tracker_that_often_misses_an_update_is_not_stuck():
    updated = np.random.default_rng(0).random(300) < 0.7
    latest = np.maximum.accumulate(np.where(updated, np.arange(300), 0))
    assert len(screened(sweep([at(100 + number / 2) for number in latest]))[1]) <= 1


def test_poses_that_are_all_alike_spoil_the_sweep_until_the_probe_moves(model):
    pipeline = Pipeline(CALIBRATED, model)
    frames = sweep([at(40)] * 20 + [at(40.5)])
    for frame in frames[:5]:
        pipeline.process(frame)
    assert "repeats one pose" in pipeline.warning
    assert "all alike" in pipeline.verdict()
    for frame in frames[5:-1]:
        pipeline.process(frame)
    assert pipeline.skipped == {"repeated_pose": 13}
    assert "all alike" in pipeline.verdict()
    assert pipeline.volume.snapshot().voxels.max() < 0.961
    assert pipeline.process(frames[-1]).fate == "compounded"
    assert not pipeline.warning
    assert not pipeline.verdict()


@pytest.mark.parametrize(("start_m", "step_m"), [(1.2, 0.0005), (0.0, 0.001), (0.3, 0.02)])
def test_poses_in_metres_leave_nothing_in_the_volume(model, start_m, step_m):
    pipeline = Pipeline(CALIBRATED, model)
    for frame in sweep([at(start_m + step_m * number) for number in range(8)]):
        pipeline.process(frame)
    assert (pipeline.skipped, pipeline.volume.size_bytes) == ({"poses_in_metres": 8}, 0)
    assert "ProbeToReference seems to be in metres" in pipeline.problems["poses_in_metres"]


def test_a_change_to_metres_keeps_the_frames_before_it():
    screening, skipped = screened(sweep([at((300 + number) / (1 if number < 10 else 1000)) for number in range(40)]))
    assert skipped == dict.fromkeys(range(10, 40), "poses_in_metres")
    assert screening.accepted == 10


@pytest.mark.parametrize("deliver", [list, apart])
def test_the_identity_in_place_of_a_distant_marker_is_missing(deliver):
    references = [EYE if 10 <= number < 30 else at(800) for number in range(40)]
    screening, skipped = screened(deliver(sweep([at(900 + z / 2) for z in range(40)], references)))
    assert skipped == dict.fromkeys(range(10, 30), "invalid_pose")
    assert "ReferenceToTracker is missing" in screening.problems["invalid_pose"]


@pytest.mark.parametrize(("hidden", "kept", "warned"), [(9, 15, False), (320, 335, True)])
def test_an_identity_at_the_start_is_found_out_when_the_marker_appears(hidden, kept, warned):
    probes = [at(900 + number / 2) for number in range(hidden + 20)]
    screening, _ = screened(sweep(probes, [EYE] * hidden + [at(800)] * 20))
    assert screening.accepted == kept
    assert ("reset the volume" in screening.warning) == warned


@pytest.mark.parametrize("image_clock_s", [-4, -1, 1, 3600])
def test_clocks_that_disagree_are_named_and_nothing_is_kept(image_clock_s):
    events = list(apart(sweep([at(z / 2) for z in range(200)]), image_clock_s))
    early_poses = [event for event in events[:200] if isinstance(event, Pose)]
    screening, _ = screened(early_poses + events[200:])
    assert screening.accepted == 0
    assert any(f"{abs(image_clock_s):.1f} s" in text and "clocks" in text for text in screening.problems.values())


def test_images_stamped_before_the_first_pose_are_put_down_to_the_clocks():
    screening, _ = screened(apart(sweep([at(z / 2) for z in range(40)]), -4))
    assert screening.skipped == {"invalid_pose": 1, "clocks_disagree": 39}  # It takes two frames to tell.


def test_a_slight_lead_is_warned_of():
    screening, _ = screened(apart(sweep([at(z / 2) for z in range(40)]), -0.5))
    assert "stamped 0.5 s after" in screening.warning


@pytest.mark.parametrize("batch", [30, 120])
def test_poses_sent_ahead_in_batches_are_on_the_same_clock(batch):
    events = list(apart(sweep([at(z / 2) for z in range(120)])))
    ordered = sorted(enumerate(events), key=lambda pair: (pair[0] // (2 * batch), pair[0] % 2))
    assert not screened(event for _, event in ordered)[1]


@pytest.mark.parametrize("lag_s", [-1.5, 1.5])
def test_a_long_lag_that_is_configured_is_no_disagreement(lag_s):
    events = apart(sweep([at(z / 2) for z in range(40)]), lag_s)
    assert not screened(events, Config(CALIBRATED.transforms, lag_s=lag_s))[1]


def test_an_inspection_gives_the_pipelines_fates_and_words(model):
    frames = sweep([at(60 + min(number, 20), 25 if number == 9 else 0) for number in range(30)])
    pipeline = Pipeline(CALIBRATED, model)
    inspection = Inspection(CALIBRATED)
    for frame in frames:
        pipeline.process(frame)
        inspection.add(frame)
    report = inspection.report()
    assert pipeline.skipped.keys() == {"pose_jump", "repeated_pose"}
    assert report["frames"] == {"usable": pipeline.compounded, **pipeline.skipped}
    assert report["warnings"] == list(pipeline.problems.values())


@pytest.mark.parametrize(
    ("probes", "cause"),
    [
        ([at(40)] * 12, "repeats one pose"),
        ([at(40)] * 4, "repeats one pose"),
        ([at(0.5 + z / 1000) for z in range(12)], "in metres"),
        ([np.diag([1, 1, -1, 1]) @ at(z) for z in range(12)], "left-handed"),
    ],
)
def test_check_info_and_reconstruct_refuse_a_file_in_the_same_words(cli, tmp_path, probes, cause):
    with SequenceWriter(tmp_path / "sweep.mha") as writer:
        for frame in sweep(probes):
            writer.write(frame)
    (tmp_path / "probe.toml").write_text(f"[transforms]\nImageToProbe = {SCALE.tolist()}")
    given = ("sweep.mha", "--config", "probe.toml")
    facts = json.loads(cli("info", *given, "--json"))
    assert not facts["ready"]
    assert cause in facts["missing"][0]
    assert cause in cli("check", *given, fails=True)
    assert cause in cli("reconstruct", *given, "-o", "volume.nrrd", fails=True)
    assert not (tmp_path / "volume.nrrd").exists()


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("fibula/sweep.igs.mha", "fibula/config.xml"),
        ("plus/BoneUltrasound_L14.igs.mha", "plus/BoneUltrasound_L14_config.xml"),
        ("plus/SpinePhantomFreehand.igs.mha", "plus/SpinePhantomFreehand_config.xml"),
    ],
)
def test_a_clean_real_sweep_loses_next_to_nothing(data, name, config):
    screening, skipped = screened(open_sweep(data / name), read_config(data / config))
    assert len(skipped) < 0.005 * screening.accepted
