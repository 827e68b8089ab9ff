import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from sonostream import Volume, ridge_surface
from sonostream.engine.arrays import transform_points
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.volume.key_index import KeyIndex
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.simulators.bone.clouds import random_pose
from sonostream.simulators.bone.phantom import rigid

from scenes import PIXEL_MM, SCALE, SHAPE, drawn_map, plate_image, turned_about

SPOT = (16.0, 20.0, 0.0)


def compounded(views, spacing_mm=0.5, error_mm=0.25):
    volume = SparseVolume(spacing_mm, error_mm)
    for bone, pose in views:
        volume.insert(plate_image(), bone, pose)
    return volume


def at_spot(views):
    return float(compounded(views).snapshot().sample(np.array([SPOT]))[0])


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([0.3, 0.5, 1.0]))
def test_one_frame_at_any_pose_fills_the_voxels_that_geometry_predicts(seed, spacing_mm):
    pose = random_pose(np.random.default_rng(seed)) @ SCALE
    y, x = np.mgrid[: SHAPE[0], : SHAPE[1]]
    volume = SparseVolume(spacing_mm)
    volume.insert((x * 0.5 + y * 0.8).round().astype(np.uint8), drawn_map(20), pose)
    grey, coverage = volume.snapshot("intensity"), volume.snapshot("coverage").voxels.ravel()
    indices = np.indices(grey.voxels.shape).reshape(3, -1)[::-1].T
    u, v, distance = transform_points(np.linalg.inv(pose) @ grey.voxel_to_reference, indices).T
    within = (u > 5) & (u < SHAPE[1] - 6) & (v > 5) & (v < SHAPE[0] - 6) & (np.abs(distance) < 0.99)
    assert within.sum() == pytest.approx(149 * 189 * PIXEL_MM**2 * 1.98 / spacing_mm**3, rel=0.08)
    assert np.abs(grey.voxels.ravel() - (u * 0.5 + v * 0.8))[within].max() < 0.7
    assert np.abs(coverage - (1 - np.abs(distance)))[within].max() < 0.02
    assert not coverage[np.abs(distance) > 1.001].any()


def test_a_probe_held_still_gains_no_certainty():
    few, many = (compounded([(drawn_map(20), SCALE)] * count).snapshot().voxels for count in (3, 300))
    assert np.allclose(few, many, atol=1e-4)
    assert 0.9 < many.max() < 0.961


def test_trembling_on_the_edge_of_a_direction_bin_gains_none_either():
    trembling = [(drawn_map(20), turned_about(SPOT, 9 + angle)) for angle in np.tile([-0.3, 0.3], 150)]
    assert at_spot(trembling) < at_spot(trembling[:1]) + 0.005


def test_a_second_viewpoint_reinforces_the_surface():
    first = [(drawn_map(20), SCALE)] * 5
    assert at_spot(first) < 0.96
    assert at_spot([*first, (drawn_map(20), turned_about(SPOT, 30))]) > 0.99


def test_a_second_viewpoint_removes_an_artefact_however_long_the_first_dwelt():
    assert at_spot([(drawn_map(20), SCALE)] * 100 + [(drawn_map(), turned_about(SPOT, 30))]) < 0.4


@pytest.mark.parametrize("degrees", [0, 30, 180])
def test_shadow_erases_nothing(degrees):
    first = [(drawn_map(20), SCALE)]
    shadowed = [(drawn_map(8, lit_to_mm=11), turned_about(SPOT, degrees))] * 50
    assert at_spot(first + shadowed) == pytest.approx(at_spot(first), abs=1e-5)


def test_the_order_of_frames_does_not_matter():
    rng = np.random.default_rng(0)
    views = [(drawn_map(20), rigid(rng.normal(0, 12, 3), rng.normal(0, 2, 3)) @ SCALE) for _ in range(20)]
    forward = compounded(views).snapshot().voxels
    assert np.allclose(forward, compounded(views[::-1]).snapshot().voxels, atol=1e-4)
    assert np.allclose(forward, compounded(views * 2).snapshot().voxels, atol=1e-4)


@pytest.mark.parametrize("spacing_mm", [0.25, 0.5, 1.0])
def test_frames_3_mm_apart_give_one_sheet_without_gaps(spacing_mm):
    tilt = rigid((20, 10, 5), (0, 0, 0))
    volume = compounded(
        [(drawn_map(20), tilt @ rigid((0, 0, 0), (0, 0, z)) @ SCALE) for z in range(0, 31, 3)], spacing_mm
    )
    mesh = ridge_surface(volume.snapshot()).moved(np.linalg.inv(tilt))
    wanted = np.stack(np.meshgrid(np.arange(2, 30, 0.5), 20, np.arange(0, 30, 0.5)), axis=-1).reshape(-1, 3)
    assert KDTree(mesh.vertices).query(wanted)[0].max() < spacing_mm * 1.1
    assert np.abs(mesh.vertices[:, 1] - 20).mean() < 0.1
    assert mesh.area_mm2 == pytest.approx(32 * 33, rel=0.12)


def test_uncertainty_widens_the_band_and_keeps_its_place():
    sure, unsure = (compounded([(drawn_map(20), SCALE)], error_mm=error).snapshot() for error in (0, 1))
    assert (unsure.voxels > 0.5).sum() > 1.5 * (sure.voxels > 0.5).sum()
    assert np.median(ridge_surface(unsure).vertices[:, 1]) == pytest.approx(20, abs=0.1)


def test_the_ridge_of_a_shell_is_its_sphere_wound_towards_the_seen_side():
    radius = np.linalg.norm(np.indices((80, 80, 80)) - 39.3, axis=0) * 0.5
    shell = np.maximum(0.9 * np.exp(-0.5 * ((radius - 10) / 0.6) ** 2), 0.02 * (radius > 10))
    mesh = ridge_surface(Volume(shell, np.diag([0.5, 0.5, 0.5, 1])))
    assert np.abs(np.linalg.norm(mesh.vertices - 19.65, axis=1) - 10).max() < 0.15
    closed = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert closed.is_watertight
    assert closed.volume == pytest.approx(4 / 3 * np.pi * 1000, rel=0.04)


def test_a_full_volume_refuses_the_frame_and_keeps_what_it_has():
    volume = SparseVolume(0.5, max_bytes=3_000_000)
    volume.insert(plate_image(), drawn_map(20), SCALE)
    before = volume.snapshot().voxels
    with pytest.raises(UnusableFrameError, match="Save and reset"):
        volume.insert(plate_image(), drawn_map(20), rigid((0, 0, 0), (0, 0, 40)) @ SCALE)
    assert np.array_equal(before, volume.snapshot().voxels)


@given(st.lists(st.integers(0, 2**62), max_size=60))
def test_the_key_index_numbers_keys_as_a_dictionary_would(keys):
    index, numbers = KeyIndex(60), {}
    assert index.add(np.array(keys, np.int64)).tolist() == [numbers.setdefault(key, len(numbers)) for key in keys]
    assert index.find(np.array([*keys, -5], np.int64)).tolist() == [*map(numbers.get, keys), -1]


def test_the_key_index_keeps_its_numbers_as_it_grows():
    keys = np.random.default_rng(0).permutation(100_000) << 20
    index = KeyIndex(len(keys))
    for some in np.array_split(keys, 37):
        index.add(some)
    assert np.array_equal(index.find(keys), np.arange(len(keys)))
    assert np.array_equal(index.keys, keys)
    assert (index.find(keys + 1) == -1).all()
