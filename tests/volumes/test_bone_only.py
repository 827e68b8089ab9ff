from dataclasses import replace

import numpy as np
import pytest

from sonostream import Pipeline, SonostreamError
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.volume.sparse import SparseVolume

from scenes import plate_frame


def test_the_bone_and_its_box_are_the_same_without_the_other_channels(phantom, frames):
    whole = Pipeline(phantom.config)
    bone_only = Pipeline(phantom.config, bone_only=True)
    for frame in frames[:40]:
        whole.process(frame)
        bone_only.process(frame)
    expected = whole.volume.snapshot()
    bone = bone_only.volume.snapshot()
    assert expected.voxels.max() > 0.5
    assert np.array_equal(bone.voxels, expected.voxels)
    assert np.array_equal(bone.voxel_to_reference, expected.voxel_to_reference)
    assert bone_only.volume.size_bytes < 0.7 * whole.volume.size_bytes
    with pytest.raises(SonostreamError, match="bone only, so it has no intensity"):
        bone_only.volume.snapshot("intensity")


def test_bricks_without_bone_count_towards_the_limit():
    result = Pipeline().process(plate_frame())
    unseen = replace(result.map, visibility=np.zeros_like(result.map.visibility))
    volume = SparseVolume(0.5, max_bytes=1 << 21, bone_only=True)
    with pytest.raises(UnusableFrameError, match="reached its"):
        for step in range(100):
            pose = result.image_to_reference.copy()
            pose[2, 3] += 10 * step
            volume.insert(result.grey, unseen, pose)
    assert volume.page_count == 0
    assert len(volume.positions()) > 100
