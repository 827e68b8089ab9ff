import json
import os
import sys
import urllib.request
from contextlib import closing

import msgpack
import msgspec
import numpy as np
import pytest
import SimpleITK as sitk
import zmq

from sonostream import Control, Sender, SonostreamError, Subscriber
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.ct import simulated_ct
from sonostream.stream import account, protocol
from sonostream.stream.connection import Endpoint, NoServerError
from sonostream.stream.keys import ClientKey, ServerKeys, add_clients, read_keys
from sonostream.stream.server.sockets import Server

from scenes import eventually, free_port, plate_frame, plates, send, small_scan
from wire import HELLO, frame_message


def test_an_address_beyond_loopback_needs_keys():
    with pytest.raises(SonostreamError, match="sonostream keys"):
        Server(0, "0.0.0.0")


def test_each_role_may_do_only_its_own_work_and_strangers_nothing(serving, phantom, tmp_path):
    roles = ("sender", "viewer", "operator")
    files = add_clients(tmp_path / "keys", {role: role for role in roles})
    assert sys.platform == "win32" or not any(path.stat().st_mode & 0o077 for path in (tmp_path / "keys").iterdir())
    with serving(keys=read_keys(tmp_path / "keys", ServerKeys)) as server:
        sender, viewer, operator = (Endpoint(server.address, read_keys(path, ClientKey)) for path in files)
        with Subscriber(viewer) as watching, Sender(server=sender) as scanner:
            scanner.send(plate_frame())
            assert watching.receive(20).fate == "compounded"
        with pytest.raises(SonostreamError, match="sender's key"):
            Subscriber(sender)
        for endpoint, forbidden in (
            (sender, Control.status),
            (sender, Control.latest),
            (viewer, Control.reset),
            (viewer, Control.new_case),
            (viewer, lambda control: control.record(False)),
            (viewer, lambda control: control.load_ct(from_mesh(phantom.mesh))),
            (viewer, lambda control: control.send_volume(small_scan())),
        ):
            with Control(endpoint) as control, pytest.raises(SonostreamError, match="key does not allow"):
                forbidden(control)
        with pytest.raises(SonostreamError, match="viewer's key"):
            Sender(server=viewer)
        public, secret = (key.decode() for key in zmq.curve_keypair())
        for key in (None, msgspec.structs.replace(operator.key, public=public, secret=secret)):
            with Control(Endpoint(server.address, key), 0.5) as stranger, pytest.raises(NoServerError, match="key"):
                stranger.status()
        with Control(operator) as control:
            assert control.snapshot().voxels.max() > 0.5 and control.reset()


def subscribes(server, **options):
    """Whether a bare SUB socket with these options hears a heartbeat, rather than being cut off."""
    with (
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
        socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as cut_off,
    ):
        socket.linger = 0
        for name, value in options.items():
            setattr(socket, name, value)
        socket.subscribe("")
        socket.connect(f"tcp://127.0.0.1:{server.publish_port}")
        eventually(lambda: socket.poll(0) or cut_off.poll(0))
        socket.disable_monitor()
        return bool(socket.poll(0))


def test_a_senders_key_cannot_subscribe(serving, tmp_path):
    files = add_clients(tmp_path / "keys", {"scanner": "sender", "screen": "viewer"})
    with serving(keys=read_keys(tmp_path / "keys", ServerKeys)) as server:
        for path, expected in zip(files, (False, True), strict=True):
            key = read_keys(path, ClientKey)
            curve = {"curve_serverkey": key.server, "curve_publickey": key.public, "curve_secretkey": key.secret}
            assert subscribes(server, **{name: text.encode() for name, text in curve.items()}) == expected


def test_keys_work_without_pyzmqs_authenticator_which_needs_tornado_on_windows(serving, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "zmq.auth.thread", None)
    monkeypatch.setitem(sys.modules, "tornado", None)
    (path,) = add_clients(tmp_path / "keys", {"me": "operator"})
    with serving(keys=read_keys(tmp_path / "keys", ServerKeys)) as server, monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        assert send(Endpoint(server.address, read_keys(path, ClientKey)), plates(1)) == {"compounded": 1}


@pytest.mark.parametrize("token", ["", "a guess"])
def test_another_account_can_neither_read_nor_control(serving, phantom, token):
    with serving(record=True) as server, Control(Endpoint(server.address, token=token)) as stranger:
        send(server.address, plates(2))
        for forbidden in (
            stranger.status,
            stranger.latest,
            stranger.snapshot,
            stranger.ct,
            stranger.findings,
            stranger.detect,
            stranger.pause,
            stranger.reset,
            stranger.new_case,
            lambda: stranger.held_volume(1),
            lambda: stranger.record(False),
            lambda: stranger.load_ct(from_mesh(phantom.mesh)),
            lambda: Subscriber(Endpoint(server.address, token=token)),
        ):
            with pytest.raises(SonostreamError, match="Only the account that started this server"):
                forbidden()
        assert not subscribes(server, **({"plain_username": b"token", "plain_password": b"a guess"} if token else {}))
        assert subscribes(server, plain_username=b"token", plain_password=server.endpoint.token.encode())


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_the_token_is_private_and_goes_with_its_server(serving, home):
    with serving() as server:
        path = home / ".sonostream" / f"127.0.0.1-{server.port}.token"
        assert path.read_text() == server.endpoint.token
        assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0
    assert not path.exists()


