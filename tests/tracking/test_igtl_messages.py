"""OpenIGTLink's bytes, and the events that they become."""

import contextlib
import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from igtl_feeds import (
    CALIBRATED,
    POSE,
    error_mm,
    frame_fields,
    image_packet,
    judged,
    on_the_wire,
    tracked_frame,
    transform_packet,
    translated,
)

from sonostream import Config, Frame, Pose
from sonostream.engine.events import Drop
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import LostPlaceError, Packet, Unpacker, pack
from sonostream.stream.igtl.translator import Arrival, Translator

from scenes import SCALE, plate_image

PROBE_FIELDS = frame_fields({"ProbeToReference": POSE})
SAMPLES = [
    image_packet(),
    tracked_frame(PROBE_FIELDS),
    Packet("TRANSFORM", "AToB", bytes(48)),
    Packet("POSITION", "AToB", bytes(28)),
    Packet("TDATA", "AToB", bytes(70)),
    Packet("STATUS", "AToB", bytes(31)),
]


@given(st.integers(1, 5000), st.sampled_from([1, 2]))
def test_packets_survive_any_split_of_the_stream(step, version):
    metadata = {"key": "väl"} if version > 1 else {}
    sent = [Packet("STRING", "é", b"abc", 12.5, metadata, version), image_packet(version=version)]
    data = b"".join(map(pack, sent))
    unpacker = Unpacker()
    assert [packet for at in range(0, len(data), step) for packet in unpacker.feed(data[at : at + step])] == sent


def test_a_wrong_checksum_and_an_unknown_type_are_skipped():
    damaged = bytearray(pack(image_packet()))
    damaged[500] ^= 1
    data = bytes(damaged) + pack(Packet("POLYDATA", "x", b"1234")) + pack(image_packet())
    unpacker = Unpacker()
    assert [packet.kind for packet in unpacker.feed(data)] == ["POLYDATA", "IMAGE"]
    assert unpacker.damaged == 1
    assert [type(event) for event in translated(data)] == [Frame]
    with pytest.raises(LostPlaceError, match="limit"):
        list(unpacker.feed(struct.pack(">H12s20sIIQQ", 1, b"IMAGE", b"", 0, 0, 1 << 40, 0)))


@pytest.mark.parser
@given(st.sampled_from(SAMPLES), st.integers(0, 400), st.integers(0, 12), st.binary(max_size=12))
def test_no_contents_crash_the_translator(packet, at, length, junk):
    content = packet.content[:at] + junk + packet.content[at + length :]
    events = translated(pack(replace(packet, content=content)))
    assert len(events) <= 1
    assert all(isinstance(event, Arrival) for event in events)
    with contextlib.suppress(LostPlaceError):
        data = pack(replace(packet, version=2))
        assert len(list(Unpacker().feed(data[:at] + junk + data[at + length :]))) <= 1


NAMES = st.sampled_from(["ProbeToTracker", "ReferenceToTracker", "ImageToProbe", "AToA", "X", "É" * 15 + "ToTracker"])
MATRICES = st.sampled_from([np.eye(4), POSE, POSE @ SCALE, np.zeros((4, 4)), np.full((4, 4), np.nan), POSE * 1e30])
TIMES = st.sampled_from([0.0, 1.0, 1.1, 1.2, 9.0])
IMAGES = st.builds(
    lambda name, matrix, time_s, tools, statuses: image_packet(
        name, matrix, time_s=time_s, metadata=frame_fields(tools, statuses)
    ),
    st.sampled_from(["Image_Reference", "Image_Image", "Image_Probe", "Image_Tracker", "Image_AToB", "Image_", "US"]),
    MATRICES,
    TIMES,
    st.dictionaries(NAMES, MATRICES, max_size=3),
    st.dictionaries(NAMES, st.sampled_from(["MISSING", "N/A", ""]), max_size=2),
)


@pytest.mark.parser
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(
    st.lists(IMAGES | st.builds(transform_packet, NAMES, MATRICES, TIMES), max_size=14),
    st.sampled_from([Config(), CALIBRATED, Config(CALIBRATED.transforms, lag_s=0.1)]),
    st.sampled_from([1, 2]),
)
def test_every_image_of_any_feed_gets_one_fate(packets, config, version):
    names = [packet.name for packet in packets if packet.kind == "IMAGE"]
    packets = [replace(packet, name=names[0]) if packet.kind == "IMAGE" else packet for packet in packets]
    assert len(judged(translated(on_the_wire(packets, version), config), config)) == len(names)


