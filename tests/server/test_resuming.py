"""A server that is stopped or killed brings back the right case, whole."""

import gzip
import json
import math
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from sonostream import Control, Pipeline, Sender, SonostreamError, Subscriber
from sonostream.engine.bone.models import SHIPPED
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.recording.playback import RecordedSweep
from sonostream.stream.server.settings import Settings
from sonostream.stream.server.sockets import Server
from sonostream.stream.storage import disk, saver

from scenes import SCALE, eventually, flip_bit, free_port, plates, send, small_scan
from wire import Wire, frame_message


@pytest.mark.parametrize("folder_option", ["--record", "--save-dir"])
def test_a_killed_server_loses_no_frame_and_its_clients_carry_on(
    launch, phantom, frames, reconstructed, model, tmp_path, folder_option
):
    options = ("serve", "--port", free_port(), folder_option, "cases")
    process, address = launch(*options)
    with Sender(phantom.config, address, source="replay", timeout_s=120) as sender, Subscriber(address) as watching:
        for index, frame in enumerate(frames):
            sender.send(frame)
            if index in (40, 97):
                process.kill()
                process.wait()
                process, _ = launch(*options, "--resume")
        sender.flush()
        eventually(
            lambda: not watching.receive(0.1) and watching.status and watching.status.probes["replay"].compounded == 150
        )
    assert sender.fates == {"compounded": 150}
    process.kill()
    process.wait()
    launch(*options, "--resume")
    with Control(address) as control:
        assert np.array_equal(control.snapshot().voxels, reconstructed.volume.snapshot().voxels)
        for note in control.status().case.notes:  # A kill can fall in the middle of writing one copy of the state.
            assert note.endswith("Its other copy was used, and nothing is lost.")
    if folder_option == "--save-dir":
        assert not list(tmp_path.rglob("*.mcap"))
        return
    (path,) = tmp_path.rglob("*.mcap")
    pipeline = Pipeline(model=model)
    for event in RecordedSweep(path).events():
        pipeline.handle(event)
    assert np.array_equal(pipeline.volume.snapshot().voxels, reconstructed.volume.snapshot().voxels)


def test_a_change_is_on_the_disk_within_two_seconds_without_anyone_asking(model, tmp_path, faulty_disk):
    wire = Wire(model, tmp_path)
    wire.say(frame_message(1), now=0.1)
    wire.settle(now=0.1)
    assert wire.hub.status(0.9).case.unsaved_s == pytest.approx(0.8)
    wire.settle(now=1.1)
    faulty_disk.dead = True
    wire.close()
    faulty_disk.revive()
    with Wire(model, tmp_path, resume=True) as resumed:
        assert resumed.settle().compounded == 1


@pytest.mark.parametrize("record", [False, True])
def test_a_pose_that_overtook_a_waiting_frame_is_not_taken_in_twice(model, tmp_path, faulty_disk, record):
    def pose(seq, time_s):
        matrix = (rigid((0, 0, 0), (0, 0, 10 * time_s)) @ SCALE).ravel().tolist()
        return frame_message(seq, type="pose", time_s=time_s, transforms={"ImageToReference": matrix})[:1]

    messages = [pose(1, 1.0), frame_message(2, transforms={}, time_s=1.25), pose(3, 1.1), pose(4, 1.2), pose(5, 1.3)]
    wire = Wire(model, tmp_path, record=record)
    for message in messages[:4]:
        wire.say(message, now=5)
    wire.ask("set_recording", on=record, now=5)
    faulty_disk.dead = True
    wire.close()
    faulty_disk.revive()
    with Wire(model, tmp_path, resume=True) as resumed:
        assert resumed.replies[0]["received_seq"] == 1
        for message in messages[1:]:
            resumed.say(message)
        assert resumed.settle().compounded == 1
        assert resumed.ask("get_latest")["image_to_reference"][11] == pytest.approx(12.5)


def test_the_ct_its_registration_the_findings_and_a_pause_come_back(serving, phantom, frames):
    with serving() as server, Control(server.address, 60) as control:
        send(server.address, frames, phantom.config)
        control.pause()
        control.load_ct(from_mesh(phantom.mesh), bone="spine")
        control.send_volume(small_scan())
        _, detection = control.detect("head")
        before = eventually(lambda: (live := control.status().registration).current and live)
        surface = control.ct()
    with serving(resume=True) as server, Control(server.address) as control:
        status = control.status()
        assert status.registrations["spine"].result == before.result and before.result.trusted
        assert status.registration.current
        assert status.details["replay"].paused
        assert np.array_equal(control.ct("spine"), surface)
        assert control.findings()[1].result == detection.result


