"""A scan checks itself against the CT: each fault is named with its size, and corrected or else not trusted."""

import numpy as np
import pytest
from msgspec.structs import replace

from sonostream import FrameSurfaces, SonostreamError, register
from sonostream.engine.arrays import transform_points
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.judgement import Judgement
from sonostream.engine.registration.poses import translation
from sonostream.engine.registration.result import Checks
from sonostream.engine.registration.scan import sample
from sonostream.engine.registration.sharpness import sharpest_lag_s
from sonostream.engine.registration.study import study, study_since_bump
from sonostream.engine.registration.surfaces import Surface
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.registration import faults
from sonostream.simulators.registration.anatomy import joined, moved_surface, random_move
from sonostream.simulators.registration.sweeps import freehand_path, traced

ASIDE = translation(np.array([3.0, 0, 4]))


def test_a_sound_sweep_is_trusted_within_its_bound_and_has_nothing_to_say(lumbar, one_piece):
    result = register(lumbar.frames, one_piece)
    assert result.trusted
    assert (result.checks, result.notes) == (Checks(), [])
    assert lumbar.error_mm(result) < 1.5 * result.expected_error_mm
    assert result.expected_error_mm < result.error_bound_mm < 2
    assert result.expected_error_mm > 2 * result.residual_mm


def test_the_error_grows_with_the_targets_distance_from_the_scan(lumbar, one_piece):
    found = study(lumbar.frames, one_piece)
    near, far = (Judgement(found, (0, depth_mm, 0)).as_one_piece() for depth_mm in (20, 320))
    assert far.target_mm == (0, 320, 0)
    assert far.expected_error_mm > 3 * near.expected_error_mm


@pytest.mark.parametrize("lag_frames", [-4, 2, 16])
def test_a_lag_is_measured_and_corrected(lumbar, one_piece, lag_frames):
    result = register(faults.late_images(lumbar.frames, lag_frames), one_piece)
    assert result.checks.lag_s == pytest.approx(lag_frames / 30, abs=0.01)
    assert result.trusted and lumbar.error_mm(result) < 0.7
    assert "Corrected" in result.notes[0]


def test_a_long_lag_shows_in_the_sweep_itself_and_none_is_invented(lumbar):
    assert sharpest_lag_s(sample(faults.late_images(lumbar.frames, 14))) == pytest.approx(14 / 30, abs=0.04)
    assert sharpest_lag_s(sample(lumbar.frames)) == 0


def test_levels_that_turned_slightly_in_a_ct_of_one_piece_widen_the_error_at_a_target(lumbar):
    rng = np.random.default_rng(1)
    moves = {name: random_move(rng, own.points.mean(axis=0), 3, 0) for name, own in lumbar.surfaces.items()}
    turned = Surface.of_bones({name: moved_surface(lumbar.surfaces[name], move) for name, move in moves.items()})
    front = lumbar.surfaces["L3"].points[lumbar.surfaces["L3"].points[:, 1].argmax()]
    target_mm = transform_points(moves["L3"], front)
    result = register(lumbar.frames, Surface(turned.points, turned.normals), target_mm=target_mm)
    error_mm = np.linalg.norm(transform_points(np.array(result.ct_to_reference), target_mm) - front)
    assert result.trusted and "slightly different poses" in result.notes[0]
    assert 2 < error_mm < result.error_bound_mm < 6


