import json
import sys
import urllib.request

import msgspec
import numpy as np
import pytest
import SimpleITK as sitk
import zmq

from sonostream import Control, Sender, SonostreamError, Subscriber
from sonostream.simulators.bone.ct import simulated_ct
from sonostream.stream.connection import Endpoint, NoServerError
from sonostream.stream.keys import ClientKey, ServerKeys, add_clients, read_keys
from sonostream.stream.server.sockets import Server

from scenes import eventually, free_port, plate_frame


def test_an_address_beyond_loopback_needs_keys():
    with pytest.raises(SonostreamError, match="sonostream keys"):
        Server(0, "0.0.0.0")


def test_each_role_may_do_only_its_own_work_and_strangers_nothing(serving, tmp_path):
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
        for endpoint, forbidden in ((sender, Control.status), (viewer, Control.reset), (viewer, Control.new_case)):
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
