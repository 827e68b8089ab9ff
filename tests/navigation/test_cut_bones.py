"""Inside and outside, of a bone that a region has cut open."""

from dataclasses import replace

import numpy as np
import pytest
from theatre import ball

from sonostream.engine.navigation.anatomy import rigid_pieces
from sonostream.engine.registration.surfaces import Surface


def hollow_ball():
    """A ball of 30 mm radius, with a canal of 8 mm radius at its centre."""
    outer = ball(np.zeros(3), 30, 12_000)
    inner = ball(np.zeros(3), 8, 1000)
    return Surface(np.vstack([outer.points, inner.points]), np.vstack([outer.normals, -inner.normals]))


@pytest.mark.parametrize("each_bone", [False, True])
@pytest.mark.parametrize("winding", [1, -1])
def test_a_canal_is_outside_the_bone_even_if_the_region_holds_only_its_wall(each_bone, winding):
    bone = hollow_ball()
    ct = Surface.of_bones({"L4": replace(bone, normals=winding * bone.normals)})
    cut = ct.within(np.full(3, -12), np.full(3, 12))
    wall = rigid_pieces("ct", "", cut.plan(each_bone), cut.rows())[0].surface
    assert wall.distances_mm(np.array([[4.0, 0, 0], [10.0, 0, 0]])) == pytest.approx([4, -2], abs=0.1)
