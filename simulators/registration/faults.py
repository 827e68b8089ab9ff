"""The faults that make a registration wrong while it still looks right, put into a sweep's points."""

import numpy as np
from msgspec.structs import replace
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.registration.corrections import ASSUMED_SOUND_SPEED_M_S, Correction, plane_poses
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.poses import moves_about

_PAUSE_S = 5.0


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


def wrong_calibration(frames: FrameSurfaces, shift_mm: Array) -> FrameSurfaces:
    """The calibration shifts every image by so much across, down and out of its plane."""
    poses = frames.image_to_reference.copy()
    poses[:, :3, 3] += plane_poses(poses)[:, :3, :3] @ shift_mm
    return replace(frames, image_to_reference=poses)


def with_pause(frames: FrameSurfaces, first: int) -> FrameSurfaces:
    """The same frames, with five seconds before this one."""
    return replace(frames, times_s=frames.times_s + _PAUSE_S * (np.arange(len(frames)) >= first))


def after_pause(earlier: FrameSurfaces, later: FrameSurfaces) -> FrameSurfaces:
    """Two sweeps as one, with five seconds between them."""
    times_s = later.times_s - later.times_s[0] + earlier.times_s[-1] + _PAUSE_S
    return FrameSurfaces.joined([earlier, replace(later, times_s=times_s)])


def slipping(frames: FrameSurfaces, first: int, count: int, move: Matrix) -> FrameSurfaces:
    """The reference marker makes a move gradually, over so many frames from this one on."""
    pivot = frames.image_to_reference[first, :3, 3]
    done = np.clip((np.arange(len(frames)) - first) / count, 0, 1)[:, None]
    turn_deg = Rotation.from_matrix(move[:3, :3]).as_rotvec(degrees=True)
    shift_mm = move[:3, :3] @ pivot + move[:3, 3] - pivot
    moves = moves_about(pivot, done * turn_deg, done * shift_mm)
    return replace(frames, image_to_reference=moves @ frames.image_to_reference)


def lifted(frames: FrameSurfaces, first: int, count: int) -> FrameSurfaces:
    """So many frames from this one on show no bone, as when the probe is off the skin."""
    shows = np.ones(len(frames), bool)
    shows[first : first + count] = False
    return replace(frames, counts=frames.counts * shows, points_px=frames.where(shows).points_px)