def begin_b_after_a(serving, tmp_path, stop_recording=False):
    with serving(record=True, case="A") as server, Control(server.address) as control:
        send(server.address, plates(2))
        if stop_recording:
            control.record(False)
        control.new_case("B")
    return next(tmp_path.glob("cases/*-A")), next(tmp_path.glob("cases/*-B"))


def resumed_case(serving, **options):
    with serving(resume=True, **options) as server, Control(server.address) as control:
        status = control.status()
    return status.case.name, sum(counts.compounded for counts in status.probes.values())


def test_resuming_never_returns_to_the_patient_before(serving, tmp_path):
    a, b = begin_b_after_a(serving, tmp_path, stop_recording=True)
    for path in a.iterdir():
        os.utime(path, (2e9, 2e9))
    assert resumed_case(serving) == ("B", 0)
    for path in b.glob("*.mcap"):
        path.write_bytes(b"")
    assert resumed_case(serving, record=True) == ("B", 0)
    assert resumed_case(serving, case="A") == ("A", 2)
    assert resumed_case(serving) == ("A", 2)


@pytest.mark.parametrize("harm", ["empty its files", "delete its folder", "damage the list", "delete the list"])
def test_resuming_is_refused_when_the_current_case_is_in_doubt(serving, tmp_path, harm):
    _, b = begin_b_after_a(serving, tmp_path)
    if harm == "damage the list":
        flip_bit(tmp_path / "cases/current", 40)
    elif harm == "delete the list":
        (tmp_path / "cases/current").unlink()
    else:
        for path in b.iterdir():
            path.write_bytes(b"")
        if harm == "delete its folder":
            b.rename(tmp_path / "gone")
    with pytest.raises(SonostreamError, match=r"cannot be resumed|Name a case"):
        resumed_case(serving)
    assert resumed_case(serving, case="A") == ("A", 2)


def test_a_plain_start_by_mistake_costs_nothing_until_it_is_used(serving, tmp_path):
    with serving(case="A") as server:
        send(server.address, plates(2))
    with serving() as server, Control(server.address) as control:
        assert control.status().probes == {}
    assert len(list(tmp_path.glob("cases/*/"))) == 1
    assert resumed_case(serving) == ("A", 2)
    with serving() as server:
        send(server.address, plates(1))
    assert resumed_case(serving)[1] == 1


def test_a_case_that_was_used_on_a_full_disk_is_not_passed_over(model, tmp_path, faulty_disk):
    with Wire(model, tmp_path, case="A") as first:
        first.say(frame_message(1))
    second = Wire(model, tmp_path)
    faulty_disk.full = True
    second.say(frame_message(1, z_mm=50))
    assert "No space left" in second.close()
    faulty_disk.full = False
    with Wire(model, tmp_path, resume=True) as resumed:
        assert resumed.hub.case.info.id == second.hub.case.info.id


def test_two_servers_in_one_folder_each_resume_their_own_case(serving):
    with serving(case="left") as left, serving(case="right") as right:
        send(left.address, plates(1))
        send(right.address, plates(2))
        with pytest.raises(SonostreamError, match="Another server has"):
            resumed_case(serving, case="left")
    with pytest.raises(SonostreamError, match="Several servers"):
        resumed_case(serving)
    assert resumed_case(serving, port=left.port) == ("left", 1)
    assert resumed_case(serving, port=right.port) == ("right", 2)


def cut_short(serving, count, **options):
    """Scans live in a case whose server then stops without being told to."""
    with serving(**options) as server:
        send(server.address, plates(count, first=10 * count), source="live")
        server.stop = lambda: Server.stop(server, finished=False)
    return server.port


def test_a_later_server_on_another_port_does_not_take_an_unfinished_cases_place(serving):
    port = cut_short(serving, 1, case="left")
    cut_short(serving, 2, case="third")
    assert resumed_case(serving) == ("third", 2)
    assert resumed_case(serving, port=port) == ("left", 1)


