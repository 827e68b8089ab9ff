import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream.clients.bone_data import HIPS, MUSCLE, RIBS, public_frames
from sonostream.engine.bone import paper
from sonostream.engine.bone.continuity import near_surface
from sonostream.engine.bone.filters import along_depth, deeper
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.models import SHIPPED, load_model
from sonostream.engine.bone.pools import bayes_update, independent_pool, linear_pool
from sonostream.engine.bone.scoring import MapScore, score_maps
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import STANDARD_PROBES
from sonostream.simulators.bone.scanner import Look

from scenes import GRID, PIXEL_MM, SHAPE, plate_image

probabilities = st.floats(0.01, 0.99).map(np.float64)


@given(probabilities, probabilities)
def test_the_independent_pool_has_the_papers_properties(p, q):
    assert independent_pool([p, q]) == pytest.approx(p * q / (p * q + (1 - p) * (1 - q)))
    assert independent_pool([p, np.float64(0.5)]) == pytest.approx(p)
    assert independent_pool([p, 1 - p]) == pytest.approx(0.5)


def test_the_bayes_update_and_the_linear_pool():
    assert bayes_update(np.array(0.2), np.array(0.9), np.array(0.1)) == pytest.approx(0.18 / 0.26)
    assert linear_pool([np.array(0.2), np.array(0.8)], [3, 1]) == pytest.approx(0.35)


@given(probabilities, probabilities, probabilities)
def test_equation_8_is_the_expectation_over_table_2(p1, p2, p3):
    line = np.zeros((24, 1), np.float32)
    line[[5, 10, 21], 0] = p1, p2, p3
    inference = {(0, 1, 1): 1, (1, 1, 0): 0, (1, 1, 1): 0}
    expected = sum(
        np.prod(np.where(state, (p1, p2, p3), (1 - p1, 1 - p2, 1 - p3))) * inference.get(state, 0.5)
        for state in itertools.product((0, 1), repeat=3)
    )
    cue = paper.reflection_cue(line, 2)
    assert cue[10, 0] == pytest.approx(expected, abs=1e-5)
    assert cue[21, 0] == pytest.approx(0.5 - 0.5 * p2 * p3, abs=1e-5)  # Its own echo lies outside the image.


def test_equation_7_matches_a_direct_sum_over_the_neighbours():
    lines = ScanLines(GRID.sample(plate_image()), 1 / 3, 0.5)
    prior = np.clip(lines.denoised, 0.01, 0.99)
    given_surface, _ = paper.shape_likelihoods(lines, prior)
    depth, line = int(lines.denoised[:, 9].argmax()) - 1, 9
    window = lines.denoised[depth - 8 : depth + 9, line].astype(float)
    expected = 0.02
    for above, below in itertools.product((0, 1), repeat=2):
        past = np.arange(-8, 9) / 3 - 0.25 - np.array([[-1], [0], [1]])
        profile = [above, 1, below] @ np.exp(-0.5 * (past / np.where(past < 0, 0.5, 1)) ** 2)
        likelihood = max(np.corrcoef(window, profile)[0, 1], 0) ** 2 * window.var() / (window.var() + 0.04**2)
        p_above, p_below = prior[depth - 3, line], prior[depth + 3, line]
        expected += likelihood * (p_above if above else 1 - p_above) * (p_below if below else 1 - p_below)
    assert given_surface[depth, line] == pytest.approx(expected, abs=1e-3)


@given(st.integers(0, 8))
def test_the_depth_filter_matches_numpy(radius):
    rng = np.random.default_rng(radius)
    cells, taps = rng.random((20, 7), np.float32), rng.random(2 * radius + 1, np.float32)
    assert np.allclose(along_depth(cells, taps), sum(t * deeper(cells, k - radius) for k, t in enumerate(taps)), 1e-5)


def test_continuity_bridges_a_weak_line_and_drops_a_second_surface():
    lines = ScanLines(np.zeros((80, 40), np.float32), 0.35, 0.5)
    evidence = np.full((80, 40), -8, np.float32)
    evidence[30], evidence[30, 20], evidence[60, 18:23] = 3, -2, 2
    near = near_surface(lines, evidence, 2.0)
    assert near[30, 20] > 0.9
    assert near[60].max() < 0.1


