"""The three calibrations against a simulated bench's known answers, and what each refuses."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from sonostream import SonostreamError
from sonostream.engine.arrays import transform_points
from sonostream.engine.calibration.chains import with_tip, with_transform
from sonostream.engine.calibration.collectors import TipCollector, WireCollector
from sonostream.engine.calibration.feeds import ToolFeed
from sonostream.engine.calibration.image_fit import can_show_lag
from sonostream.engine.calibration.landmarks import calibrate_phantom
from sonostream.engine.calibration.phantom import NWire
from sonostream.engine.calibration.pivot import calibrate_pivot, tip_frame, with_shaft
from sonostream.engine.calibration.wiring import require_even_pixels
from sonostream.engine.config import Config, parse_config
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.names import TransformName
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.lab.bench import PHANTOM, CalibrationBench, n_wire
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


def fed(collector, events):
    for event in events:
        collector.add(event)
    collector.finish()
    return collector


def wires(bench, events, patterns=None):
    config = parse_config({"transforms": {"PhantomToReference": bench.phantom_to_reference.tolist()}})
    return fed(WireCollector("Probe", patterns or bench.phantom.patterns, config), events)


def tips(bench, frames):
    return fed(TipCollector("Probe", "Stylus", bench.equipment.config), frames)


def late(frames, count):
    return [replace(frame, pixels=earlier.pixels) for frame, earlier in zip(frames[count:], frames, strict=False)]


def with_text(frame, gain):
    picture = Image.fromarray((frame.pixels * gain).astype(np.uint8))
    draw = ImageDraw.Draw(picture)
    draw.text((4, 2), "L14-5  10 MHz  Gain 50%  MI 0.7  TIS 0.1", fill=255)
    for row in range(20, picture.height, 12):
        draw.rectangle((1, row, 3, row + 2), fill=255)
    return replace(frame, pixels=np.array(picture))


def bumped(frames, shift_mm):
    slip = rigid((0, 0, 0), shift_mm)
    return [
        replace(frame, transforms=frame.transforms | {"ProbeToTracker": frame.transforms["ProbeToTracker"] @ slip})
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
    result = wires(bench, frames).result()
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, CORNERS) < 0.3
    assert result.used >= 50 and 0.1 < result.error_mm < 0.45


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_flipped_image_gets_the_calibration_of_that_image(scanned, axes):
    bench, frames = scanned
    flipped = [replace(frame, pixels=np.flip(frame.pixels, axes)) for frame in frames]
    corners = np.abs(CORNERS - (209 * (1 in axes), 179 * (0 in axes), 0))
    found = transform_points(wires(bench, flipped).result().matrix, corners)
    assert found == pytest.approx(transform_points(bench.equipment.image_to_probe, CORNERS), abs=0.3)


def test_the_order_in_which_wires_are_listed_does_not_matter(scanned):
    bench, frames = scanned
    top, middle, bottom = PHANTOM.patterns
    listed = (NWire(middle.ends[::-1]), NWire(bottom.ends[:, ::-1]), top)
    result = wires(bench, frames, listed).result()
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, CORNERS) < 0.3


def rising(height_mm):
    return n_wire(height_mm, 20, (25, 45), 50)


def falling(height_mm):
    return n_wire(height_mm, 20, (45, 25), 50)


@pytest.mark.parametrize(
    ("patterns", "shape", "pixel_mm"),
    [
        ((rising(5), falling(0)), (180, 210), 0.24),
        ((rising(10), falling(5), rising(0)), (420, 480), 0.1),
        (PHANTOM.patterns, (220, 200), 0.45),
    ],
    ids=["two Ns that a half turn swaps", "close Ns of which two are alike", "deep"],
)
def test_other_phantoms_and_depths_need_no_settings(patterns, shape, pixel_mm):
    bench = small_bench(seed=3, phantom=replace(PHANTOM, patterns=patterns), shape=shape, pixel_mm=pixel_mm)
    result = wires(bench, bench.scanning(50)).result()
    middle = np.array([(0.3, 0.3, 0), (0.7, 0.3, 0), (0.5, 0.7, 0)]) * (shape[1], shape[0], 0)
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, middle) < 0.4


def test_text_on_the_screen_does_not_hide_faint_wires(scanned):
    bench, frames = scanned
    result = wires(bench, [with_text(frame, gain=0.3) for frame in frames]).result()
    assert result.used >= 50
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, CORNERS) < 0.4


@pytest.mark.parametrize("count", [0, 4])
def test_a_lag_is_found_and_allowed_for(scanned, count):
    bench, frames = scanned
    result = wires(bench, late(frames, count)).result()
    assert result.lag_s == pytest.approx(count / 30, abs=0.012)
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, CORNERS) < 0.4


def test_a_steady_sweep_in_one_direction_cannot_show_a_lag():
    times_s = np.linspace(0, 6, 100)
    pixels = np.column_stack([30 * times_s, np.sin(7 * times_s), np.ones(100)])
    assert not can_show_lag(pixels, lambda lag_s: np.outer(times_s - lag_s, (0, 0, 5)))
    assert can_show_lag(pixels, lambda lag_s: np.outer(np.sin(2 * (times_s - lag_s)), (0, 0, 5)))


def test_pixels_far_from_square_are_refused_unless_they_are_stated():
    stretched = np.diag([0.2, 0.1, 0.1, 1])
    with pytest.raises(SonostreamError, match="how far apart the phantom's definition puts its layers"):
        require_even_pixels(stretched, stated_mm=None)
    require_even_pixels(stretched, stated_mm=(0.19, 0.1))


def test_poses_may_come_apart_from_the_frames_and_after_them(scanned):
    bench, frames = scanned
    events = []
    for frame in frames:
        events.append(Frame(frame.pixels, time_s=frame.time_s))
        events += [Pose({name: matrix}, frame.time_s) for name, matrix in frame.transforms.items()]
    assert wires(bench, events).result().matrix == pytest.approx(wires(bench, frames).result().matrix, abs=0.05)


def test_a_mirrored_definition_is_not_believed_for_want_of_sideways_motion():
    bench = small_bench(seed=1)
    frames = list(bench.scanning(40, motion=np.array([0, 0, 0, 0, 1, 1])))
    mirrored = [NWire(pattern.ends * (-1, 1, 1) + (35, 0, 0)) for pattern in PHANTOM.patterns]
    with pytest.raises(SonostreamError, match="too little motion to tell the wires from their mirror image"):
        wires(bench, frames, mirrored).result()


def test_a_sweep_of_the_wires_is_refused_with_its_cause(scanned):
    bench, frames = scanned
    swapped = [NWire(pattern.ends * (1, -1, 1) + (0, 40, 0)) for pattern in PHANTOM.patterns]
    with pytest.raises(SonostreamError, match="mirror image"):
        wires(bench, frames, swapped).result()
    top, _, bottom = PHANTOM.patterns
    with pytest.raises(SonostreamError, match="slanted wire of pattern 2 moves"):
        wires(bench, frames, (top, n_wire(10, 0, (30, 13), 35), bottom)).result()
    with pytest.raises(SonostreamError, match="spacing of its outer layers changes by 7 mm"):
        wires(bench, frames, [NWire(pattern.ends * (1, 1, 0.65)) for pattern in PHANTOM.patterns]).result()
    with pytest.raises(SonostreamError, match="too little motion"):
        wires(bench, bench.scanning(20, motion=0.02)).result()
    with pytest.raises(SonostreamError, match="show in 0 of the sweep's 30"):
        wires(bench, [replace(frame, pixels=0 * frame.pixels) for frame in frames[:30]]).result()
    with pytest.raises(SonostreamError, match="lag behind"):
        wires(bench, late(frames, 18)).result()
    with pytest.raises(SonostreamError, match="a marker move"):
        wires(bench, frames).result(validation=wires(bench, bumped(frames, (3, 0, 0))))


@pytest.fixture(scope="module")
def shown():
    bench = small_bench(seed=7)
    return bench, list(bench.showing_the_tip(160))


def test_a_stylus_in_the_image_calibrates_the_probe_despite_text_and_lag(shown):
    bench, frames = shown
    result = tips(bench, [with_text(frame, gain=0.6) for frame in late(frames, 3)]).result()
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, CORNERS) < 0.7
    assert result.lag_s == pytest.approx(0.1, abs=0.015)
    assert 0.3 < result.error_mm < 1


@pytest.mark.parametrize("turn_deg", [(0, 0, 0), (0, -90, 0)], ids=["shaft along x", "shaft along z"])
def test_a_tip_that_is_always_pushed_through_the_image_does_not_shift_it(turn_deg):
    bench = small_bench(seed=8)
    tip_to_stylus = tip_frame(bench.equipment.tip_mm) @ rigid(turn_deg, (0, 0, 0))
    config = parse_config({"transforms": {"StylusTipToStylus": tip_to_stylus.tolist()}})
    result = fed(TipCollector("Probe", "Stylus", config), bench.showing_the_tip(160, overshoot_mm=3)).result()
    assert worst_mm(result.matrix, bench.equipment.image_to_probe, CORNERS) < 0.7


def test_a_sweep_of_the_tip_is_refused_with_its_cause(shown):
    bench, frames = shown
    with pytest.raises(SonostreamError, match="too little motion"):
        tips(bench, frames[:8]).result()
    with pytest.raises(SonostreamError, match="No echo follows the stylus's tip through the sweep"):
        tips(bench, late(frames, 45)).result()
    with pytest.raises(SonostreamError, match="cannot be told from its shaft"):
        tips(bench, bench.showing_the_tip(100, lean_deg=5, overshoot_mm=3)).result()
    with pytest.raises(SonostreamError, match=r"through the validation sweep|misses its echo"):
        tips(bench, frames).result(validation=tips(bench, bumped(frames, (2, 2, 2))))


def test_a_tool_and_the_reference_may_each_have_their_own_events():
    bench = small_bench()
    feed = ToolFeed("Stylus", bench.equipment.config, needs_reference=True)
    together = list(bench.pivoting(30))
    for pose in together:
        for name in ("ReferenceToTracker", "StylusToTracker"):
            feed.add(Pose({name: pose.transforms[name]}, pose.time_s))
    assert feed.poses()[0] == pytest.approx(stylus_poses(together))
    feed.add(Pose({"StylusToTracker": np.eye(4)}, time_s=9))
    assert len(feed) == 30 and "No chain" in feed.problem


def test_a_corrected_tip_turns_only_a_shaft_that_pointed_at_the_old_one():
    name = TransformName("StylusTip", "Stylus")
    new_mm = np.array([100.0, 0, 0])
    pivoted = with_transform(Config(), name, tip_frame(np.array([100.0, 20, 0])))
    assert np.array(with_tip(pivoted, name, new_mm).transforms[str(name)]) == pytest.approx(tip_frame(new_mm))
    spun = with_transform(Config(), name, rigid((0, 0, 30), (100, 20, 0)))
    assert np.array(with_tip(spun, name, new_mm).transforms[str(name)]) == pytest.approx(rigid((0, 0, 30), new_mm))


def test_a_spin_finds_a_shaft_that_misses_the_marker():
    tip_mm = np.array([120.0, 50, 0])
    to_shaft = rigid((0, 0, 0), -tip_mm)
    spins = np.array([rigid((angle, 0, 0), (0, 0, 0)) @ to_shaft for angle in range(0, 200, 2)])
    assert pytest.approx(np.array([(1, 0, 0), tip_mm])) == with_shaft(tip_frame(tip_mm), spins)[:3, [0, 3]].T
    with pytest.raises(SonostreamError, match="spins by only"):
        with_shaft(tip_frame(tip_mm), spins[:10])
    with pytest.raises(SonostreamError, match="wobbles"):
        with_shaft(tip_frame(tip_mm), np.array([rigid((0, 10 * (n % 2), 0), (0, 0, 0)) for n in range(100)]) @ spins)


def test_wires_that_are_no_n_are_refused():
    ends = PHANTOM.patterns[0].ends
    with pytest.raises(SonostreamError, match="must be parallel"):
        NWire(ends[[1, 0, 2]])
    with pytest.raises(SonostreamError, match="must be slanted"):
        NWire(ends[[0, 0, 2]])


@pytest.mark.parametrize(("scale", "cause"), [(1.12, r"1\d% too large"), (0.88, r"1\d% too small")])
def test_a_phantom_that_is_defined_at_another_size_is_refused(scanned, scale, cause):
    bench, frames = scanned
    patterns = [NWire(scale * pattern.ends) for pattern in bench.phantom.patterns]
    with pytest.raises(SonostreamError, match=cause):
        wires(bench, frames[::2], patterns).result()
