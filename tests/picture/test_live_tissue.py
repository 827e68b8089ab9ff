"""Frozen and reviewed images, menus, text and air are told from live tissue."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from feeds import CONFIG, FRAMES, SHAPE, hand_pose, in_fan, judged, runs, swept, tissue, with_fault, with_margins

from sonostream import Config, Frame, Pipeline
from sonostream.engine.config import Probe
from sonostream.engine.picture.locator import Locator
from sonostream.engine.picture.pixels import GreyScale
from sonostream.engine.picture.sameness import is_same_picture
from sonostream.simulators import screen
from sonostream.simulators.bone.phantom import BonePhantom, rigid
from sonostream.simulators.bone.probes import STANDARD_PROBES, SimulatedProbe
from sonostream.simulators.bone.scanner import Look

from scenes import plate_frame, plate_image

ALL_LIVE = [("live", FRAMES)]
LOOKS = {"whole": lambda pixels: pixels, "margins": with_margins, "fan": in_fan}


def noisy(pixels, number, levels=1):
    return screen.with_noise(pixels, levels, np.random.default_rng(number))


def counted(pixels, number):
    return screen.with_text(pixels, f"Frame {number * 71:05d}", (110, 60), 18)


def skipped(reason):
    return [("live", 16), (reason, 16), ("live", 16)]


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
@pytest.mark.parametrize("grabbed", [lambda pixels, _: pixels, noisy, counted])
def test_a_clean_sweep_is_all_live(look, grabbed):
    assert runs(swept(grabbed(look(pixels), n) for n, pixels in enumerate(tissue()))) == ALL_LIVE


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
@pytest.mark.parametrize("shown", [lambda pixels, _: pixels, noisy, lambda p, n: noisy(p, n, 3), counted])
def test_a_frozen_image_is_skipped_once_the_probe_has_moved(look, shown):
    images = [look(pixels) for pixels in tissue()]
    fates = runs(with_fault(lambda _, n: shown(images[16], n), images))
    assert fates == [("live", 20), ("frozen_image", 12), ("live", 16)]


def test_single_repeats_are_normal():
    frames = [plate_frame(z, seed) for z, seed in enumerate([0, 0, 1, 1, 2, 2, 2, 2, 3])]
    assert runs(frames, Config()) == [("live", 6), ("frozen_image", 2), ("live", 1)]


def test_a_frozen_image_is_skipped_when_the_probe_only_turns():
    centre = rigid((0, 0, 0), (24, 22.5, 0))
    turns = [centre @ rigid((0, 4 * n, 0), (0, 0, 0)) @ np.linalg.inv(centre) for n in range(6)]
    assert runs([Frame(tissue()[0], {"ProbeToReference": turn}) for turn in turns])[-1][0] == "frozen_image"


def test_an_image_that_froze_while_the_marker_was_hidden_is_not_placed():
    frames = with_fault(lambda *_: tissue()[16])
    frames[12:26] = [replace(frame, statuses={"ProbeToReference": "MISSING"}) for frame in frames[12:26]]
    assert runs(frames) == [("live", 12), ("invalid_pose", 14), ("frozen_image", 6), ("live", 16)]


def test_a_probe_held_still_is_not_a_frozen_image():
    rng = np.random.default_rng(0)
    frames = [
        Frame(noisy(tissue()[0], n, 2 + n // 10), {"ProbeToReference": rigid((0, 0, 0), rng.normal(0, 0.2, 3))})
        for n in range(FRAMES)
    ]
    assert runs(frames) == ALL_LIVE


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
@pytest.mark.parametrize("earlier", [lambda n: 31 - n, lambda n: n - 14, lambda n: 2 + n % 5, lambda n: (33 - n) // 2])
def test_cine_review_is_skipped(look, earlier):
    images = [look(pixels) for pixels in tissue()]
    fates = runs(with_fault(lambda _, n: noisy(images[earlier(n)], n), images))
    assert [fate for fate, _ in fates] == ["live", "reviewed_image", "live"]
    assert fates[1][1] >= 13


def test_review_that_follows_a_freeze_is_skipped_from_its_first_frame():
    fates = runs(with_fault(lambda _, n: tissue()[16 if n < 24 else n - 22]))
    assert fates == [("live", 20), ("frozen_image", 4), ("reviewed_image", 8), ("live", 16)]


@pytest.mark.parametrize("moved", [np.eye(4), rigid((0, 0, 0), (0, 4, 0)), rigid((10, 40, 0), (1000, 0, 0))])
def test_a_recording_may_be_played_again_in_its_place_or_moved_as_one(moved):
    again = [Frame(pixels, {"ProbeToReference": moved @ hand_pose(n)}) for n, pixels in enumerate(tissue())]
    assert runs(swept(tissue()) + again + again) == [("live", 3 * FRAMES)]


def test_a_few_pictures_may_be_played_in_a_ring_along_an_even_path():
    frames = [Frame(tissue()[3 * (n % 6)], {"ProbeToReference": rigid((0, 0, 0), (0, 0, n / 2))}) for n in range(30)]
    assert runs(frames) == [("live", 30)]


def test_single_earlier_pictures_among_live_ones_are_skipped():
    frames = with_fault(lambda pixels, n: pixels if n % 4 else tissue()[n - 14])
    assert [count for fate, count in runs(frames) if fate == "reviewed_image"] == [1] * 4


def test_the_same_picture_is_known_in_any_layout():
    frozen = tissue()[0]
    assert is_same_picture(noisy(frozen, 0), np.dstack([noisy(frozen, 1)] * 3))
    assert is_same_picture(counted(frozen, 1), counted(frozen, 2).astype(np.uint16) * 4)
    assert not is_same_picture(frozen, tissue()[1])
    assert not is_same_picture(noisy(frozen, 0, 7), noisy(frozen, 1, 7))
    assert not is_same_picture(frozen, frozen[1:])


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
@pytest.mark.parametrize(
    "menu",
    [
        {"box": (70, 60, 250, 190), "level": 90},
        {"box": (70, 60, 250, 190), "level": 0},
        {"box": (70, 60, 250, 190), "level": 240},
        {"box": (70, 60, 250, 190), "level": 200, "lettered": False},
        {"box": (70, 60, 250, 190), "level": 20, "opacity": 0.6},
        {"box": (70, 60, 250, 150), "level": 220, "opacity": 0.6, "lettered": False},
        {"box": (0, 60, 250, 130), "level": 0, "lettered": False},
        {"box": (0, 180, 320, 300), "level": 60},
        {"box": (0, 0, 320, 300), "level": 60},
    ],
    ids=str,
)
def test_a_menu_over_the_image_is_skipped(look, menu):
    images = [noisy(look(pixels), n) for n, pixels in enumerate(tissue())]
    frames = with_fault(lambda pixels, n: noisy(screen.with_menu(pixels, **menu), n), images)
    assert runs(frames) == skipped("covered_image")


@pytest.mark.parametrize("box", [(70, 60, 250, 190), (0, 0, 320, 300)])
def test_a_menu_at_the_start_does_not_shape_the_region(box):
    locator = Locator(CONFIG)
    frames = with_fault(lambda pixels, _: screen.with_menu(pixels, box), map(with_margins, tissue()), 0, 5)
    fates = [judged(locator, frame) for frame in frames[:8]]
    assert [fate for fate, _, _ in fates] == ["covered_image"] * 5 + ["live"] * 3
    assert fates[-1][2].grid.region.box == (50, 0, 270, 300)


def test_a_panel_beside_the_image_costs_no_frame():
    images = [np.pad(pixels, ((0, 0), (0, 170))) for pixels in tissue()]
    frames = with_fault(lambda pixels, _: screen.with_menu(pixels, (330, 20, 490, 280)), images, 8, 40)
    locator = Locator(CONFIG)
    assert {judged(locator, frame)[2].grid.region.box[2] for frame in frames} <= {319, 320}
    assert runs(frames) == ALL_LIVE


def test_a_menu_has_no_bone_and_the_lines_beside_it_keep_theirs(model):
    covered = screen.with_menu(tissue()[0], (170, 40, 310, 140), level=200)
    result = Pipeline(CONFIG, model).process(swept([covered])[0])
    x, y = result.map.surface_px().T
    assert result.fate == "covered_image"
    assert len(x) > 8 and x.max() < 170 and y.min() > 160


@pytest.mark.parametrize(("size_px", "ink"), [(13, 255), (18, 200), (28, 255)])
def test_a_label_over_the_image_is_erased(model, size_px, ink):
    plain = tissue()[0]
    labelled = screen.with_text(plain, "Left tibia, distal", (40, 245), size_px, ink)
    result = Pipeline(CONFIG, model).process(swept([labelled])[0])
    assert result.fate == "compounded"
    assert result.grey[240:].max() <= plain[240:].max()
    assert np.array_equal(result.grey[:235], plain[:235])
    assert labelled[240:].max() == ink


@pytest.mark.parametrize("noise", [0.3, 4, 14])
@pytest.mark.parametrize("ring_px", [7, 20])
def test_a_probe_in_air_is_skipped_at_the_start_and_later(noise, ring_px):
    def lifted(_, number):
        return screen.in_air(SHAPE, np.random.default_rng(number), ring_px, noise)

    assert runs(with_fault(lifted)) == skipped("no_echoes")
    assert runs(with_fault(lifted, first=0, last=8)) == [("no_echoes", 8), ("live", 40)]


@pytest.mark.parametrize("geometry", STANDARD_PROBES)
def test_a_tracked_probe_in_air_claims_no_bricks_and_shows_no_bone(model, phantom, geometry):
    air = BonePhantom(phantom.mesh, STANDARD_PROBES[geometry], 300, look=Look(lost_contact=1.1))
    pipeline = Pipeline(air.config, model)
    for frame in itertools.islice(air, 4):
        framed = np.pad(frame.pixels, ((40, 10), (20, 20)))
        framed = screen.with_scale_bar(screen.with_text(framed, "General Hospital", (20, 4)), 50, 668, 40)
        assert not pipeline.process(replace(frame, pixels=framed)).map.probability.any()
    assert (dict(pipeline.skipped), pipeline.volume.size_bytes) == ({"no_echoes": 4}, 0)


@pytest.mark.parametrize("noise", [0, 1, 3, 12])
def test_a_blank_screen_is_skipped(noise):
    blank = with_fault(lambda _, n: np.random.default_rng(n).rayleigh(noise, SHAPE).astype(np.uint8))
    assert runs(blank) == skipped("no_echoes")


def test_a_screen_of_nothing_but_a_label_has_no_bone(model):
    lettered = screen.with_text(np.zeros(SHAPE, np.uint8), "LEFT TIBIA 12:01", (10, 120), 14)
    assert not len(Pipeline(CONFIG, model).process(swept([lettered])[0]).map.surface_px())


@pytest.mark.parametrize("shape", [(80, 100), (240, 320)])
def test_the_phantoms_frames_are_live_however_small(phantom, shape):
    small = BonePhantom(phantom.mesh, SimulatedProbe.linear(40, 32, shape), frames=300, seed=5)
    assert runs(itertools.islice(small, 20, 70), small.config) == [("live", 50)]


def drawn_scenes():
    y, x = np.ogrid[:200, :160]
    speckle = np.random.default_rng(0).uniform(40, 100, (200, 160))

    def white(n):
        return np.random.default_rng(n).uniform(40, 100, (200, 160))

    yield "a tank's floor", lambda n: 200 * (abs(y - 30 - 3 * n + 0 * x) < 3)
    yield "a floor and its echo", lambda n: 200 * (abs(y - 24 - n + 0 * x) < 2) + 90 * (abs(y - 48 - 2 * n) < 2)
    yield "wires", lambda n: 220 * (((x + 3 * n) % 50 - 25) ** 2 + (y % 60 - 30) ** 2 < 16)
    yield "a ball", lambda n: 60 + 150 * ((x - 80) ** 2 + (y - 100) ** 2 < 50**2 - (5 * n - 47) ** 2)
    yield "a shallow plate", lambda n: plate_image(3 + n / 10, n)
    yield "a plate that slopes", lambda n: plate_image(12 + 1.3 * abs(n - 10), n)
    yield "a plate that jumps", lambda n: plate_image(12 + 7 * (n // 5), n)
    yield "one speckle for all", lambda n: np.where(y < 60 + n + 0 * x, speckle, 230 * (y < 68 + n))
    yield "a flat band and shadow", lambda n: np.where((y > 90) & (abs(x - 80) < 3 * n), 255 * (y < 100), white(n))
    yield "white noise", lambda n: np.random.default_rng(n).integers(0, 256, (200, 160))
    yield "very dark tissue", lambda n: tissue()[n] // 8


@pytest.mark.parametrize("scene", [pytest.param(scene, id=name) for name, scene in drawn_scenes()])
def test_sparse_dark_and_drawn_scenes_are_live(scene):
    assert runs(swept(scene(n).astype(np.uint8) for n in range(20))) == [("live", 20)]


@pytest.mark.parametrize("speckle", [0, 0.1, 0.3])
@pytest.mark.parametrize("shadow", [0, 30])
@pytest.mark.parametrize(("half_width_px", "bend"), [(99, 0), (45, 0), (60, 0.006)])
def test_a_drawn_bone_that_moves_is_no_menu(speckle, shadow, half_width_px, bend):
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:200, -80:80]
    on_bone = np.abs(x) < half_width_px

    def drawn(depth_px):
        past = y - depth_px - bend * x**2
        levels = np.where(on_bone & (past > 0), shadow, 70 * rng.normal(1, speckle, past.shape))
        return np.maximum(levels, 240 * on_bone * np.exp(-((past / 3.5) ** 2))).clip(0, 255).astype(np.uint8)

    assert runs(swept(map(drawn, [50, 53, 56, 59, 62, 125, 128, 59, 62, 155]))) == [("live", 10)]


def with_skin(pixels):
    """The lens's bright line, and a far field that has faded."""
    levels = pixels * np.linspace(1.3, 0.25, len(pixels))[:, None]
    levels[3:6] += 110
    return levels.clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("look", [in_fan, with_skin])
