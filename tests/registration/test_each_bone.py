"""Bones that move against each other, neighbours that the CT lacks, and levels that are much alike."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from sonostream import FrameSurfaces, Target, read_ct, register, register_bones, write_mesh
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.layout import BoneLayout
from sonostream.engine.registration.poses import angles_deg, mean_shift_mm, moves_about, translation
from sonostream.engine.registration.settling import settled
from sonostream.engine.registration.study import study
from sonostream.engine.registration.surfaces import Surface, from_mesh
from sonostream.simulators.bone.clouds import rough_cloud
from sonostream.simulators.registration.anatomy import HIP_CENTRES, hips, joined, moved_surface, random_move, spine


def picked(lumbar, *names):
    """The CT as a label picks from it."""
    rest = Surface.of_bones({name: surface for name, surface in lumbar.surfaces.items() if name not in names})
    return Target(replace(Surface.of_bones({name: lumbar.surfaces[name] for name in names}), rest=rest))


def error_mm(result, surface, move=None):
    move = np.eye(4) if move is None else move
    return mean_shift_mm(np.array(result.ct_to_reference) @ move, np.eye(4), surface.points)


def test_each_of_five_moved_vertebrae_is_found_and_one_pose_for_all_is_not_trusted(lumbar):
    rng = np.random.default_rng(0)
    moves = {name: random_move(rng, own.points.mean(axis=0), 10, 3) for name, own in lumbar.surfaces.items()}
    target = Target(Surface.of_bones({name: moved_surface(lumbar.surfaces[name], moves[name]) for name in moves}))
    for name, result in register_bones(lumbar.frames, target).items():
        assert result.trusted and error_mm(result, lumbar.surfaces[name], moves[name]) < 1
        turn_deg = angles_deg(moves[name], moves[result.movement.against])
        assert result.movement.turn_deg == pytest.approx(turn_deg, abs=1)
    assert "moved against each other" in " ".join(register(lumbar.frames, target).doubts)


def test_one_pose_is_not_trusted_for_a_vertebra_whose_body_has_swung_about_its_scanned_back(lumbar):
    back = np.median(lumbar.sweep("L5").points_mm(), axis=0)
    swing = moves_about(back, np.array([[6.5, 0, 0]]), np.zeros(3))[0]
    target = Target(Surface.of_bones(lumbar.surfaces | {"L5": moved_surface(lumbar.surfaces["L5"], swing)}))
    assert "moved against each other" in " ".join(register(lumbar.frames, target).doubts)


def test_a_flexed_vertebra_is_noticed_in_a_ct_that_names_no_bones(lumbar):
    flexing = moves_about(lumbar.bones["L2"].vertices.mean(axis=0), np.array([[8.0, 0, 0]]), np.zeros(3))[0]
    ct = joined({"L2": lumbar.bones["L2"].moved(flexing), "L3": lumbar.bones["L3"]})
    result = register(Mesh(lumbar.sweep("L2", "L3").points_mm()), Target(from_mesh(ct)))
    assert "Two parts of the scan" in result.doubts[0]


def test_rough_clouds_of_a_pelvis_and_femurs_turned_at_the_hips():
    rng = np.random.default_rng(0)
    bones = hips(seed=3)
    moves = {"pelvis": np.eye(4)} | {name: random_move(rng, head, 15, 0) for name, head in HIP_CENTRES.items()}
    surfaces = {name: from_mesh(bone) for name, bone in bones.items()}
    target = Target(Surface.of_bones({name: moved_surface(surfaces[name], moves[name]) for name in bones}))
    cloud = Mesh(np.concatenate([rough_cloud(bone, rng, count=5000).vertices for bone in bones.values()]))
    for name, result in register_bones(cloud, target).items():
        assert error_mm(result, surfaces[name], moves[name]) < 5
        assert angles_deg(np.array(result.ct_to_reference) @ moves[name], np.eye(4)) < 5


def test_a_femur_whose_knee_touches_the_other_is_still_placed_from_the_hip():
    surfaces = {name: from_mesh(bone) for name, bone in hips(seed=3, whole_femurs=True).items()}
    moves = {"pelvis": np.eye(4)}
    for name, head in HIP_CENTRES.items():
        side = np.sign(head[0])
        moves[name] = moves_about(head, np.array([[0, 11 * side, 0]]), np.zeros(3))[0]
    target = Target(Surface.of_bones({name: moved_surface(surfaces[name], moves[name]) for name in moves}))
    assert target.joint(1, 2).gap_mm < target.joint(0, 2).gap_mm
    for name, result in register_bones(Mesh(Surface.of_bones(surfaces).points[::20]), target).items():
        assert error_mm(result, surfaces[name], moves[name]) < 1


def test_a_bone_that_few_points_pull_far_from_its_neighbour_is_not_trusted(lumbar):
    glimpse = np.random.default_rng(0).permutation(lumbar.sweep("L5").points_mm())[:110]
    rest = np.random.default_rng(0).permutation(lumbar.sweep("L3", "L4").points_mm())[:2800]
    results = register_bones(Mesh(np.vstack([rest, glimpse + np.array([5, 0, 4])])), lumbar.target)
    assert results["L4"].trusted
    assert any("may be false echoes" in doubt for doubt in results["L5"].doubts)


def test_a_bone_that_was_put_on_the_wrong_points_settles_on_its_own(lumbar):
    points = np.random.default_rng(0).permutation(lumbar.frames.points_mm())[:3000]
    astray = moves_about(lumbar.surfaces["L5"].points.mean(axis=0), np.array([[25.0, 0, 15]]), np.array([6.0, 5, 0]))[0]
    poses = dict.fromkeys(range(4), np.eye(4)) | {4: astray}
    layout = settled(lumbar.target, points, BoneLayout.measured(lumbar.target, points, poses, parents={4: 3}))
    assert mean_shift_mm(layout.poses[4], np.eye(4), lumbar.surfaces["L5"].points) < 0.7


def test_a_bone_that_the_scan_does_not_reach_is_not_trusted(lumbar):
    results = register_bones(lumbar.sweep("L1", "L2"), lumbar.target)
    assert [result.trusted for result in results.values()] == [True, True, False, False, False]
    assert "too little of this bone" in results["L5"].doubts[0]
    assert results["L5"].expected_error_mm is None


@pytest.mark.parametrize("start", [None, np.eye(4)])
def test_one_bone_is_picked_out_of_a_sweep_of_several(lumbar, start):
    result = register(lumbar.frames, picked(lumbar, "L2"), start)
    assert result.trusted and error_mm(result, lumbar.surfaces["L2"]) < 1


def test_a_ct_of_one_bone_finds_it_in_a_sweep_of_two(lumbar):
    result = register(lumbar.sweep("L2", "L3"), Target(lumbar.surfaces["L2"]))
    assert result.trusted and error_mm(result, lumbar.surfaces["L2"]) < 1
    assert "left out" in result.notes[0]


def test_a_small_bone_is_found_beside_a_large_one_that_the_ct_lacks(lumbar, swept):
    vertebra = lumbar.bones["L3"]
    neighbour = hips(seed=3)["left femur"].moved(translation(np.array([30.0, -25, 150])))
    result = register(swept(joined({"L3": vertebra, "femur": neighbour}), 500), Target(lumbar.surfaces["L3"]))
    assert result.trusted and error_mm(result, lumbar.surfaces["L3"]) < 1.5


def test_neither_a_label_a_region_nor_a_cut_hides_a_wrong_level(lumbar):
    scan = lumbar.sweep("L1", "L2")
    by_label = register(scan, picked(lumbar, "L4", "L5"))
    assert not by_label.trusted and "fits L1 and L2 best" in by_label.doubts[0]
    whole = Surface.of_bones(lumbar.surfaces)
    region = Surface(whole.points, whole.normals).within(np.array([-99, -99, 18]), np.array([99, 99, 99]))
    assert not register(scan, Target(region)).trusted
    assert not register(scan, Target(Surface(region.points, region.normals))).trusted


def test_identical_levels_are_said_to_be_past_telling(lumbar):
    copies = {f"L{n}": moved_surface(lumbar.surfaces["L3"], translation(np.array([0, 0, 40.0 * n]))) for n in (0, 1, 2)}
    results = register_bones(lumbar.sweep("L3"), Target(Surface.of_bones(copies)))
    assert not any(result.trusted for result in results.values())
    assert any("cannot tell" in result.doubts[0] for result in results.values())


def test_a_label_keeps_the_files_other_bones_as_rivals_but_not_its_organs(lumbar, tmp_path):
    for name, level in (("L1", "L1"), ("L2", "L2"), ("liver", "L5")):
        write_mesh(tmp_path / f"{name}.stl", lumbar.bones[level])
    surface = read_ct(tmp_path, labels=["L2"])
    assert (list(surface.by_bone()), list(surface.rest.by_bone())) == (["L2"], ["L1"])
    assert "fits L1 best" in register(lumbar.sweep("L1"), Target(surface)).doubts[0]


def test_a_start_on_the_wrong_level_is_not_trusted(lumbar):
    result = register(lumbar.sweep("L1", "L2"), lumbar.target, start=translation(np.array([0, 0, -99.0])))
    assert not result.trusted


def test_a_neighbouring_bone_is_no_bump(lumbar, swept):
    """The probe goes on to a vertebra that the CT lacks, which looks much like the one that it has."""
    target = Target(from_mesh(joined({name: lumbar.bones[name] for name in ("L1", "L2")})))
    first = lumbar.sweep("L1", "L2")
    onward = swept(joined(lumbar.bones), 300)
    both = FrameSurfaces.joined([first, FrameSurfaces.of([one._replace(time_s=one.time_s + 9) for one in onward])])
    watch = study(first, target).watch()
    assert not any(watch.check(both.where(slice(end)), end - 5) for end in range(len(first) + 5, len(both), 5))
    assert register(both, target).checks.moved_mm is None


@pytest.mark.parametrize("ct_holds_both", [False, True])
def test_places_a_metre_apart_register_in_little_memory(lumbar, ct_holds_both):
    far = translation(np.array([600.0, 500, 620]))
    near_bones = joined({name: lumbar.bones[name] for name in ("L1", "L2")})
    far_bone = lumbar.bones["L5"].moved(far)
    scan = FrameSurfaces.joined([lumbar.sweep("L1", "L2"), lumbar.sweep("L5", frames=100).moved_from(0, far)])
    tracemalloc.start()
    result = register(
        scan, Target(from_mesh(joined({"a": near_bones, "b": far_bone}) if ct_holds_both else near_bones))
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.trusted and error_mm(result, lumbar.surfaces["L1"]) < 1
    assert peak_bytes < 400e6


def test_a_stray_patch_of_nine_frames_changes_nothing(lumbar, one_piece):
    stray = lumbar.frames.where(slice(140, 149)).moved_from(0, translation(np.array([900.0, 0, 0])))
    frames = FrameSurfaces.joined([lumbar.frames.where(slice(140)), stray, lumbar.frames.where(slice(149, None))])
    for scan in (frames, Mesh(frames.points_mm())):
        result = register(scan, one_piece)
        assert result.trusted and lumbar.error_mm(result) < 0.7


@pytest.mark.parametrize(("seed", "levels"), [(405, (("L1", "L2"), ("L4", "L5"))), (903, (("L5",), ("L1",)))])
def test_levels_that_fit_others_a_little_better_than_their_mirror_image_are_not_trusted(swept, seed, levels):
    bones = spine(seed=seed)
    scanned, other = (joined({name: bones[name] for name in names}) for names in levels)
    result = register(swept(scanned, 100), Target(from_mesh(other)))
    assert result.mirror_ratio > 1.12
    assert not result.trusted and "Check the side and the level" in result.doubts[0]
