"""A place is not presence: what is said of anatomy that is absent, doubtful or impossible."""

from dataclasses import replace

import numpy as np
import pytest

from sonostream import SonostreamError, detect
from sonostream.clients.fetal.pictures import plane_pictures
from sonostream.clients.fetal.values import ONLY_EXPECTED, answer_text, batch_columns, table_rows
from sonostream.engine.fetal.agreement import agreed_values, projected
from sonostream.engine.fetal.cuts import read_plane
from sonostream.engine.fetal.locate import FOUND, LocatedHead
from sonostream.engine.fetal.model import load_fetal_model
from sonostream.engine.fetal.refining import Hypothesis
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.views import pixel_size_mm, view_through
from sonostream.simulators.fetal.scan import simulate_scan

import fetus


def test_every_output_says_that_a_place_is_only_expected():
    detection = detect(fetus.scan().volume, ["TCD", "CC"])
    result = detection.result
    assert [finding.presence for finding in result.findings.values()] == ["seen", "expected"]
    assert f"Corpus callosum: {ONLY_EXPECTED}\n" in answer_text(result)
    assert table_rows(result)[2] == ["Corpus callosum", "", "", "", "", "", ONLY_EXPECTED]
    assert batch_columns(result)["corpus_callosum_presence"] == "expected"
    assert [ONLY_EXPECTED in picture.caption for picture in plane_pictures(detection)] == [False, True]


@pytest.mark.parametrize("key", ["cerebellum", "cisterna_magna", "vermis", "corpus_callosum"])
def test_an_anatomy_that_never_formed_is_not_seen(key):
    scan = simulate_scan(7001, 24, shape=None, side_on=True, absent=[key])
    assert scan.annotation[key] == []
    findings = detect(scan.volume, ["head", key]).result.findings
    assert findings["head"].value_mm
    assert findings[key].presence != "seen" and findings[key].value_mm is None


def test_only_some_anatomies_can_be_left_out_of_a_simulated_head():
    with pytest.raises(SonostreamError, match="cannot lack thalami"):
        simulate_scan(0, absent=["thalami"])


def test_a_cisterna_magna_on_the_skull_gets_no_value():
    (head,) = fetus.scan().annotation["head"]
    (box,) = fetus.scan().annotation["cisterna_magna"]
    view = view_through(box.centre, box.axes[2], head.as_pose())
    picture = read_plane(Pyramid(fetus.scan().volume), view, box.axes[2], head, {"cisterna_magna": [box.centre]})
    assert agreed_values("cisterna_magna", projected(box, picture), picture, head)
    skull = picture.reading.head
    smaller = replace(skull.ellipse, radii=skull.ellipse.radii - (box.size / 2 + 2) / pixel_size_mm(view))
    on_it = replace(picture, reading=replace(picture.reading, head=replace(skull, ellipse=smaller)))
    assert not agreed_values("cisterna_magna", projected(box, on_it), on_it, head)


@pytest.mark.parametrize(("turn_deg", "is_found"), [(0, True), (90, False), (180, False)])
def test_a_doubtful_head_is_accepted_only_if_its_planes_are_the_standard_ones(turn_deg, is_found):
    (true,) = fetus.scan().annotation["head"]
    box = true.stepped(np.radians([0, 0, 0, 0, 0, turn_deg, 0]), 1)
    head = LocatedHead(Pyramid(fetus.scan().volume), load_fetal_model(), Hypothesis(-2.0, box))
    head.weigh_witnesses()
    assert (head.probability > FOUND) == is_found


def test_of_two_likely_heads_the_far_likelier_ranks_far_higher():
    (true,) = fetus.scan().annotation["head"]
    pyramid = Pyramid(fetus.scan().volume)
    model = load_fetal_model()
    likely, likelier = (LocatedHead(pyramid, model, Hypothesis(odds, true)).weigh_witnesses() for odds in (0.0, 4.0))
    assert likelier - likely == pytest.approx(4)
