import contextlib
import json
import shutil
import socket
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyigtl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream import Config, Control, Frame, Pose, Sender, Volume
from sonostream.engine.arrays import transform_points
from sonostream.engine.events import Drop
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.plus_server import PlusServer
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.bridge import Bridge
from sonostream.stream.igtl.framing import LostPlaceError, Packet, Unpacker, pack
from sonostream.stream.igtl.translator import Translator
from sonostream.stream.server.settings import IgtlOut

from scenes import SCALE, eventually, free_port, plate_frame, plate_image

POSE = rigid((0, 0, 90), (10, 20, 30))
CALIBRATED = Config({"ImageToProbe": SCALE.tolist()})


def image_packet(name="Image_Reference", matrix=POSE @ SCALE, **fields):
    return Packet("IMAGE", name, contents.write_image(plate_image()[None], matrix), **fields)


def translated(data, config=None):
    translator = Translator(config or Config())
    return [translator.translate(packet, 7.0) for packet in Unpacker().feed(data)]


def tracked_frame(kind=1):
    fields = {"ProbeToReferenceTransform": " ".join(map(str, POSE.ravel())), "ProbeToReferenceTransformStatus": "OK"}
    xml = (
        "<TrackedFrame>"
        + "".join(f'<FrameField Name="{k}" Value="{v}"/>' for k, v in fields.items())
        + "</TrackedFrame>"
    ).encode()
    header = struct.pack(">6HIIH", 3, 1, kind, 160, 200, 1, 32000, len(xml), 5) + np.eye(4, dtype="<f4").tobytes()
    return Packet("TRACKEDFRAME", "", header + xml + plate_image().tobytes())


@given(st.integers(1, 5000), st.sampled_from([1, 2]))
def test_packets_survive_any_split_of_the_stream(step, version):
    sent = [
        Packet("STRING", "é", b"abc", 12.5, {"key": "väl"} if version > 1 else {}, version),
        image_packet(version=version),
    ]
    data, unpacker = b"".join(map(pack, sent)), Unpacker()
    assert [packet for at in range(0, len(data), step) for packet in unpacker.feed(data[at : at + step])] == sent


def test_a_wrong_checksum_and_an_unknown_type_are_skipped():
    damaged = bytearray(pack(image_packet()))
    damaged[500] ^= 1
    unpacker = Unpacker()
    packets = list(unpacker.feed(bytes(damaged) + pack(Packet("POLYDATA", "x", b"1234")) + pack(image_packet())))
    assert unpacker.damaged == 1
    assert [type(Translator(Config()).translate(packet, 0)) for packet in packets] == [type(None), Frame]
    with pytest.raises(LostPlaceError, match="limit"):
        list(unpacker.feed(struct.pack(">H12s20sIIQQ", 1, b"IMAGE", b"", 0, 0, 1 << 40, 0)))


SAMPLES = [
    image_packet(),
    tracked_frame(),
    *(
        Packet(kind, "AToB", bytes(n))
        for kind, n in (("TRANSFORM", 48), ("POSITION", 28), ("TDATA", 70), ("STATUS", 31))
    ),
]


@given(st.sampled_from(SAMPLES), st.integers(0, 400), st.integers(0, 12), st.binary(max_size=12))
@pytest.mark.parser
def test_no_contents_crash_the_translator(packet, at, length, junk):
    content = packet.content[:at] + junk + packet.content[at + length :]
    (arrival,) = translated(pack(replace(packet, content=content)))
    assert isinstance(arrival, Frame | Pose | Drop | Volume | None)
    with contextlib.suppress(LostPlaceError):
        data = pack(replace(packet, version=2))
        assert len(list(Unpacker().feed(data[:at] + junk + data[at + length :]))) <= 1


def test_an_embedded_pose_is_invalid_when_a_link_in_it_is():
    def status(**metadata):
        return translated(pack(image_packet(metadata=metadata, version=2)))[0].statuses["ImageToReference"]

    assert status(ProbeToTrackerTransformStatus="OK", StylusToTrackerTransformStatus="MISSING") == "OK"
    assert status(ReferenceToTrackerTransformStatus="OUT_OF_VIEW") == "OUT_OF_VIEW on ReferenceToTracker"


def test_a_tracked_frame_carries_its_transforms_and_rf_is_refused():
    frame, rf = translated(pack(tracked_frame()) + pack(tracked_frame(kind=3)), CALIBRATED)
    assert np.array_equal(frame.pixels, plate_image()) and frame.time_s == 7.0
    assert frame.transforms.keys() == {"ProbeToReference"} and np.allclose(frame.transforms["ProbeToReference"], POSE)
    assert "RF data" in rf.message


