"""An unsegmented CT's surface has walls inside the bone, and a tip beside one must not be shown as outside."""

import numpy as np
import pytest
from theatre import CENTRES_MM, FORWARDS, TRUTH, Theatre

from sonostream import Volume
from sonostream.engine.arrays import affine
from sonostream.engine.registration.surfaces import from_volume

CENTRE_MM = CENTRES_MM["L4"]


def soft_vertebra():
    """A ball of soft marrow in a cortex too thin to pass the threshold, but for its back. It has a dense island."""
    x, y, z = np.indices((70, 70, 70))[::-1] - 35
    radius_mm = np.sqrt(x**2 + y**2 + z**2)
    voxels = np.where(radius_mm < 20, 80, 30)
    voxels[(radius_mm > 17) & (radius_mm < 20)] = 170
    voxels[(radius_mm > 16) & (radius_mm < 20) & (y < -8)] = 700
    voxels[np.sqrt(x**2 + (y - 8) ** 2 + z**2) < 5] = 500
    return Volume(voxels.astype(np.int16), affine(np.eye(3), CENTRE_MM - 35))


def test_a_tip_in_soft_marrow_gets_no_distance_and_one_outside_gets_its_own(model, tmp_path):
    ct = soft_vertebra()
    with Theatre(model, tmp_path) as theatre:
        theatre.scan()
        theatre.load_ct(from_volume(ct, threshold_hu=200))
        theatre.load_ct_image(ct)
        theatre.register({"": TRUTH["L4"]})
        for offset_mm in ((0, 0, 0), (9, 8, 0), (0, -10, 0)):
            tool = theatre.show("L4", CENTRE_MM + offset_mm)
            assert tool.distance_mm is None and "marrow" in tool.problem and tool.in_ct
        for distance_mm in (0.5, 2, 10):
            tool = theatre.show("L4", CENTRE_MM - (19.7 + distance_mm) * FORWARDS)
            assert tool.distance_mm == pytest.approx(distance_mm, abs=0.5)
