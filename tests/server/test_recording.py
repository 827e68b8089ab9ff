"""What a recording holds, and what damage to it costs."""

import json
import struct
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

from sonostream import Control, Frame, Pipeline, Pose, Sender, SonostreamError, Subscriber, open_sweep, read_volume
from sonostream.engine.events import Drop
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.recording import writer
from sonostream.stream.recording.playback import RecordedSweep
from sonostream.stream.recording.reader import Recording

from scenes import SCALE, plate_image, plates, send, small_scan
from wire import Wire, frame_message


def replayed(path, model, **choice):
    pipeline = Pipeline(model=model)
    for event in RecordedSweep(path, **choice).events(earlier_work=True):
        pipeline.handle(event)
    return pipeline


def test_a_recording_alone_gives_the_same_volume_before_and_after_a_reset(serving, cli, phantom, frames, tmp_path):
    with serving(record=True) as server, Control(server.address) as control:
        send(server.address, frames[:30], phantom.config)
        before = control.snapshot()
        control.reset()
        for command, part in ((control.pause, frames[60:65]), (control.resume, frames[65:90])):
            command()
            send(server.address, part, phantom.config)
        after = control.snapshot()
        status = control.status()
    path = tmp_path / "cases" / status.case.file
    counts = json.loads(cli("reconstruct", path, "-o", "after.nrrd", "--json"))
    assert counts["skipped"] == status.probes["replay"].skipped == {"paused": 5}
    cli("reconstruct", path, "-o", "before.nrrd", "--until", "reset")
    cli("convert", path, "-o", "first.mha", "--until", "reset:1")
    cli("reconstruct", "first.mha", "--config", "first.mha.toml", "-o", "converted.nrrd")
    for name, volume in (("after", after), ("before", before), ("converted", before)):
        assert np.allclose(read_volume(tmp_path / f"{name}.nrrd").voxels, volume.voxels, atol=1e-5)
    with serving() as other, Control(other.address) as control:
        cli("replay", path, "--speed", "max", "--server", other.address)
        assert np.array_equal(control.snapshot().voxels, after.voxels)


def test_a_recording_begun_in_mid_case_stands_alone(serving, cli, model, tmp_path):
    def frames(first):
        poses = [rigid((0, 0, 0), (0, 0, z_mm)) for z_mm in range(first, first + 4)]
        return [
            Frame(plate_image(seed=first + n), {"ProbeToReference": pose}, first + n) for n, pose in enumerate(poses)
        ]

    with serving() as server, Control(server.address) as control:
        send(server.address, [Pose({"ImageToProbe": SCALE}, 0.0), *frames(0)])
        control.record()
        send(server.address, frames(4))
        live = control.snapshot()
        file = control.status().case.file
    alone = (tmp_path / "cases" / file).rename(tmp_path / "alone.mcap")
    assert json.loads(cli("reconstruct", alone, "-o", "alone.nrrd", "--json"))["compounded"] == 8
    assert np.array_equal(read_volume(tmp_path / "alone.nrrd").voxels, live.voxels)
    pipeline = Pipeline(model=model)
    assert [pipeline.process(frame).fate for frame in open_sweep(alone)] == ["compounded"] * 4


def test_frames_are_compressed_without_loss_and_scans_are_recorded_too(serving, tmp_path):
    with serving(record=True) as server, Control(server.address) as control:
        send(server.address, plates(10), source="live")
        size_bytes = control.status().case.recorded_bytes
        control.send_volume(small_scan())
    (path,) = tmp_path.rglob("*.mcap")
    assert size_bytes < 0.8 * 10 * plate_image().nbytes
    for recorded, sent in zip(open_sweep(path), plates(10), strict=True):
        assert np.array_equal(recorded.pixels, sent.pixels)
    assert [record.content() for record in Recording(path).records() if record.scan] == [small_scan().voxels.tobytes()]


