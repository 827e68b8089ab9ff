"""Cases, models and corrections that 0.2.0 stored open whole."""

import json
import shutil
import tarfile
from pathlib import Path

import msgspec
import numpy as np
import pytest
from PIL import Image

from sonostream import CaseViewer, Control, read_config, read_volume
from sonostream.clients.fetal.drafts import draft_path, read_draft

from golden import assert_holds

STORED = Path(__file__).parent / "0.2.0"
EXPECTED = json.loads((STORED / "expected.json").read_text(encoding="utf-8"))
STATUS = EXPECTED["case"]["status"]


def as_json(value):
    return json.loads(msgspec.json.encode(value))


@pytest.fixture
def case_folder(tmp_path):
    with tarfile.open(STORED / "cases.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "cases" / STATUS["case"]["folder"]


def assert_is_the_stored_case(control, head):
    status = as_json(control.status())
    assert status["case"]["name"] == "Étude 2"
    assert_holds(status["probes"], STATUS["probes"])
    assert_holds(status["navigation"], STATUS["navigation"])
    assert_holds(status["registration"]["result"], STATUS["registration"]["result"])
    assert status["registration"]["locked"]
    assert control.ct_image().voxels.max() > 128
    assert np.allclose(control.snapshot().voxels, read_volume(STORED / "bone.nrrd").voxels, atol=0.02)
    number, detection = control.findings()
    assert_holds(as_json(detection.result), EXPECTED["case"]["findings"])
    assert np.array_equal(control.held_volume(number).voxels, head.voxels)


@pytest.fixture
def head(stored):
    return read_volume(stored / "head.nii.gz")


def test_a_server_resumes_a_killed_case(launch, case_folder, head):
    _, address = launch("serve", "--port", 0, "--record", "cases", "--resume")
    with Control(address) as control:
        assert_is_the_stored_case(control, head)


def test_a_recording_holds_the_whole_case_alone(case_folder, head, tmp_path):
    (recording,) = case_folder.glob("*.mcap")
    with CaseViewer(recording.rename(tmp_path / "case.mcap"), model=str(STORED / "bone.onnx")) as viewer:
        assert_is_the_stored_case(viewer, head)


def test_a_case_gives_a_report(command, case_folder, tmp_path):
    command("report", case_folder, "-o", "out")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert f"<td>compounded</td><td>{STATUS['probes']['left']['compounded']}</td>" in page
    assert "Épine" in page
    assert "Vis n° 1" in page


def test_a_scans_corrections_come_back(head):
    shutil.copytree(STORED / "corrections", draft_path(head).parent, dirs_exist_ok=True)
    draft = read_draft(draft_path(head))
    confirmed, hidden = draft.edits
    assert draft.weeks == 17.5
    assert_holds(as_json(confirmed.finding), EXPECTED["case"]["findings"]["findings"]["head"])
    assert (hidden.key, hidden.finding) == ("cerebellum", None)


def test_a_configuration_keeps_its_depths():
    assert_holds(as_json(read_config(STORED / "probe.toml")), EXPECTED["configuration"])


def test_a_bone_model_gives_the_same_map(command, stored):
    command("bone", stored / "frame.png", "--pixel-mm", 0.4, "--model", STORED / "bone.onnx", "-o", "map.png")
    maps = [np.asarray(Image.open(path), float).ravel() for path in ("map.png", STORED / "frame.map.png")]
    assert np.corrcoef(*maps)[0, 1] > 0.95


def test_a_fetal_model_finds_the_same_places(command, stored):
    answer = command("detect", stored / "head.nii.gz", "head", "cerebellum", "--model", STORED / "fetal.npz", "--json")
    for key, old in EXPECTED["fetal"]["findings"].items():
        assert answer["findings"][key]["center_mm"] == pytest.approx(old["center_mm"], abs=1.5)
