"""Following a series: where the search starts, and what is reported from the best views."""

import numpy as np
import pytest

from sonostream import SonostreamError, Volume, detect
from sonostream.engine.fetal import locate
from sonostream.engine.fetal.findings import Detection, Finding, Findings
from sonostream.engine.fetal.following import Follower
from sonostream.engine.fetal.measurements import distance, of_sides, with_measurements
from sonostream.simulators.fetal.scan import simulate_scan


def width(key, value_mm, quality=1.0, uncertainty_mm=0.3, side=None):
    measurement = distance(key, np.array([[0, 0, 0], [value_mm, 0, 0]]), uncertainty_mm)
    return with_measurements(Finding(True, 1.0, view_quality=quality, side=side), [measurement], None)


def answer(key, finding, grey=0):
    return Detection(Findings({key: finding}, None, ""), {key: np.full((2, 2), grey, np.uint8)})


def test_a_value_comes_from_the_best_views_with_their_spread():
    follower = Follower(weeks=20)
    views = [(14, 0.2), (20, 0.9), (21, 1.0), (30, 0.3), (19, 0.8)]
    for number, (value_mm, quality) in enumerate(views):
        follower.add(answer("cerebellum", width("cerebellum", value_mm, quality), grey=number))
    follower.add(answer("cerebellum", Finding(False, 0.0)))
    best = follower.best()
    (value,) = best.result.followed.values
    assert (value.value_mm, value.spread_mm, value.uncertainty_mm) == (20, 1, 1)
    assert (value.best, value.measured) == ((2, 1, 4), 5)
    assert value.z_score == pytest.approx(-0.54, abs=0.02)  # The median at 20 weeks is 20.47 mm, and the SD 0.87.
    assert (best.result.followed.count, best.result.followed.with_head) == (6, 5)
    assert best.result.findings["cerebellum"].value_mm == 21
    assert best.pictures["cerebellum"][0, 0] == 2


def test_repeating_one_view_does_not_make_it_more_certain_and_sides_stay_apart():
    key = "lateral_ventricles"
    follower = Follower()
    for _ in range(50):
        latest = follower.add(answer(key, of_sides([width(key, 11, side="left"), width(key, 6, side="right")])))
    values = [(one.side, one.value_mm, one.spread_mm, one.uncertainty_mm) for one in latest.result.followed.values]
    assert values == [("left", 11, 0, 0.3), ("right", 6, 0, 0.3)]


def test_an_empty_series_has_no_best_view():
    with pytest.raises(SonostreamError, match="empty"):
        Follower().best()


def test_a_moving_head_is_followed_without_a_search_and_found_again_after_a_leap(monkeypatch):
    searches = []
    head_places = locate.head_places
    monkeypatch.setattr(locate, "head_places", lambda *arguments: searches.append(1) or head_places(*arguments))
    follower = Follower("cerebellum")
    moves = [((0, 0, 0), (0, 0, 0), 1), ((6, -5, 4), (2, -2, 1), 1), ((0, 170, 0), (0, 0, 0), 2)]
    for turn_deg, shift_mm, searched in moves:
        scan = simulate_scan(7001, 22, shape=None, side_on=True, turn_deg=turn_deg, shift_mm=shift_mm)
        (truth,) = scan.annotation["cerebellum"]
        result = follower.add_volume(scan.volume).result
        assert np.linalg.norm(result.findings["cerebellum"].center_mm - truth.centre) < 2
        assert len(searches) == searched
    (value,) = result.followed.values
    assert value.value_mm == pytest.approx(truth.size, abs=1)

    empty = Volume(np.zeros_like(scan.volume.voxels), scan.volume.voxel_to_reference)
    gone = detect(empty, "cerebellum", start=result).result
    assert not gone.findings["cerebellum"].found
    assert gone.head_pose is None
