"""The fates that a pipeline gives to what the image shows."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from sonostream import Frame, Pipeline
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.scanner import Look

from scenes import GRID, SCALE, SHAPE, plate_frame, plate_image


def run(model, events, config=None):
    pipeline = Pipeline(config, model)
    return pipeline, [result.fate for result in map(pipeline.handle, events) if result]


def test_a_frozen_image_is_skipped_but_single_repeats_are_not(model):
    seeds = [0, 0, 1, 1, 2, 2, 2, 2, 3]
    _, fates = run(model, [plate_frame(z, seed) for z, seed in enumerate(seeds)])
    assert fates == ["compounded"] * 6 + ["frozen_image"] * 2 + ["compounded"]


def test_a_new_depth_is_followed_only_if_the_calibration_says_so(model):
    smaller = plate_image(seed=1)[::2, ::2]
    rescaled = Frame(smaller, {"ImageToReference": SCALE @ np.diag([2, 2, 1, 1])})
    _, fates = run(model, [plate_frame(), replace(plate_frame(), pixels=smaller), rescaled])
    assert fates == ["compounded", "frame_size_changed", "compounded"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda p: np.dstack([p] * 3),
        lambda p: np.dstack([p, p, p, p * 0 + 255]),
        lambda p: p.astype("u2") * 257,
        lambda p: p.astype("i2") * 16,
    ],
)
def test_colour_and_16_bit_frames_give_the_same_volume(model, convert):
    frame = plate_frame()
    volumes = (
        run(model, [f])[0].volume.snapshot().voxels for f in (frame, replace(frame, pixels=convert(frame.pixels)))
    )
    assert np.array_equal(*volumes)


def test_air_doppler_and_text_are_not_bone(model, phantom):
    tissue = np.random.default_rng(0).uniform(40, 110, SHAPE).astype(np.uint8)
    doppler, lettered = (
        Image.fromarray(tissue).convert("RGB"),
        Image.fromarray(tissue * (np.arange(SHAPE[0])[:, None] < 0)),
    )
    ImageDraw.Draw(doppler).ellipse((30, 90, 130, 105), (255, 40, 10))
    ImageDraw.Draw(lettered).text((10, 120), "LEFT TIBIA 12:01", 255, font_size=14)
    air = BonePhantom(phantom.mesh, phantom.probe, 1, look=Look(lost_contact=1.1))
    for config, frame in (
        (air.config, next(iter(air))),
        *((None, replace(plate_frame(), pixels=np.asarray(p))) for p in (doppler, lettered)),
    ):
        assert len(Pipeline(config, model).process(frame).map.surface_px()) <= 0.03 * GRID.shape[1]
