"""The three calibrations against a simulated bench's known answers, and what each refuses."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonostream import SonostreamError
from sonostream.engine.arrays import transform_points
from sonostream.engine.calibration.landmarks import calibrate_phantom
from sonostream.engine.calibration.phantom import NWire
from sonostream.engine.calibration.pivot import calibrate_pivot
from sonostream.engine.calibration.probe import calibrate_probe, view_of
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.lab.bench import PHANTOM, CalibrationBench
from sonostream.simulators.lab.equipment import Equipment

CORNERS = np.array([(0, 0, 0), (209, 0, 0), (0, 179, 0), (209, 179, 0)], float)


def small_bench(seed=0, phantom=PHANTOM, shape=(180, 210), pixel_mm=0.24):
    probe = SimulatedProbe.linear(shape[1] * pixel_mm, shape[0] * pixel_mm, shape)
    return CalibrationBench(Equipment(seed, probe, noise_mm=0.08), phantom)


def in_reference(event, tool):
    return np.linalg.solve(event.transforms["ReferenceToTracker"], event.transforms[f"{tool}ToTracker"])


def stylus_poses(events):
    return np.array([in_reference(event, "Stylus") for event in events])


def touched(bench, tip_mm=None, landmarks=PHANTOM.landmarks, events=None):
    events = events or list(bench.touching())
    times_s = np.array([event.time_s for event in events])
    return calibrate_phantom(
        stylus_poses(events), times_s, bench.equipment.tip_mm if tip_mm is None else tip_mm, landmarks
    )


def views(bench, frames, patterns=None):
    return [
        view_of(
            frame.pixels,
            np.linalg.solve(in_reference(frame, "Probe"), bench.phantom_to_reference),
            patterns or bench.phantom.patterns,
        )
        for frame in frames
    ]


def worst_mm(one, other, points):
    return np.linalg.norm(transform_points(one, points) - transform_points(other, points), axis=1).max()


@pytest.fixture(scope="module")
def scanned():
    bench = small_bench(seed=1)
    return bench, list(bench.scanning(80))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), slipped=st.floats(0, 0.45), slip_mm=st.floats(3, 50))
def test_the_tip_is_found_in_spite_of_slips(seed, slipped, slip_mm):
    bench = small_bench(seed)
    poses = stylus_poses(bench.pivoting())
    poses[: round(slipped * len(poses)), 0, 3] += slip_mm
    result = calibrate_pivot(poses)
    assert np.linalg.norm(result.matrix[:3, 3] - bench.equipment.tip_mm) < 0.3
    assert 0.1 < result.error_mm < 0.4


def test_a_stylus_that_mostly_lies_on_the_table_is_still_calibrated():
    bench = small_bench()
    poses = stylus_poses(bench.pivoting())
    lying = np.repeat([rigid((40, 0, 0), (300, 0, 0))], 2000, axis=0)
    result = calibrate_pivot(np.concatenate([lying, poses]))
    assert np.linalg.norm(result.matrix[:3, 3] - bench.equipment.tip_mm) < 0.3


def test_a_pivot_is_refused_with_its_cause():
    bench = small_bench()
    with pytest.raises(SonostreamError, match="needs at least 20"):
        calibrate_pivot(stylus_poses(bench.pivoting(10)))
    with pytest.raises(SonostreamError, match="too little motion"):
        calibrate_pivot(stylus_poses(bench.pivoting(cone_deg=2)))
    hinge = [rigid((0, 0, angle), (0, 0, 0)) @ rigid((0, 0, 0), (-150, 0, 0)) for angle in range(-30, 30)]
    with pytest.raises(SonostreamError, match="in one plane"):
        calibrate_pivot(np.array(hinge))
    waved = stylus_poses(bench.pivoting())
    waved[:, :3, 3] += np.random.default_rng(0).normal(0, 20, (len(waved), 3))
    with pytest.raises(SonostreamError, match="swivel about one point"):
        calibrate_pivot(waved)


@pytest.mark.parametrize("tip_error_mm", [0, 3])
def test_the_phantom_is_found_and_a_wrong_tip_corrected(tip_error_mm):
    bench = small_bench(seed=2)
    found = touched(bench, bench.equipment.tip_mm + np.array([tip_error_mm, 0, 0]))
    assert worst_mm(found.calibration.matrix, bench.phantom_to_reference, PHANTOM.landmarks) < 0.3
    assert np.linalg.norm(found.tip_mm - bench.equipment.tip_mm) < 0.3


def test_touches_are_refused_with_their_cause():
    bench = small_bench(seed=2)
    with pytest.raises(SonostreamError, match="mirror image"):
        touched(bench, landmarks=PHANTOM.landmarks * [1, -1, 1])
    with pytest.raises(SonostreamError, match="rested at 5 places"):
        touched(bench, events=list(bench.touching())[:390])
    with pytest.raises(SonostreamError, match="No touch fits landmark"):
        touched(bench, landmarks=PHANTOM.landmarks * 2)
    with pytest.raises(SonostreamError, match="miss the landmarks by a mean"):
        touched(bench, landmarks=PHANTOM.landmarks + np.random.default_rng(0).uniform(-3, 3, (7, 3)))
    with pytest.raises(SonostreamError, match="not all on one line"):
        touched(bench, landmarks=PHANTOM.landmarks * [1, 0, 0])


def test_the_probe_is_calibrated_among_bubbles_and_over_a_floor(scanned):
    bench, frames = scanned
    result = calibrate_probe(views(bench, frames), PHANTOM.patterns)
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, CORNERS) < 0.3
    assert result.used >= 50 and 0.1 < result.error_mm < 0.45


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_flipped_image_gets_the_calibration_of_that_image(scanned, axes):
    bench, frames = scanned
    flipped = [replace(frame, pixels=np.flip(frame.pixels, axes)) for frame in frames]
    corners = np.abs(CORNERS - (209 * (1 in axes), 179 * (0 in axes), 0))
    found = transform_points(calibrate_probe(views(bench, flipped), PHANTOM.patterns).matrix, corners)
    assert found == pytest.approx(transform_points(bench.equipment.image_to_probe, CORNERS), abs=0.3)


def test_the_order_in_which_wires_are_listed_does_not_matter(scanned):
    bench, frames = scanned
    top, middle, bottom = PHANTOM.patterns
    listed = (NWire(middle.ends[::-1]), NWire(bottom.ends[:, ::-1]), top)
    result = calibrate_probe(views(bench, frames, listed), listed)
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, CORNERS) < 0.3


@pytest.mark.parametrize(
    ("count", "shape", "pixel_mm"), [(2, (360, 420), 0.12), (3, (300, 300), 0.25), (3, (800, 900), 0.05)]
)
def test_other_phantoms_and_depths_need_no_settings(count, shape, pixel_mm):
    phantom = replace(PHANTOM, patterns=PHANTOM.patterns[:count])
    bench = small_bench(seed=3, phantom=phantom, shape=shape, pixel_mm=pixel_mm)
    result = calibrate_probe(views(bench, bench.scanning(40)), phantom.patterns)
    middle = np.array([(0.3, 0.3, 0), (0.7, 0.3, 0), (0.5, 0.7, 0)]) * (shape[1], shape[0], 0)
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, middle) < 0.4


def test_a_sweep_of_the_wires_is_refused_with_its_cause(scanned):
    bench, frames = scanned
    seen = views(bench, frames)
    swapped = [NWire(pattern.ends * (1, -1, 1) + (0, 40, 0)) for pattern in PHANTOM.patterns]
    with pytest.raises(SonostreamError, match="mirror image"):
        calibrate_probe(seen, swapped)
    with pytest.raises(SonostreamError, match="too little motion"):
        calibrate_probe(views(bench, bench.scanning(20, motion=0.02)), PHANTOM.patterns)
    with pytest.raises(SonostreamError, match="show in 0 of the sweep's 20"):
        calibrate_probe(views(bench, [replace(frame, pixels=0 * frame.pixels) for frame in frames[:20]]), swapped)
    late = [view._replace(phantom_to_probe=other.phantom_to_probe) for view, other in zip(seen, seen[6:], strict=False)]
    with pytest.raises(SonostreamError, match="lag behind"):
        calibrate_probe(late, PHANTOM.patterns)
    bumped = [view._replace(phantom_to_probe=rigid((0, 0, 0), (3, 0, 0)) @ view.phantom_to_probe) for view in seen]
    with pytest.raises(SonostreamError, match="a marker move"):
        calibrate_probe(seen, PHANTOM.patterns, validation=bumped)


def test_wires_that_are_no_n_are_refused():
    ends = PHANTOM.patterns[0].ends
    with pytest.raises(SonostreamError, match="must be parallel"):
        NWire(ends[[1, 0, 2]])
    with pytest.raises(SonostreamError, match="must be slanted"):
        NWire(ends[[0, 0, 2]])
