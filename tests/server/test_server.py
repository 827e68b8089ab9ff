import threading
import tracemalloc
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from sonostream import Config, Control, Pose, Sender, SonostreamError, Subscriber
from sonostream.engine.events import Drop
from sonostream.stream import outbox, protocol
from sonostream.stream import sender as sender_module
from sonostream.stream.mirror import BrickMirror
from sonostream.stream.server import unread

from scenes import SCALE, eventually, plate_frame, plate_image, send
from wire import HELLO, TOKEN, Wire, frame_message


def test_the_wire_bytes_are_fixed():
    assert protocol.encode(protocol.Received(7)) == [b"\x84\xa1v\x01\xa4type\xa8received\xa3seq\x07\xa2id\x00"]
    decoded = protocol.decode_request([msgpack.packb(HELLO | {"from_a_later_version": 1})])
    assert decoded == protocol.Hello("s", "p", "live")


def test_each_frame_is_acknowledged_twice_and_duplicates_are_ignored(wire):
    for seq in (1, 1, 2):
        wire.say(frame_message(seq))
    assert wire.hub.status(0).probes["p"] == protocol.Counts(2, 0, 2, {})
    assert wire.settle() == protocol.Counts(2, 2, 0, {})
    assert [(r["type"], r["seq"]) for r in wire.replies[1:]] == [
        ("received", 1),
        ("received", 1),
        ("received", 2),
        ("fate", 1),
        ("fate", 2),
    ]


def test_a_gap_asks_for_a_resend_and_a_new_hello_repeats_lost_fates(wire):
    wire.say(frame_message(1))
    wire.settle()
    assert wire.say(frame_message(3))["code"] == "reopen"
    assert wire.say([msgpack.packb(HELLO)])["fate"] == "compounded"
    assert wire.replies[-2]["received_seq"] == 1


def test_a_live_source_that_outruns_the_server_loses_its_oldest_frames(wire):
    for seq in range(1, 11):
        wire.say(frame_message(seq), now=seq / 10)
    assert wire.settle(now=1.0) == protocol.Counts(10, 3, 0, {"overload": 7})
    assert [r["fate"] for r in wire.replies if r["type"] == "fate"] == ["overload"] * 7 + ["compounded"] * 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": [480, 640]}, "32,000 bytes; 480 x 640 uint8 needs 307,200"),
        ({"dtype": "object"}, "uint8"),
        ({"transforms": {"AToB": [1]}}, "transforms"),
    ],
)
def test_a_malformed_frame_is_counted_with_its_cause(wire, changes, cause):
    wire.say(frame_message(1, **changes))
    assert wire.settle() == protocol.Counts(1, 0, 0, {"malformed": 1})
    assert cause in wire.replies[-1]["message"]


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
keys = st.sampled_from(
    ["seq", "shape", "dtype", "time_s", "transforms", "statuses", "config", "id", "probe", "start", "since", "case"]
)
types = st.sampled_from(
    [
        *("frame", "scan", "hello", "pose", "drop", "sync", "nonsense"),
        *("get_bricks", "get_latest", "get_ct", "get_volume", "get_findings", "load_ct", "put_volume"),
    ]
)


@given(st.lists(st.tuples(types, st.dictionaries(keys, values, max_size=2)), max_size=8), st.binary(max_size=30))
@pytest.mark.parser
def test_no_message_breaks_the_counts_or_causes_an_internal_error(model, messages, junk):
    with TemporaryDirectory() as folder, Wire(model, Path(folder)) as wire:
        wire.say([junk])
        for seq, (kind, changes) in enumerate(messages, 1):
            header, pixels = frame_message(seq)
            fields = HELLO | msgpack.unpackb(header) | {"type": kind, "token": TOKEN} | changes
            wire.say([msgpack.packb(fields), pixels])
        counts = wire.settle(now=1.0)
        assert counts.received == counts.compounded + sum(counts.skipped.values())
        assert not wire.hub.status(1.0).case.problem
    assert not any("Internal" in reply.get("message", "") for reply in wire.replies)


def test_live_and_offline_give_the_same_volume(address, phantom, frames, reconstructed):
    with Sender(phantom.config, address, source="replay") as sender:
        for frame in frames:
            sender.send(frame)
    with Control(address) as control:
        assert control.status().probes == {"replay": protocol.Counts(150, 150, 0, {})}
        for channel in ("bone", "intensity", "coverage"):
            live, offline = control.snapshot(channel), reconstructed.volume.snapshot(channel)
            assert np.array_equal(live.voxels, offline.voxels)
            assert np.array_equal(live.voxel_to_reference, offline.voxel_to_reference)


