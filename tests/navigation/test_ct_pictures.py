"""A CT's voxels, on their way to monitors and the report."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from theatre import BALLS, Theatre, ball, balls_ct

from sonostream import SonostreamError, Volume, read_ct, read_volume
from sonostream.engine.arrays import affine, transform_points
from sonostream.engine.navigation import ct_picture as pictures
from sonostream.engine.navigation.ct_picture import ct_picture, require_same_bone
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream import protocol

from scenes import flip_bit

CENTRE_MM = np.array([5.0, -3, 8])
BONE_MM = ball(CENTRE_MM, 6, count=50).points


def scanned(axes, shape=(30, 34, 38)):
    """A ball of 900 HU in air, off the middle of a box with these axes."""
    voxel_to_ct = affine(axes, -np.array(shape[::-1]) / 2 @ axes)
    points_mm = transform_points(voxel_to_ct, np.stack(np.indices(shape)[::-1], axis=-1))
    inside = np.clip(0.5 + (5 - np.linalg.norm(points_mm - CENTRE_MM, axis=-1)) / 3, 0, 1)
    return Volume((1350 * inside - 450).astype(np.int16), voxel_to_ct)


def assert_shows_the_ball(picture):
    steps = picture.voxel_to_reference[:3, :3]
    assert picture.voxels.dtype == np.uint8 and np.array_equal(steps, np.diag(picture.spacing_mm))
    indices = [np.average(index, weights=picture.voxels) for index in np.indices(picture.voxels.shape)[::-1]]
    assert np.allclose(transform_points(picture.voxel_to_reference, np.array(indices)), CENTRE_MM, atol=0.15)
    assert picture.voxels.max() == 191


@given(st.sampled_from(list(itertools.permutations(range(3)))), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_a_ct_in_any_order_of_the_patients_axes_keeps_its_voxels(order, signs):
    ct = scanned(np.diag(np.multiply([1.0, 1.2, 1.5], signs))[:, order])
    picture = ct_picture(ct, BONE_MM)
    assert_shows_the_ball(picture)
    assert sorted(picture.voxels.shape) == sorted(ct.voxels.shape)


@pytest.mark.parametrize("axes", [1.3 * rigid((20, -35, 50), (0, 0, 0))[:3, :3], [[1, 0, 0], [0, 1, 0.4], [0, 0, 1.5]]])
def test_an_oblique_or_tilted_ct_is_turned_to_the_patients_axes(axes):
    assert_shows_the_ball(ct_picture(scanned(np.array(axes)), BONE_MM))


def test_a_large_ct_is_cropped_to_the_bone_and_then_coarsened(monkeypatch):
    ct = scanned(np.diag([1.0, 1, 1]), shape=(400, 34, 38))
    assert ct_picture(ct, BONE_MM).voxels.shape == (172, 34, 38)
    monkeypatch.setattr(pictures, "MAX_VOXELS", 80_000)
    picture = ct_picture(ct, BONE_MM)
    assert 60_000 < picture.voxels.size <= 80_000
    assert_shows_the_ball(picture)


def test_another_ct_than_the_bones_is_refused():
    with pytest.raises(SonostreamError, match="Is it the CT that the bone was segmented from"):
        ct_picture(scanned(np.eye(3)), BONE_MM + 100)
    require_same_bone(balls_ct(), BALLS.rows() * [1, 1, 1, -1, -1, -1])
    with pytest.raises(SonostreamError, match="shows an edge of bone along only"):
        require_same_bone(balls_ct(), BALLS.rows() + np.array([5, 0, 0, 0, 0, 0]))


def test_a_real_ct_is_told_from_a_shifted_copy(data):
    ct = read_volume(data / "ct/abdomen_ct.nii.gz")
    rows = read_ct(data / "ct/abdomen_labels.nii.gz").rows()
    require_same_bone(ct, rows)
    with pytest.raises(SonostreamError, match="shows an edge of bone along only"):
        require_same_bone(ct, rows + np.array([6, 0, 6, 0, 0, 0]))
    with pytest.raises(SonostreamError, match="some millimetres beside"):
        require_same_bone(ct, rows + np.array([0, 0, 3, 0, 0, 0]))


def test_a_picture_is_resumed_and_goes_with_its_ct(model, tmp_path):
    ct = balls_ct()
    with Theatre(model, tmp_path) as theatre:
        theatre.load_ct(BALLS)
        with pytest.raises(SonostreamError, match="without its voxels"):
            theatre.ct_image()
        short = protocol.LoadCtImage(protocol.CtImage((9, 9, 9), (0, 0, 0), (1, 1, 1), (0, 1)))
        with pytest.raises(SonostreamError, match="needs 729"):
            theatre.request(short, protocol.Done, np.zeros(5, np.uint8))
        theatre.load_ct_image(ct)
    with Theatre(model, tmp_path, resume=True) as theatre:
        assert np.array_equal(theatre.ct_image().voxels, ct_picture(ct, BALLS.points).voxels)
        theatre.load_ct(BALLS)
        assert not theatre.status().registration.image and not list(tmp_path.glob("*/ct-image-*"))
        theatre.load_ct_image(ct)
    flip_bit(next(tmp_path.glob("*/ct-image-*")), 1000)
    with Theatre(model, tmp_path, resume=True) as theatre:
        status = theatre.status()
        assert not status.registration.image and "The CT's slices are lost" in status.case.notes[0]
