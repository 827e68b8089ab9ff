"""One patient's work never reaches the next, and nothing is cleared unsaved."""

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sonostream import (
    Control,
    Frame,
    Pose,
    Scan,
    Sender,
    SonostreamError,
    Subscriber,
    open_sweep,
    read_volume,
    write_volume,
)
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream import protocol

from scenes import SCALE, eventually, plate_frame, plate_image, plates, send, small_scan
from wire import TOKEN, frame_message


def test_a_reset_saves_the_volume_privately_and_never_overwrites(address, tmp_path):
    with Control(address) as control:
        saved = []
        for count in (2, 5):
            send(address, plates(count))
            live = control.snapshot()
            saved += control.reset()
            kept = read_volume(saved[-2])
            assert np.array_equal(kept.voxels, live.voxels)
            assert np.allclose(kept.voxel_to_reference, live.voxel_to_reference)
        assert control.reset() == []
    assert len(set(saved)) == 4
    everything = [tmp_path / "cases", *(tmp_path / "cases").rglob("*")]
    assert sys.platform == "win32" or {path.stat().st_mode & 0o077 for path in everything} == {0}


def test_a_live_volume_is_saved_before_a_reset_whatever_is_asked(address):
    send(address, plates(2), source="live")
    send(address, plates(2))
    with Control(address) as control:
        assert control.reset("replay", save=False) == []
        assert read_volume(control.reset("live", save=False)[0]).voxels.max() > 0.5


def test_frames_sent_during_a_reset_wait_and_join_the_new_volume(wire, faulty_disk):
    wire.say(frame_message(1))
    wire.settle()
    faulty_disk.moving.clear()
    wire.say(protocol.encode(protocol.GiveCommand("reset", id=7, token=TOKEN)))
    for seq in range(2, 6):
        wire.say(frame_message(seq), now=seq)
        wire.hub.step(seq)
    assert wire.hub.status(6).probes["p"] == protocol.Counts(5, 1, 4, {})
    faulty_disk.moving.set()
    eventually(lambda: wire.settle(now=7) == protocol.Counts(4, 4, 0, {}))


def test_a_calibration_sent_once_outlives_a_reset_and_a_new_case(address):
    def frame(z_mm):
        return Frame(plate_image(seed=z_mm), {"ProbeToReference": rigid((0, 0, 0), (0, 0, z_mm))}, time_s=100 + z_mm)

    with Sender(server=address) as sender, Control(address) as control:
        sender.send(Pose({"ImageToProbe": SCALE}, 1.0))
        for z_mm, then in enumerate([control.reset, control.new_case, control.status, control.status]):
            sender.send(frame(z_mm))
            sender.flush()
            then()
            eventually(lambda: control.greet().case_age_s > 0.5)
    assert sender.fates["compounded"] == 4


def test_a_new_case_shares_nothing_with_the_last(serving, phantom, tmp_path):
    with serving(record=True, case="../A: first?") as server, Control(server.address) as control:  # noqa: SIM117
        with Sender(server=server.address) as live, closing(Sender(server=server.address, source="replay")) as replay:
            live.send(plate_frame())
            live.flush()
            control.load_ct(from_mesh(phantom.mesh))
            control.send_volume(small_scan())
            assert len(control.new_case("B")) == 2
            status = control.status()
            assert (status.case.name, status.probes, status.registration, status.volumes) == ("B", {}, None, [])
            assert status.services == {}
            for frame in plates(2, first=50):
                live.send(frame)
                live.flush()
            assert control.snapshot().voxel_to_reference[2, 3] > 40
            with pytest.raises(SonostreamError, match="new case"):
                replay.send(plate_frame())
                replay.flush()
    recordings = sorted(path.relative_to(tmp_path / "cases") for path in tmp_path.rglob("*.mcap"))
    assert sorted(path.parent.name[16:] for path in recordings) == ["B", "_A_first_"]


