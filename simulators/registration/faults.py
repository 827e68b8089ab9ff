"""The faults that make a registration wrong while it still looks right, put into a sweep's points."""

import numpy as np
from msgspec.structs import replace

from sonostream.engine.registration.corrections import ASSUMED_SOUND_SPEED_M_S, Correction
from sonostream.engine.registration.frames import FrameSurfaces


def late_images(frames: FrameSurfaces, lag_frames: int) -> FrameSurfaces:
    """Each image comes with the pose and the time of a later frame, or of an earlier one if the lag is negative."""
    images = np.arange(max(-lag_frames, 0), len(frames) - max(lag_frames, 0))
    return replace(
        frames.where(images),
        image_to_reference=frames.image_to_reference[images + lag_frames],
        times_s=frames.times_s[images + lag_frames],
    )


def wrong_depth(frames: FrameSurfaces, true_scale: float) -> FrameSurfaces:
    """The scanner's depth is this many times the calibration's, so everything is drawn that much smaller."""
    return Correction(image_factor=1 / true_scale).applied(frames)


def wrong_pixel_size(frames: FrameSurfaces, true_scale: float) -> FrameSurfaces:
    """The pixels are this many times larger than the calibration says. The first pixel stays in place."""
    return replace(frames, image_to_reference=frames.image_to_reference / [true_scale, true_scale, 1, 1])


def wrong_sound_speed(frames: FrameSurfaces, true_m_s: float) -> FrameSurfaces:
    """Sound travels at this speed, and not at the one that the scanner assumes."""
    return Correction(depth_factor=ASSUMED_SOUND_SPEED_M_S / true_m_s).applied(frames)
