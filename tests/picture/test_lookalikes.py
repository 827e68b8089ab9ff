"""Live pictures that only resemble a fault are used, and faults are still known through a codec or a change of gain."""

import io

import numpy as np
import pytest
from feeds import CALIBRATION, CONFIG, FRAMES, SHAPE, hand_pose, runs, swept, tissue, with_fault
from PIL import Image

from sonostream import Frame, Pipeline
from sonostream.engine.picture.locator import Locator
from sonostream.simulators import screen
from sonostream.simulators.bone.phantom import rigid

Y, X = np.mgrid[: SHAPE[0], : SHAPE[1]]
TURNED_ROUND = rigid((0, 180, 0), (CALIBRATION[0, 0] * (SHAPE[1] - 1), 0, 0))
FROZEN = [("live", 20), ("frozen_image", 12), ("live", 16)]


def as_grey(levels):
    return np.clip(np.round(levels), 0, 255).astype(np.uint8)


def noise(number, deviation):
    return np.random.default_rng(number).normal(0, deviation, SHAPE)


def through_jpeg(levels, quality):
    file = io.BytesIO()
    Image.fromarray(as_grey(levels)).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file))


def line(row, slope):
    return 220 * np.exp(-(((Y - row - (X - 160) * slope) / 3) ** 2))


@pytest.mark.parametrize("hidden", [0, 3])
def test_a_probe_that_is_turned_round_shows_a_mirrored_picture(hidden):
    out = swept(tissue()[:24])
    out += [Frame(tissue()[n], {}) for n in range(24, 24 + hidden)]
    back = [Frame(tissue()[n][:, ::-1], {"ProbeToReference": hand_pose(n) @ TURNED_ROUND}) for n in range(26, 2, -1)]
    assert runs(out + back)[-1][0] == "live"
    assert "display_flipped" not in dict(runs(out + back))


def test_turning_the_probe_round_does_not_mend_a_flipped_display():
    frames = with_fault(lambda pixels, _: pixels[:, ::-1])[:20]
    frames += [Frame(tissue()[n], {"ProbeToReference": hand_pose(n) @ TURNED_ROUND}) for n in range(19, 0, -1)]
    assert runs(frames) == [("live", 16), ("display_flipped", 23)]


@pytest.mark.parametrize("slope", [0.1, 0.3, 0.8])
@pytest.mark.parametrize(("level", "deviation"), [(15, 5), (50, 15), (40, 0)])
def test_a_slope_that_changes_sign_is_no_flip(slope, level, deviation):
    images = [as_grey(level + line(150, slope if n < 8 else -slope) + noise(n, deviation)) for n in range(16)]
    assert runs(swept(images)) == [("live", 16)]


DRAWINGS = {
    "a line on black": lambda _: 230 * (abs(Y - 120) < 2),
    "an arc on black": lambda _: 240 * (abs(np.hypot(X - 160, Y - 200) - 70) < 2.5) * (Y < 185),
    "a soft slope on grey": lambda _: 40 + line(150, 0.5),
    "a plate in faint noise": lambda n: np.where(Y < 120, 70 + noise(n, 2), 8 + 220 * (Y < 124)),
    "a plate in more noise": lambda n: np.where(Y < 120, 70 + noise(n, 3), 8 + 220 * (Y < 124)),
    "a plate that rises and levels off": lambda n: 230 * (abs(Y - 120 + 3 * min(n, 14)) < 2),
    "a slope that hops in faint noise": lambda n: 50 + line(60 + 70 * (n % 3), 0.4) + noise(n, 4),
    "a slope that hops in more noise": lambda n: 50 + line(60 + 90 * (n % 2), 0.7) + noise(n, 6),
}


@pytest.mark.parametrize("drawing", DRAWINGS.values(), ids=DRAWINGS)
def test_a_drawing_without_speckle_is_neither_frozen_nor_reviewed(drawing):
    assert runs(swept(as_grey(drawing(n)) for n in range(30))) == [("live", 30)]


def test_one_drawn_plate_at_many_poses_gives_a_volume(model):
    pipeline = Pipeline(CONFIG, model)
    for frame in swept(as_grey(DRAWINGS["a plate in faint noise"](n)) for n in range(12)):
        pipeline.process(frame)
    assert pipeline.compounded == 12
    assert pipeline.volume.size_bytes > 0


def test_a_freeze_is_known_in_a_water_bath():
    images = [pixels * (abs(Y - 100 - X // 8) < 12) for pixels in tissue()]
    assert runs(with_fault(lambda *_: images[16], images)) == FROZEN


@pytest.mark.parametrize(
    "shown",
    [
        pytest.param(lambda pixels, n: through_jpeg(pixels + noise(n, 3), 60), id="noise and JPEG"),
        pytest.param(lambda pixels, n: through_jpeg(pixels, 50 + 20 * (n % 3)), id="a varying quality"),
        pytest.param(lambda pixels, n: as_grey(pixels * (1 + 0.04 * (n - 16))), id="more gain"),
        pytest.param(lambda pixels, n: as_grey(pixels * (1 - 0.03 * (n - 16))), id="less gain"),
        pytest.param(lambda pixels, n: as_grey(pixels * (1 + (n - 16) * Y / 6000)), id="more gain at depth"),
        pytest.param(lambda pixels, n: as_grey(255 * (pixels / 255) ** (1 - 0.02 * (n - 16))), id="another grey map"),
    ],
)
def test_a_frozen_image_is_known_through_a_codec_or_a_change_of_gain(shown):
    assert runs(with_fault(lambda _, n: shown(tissue()[16], n))) == FROZEN


def test_live_tissue_stays_live_through_a_codec_and_a_change_of_gain():
    images = [through_jpeg(pixels * (0.8 + n / 80) + noise(n, 3), 50) for n, pixels in enumerate(tissue())]
    assert runs(swept(images)) == [("live", FRAMES)]


@pytest.mark.parametrize("earlier", [lambda n: 2 + n % 8, lambda n: 31 - n])
def test_cine_review_is_known_through_a_codec(earlier):
    fates = runs(with_fault(lambda _, n: through_jpeg(tissue()[earlier(n)], 60)))
    assert dict(fates)["reviewed_image"] >= 13
    assert fates[-1] == ("live", 16)


def test_a_slow_probes_frames_are_all_known_in_a_review():
    slow = [as_grey((1 - share) * tissue()[n] + share * tissue()[n + 1]) for n in range(12) for share in (0, 0.3)]
    assert runs(swept(slow + slow[5:17:2])) == [("live", 24), ("reviewed_image", 6)]


def test_layers_that_are_thinner_and_far_to_one_side_are_no_change_of_depth():
    def slid(pixels, _):
        return np.roll(screen.zoomed(pixels, (1, 0.88), (0, 0)), 100, axis=1)

    assert runs(with_fault(slid, last=FRAMES)) == [("live", FRAMES)]


def test_a_scans_slices_are_searched_for_air_but_not_for_menus():
    locator = Locator(CONFIG)
    flat_patch = screen.with_menu(tissue()[1], (70, 60, 250, 190), level=200, lettered=False)
    air = screen.in_air(SHAPE, np.random.default_rng(0))
    problems = [locator.locate_plane(plane).problem for plane in swept([tissue()[0], flat_patch, air])]
    assert problems[:2] == [None, None]
    assert problems[2].reason == "no_echoes"