@pytest.mark.parametrize("name", ["paper", "classic", "default"])
def test_every_model_finds_a_plate_within_half_a_millimetre(name):
    result = load_model(name).map(plate_image(17.0), GRID)
    surface = result.surface_px()
    assert len(surface) > 0.9 * GRID.shape[1]
    assert np.median(surface[:, 1]) * PIXEL_MM == pytest.approx(17.0, abs=0.5)
    assert result.visibility[GRID.y_px * PIXEL_MM > 22].max() < 0.05
    assert result.visibility[GRID.y_px * PIXEL_MM < 17].min() > 0.95
    assert {"intensity", "shape", "reflections"} <= result.cues().keys()
    assert all(cue.shape == GRID.shape and np.isfinite(cue).all() for cue in result.cues().values())


def test_the_papers_model_discounts_a_reflection():
    echo_alone = (plate_image(24.25) * 0.7 * (np.arange(SHAPE[0])[:, None] > 118)).astype(np.uint8)
    alone, repeated = (
        load_model("paper").map(p, GRID).on_pixels() for p in (echo_alone, np.maximum(plate_image(12), echo_alone))
    )
    assert min(alone[115:130].max(), repeated[55:68].max()) > 0.9
    assert repeated[115:130].max() < 0.5


@pytest.mark.parametrize("geometry", STANDARD_PROBES)
def test_the_default_model_on_a_simulated_sweep(geometry, model):
    phantom, score = BonePhantom(probe=STANDARD_PROBES[geometry], frames=16, seed=11), MapScore()
    grid = ScanGrid(phantom.probe.region, phantom.probe.shape, (phantom.probe.pixel_mm,) * 2)
    for index in range(16):
        frame, truth = phantom.frame(index)
        score.add(model.map(frame.pixels, grid).on_pixels(), truth.outline, grid.pixel_mm)
    assert score.summary()["f1"] > 0.8


@pytest.mark.parametrize("level", [0, 90, 255])
def test_a_blank_frame_is_not_bone(level, model):
    assert model.map(np.full(SHAPE, level, np.uint8), GRID).probability.max() < 0.5


def test_the_shipped_model_is_under_a_megabyte():
    assert (SHIPPED / "bone.onnx").stat().st_size < 1_000_000


@pytest.mark.parametrize("geometry", STANDARD_PROBES)
def test_a_probe_in_air_shows_no_bone(geometry, model):
    phantom = BonePhantom(probe=STANDARD_PROBES[geometry], frames=2, look=Look(lost_contact=1.1))
    grid = ScanGrid(phantom.probe.region, phantom.probe.shape, (phantom.probe.pixel_mm,) * 2)
    assert model.map(phantom.frame(0)[0].pixels, grid).probability.max() < 0.5


@pytest.mark.parametrize(("period_mm", "reach_mm"), [(0.8, 3), (1.5, 8), (3, 5), (4, 15)])
def test_a_probes_ringing_is_not_bone(period_mm, reach_mm, model):
    depth_mm = np.arange(SHAPE[0])[:, None] * PIXEL_MM
    rings = 240 * np.exp(-depth_mm / reach_mm) * np.cos(np.pi * depth_mm / period_mm) ** 4
    frame = rings + np.random.default_rng(0).uniform(0, 8, SHAPE)
    assert model.map(frame.astype(np.uint8), GRID).probability.max() < 0.5


def test_the_default_model_on_real_frames_that_it_never_saw(data, model):
    def scores(name):
        frames = [frame for frame in public_frames(data, name, "test") if frame.label]
        return score_maps(model, [(frame.grey, frame.grid, frame.label.outline()) for frame in frames])

    assert scores(MUSCLE)["frames_with_bone"] <= 4  # Of 50.
    assert scores(RIBS)["f1"] > 0.5
    assert scores(HIPS)["recall"] > 0.85
