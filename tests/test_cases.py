import errno
import json
import logging
import os
import sys
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader

from sonostream import Control, Pipeline, Sender, SonostreamError, Subscriber, Volume, open_sweep, read_volume
from sonostream.engine.events import Drop
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.engine.volume.pages import Pages
from sonostream.stream.recording import writer
from sonostream.stream.recording.playback import RecordedSweep
from sonostream.stream.server import case
from sonostream.stream.server.settings import Settings

from scenes import eventually, free_port, plate_frame
from wire import Wire, frame_message


def send(address, frames, config=None, probe=None):
    with Sender(config, address, probe, "replay") as sender:
        for frame in frames:
            sender.send(frame)


def plates(count, first=0):
    return [plate_frame(z, z) for z in range(first, first + count)]


def replayed(path, model, **choice):
    pipeline = Pipeline(model=model)
    for event in RecordedSweep(path, **choice).events():
        pipeline.handle(event)
    return pipeline


def test_a_reset_saves_the_volume_privately_and_never_overwrites(address, tmp_path):
    with Control(address) as control:
        saved = []
        for count in (2, 5):
            send(address, plates(count))
            live = control.snapshot()
            saved += control.reset()
            kept = read_volume(saved[-2])
            assert np.array_equal(kept.voxels, live.voxels) and np.allclose(
                kept.voxel_to_reference, live.voxel_to_reference
            )
        assert control.reset() == []
    assert len(set(saved)) == 4
    assert sys.platform == "win32" or {os.stat(path).st_mode & 0o077 for path in (*saved, tmp_path / "cases")} == {0}  # noqa: PTH116


def test_a_new_case_shares_nothing_with_the_last(serving, phantom, tmp_path):
    with serving(record=True, case="../A: first?") as server, Control(server.address) as control:  # noqa: SIM117
        with Sender(server=server.address) as live, closing(Sender(server=server.address, source="replay")) as replay:
            live.send(plate_frame())
            live.flush()
            control.load_ct(from_mesh(phantom.mesh))
            control.send_volume(Volume(np.zeros((40, 40, 40), np.uint8), np.diag([0.6, 0.6, 0.6, 1])))
            assert len(control.new_case("B")) == 2
            status = control.status()
            assert (status.case.name, status.probes, status.registration, status.volumes) == ("B", {}, None, [])
            for frame in plates(2, first=50):
                live.send(frame)
                live.flush()
            assert control.snapshot().voxel_to_reference[2, 3] > 40
            with pytest.raises(SonostreamError, match="new case"):
                replay.send(plate_frame())
                replay.flush()
    assert sorted(path.name[16:] for path in (tmp_path / "cases").glob("*.mcap")) == ["B.mcap", "_A_first_.mcap"]


def test_a_recording_alone_gives_the_same_volume_before_and_after_a_reset(serving, cli, phantom, frames, tmp_path):
    with serving(record=True) as server, Control(server.address) as control:
        send(server.address, frames[:30], phantom.config)
        before = control.snapshot()
        control.reset()
        for command, part in ((control.pause, frames[60:65]), (control.resume, frames[65:90])):
            command()
            send(server.address, part, phantom.config)
        after, counts = control.snapshot(), control.status().probes["replay"]
    (path,) = (tmp_path / "cases").glob("*.mcap")
    assert (
        json.loads(cli("reconstruct", path, "-o", "after.nrrd", "--json"))["skipped"] == counts.skipped == {"paused": 5}
    )
    cli("reconstruct", path, "-o", "before.nrrd", "--until", "reset")
    cli("convert", path, "-o", "first.mha", "--until", "reset:1")
    cli("reconstruct", "first.mha", "--config", "first.mha.toml", "-o", "converted.nrrd")
    for name, volume in (("after", after), ("before", before), ("converted", before)):
        assert np.allclose(read_volume(tmp_path / f"{name}.nrrd").voxels, volume.voxels, atol=1e-5)
    with serving() as other, Control(other.address) as control:
        cli("replay", path, "--speed", "max", "--server", other.address)
        assert np.array_equal(control.snapshot().voxels, after.voxels)
    with path.open("rb") as file:
        assert sum(1 for _ in make_reader(file).iter_messages(log_time_order=False)) == 1 + 60 + 3