def test_a_lag_of_3d_scans_is_measured_and_corrected(lumbar, one_piece):
    probe = SimulatedProbe.linear()
    mesh = joined(lumbar.bones)
    path = freehand_path(mesh, probe, np.random.default_rng(0), frames=300)
    slices = np.array([translation(np.array([0, 0, z_mm])) for z_mm in range(-6, 7, 3)])
    planes = traced(mesh, probe, (path[:-3:5, None] @ slices).reshape(-1, 4, 4))
    late_poses = (path[3::5, None] @ slices @ probe.image_to_probe).reshape(-1, 4, 4)
    scans = replace(planes, image_to_reference=late_poses, times_s=np.arange(len(planes)) // len(slices) * 5 / 30)
    result = register(scans.where(np.arange(len(scans)) != 100), one_piece)  # One scan lacks its first plane.
    assert result.checks == Checks(lag_s=pytest.approx(0.1, abs=0.015))
    assert result.trusted and lumbar.error_mm(result) < 0.5


def test_a_slight_bump_is_not_corrected_as_a_lag_or_a_speed_of_sound(lumbar, one_piece):
    result = register(
        faults.with_pause(lumbar.frames.moved_from(150, translation(np.array([2.6, 0, 1]))), 150), one_piece
    )
    assert result.checks == Checks(moved_at_frame=pytest.approx(150, abs=5), moved_mm=pytest.approx(2.8, abs=0.5))


def test_a_bump_at_the_turn_of_a_sweep_is_not_corrected_as_a_lag(lumbar):
    turn = len(lumbar.frames) // 2
    result = register(lumbar.frames.moved_from(turn, translation(np.array([0, 0, -7.0]))), lumbar.target)
    assert not result.trusted and result.checks.lag_s is None
    assert result.checks.moved_at_frame == pytest.approx(turn, abs=12)


def test_a_speed_of_sound_is_measured_and_corrected_along_a_fans_lines(lumbar, one_piece, swept):
    probe = SimulatedProbe.curvilinear()
    frames = swept(joined(lumbar.bones), 200, probe)
    across, along = probe.region.to_scan(*frames.points_px.T)
    slow = replace(frames, points_px=np.column_stack(probe.region.to_pixels(across, along * 1540 / 1430)))
    result = register(slow, one_piece)
    assert result.checks.sound_speed_m_s == pytest.approx(1430, abs=25)
    assert result.trusted and lumbar.error_mm(result) < 1


@pytest.mark.parametrize("scale", [0.75, 1.1, 1.33])
def test_a_wrong_depth_is_named_and_not_trusted(lumbar, one_piece, scale):
    result = register(faults.wrong_depth(lumbar.frames, scale), one_piece)
    assert result.checks.image_scale == pytest.approx(scale, abs=0.02)
    assert not result.trusted and "depth" in result.doubts[0]


@pytest.mark.parametrize("scale", [0.95, 1.08])
def test_a_ct_of_the_wrong_size_is_named_even_from_a_cloud(lumbar, one_piece, scale):
    result = register(Mesh(lumbar.frames.points_mm() / scale), one_piece)
    assert result.checks.ct_scale == pytest.approx(scale, abs=0.01)
    assert not result.trusted and "The CT is" in result.doubts[0]
    assert "lag" in result.checks.not_made and "Not checked" in result.notes[0]


@pytest.mark.parametrize("shift_mm", [(0, 3, 0), (0, -3, 0), (-2.4, 1.8, 0)])
def test_a_slipped_calibration_is_named_and_neither_trusted_nor_corrected(lumbar, one_piece, shift_mm):
    result = register(faults.wrong_calibration(lumbar.frames, np.array(shift_mm)), one_piece)
    assert result.checks.calibration_shift_mm == pytest.approx(3, abs=1.2)
    assert result.checks.sound_speed_m_s is None
    assert not result.trusted and "calibrate it again" in result.doubts[0]
    assert lumbar.error_mm(result) > 2


def test_views_that_disagree_by_direction_are_not_trusted(lumbar, one_piece):
    order = np.random.default_rng(0).permutation(len(lumbar.frames))
    frames = list(lumbar.frames)
    shuffled = []
    for index in order:
        pose = frames[index].image_to_reference
        leans_left = pose[0, 1] > 0
        shuffled.append(frames[index]._replace(time_s=0.0, image_to_reference=ASIDE @ pose if leans_left else pose))
    result = register(FrameSurfaces.of(shuffled), one_piece)
    assert "two directions" in result.doubts[0]
    assert result.checks.not_made == ["lag"]


@pytest.mark.parametrize(("size_mm", "first"), [(4, 150), (10, 240), (40, 200), (150, 60)])
@pytest.mark.parametrize("paused", [False, True])
def test_a_bump_is_found_with_its_frame_and_size(lumbar, one_piece, size_mm, first, paused):
    frames = lumbar.frames.moved_from(first, translation(size_mm * np.array([0.6, 0, 0.8])))
    result = register(faults.with_pause(frames, first) if paused else frames, one_piece)
    assert not result.trusted and result.doubts[0].startswith("The reference marker")
    assert result.checks.moved_at_frame == pytest.approx(first, abs=12)
    if not (paused and size_mm == 40):  # That one is much like a smaller bump and one level.
        assert result.checks.moved_mm == pytest.approx(size_mm, rel=0.25)


def test_the_frames_since_a_bump_give_the_new_pose(lumbar, one_piece):
    result = Judgement(study_since_bump(lumbar.frames.moved_from(100, ASIDE), one_piece)).as_one_piece()
    assert result.trusted and lumbar.error_mm(result, ASIDE) < 0.8
    assert "first 100 frames" in result.notes[0]


@pytest.mark.parametrize("move", [ASIDE, translation(np.array([90.0, 0, 0]))])
def test_a_bump_that_only_paused_frames_show_withholds_trust(lumbar, one_piece, move):
    later = lumbar.frames.where(slice(130, 190)).moved_from(0, move)
    later = replace(later, paused=np.ones(len(later), bool), times_s=later.times_s + 60)
    result = register(FrameSurfaces.joined([lumbar.frames, later]), one_piece)
    assert result.checks.moved_at_frame == pytest.approx(len(lumbar.frames), abs=3)
    assert lumbar.error_mm(result) < 0.7


def test_a_watch_catches_a_bump_within_a_second_and_none_without(lumbar, one_piece):
    watch = study(lumbar.frames, one_piece).watch()
    again = replace(lumbar.frames, times_s=lumbar.frames.times_s + 60)
    both = FrameSurfaces.joined([lumbar.frames, again])
    assert not any(watch.check(both.where(slice(end)), end - 10) for end in range(310, 600, 10))
    for scan in (both.moved_from(430, ASIDE), faults.with_pause(both.moved_from(430, ASIDE), 430)):
        assert watch.check(scan.where(slice(455)), since=452).frame == pytest.approx(430, abs=3)


def test_a_scan_without_bone_is_refused(lumbar, one_piece):
    blank = replace(lumbar.frames, counts=0 * lumbar.frames.counts, points_px=np.empty((0, 2)))
    with pytest.raises(SonostreamError, match="No frame of the scan shows bone"):
        register(blank, one_piece)
