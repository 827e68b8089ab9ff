"""The report on a finished case."""

import shutil

import numpy as np
import pytest
from scipy.spatial import KDTree

from sonostream import Control, read_mesh, ridge_surface, write_report
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream.formats.geometry.transform_files import read_transform

from scenes import eventually, plates, send

REFERENCE_TO_CT = rigid((10, 20, 30), (40, -5, 12))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("record", [False, True])
def test_a_report_holds_the_surface_and_the_registration_that_was_in_use(
    serving, cli, phantom, frames, reconstructed, tmp_path, record
):
    with serving(record=record, case="<b>Zoë</b>") as server, Control(server.address, 60) as control:
        send(server.address, frames, phantom.config)
        control.load_ct(from_mesh(phantom.mesh.moved(REFERENCE_TO_CT)), bone="L1 & L2")
        live = eventually(lambda: (live := control.status().registration).current and live)
        folder = tmp_path / "cases" / control.status().case.folder
        assert "A server still has the case" in cli("report", folder, "-o", "out", fails=True)
    before = contents(folder)

    cli("report", next(folder.glob("*.mcap")) if record else folder, "-o", "out")

    assert contents(folder) == before
    (transform,) = (tmp_path / "out").glob("*.tfm")
    assert np.allclose(read_transform(transform), live.result.ct_to_reference, atol=1e-4)
    assert np.allclose(read_transform(transform) @ REFERENCE_TO_CT, np.eye(4), atol=0.5)
    expected = ridge_surface(reconstructed.volume.channel()).vertices
    assert KDTree(expected).query(read_mesh(tmp_path / "out/replay-surface.stl").vertices)[0].max() < 0.01
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;Zoë&lt;/b&gt;" in page and "<b>" not in page and "L1 &amp; L2" in page
    assert f"<td>compounded</td><td>{len(frames)}</td>" in page and "Registration trusted" in page
    assert 'class="warning"' not in page and "data:image/png" in page
    assert (tmp_path / "out/report.html").stat().st_mode & 0o077 == 0
    assert "may be of another case" in cli("report", folder, "-o", "out", fails=True)


def test_an_untrusted_transform_is_named_so(serving, cli, phantom, tmp_path):
    with serving() as server, Control(server.address, 60) as control:
        send(server.address, plates(30))
        control.load_ct(from_mesh(phantom.mesh))
        eventually(lambda: (live := control.status().registration).current and live.result)
        folder = tmp_path / "cases" / control.status().case.folder
    cli("report", folder, "-o", "out")
    assert [path.name for path in (tmp_path / "out").glob("*.tfm")] == ["ct-NOT-TRUSTED.tfm"]
    assert "The registration of the CT is NOT TRUSTED" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert folder.name in cli("report", "cases", "-o", "other", fails=True)


def test_a_case_that_was_cut_short_is_reported_as_far_as_it_was_recorded(serving, cli, tmp_path):
    with serving(record=True) as server, Control(server.address) as control:
        send(server.address, plates(12))
        shutil.copytree(tmp_path / "cases" / control.status().case.folder, tmp_path / "cut")
    before = contents(tmp_path / "cut")
    cli("report", "cut", "-o", "out")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<td>Recording began</td>" in page and "not from a live scanner" in page
    assert "not ended cleanly" in page and "<td>compounded</td><td>12</td>" in page
    assert contents(tmp_path / "cut") == before


def test_a_report_holds_the_fetal_findings_once_each(serving, model, tmp_path):
    with serving(record=True) as server, Control(server.address, 60) as control:
        control.send_volume(simulate_scan(0, 22, shape=None).volume)
        control.detect(["head"])
        _, detection = control.detect(["head"], weeks=22)
        recording = tmp_path / "cases" / control.status().case.file
    alone = shutil.copy(recording, tmp_path)
    page = write_report(alone, tmp_path / "out", model)[0].read_text(encoding="utf-8")
    assert page.count("<h3>Scan 1") == 1 and "at 22.0 weeks" in page and "data:image/png" in page
    assert f"<td>{detection.result.findings['head'].value_mm:.1f}</td>" in page