def test_a_sub_volume_is_patched_into_the_last_image():
    voxels = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    whole = contents.write_image(voxels, POSE)
    patch = whole[:60] + struct.pack(">6H", 1, 2, 0, 2, 1, 1) + np.array([70, 80], "<i2").tobytes()
    first, second = translated(pack(Packet("IMAGE", "3D", whole)) + pack(Packet("IMAGE", "3D", patch)))
    assert np.array_equal(first.voxels, voxels) and np.allclose(second.voxel_to_reference, POSE, atol=1e-5)
    voxels[0, 2, 1:3] = 70, 80
    assert np.array_equal(second.voxels, voxels)


def test_the_wrong_image_name_lists_those_that_arrived():
    translator = Translator(Config(), "Image")
    assert translator.translate(image_packet(), 0) is None
    assert translator.problem() == "No image named Image has arrived. These have: IMAGE Image_Reference."


@pytest.mark.parametrize("version", [1, 2])
def test_pyigtl_feeds_the_server_with_no_configuration(serving, version):
    scanner = pyigtl.OpenIGTLinkServer(port := free_port(), local_server=True)
    try:
        with (
            serving(scanners=[Bridge(("127.0.0.1", port), "live", Config())]) as server,
            Control(server.address) as control,
        ):
            eventually(scanner.is_connected)
            message = pyigtl.ImageMessage(
                plate_image()[None], POSE @ SCALE, world_coordinate_system="ras", device_name="US"
            )
            message.header_version, message.metadata = (
                version,
                {"ProbeToTrackerTransformStatus": "OK"} if version > 1 else {},
            )
            scanner.send_message(message)
            eventually(lambda: control.status().probes["live"].compounded)
            assert control.snapshot().sample(transform_points(POSE, np.array([[16.0, 20, 0]])))[0] > 0.7
    finally:
        scanner.stop()


@pytest.mark.parametrize("embedded", [True, False])
def test_a_replay_through_openigtlink_gives_the_offline_volume(launch, cli, recording, reconstructed, embedded):
    sweep, config, *_ = recording
    scanner_has, server_has = (("--config", config), ())[:: 1 if embedded else -1]
    _, address = launch("serve", "--port", 0, "--igtl", port := free_port(), *server_has)
    cli("replay", sweep, "--igtl", port, "--speed", 1.5, *scanner_has)
    with Control(address) as control:
        counts = eventually(lambda: (c := control.status().probes["live"]).received == 150 and not c.waiting and c)
        assert set(counts.skipped) <= {"overload"}
        if not counts.skipped:  # A live feed may lose frames on a busy machine.
            assert np.abs(control.snapshot().voxels - reconstructed.volume.snapshot().voxels).mean() < 1e-5
        eventually(lambda: not control.status().scanners[0].connected)


def test_a_hidden_marker_changes_nothing_and_a_scanner_that_dies_mid_message_comes_back(serving):
    port = free_port()
    with (
        serving(scanners=[Bridge(("127.0.0.1", port), "live", Config())]) as server,
        Control(server.address) as control,
    ):
        with socket.create_server(("127.0.0.1", port)) as dying, dying.accept()[0] as link:
            link.sendall(pack(image_packet())[:9000])
        eventually(lambda: (scanner := control.status().scanners[0]).problem and not scanner.connected)
        with contextlib.closing(PlusServer(("127.0.0.1", port), CALIBRATED)) as plus:
            plus.wait_for_client()
            for seed, status in enumerate(("OK", "MISSING")):
                plus.send(
                    Frame(plate_image(seed=seed), {"ProbeToReference": POSE}, 1 + seed, {"ProbeToReference": status})
                )
            eventually(lambda: control.status().probes["live"].skipped == {"invalid_pose": 1})
            status = control.status()
        assert status.probes["live"].compounded == 1 and status.scanners[0].connected
        assert "ProbeToReference" in status.details["live"].problems["invalid_pose"]


def test_check_says_what_arrives_and_what_is_missing(launch, cli, recording):
    sweep, config, *_ = recording
    launch("replay", sweep, "--igtl", port := free_port(), "--loop")
    report = json.loads(cli("check", "--igtl", port, "--config", config, "--seconds", 1.5, "--json"))
    assert report["ready"] and report["chain"] == "ImageToProbe then ProbeToReference"
    assert report["pixel_mm"] == [0.2, 0.2] and report["rate_hz"] == pytest.approx(30, abs=1)
    assert report["streams"].keys() == {"TRANSFORM ProbeToReference", "IMAGE Image_Image"}
    assert "ImageToProbe, is missing" in cli("check", "--igtl", port, "--seconds", 1, fails=True)
    assert "Cannot reach" in cli("check", "--igtl", free_port(), fails=True)


