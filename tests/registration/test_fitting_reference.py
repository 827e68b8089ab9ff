"""The vectorised fit, against the same mathematics in plain NumPy, one pose at a time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from sonostream.engine.registration import fitting
from sonostream.engine.registration.nearest import spread

CELL_MM = 1.5
CENTRE = np.array([30.0, 24, 18])
RADII = np.array([24.0, 17, 11])

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def on_ellipsoid(rng, count):
    """Points about the origin, and their normals."""
    directions = rng.normal(size=(count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    normals = directions / RADII
    return directions * RADII, normals / np.linalg.norm(normals, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def lattice():
    """An ellipsoid with one end cut off, so that some points lie beyond the surface's edge."""
    points, normals = on_ellipsoid(np.random.default_rng(0), 8000)
    samples = np.hstack([points + CENTRE, normals])[points[:, 0] < 18].astype(np.float32)
    cells = np.moveaxis(np.indices((40, 32, 24)), 0, -1)
    nearest = KDTree(samples[:, :3]).query((cells + 0.5) * CELL_MM)[1]
    return fitting.Lattice(nearest.astype(np.uint32), samples, CELL_MM)


def slow_offsets(lattice, points):
    """Each point's unit direction away from the surface, and its distance."""
    cells = np.clip(points / CELL_MM, 0, np.array(lattice.nearest.shape) - 1).astype(int)
    samples = lattice.samples[lattice.nearest[tuple(cells.T)]].astype(float)
    normals = samples[:, 3:]
    away = points - samples[:, :3]
    along_normal = normals * np.sum(away * normals, axis=1, keepdims=True)
    sideways = away - along_normal
    beyond_two_cells = np.maximum(1 - 2 * CELL_MM / np.linalg.norm(sideways, axis=1, keepdims=True), 0)
    offsets = along_normal + beyond_two_cells * sideways
    distances = np.linalg.norm(offsets, axis=1)
    return offsets / distances[:, None], distances


def slow_step(lattice, pose, points, scale_mm, stride):
    """One damped Gauss-Newton step with tapered Cauchy weights. The turn is about the scan's origin."""
    turned = points @ pose[:, :3].T
    directions, distances = slow_offsets(lattice, turned + pose[:, 3])
    squared = (distances / scale_mm) ** 2
    weights = np.maximum(1 - squared / 64, 0) / (1 + squared)
    jacobian = np.hstack([np.cross(turned, directions), directions])
    matrix = jacobian.T @ (weights[:, None] * jacobian)
    matrix += np.diag(2e-5 * np.diag(matrix) + (weights.sum() + 1e-3) * np.repeat([0.3, 1e-3], 3))
    step = stride * np.linalg.solve(matrix, -jacobian.T @ (weights * distances))
    turn = Rotation.from_quat([*step[:3] / 2, 1]).as_matrix()
    return np.column_stack([turn @ pose[:, :3], pose[:, 3] + step[3:]])


def poses_near_the_truth(rng, count):
    turns = Rotation.from_rotvec(rng.normal(0, 0.08, (count, 3))).as_matrix()
    return np.concatenate([turns, (CENTRE + rng.normal(0, 1.5, (count, 3)))[:, :, None]], axis=2)


@given(generators, st.integers(1, 40))
def test_offsets_match_inside_and_outside_the_lattice(lattice, rng, count):
    points = rng.uniform(-20, 80, (count, 3))
    directions, distances = slow_offsets(lattice, points)
    assert np.allclose(fitting.offsets(lattice, points), np.column_stack([directions, distances]), atol=2e-3)


@given(generators, st.integers(1, 19), st.integers(0, 6))
@settings(max_examples=25)
def test_each_step_of_each_pose_matches(lattice, rng, pose_count, earlier_steps):
    """Both start the step from the same pose, since a point that lands in another cell would part them."""
    strays = rng.uniform(-40, 40, (20, 3))
    points = np.vstack([on_ellipsoid(rng, 300)[0] + rng.normal(0, 0.3, (300, 3)), strays])
    scales_mm = np.geomspace(4, 1, earlier_steps + 2)
    before = poses_near_the_truth(rng, pose_count)
    after = before.copy()
    fitting.fit(lattice, before, points, scales_mm[:-1])
    distances = fitting.fit(lattice, after, points, scales_mm)

    stride = 1.5 if earlier_steps > 3 else 1.0
    for start, pose, own_distances in zip(before, after, distances, strict=True):
        assert np.allclose(pose, slow_step(lattice, start, points, scales_mm[-2], stride), atol=3e-3)
        expected = slow_offsets(lattice, points @ pose[:, :3].T + pose[:, 3])[1]
        assert np.mean(np.abs(own_distances - expected) < 1e-3) > 0.99


def test_the_fit_finds_the_true_pose_despite_strays(lattice):
    rng = np.random.default_rng(1)
    points = on_ellipsoid(rng, 600)[0]
    points = np.vstack([points[points[:, 0] < 17], rng.uniform(-40, 40, (100, 3))])
    poses = poses_near_the_truth(rng, 11)
    fitting.fit(lattice, poses, points, np.geomspace(4, 0.3, 25))
    assert np.allclose(poses[:, :, :3], np.eye(3), atol=0.005)
    assert np.allclose(poses[:, :, 3], CENTRE, atol=0.05)


@pytest.mark.parametrize(("shape", "count"), [((9, 14, 11), 12), ((1, 30, 7), 1), ((20, 20, 20), 400)])
def test_each_cell_gets_the_mark_of_a_nearest_marked_one(shape, count):
    cells = np.argwhere(np.ones(shape))
    marked = np.random.default_rng(0).permutation(cells)[:count]
    marks = np.full(shape, -1, np.int32)
    marks[tuple(marked.T)] = np.arange(count)
    spread(marks)
    squares = np.sum((cells[:, None] - marked) ** 2, axis=2)
    assert np.array_equal(squares[np.arange(len(cells)), marks.ravel()], squares.min(axis=1))
