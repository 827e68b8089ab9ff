"""A case through real sockets and the commands, from rendered images to the report."""

import json
import time
from contextlib import closing

import numpy as np
import pydicom
import pytest
import zmq

from sonostream import Config, Control, Pose, Sender, SonostreamError, ToolSubscriber, write_report
from sonostream.clients.cli.main import app
from sonostream.engine.navigation.figures import Tool
from sonostream.engine.registration.poses import translation
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.ct import simulated_ct
from sonostream.simulators.plus_server import PlusServer
from sonostream.stream.recording.reader import Recording
from sonostream.stream.services.scanner import Bridge

from scenes import eventually

SECRETS = {
    "PatientName": "Quixby^Zelda",
    "PatientID": "MRN77341902",
    "PatientBirthDate": "19470311",
    "StudyDescription": "Spondylolisthesis",
    "InstitutionName": "Wrenfield Infirmary",
    "SeriesInstanceUID": "1.2.826.4711.90210",
}
DOWNWARDS = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
STYLUS = {"StylusTipToStylus": translation(np.array([150.0, 0, 0])).tolist()}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        capsys.readouterr()
        app([str(argument) for argument in arguments], standalone_mode=False)
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return command


@pytest.fixture(scope="module")
def summit_mm(phantom):
    return phantom.mesh.vertices[phantom.mesh.vertices[:, 1].argmin()]


@pytest.fixture
def markups(tmp_path, summit_mm):
    def lps(name, points_mm):
        return [{"label": name, "position": (point * [-1, -1, 1]).tolist()} for point in points_mm]

    line = {"type": "Line", "name": "<i>pin", "controlPoints": lps("", [summit_mm, summit_mm + np.array([0, 12, 0])])}
    points = {"type": "Fiducial", "controlPoints": lps("summit", [summit_mm])}
    (tmp_path / "plan.mrk.json").write_text(json.dumps({"markups": [line, points]}))
    return "plan.mrk.json"


def hold(sender, tip_mm):
    """A second of a stylus that points down at this place."""
    marker = translation(tip_mm) @ DOWNWARDS @ np.linalg.inv(STYLUS["StylusTipToStylus"])
    for step in range(6):
        sender.send(Pose({"StylusToReference": marker}, 100 + step / 5))
    sender.flush()


def while_held(sender, tip_mm, act):
    """On a busy machine, the poses can go stale before the request arrives."""
    for _ in range(20):
        hold(sender, tip_mm)
        try:
            return act()
        except SonostreamError as error:
            if "tracked" not in str(error):
                raise
    raise AssertionError("The stylus was never tracked.")


def sweep(control, sender, frames):
    for frame in frames:
        sender.send(frame)
    sender.flush()
    assert eventually(lambda: (live := control.status().registration).current and live.result).trusted


def write_dicom(folder, ct):
    folder.mkdir()
    for number, layer in enumerate(ct.voxels):
        dataset = pydicom.Dataset()
        dataset.update(SECRETS | {"SOPClassUID": pydicom.uid.CTImageStorage, "Modality": "CT"})
        dataset.set_pixel_data(layer.astype(np.int16), "MONOCHROME2", 16)
        dataset.ImagePositionPatient = ((ct.voxel_to_reference @ [0, 0, number, 1])[:3] * [-1, -1, 1]).round(4).tolist()
        dataset.ImageOrientationPatient = [-1, 0, 0, 0, -1, 0]
        dataset.PixelSpacing = ct.spacing_mm[1::-1].tolist()
        dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)