def test_a_burst_from_one_reused_buffer_is_all_accounted_for(address):
    frame = plate_frame()
    with Sender(server=address) as sender:
        for seed in range(100):
            frame.pixels[:] = plate_image(seed=seed)
            frame.transforms["ImageToReference"][2, 3] += 0.1
            sender.send(frame)
            frame.pixels[:] = 0
    with Control(address) as control:
        counts = control.status().probes["live"]
        assert counts.received == sender.fates.total() == 100
        assert set(counts.skipped) <= {"overload"}
        assert control.snapshot("intensity").voxels.max() > 200


def test_garbage_gets_a_named_error_and_the_volume_is_kept(address):
    with Sender(server=address) as sender:
        sender.send(plate_frame())
    with Control(address) as control, zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        before = control.snapshot().voxels
        socket.connect(f"tcp://{address}")
        for junk, cause in (
            (b"\xc1", "not valid msgpack"),
            (msgpack.packb({"v": 9}), "version"),
            (msgpack.packb({"v": 1}), "type"),
        ):
            socket.send(junk)
            assert socket.poll(20_000)
            assert cause in msgpack.unpackb(socket.recv())["message"]
        assert control.status().rejected_messages == 3
        assert np.array_equal(control.snapshot().voxels, before)


def test_subscribers_get_results_and_a_stalled_one_holds_nothing_up(address):
    with (
        Subscriber(address, frames=True),
        Subscriber(address, frames=True) as watching,
        Sender(server=address) as sender,
    ):
        for seed in range(60):
            seq = sender.send(plate_frame(seed, seed))
            update = watching.receive(20)
            assert (update.seq, update.fate) == (seq, "compounded")
    assert np.array_equal(update.grey, plate_image(seed=59))
    assert np.median(update.surface_px[:, 1]) == pytest.approx(100, abs=3)
    assert update.map_origin_px[1] + update.map[:, 40].argmax() * update.map_step_px[1] == pytest.approx(100, abs=4)


def test_control_pauses_resumes_and_resets(address):
    mirror = BrickMirror(0.5)
    with Sender(server=address, source="replay") as sender, Control(address) as control:
        for seed, command in enumerate((control.pause, control.resume, control.status)):
            sender.send(plate_frame(seed, seed))
            sender.flush()
            command()
        assert control.status().probes["replay"] == protocol.Counts(3, 2, 0, {"paused": 1})
        assert mirror.pull(control, None) and mirror.pull(control, None) is None
        control.reset()
        assert control.status().probes["replay"] == protocol.Counts(0, 0, 0, {})
        assert mirror.pull(control, None) == [] and not mirror.values
        with pytest.raises(SonostreamError, match="empty"):
            control.snapshot()


def test_a_mirror_that_follows_along_equals_one_that_joins_late(address, phantom, frames):
    following, late = BrickMirror(0.5), BrickMirror(0.5)
    with Control(address) as control:
        with Sender(phantom.config, address, source="replay") as sender:
            for index, frame in enumerate(frames):
                sender.send(frame)
                if index % 20 == 0:
                    following.pull(control, None)
        following.pull(control, None)
        late.pull(control, None)
    assert following.values.keys() == late.values.keys()
    assert all(np.array_equal(values, late.values[key]) for key, values in following.values.items())


def test_a_replay_never_joins_a_live_volume(address):
    with Sender(server=address, probe="left") as live:
        live.send(plate_frame())
        with pytest.raises(SonostreamError, match="never mix"):
            Sender(server=address, probe="left", source="replay")
        with Sender(server=address, source="replay") as replay:
            replay.send(plate_frame())
    with Control(address) as control, pytest.raises(SonostreamError, match="--probe: left, replay"):
        control.snapshot()


def test_the_servers_configuration_serves_senders_without_one_and_refuses_a_conflict(serving):
    with serving(config=Config({"ImageToProbe": SCALE.tolist()})) as server:
        with Sender(server=server.address) as sender:
            sender.send(replace(plate_frame(), transforms={"ProbeToReference": np.eye(4)}))
        assert sender.fates == {"compounded": 1}
        with pytest.raises(SonostreamError, match="ImageToProbe differs"):
            Sender(Config({"ImageToProbe": np.diag([0.3, 0.3, 1, 1]).tolist()}), server.address, "other")


def test_clients_outlive_a_restart_and_old_frames_stay_out_of_the_new_case(serving):
    with serving() as first:
        sender, subscriber = Sender(server=first.address, timeout_s=60), Subscriber(first.address)
        sender.send(plate_frame())
        sender.flush()
        assert subscriber.receive(20).seq == 1
    for seed in (1, 2):
        sender.send(plate_frame(seed, seed))
    with serving(first.port), sender, subscriber:
        sender.flush()
        assert sender.fates == {"compounded": 1, "earlier_case": 2}
        eventually(
            lambda: (
                subscriber.receive(0.1) is None
                and subscriber.status
                and subscriber.status.probes
                and subscriber.status.probes["live"].received == 2
            )
        )
        sender.send(plate_frame(3, 3))
        assert subscriber.receive(20).seq == 4