def test_a_ct_or_a_scan_that_was_meant_for_the_last_case_is_refused(address, phantom):
    with Control(address) as late, Control(address) as operator:
        late.status()
        operator.new_case("B")
        late.status()  # Seeing the new case does not make the CT that it has read that patient's.
        with pytest.raises(SonostreamError, match="has ended"):
            late.load_ct(from_mesh(phantom.mesh))
        with pytest.raises(SonostreamError, match="has ended"):
            late.send_volume(small_scan())
        assert (operator.status().registration, operator.status().volumes) == (None, [])
        late.join_case()
        assert late.send_volume(small_scan()) == 1
        assert operator.send_volume(small_scan()) == 2


def test_a_command_that_was_meant_for_the_last_case_is_refused(address):
    with Control(address) as late, Control(address) as operator:
        late.status()
        operator.new_case("B")
        send(address, plates(2))
        for _ in range(2):
            with pytest.raises(SonostreamError, match="has ended"):
                late.reset()
        assert late.status().probes["replay"].compounded == 2
        assert late.pause() == "replay"


def test_a_replay_of_volumes_stops_at_a_new_case(address, launch, tmp_path):
    write_volume(tmp_path / "scan.nrrd", small_scan())
    process, _ = launch("replay", "scan.nrrd", "--loop", "--speed", 20, "--server", address)
    with Control(address) as control:
        control.new_case("B")
        assert process.wait(60) != 0
        assert "case" in process.stderr.read()
        assert control.status().volumes == []


def frozen(pixels, z_mm):
    """The same picture through a frame grabber's noise, with a counter that ticks."""
    rng = np.random.default_rng(z_mm)
    noisy = np.clip(pixels + rng.integers(-1, 2, pixels.shape), 0, 255).astype(np.uint8)
    noisy[2:10, 2:20] = rng.choice([0, 255], (8, 18))
    return replace(plate_frame(z_mm), pixels=noisy)


def test_a_pause_and_a_frozen_image_do_not_slip_into_the_next_case(serving, tmp_path):
    with serving(record=True) as server, Sender(server=server.address) as scanner, Control(server.address) as control:

        def show(*frames):
            for frame in frames:
                scanner.send(frame)
                scanner.flush()

        show(*plates(3))
        control.pause()
        control.new_case("B")
        show(*(frozen(plate_image(seed=2), z_mm) for z_mm in range(3, 6)))
        assert control.status().details["live"].paused
        control.resume()
        show(*(frozen(plate_image(seed=2), z_mm) for z_mm in range(6, 9)))
        assert control.status().probes["live"] == protocol.Counts(6, 0, 0, {"earlier_case": 6})
        assert "Unfreeze" in control.status().details["live"].problems["earlier_case"]
        with pytest.raises(SonostreamError, match="no mapped frame"):
            control.latest()
        show(*plates(2, first=9))
        assert control.status().probes["live"].compounded == 2
    (recording,) = tmp_path.glob("cases/*-B/*.mcap")
    assert len(open_sweep(recording)) == 2


def test_a_frozen_image_stays_out_after_a_restart_and_after_a_resume(serving):
    with serving() as server:
        send(server.address, plates(3), source="live")
    for options in ({}, {"resume": True}):
        with serving(**options) as server:
            assert send(server.address, [frozen(plate_image(seed=2), 5)], source="live") == {"earlier_case": 1}


def test_a_frozen_image_stays_out_of_every_later_case_and_of_an_earlier_one(serving):
    with serving(case="earlier"):
        pass
    with serving() as server, Control(server.address) as control:
        send(server.address, plates(3), source="live")
        control.new_case("mistyped")
        control.new_case("C")
    for options in ({"resume": True}, {}, {}, {"resume": True, "case": "earlier"}):
        with serving(**options) as server:
            assert send(server.address, [frozen(plate_image(seed=2), 5)], source="live") == {"earlier_case": 1}


