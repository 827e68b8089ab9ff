"""Simulated sweeps whose tissue changes slowly from frame to frame, as real tissue does."""

import itertools
from functools import cache

import numpy as np
from scipy import ndimage

from sonostream import Config, Frame
from sonostream.engine.config import Fan
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.geometry.region import Region
from sonostream.engine.picture.locator import Locator

SHAPE = (300, 320)
PIXEL_MM = 0.15
FACE_PX = (159.5, 0.0)
FRAMES = 48
CALIBRATION = np.diag([PIXEL_MM, PIXEL_MM, 1.0, 1.0])
CONFIG = Config({"ImageToProbe": CALIBRATION.tolist()})
FAN = Region((0, 0, SHAPE[1], SHAPE[0]), Fan((159.5, -60), (75, 330), (-27, 27)))


@cache
def tissue(seed=0):
    """(FRAMES, rows, columns): speckle and patches that fade with depth, over an arc of bone and its shadow."""
    rng = np.random.default_rng(seed)

    def field(sigmas, zoom):
        coarse = rng.standard_normal((FRAMES, SHAPE[0] // zoom, SHAPE[1] // zoom), np.float32)
        smooth = ndimage.gaussian_filter(coarse, sigmas, truncate=2).repeat(zoom, axis=1).repeat(zoom, axis=2)
        return smooth / smooth.std()

    y, x = np.ogrid[: SHAPE[0], : SHAPE[1]]
    past = y - 170 - (x - 150) ** 2 / 250
    on_bone = np.clip((70 - abs(x - 150)) / 12, 0, 1)
    shadow = 1 - 0.92 * on_bone * np.clip(past / 8, 0, 1)
    level = (95 - 0.16 * y) * (1 + 0.2 * field((0.6, 0.8, 1.6), 1) + 0.25 * field((4, 2, 3.5), 2)) * shadow
    return np.clip(level + 150 * on_bone * np.exp(-((past / 4) ** 2)), 2, 255).astype(np.uint8)


def in_fan(pixels):
    y, x = np.ogrid[: SHAPE[0], : SHAPE[1]]
    return pixels * FAN.contains(x, y)


def with_margins(pixels):
    return pixels * (abs(np.arange(SHAPE[1]) - FACE_PX[0]) < 110)


def hand_pose(number):
    """`probe_to_reference` for a hand that advances about 0.4 mm a frame."""
    pose = np.eye(4)
    pose[:3, 3] = np.random.default_rng(number).normal((0, 0, 0.4 * number), 0.05)
    return pose


def swept(images, start=0):
    return [Frame(pixels, {"ProbeToReference": hand_pose(n)}, n / 30) for n, pixels in enumerate(images, start)]


def judged(locator, frame):
    """The frame's fate as far as the picture decides it, its message, and the located frame if there is one."""
    located = None
    try:
        located = locator.locate(frame)
        if isinstance(located.pose, UnusableFrameError):
            raise located.pose
        locator.check(located)
    except UnusableFrameError as problem:
        return problem.reason, str(problem), located
    return "live", "", located


def runs(frames, config=CONFIG):
    """The frames' fates, as (fate, how many in a row)."""
    locator = Locator(config)
    fates = [judged(locator, frame)[0] for frame in frames]
    return [(fate, len(list(group))) for fate, group in itertools.groupby(fates)]


def with_fault(fault, images=None, first=16, last=32):
    """A sweep whose frames in this range are replaced by `fault(pixels, number)`."""
    images = tissue() if images is None else images
    return swept(fault(pixels, n) if first <= n < last else pixels for n, pixels in enumerate(images))