def test_an_image_that_starts_upside_down_is_refused_until_it_is_flipped(look):
    frames = with_fault(lambda pixels, _: pixels[::-1], map(look, tissue()), 0, 6)
    assert runs(frames) == [("upside_down", 6), ("live", 42)]


def test_a_given_face_settles_which_way_is_up():
    config = Config(CONFIG.transforms, probe=Probe("linear", face_px=(160, 0)))
    assert runs(swept(with_skin(pixels)[::-1] for pixels in tissue()[:3]), config) == [("live", 3)]


@pytest.mark.parametrize("look", [in_fan, with_skin])
@pytest.mark.parametrize("flip", [np.flipud, np.fliplr])
def test_a_display_that_is_flipped_in_mid_sweep_is_skipped(look, flip):
    assert runs(with_fault(lambda pixels, _: flip(pixels), map(look, tissue()))) == skipped("display_flipped")


@pytest.mark.parametrize(("bits", "hot"), [(10, 4095), (10, 1024), (10, 65535), (12, 40000), (8, 900)])
@pytest.mark.parametrize("where", [np.s_[7, 9], np.s_[7:10, 9:12], np.s_[:, 9]])
def test_hot_pixels_do_not_dim_a_16_bit_feed(bits, hot, where):
    pixels = tissue()[0].astype(np.uint16) << (bits - 8)
    pixels[where] = hot
    expected = tissue()[0].copy()
    expected[where] = 255
    assert np.array_equal(GreyScale()(pixels), expected)


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: np.dstack([pixels] * 3),
        lambda pixels: np.dstack([pixels, pixels, pixels, np.full_like(pixels, 255)]),
        lambda pixels: pixels[..., None],
        lambda pixels: pixels.astype("u2") * 257,
        lambda pixels: pixels.astype("i2") * 16,
    ],
)
def test_colour_and_16_bit_frames_give_the_same_grey(convert):
    assert np.array_equal(GreyScale()(convert(plate_image())), plate_image())


def test_doppler_colour_is_not_bone(model):
    pixels = np.dstack([np.random.default_rng(0).uniform(40, 110, (200, 160)).astype(np.uint8)] * 3)
    y, x = np.ogrid[:200, :160]
    pixels[((x - 80) / 50) ** 2 + ((y - 97) / 8) ** 2 < 1] = (255, 40, 10)
    result = Pipeline(model=model).process(replace(plate_frame(), pixels=pixels))
    assert result.fate == "compounded"
    assert len(result.map.surface_px()) <= 2