def test_the_last_patients_cine_stays_out_when_the_frozen_scanner_is_wound_back(address):
    with Control(address) as control:
        send(address, plates(8), source="live")
        control.new_case()
    wound_back = [frozen(plate_image(seed=seed), 20 + step) for step, seed in enumerate([7, 7, 6, 5, 4, 3, 4])]
    assert send(address, wound_back + plates(2, first=27), source="live") == {"earlier_case": 7, "compounded": 2}


def test_an_image_that_is_frozen_from_the_start_leaves_nothing_in_the_volume(address):
    send(address, [frozen(plate_image(seed=99), z_mm) for z_mm in range(6)] + plates(2, first=40), source="live")
    with Control(address) as control:
        assert control.status().probes["live"].skipped["frozen_image"] == 6
        assert control.snapshot().voxel_to_reference[2, 3] > 30


def test_a_scan_can_be_saved_from_the_server_and_replayed_from_a_recording_begun_after_it(serving, cli, tmp_path):
    with serving() as server, Control(server.address) as control:
        control.send_volume(small_scan(1))
        control.record()
        control.send_volume(small_scan(2))
        recording = tmp_path / "cases" / control.status().case.file
        control.new_case()
        assert cli("replay", recording, "--speed", "max", "--server", server.address).count("Sent volume") == 2
        cli("save", "scan.nrrd", "--scan", 1, "--server", server.address)
    assert np.array_equal(read_volume(tmp_path / "scan.nrrd").voxels, small_scan(1).voxels)


def test_an_idle_scanners_first_scan_in_a_new_case_is_kept(address):
    with Sender(server=address) as scanner, Control(address) as control:
        for seed in range(2):
            scanner.send(Scan(small_scan(seed)))
            scanner.flush()
            assert np.array_equal(control.held_volume(1).voxels, small_scan(seed).voxels)
            control.new_case()
            eventually(lambda: control.greet().case_age_s > 0.5)
    assert scanner.fates == {"stored": 2}


def test_a_paused_probe_can_be_resumed_before_it_joins_the_next_case(address):
    send(address, plates(1), source="live")
    with Control(address) as control:
        control.pause()
        control.new_case()
        assert control.resume() == "live"
    assert send(address, plates(1, first=5), source="live") == {"compounded": 1}


def test_a_subscriber_forgets_the_last_case(address):
    with Subscriber(address) as results, Control(address) as control:
        send(address, plates(1))
        first = results.receive(20)
        control.new_case()
        send(address, plates(1))
        assert first.case != results.receive(20).case == results.case == control.status().case.id


def test_every_scan_is_kept_with_the_poses_at_its_time(serving):
    with serving() as server, Control(server.address) as control:
        for seed in range(6):
            assert control.send_volume(small_scan(seed)) == seed + 1
        poses = [Pose({"ProbeToReference": rigid((0, 0, 0), (0, 0, z_mm))}, z_mm / 100) for z_mm in (10, 20)]
        assert send(server.address, [poses[0], Scan(small_scan(6), time_s=0.15), poses[1]]) == {"stored": 1}
    with serving(resume=True) as server, Control(server.address) as control:
        assert [held.number for held in control.status().volumes] == [1, 2, 3, 4, 5, 6, 7]
        for seed in range(7):
            assert np.array_equal(control.held_volume(seed + 1).voxels, small_scan(seed).voxels)
        header, _ = control.request(protocol.GetVolume(7), protocol.HeldScan)
        assert header.transforms["ProbeToReference"][11] == pytest.approx(15)
        with pytest.raises(SonostreamError, match="volumes 1 to 7"):
            control.held_volume(8)


