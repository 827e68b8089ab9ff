"""OpenIGTLink through real sockets: a server's input and output, `check`, and other people's libraries."""

import contextlib
import itertools
import json
import shutil
import socket
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyigtl
import pytest
from igtl_feeds import CALIBRATED, POSE, image_packet, on_the_wire, scanner, transform_packet, translated

from sonostream import Config, Control, Frame, Sender
from sonostream.clients.cli import checks
from sonostream.engine.arrays import transform_points
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.plus_server import PlusServer
from sonostream.stream.cases import probes
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import Packet, Unpacker, pack
from sonostream.stream.igtl.listener import MAX_WAITING, Listener
from sonostream.stream.server.settings import IgtlOut
from sonostream.stream.services.scanner import Bridge

from scenes import PATIENCE_S, SCALE, eventually, free_port, plate_frame, plate_image


@pytest.mark.parametrize("version", [1, 2])
def test_pyigtl_feeds_the_server_with_no_configuration(serving, version):
    peer = pyigtl.OpenIGTLinkServer(port := free_port(), local_server=True)
    try:
        with (
            serving(scanners=[Bridge(("127.0.0.1", port), "live", Config())]) as server,
            Control(server.address) as control,
        ):
            eventually(peer.is_connected)
            message = pyigtl.ImageMessage(
                plate_image()[None], POSE @ SCALE, world_coordinate_system="ras", device_name="US"
            )
            message.header_version, message.metadata = (
                version,
                {"ProbeToTrackerTransformStatus": "OK"} if version > 1 else {},
            )
            peer.send_message(message)
            eventually(lambda: control.status().probes["live"].compounded)
            assert control.snapshot().sample(transform_points(POSE, np.array([[16.0, 20, 0]])))[0] > 0.7
    finally:
        peer.stop()


@pytest.mark.parametrize("embedded", [True, False])
def test_a_replay_through_openigtlink_gives_the_offline_volume(
    serving, cli, phantom, recording, reconstructed, monkeypatch, embedded
):
    monkeypatch.setattr(probes, "MAX_WAIT_S", PATIENCE_S)
    scanner_has = ("--config", recording[1]) if embedded else ()
    server_has = Config() if embedded else phantom.config
    bridge = Bridge(("127.0.0.1", port := free_port()), "live", server_has)
    with serving(config=server_has, scanners=[bridge]) as server, Control(server.address) as control:
        cli("replay", recording[0], "--igtl", port, "--speed", "max", *scanner_has)
        counts = eventually(lambda: (c := control.status().probes["live"]).received == 150 and not c.waiting and c)
        assert counts.compounded == 150
        assert np.abs(control.snapshot().voxels - reconstructed.volume.snapshot().voxels).mean() < 1e-5
        eventually(lambda: not control.status().scanners[0].connected)


def test_serve_reads_a_scanner_with_its_own_configuration(launch, tmp_path):
    (tmp_path / "probe.toml").write_text(f"[transforms]\nImageToProbe = {SCALE.tolist()}")
    packets = [transform_packet("ProbeToReference", POSE, 5.0), image_packet("Image_Image", np.eye(4), time_s=5.0)]
    with scanner(on_the_wire(packets, version=1)) as (port, _):
        _, address = launch("serve", "--port", 0, "--igtl", port, "--config", "probe.toml")
        with Control(address) as control:
            eventually(lambda: control.status().probes["live"].compounded)
            assert np.allclose(control.latest().image_to_reference, POSE @ SCALE, atol=1e-4)


def test_a_hidden_marker_changes_nothing_and_a_scanner_that_dies_mid_message_comes_back(serving, monkeypatch):
    monkeypatch.setattr(probes, "MAX_WAIT_S", PATIENCE_S)
    port = free_port()
    with (
        serving(scanners=[Bridge(("127.0.0.1", port), "live", Config())]) as server,
        Control(server.address) as control,
    ):
        with socket.create_server(("127.0.0.1", port)) as dying, dying.accept()[0] as link:
            link.sendall(pack(image_packet())[:9000])
        eventually(lambda: (link := control.status().scanners[0]).problem and not link.connected)
        with contextlib.closing(PlusServer(("127.0.0.1", port), CALIBRATED)) as plus:
            plus.wait_for_client()
            eventually(lambda: plus._listener.clients[0].version == 2)
            for seed, status in enumerate(("OK", "MISSING")):
                plus.send(
                    Frame(plate_image(seed=seed), {"ProbeToReference": POSE}, 1 + seed, {"ProbeToReference": status})
                )
            eventually(lambda: control.status().probes["live"].skipped == {"invalid_pose": 1})
            status = control.status()
        assert status.probes["live"].compounded == 1 and status.scanners[0].connected
        assert "ProbeToReference" in status.details["live"].problems["invalid_pose"]


