"""The shipped plane networks, on simulated planes and on real planes of held-out patients."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import sonostream
from sonostream.clients.plane_datasets import public_planes
from sonostream.clients.plane_training import without_cerebellum
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import Pyramid2D, Window, rotation
from sonostream.engine.fetal.planes.measure import judge_view, measure_plane
from sonostream.engine.fetal.planes.model import load_plane_model
from sonostream.engine.fetal.planes.training.scoring import compare, read_labelled
from sonostream.engine.fetal.planes.training.warps import Stretch
from sonostream.simulators.fetal.planes import planes_of
from sonostream.simulators.fetal.scan import simulate_scan


def simulated(seed, **options):
    scan = simulate_scan(seed, weeks=24, shape=None, side_on=True, **options)
    return {plane.view: plane for plane in planes_of(scan, np.random.default_rng(seed))}


def length_mm(plane, key):
    ends = plane.calipers[key][0]
    return np.linalg.norm(ends[1] - ends[0]) * plane.pixel_mm


@pytest.fixture(scope="module")
def views():
    return simulated(3)


@pytest.fixture(scope="module")
def held_out(data):
    return [plane for plane in public_planes(data) if plane.split == "test"]


def test_a_head_gives_its_circumference_and_diameters(views):
    plane = views["transthalamic"]
    head = measure_plane(plane.pixels, plane.pixel_mm).head
    assert head.circumference.value_mm == pytest.approx(plane.skull.perimeter * plane.pixel_mm, rel=0.025)
    assert head.bpd.value_mm == pytest.approx(2 * plane.skull.radii[1] * plane.pixel_mm, rel=0.035)
    assert head.ofd.value_mm == pytest.approx(2 * plane.skull.radii[0] * plane.pixel_mm, rel=0.035)
    assert 0.5 < head.circumference.sd_mm < 6


def test_the_cerebellum_is_measured_on_its_own_plane_only(views):
    plane = views["transcerebellar"]
    reading = measure_plane(plane.pixels, plane.pixel_mm)
    (cerebellum,) = reading.structures["cerebellum"]
    assert cerebellum.width.value_mm == pytest.approx(length_mm(plane, "cerebellum"), abs=2)
    assert reading.structures["atrium"] == ()
    assert judge_view(plane.pixels, plane.skull).views["transcerebellar"] > 0.5
    other = views["transventricular"]
    assert measure_plane(other.pixels, other.pixel_mm).structures["cerebellum"] == ()


@pytest.mark.parametrize("angle", [0.8, np.pi / 2, 3.5])
def test_a_turned_mirrored_and_enlarged_plane_gives_the_same_calipers(views, angle):
    plane = views["transcerebellar"]
    window = Window(plane.skull.centre, np.diag([0.4, -0.4]) @ rotation(angle), (900, 1000))
    turned = window.cut(Pyramid2D(plane.pixels)).astype(np.uint8)
    before = measure_plane(plane.pixels, plane.pixel_mm)
    after = measure_plane(turned, 0.4 * plane.pixel_mm)
    assert after.head.circumference.value_mm == pytest.approx(before.head.circumference.value_mm, abs=1.5)
    first, second = (reading.structures["cerebellum"][0] for reading in (before, after))
    assert second.width.value_mm == pytest.approx(first.width.value_mm, abs=1)
    assert np.linalg.norm(window.to_picture(second.centre - [499.5, 449.5]) - first.centre) * plane.pixel_mm < 2


def test_values_follow_the_pixel_size_and_no_chart(views):
    plane = views["transcerebellar"]
    small, large = (measure_plane(plane.pixels, mm).structures["cerebellum"][0].width for mm in (0.1, 0.7))
    assert large.value_mm == pytest.approx(7 * small.value_mm)
    assert large.sd_mm == pytest.approx(7 * small.sd_mm)


def test_a_wide_atrium_reads_wide():
    plane = simulated(3, atrium_mm=15)["transventricular"]
    widths = [found.width for found in measure_plane(plane.pixels, plane.pixel_mm).structures["atrium"] if found.width]
    assert widths
    for width in widths:
        assert width.value_mm == pytest.approx(15, abs=2)


def test_an_edge_in_full_shadow_gives_no_value(views):
    plane = views["transcerebellar"]
    x, y = plane.calipers["cerebellum"][0][0]
    rows, columns = np.indices(plane.pixels.shape)
    shadowed = np.where((np.abs(rows - y) < 16) & (np.abs(columns - x) < 40), 0, plane.pixels).astype(np.uint8)
    reading = measure_plane(shadowed, plane.pixel_mm, ["cerebellum"], head=plane.skull)
    assert not any(found.width for found in reading.structures["cerebellum"])


def test_a_head_that_is_half_out_of_the_picture_gives_no_circumference(views):
    plane = views["transthalamic"]
    half = plane.pixels[:, : int(plane.skull.centre[0])]
    for hint in (None, plane.skull):
        head = measure_plane(half, plane.pixel_mm, head=hint).head
        assert head is None or head.circumference is None


def test_a_head_that_the_fan_cuts_is_refused_but_one_that_fills_the_picture_is_measured(views):
    plane = views["transthalamic"]
    outline = plane.skull.outline(64)[0]
    left, top = outline.min(axis=0).astype(int)
    right, bottom = outline.max(axis=0).astype(int) + 2
    head = measure_plane(plane.pixels[top:bottom, left:right], plane.pixel_mm).head
    assert head.circumference.value_mm == pytest.approx(plane.skull.perimeter * plane.pixel_mm, rel=0.03)
    cut = plane.pixels.copy()
    cut[:, right - (right - left) // 5 :] = 0
    head = measure_plane(cut, plane.pixel_mm).head
    assert head.circumference is None
    assert "cut off" in head.refusal


def test_a_head_whose_midline_is_askew_has_no_circumference_and_says_why(views):
    plane = views["transthalamic"]
    sheared = Window(plane.skull.centre, np.array([[1, 0], [0.4, 1]]), (260, 360)).cut(Pyramid2D(plane.pixels))
    head = sonostream.measure_plane(sheared.astype(np.uint8), plane.pixel_mm, "head").result.findings["head"]
    assert head.found
    assert head.value_mm is None
    assert "not in a standard axial plane" in head.refusal


def test_a_cut_that_is_no_standard_plane_gives_no_value(views):
    reading = measure_plane(views["other"].pixels, views["other"].pixel_mm)
    assert "not in a standard axial plane" in reading.head.refusal
    assert not any(found.width for places in reading.structures.values() for found in places)


def test_a_missing_cerebellum_is_not_found():
    (plane,) = without_cerebellum(3)
    structures = measure_plane(plane.picture.grey, 0.4).structures
    assert structures["cerebellum"] == ()
    assert not any(found.width for found in structures["cisterna_magna"])


def test_a_hint_limits_where_a_structure_is_sought(views):
    plane = views["transcerebellar"]
    place = plane.calipers["cerebellum"][0].mean(axis=0)
    for hint, count in ((place, 1), (2 * plane.skull.centre - place, 0)):
        reading = measure_plane(
            plane.pixels, plane.pixel_mm, head=plane.skull, near={"cerebellum": [hint]}, circumference=False
        )
        assert len(reading.structures["cerebellum"]) == count
        assert reading.head.circumference is None


@pytest.mark.parametrize("thickness", [3, 12])
def test_a_drawn_ring_is_no_head(thickness):
    screen = Image.new("L", (640, 480), 20)
    ImageDraw.Draw(screen).ellipse((150, 110, 490, 370), outline=230, width=thickness)
    assert measure_plane(np.array(screen), 0.2).head is None


def test_a_screen_of_text_is_no_head():
    screen = Image.new("L", (640, 480))
    ImageDraw.Draw(screen).multiline_text((40, 40), "HC 175 mm\nBPD 48 mm\nO 0 O 0", fill=255, font_size=60)
    assert measure_plane(np.array(screen), 0.2).head is None


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 255), st.integers(0, 255))
def test_blank_and_noisy_pictures_of_any_size_are_no_head(rows, columns, one, other):
    noise = np.random.default_rng(0).integers(min(one, other), max(one, other), (rows, columns), np.uint8, True)
    reading = measure_plane(noise, 0.3)
    assert reading.head is None
    assert reading.head_probability <= 0.5
    assert not any(reading.structures.values())


@pytest.mark.parametrize(
    ("grey", "pixel_mm", "structures", "reason"),
    [
        (np.zeros((9, 9, 3), np.uint8), 0.2, (), "rows, columns"),
        (np.zeros((9, 9)), 0.2, (), "uint8"),
        (np.zeros((9, 9), np.uint8), np.nan, (), "positive number"),
        (np.zeros((9, 9), np.uint8), 0.2, ["femur"], "cannot give the femur"),
    ],
)
def test_bad_input_is_refused_with_its_reason(grey, pixel_mm, structures, reason):
    with pytest.raises(SonostreamError, match=reason):
        measure_plane(grey, pixel_mm, structures)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(0.5, 3.6), st.floats(0.7, 2.2), st.floats(0, 6))
def test_a_stretch_takes_the_edges_to_its_new_calipers(factor, band, angle):
    ends = np.array([50, 60]) + np.outer([-10, 10], rotation(angle)[0])
    stretch = Stretch(ends, factor, band, squeeze=40, length=30)
    assert stretch.source(stretch.stretched_calipers) == pytest.approx(ends, abs=0.01)


def test_fluid_within_a_real_atrium_does_not_pass_for_the_whole_of_it(held_out):
    ratios = []
    for plane in [plane for plane in held_out if "atrium" in plane.calipers][:20]:
        ends = plane.calipers["atrium"][0]
        width = np.linalg.norm(ends[1] - ends[0])
        stretch = Stretch(ends, 2.5, band=1, squeeze=3 * width, length=4 * width)
        points = np.indices(plane.picture.grey.shape)[::-1].transpose(1, 2, 0)
        grey = plane.picture.sample(stretch.source(points), step=1)
        grey[np.linalg.norm(points - ends[0], axis=2) < 0.6 * width] *= 0.2
        atria = measure_plane(grey.astype(np.uint8), 1.0, ["atrium"]).structures["atrium"]
        ratios.extend(found.width.value_mm / (2.5 * width) for found in atria[:1] if found.width)
    assert len(ratios) >= 12
    assert min(ratios) > 0.7


def test_a_filled_ellipse_is_recovered_from_its_moments():
    truth = Ellipse(np.array([70.0, 55.0]), rotation(0.5), np.array([50.0, 35.0]))
    points = np.indices((140, 140)).reshape(2, -1).T.astype(float)
    found = Ellipse.of_region(points[truth.distance(points) < 0])
    assert np.abs(truth.distance(found.outline(40)[0])).max() < 0.2


def test_real_planes_of_held_out_patients(held_out):
    readings = [(plane, read_labelled(plane, load_plane_model())) for plane in held_out[::3]]
    assert np.mean([reading.head is not None for plane, reading in readings if plane.is_head]) > 0.95
    assert np.mean([reading.head is not None for plane, reading in readings if not plane.is_head]) < 0.02
    comparisons = compare(readings)
    for key, least_share, most_error_mm in (("circumference", 0.95, 2.4), ("atrium", 0.8, 0.7)):
        labelled = [c for c in comparisons[key] if c.plane.pixel_mm]
        errors = np.array([(c.measured.value_mm - c.truth, c.measured.sd_mm) for c in labelled if c.measured])
        assert len(errors) >= least_share * len(labelled)
        assert np.abs(errors[:, 0]).mean() < most_error_mm
        assert np.mean(np.abs(errors[:, 0]) < 2 * errors[:, 1]) > 0.85
