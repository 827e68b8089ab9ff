"""Only what a person has vouched for is read as the truth."""

import json

import numpy as np
import pytest

from sonostream import SonostreamError
from sonostream.engine.fetal.boxes import Box
from sonostream.stream.formats.geometry.markups import markups_content, read_markups


def line(first, second, normal=(0, 0, 1)):
    return Box.from_calipers(np.array(first, float), np.array(second, float), np.array(normal, float))


REQUIRED = {"head": [line((0, -40, 0), (0, 40, 0))], "cerebellum": [line((-12, -20, -10), (12.0004, -20, -10))]}
VENTRICLES = [line((10, -15, 8), (16, -15, 8), (0, 0.1, 1)), line((-10, -15, 8), (-22, -15, 8), (0, -0.2, 1))]


def read(tmp_path, content):
    (tmp_path / "a.mrk.json").write_bytes(content)
    return read_markups([tmp_path / "a.mrk.json"])


def test_automatic_calipers_are_no_truth_until_they_are_moved_or_their_description_is_cleared(tmp_path):
    content = markups_content({}, automatic=REQUIRED)
    with pytest.raises(SonostreamError, match="cerebellum and the head are automatic"):
        read(tmp_path, content)
    document = json.loads(content)
    head, _, cerebellum, _ = document["markups"]
    head["controlPoints"][0]["description"] = ""
    with pytest.raises(SonostreamError, match="of the cerebellum are automatic"):
        read(tmp_path, json.dumps(document).encode())
    cerebellum["controlPoints"][0]["position"][0] += 1
    assert read(tmp_path, json.dumps(document).encode())["cerebellum"][0].size == pytest.approx(25, abs=0.01)


def test_an_unreviewed_anatomy_is_neither_truth_nor_hidden(tmp_path):
    half_done = {"lateral_ventricles": VENTRICLES[:1], "cisterna_magna": []}
    annotation = read(tmp_path, markups_content(REQUIRED | half_done, {"lateral_ventricles": VENTRICLES[1:]}))
    assert annotation.keys() == {"head", "cerebellum", "cisterna_magna"}
    assert annotation["cisterna_magna"] == []
    assert read(tmp_path, markups_content(REQUIRED)).keys() == REQUIRED.keys()


def test_each_ventricle_keeps_its_own_plane(tmp_path):
    annotation = read(tmp_path, markups_content(REQUIRED | {"lateral_ventricles": VENTRICLES}))
    for box, written in zip(annotation["lateral_ventricles"], VENTRICLES, strict=True):
        assert np.allclose(box.calipers, written.calipers)
        assert np.allclose(box.axes[2], written.axes[2])