def test_forgetting_resume_beside_the_cases_own_name_costs_nothing(serving):
    port = cut_short(serving, 2, case="P")
    with serving(case="P", port=port):
        pass
    assert resumed_case(serving, case="P") == ("P", 2)


def test_an_earlier_case_that_is_resumed_in_place_of_an_unfinished_one_takes_no_live_frame_unasked(serving):
    with serving(case="A") as server:
        send(server.address, plates(2, first=50), source="live")
    cut_short(serving, 2, case="B")
    with serving(resume=True, case="A") as server, Control(server.address) as control:
        assert "not the case that was cut short" in control.status().case.notes[0]
        for probe in ("live", "another"):
            assert send(server.address, plates(1, first=5), probe=probe, source="live") == {"paused": 1}
        control.resume("live")
        assert send(server.address, plates(1, first=52), source="live") == {"compounded": 1}


def test_a_case_is_used_although_its_folder_cannot_be_changed_at_that_moment(model, tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    with Wire(model, tmp_path) as wire:
        with monkeypatch.context() as read_only:
            read_only.setattr(disk, "remove", refuse)
            wire.say(frame_message(1))
        assert wire.settle().compounded == 1
    with Wire(model, tmp_path, resume=True) as wire:
        assert wire.settle().compounded == 1


def test_a_second_server_cannot_record_in_the_same_folder(serving):
    with (
        serving(record=True),
        pytest.raises(SonostreamError, match="Another server is recording"),
        serving(record=True),
    ):
        pass


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_closed_terminal_leaves_a_case_that_resume_alone_brings_back(launch, cli, program, recording, tmp_path):
    (tmp_path / "mine.json").write_bytes((SHIPPED / "classic.json").read_bytes())
    process, address = launch("serve", "--port", 0, "--config", recording[1], "--model", "mine.json", "--case", "hip")
    cli("replay", recording[0], "--speed", "max", "--server", address)
    process.send_signal(signal.SIGHUP)
    process.wait(60)

    process, _ = launch("serve", "--port", 0)
    process.terminate()
    log = process.stderr.read()
    assert "An unfinished case is waiting" in log and "-hip" in log

    with (tmp_path / "mine.json").open("a") as file:
        file.write("\n")
    process, address = launch("serve", "--port", 0, "--resume")
    cli("replay", recording[0], "--speed", "max", "--server", address)  # It still has the configuration.
    status = json.loads(cli("status", "--json", "--server", address))
    assert status["probes"]["replay"]["received"] == 300
    assert "mine.json has other weights" in status["case"]["notes"][0]
    process.terminate()
    process.wait(60)
    assert "made with the model mine.json" in program("serve", "--port", 0, "--resume", "--model", "paper", fails=True)


def test_resume_alone_finds_the_folder_that_the_last_server_used(launch, cli):
    port = free_port()
    for options in (("--case", "yesterday"), ("--case", "today", "--record", "elsewhere")):
        process, _ = launch("serve", "--port", port, *options)
        process.kill()
        process.wait()
    _, address = launch("serve", "--port", port, "--resume")
    case = json.loads(cli("status", "--json", "--server", address))["case"]
    assert (case["name"], case["recording"]) == ("today", True)


def scanned_case(serving, phantom, tmp_path, record=False):
    """It is saved only when that is asked for, so what lies where in its files does not depend on the clock."""
    with (
        mock.patch.object(saver, "INTERVAL_S", math.inf),
        serving(record=record) as server,
        Control(server.address) as control,
    ):
        send(server.address, plates(4))
        control.load_ct(from_mesh(phantom.mesh))
        control.send_volume(small_scan())
        return tmp_path / "cases" / control.status().case.folder, control.snapshot("coverage")


def zero_the_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(3000))


def test_damage_to_a_volume_costs_only_its_blocks_and_is_named(serving, phantom, tmp_path):
    folder, before = scanned_case(serving, phantom, tmp_path)
    damaged = sorted(folder.glob("volume-*"))
    for path in damaged:
        if path.stat().st_size > 100_000:
            flip_bit(path, 100_000)
    contents = [path.read_bytes() for path in damaged]
    for _ in range(2):  # It stays named, and the rest stays whole.
        with serving(resume=True) as server, Control(server.address) as control:
            (note,) = control.status().case.notes
            after = control.snapshot("coverage"), control.snapshot("bone")
        assert "is damaged: 1 of the" in note
        assert np.count_nonzero(after[0].voxels != before.voxels) <= 512 and after[1].voxels.max() > 0.5
    assert [path.read_bytes() for path in damaged] == contents