def test_frames_lost_to_overload_are_recorded_with_their_pixels(model, tmp_path):
    wire = Wire(model, Settings(folder=tmp_path, record=True))
    for seq in range(1, 11):
        wire.say(frame_message(seq), now=seq / 10)
    assert not any(reply["type"] == "received" for reply in wire.replies)
    wire.settle(now=1.0)
    wire.hub.close(1.0)
    assert [reply["type"] for reply in wire.replies[1:]] == ["received", "fate"] * 10
    (path,) = tmp_path.glob("*.mcap")
    assert len(list(open_sweep(path))) == 10
    assert sum(isinstance(event, Drop) for event in RecordedSweep(path).events()) == 7


@pytest.fixture(scope="module")
def small_recording(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    wire = Wire(model, Settings(folder=folder, record=True))
    for seq in range(1, 4):
        wire.say(frame_message(seq))
    wire.hub.close(0)
    return next(folder.glob("*.mcap")).read_bytes()


@given(st.integers(0, 31_000))
def test_a_recording_cut_anywhere_gives_its_whole_frames_and_says_so(small_recording, tmp_path, cut):
    (path := tmp_path / "cut.mcap").write_bytes(small_recording[: -60 - cut])
    sweep = open_sweep(path)
    assert len(list(sweep)) == 2 and "not closed" in sweep.warning


@given(st.integers(0, 900), st.integers(0, 9), st.binary(max_size=9))
@pytest.mark.parser
def test_a_damaged_recording_is_read_or_refused(small_recording, tmp_path, at, length, junk):
    (path := tmp_path / "damaged.mcap").write_bytes(small_recording[:at] + junk + small_recording[at + length :])
    try:
        assert len(list(open_sweep(path))) <= 3
    except SonostreamError as error:
        assert "damaged.mcap" in str(error)


def test_a_copy_of_the_pages_is_of_the_moment_that_it_began(model):
    pipeline = Pipeline(model=model)
    for frame in plates(8):
        pipeline.process(frame)
    before, batches = pipeline.volume.snapshot(), []
    for batch, frame in zip(
        pipeline.volume._pages.copy_out(64), (plate_frame(3, seed) for seed in range(999)), strict=False
    ):
        batches.append(batch)
        pipeline.process(frame)
    pipeline.volume._pages = Pages()
    pipeline.volume._pages.copy_in(batches)
    assert np.array_equal(pipeline.volume.snapshot().voxels, before.voxels)


@pytest.mark.parametrize("damage", [False, True])
def test_resuming_gives_the_same_volume_from_a_checkpoint_or_without(
    serving, phantom, frames, reconstructed, tmp_path, monkeypatch, caplog, damage
):
    monkeypatch.setattr(case, "CHECKPOINT_FRAMES", 60)
    with serving(record=True, case="hip") as server, Control(server.address) as control:
        control.load_ct(from_mesh(phantom.mesh))
        send(server.address, frames[:100], phantom.config)
        (checkpoint,) = eventually(lambda: list((tmp_path / "cases").glob("*.checkpoint")))
    if damage:
        checkpoint.write_bytes(checkpoint.read_bytes()[:-1000])
    with serving(record=True) as server, Control(server.address) as control:
        assert control.status().probes == {}  # The next patient's case starts empty.
    with (
        caplog.at_level(logging.INFO),
        serving(record=True, resume=True) as server,
        Control(server.address, 60) as control,
    ):
        assert (control.status().case.name, control.status().probes["replay"].received) == ("hip", 100)
        assert control.status().registration is not None
        send(server.address, frames[100:], phantom.config)
        assert np.array_equal(control.snapshot().voxels, reconstructed.volume.snapshot().voxels)
    assert ("from a checkpoint and 40 recorded events" in caplog.text) != damage


def test_resuming_never_returns_to_the_patient_before_a_new_case(serving):
    with serving(record=True) as server, Control(server.address) as control:
        send(server.address, plates(2))
        control.new_case()
        begun = control.status().case.id
    with serving(record=True, resume=True) as server, Control(server.address) as control:
        assert (control.status().case.id, control.status().probes) == (begun, {})


def test_a_killed_server_loses_no_frame_and_its_clients_carry_on(
    launch, cli, phantom, frames, reconstructed, model, tmp_path
):
    options = ("serve", "--port", free_port(), "--record", "cases")
    process, address = launch(*options)
    assert "Another server is recording" in cli("serve", "--port", 0, "--record", "cases", fails=True)
    with Sender(phantom.config, address, source="replay", timeout_s=120) as sender, Subscriber(address) as watching:
        for index, frame in enumerate(frames):
            sender.send(frame)
            if index in (40, 97):
                process.kill()
                process.wait()
                process, _ = launch(*options, "--resume")
        sender.flush()
        eventually(
            lambda: (
                watching.receive(0.1) is None and watching.status and watching.status.probes["replay"].compounded == 150
            )
        )
    assert sender.fates == {"compounded": 150}
    with Control(address) as control:
        assert np.allclose(control.snapshot().voxels, reconstructed.volume.snapshot().voxels, atol=1e-5)
    (path,) = (tmp_path / "cases").glob("*.mcap")
    assert np.array_equal(replayed(path, model).volume.snapshot().voxels, reconstructed.volume.snapshot().voxels)


def test_a_slow_disk_holds_up_acknowledgements_but_not_frames(serving, monkeypatch):
    disk, put = threading.Event(), writer.Recorder._put
    monkeypatch.setattr(writer.Recorder, "_put", lambda *arguments: disk.wait(60) and put(*arguments))
    with serving(record=True) as server, Subscriber(server.address) as results, Sender(server=server.address) as sender:
        for frame in plates(5):
            assert sender.send(frame) == results.receive(20).seq
        sender.poll()
        assert not sender.fates
        disk.set()
    assert sender.fates == {"compounded": 5}


def test_a_full_disk_stops_the_recording_loudly_and_not_the_processing(serving, monkeypatch, caplog, tmp_path):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with serving(record=True) as server, Control(server.address) as control:
        send(server.address, plates(3))
        with monkeypatch.context() as patch:
            patch.setattr(writer.Recorder, "_put", full)
            send(server.address, plates(4, first=3))
        status = control.status()
        assert status.probes["replay"].compounded == 7 and not status.case.recording
        assert "RECORDING HAS STOPPED. No space left" in status.case.problem and status.case.problem in caplog.text
        control.record()
        send(server.address, plates(2, first=7))
        assert control.status().case.recording
    assert sorted(len(open_sweep(path)) for path in (tmp_path / "cases").glob("*.mcap")) == [2, 3]


def test_a_volume_that_cannot_be_saved_is_kept_for_another_try(serving, tmp_path):
    (tmp_path / "cases").write_text("in the way")
    with serving() as server, Control(server.address) as control:
        send(server.address, plates(2))
        with pytest.raises(SonostreamError, match="could not be saved"):
            control.reset()
        (tmp_path / "cases").unlink()
    assert len(list((tmp_path / "cases").glob("*.nrrd"))) == 2


def test_a_recording_of_two_probes_needs_one_chosen(serving, model, tmp_path):
    with serving(record=True) as server:
        send(server.address, plates(2), probe="a")
        send(server.address, [replace(frame, time_s=1) for frame in plates(3)], probe="b")
    (path,) = (tmp_path / "cases").glob("*.mcap")
    with pytest.raises(SonostreamError, match=r"frames of a, b\. Choose"):
        open_sweep(path)
    assert replayed(path, model, probe="b").compounded == 3
