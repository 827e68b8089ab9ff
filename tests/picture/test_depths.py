"""A change of depth or zoom at the same frame size is followed, or pauses compounding."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from feeds import (
    CALIBRATION,
    CONFIG,
    FACE_PX,
    hand_pose,
    in_fan,
    judged,
    runs,
    swept,
    tissue,
    with_fault,
    with_margins,
)

from sonostream import Config, Frame, Pipeline, Sender, SonostreamError, read_config
from sonostream.engine.config import Depth
from sonostream.engine.events import Command
from sonostream.engine.picture.description import describe_region
from sonostream.engine.picture.locator import Locator
from sonostream.simulators import screen

from scenes import SCALE, plate_frame, plate_image

PAUSED = [("live", 16), ("depth_changed", 16), ("live", 16)]
PAUSED_AFTER_A_LIFT = [("live", 16), ("no_echoes", 2), ("depth_changed", 16), ("live", 14)]


def at_scale(scale, about_px=FACE_PX):
    return lambda pixels, _=None: screen.zoomed(pixels, (scale, scale), about_px)


def calibration(scale):
    return CALIBRATION @ screen.zoom_matrix((scale, scale), FACE_PX)


def depth(scale, **marks):
    return Depth(round(45 / scale), {"ImageToProbe": calibration(scale).tolist()}, **marks)


def with_lifts(images):
    """The screen is blank while the depth is set, and the probe comes down on other tissue."""
    return swept(pixels * (n % 16 >= 2 or n < 2) for n, pixels in enumerate(images))


def pixel_sizes(frames, config):
    locator = Locator(config)
    results = [judged(locator, frame) for frame in frames]
    return [round(located.pose[0, 0], 3) if fate == "live" else fate for fate, _, located in results]


@pytest.mark.parametrize("look", [lambda pixels: pixels, with_margins, in_fan], ids=["whole", "margins", "fan"])
@pytest.mark.parametrize("scale", [0.6, 0.88, 1.12, 1.5])
def test_a_new_depth_pauses_until_the_old_one_returns(look, scale):
    assert runs(with_fault(at_scale(scale), map(look, tissue()))) == PAUSED


@pytest.mark.parametrize(
    "zoom", [at_scale(1.4, (220, 170)), lambda pixels, _: screen.zoomed(pixels, (1, 1.3), FACE_PX)]
)
def test_so_do_a_zoom_and_a_depth_that_stretches_only_the_rows(zoom):
    assert runs(with_fault(zoom)) == PAUSED


def test_the_pause_says_what_changed_and_the_frame_still_gets_its_map(model):
    pipeline = Pipeline(CONFIG, model)
    for frame in with_fault(at_scale(1.25), first=6)[:8]:
        result = pipeline.process(frame)
    assert "depth or zoom has changed. The picture is now 12" in result.message
    assert np.median(result.map.surface_px()[:, 1]) == pytest.approx(1.25 * 174, abs=8)
    assert pipeline.volume.version == 6


def test_two_steps_away_need_two_steps_back():
    scales = np.repeat([1, 1.2, 1.45, 1.2, 1], 8)
    frames = swept(at_scale(scale)(pixels) for scale, pixels in zip(scales, tissue(), strict=False))
    assert runs(frames) == [("live", 8), ("depth_changed", 24), ("live", 8)]


@pytest.mark.parametrize("look", [with_margins, in_fan])
def test_with_the_probe_lifted_the_outline_tells(look):
    images = [*map(look, tissue()[:16]), *(at_scale(0.8)(look(p)) for p in tissue(1)[:16]), *map(look, tissue()[32:])]
    assert runs(with_lifts(images)) == PAUSED_AFTER_A_LIFT


def test_with_the_probe_lifted_the_scale_bar_tells():
    images = [screen.with_scale_bar(tissue(n // 16 % 2)[n], 41.7 if 16 <= n < 32 else 33.3, 305) for n in range(48)]
    assert runs(with_lifts(images)) == PAUSED_AFTER_A_LIFT


def test_other_tissue_gain_or_contact_is_no_change_of_depth():
    images = [*tissue()[:16], *(tissue(1)[:16] // 2), *(pixels * (np.arange(320) > 90) for pixels in tissue()[32:])]
    assert {fate for fate, _ in runs(with_lifts(images))} == {"live", "no_echoes"}
    assert runs(swept(images)) == [("live", 48)]


def test_a_narrower_sector_is_no_change_of_depth():
    images = [*tissue()[:16], *map(with_margins, tissue()[16:32]), *map(with_margins, tissue(1)[:16])]
    assert runs(swept(images)) == [("live", 48)]


def test_the_calibration_of_each_depth_is_chosen_by_the_tissue_alone():
    config = Config(CONFIG.transforms, depths=(depth(0.75), depth(1.25)))
    scales = np.repeat([1, 1.25, 0.75, 1.1, 1], 8)
    frames = swept(at_scale(scale)(pixels) for scale, pixels in zip(scales, tissue(), strict=False))
    assert pixel_sizes(frames, config) == [size for size in (0.15, 0.12, 0.2, "depth_changed", 0.15) for _ in range(8)]


def test_a_zoom_is_not_taken_for_the_depth_of_the_same_pixel_size():
    config = Config(CONFIG.transforms, depths=(depth(1.4),))
    assert runs(with_fault(at_scale(1.4, (200, 170))), config) == PAUSED


def test_bone_seen_at_two_depths_lies_in_one_place(model):
    pipeline = Pipeline(Config(depths=(depth(1), depth(1.3))), model)
    heights_mm = []
    for frame in with_fault(at_scale(1.3), first=5)[:10]:
        result = pipeline.process(frame)
        heights_mm.append(np.percentile(result.map.surface_px()[:, 1], 20) * result.image_to_reference[1, 1])
    assert pipeline.compounded >= 9  # The image's centre leaps, and a leap must be confirmed.
    assert np.allclose(heights_mm, 170 * 0.15, atol=0.7)


@pytest.mark.parametrize("mark", ["face_width_px", "tick_px"])
@pytest.mark.parametrize(("scale", "expected"), [(1, 0.15), (0.75, 0.2), (1.25, 0.12), (0.88, "depth_changed")])
def test_the_marks_that_info_gives_tell_the_first_frames_depth(mark, scale, expected):
    def shown(scale, number):
        return screen.with_scale_bar(at_scale(scale)(with_margins(tissue()[number])), 40 * scale, 308)

    depths = tuple(depth(each, **{mark: describe_region([shown(each, 30)])[mark]}) for each in (1, 0.75, 1.25))
    assert pixel_sizes(swept(shown(scale, n) for n in range(3)), Config(depths=depths)) == [expected] * 3


def test_an_unknown_first_depth_is_left_once_a_known_one_is_set():
    config = Config(depths=(depth(1, face_width_px=220),))
    fates = runs(with_fault(at_scale(0.8), map(with_margins, tissue()), 0, 16), config)
    assert fates == [("depth_changed", 16), ("live", 32)]


def test_a_depth_can_be_known_by_its_frame_size():
    halved = {"ImageToProbe": (CALIBRATION @ np.diag([2, 2, 1, 1])).tolist()}
    config = Config(depths=(depth(1, image_size_px=(320, 300)), Depth(46, halved, image_size_px=(160, 150))))
    frames = with_fault(lambda pixels, _: pixels[::2, ::2], first=2, last=4)[:6]
    assert pixel_sizes(frames, config) == [0.15, 0.15, 0.3, 0.3, 0.15, 0.15]


def test_a_reset_keeps_the_depth_that_was_chosen(model):
    pipeline = Pipeline(Config(depths=(depth(1), depth(1.25))), model)
    frames = with_fault(at_scale(1.25), first=4)
    for event in (*frames[:6], Command("reset"), frames[6]):
        result = pipeline.handle(event)
    assert (result.fate, result.image_to_reference[0, 0]) == ("compounded", pytest.approx(0.12))


@pytest.mark.parametrize(("late", "lost"), [(0, 0), (2, 2), (-2, 0)])
def test_a_feed_that_sends_its_new_calibration_is_followed(late, lost):
    frames = with_fault(at_scale(1.25))
    for n, frame in enumerate(frames):
        sent = calibration(1.25 if 16 <= n - late < 32 else 1)
        frames[n] = replace(frame, transforms={"ImageToProbe": sent, "ProbeToReference": hand_pose(n)})
    fates = runs(frames, Config())
    assert sum(count for fate, count in fates if fate != "live") == lost
    assert fates[-1][0] == "live"


def test_depths_are_not_used_when_the_feed_carries_a_calibration_that_stays():
    frames = [replace(f, transforms={"ImageToProbe": CALIBRATION, **f.transforms}) for f in with_fault(at_scale(1.25))]
    assert runs(frames, Config(depths=(depth(1), depth(1.25)))) == PAUSED


def test_a_new_frame_size_is_followed_only_if_the_calibration_says_so():
    smaller = plate_image(seed=1)[::2, ::2]
    rescaled = Frame(smaller, {"ImageToReference": SCALE @ np.diag([2, 2, 1, 1])})
    frames = [plate_frame(), replace(plate_frame(), pixels=smaller), plate_frame(1, 2), rescaled]
    assert runs(frames, Config()) == [("live", 1), ("frame_size_changed", 1), ("live", 2)]


ENTRY = "[[depths]]\ndepth_mm = {}\n{}\n[depths.transforms]\n{} = {}\n"


def test_depths_are_read_from_toml_and_the_first_serves_as_the_calibration(tmp_path):
    entries = [ENTRY.format(45 / s, f"tick_px = {40 * s}", "ImageToProbe", calibration(s).tolist()) for s in (1, 1.5)]
    (tmp_path / "probe.toml").write_text("\n".join(entries))
    config = read_config(tmp_path / "probe.toml")
    assert [(each.depth_mm, each.tick_px) for each in config.depths] == [(45, 40), (30, 60)]
    assert np.array_equal(config.transforms["ImageToProbe"], CALIBRATION)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([(45, "", "ProbeToMarker", np.eye(4))], "needs its calibration"),
        ([(45, "", "ImageToProbe", SCALE), (30, "", "ImageToTransducer", SCALE)], "the same transforms"),
        ([(0.045, "", "ImageToProbe", SCALE)], "1 to 800"),
        ([(45, "tick_px = 0", "ImageToProbe", SCALE)], "1 or more"),
        ([(45, "", "ImageToProbe", np.diag([0, 0, 0, 1]))], "no pixel size"),
        ([(45, "", "ImageToProbe", SCALE), (30, "", "ImageToProbe", calibration(2).T)], "transposed"),
    ],
)
def test_bad_depths_are_refused_by_cause(tmp_path, entries, cause):
    text = "\n".join(ENTRY.format(mm, extra, name, matrix.tolist()) for mm, extra, name, matrix in entries)
    (tmp_path / "probe.toml").write_text(text)
    with pytest.raises(SonostreamError, match=cause):
        read_config(tmp_path / "probe.toml")


def with_lens(pixels):
    """Two thin echoes of the lens, over gel."""
    return np.vstack([np.uint8([10, 50, 12, 20, 130, 90, 15, 0, 0, 0])[:, None].repeat(320, axis=1), pixels[10:]])


@pytest.mark.parametrize("scale", [0.8, 1.3])
def test_with_no_outline_or_scale_bar_the_lens_tells(scale):
    stretched = (screen.zoomed(with_lens(pixels), (1, scale), FACE_PX) for pixels in tissue(1)[:16])
    images = [*map(with_lens, tissue()[:16]), *stretched, *map(with_lens, tissue()[32:])]
    assert runs(with_lifts(images)) == PAUSED_AFTER_A_LIFT


def test_a_depth_that_creeps_is_noticed_too():
    scales = np.interp(np.arange(48), [14, 26], [1, 1.3])
    frames = swept(at_scale(scale)(with_lens(pixels)) for scale, pixels in zip(scales, tissue(), strict=True))
    assert [fate for fate, _ in runs(frames)] == ["live", "depth_changed"]


def test_the_manuals_example_is_valid(tmp_path):
    page = (Path(__file__).parents[2] / "docs/picture.md").read_text(encoding="utf-8")
    (tmp_path / "probe.toml").write_text(page.split("```toml")[1].split("```")[0])
    assert [each.depth_mm for each in read_config(tmp_path / "probe.toml").depths] == [40, 60]


def test_a_server_follows_a_senders_depths(address):
    config = Config(depths=(depth(1), depth(1.1)))
    with Sender(config, address, source="replay") as sender:
        for frame in with_fault(at_scale(1.1), first=4, last=8)[:12]:
            sender.send(frame)
    assert sender.fates == {"compounded": 12}
