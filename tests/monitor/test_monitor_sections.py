"""Cuts through voxels and surfaces, and the 3-D view's camera, against known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from theatre import ball

from sonostream import Volume
from sonostream.clients.monitor.camera import Camera
from sonostream.clients.monitor.sections import CuttableSurface, ViewPlane, cut_volume, patient_letters
from sonostream.simulators.bone.phantom import rigid

TURNS = st.tuples(*[st.floats(-180, 180)] * 3)
SLOPE = np.array([1.5, -1.0, 0.5])


def ramp():
    """A volume of uneven voxels, whose grey rises evenly through space."""
    voxel_to_ct = rigid((0, 0, 0), (-30, -25, -24)) @ np.diag([0.6, 0.5, 2.0, 1])
    indices = np.moveaxis(np.indices((25, 101, 101)), 0, -1)[..., ::-1]
    points_mm = indices @ voxel_to_ct[:3, :3].T + voxel_to_ct[:3, 3]
    return Volume(np.rint(128 + points_mm @ SLOPE).astype(np.uint8), voxel_to_ct)


RAMP = ramp()
BALL = CuttableSurface(ball(np.zeros(3), 15.0, 3500).rows())


@given(TURNS, st.sampled_from([1, 2]))
def test_each_pixel_of_a_cut_has_the_grey_of_its_place(turn, skip):
    plane = ViewPlane(np.array([2.0, -3, 1]), rigid(turn, (0, 0, 0))[:3, :3])
    pixels, to_plane = cut_volume(RAMP, plane, np.array([12.0, 9]), skip)
    rows, columns = np.indices(pixels.shape).reshape(2, -1)
    places_mm = np.column_stack([columns, rows, np.ones_like(rows)]) @ to_plane.T
    assert (places_mm.min(axis=0) <= (-12, -9)).all()
    assert (places_mm.max(axis=0) >= (12, 9)).all()
    in_view = (np.abs(places_mm) < (12, 9)).all(axis=1)
    expected = 128 + (plane.origin_mm + places_mm @ plane.axes[:2]) @ SLOPE
    assert np.abs(pixels.ravel() - expected)[in_view].max() <= 1.01


def test_beyond_the_ct_a_cut_is_black_or_nothing():
    tilted = ViewPlane.spanned(np.array([0.0, 0, 24]), np.array([1.0, 0, 0.5]), np.array([0.0, 1, 0]))
    pixels = cut_volume(RAMP, tilted, np.array([20.0, 20])).pixels
    assert pixels[:, 0].all()
    assert not pixels[:, -1].any()
    assert cut_volume(RAMP, tilted._replace(origin_mm=np.array([500.0, 0, 0])), np.array([20.0, 20])) is None


@given(TURNS, st.floats(-12, 12))
def test_the_outline_of_a_ball_is_a_whole_circle_of_the_right_size(turn, height_mm):
    axes = rigid(turn, (0, 0, 0))[:3, :3]
    middles_mm = BALL.outline(ViewPlane(height_mm * axes[2], axes), np.array([40.0, 40])).mean(axis=1)
    radius_mm = np.sqrt(15**2 - height_mm**2)
    assert np.linalg.norm(middles_mm, axis=1) == pytest.approx(radius_mm, abs=0.1)
    angles = np.sort(np.arctan2(*middles_mm.T))
    assert np.diff(angles, append=angles[0] + 2 * np.pi).max() * radius_mm < 2.5


@pytest.mark.parametrize(
    ("direction", "letters"), [((1, 0, 0), "R"), ((0.1, -0.99, 0), "P"), ((-0.6, 0, 0.8), "SL"), ((0, 0.6, -0.8), "IA")]
)
def test_a_direction_gets_the_patients_letters(direction, letters):
    assert patient_letters(np.array(direction, float)) == letters


def test_the_camera_stays_until_the_bone_outgrows_it_and_then_glides():
    def strip(length_mm):
        return np.random.default_rng(0).uniform((0, 20, 0), (30, 22, length_mm), (2000, 3))

    size = (500, 300)
    first = Camera.facing(strip(2), np.eye(4))
    assert abs(first.axes[0, 2]) == pytest.approx(1)  # The sweep will go across the picture.
    assert first.keeping_in_sight(strip(40), size) is first
    goal = first.keeping_in_sight(strip(200), size)
    assert np.array_equal(goal.axes, first.axes)
    assert goal.keeping_in_sight(strip(220), size) is goal
    steps = [first]
    while steps[-1] is not goal:
        steps.append(steps[-1].glided(goal))
    moves_mm = np.linalg.norm(np.diff([camera.centre_mm for camera in steps], axis=0), axis=1)
    assert moves_mm.max() < 0.2 * moves_mm.sum()
    assert len(steps) < 60