def test_frames_lost_to_overload_are_recorded_with_their_pixels(model, tmp_path):
    with Wire(model, tmp_path, record=True) as wire:
        for seq in range(1, 11):
            wire.say(frame_message(seq), now=seq / 10)
        assert not any(reply["type"] == "received" for reply in wire.replies)
        wire.settle(now=1.0)
    assert [reply["type"] for reply in wire.replies[1:]] == ["received", "fate"] * 10
    (path,) = tmp_path.rglob("*.mcap")
    assert len(list(open_sweep(path))) == 10
    assert sum(isinstance(event, Drop) for event in RecordedSweep(path).events()) == 7


@pytest.fixture(scope="module")
def small_recording(model, tmp_path_factory):
    """Two frames, a reset, and three more, the last of them after a resume."""
    folder = tmp_path_factory.mktemp("recorded")
    with Wire(model, folder, record=True) as wire:
        for seq in range(1, 5):
            wire.say(frame_message(seq))
            if seq == 2:
                wire.ask("command", action="reset")
    with Wire(model, folder, resume=True) as wire:
        wire.say(frame_message(5))
    (path,) = folder.rglob("*.mcap")
    return path.read_bytes()


def record_offsets(content):
    offsets = [8]
    while offsets[-1] < len(content) - 8:
        offsets.append(offsets[-1] + 9 + struct.unpack_from("<Q", content, offsets[-1] + 1)[0])
    return offsets[:-1]


def frame_numbers(path):
    """Which of the frames after the reset it gives, each of which must be exactly what was sent."""
    numbers = []
    for frame in open_sweep(path):
        numbers.append(round(frame.transforms["ImageToReference"][2, 3] * 10))
        assert np.array_equal(frame.pixels, plate_image(seed=numbers[-1]))
        assert np.array_equal(frame.transforms["ImageToReference"], rigid((0, 0, 0), (0, 0, numbers[-1] / 10)) @ SCALE)
    return numbers


def test_the_standard_reader_reads_a_resumed_recording_and_its_rewrite_in_chunks_opens(small_recording, tmp_path):
    (tmp_path / "ours.mcap").write_bytes(small_recording)
    with (tmp_path / "ours.mcap").open("rb") as file, (tmp_path / "chunks.mcap").open("wb") as rewritten:
        standard = Writer(rewritten, chunk_size=40_000, compression=CompressionType.ZSTD)
        standard.start()
        channel = standard.register_channel("events", "msgpack", 0)
        frames = 0
        for _, _, message in make_reader(file).iter_messages(log_time_order=False):
            frames += "frame" in msgpack.unpackb(message.data)
            standard.add_message(channel, message.log_time, message.data, message.publish_time)
        standard.finish()
    assert frames == 5
    assert frame_numbers(tmp_path / "chunks.mcap") == frame_numbers(tmp_path / "ours.mcap") == [3, 4, 5]
    assert "damaged" not in open_sweep(tmp_path / "chunks.mcap").warning


@given(st.integers(0, 10_000))
def test_a_recording_cut_anywhere_gives_its_whole_frames_and_says_so(small_recording, tmp_path, cut):
    path = tmp_path / "cut.mcap"
    path.write_bytes(small_recording[: -60 - cut])
    assert frame_numbers(path) == [3, 4]
    assert "not closed" in open_sweep(path).warning and "damaged" not in open_sweep(path).warning


@given(st.data())
@pytest.mark.parser
def test_one_flipped_bit_costs_at_most_its_own_frame_and_is_then_named(small_recording, tmp_path, data):
    offset = data.draw(st.sampled_from([0, *record_offsets(small_recording)]))
    offset += data.draw(st.integers(0, 9) | st.integers(0, 400))
    content = bytearray(small_recording)
    content[offset % len(content)] ^= 1 << data.draw(st.integers(0, 7))
    path = tmp_path / "flipped.mcap"
    path.write_bytes(content)
    numbers = frame_numbers(path)
    assert set(numbers) <= {3, 4, 5} and len(numbers) >= 2
    assert len(numbers) == 3 or "flipped.mcap is damaged" in open_sweep(path).warning