def test_a_tool_is_guided_to_its_target_and_nothing_of_the_cts_header_leaves_its_file(
    serving, run, markups, phantom, frames, summit_mm, model, tmp_path, monkeypatch
):
    write_dicom(tmp_path / "Quixby_Zelda", simulated_ct(phantom.mesh, 1.2))
    wire = []
    send_multipart = zmq.Socket.send_multipart

    def overheard(socket, parts, *arguments, **keywords):
        wire.extend(map(bytes, parts))
        return send_multipart(socket, parts, *arguments, **keywords)

    monkeypatch.setattr(zmq.Socket, "send_multipart", overheard)
    config = Config(phantom.config.transforms | STYLUS)
    with serving(record=True, config=config) as server, Control(server.address, 60) as control:
        there = ("--server", server.address)
        with Sender(None, server.address, source="replay") as sender, ToolSubscriber(server.address, None, 60) as tools:
            run("register", "Quixby_Zelda", *there)
            sweep(control, sender, frames)
            assert control.ct_image().sample(summit_mm[None] + (0, 1, 0))[0] > 100
            assert run("plan", markups, "--json", *there)["screws"][0]["name"] == "<i>pin"
            assert run("landmarks", markups, "--json", *there)["next_landmark"] == "summit"
            check = while_held(sender, summit_mm, lambda: run("check-landmark", "--json", *there))
            assert check["passed"] and check["error_mm"] < 1

            def guidance():
                hold(sender, summit_mm + np.array([0, 12, 0]))
                navigation = tools.receive()
                found = navigation and navigation.tools["Stylus"].guidance
                return found and found.tip_to_target_mm < 1 and found

            assert eventually(guidance).angle_deg < 1
            eventually(lambda: guidance() and "<i>pin: entry 0." in run("tools", *there))
            assert "summit: 0." in run("status", *there)
            eventually(lambda: run("tools", "--json", *there)["tools"]["Stylus"]["guidance"] is None)
            folder = tmp_path / "cases" / control.status().case.folder
    write_report(folder, "out", model)

    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;i&gt;pin, along its path" in page and "<i>" not in page and "<td>1. summit</td>" in page
    assert "<td>Stylus</td><td>150.00, 0.00, 0.00 mm</td>" in page and 'class="warning"' not in page
    stored = [path.read_bytes() + path.name.encode() for path in (*folder.iterdir(), *(tmp_path / "out").iterdir())]
    unpacked = [record.content() for record in Recording(next(folder.glob("*.mcap"))).records()]
    everything = b"".join(wire + stored + unpacked)
    assert b"summit" in b"".join(wire)
    for secret in (*SECRETS.values(), "Quixby", "Zelda"):
        assert secret.encode() not in everything


def test_a_calibration_that_is_3_mm_wrong_fits_the_ct_but_fails_the_check(
    serving, run, markups, phantom, frames, summit_mm, model, tmp_path
):
    out_of_plane = translation(np.array([0, 0, 3.0]))
    image_to_probe = out_of_plane @ phantom.config.transforms["ImageToProbe"]
    config = Config({"ImageToProbe": image_to_probe.tolist()} | STYLUS)
    with serving(config=config) as server, Control(server.address, 60) as control:
        there = ("--server", server.address)
        with Sender(None, server.address, source="replay") as sender:
            control.load_ct(from_mesh(phantom.mesh))
            sweep(control, sender, frames)
            run("plan", markups, *there)
            run("landmarks", markups, *there)
            with pytest.raises(SonostreamError, match=r"Trust is withdrawn.*summit was [1-3]\.\d mm off"):
                while_held(sender, summit_mm, lambda: run("check-landmark", "SUMMIT", *there))
            assert not run("register", "--current", "--json", *there)["trusted"]
            folder = tmp_path / "cases" / control.status().case.folder
    write_report(folder, "out", model)
    assert (tmp_path / "out/ct-NOT-TRUSTED.tfm").exists()
    assert "FAILED, never answered" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("valid_only", [True, False])
def test_tools_come_over_openigtlink_with_no_images(serving, valid_only):
    config = Config({"NeedleTipToNeedle": STYLUS["StylusTipToStylus"]})
    seen = {
        "NeedleToTracker": translation(np.array([0.0, 7, 900])),
        "ReferenceToTracker": translation(np.full(3, 800.0)),
    }
    with closing(PlusServer(("127.0.0.1", 0), None, valid_only)) as plus:
        scanner = Bridge(("127.0.0.1", plus.port), "live", config)
        with serving(config=config, scanners=[scanner]) as server, ToolSubscriber(server.address, None, 60) as tools:
            plus.wait_for_client()

            def needle(statuses):
                plus.send(Pose(seen, time.time(), statuses))
                navigation = tools.receive(0.05)
                return navigation.tools.get("Needle", Tool()) if navigation else Tool()

            assert eventually(lambda: needle({}).tip_mm) == (-650, -793, 100)
            eventually(lambda: needle({"ReferenceToTracker": "MISSING"}).problem.startswith("The reference marker"))


def test_a_subscriber_gives_no_old_guidance_and_none_once_the_server_is_lost(serving, monkeypatch):
    monkeypatch.setattr("sonostream.stream.subscriber._TOOLS_BACKLOG", 8)
    tip = {"NeedleTipToReference": DOWNWARDS}
    with serving() as server, Sender(None, server.address, source="replay") as sender:
        tools = ToolSubscriber(server.address, patience_s=60)
        for time_s in range(50):
            sender.send(Pose(tip, time_s))
            sender.flush()
        assert tools.receive(60).time_s == 49
    with tools:
        time.sleep(0.8)
        assert tools.receive(0.1) is None
