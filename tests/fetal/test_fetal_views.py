"""Planes through a volume, and the volume turned upright."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sonostream import SonostreamError, Volume
from sonostream.engine.arrays import transform_points
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.views import aligned_volume, cut, head_views, to_pixels, to_reference, view_through

HEAD = Box(np.array([28.0, 33, 30]), Rotation.from_rotvec([0.4, -1.1, 2.0]).as_matrix(), 40.0)


def ramp(direction):
    """A volume whose values are 1000, plus ten for each millimetre from the head's centre in one direction."""
    voxel_to_reference = np.diag([0.8, 1.0, 1.2, 1])
    points = transform_points(voxel_to_reference, np.moveaxis(np.indices((52, 66, 76))[::-1], 0, -1))
    return Volume((1000 + 10 * (points - HEAD.centre) @ direction).round().astype(np.int16), voxel_to_reference)


@pytest.mark.parametrize(("direction", "ras"), [(0, (0, 1, 0)), (1, (-1, 0, 0)), (2, (0, 0, 1))])
def test_the_aligned_volume_has_the_fetus_s_own_axes_and_grey_values(direction, ras):
    aligned = aligned_volume(ramp(HEAD.axes[direction]), HEAD.as_pose())
    assert aligned.voxels.dtype == np.int16
    assert aligned.sample(np.array([np.zeros(3), 12 * np.array(ras)])) == pytest.approx([1000, 1120], abs=1)


@pytest.mark.parametrize(("name", "right"), [("axial", 0), ("midsagittal", 0), ("coronal", 1)])
def test_the_head_s_planes_are_centred_on_it_and_the_right_way_up(name, right):
    view = head_views(HEAD.as_pose())[name]
    assert to_pixels(view, HEAD.centre) == pytest.approx([143.5, 119.5], abs=0.01)
    picture = cut(ramp(HEAD.axes[right]), view).astype(int)
    assert picture[120, 200] - picture[120, 90] > 50
    assert abs(picture[170, 144] - picture[70, 144]) <= 1
    if name != "axial":
        top, bottom = HEAD.local(to_reference(view, np.array([[144, 0], [144, 239]])))[:, 2]
        assert top > 20 and bottom < -20


def test_a_plane_without_a_normal_is_refused():
    with pytest.raises(SonostreamError, match="normal that is not zero"):
        view_through(np.zeros(3), np.zeros(3))