@given(st.integers(0, 2000), st.integers(0, 300), st.binary(max_size=9))
@pytest.mark.parser
def test_a_mangled_recording_is_read_or_refused(small_recording, tmp_path, at, length, junk):
    path = tmp_path / "mangled.mcap"
    path.write_bytes(small_recording[:at] + junk + small_recording[at + length :])
    try:
        assert frame_numbers(path) == [3, 4, 5]
    except SonostreamError as error:
        assert "mangled.mcap" in str(error)


def test_zeros_over_a_recordings_start_cost_only_what_lay_there(serving, phantom, frames, model, tmp_path):
    with serving(record=True) as server:
        send(server.address, frames[:20], phantom.config)
    (path,) = tmp_path.rglob("*.mcap")
    with path.open("r+b") as file:
        file.write(bytes(8192))
    sweep = open_sweep(path)
    pipeline = Pipeline(sweep.config, model)
    assert [pipeline.process(frame).fate for frame in sweep] == ["compounded"] * 19
    assert "is damaged at byte 8" in sweep.warning


def test_a_slow_disk_holds_up_acknowledgements_but_not_frames(serving, faulty_disk):
    with serving(record=True) as server, Subscriber(server.address) as results, Sender(server=server.address) as sender:
        faulty_disk.moving.clear()
        for frame in plates(5):
            assert sender.send(frame) == results.receive(20).seq
        sender.poll()
        assert not sender.fates
        faulty_disk.moving.set()
    assert sender.fates == {"compounded": 5}


def test_a_full_disk_stops_the_recording_loudly_and_not_the_processing(serving, faulty_disk, model, caplog, tmp_path):
    with serving(record=True) as server, Control(server.address) as control:
        send(server.address, plates(3))
        faulty_disk.full = True
        send(server.address, plates(4, first=3))
        status = control.status()
        assert status.probes["replay"].compounded == 7 and not status.case.recording
        assert "RECORDING HAS STOPPED. No space left" in status.case.problem
        assert "RECORDING HAS STOPPED. No space left" in caplog.text
        with pytest.raises(SonostreamError, match=r"Cannot record.*No space left"):
            control.record()
        faulty_disk.full = False
        control.record()
        send(server.address, plates(2, first=7))
        status = control.status()
        assert status.case.recording and not status.case.problem
    assert sorted(len(open_sweep(path)) for path in tmp_path.rglob("*.mcap")) == [2, 3]
    assert replayed(tmp_path / "cases" / status.case.file, model).compounded == 9


def test_any_error_in_the_recorder_is_reported_and_it_goes_on(serving, monkeypatch, tmp_path):
    pack = writer.pack

    def failing_once(record, data):
        if record.seq == 2:
            raise KeyError("a bug")
        return pack(record, data)

    monkeypatch.setattr(writer, "pack", failing_once)
    with serving(record=True) as server, Control(server.address) as control:
        assert send(server.address, plates(4)) == {"compounded": 4}
        case = control.status().case
    assert case.recording and "missing from the recording" in case.problem and "a bug" in case.problem
    sweep = open_sweep(tmp_path / "cases" / case.file)
    assert len(sweep) == 3 and "Records lost: 1" in sweep.warning


def test_a_recording_of_two_probes_needs_one_chosen(serving, model, tmp_path):
    with serving(record=True) as server:
        send(server.address, plates(2), probe="a")
        send(server.address, [replace(frame, time_s=1) for frame in plates(3)], probe="b")
    (path,) = tmp_path.rglob("*.mcap")
    with pytest.raises(SonostreamError, match=r"frames of a, b\. Choose"):
        open_sweep(path)
    assert replayed(path, model, probe="b").compounded == 3
