"""The imaged region is found among margins, panels and text, and with dark or cut-off sides."""

import csv
import zlib

import numpy as np
import pytest
from feeds import SHAPE, tissue
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from sonostream import Config, Frame
from sonostream.engine.config import Fan
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.geometry.region import Region
from sonostream.engine.picture.description import describe_region
from sonostream.engine.picture.locator import Locator
from sonostream.simulators import screen

from scenes import plate_image

Y, X = np.ogrid[: SHAPE[0], : SHAPE[1]]


def drawn(outline_px, shape):
    mask = Image.new("1", shape[::-1])
    ImageDraw.Draw(mask).polygon([tuple(point) for point in outline_px], 1)
    return np.array(mask)


def overlap(found, truth):
    return np.sum(found & truth) / np.sum(found | truth)


def box_of(pixels):
    region = describe_region([pixels])
    assert region["geometry"] == "linear"
    corners = np.array(region["outline_px"]) + 0.5
    return [*corners.min(axis=0), *corners.max(axis=0)]


@pytest.mark.parametrize("dark", ["neither", "left", "right", "both"])
@pytest.mark.parametrize(("near", "half_angle_deg", "side_px"), [(70, 28, 0), (90, 35, 25), (40, 50, 0)])
def test_a_fan_is_found_with_dark_and_cut_off_sides(dark, near, half_angle_deg, side_px):
    apex_y = 10 - near * np.cos(np.radians(half_angle_deg))
    fan = Fan((160, apex_y), (near, 285 - apex_y), (-half_angle_deg, half_angle_deg))
    truth = Region((side_px, 0, SHAPE[1] - side_px, SHAPE[0]), fan)
    across, along = truth.to_scan(X, Y)
    ragged = 0.22 + 0.05 * np.sin(25 * along)
    lost = {"neither": False, "left": across < ragged, "right": across > 1 - ragged}
    lost["both"] = lost["left"] | lost["right"]
    pixels = tissue()[0] * (truth.contains(X, Y) & ~(lost[dark] & (along > 0.06)))
    region = describe_region([screen.with_text(pixels, "Liver", (4, 4), 12)])
    assert region["geometry"] == "curvilinear"
    assert overlap(drawn(region["outline_px"], SHAPE), truth.contains(X, Y)) > (0.95 if dark == "neither" else 0.85)


def test_a_fan_from_one_point_is_phased():
    truth = Region((0, 0, SHAPE[1], SHAPE[0]), Fan((160, 10), (0, 230), (-40, 40))).contains(X, Y)
    region = describe_region([tissue()[0] * truth])
    assert region["geometry"] == "phased"
    assert overlap(drawn(region["outline_px"], SHAPE), truth) > 0.95


@pytest.mark.parametrize("sag_px", [-40, 25])
def test_curved_skin_under_a_linear_probe_is_no_fan(sag_px):
    skin = 45 + sag_px * (1 - ((X - 160) / 160) ** 2)
    assert box_of(tissue()[0] * (skin < Y)) == [0, 0, 320, 300]


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(
    ("part", "level"),
    [(np.s_[:, :], 255), (np.s_[:, :], 30), (np.s_[:50], 60), (np.s_[:, 380:], 110), (np.s_[350:], 200)],
)
def test_panels_that_touch_the_image_are_left_out(part, level, noise):
    pixels = np.zeros((400, 460), np.uint8)
    pixels[part] = level
    pixels = screen.with_text(pixels, "General Hospital 12:01", (70, 15), ink=0 if level > 150 else 255)
    pixels[50:350, 60:380] = tissue()[0]
    *sides, bottom = box_of(screen.with_noise(pixels, noise, np.random.default_rng(0)))
    assert sides == pytest.approx([60, 50, 380], abs=3)
    assert bottom == pytest.approx(350, abs=3) or pixels[360:, 60:380].max() == 0  # Black may be shadow.


def test_echoes_above_fluid_stay_in_the_region():
    pixels = np.pad(tissue()[0] * ((Y < 14) | (Y > 120)), 40)
    assert box_of(pixels) == pytest.approx([40, 40, 360, 340], abs=2)


def test_the_shadow_under_a_drawn_plate_stays_in_the_region():
    pixels = np.where(Y < 140, tissue()[0], 240 * (Y < 150)).astype(np.uint8)
    assert box_of(pixels) == [0, 0, 320, 300]


@pytest.mark.parametrize("depth_mm", [5, 12, 30])
def test_a_faint_shadow_under_a_flat_echo_stays_in_the_region(depth_mm):
    assert box_of(plate_image(depth_mm)) == [0, 0, 160, 200]


@pytest.mark.parser
@settings(max_examples=min(2 * settings.default.max_examples, 5000))
@given(st.integers(16, 200), st.integers(16, 200), st.integers(0, 2**32 - 1))
def test_any_drawing_is_located_or_refused_by_name(rows, columns, seed):
    rng = np.random.default_rng(seed)
    locator = Locator(Config(pixel_mm=(0.3, 0.3 * rng.choice([1, 0.5, 2]))))
    for _ in range(3):
        image = Image.new("L", (columns, rows), int(rng.choice([0, 0, 40, 255])))
        for _ in range(rng.integers(0, 4)):
            points = rng.uniform(-0.2, 1.2, (rng.integers(3, 6), 2)) * image.size
            ImageDraw.Draw(image).polygon(points.ravel().tolist(), int(rng.integers(0, 256)))
        pixels = (np.array(image) * rng.uniform(rng.choice([0.4, 1]), 1, (rows, columns))).astype(np.uint8)
        try:
            grid = locator.locate(Frame(pixels)).grid
        except UnusableFrameError as problem:
            assert problem.reason in ("upside_down", "implausible_scale")  # A drawing can be a few pixels wide.
        else:
            assert np.isfinite(grid.sample(pixels)).all()
            assert len(grid.outline_px) >= 4


def test_real_fans_are_found(data):
    """On the half of the pictures that the finder was not tuned on."""
    folder = data / "soft-tissue/liver"
    names = [row["file"] for row in csv.DictReader((folder / "table.csv").read_text().splitlines())]
    overlaps = []
    for name in (name for name in names if zlib.crc32(name.encode()) % 2):
        region = describe_region([np.array(Image.open(folder / name))])
        labelled = np.array(Image.open(folder / name.replace(".jpg", "_labels.png"))) > 0
        is_fan = region["geometry"] != "linear"
        overlaps.append(is_fan * overlap(drawn(region["outline_px"], labelled.shape), labelled))
    assert np.mean(np.array(overlaps) >= 0.85) >= 0.9


@pytest.mark.parametrize(
    "pattern", ["soft-tissue/nerve/*.jpg", "soft-tissue/muscle/*.jpg", "bone-unlabelled/*-*/*.png"]
)
def test_real_linear_pictures_are_live_and_no_fans(data, pattern):
    for path in sorted(data.glob(pattern))[::3]:
        located = Locator(Config(pixel_mm=(0.1, 0.1))).locate(Frame(np.array(Image.open(path))))
        assert (located.grid.region.fan, located.problem) == (None, None), path.name
