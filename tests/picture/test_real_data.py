"""Runs where SONOSTREAM_DATA names the folder of public recordings."""

import itertools
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from feeds import runs, swept

from sonostream import Config, Pipeline, SonostreamError, open_sweep, read_config
from sonostream.clients import datasets
from sonostream.engine.bone.scoring import MapScore
from sonostream.engine.bone.training.recipe import purpose
from sonostream.engine.config import Depth
from sonostream.engine.picture.locator import Locator
from sonostream.simulators import screen


def test_the_fibulas_held_out_stretches(data, model):
    score = MapScore()
    for index, (grey, grid, outline) in enumerate(datasets.fibula(data)):
        if purpose(index, 500) == "test":
            score.add(model.map(grey, grid).on_pixels(), outline, grid.pixel_mm)
    assert score.summary()["f1"] > 0.95
    assert score.summary()["band_mm"] < 2


def test_a_living_limb_gives_its_bone_and_not_its_fascia(data, model):
    pipeline = Pipeline(read_config(data / "plus/BoneUltrasound_L14_config.xml"), model)
    for frame in open_sweep(data / "plus/BoneUltrasound_L14.igs.mha"):
        x, y = pipeline.process(frame).map.surface_px().T
        assert y.min() > 250
        assert np.ptp(x) > 230


def test_the_water_tanks_lag_agrees_with_plus(data, cli):
    files = [data / f"plus/WaterTankBottomTranslation{kind}Buffer.igs.mha" for kind in ("Video", "Tracker")]
    assert json.loads(cli("calibrate-lag", *files, "--json"))["tracker_lag_ms"] == pytest.approx(-64.8, abs=10)


def test_every_plus_sample_opens_except_the_rf_data(data):
    for path in sorted((data / "plus").glob("*.igs.*")):
        if "Rf" in path.name:
            with pytest.raises(SonostreamError, match="RF data"):
                open_sweep(path)
        elif "tracker" in path.name.lower():
            assert all(pose.transforms for pose in open_sweep(path).poses())
        else:
            assert sum(1 for _ in open_sweep(path)) == len(open_sweep(path))


def test_plus_samples_read_the_same_as_users_resave_them(data, tmp_path):
    for path in sorted((data / "plus").glob("*.igs.*")):
        if "Rf" in path.name or "WaterTank" in path.name:
            continue
        content = path.read_bytes()
        end = (
            content.index(b"\n\n") + 2 if path.suffix == ".nrrd" else re.search(rb"ElementDataFile.*\n?", content).end()
        )
        header = re.sub(
            rb"(?m)^(ElementSpacing|Offset|TransformMatrix|Seq_Frame\d+_(Unfiltered|FrameN)).*\n", b"", content[:end]
        )
        resaved = tmp_path / f"é {path.name}".upper()
        resaved.write_bytes(b"\xef\xbb\xbf" + re.sub(rb"\r?\n", b"\r\n", header) + content[end:])
        first, second = open_sweep(path), open_sweep(resaved)
        for a, b in zip(first.poses(), second.poses(), strict=True):
            assert (a.time_s, a.statuses) == (b.time_s, b.statuses)
            assert all(np.array_equal(matrix, b.transforms[name]) for name, matrix in a.transforms.items())
        if "tracker" not in path.name:
            assert all(np.array_equal(a.pixels, b.pixels) for a, b in zip(first, second, strict=True))
    assert all(read_config(path).transforms for path in (data / "plus").glob("*.xml"))


@pytest.mark.parametrize(
    "name",
    [
        "fibula/sweep",
        "plus/BoneUltrasound_L14",
        "plus/SpinePhantomFreehand",
        "plus/UltrasonixCurvilinearScanConvertedData",
        "plus/WaterTankBottomTranslationVideoBuffer",
        "calibration/nwire",
    ],
)
def test_every_frame_of_a_clean_real_sweep_is_live(data, name):
    frames = swept(frame.pixels for frame in open_sweep(data / f"{name}.igs.mha"))
    assert runs(frames) == [("live", len(frames))]


def test_the_fibula_at_a_second_depth_gets_that_depths_calibration(data):
    config = read_config(data / "fibula/config.xml")
    name = next(name for name in config.transforms if name.startswith("Image"))
    zoom = screen.zoom_matrix((1.3, 1.3), (237, 0))
    shallower = Depth(34, {name: (np.array(config.transforms[name]) @ zoom).tolist()})
    plain = Locator(config)
    zooming = Locator(Config(config.transforms, depths=(shallower,)))
    for number, frame in enumerate(itertools.islice(open_sweep(data / "fibula/sweep.igs.mha"), 60)):
        expected = plain.locate(frame).pose
        if 20 <= number < 40:
            frame = replace(frame, pixels=screen.zoomed(frame.pixels, (1.3, 1.3), (237, 0)))
            expected = expected @ zoom
        assert np.allclose(zooming.locate(frame).pose, expected)
