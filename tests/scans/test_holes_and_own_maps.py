"""Filling the gaps between frames, and a sender's own bone map."""

from dataclasses import replace

import numpy as np
import pytest

from sonostream import Config, Control, Pipeline, Sender, SonostreamError, open_sweep, read_volume, ridge_surface
from sonostream.engine.volume.holes import filled_boxes
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.simulators.bone.phantom import rigid

from scenes import SCALE, SHAPE, drawn_map, plates, send


def test_a_gap_is_bridged_in_a_straight_line_but_a_wide_one_and_the_outside_stay_empty():
    volume = SparseVolume(0.5)
    for z_mm, level in ((0, 0), (8, 120), (30, 200)):
        volume.insert(np.full(SHAPE, level, np.uint8), drawn_map(), rigid((0, 0, 0), (0, 0, z_mm)) @ SCALE)
    (filled,) = filled_boxes(volume.channel)
    along = np.array([[16.0, 20.0, z_mm] for z_mm in (-2, 0, 2.25, 4, 8, 19, 30, 32)])
    assert filled.sample(along) == pytest.approx([0, 0, 30, 60, 120, 0, 200, 0], abs=3)
    assert volume.snapshot("intensity").sample(along)[3] == 0
    seen = volume.snapshot("coverage").voxels > 0
    assert np.allclose(filled.voxels[seen], volume.snapshot("intensity").voxels[seen], atol=1e-4)


def test_save_fills_holes_as_the_configuration_says_unless_told_otherwise(address, cli, tmp_path):
    send(address, plates(13)[::6], Config(fill_holes=True))
    for options, is_filled in (((), True), (("--no-fill-holes",), False)):
        cli("save", "v.nrrd", "--channel", "intensity", "--server", address, *options)
        assert (read_volume(tmp_path / "v.nrrd").sample(np.array([[16.0, 10, 3]]))[0] > 50) == is_filled


def test_a_senders_own_map_takes_the_models_place_and_is_recorded(serving, model, tmp_path):
    own = np.zeros(SHAPE, np.float32)
    own[47:54] = 1
    with serving(record=True) as server, Control(server.address) as control:
        assert send(server.address, [replace(frame, bone_map=own) for frame in plates(6)]) == {"compounded": 6}
        live = control.snapshot()
        with Sender(server=server.address, probe="other") as sender, pytest.raises(SonostreamError, match="shape"):
            sender.send(replace(plates(1)[0], bone_map=own[:10]))
    assert np.median(ridge_surface(live).vertices[:, 1]) == pytest.approx(10, abs=0.3)
    pipeline = Pipeline(model=model)
    for frame in open_sweep(next(tmp_path.rglob("*.mcap"))):
        pipeline.process(frame)
    assert np.array_equal(pipeline.volume.snapshot().voxels, live.voxels)
    assert pipeline.process(replace(plates(1)[0], bone_map=own * 3)).fate == "unusable_map"
