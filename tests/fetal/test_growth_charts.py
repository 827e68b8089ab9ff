"""The charts against INTERGROWTH-21st's own tables, which give the 3rd, 50th and 97th centile in millimetres."""

import pytest

from sonostream.engine.fetal.growth import CHARTS, z_score

TABLES = [
    ("cerebellum", 20, (18.83, 20.47, 22.11)),
    ("cisterna_magna", 21, (2.97, 4.73, 7.55)),
    ("lateral_ventricles", 21, (3.61, 6.22, 8.84)),
    ("head", 14, (87.4, 97.9, 108.4)),
    ("head", 28, (243.6, 260.4, 277.2)),
    ("head", 40, (309.6, 333.9, 358.3)),
    ("bpd", 14, (26.3, 29.6, 32.9)),
    ("bpd", 28, (67.9, 73.5, 79.0)),
    ("bpd", 40, (87.5, 94.9, 102.3)),
    ("ofd", 14, (30.1, 33.8, 37.4)),
    ("ofd", 28, (84.9, 91.8, 98.7)),
    ("ofd", 40, (104.1, 115.8, 127.4)),
]
Z_SCORES = (-1.881, 0, 1.881)


@pytest.mark.parametrize(("key", "weeks", "published_mm"), TABLES)
def test_the_charts_give_the_published_centiles(key, weeks, published_mm):
    chart = CHARTS[key]
    values_mm = [chart.value_mm(weeks, z) for z in Z_SCORES]
    printed_to_a_tenth = key in ("head", "bpd", "ofd")
    assert values_mm == pytest.approx(published_mm, abs=0.07 if printed_to_a_tenth else 0.01)
    assert [chart.centile(weeks, mm) for mm in values_mm] == pytest.approx([3, 50, 97], abs=0.01)


@pytest.mark.parametrize("key", CHARTS)
def test_there_is_no_centile_outside_a_charts_weeks(key):
    assert CHARTS[key].centile(13, 5) is None
    assert CHARTS[key].centile(40.5, 5) is None


def test_age_inverts_the_head_chart_within_its_weeks():
    assert CHARTS["head"].age_weeks(260.4) == pytest.approx(28, abs=0.01)
    assert CHARTS["head"].age_weeks(60) is None


@pytest.mark.parametrize(("key", "weeks", "published_mm"), TABLES)
def test_the_published_centiles_have_their_z_scores(key, weeks, published_mm):
    assert [z_score(key, weeks, mm) for mm in published_mm] == pytest.approx(Z_SCORES, abs=0.04)


def test_there_is_no_z_score_without_an_age_or_a_chart_that_covers_it():
    assert z_score("head", None, 200) is None
    assert z_score("cavum", 22, 5) is None
    assert z_score("lateral_ventricles", 36, 6) is not None
    assert z_score("lateral_ventricles", 36 + 1 / 7, 6) is None