def test_an_account_without_a_home_keeps_its_token_in_the_temporary_folder(serving, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "file"))
    monkeypatch.setattr(account.tempfile, "tempdir", str(tmp_path))
    with serving() as server, Control(server.address) as control:
        assert control.status().probes == {}
        assert len(list(tmp_path.glob("sonostream-*/*.token"))) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_what_is_saved_from_a_server_or_a_recording_is_private(serving, cli, tmp_path):
    with serving(record=True) as server:
        send(server.address, plates(3))
        cli("save", "out/live.nrrd", "--surface", "out/live.stl", "--server", server.address)
    cli("convert", next(tmp_path.rglob("*.mcap")), "-o", "out/frames.mha")
    assert {os.stat(path).st_mode & 0o077 for path in (tmp_path / "out").iterdir()} == {0}  # noqa: PTH116


def test_a_sender_cannot_feed_anothers_probe_or_speak_for_anothers_sender(address):
    guest = Endpoint(address, token="")
    with Sender(server=address) as own, Control(guest) as bare, Control(address) as control:
        own.send(plate_frame())
        own.flush()
        with pytest.raises(SonostreamError, match="belongs to another sender"):
            Sender(server=guest)
        name = control.latest().sender
        for parts in (frame_message(2, sender=name), [msgpack.packb(HELLO | {"sender": name, "probe": "live"})]):
            bare.connection.writable(20)
            bare.connection.try_send(parts)
            assert isinstance(bare.connection.receive(20)[0], protocol.Failure)
        assert control.status().probes["live"].received == 1


def test_a_frame_on_another_probe_leaves_the_registration_as_it_was(address, phantom, frames):
    send(address, frames, phantom.config)
    with Control(address) as control:
        control.load_ct(from_mesh(phantom.mesh))
        before = eventually(lambda: (live := control.status().registration).current and live)
        assert send(Endpoint(address, token=""), plates(1), probe="other") == {"compounded": 1}
        after = control.status().registration
        assert (after.probe, after.result) == (before.probe, before.result) and before.result.trusted
        assert control.pause() == "replay"


def test_a_stranger_cannot_take_a_scanners_probe_in_a_new_case_or_stay_in_one_that_the_operator_joins(address):
    guest = Endpoint(address, token="")
    with Sender(server=address), Control(address) as control:
        control.new_case()
        with pytest.raises(SonostreamError, match="belongs to another sender"):
            Sender(server=guest, probe="live", source="replay")
    with closing(Sender(server=guest, probe="other")) as stranger:
        stranger.send(plate_frame())
        stranger.flush()
        send(address, plates(1, first=1), probe="other", source="live")
        with pytest.raises(SonostreamError, match="belongs to another sender"):
            stranger.send(plate_frame(2, 2))
            stranger.flush()


def test_empty_hellos_and_strangers_probes_lock_nobody_out(address):
    guest = Endpoint(address, token="")
    for number in range(40):
        Sender(server=guest, probe=f"empty {number}").close()
    Sender(server=guest, probe="left", source="replay").close()
    assert send(address, plates(1), probe="left", source="live") == {"compounded": 1}
    for number in range(16):
        assert send(guest, plates(1), probe=f"guest {number}") == {"compounded": 1}
    with pytest.raises(SonostreamError, match="limit of 16 probes"):
        Sender(server=guest, probe="one more")
    assert send(address, plates(1), probe="right") == {"compounded": 1}


@pytest.mark.parametrize("kind", ["post_registration", "post_findings", "get_job"])
def test_no_client_can_speak_as_a_worker(wire, kind):
    reply = wire.ask(kind, epoch="", version=0, result=None, problem="")
    assert reply["code"] == "malformed" and "message type" in reply["message"]


def test_an_operator_registers_over_the_wire_and_no_patient_field_is_kept(launch, cli, phantom, recording, tmp_path):
    ct = simulated_ct(phantom.mesh)
    image = sitk.GetImageFromArray(ct.voxels)
    image.SetMetaData("0010|0010", "Quixote^Dulcinea")
    image.SetMetaData("0008|0060", "CT")
    image.SetMetaData("0008|0016", "1.2.840.10008.5.1.4.1.1.2.1")
    image.SetDirection((-1, 0, 0, 0, -1, 0, 0, 0, 1))
    sitk.WriteImage(image, tmp_path / "ct.dcm")
    assert b"Quixote" in (tmp_path / "ct.dcm").read_bytes()
    cli("keys", "keys")
    assert "already has" in cli("keys", "keys", "--viewer", "viewer", fails=True)
    process, address = launch("serve", "--port", 0, "--keys", "keys", "--record", "cases")
    cli(
        "replay",
        recording[0],
        "--config",
        recording[1],
        "--speed",
        "max",
        "--server",
        address,
        "--key",
        "keys/sender.key",
    )
    as_operator = ("--server", address, "--key", "keys/operator.key")
    result, status = cli("register", "ct.dcm", "--json", *as_operator), cli("status", "--json", *as_operator)
    assert json.loads(result)["trusted"]
    assert np.allclose(np.array(json.loads(result)["ct_to_reference"])[:3, 3], ct.voxel_to_reference[:3, 3], atol=1)
    process.kill()
    process.wait()
    kept = [path.read_bytes() for path in (tmp_path / "cases").rglob("*") if path.is_file()]
    assert not any(b"Quixote" in content for content in (*kept, (result + status + process.stderr.read()).encode()))


def test_metrics_count_the_frames(launch):
    _, address = launch("serve", "--port", 0, "--metrics", port := free_port())
    with Sender(server=address) as sender:
        sender.send(plate_frame())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def page():
        with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
            return response.read().decode()

    eventually(lambda: 'sonostream_frames_total{fate="compounded",probe="live"} 1.0' in page())