@pytest.fixture
def arrivals_as_clock(monkeypatch):
    """Has `check` listen for 100 arrivals a second, however long they take."""
    monkeypatch.setattr(checks, "time", SimpleNamespace(monotonic=itertools.count(0, 0.01).__next__))


def test_check_says_what_arrives_and_what_is_missing(launch, cli, recording, arrivals_as_clock):
    sweep, config, *_ = recording
    launch("replay", sweep, "--igtl", port := free_port(), "--loop")
    report = json.loads(cli("check", "--igtl", port, "--config", config, "--seconds", 0.6, "--json"))
    assert report["ready"] and report["chain"] == "ImageToProbe then ProbeToReference"
    assert report["pixel_mm"] == [0.2, 0.2] and report["rate_hz"] == pytest.approx(30, abs=1)
    assert report["streams"].keys() - {"STATUS"} == {"TRANSFORM ProbeToReference", "IMAGE Image_Image"}
    assert "ImageToProbe, is missing" in cli("check", "--igtl", port, "--seconds", 0.3, fails=True)
    assert "Cannot reach" in cli("check", "--igtl", free_port(), fails=True)


def test_the_server_follows_a_scanner_that_restarts_with_other_streams(serving):
    def connection(image_name, tools, first):
        packets = []
        for number in range(first, first + 3):
            pose = rigid((0, 0, 0), (0, 0, number))
            time_s = 50 + number % 3 / 10  # Its clock starts again too.
            embedded = pose @ SCALE if image_name == "Image_Reference" else np.eye(4)
            packets.append(image_packet(image_name, embedded, number, time_s=time_s))
            packets += [transform_packet(name, pose if "Probe" in name else np.eye(4), time_s) for name in tools]
        return on_the_wire(packets, version=1)

    connections = (
        connection("Image_Image", ["ProbeToReference"], 0),
        connection("Video_Video", ["ProbeToTracker", "ReferenceToTracker"], 3),
        connection("Image_Reference", [], 6),
    )
    with (
        scanner(*connections) as (port, heard),
        serving(scanners=[Bridge(("127.0.0.1", port), "live", CALIBRATED)]) as server,
        Control(server.address) as control,
    ):
        eventually(lambda: (live := control.status().probes.get("live")) and live.received == 9 and not live.waiting)
        status = control.status()
        assert set(status.probes["live"].skipped) <= {"overload"}
        assert control.latest().image_to_reference[2, 3] == 8
    assert status.scanners[0].streams == {"IMAGE Image_Reference": 3}
    assert [(packet.kind, packet.version) for packet in Unpacker().feed(bytes(heard))][:2] == [
        ("STATUS", 2),
        ("STT_TDATA", 1),
    ]


RF = (3000 * np.sin(np.arange(64 * 512) * 0.8)).astype(np.int16).reshape(1, 64, 512)
TOO_LONG = "UltrasoundProbeMarkerToTracker"


@pytest.mark.parametrize(
    ("packets", "cause"),
    [
        ([Packet("IMAGE", "Image_Reference", contents.write_image(RF, POSE @ SCALE))], "RF data"),
        ([Packet("IMAGE", "Head", contents.write_image(np.ones((4, 5, 6), np.uint8), POSE))], "6 x 5 x 4"),
        ([transform_packet(TOO_LONG, POSE, 5.0), image_packet("Image_Image", np.eye(4), time_s=5.0)], "20 characters"),
    ],
)
def test_check_names_what_cannot_be_compounded(cli, packets, cause):
    with scanner(on_the_wire(packets, version=1), b"") as (port, _):  # It hangs up, which ends the check.
        said = cli("check", "--igtl", port, "--seconds", PATIENCE_S, fails=True)
    assert cause in said
    assert "No frame arrived" not in said


def test_every_reply_is_sent_but_a_client_that_never_reads_is_closed():
    with contextlib.closing(Listener(("127.0.0.1", 0))) as listener:
        link = socket.create_connection(("127.0.0.1", listener.port), timeout=60)
        client = listener.accept(60)
        for number in range(50):
            client.offer(Packet("RTS_COMMAND", "", contents.write_command(number, "RequestDeviceIds", "")))
        unpacker = Unpacker()
        numbers = []
        while len(numbers) < 50:
            numbers += [contents.read_command(packet.content)[0] for packet in unpacker.feed(link.recv(1 << 16))]
        assert numbers == list(range(50))
        large = bytes(1 << 20)
        for _ in range(MAX_WAITING + 100):
            client.offer(Packet("RTS_COMMAND", "", large))
        assert not client.open
        link.close()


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