@pytest.fixture
def outgoing(serving):
    """A server with one frame in its volume, its OpenIGTLink port, and its control."""
    with (
        serving(igtl_out=IgtlOut(("127.0.0.1", port := free_port()), commands=True)) as server,
        Control(server.address) as control,
    ):
        with Sender(server=server.address) as sender:
            sender.send(replace(plate_frame(), transforms={"ImageToReference": POSE @ SCALE}))

        def listening():
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        eventually(listening)
        yield port, control


def test_pyigtl_sees_the_bone_where_the_file_has_it_and_a_new_case_clears_it(outgoing):
    port, control = outgoing
    client, saved = pyigtl.OpenIGTLinkClient("127.0.0.1", port), control.snapshot()
    try:
        message = client.wait_for_message("BoneVolume", timeout=60)
        points = transform_points(message.ijk_to_world_matrix, np.argwhere(message.image > 127)[:, ::-1])
        expected = transform_points(saved.voxel_to_reference, np.argwhere(saved.voxels > 0.5)[:, ::-1])
        assert np.allclose(points, expected, atol=1e-3)
        with Sender(server=control.connection.address) as sender:
            sender.send(replace(plate_frame(seed=1), transforms={"ImageToReference": POSE @ SCALE}))
        bone_map = client.wait_for_message("BoneMap", timeout=60)
        band = transform_points(
            np.linalg.inv(POSE) @ bone_map.ijk_to_world_matrix, np.argwhere(bone_map.image > 127)[:, ::-1]
        )
        assert band[:, 1].mean() == pytest.approx(20, abs=0.4)
        control.new_case()
        eventually(lambda: (cleared := client.wait_for_message("BoneVolume", timeout=1)) and not cleared.image.any())
    finally:
        client.stop()


def test_plus_commands_are_answered_in_both_styles(outgoing):
    port, control = outgoing
    with socket.create_connection(("127.0.0.1", port), timeout=60) as link:
        unpacker, seen = Unpacker(), {}

        def ask(packet, wanted):
            link.sendall(pack(packet))
            while wanted not in seen:
                seen.update({(p.kind, p.name): p for p in unpacker.feed(link.recv(1 << 20))})
            return seen.pop(wanted)

        def old_style(number, name):
            command = contents.write_string(f'<Command Name="{name}" OutputVolDeviceName="Snap"/>')
            return contents.read_string(
                ask(Packet("STRING", f"CMD_{number}", command), ("STRING", f"ACK_{number}")).content
            )

        assert 'Status="SUCCESS"' in old_style(1, "StopVolumeReconstruction")
        assert (
            control.status().details["live"].paused
            and contents.read_image(seen["IMAGE", "Snap"].content).voxels.max() > 200
        )
        assert 'Status="FAIL"' in old_style(2, "SaveConfig")
        start = contents.write_command(9, "Start", '<Command Name="StartVolumeReconstruction"/>')
        reply = ask(Packet("COMMAND", "", start, version=2), ("RTS_COMMAND", ""))
        assert (contents.read_command(reply.content)[0], reply.metadata["Status"]) == (9, "SUCCESS")
        assert not control.status().details["live"].paused and not control.status().probes["live"].received


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    if not (shutil.which("g++") and Path("/usr/include/openigtlink").exists()):
        pytest.skip("g++ or libopenigtlink-dev is missing")
    program = tmp_path_factory.mktemp("peer") / "igtl_peer"
    source = Path(__file__).with_name("igtl_peer.cxx")
    subprocess.run(["g++", "-w", source, "-I/usr/include/openigtlink", "-lOpenIGTLink", "-o", program], check=True)
    return program


def test_the_reference_librarys_messages_are_read(peer):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        subprocess.run([peer, "send", str(listening.getsockname()[1])], check=True, timeout=60)
        with listening.accept()[0] as link:
            *poses, frame = translated(link.makefile("rb").read())
    for pose, name in zip(poses, ("ProbeToTracker", "StylusToTracker", "ReferenceToTracker"), strict=True):
        assert np.allclose(pose.transforms[name], POSE, atol=1e-5) and pose.time_s == 100.5
    assert frame.pixels[2, 3] == 200
    assert np.allclose(
        transform_points(frame.transforms["ImageToReference"], np.array([[20, 10, 0], [22, 14, 0]])),
        [[10, 20, 30], [9, 21, 30]],
    )


def test_the_reference_library_reads_our_volume(peer, outgoing):
    port, control = outgoing
    numbers = np.array(subprocess.check_output([peer, "read", str(port)], timeout=60).split(), float)
    size, centre = numbers[:3].astype(int), numbers[3:6]
    brightest = centre + (np.array(np.unravel_index(int(numbers[6]), size[::-1])[::-1]) - (size - 1) / 2) * 0.5
    saved = control.snapshot()
    assert saved.sample(brightest[None])[0] == pytest.approx(saved.voxels.max(), abs=0.005)
