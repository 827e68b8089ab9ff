"""The last fit takes out what it can of a calibration's error, and states an error that follows the scan's quality."""

import numpy as np
import pytest
from msgspec.structs import replace

from sonostream.engine.arrays import transform_points
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.field import DistanceField
from sonostream.engine.registration.poses import mean_shift_mm, small_move, squared_motion, translation
from sonostream.engine.registration.refinement import Piece, refine
from sonostream.engine.registration.scan import sample
from sonostream.engine.registration.surfaces import Surface
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.registration.anatomy import joined
from sonostream.simulators.registration.sweeps import freehand_path, traced, with_errors


@pytest.fixture(scope="module")
def exact(lumbar):
    mesh = joined(lumbar.bones)
    probe = SimulatedProbe.linear()
    return traced(mesh, probe, freehand_path(mesh, probe, np.random.default_rng(1), 200))


def fitted(field, scan):
    """The plain fit's pose, and its refinement."""
    cloud = sample(scan)
    pose = field.fit(np.eye(4)[None], cloud.points, np.full(20, 0.7))[0][0]
    return pose, refine(cloud, [Piece(field, pose, np.ones(len(cloud.points), bool))])[0]


def test_an_offset_of_the_calibration_is_mostly_taken_out(exact, one_piece):
    pixel_mm = np.linalg.norm(exact.image_to_reference[0, :3, 0])
    offset = translation(np.array([0.5, 0.5, 0]) / pixel_mm)
    plain, refined = fitted(one_piece.whole, replace(exact, image_to_reference=exact.image_to_reference @ offset))
    points = exact.points_mm()
    assert mean_shift_mm(refined.pose, np.eye(4), points) < 0.3 < 0.6 < mean_shift_mm(plain, np.eye(4), points)


def test_the_bound_holds_mostly_and_grows_with_the_scans_errors(exact, one_piece):
    rng = np.random.default_rng(0)
    points = exact.points_mm()[::10]
    bounds_mm = {}
    for level in (0.5, 2):
        trials = [fitted(one_piece.whole, with_errors(exact, rng, level))[1] for _ in range(12)]
        errors_mm = np.array([mean_shift_mm(trial.pose, np.eye(4), points) for trial in trials])
        bounds_mm[level] = np.array([trial.error.at(points)[1] for trial in trials])
        assert np.sum(errors_mm > bounds_mm[level]) <= 2
        assert bounds_mm[level].mean() < 4 * errors_mm.mean()
    assert bounds_mm[2].min() > 1.3 * bounds_mm[0.5].max()


def test_a_shaft_has_a_large_error_along_itself():
    angles, along_mm = np.random.default_rng(0).uniform((0, -80), (2 * np.pi, 80), (20_000, 2)).T
    normals = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    points = normals * (12, 8, 0) + np.outer(along_mm, (0, 0, 1))
    seen = points[(np.abs(along_mm) < 40) & (angles < np.pi)]
    refined = fitted(DistanceField(Surface(points, normals)), Mesh(seen))[1]
    assert refined.error.at(seen)[0] > 10


def test_the_form_of_squared_motion_agrees_with_moving_the_points():
    rng = np.random.default_rng(0)
    arms = rng.normal(20, 30, (100, 3))
    move = rng.normal(0, 1e-3, 6) * (1, 1, 1, 30, 30, 30)
    moved = transform_points(small_move(np.zeros(3), move), arms)
    assert move @ squared_motion(arms) @ move == pytest.approx(np.sum((moved - arms) ** 2, axis=1).mean(), rel=0.01)
