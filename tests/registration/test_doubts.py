"""Each reason to distrust a registration is given when it applies, so that one check cannot hide another."""

import numpy as np
import pytest
import trimesh

from sonostream import SonostreamError, Target, register
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.surfaces import from_mesh

PHRASES = {"residual": "fit is poor", "rival": "Another pose", "mirror": "mirror image", "uncertainty": "slide or turn"}

# Three arms at right angles, with no symmetry. Each box is two opposite corners.
ARMS = np.array([[[0, 0, 0], [160, 25, 25]], [[0, 25, 0], [25, 110, 25]], [[135, 0, 25], [160, 25, 75]]])
# A bar whose ends change places when it is turned about z, but which differs from its mirror image.
TWO_ENDED = [
    [[-50, -10, -8], [50, 10, 8]],
    [[30, 10, -8], [50, 30, 8]],
    [[-50, -30, -8], [-30, -10, 8]],
    [[30, -10, 8], [50, 10, 28]],
    [[-50, -10, 8], [-30, 10, 28]],
]


def made_of(boxes):
    joined = trimesh.util.concatenate([trimesh.creation.box(bounds=box) for box in boxes])
    return Mesh(np.array(joined.vertices), np.array(joined.faces))


def scanned(bone, roughness_mm=0.0):
    rng = np.random.default_rng(0)
    points, normals = bone.sampled(20_000, rng)
    return points + normals * rng.normal(0, roughness_mm, (len(points), 1))


def judged(points, bone):
    """The registration, and the names of its doubts."""
    result = register(Mesh(points), Target(from_mesh(bone)))
    doubts = {name for name, phrase in PHRASES.items() if any(phrase in doubt for doubt in result.doubts)}
    assert len(doubts) == len(result.doubts)
    assert result.trusted == (not doubts)
    return result, doubts


def test_a_residual_over_the_limit_is_a_doubt():
    bone = made_of(2 * ARMS)
    result, doubts = judged(scanned(bone, roughness_mm=3), bone)
    assert 1.7 < result.residual_mm < 2.5
    assert not doubts

    result, doubts = judged(scanned(bone, roughness_mm=4.5), bone)
    assert 2.5 < result.residual_mm < 3.2
    assert "residual" in doubts


def test_a_rival_that_fits_nearly_as_well_is_a_doubt_however_many_patches_agree():
    """Only a long, low ledge tells the bar's two poses apart."""
    bone = made_of(3 * np.array([*TWO_ENDED, [[-28, -10, -8.17], [28, 0, -8]]]))
    result, doubts = judged(scanned(bone), bone)
    assert 1 < result.rival_ratio < 1.12
    assert "rival" in doubts


@pytest.mark.parametrize(("knob_mm", "expected"), [(15, {"rival"}), (26, set())])
def test_a_lead_over_the_rival_must_come_from_enough_patches(knob_mm, expected):
    """Only a knob tells the bar's two poses apart. Both knobs give a clear ratio, but the small one is few patches."""
    bone = made_of([*TWO_ENDED, [[10, -knob_mm / 2, -8 - knob_mm], [10 + knob_mm, knob_mm / 2, -8]]])
    result, doubts = judged(scanned(bone), bone)
    assert result.rival_ratio > 1.12
    assert doubts == expected


def test_the_mirror_image_of_the_bone_is_a_doubt():
    bone = made_of(ARMS)
    result, doubts = judged(scanned(bone) * [-1, 1, 1], bone)
    assert result.mirror_ratio < 1
    assert "mirror" in doubts


def test_a_scan_too_small_to_hold_its_angle_is_a_doubt():
    bone = made_of(0.2 * ARMS)
    result, doubts = judged(scanned(bone), bone)
    assert result.weakest.uncertainty_mm < 4
    assert result.weakest.uncertainty_deg > 6
    assert "uncertainty" in doubts


def test_a_scan_that_can_slide_is_a_doubt():
    bone = made_of([[[0, 0, 0], [400, 60, 15]], [[0, 0, 15], [400, 15, 45]]])
    points = scanned(bone)
    result, doubts = judged(points[np.abs(points[:, 0] - 200) < 40], bone)
    assert result.weakest.uncertainty_mm > 4
    assert result.weakest.uncertainty_deg < 6
    assert abs(result.weakest.direction[0]) > 0.95
    assert "uncertainty" in doubts


@pytest.mark.parametrize(
    ("names", "advice"),
    [(["a.igs.mha", "b.stl", "c.xml"], "Put --config before it"), (["b.stl", "a.igs.mha"], "the scan first")],
)
def test_files_in_the_wrong_place_get_the_right_advice(cli, tmp_path, names, advice):
    for name in names:
        (tmp_path / name).touch()
    assert advice in cli("register", *names, fails=True)


def test_a_path_is_refused_as_a_scan_or_a_ct(lumbar):
    with pytest.raises(SonostreamError, match="Expected the scan first"):
        register("bone.nrrd", lumbar.target)
    with pytest.raises(SonostreamError, match="Expected a CT's surface"):
        register(lumbar.frames, "ct.stl")
