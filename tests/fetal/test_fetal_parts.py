import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sonostream import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, keys_for
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.context import Context, Expectation
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.growth import CHARTS
from sonostream.engine.fetal.rotations import rotation_matrix, rotation_vector, uniform_rotations
from sonostream.engine.fetal.training.boosting import grow_tree, haar_pool
from sonostream.engine.fetal.trees import Cube, features
from sonostream.simulators.fetal.planes import planes_of
from sonostream.simulators.fetal.scan import simulate_scan

seeds = st.integers(0, 10**6)


def random_box(rng):
    return Box(rng.normal(0, 30, 3), Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(5, 90))


def test_keywords_as_people_type_them():
    assert keys_for(["TCD", "Cisterna Magna", "lateral", "ventricle", "bpd,HC"]) == [
        "cerebellum",
        "cisterna_magna",
        "lateral_ventricles",
        "head",
    ]
    assert keys_for([]) == list(ANATOMIES)[:4]
    assert keys_for("all") == keys_for(ANATOMIES) == list(ANATOMIES)
    with pytest.raises(SonostreamError, match=r"'femur' is not a keyword.*cerebellum, TCD"):
        keys_for(["femur"])


@given(seeds, st.booleans())
def test_a_step_leads_from_one_box_to_the_other(seed, mirrored):
    rng = np.random.default_rng(seed)
    first, second = (box.mirrored() if mirrored else box for box in (random_box(rng), random_box(rng)))
    reached = first.stepped(first.step_to(second, 7), 7)
    assert np.allclose(reached.calipers, second.calipers) and np.allclose(reached.axes, second.axes)


def test_7416_rotations_come_within_15_degrees_of_any_other():
    others = Rotation.from_quat(np.random.default_rng(0).normal(size=(200, 4))).as_matrix()
    nearest = np.degrees(np.arccos((np.einsum("aij,bij->ab", others, uniform_rotations(7416)).max(axis=1) - 1) / 2))
    assert nearest.max() < 15 and nearest.mean() < 8


def test_context_learns_a_relation_even_at_180_degrees():
    rng, step = np.random.default_rng(0), np.array([0.2, -0.1, 0.3, -1, 0, 0, np.pi])
    parents = [random_box(rng) for _ in range(300)]
    context = Context.fit([(box, box.stepped(step + rng.normal(0, 0.02, 7), box.size)) for box in parents])
    expected, truth = Expectation([(context, parents[0])]), parents[0].stepped(step, parents[0].size)
    assert expected.box.angle_deg(truth) < 1
    near, far = expected.of_centres(truth.centre + np.outer([0, 0.1], truth.axes[0] * parents[0].size))
    assert near > -0.1 and far == pytest.approx(-0.5 * 5**2, rel=0.35)


def test_haar_and_steerable_features_match_direct_sums():
    rng = np.random.default_rng(0)
    voxels, pool = rng.uniform(0, 255, (70, 70, 70)).astype(np.float32), haar_pool(rng)[::30]
    cube, centre, gain = Cube(voxels), np.array([[35, 34, 36]]), 1 / (voxels[26:45, 25:44, 27:46].mean() + 10)
    boxes = (pool.reshape(-1, 2, 2, 3) + centre[0]).astype(int)
    means = np.array([[voxels[tuple(map(slice, *box))].mean() for box in pair] for pair in boxes])
    assert np.allclose(features(pool, cube, centre)[0], gain * (means[:, 1] - means[:, 0]), atol=1e-4)
    slope = np.array([[0.2, 0, 0, 0, 0.1, 0, -1, 0, 1, 0, 0, 0]], np.float32)
    turned = 10 * np.array([[[0, 1, 0], [0, 0, 1], [1, 0, 0]]])
    assert features(slope, cube, centre, turned)[0, 0] == pytest.approx(
        gain * (voxels[35, 36, 37] - voxels[35, 36, 35]), abs=1e-4
    )


def test_a_tree_learns_to_tell_a_blob_from_noise():
    rng = np.random.default_rng(0)
    voxels, centres = (
        rng.uniform(0, 100, (200, 200, 40)).astype(np.float32),
        np.mgrid[10:200:12, 10:200:12, 20:21].reshape(3, -1).T,
    )
    positive = rng.random(len(centres)) < 0.4
    for a, b, c in centres[positive]:
        voxels[a - 2 : a + 3, b - 2 : b + 3, c - 2 : c + 3] += 60
    cube, pool = Cube(voxels), haar_pool(rng)
    tree = grow_tree(pool, features(pool, cube, centres[::2]), positive[::2])
    assert np.mean((tree.probability(cube, centres[1::2]) > 0.5) == positive[1::2]) > 0.95


@given(seeds)
def test_an_ellipse_is_recovered_from_its_outline(seed):
    rng = np.random.default_rng(seed)
    ellipse = Ellipse(
        rng.normal(0, 99, 2), np.linalg.qr(rng.normal(size=(2, 2)))[0], np.array([60, rng.uniform(35, 55)])
    )
    points = ellipse.outline(2000)[0]
    assert np.allclose(Ellipse.fit(points[:1200]).radii, ellipse.radii)
    assert ellipse.perimeter == pytest.approx(
        np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1).sum(), rel=1e-4
    )


@given(seeds, st.sampled_from([0, 1e-9, 0.3, 2, 3.1, np.pi - 1e-6]))
def test_rotations_agree_with_scipy(seed, angle):
    vector = Rotation.from_quat(np.random.default_rng(seed).normal(size=4)).apply([angle, 0, 0])
    assert np.allclose(rotation_matrix(vector), Rotation.from_rotvec(vector).as_matrix())
    assert np.allclose(rotation_vector(rotation_matrix(vector)), vector, atol=1e-6)


def test_the_simulator_is_seeded_sized_by_the_charts_and_true_to_its_image():
    scan, again = (simulate_scan(2, 26, shape=None, atrium_mm=12, side_on=True) for _ in range(2))
    assert np.array_equal(scan.volume.voxels, again.volume.voxels)
    assert scan.circumference_mm == pytest.approx(CHARTS["head"].value_mm(26), rel=0.12)
    assert scan.annotation["lateral_ventricles"][0].size == pytest.approx(12)
    (cavum,) = scan.annotation["cavum"]
    for key in ("head", "cerebellum", "lateral_ventricles"):
        assert abs(scan.annotation[key][0].local(cavum.centre)[2]) < 2
    beside = np.outer(np.linspace(-2, 2, 9), cavum.axes[1])
    first_leaf, fluid, second_leaf = (
        scan.volume.sample(cavum.centre + mm * cavum.axes[0] + beside).mean()
        for mm in np.array([-1, 0, 1]) * (cavum.size / 2 + 0.5)
    )
    assert fluid < 0.5 * min(first_leaf, second_leaf)


def test_a_head_seen_from_the_side_has_a_dark_brain_and_a_skull_that_fades_at_its_poles():
    poles = []
    brains = []
    for seed in range(4):
        plane = planes_of(simulate_scan(seed, 24, shape=None, side_on=True), np.random.default_rng(0))[0]
        points, normals = plane.skull.outline(36)
        x, y = np.moveaxis(points[:, None] - np.arange(8)[:, None] * normals[:, None], 2, 0).round().astype(int)
        skull = plane.pixels[y, x].max(axis=1)
        parietal = skull[[8, 9, 10, 26, 27, 28]].mean()
        poles.append(skull[[35, 0, 1, 17, 18, 19]].mean() / parietal)
        brains.append(np.median(plane.pixels[80:160, 90:200]) / parietal)
    assert np.mean(poles) < 0.6
    assert np.mean(brains) < 0.2
