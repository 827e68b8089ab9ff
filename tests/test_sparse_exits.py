"""Places far apart never make one huge box, and none of them is lost."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream import Control, SonostreamError, read_mesh, read_volume, ridge_surface
from sonostream.clients.outputs import Outputs
from sonostream.engine.volume.boxes import divide
from sonostream.engine.volume.dense import BRICK, MAX_DENSE_VOXELS
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.simulators.bone.phantom import rigid

from scenes import SCALE, drawn_map, plate_image, plates, send


def two_places(apart_mm):
    """Twenty frames of a plate, nine more this far along each axis, and a long way of tissue without bone."""
    volume = SparseVolume(0.5)
    for count, depth_mm, start_mm in ((9, 20.0, apart_mm), (20, 20.0, 0), (60, None, -apart_mm)):
        for z_mm in range(count):
            pose = rigid((0, 0, 0), (start_mm, start_mm, start_mm + z_mm)) @ SCALE
            volume.insert(plate_image(), drawn_map(depth_mm), pose)
    return volume


@pytest.mark.parametrize("apart_mm", [600, 28_000])
def test_each_place_is_saved_and_meshed_in_little_memory(tmp_path, apart_mm):
    volume = two_places(apart_mm)
    tracemalloc.start()
    text = Outputs(tmp_path / "bone.nii.gz", "intensity", surface=tmp_path / "bone.ply").save(volume.channel)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 100e6
    assert "3 places far apart" in text
    names = ("bone.nii.gz", "bone.part2.nii.gz", "bone.part3.nii.gz")
    corners_mm = [read_volume(tmp_path / name).voxel_to_reference[2, 3] for name in names]
    assert corners_mm == pytest.approx([0, apart_mm, -apart_mm], abs=8)
    depths_mm = read_mesh(tmp_path / "bone.ply").vertices[:, 1]
    assert set(np.rint(depths_mm).tolist()) == {20, apart_mm + 20}


def test_two_solid_places_a_metre_apart_along_one_axis_are_two_boxes():
    block = np.argwhere(np.ones((30, 30, 30)))
    assert [len(box) for box in divide(np.concatenate([block, block + np.array([250, 0, 0])]))] == [27_000, 27_000]


def test_a_region_gives_only_its_own_place(tmp_path):
    volume = two_places(600)
    Outputs(tmp_path / "far.nrrd", "bone", region_mm=(700, 700, 700, 500, 500, 500)).save(volume.channel)
    assert [path.name for path in tmp_path.iterdir()] == ["far.nrrd"]
    assert np.median(ridge_surface(read_volume(tmp_path / "far.nrrd")).vertices[:, 1]) == pytest.approx(620, abs=0.2)
    with pytest.raises(SonostreamError, match=r"Nothing was scanned in that region.*spans R -6"):
        Outputs(tmp_path / "none.nrrd", "bone", region_mm=(200, 200, 200, 300, 300, 300)).save(volume.channel)


def test_a_server_saves_and_shows_a_volume_with_a_stray_patch(address):
    far = rigid((0, 0, 0), (900, 900, 900))
    stray = [
        replace(f, transforms={"ImageToReference": far @ f.transforms["ImageToReference"]}) for f in plates(20, 30)
    ]
    send(address, plates(30) + stray)
    with Control(address) as control:
        assert control.snapshot().voxel_to_reference[2, 3] == pytest.approx(0, abs=8)
        boxes = list(control.snapshots())
        saved = control.reset()
    assert len(boxes) == 2 and len(saved) == 4
    for box, path in zip(boxes, saved[::2], strict=True):
        assert np.array_equal(read_volume(path).voxels, box.voxels)


@given(st.integers(0, 2**32), st.integers(1, 6), st.sampled_from([30, 300, 7000]))
def test_boxes_hold_every_brick_once_and_are_never_mostly_empty(seed, paths, reach):
    rng = np.random.default_rng(seed)
    ends = rng.integers(-reach, reach, (paths, 2, 3))
    along = np.linspace(0, rng.choice([0.01, 1]), 400)[:, None]
    positions = np.unique(np.concatenate([a + along * (b - a) for a, b in ends]).astype(np.int32), axis=0)
    boxes = divide(positions)
    assert sorted(np.concatenate(boxes).tolist()) == list(range(len(positions)))
    for box in boxes:
        voxels = np.prod(np.ptp(positions[box], axis=0) + 1.0) * BRICK**3
        assert voxels <= min(max(64e6, 50 * len(box) * BRICK**3), MAX_DENSE_VOXELS)


def test_a_copy_of_the_pages_is_of_the_moment_that_it_began():
    volume = two_places(30)
    before = volume.snapshot()
    copy = volume.copy_out()
    batches = []
    while batch := copy.take():
        batches.append(batch)
        volume.insert(plate_image(), drawn_map(30.0), rigid((0, 0, 0), (0, 0, len(batches) % 20)) @ SCALE)
    restored = SparseVolume(0.5)
    restored.restore(batches, version=1)
    assert np.array_equal(restored.snapshot().voxels, before.voxels)
