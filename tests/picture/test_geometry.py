from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from sonostream import Config, Frame, SonostreamError
from sonostream.engine.config import Fan, Probe
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.geometry.region import Region
from sonostream.engine.picture.locator import Locator
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import STANDARD_PROBES

from scenes import SCALE, plate_frame, plate_image

CALIBRATED = Config({"ImageToProbe": SCALE.tolist()})


def test_a_loop_of_fixed_transforms_is_refused():
    with pytest.raises(SonostreamError, match="loop"):
        Config(dict.fromkeys(("AToB", "BToC", "CToA"), np.eye(4).tolist()))


@given(st.floats(0, 1), st.floats(0.01, 1), st.floats(0.5, 2), st.floats(10, 85))
def test_scan_coordinates_round_trip(across, along, aspect, angle):
    region = Region((0, 0, 640, 480), Fan((300, -40), (60, 500), (-angle, angle), aspect))
    assert np.allclose(region.to_scan(*region.to_pixels(np.array(across), np.array(along))), (across, along))


@pytest.mark.parametrize("fan", [None, Fan((100, -30), (40, 170), (-30, 30))])
def test_the_grid_keeps_a_ramp_in_place(fan):
    y, x = np.mgrid[:150, :200]
    grid = ScanGrid(Region((0, 0, 200, 150), fan), (150, 200), (0.1, 0.1))
    ramp = (x * 0.5 + y).astype(np.uint8)
    back = grid.on_pixels(grid.sample(ramp))
    assert np.abs(back - ramp)[40:120, 70:130].max() < 1


def with_screen_clutter(pixels):
    screen = Image.fromarray(np.pad(pixels, 60))
    draw = ImageDraw.Draw(screen)
    draw.text((30, 15), "GENERAL HOSPITAL  12:01  MI 0.9", 255, font_size=16)
    draw.rectangle((screen.width - 30, 80, screen.width - 15, 220), 180)
    return np.asarray(screen)


@pytest.mark.parametrize("geometry", STANDARD_PROBES)
def test_the_region_is_found_among_margins_and_text(geometry):
    probe = STANDARD_PROBES[geometry]
    phantom, locator = BonePhantom(probe=probe, frames=4), Locator(Config(pixel_mm=(probe.pixel_mm,) * 2))
    for frame in phantom:
        region = locator.locate(Frame(with_screen_clutter(frame.pixels))).grid.region
    if probe.region.fan is None:
        assert region.fan is None
        assert np.allclose(region.box[:3], np.add(probe.region.box[:3], 60), atol=4)
    else:
        assert np.allclose(region.fan.apex_px, np.add(probe.region.fan.apex_px, 60), atol=10)
        assert np.allclose(region.fan.angles_deg, probe.region.fan.angles_deg, atol=1.5)


def test_frames_without_a_valid_pose_do_not_shape_the_region():
    locator, tracked = Locator(Config()), replace(plate_frame(), pixels=np.pad(plate_image(), ((0, 0), (40, 40))))
    menu = replace(tracked, pixels=np.full_like(tracked.pixels, 200), statuses={"ImageToReference": "MISSING"})
    for frame in (menu, tracked, menu, tracked):
        left, _, right, _ = locator.locate(frame).grid.region.box
    assert (left, right) == (40, 200)


def test_the_calibrations_scale_beats_the_configurations():
    probe = Probe("curvilinear", (80, 0), 30, radius_mm=20, angles_deg=(-20, 20))
    grid = Locator(Config(CALIBRATED.transforms, pixel_mm=(0.5, 0.5), probe=probe)).locate(Frame(plate_image())).grid
    assert grid.pixel_mm == (0.2, 0.2)
    assert grid.region.fan == Fan((80, -100), (100, 250), (-20, 20))
