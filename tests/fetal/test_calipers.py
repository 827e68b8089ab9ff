"""When calipers are placed, and which ventricle is reported."""

from dataclasses import replace

import numpy as np
import pytest

from sonostream import Volume, detect
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.calipers import STRIP, STRIP_LENGTHS, place_calipers
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.simulators.fetal.proportions import Sizes
from sonostream.simulators.fetal.scan import simulate_scan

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


@pytest.mark.parametrize("atria_mm", [(6, 11), (11, 6)])
def test_the_wider_ventricle_is_reported_whichever_side_it_is_on(monkeypatch, atria_mm):
    sizes = replace(Sizes.random(np.random.default_rng(0), 24), atria=atria_mm)
    monkeypatch.setattr(Sizes, "random", lambda *_: sizes)
    scan = simulate_scan(7105, 24, shape=None)
    finding = detect(scan.volume, "atrium").result.findings["lateral_ventricles"]
    assert finding.value_mm == pytest.approx(11, abs=1)
    assert finding.other_side_mm == pytest.approx(6, abs=1)
    wider = max(scan.annotation["lateral_ventricles"], key=lambda box: box.size)
    assert np.linalg.norm(np.mean(finding.calipers_mm, axis=0) - wider.centre) < 4