@pytest.mark.parametrize("order", [Control.reset, Control.new_case])
def test_nothing_is_cleared_while_the_disk_is_full(serving, faulty_disk, tmp_path, order):
    with serving(case="A") as server, Control(server.address) as control, Sender(server=server.address) as scanner:
        send(server.address, plates(2))
        faulty_disk.full = True
        send(server.address, plates(2, first=2))
        assert "CANNOT BE SAVED" in control.status().case.problem
        files = set(tmp_path.rglob("*"))
        with pytest.raises(SonostreamError, match="No space left"):
            order(control)
        assert (control.status().case.name, control.status().probes["replay"].compounded) == ("A", 4)
        assert set(tmp_path.rglob("*")) == files
        scanner.send(plate_frame())
        scanner.flush()
        assert scanner.fates == {"compounded": 1}
        before = control.snapshot(probe="replay")
        faulty_disk.full = False
        eventually(lambda: not control.status().case.problem)
        saved = order(control, "replay") if order is Control.reset else order(control)
        (bone,) = [path for path in saved if path.endswith("replay-bone.nrrd")]
        assert np.array_equal(read_volume(bone).voxels, before.voxels)


def test_a_server_that_cannot_save_at_the_end_says_so(serving, faulty_disk):
    with pytest.raises(SonostreamError, match=r"CANNOT BE SAVED.*No space left"), serving() as server:
        faulty_disk.full = True
        send(server.address, plates(2))


def test_a_folder_that_cannot_hold_a_case_is_refused_at_the_start(serving, faulty_disk, tmp_path):
    faulty_disk.full = True
    with pytest.raises(SonostreamError, match=r"Cannot keep a case in .*No space left"), serving():
        pass
    assert not [path for path in (tmp_path / "cases").iterdir() if path.is_dir()]
    (tmp_path / "cases").rename(tmp_path / "moved")
    (tmp_path / "cases").write_text("in the way")
    with pytest.raises(SonostreamError, match="Cannot keep a case in"), serving():
        pass


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not move a folder that is in use")
@pytest.mark.parametrize("gone", ["its folder", "its volume"])
def test_a_case_whose_files_are_removed_is_written_again(serving, phantom, tmp_path, gone):
    with serving() as server, Control(server.address) as control:
        send(server.address, plates(2))
        control.load_ct(from_mesh(phantom.mesh))
        if gone == "its folder":
            (tmp_path / "cases" / control.status().case.folder).rename(tmp_path / "moved")
            control.pause()
        else:
            for path in tmp_path.glob("cases/*/volume-*"):
                path.unlink()
            send(server.address, plates(2, first=2))
        eventually(lambda: not (case := control.status().case).problem and not case.unsaved_s)
        assert "Files were removed" in control.status().case.notes[0]
        before = control.snapshot()
    with serving(resume=True) as server, Control(server.address) as control:
        assert np.array_equal(control.snapshot().voxels, before.voxels)
        assert len(control.ct()) > 100


def test_long_names_keep_the_channel_and_stay_in_the_cases_folder(serving, tmp_path):
    with serving(case="患" * 100) as server, Control(server.address) as control:
        send(server.address, plates(1), probe="..\\" + "探" * 60)
        saved = [Path(path) for path in control.reset()]
        assert control.status().case.name == "患" * 100
        folder = tmp_path / "cases" / control.status().case.folder
    assert [path.name.rpartition("-")[2] for path in saved] == ["bone.nrrd", "intensity.nrrd"]
    assert {path.parent for path in saved} == {folder}


def test_a_first_frame_waits_for_a_calibration_that_comes_just_behind_it(wire):
    wire.say(frame_message(1, transforms={"ProbeToReference": np.eye(4).ravel().tolist()}), now=1.0)
    wire.hub.step(1.01)
    calibration = protocol.PoseHeader(
        sender="s", seq=2, time_s=0.0, transforms={"ImageToProbe": SCALE.ravel().tolist()}
    )
    wire.say(protocol.encode(calibration), now=1.02)
    assert wire.settle(now=1.03) == protocol.Counts(1, 1, 0, {})
