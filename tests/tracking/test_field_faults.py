"""Faults of a theatre that the other files do not cover."""

import json
from dataclasses import replace

import msgpack
import numpy as np
import pytest

from sonostream import Config, Control, Frame, Pipeline, Pose, Sender, SequenceWriter, SonostreamError, read_mesh
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.engine.tracking.lag import floor_row, measure_lag, still_background
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.faults import FAULTS, LAG_S, with_faults

from scenes import SCALE, eventually, plate_frame, plate_image
from wire import frame_message

CALIBRATED = Config({"ImageToProbe": SCALE.tolist()})


def pose_message(seq, time_s, z_mm):
    transforms = {"ImageToReference": (rigid((0, 0, 0), (0, 0, z_mm)) @ SCALE).ravel().tolist()}
    return [
        msgpack.packb({"v": 1, "type": "pose", "sender": "s", "seq": seq, "time_s": time_s, "transforms": transforms})
    ]


def test_a_frame_waits_for_the_pose_after_it_and_the_first_has_none_before(wire):
    wire.say(frame_message(1, transforms={}, time_s=0.99))
    wire.say(pose_message(2, 1.0, 0))
    wire.say(frame_message(3, transforms={}, time_s=1.04))
    assert wire.settle().waiting == 1
    wire.say(pose_message(4, 1.05, 50))
    assert wire.settle().compounded == 1
    fates = [(reply["seq"], reply["fate"]) for reply in wire.replies if reply["type"] == "fate"]
    assert fates == [(1, "invalid_pose"), (2, "applied"), (3, "compounded"), (4, "applied")]
    reply = wire.ask("get_latest")
    assert reply["image_to_reference"][11] == pytest.approx(40)


def test_a_frame_does_not_wait_for_ever(wire):
    wire.say(pose_message(1, 1.0, 0))
    wire.say(frame_message(2, transforms={}, time_s=3600))
    assert wire.settle(now=0.2).skipped == {"invalid_pose": 1}
    assert "NO_POSE_AT_THIS_TIME" in wire.replies[-1]["message"]


def test_poses_with_one_timestamp_are_not_guessed_between(model):
    pipeline = Pipeline(CALIBRATED, model)
    for z in (0, 5):
        pipeline.handle(Pose({"ProbeToReference": rigid((0, 0, 0), (0, 0, z))}, 0.0))
    assert "REPEATED_TIMESTAMP" in pipeline.process(Frame(plate_image())).message


def test_with_the_lag_set_a_forward_and_a_return_sweep_give_one_surface(model):
    """The floor slopes, so a lag shifts it up on the way out and down on the way back."""
    along = np.abs(np.arange(-30, 31)) * 0.7
    frames = [
        Frame(plate_image(12 + 0.6 * z, n), {"ProbeToReference": rigid((0, 0, 0), (0, 0, z))}, n / 30)
        for n, z in enumerate(along)
    ]

    def error_mm(lag_s):
        pipeline = Pipeline(Config(CALIBRATED.transforms, lag_s=lag_s), model)
        for event in sorted(
            with_faults(frames, {"lag"}), key=lambda event: event.time_s + 0.04 * isinstance(event, Frame)
        ):
            pipeline.handle(event)
        volume = pipeline.volume.snapshot()
        z, y, _ = (np.argwhere(volume.voxels > 0.3) * 0.5 + volume.voxel_to_reference[2::-1, 3]).T
        return np.std(y - 0.6 * z)

    assert error_mm(LAG_S) < 0.7 < 1.5 < error_mm(0)


def test_the_lag_of_a_simulated_water_tank_is_measured(cli, tmp_path):
    def height_mm(time_s):
        return 20 + 8 * np.sin(2.1 * time_s) + 2 * np.sin(5 * time_s)

    with SequenceWriter(tmp_path / "video.mha") as video, SequenceWriter(tmp_path / "tracker.mha") as tracker:
        for n in range(120):
            video.write(Frame(plate_image(height_mm(1 + n / 20 - 0.083), n), time_s=1 + n / 20))
        for time_s in np.arange(480) / 60:
            pose = rigid((0, 0, 0), (0, -height_mm(time_s), 0))
            tracker.write(Frame(np.zeros((16, 16), np.uint8), {"ProbeToReference": pose}, time_s, image_valid=False))
    lag_s = json.loads(cli("calibrate-lag", "video.mha", "tracker.mha", "--json"))["lag_s"]
    assert lag_s == pytest.approx(0.083, abs=0.004)
    assert "swapped. Give the images, video.mha," in cli("calibrate-lag", "tracker.mha", "video.mha", fails=True)
    (tmp_path / "c.toml").write_text(f"[transforms]\nImageToProbe = {SCALE.tolist()}")
    cli(
        "reconstruct",
        "video.mha",
        "--poses",
        "tracker.mha",
        "--lag",
        lag_s,
        "--config",
        "c.toml",
        "-o",
        "v.nrrd",
        "--points",
        "p.ply",
    )
    assert np.abs(read_mesh(tmp_path / "p.ply").vertices[:, 1]).mean() < 0.3
    with pytest.raises(SonostreamError, match="hardly moves"):
        measure_lag([(n / 20 + 1, 100) for n in range(99)], [(n / 20, np.zeros(3)) for n in range(200)])


def test_the_floor_is_found_under_bars_that_never_move():
    def screen(row):
        pixels = np.zeros((120, 160), np.uint8)
        pixels[row : row + 3, 30:130] = 150
        pixels[108:114] = 255
        pixels[10:100:10, 4:22] = 255
        return pixels

    background = still_background([screen(row) for row in range(30, 90, 4)])
    assert floor_row(screen(50), background) == pytest.approx(51, abs=0.5)


def test_a_bumped_reference_withdraws_trust(address, phantom, frames):
    def sweep(part, bump):
        for frame in part:
            sender.send(replace(frame, transforms={"ProbeToReference": bump @ frame.transforms["ProbeToReference"]}))
            sender.flush()
        return eventually(lambda: (live := control.status().registration).current and live.result)

    with Control(address) as control, Sender(phantom.config, address, source="replay") as sender:
        control.load_ct(from_mesh(phantom.mesh))
        assert sweep(frames, np.eye(4)).trusted
        assert sweep(frames[20:50], np.eye(4)).trusted
        sweep(frames[20:50], rigid((0, 0, 0), (0, 4, 0)))
        result = sweep(frames[50:52], rigid((0, 0, 0), (0, 4, 0)))
        assert not result.trusted and "bumped" in result.doubts[0]


def test_with_every_fault_injected_each_frame_is_accounted_for(cli, address, recording):
    cli("replay", recording[0], "--config", recording[1], "--speed", "max", "--faults", "all", "--server", address)
    sent = sum(isinstance(event, Frame) for event in with_faults([plate_frame()] * 150, FAULTS))
    with Control(address) as control:
        status = control.status()
    counts = status.probes["replay"]
    assert counts.received == sent == counts.compounded + sum(counts.skipped.values())
    assert status.rejected_messages > 0 and counts.skipped["invalid_pose"] > 0
