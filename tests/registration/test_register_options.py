"""`register` refuses what it would otherwise pass over in silence, and leaves no earlier pose among the new ones."""

import numpy as np
import pytest

from sonostream import SonostreamError
from sonostream.clients.cli.main import app
from sonostream.clients.jobs.register import saved_bones
from sonostream.engine.registration.result import Registration, Weakest


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("ct.stl --lag 0.1", "do not apply live"),
        ("--current --lag 0.1", "do not apply live"),
        ("sweep.igs.mha", "is a sweep"),
        ("ct.nrrd --label 3 --threshold 200", "Give only one"),
        ("ct.nrrd --each-bone -o taken", "it is a file"),
        ("scan.ply ct.stl --lag 0.1", "is not a sweep"),
    ],
)
def test_an_option_that_cannot_apply_is_refused_before_any_work(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sonostream.stream.control.Control", None)
    (tmp_path / "taken").touch()
    (tmp_path / "scan.ply").touch()
    with pytest.raises(SonostreamError, match=cause):
        app(["register", *words.split()], standalone_mode=False)


def test_a_bone_that_is_no_longer_reached_keeps_no_earlier_file(tmp_path):
    weakest = Weakest(direction=(1, 0, 0), uncertainty_mm=1, rotation_axis=(1, 0, 0), uncertainty_deg=1)
    fields = (0.2, 1.0, weakest, 2.0, 2.0)
    reached = Registration(np.eye(4).tolist(), True, [], *fields, expected_error_mm=0.5, error_bound_mm=1.0)
    missed = Registration(np.eye(4).tolist(), False, ["The scan does not reach it."], *fields)
    saved_bones({"L3": reached, "L4": reached}, tmp_path, keys={})
    outcome = saved_bones({"L3": reached, "L4": missed}, tmp_path, keys={})
    assert [path.name for path in tmp_path.iterdir()] == ["L3.tfm"]
    assert "Removed" in outcome.text