@pytest.mark.parametrize(
    ("status", "fate"), [("N/A", "applied"), ("", "applied"), (None, "malformed"), (7, "malformed")]
)
def test_a_pose_with_an_odd_status_gets_a_fate_and_is_not_used(wire, status, fate):
    pose = {"transforms": {"ImageToReference": SCALE.ravel().tolist()}, "statuses": {"ImageToReference": status}}
    wire.say(frame_message(1, type="pose", time_s=1.0, **pose)[:1])
    wire.say(frame_message(2, transforms={}, time_s=1.0))
    assert wire.settle(now=1.0).compounded == 0
    assert [reply["fate"] for reply in wire.replies if reply["type"] == "fate"][0] == fate  # noqa: RUF015
    assert wire.settle(now=1.0).received == 1


def test_no_bad_message_wedges_a_sender(address):
    with Sender(server=address) as sender:
        sender.send(Pose({"A/B": np.eye(4)}, 1.0))
        sender.send(Pose({"ProbeToTracker": np.eye(4)}, 1.0, {"ProbeToTracker": "N/A"}))
        sender.send(Drop("no such reason", ""))
        with pytest.raises(SonostreamError, match="65,536 bytes"):
            sender.send(Pose({"ProbeToTracker": np.eye(4)}, 1.0, {"ProbeToTracker": "x" * 70_000}))
        sender.send(plate_frame())
    assert sender.fates == {"malformed": 1, "compounded": 1}


def test_a_sender_whose_server_is_away_holds_a_bounded_amount(serving, monkeypatch):
    for module in (outbox, sender_module):
        monkeypatch.setattr(module, "MAX_BYTES", 200_000)
        monkeypatch.setattr(module, "MAX_MESSAGES", 100)
    with serving() as first:
        sender = Sender(server=first.address, timeout_s=60)
    sender.send(Pose({"ImageToProbe": SCALE}, 0.0))
    tracemalloc.start()
    for number in range(3000):
        sender.send(Pose({"StylusToTracker": np.eye(4)}, number))
        if number % 10 == 0:
            sender.send(plate_frame())
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes < 400_000
    with serving(first.port), sender:
        sender.flush()
        sender.send(replace(plate_frame(), transforms={"ProbeToReference": np.eye(4)}, time_s=3000.0))
    assert sender.fates.total() == 301 and sender.fates["compounded"] == 1


def test_replies_that_are_never_read_take_bounded_memory(serving, monkeypatch):
    monkeypatch.setattr(unread, "MAX_UNREAD_BYTES", 1 << 20)
    with serving() as server, zmq.Context() as context, context.socket(zmq.DEALER) as deaf:
        send(server.address, [plate_frame()])
        deaf.rcvhwm = 1
        deaf.rcvbuf = 4096
        deaf.connect(f"tcp://{server.address}")
        for number in range(1000):
            deaf.send_multipart(protocol.encode(protocol.GetLatest(id=number + 1, token=server.endpoint.token)))
        deaf.send(b"junk")
        with Control(server.address, 60) as control:
            eventually(lambda: control.status().rejected_messages)
            assert control.latest().grey.shape == (200, 160)
        replies = [protocol.decode_reply(deaf.recv_multipart()) for _ in range(1000)]
    refused = [reply for reply in replies if isinstance(reply, protocol.Failure)]
    assert len(refused) > 700 and "has not read" in refused[0].message


def test_a_client_is_sent_one_stored_scan_at_a_time(wire):
    placed = np.eye(4).ravel().tolist()
    wire.ask("put_volume", bytes(32**3), shape=[32, 32, 32], dtype="uint8", voxel_to_reference=placed)
    wire.replies.clear()
    for _ in range(3):
        wire.say(protocol.encode(protocol.GetVolume(1, token=TOKEN)))
    eventually(lambda: wire.hub.step(0) and len(wire.replies) == 3)
    assert [reply["type"] for reply in wire.replies] == ["error", "error", "volume"]


def test_two_probes_at_once_keep_their_own_volumes(address):
    def sweep(name, z):
        with Sender(server=address, probe=name, source="replay") as sender:
            for seed in range(20):
                sender.send(plate_frame(z + seed / 100, seed))

    threads = [threading.Thread(target=sweep, args=pair) for pair in (("a", 0), ("b", 80))]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    with Control(address) as control:
        assert [control.snapshot(probe=name).voxel_to_reference[2, 3] for name in "ab"] == [-4, 76]
