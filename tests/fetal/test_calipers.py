"""When a model from 0.1.0 places its calipers, and which ventricle is reported."""

from dataclasses import replace

import numpy as np
import pytest

from sonostream import Volume, detect
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.calipers import STRIP, STRIP_LENGTHS, place_calipers
from sonostream.engine.fetal.findings import Finding
from sonostream.engine.fetal.measurements import distance, with_measurements
from sonostream.engine.fetal.pictures import paired
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.simulators.fetal import scan as scan_module
from sonostream.simulators.fetal.proportions import Sizes

KEY = "cisterna_magna"
HEAD_MM = 70.0


def place(edges_mm=(-3, 3), contrast=100, spreads_mm=(0.3, 0.3), visible_log_odds=6.0):
    """Place calipers on a dark band, with a stand-in for the network that knows where its edges are.

    spreads_mm: how unsure it is of each edge's position.
    visible_log_odds: how sure it is that both can be seen.
    """
    x_mm = (np.arange(120) - 59.5) * 0.5
    profile = 150 - contrast * ((x_mm > edges_mm[0]) & (x_mm < edges_mm[1]))
    voxel_to_reference = np.diag([0.5, 0.5, 0.5, 1])
    voxel_to_reference[:3, 3] = -59.5 * 0.5
    pyramid = Pyramid(Volume(np.broadcast_to(profile, (120, 120, 120)).astype(np.uint8), voxel_to_reference))

    box = Box(np.zeros(3), np.eye(3), HEAD_MM)
    along_mm = (np.arange(STRIP[1]) - (STRIP[1] - 1) / 2) * HEAD_MM * STRIP_LENGTHS[KEY] / STRIP[1]
    answer = [-0.5 * ((along_mm - edge) / spread) ** 2 for edge, spread in zip(edges_mm, spreads_mm, strict=True)]
    answer.append(np.full(STRIP[1], visible_log_odds))
    return place_calipers(pyramid, KEY, lambda strips: np.array([answer] * len(strips))[..., None], box, HEAD_MM)


def test_clear_edges_are_measured():
    assert place().value_mm == pytest.approx(6, abs=0.05)


@pytest.mark.parametrize(
    "doubt",
    [
        {"visible_log_odds": 0.0},
        {"spreads_mm": (2.5, 0.3)},
        {"spreads_mm": (0.3, 2.5)},
        {"contrast": 0},
        {"edges_mm": (1, 7)},
    ],
    ids=["perhaps hidden", "first edge vague", "second edge vague", "no contrast", "beside the box"],
)
def test_doubtful_edges_are_not_measured(doubt):
    assert place(**doubt) is None


def atrium(side, value_mm, uncertainty_mm):
    measurement = distance("lateral_ventricles", np.array([[0, 0, 0], [value_mm, 0, 0]]), uncertainty_mm)
    return with_measurements(Finding(True, 1.0, side=side), [measurement], None)


@pytest.mark.parametrize(("other_mm", "reported"), [(11, "left"), (6.8, "right")])
def test_the_clearer_ventricle_is_reported_unless_the_other_is_clearly_wider(other_mm, reported):
    sides = [atrium("left", other_mm, uncertainty_mm=0.9), atrium("right", 6, uncertainty_mm=0.4)]
    for finding in (paired(sides), paired(sides[::-1])):
        assert finding.side == reported
        assert sorted([finding.value_mm, finding.other_side_mm]) == sorted([6, other_mm])


def test_a_vague_second_ventricle_keeps_its_place_but_has_no_value():
    finding = paired([atrium("left", 4.4, uncertainty_mm=0.9), atrium("right", 14, uncertainty_mm=1.0)])
    assert [(side.side, side.value_mm) for side in finding.sides] == [("right", 14), ("left", None)]
    assert finding.other_side_mm is None


@pytest.mark.parametrize(("atria_mm", "side"), [((6, 11), "left"), ((11, 6), "right")])
def test_a_wide_ventricle_is_reported_whichever_side_it_is_on(monkeypatch, atria_mm, side):
    sizes = replace(Sizes.random(np.random.default_rng(0), 24), atria=atria_mm)
    monkeypatch.setattr(Sizes, "random", lambda *_: sizes)
    monkeypatch.setattr(scan_module._Veil, "share", lambda *_: np.float32(0))
    scan = scan_module.simulate_scan(7105, 24, shape=None, side_on=True)
    finding = detect(scan.volume, "atrium").result.findings["lateral_ventricles"]
    assert finding.side == side
    assert finding.value_mm == pytest.approx(11, abs=1)
    assert finding.other_side_mm == pytest.approx(6, abs=1)
    wider = max(scan.annotation["lateral_ventricles"], key=lambda box: box.size)
    assert np.linalg.norm(np.mean(finding.calipers_mm, axis=0) - wider.centre) < 4
