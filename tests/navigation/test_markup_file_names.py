"""A line takes its file's name, so no part of that may be lost."""

import json

import pytest

from sonostream import read_plan


@pytest.mark.parametrize("file", ["L4 left.mrk.json", "L4 left.json", "L4 left.mrk (1).json", "L4 left.MRK.JSON"])
def test_a_screw_keeps_its_side_however_its_file_ends(tmp_path, file):
    line = {"type": "Line", "controlPoints": [{"position": [0, 0, 0]}, {"position": [0, 40, 0]}]}
    (tmp_path / file).write_text(json.dumps({"markups": [line]}), encoding="utf-8")
    assert [screw.name for screw in read_plan(tmp_path / file)] == ["L4 left"]