@pytest.mark.parametrize("damaged", ["volume-*", "state.*"])
def test_a_damaged_case_is_rebuilt_from_its_recording(serving, phantom, tmp_path, damaged):
    folder, before = scanned_case(serving, phantom, tmp_path, record=True)
    for path in folder.glob(damaged):
        zero_the_middle(path)
    with serving(resume=True) as server, Control(server.address) as control:
        assert "rebuilt from" in control.status().case.notes[0]
        assert np.array_equal(control.snapshot("coverage").voxels, before.voxels)
        assert np.array_equal(control.held_volume(1).voxels, small_scan().voxels)
        assert len(control.ct()) > 100


@pytest.mark.parametrize("copy", ["state.copy1", "state.copy2"])
def test_damage_to_one_copy_of_the_state_costs_nothing(serving, phantom, tmp_path, copy):
    folder, before = scanned_case(serving, phantom, tmp_path)
    flip_bit(folder / copy, 500)
    with serving(resume=True) as server, Control(server.address) as control:
        assert f"{copy} is damaged" in control.status().case.notes[0]
        assert np.array_equal(control.snapshot("coverage").voxels, before.voxels)


def test_a_damaged_ct_or_scan_is_never_used(serving, phantom, tmp_path):
    folder, _ = scanned_case(serving, phantom, tmp_path)
    for path in (*folder.glob("ct-*"), *folder.glob("scan-*")):
        flip_bit(path, 2000)
    with serving(resume=True) as server, Control(server.address) as control:
        assert control.status().registration is None
        assert "Load that CT again" in control.status().case.notes[0]
        with pytest.raises(SonostreamError, match="checksum"):
            control.held_volume(1)
        eventually(lambda: "That 3-D scan is lost" in control.status().case.notes[-1])


@pytest.mark.parametrize("damaged", ["ct-*", "scan-*"])
def test_a_damaged_ct_or_scan_is_taken_from_the_recording(serving, phantom, tmp_path, damaged):
    folder, _ = scanned_case(serving, phantom, tmp_path, record=True)
    flip_bit(next(folder.glob(damaged)), 2000)
    with serving(resume=True) as server, Control(server.address) as control:
        assert "recording" in eventually(lambda: control.status().case.notes)[0]
        assert np.array_equal(control.held_volume(1).voxels, small_scan().voxels) and len(control.ct()) > 100


def test_damage_early_in_a_recording_is_named_and_never_shortens_it(serving, phantom, tmp_path):
    folder, before = scanned_case(serving, phantom, tmp_path, record=True)
    (path,) = folder.glob("*.mcap")
    content = path.read_bytes()
    flip_bit(path, content.index(b"\xa5frame") + 200)
    with serving(resume=True) as server, Control(server.address) as control:
        assert "is damaged at byte" in eventually(lambda: control.status().case.notes)[0]
        assert np.array_equal(control.snapshot("coverage").voxels, before.voxels)
        send(server.address, plates(2, first=4))
    assert path.stat().st_size > len(content)
    assert len(RecordedSweep(path)) == 5


def test_a_format_1_recording_with_a_damaged_length_resumes_and_is_left_as_it_was(serving, tmp_path):
    content = bytearray(gzip.decompress((Path(__file__).parents[1] / "released/0.1.0/killed.mcap.gz").read_bytes()))
    (tmp_path / "whole.mcap").write_bytes(content)
    whole = RecordedSweep(tmp_path / "whole.mcap")
    record_at = content.rindex(b"\xa5probe", 0, content.index(b"\xa5frame")) - 32
    content[record_at + 4] ^= 0x10
    path = tmp_path / "cases" / "20260101-120000-old.mcap"
    path.parent.mkdir()
    path.write_bytes(content)
    with serving(resume=True, record=True) as server, Control(server.address) as control:
        status = control.status()
    assert f"damaged at byte {record_at:,}" in status.case.notes[0]
    assert status.probes[whole.probe].received == len(whole)  # The lost frame came before its reset.
    assert path.read_bytes() == content


def test_with_nothing_to_resume_the_server_says_so(model, tmp_path):
    with Server(0) as server, pytest.raises(SonostreamError, match="holds no case to resume"):
        server.run(model, Settings(tmp_path, resume=True))
