"""Tinted and signed frames give the echoes that a grey one does."""

import numpy as np
import pytest

from sonostream.engine.picture.pixels import GreyScale

ECHOES = (np.random.default_rng(0).random((200, 240)) * np.linspace(255, 60, 200)[:, None]).astype(np.uint8)
LEVELS = np.arange(256)[:, None]
TINTS = {
    "sepia": LEVELS * [1, 0.8, 0.5],
    "amber": LEVELS * [1, 0.75, 0],
    "blue": LEVELS * [0, 0.6, 1],
    "hot": LEVELS * [2, 1.6, 2.5] - [0, 80, 380],
}


def tinted(name):
    return TINTS[name].clip(0, 255).round().astype(np.uint8)[ECHOES]


def luminance(colours):
    return colours @ [0.299, 0.587, 0.114]


@pytest.mark.parametrize("name", TINTS)
@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), ("u2", 257)])
def test_a_tinted_frame_gives_its_luminance(name, dtype, scale):
    grey = GreyScale()(tinted(name).astype(dtype) * scale)
    assert np.abs(grey - luminance(tinted(name))).max() <= 1


@pytest.mark.parametrize("colour", [(255, 0, 0), (0, 255, 0), (0, 200, 255)])
def test_a_coloured_line_on_a_tinted_frame_is_dimmed(colour):
    pixels = tinted("amber")
    pixels[100:103] = colour
    grey = GreyScale()(pixels)
    assert grey[100:103].max() <= 45
    assert np.abs(grey[:100] - luminance(pixels[:100])).max() <= 1


def test_doppler_that_outshines_the_echoes_does_not_hide_their_tint():
    pixels = tinted("sepia")
    pixels[:20] = 0
    pixels[:20, :, :2] = np.random.default_rng(1).integers(240, 256, (20, 240, 1))
    grey = GreyScale()(pixels)
    assert np.abs(grey[20:] - luminance(pixels[20:])).max() <= 1
    assert grey[:20].max() < 0.6 * luminance(pixels[:20]).max()


@pytest.mark.parametrize("rows", [20, 120, 190])
def test_doppler_of_any_extent_is_no_tint(rows):
    pixels = np.dstack([ECHOES] * 3)
    speeds = np.random.default_rng(1).integers(120, 256, (rows, 240))
    pixels[:rows] = 0
    pixels[:rows, :120, 0] = speeds[:, :120]
    pixels[:rows, 120:, 2] = speeds[:, 120:]
    grey = GreyScale()(pixels)
    assert not grey[:rows].any()
    assert np.array_equal(grey[rows:], ECHOES[rows:])


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_signed_frames_may_use_their_whole_range(bits):
    signed = (ECHOES.astype(int) - 128) << (bits - 8)
    assert np.array_equal(GreyScale()(signed.astype("i2")), ECHOES)


def test_negative_padding_and_noise_are_black():
    signed = ECHOES.astype("i2") - 20
    signed[:, :60] = -2000
    assert np.array_equal(GreyScale()(signed), signed.clip(0))
