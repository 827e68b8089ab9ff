"""Programs and keys made for an earlier release's protocol keep working."""

import json
from pathlib import Path

import msgpack
import pytest
import zmq

from sonostream import Control, Sender, SonostreamError
from sonostream.stream import protocol

from golden import assert_holds
from scenes import SCALE, plate_frame, plate_image

FOR_THE_SERVERS_OWN_WORKERS = {"post_registration", "get_job", "post_findings", "job"}


def public_messages():
    for path in sorted(Path(__file__).parent.glob("*/messages.json")):
        for side, headers in json.loads(path.read_bytes()).items():
            for name in sorted(headers.keys() - FOR_THE_SERVERS_OWN_WORKERS):
                yield pytest.param(side, bytes.fromhex(headers[name]), id=f"{path.parent.name}-{side}-{name}")


@pytest.mark.parametrize(("side", "header"), list(public_messages()))
def test_a_message_is_read_and_written_with_the_same_fields(side, header):
    decode = protocol.decode_request if side == "requests" else protocol.decode_reply
    written_again = protocol.encode(decode([header]))[0]
    assert_holds(msgpack.unpackb(written_again), msgpack.unpackb(header))


def test_a_sender_written_from_the_protocol_page_works_with_a_default_server(launch):
    _, address = launch("serve", "--port", 0)
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.rcvtimeo = 60_000
        socket.connect(f"tcp://{address}")

        def send(kind, *arrays, **fields):
            socket.send_multipart([msgpack.packb({"v": 1, "type": kind, "sender": "bare", **fields}), *arrays])

        def receive(kind):
            while True:
                reply = msgpack.unpackb(socket.recv_multipart()[0])
                assert reply["type"] != "error", reply
                if reply["type"] == kind:
                    return reply

        hello = {"probe": "old", "source": "replay", "config": {"transforms": {"ImageToProbe": SCALE.tolist()}}}
        send("hello", **hello)
        welcome = receive("welcome")
        assert welcome["credit"] >= 4
        assert welcome["received_seq"] == 0

        at_3_mm = {"ProbeToReference": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3.0, 0, 0, 0, 1]}
        at_4_mm = {"ProbeToReference": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 4.0, 0, 0, 0, 1]}
        send("frame", plate_image(seed=1).tobytes(), seq=1, shape=[200, 160], time_s=1.0, transforms=at_3_mm)
        send("pose", seq=2, time_s=1.1, transforms=at_4_mm)
        send("frame", plate_image(seed=2).tobytes(), seq=3, shape=[200, 160], time_s=1.1)
        send("drop", seq=4, reason="overload")
        fates = [receive("fate") for _ in range(4)]
        assert [fate["seq"] for fate in fates] == [1, 2, 3, 4]
        assert [fate["fate"] for fate in fates] == ["compounded", "applied", "compounded", "overload"]

        send("hello", next_seq=5, **hello)
        again = receive("welcome")
        assert (again["received_seq"], again["compounded"], again["case"]) == (4, 2, welcome["case"])
        send("bye")
    with Control(address) as control:
        assert control.status().probes["old"].compounded == 2
        assert control.snapshot().voxels.max() > 0.5


def write_keys(folder):
    """Fresh keys for a server and one client of each role, laid out as `sonostream keys` of 0.1.0 wrote them."""
    folder.mkdir(0o700)
    server_public, server_secret = (key.decode() for key in zmq.curve_keypair())
    server_text = f'public = "{server_public}"\nsecret = "{server_secret}"\n'
    for role in ("sender", "viewer", "operator"):
        public, secret = (key.decode() for key in zmq.curve_keypair())
        server_text += f'\n[clients.{role}]\nrole = "{role}"\npublic = "{public}"\n'
        (folder / f"{role}.key").write_text(f'server = "{server_public}"\npublic = "{public}"\nsecret = "{secret}"\n')
    (folder / "server.key").write_text(server_text)
    for path in folder.iterdir():
        path.chmod(0o600)


def test_old_keys_keep_their_roles_and_a_new_client_can_join_them(launch, command, tmp_path, monkeypatch):
    write_keys(tmp_path / "keys")
    command("keys", "keys", "--viewer", "later")
    _, address = launch("serve", "--port", 0, "--keys", "keys")

    monkeypatch.setenv("SONOSTREAM_KEY", "keys/sender.key")
    with Sender(server=address, source="replay") as sender:
        sender.send(plate_frame())
    for viewer in ("viewer", "later"):
        monkeypatch.setenv("SONOSTREAM_KEY", f"keys/{viewer}.key")
        with Control(address) as control:
            assert control.status().probes["replay"].compounded == 1
            with pytest.raises(SonostreamError, match="viewer"):
                control.pause()
    monkeypatch.setenv("SONOSTREAM_KEY", "keys/operator.key")
    with Control(address) as control:
        assert control.pause() == "replay"