def test_a_tracked_frame_carries_its_transforms_and_rf_is_refused():
    frame, rf = translated(on_the_wire([tracked_frame(PROBE_FIELDS), tracked_frame({}, image_type=3)]), CALIBRATED)
    assert np.array_equal(frame.pixels, plate_image())
    assert frame.time_s == 7.0
    assert frame.transforms.keys() == {"ProbeToReference"}
    assert np.allclose(frame.transforms["ProbeToReference"], POSE)
    assert "RF data" in rf.message


@pytest.mark.parametrize("config", [Config(), CALIBRATED])
def test_a_tracked_frames_embedded_pose_places_it(config):
    packet = tracked_frame(frame_fields({"StylusToReference": POSE}), matrix=POSE @ SCALE)
    (pose,) = judged(translated(pack(packet), config), config)
    assert error_mm(pose, POSE @ SCALE) < 1e-4


def test_signed_b_mode_is_not_taken_for_rf():
    for pixels in (plate_image().astype(np.int16) * 16, plate_image().astype(np.int16) - 30):
        (frame,) = translated(pack(Packet("IMAGE", "US", contents.write_image(pixels[None], SCALE))))
        assert isinstance(frame, Frame)
    echoes = np.random.default_rng(0).normal(0, 500, (1, 128, 900)).astype(np.int16)
    (drop,) = translated(pack(Packet("IMAGE", "US", contents.write_image(echoes, SCALE))))
    assert isinstance(drop, Drop)
    assert "RF data" in drop.message


def test_a_sub_volume_is_patched_into_the_last_image():
    voxels = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    whole = contents.write_image(voxels, POSE)
    patch = whole[:60] + struct.pack(">6H", 1, 2, 0, 2, 1, 1) + np.array([70, 80], "<i2").tobytes()
    first, second = translated(on_the_wire([Packet("IMAGE", "3D", whole), Packet("IMAGE", "3D", patch)]))
    assert np.array_equal(first.volume.voxels, voxels)
    assert np.allclose(second.volume.voxel_to_reference, POSE, atol=1e-5)
    voxels[0, 2, 1:3] = 70, 80
    assert np.array_equal(second.volume.voxels, voxels)


def test_a_3d_image_is_a_scan_with_its_time_and_tools():
    fields = frame_fields({"ProbeToTracker": POSE}, {"ProbeToTracker": "MISSING"})
    content = contents.write_image(np.ones((2, 3, 4), np.uint8), POSE)
    (scan,) = translated(on_the_wire([Packet("IMAGE", "3D", content, 12.5, fields)]))
    assert (scan.time_s, scan.statuses) == (12.5, {"ProbeToTracker": "MISSING"})
    assert np.allclose(scan.transforms["ProbeToTracker"], POSE)


def test_the_wrong_image_name_lists_those_that_arrived():
    translator = Translator(Config(), "Image")
    assert not translator.translate(image_packet(), 0)
    assert translator.problem() == "No image named Image has arrived. These have: IMAGE Image_Reference."


@pytest.mark.parametrize("order", [1, -1])
def test_names_cut_at_twenty_bytes_are_joined_again(order):
    tools = [("ProbeToOpticalTracker", POSE), ("ReferenceToOpticalTracker", np.eye(4))][::order]
    packets = []
    for time_s in (1.0, 1.1):
        packets += [transform_packet(name, matrix, time_s) for name, matrix in tools]
        packets.append(image_packet("Image_Image", np.eye(4), time_s=time_s))
    assert error_mm(judged(translated(on_the_wire(packets, 1), CALIBRATED), CALIBRATED)[-1], POSE @ SCALE) < 1e-4


def test_a_cut_name_with_two_endings_is_not_guessed():
    names = ["ProbeToOpticalTraA", "StylusToOpticalTraB", "ReferenceToOpticalTraA"]
    poses = translated(on_the_wire([transform_packet(name, POSE, 1.0) for name in names], 1))
    assert list(poses[-1].transforms) == ["ReferenceToOpticalTr"]


def tool_poses(number, turning):
    """A probe, a patient and a needle, each moving in its own way."""
    turn = number if turning else 0
    return [
        rigid((10 + 0.3 * turn, 20, 0.1 * turn), (100 + 0.6 * number, 50, -900)),
        rigid((5, 0.05 * turn, 40), (0, 80 + 0.2 * number, -1000)),
        rigid((0, 70 + 0.7 * turn, 0), (-90, 0, -800 + 1.5 * number)),
    ]


HIDDEN_AT = {4: 0, 5: 0, 8: 1, 10: 2, 11: 2, 12: 2}
"""The tool that is hidden in each frame."""


@pytest.mark.parametrize("turning", [True, False])
@pytest.mark.parametrize(("version", "sent_as"), [(2, "stale"), (2, "identity"), (1, "stale"), (1, "identity")])
@pytest.mark.parametrize(
    ("tools", "target"),
    [
        (("Probe", "Reference", "Probe2"), "Reference"),
        (("L12", "Patient", "Needle"), "Patient"),
        (("L12", "Drb", "ImageGuide"), "Ras"),
        (("Probe2", "Table", "Probe"), "Ras"),
        (("Probe", "Femur", "Reference2"), "Ct"),
    ],
)
def test_only_the_tools_behind_an_embedded_pose_spoil_it_whatever_their_names(tools, target, version, sent_as, turning):
    names = [f"{tool}ToCamera" for tool in tools]
    to_target = np.eye(4) if target in tools else rigid((30, 0, 60), (5, 6, 7))
    packets = []
    poses = {}
    for number in range(14):
        time_s = 10 + number / 10
        hidden = names[HIDDEN_AT[number]] if number in HIDDEN_AT else None
        stand_in = poses.get(hidden) if sent_as == "stale" else np.eye(4)
        poses = dict(zip(names, tool_poses(number, turning), strict=True))
        if hidden:
            poses[hidden] = stand_in
        embedded = to_target @ np.linalg.inv(poses[names[1]]) @ poses[names[0]] @ POSE @ SCALE
        fields = frame_fields(poses, {hidden: "OUT_OF_VIEW"})
        packets.append(image_packet(f"Image_{target}", embedded, number, time_s=time_s, metadata=fields))
        sent = [name for name in names if name != hidden or (version, sent_as) == (1, "identity")]
        packets += [transform_packet(name, poses[name], time_s) for name in sent]

    found = judged(translated(on_the_wire(packets, version)))
    refused = {number: str(outcome) for number, outcome in enumerate(found) if isinstance(outcome, Exception)}
    assert len(found) == 14
    assert refused.keys() == {4, 5, 8}
    assert names[0] in refused[4]
    assert names[1] in refused[8]


def test_a_probe_that_is_hidden_from_the_start_is_not_compounded():
    packets = []
    for number in range(4):
        _, patient, needle = tool_poses(number, turning=True)
        tools = {"L12ToCamera": np.eye(4), "DrbToCamera": patient, "NeedleToCamera": needle}
        fields = frame_fields(tools, {"L12ToCamera": "MISSING"})
        packets.append(image_packet("Image_Ras", np.linalg.inv(patient) @ SCALE, number, metadata=fields))
    assert all("MISSING on L12ToCamera" in str(problem) for problem in judged(translated(on_the_wire(packets))))


def test_statuses_without_matrices_are_believed():
    def status(**metadata):
        return translated(on_the_wire([image_packet(metadata=metadata)]))[0].statuses["ImageToReference"]

    assert status(ProbeToTrackerTransformStatus="OK", StylusToTrackerTransformStatus="MISSING") == "OK"
    assert status(ReferenceToTrackerTransformStatus="OUT_OF_VIEW") == "OUT_OF_VIEW on ReferenceToTracker"
    assert status(LinearToTrackerTransformStatus="MISSING") == "MISSING on LinearToTracker"


def test_a_composed_transform_is_not_interpolated_while_the_metadata_says_missing():
    packets = []
    for number in range(6):
        probe, reference, _ = tool_poses(number, turning=True)
        statuses = {"ProbeToTracker": "MISSING"} if number == 3 else {}
        fields = frame_fields({"ProbeToTracker": probe, "ReferenceToTracker": reference}, statuses)
        packets.append(image_packet("Image_Image", np.eye(4), number, time_s=1 + number / 60, metadata=fields))
        if not statuses:
            packets.append(transform_packet("ProbeToReference", np.linalg.inv(reference) @ probe, 1 + number / 60))
    found = judged(translated(on_the_wire(packets), CALIBRATED), CALIBRATED)
    assert [isinstance(outcome, Exception) for outcome in found] == [False, False, False, True, False, False]
    assert "MISSING" in str(found[3])


def test_a_lag_applies_to_the_poses_in_an_images_metadata():
    config = Config(CALIBRATED.transforms, lag_s=0.05)
    packets = []
    for number in range(3):
        fields = frame_fields({"ProbeToReference": rigid((0, 0, 0), (0, 0, 100 + 2 * number))})
        packets.append(image_packet("Image_Image", np.eye(4), number, time_s=1 + number / 10, metadata=fields))
    events = translated(on_the_wire(packets), config)
    assert [type(event) for event in events] == [Pose, Frame] * 3
    assert [pose[2, 3] for pose in judged(events, config)[1:]] == pytest.approx([101, 103])
