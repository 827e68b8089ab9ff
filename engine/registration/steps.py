"""Finds where a sweep's pose takes a step that its images do not, as when the reference marker is knocked."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.registration.corrections import frame_interval_s, placed, plane_poses, rising_times_s
from sonostream.engine.registration.frames import FrameSurfaces

_LEAST_STEP_MM = 2.5
_LEAST_TIMES_USUAL = 5.0
_LONGEST_GAP_S = 0.5
_SAME_IMAGE_MM = 1.0
_STILL_IMAGE_MM = 0.5  # Across a pause, in which the probe may have been put back on a like spot.
_FEWEST_POINTS = 4
_BREAK_MARGIN = 12


class PoseStep(NamedTuple):
    """A sudden move of the pose.

    frame: the first after it. undoing: takes later points back to where they would have been.
    """

    frame: int
    size_mm: float
    undoing: Matrix


class Break(NamedTuple):
    """A moment at which a scan was interrupted: by a pause, by lifting the probe, or by a leap of the pose.

    frame: the first with bone after it.
    is_blind: whether the track is broken too, so that a bump of any size could hide there.
    """

    frame: int
    is_blind: bool


def find_steps(frames: FrameSurfaces) -> list[PoseStep]:
    """The steps, from the largest. A step is a move that the speeds before and after it do not account for."""
    if len(frames) < 8 or not len(frames.points_px) or not frames.has_own_times():
        return []
    intervals_s = np.diff(rising_times_s(frames))
    moves, surprises, stands_out = _motion(frames)
    steps = []
    for before in np.flatnonzero(stands_out & (intervals_s < _LONGEST_GAP_S)).tolist():
        if _shows_the_same(frames, before, _SAME_IMAGE_MM):
            undoing = _undoing(frames, before, usual_move=moves[before] - surprises[before])
            steps.append(PoseStep(before + 1, float(np.linalg.norm(surprises[before])), undoing))
    return sorted(steps, key=lambda step: -step.size_mm)


def has_break(frames: FrameSurfaces, first: int) -> bool:
    """Whether the track has a gap or a step between this frame and the last bone before it.

    Without one, the probe has merely moved on, and whatever it shows next is not the same bone after a bump.
    """
    earlier = np.flatnonzero(frames.counts[:first] >= _FEWEST_POINTS)
    start = max(int(earlier[-1]) - _BREAK_MARGIN if len(earlier) else 0, 0)
    around = frames.where(slice(start, first + _BREAK_MARGIN))
    if len(around) < 8 or not len(around.points_px) or not around.has_own_times():
        return True
    return bool(np.abs(np.diff(around.times_s)).max() >= _shortest_pause_s(frames) or _motion(around)[2].any())


def find_breaks(frames: FrameSurfaces) -> list[Break]:
    """Where the scan was interrupted, in order. Only those that some bone follows count."""
    if len(frames) < 8 or not len(frames.points_px):
        return []
    is_blind = _is_pause(frames)
    if frames.has_own_times():
        is_blind |= _motion(frames)[2]
    showing = np.flatnonzero(frames.counts >= _FEWEST_POINTS)
    blind_so_far = np.append(0, np.cumsum(is_blind))[showing]
    follows_blind = np.diff(blind_so_far) > 0
    follows_lift = np.diff(frames.times_s[showing]) >= _shortest_pause_s(frames)
    follows_command = np.diff(frames.paused[showing])
    return [
        Break(int(showing[before + 1]), is_blind=bool(follows_blind[before]))
        for before in np.flatnonzero(follows_blind | follows_lift | follows_command)
    ]


def after_last_pause(frames: FrameSurfaces) -> int:
    """The index of the frame that follows the last gap in time, or 0 if there is none."""
    return int(np.flatnonzero(_is_pause(frames)).max(initial=-1)) + 1


def step_in_pause(frames: FrameSurfaces, first: int) -> PoseStep | None:
    """The step of the pose before this frame, if the image shows that the probe stayed where it was on the bone."""
    if not _shows_the_same(frames, first - 1, _STILL_IMAGE_MM):
        return None
    around = frames.where(slice(max(first - 4, 0), first + 4))
    before = min(first, 4) - 1
    moves = np.diff(_track(around), axis=0)
    usual_move = np.median(moves, axis=0)
    size_mm = float(np.linalg.norm(moves[before] - usual_move))
    if size_mm < _LEAST_STEP_MM:
        return None
    return PoseStep(first, size_mm, _undoing(around, before, usual_move))


def _is_pause(frames: FrameSurfaces) -> Array:
    """Whether a gap in time follows each frame but the last."""
    return np.asarray(np.abs(np.diff(frames.times_s)) >= _shortest_pause_s(frames))


def _shortest_pause_s(frames: FrameSurfaces) -> float:
    return max(_LONGEST_GAP_S, 5 * frame_interval_s(frames))


def _track(frames: FrameSurfaces) -> Array:
    """(frames, 3): the path of the spot of the image at which bone usually lies."""
    middle_px = np.median(frames.points_px[-5000:], axis=0)
    return placed(frames.image_to_reference, np.tile(middle_px, (len(frames), 1)))


def _undoing(frames: FrameSurfaces, before: int, usual_move: Array) -> Matrix:
    """The move that puts the next frame where it would have been, had the probe gone on as usual from this one."""
    earlier, later = plane_poses(frames.image_to_reference[before : before + 2])
    undoing = earlier @ np.linalg.inv(later)
    undoing[:3, 3] += usual_move
    return undoing


def _motion(frames: FrameSurfaces) -> tuple[Array, Array, Array]:
    """From each frame to the next: the image's move, the part that the usual speed leaves, and whether it is a step."""
    intervals_s = np.diff(rising_times_s(frames))
    moves = np.diff(_track(frames), axis=0)
    usual_velocities = ndimage.median_filter(moves / intervals_s[:, None], size=(5, 1), mode="mirror")
    usual_moves = ndimage.median_filter(moves, size=(5, 1), mode="mirror")
    surprises = moves - usual_velocities * intervals_s[:, None]
    # Time stamps may jitter while the frames themselves come evenly, so a step must stand out by either count.
    sizes_mm = np.minimum(np.linalg.norm(surprises, axis=1), np.linalg.norm(moves - usual_moves, axis=1))
    usual_mm = ndimage.median_filter(sizes_mm, size=21, mode="mirror")
    return moves, surprises, (sizes_mm > _LEAST_STEP_MM) & (sizes_mm > _LEAST_TIMES_USUAL * usual_mm)


def _shows_the_same(frames: FrameSurfaces, index: int, within_mm: float) -> bool:
    """Whether a frame and the next show bone at the same place in the image."""
    one, other = frames.where(slice(index, index + 2))
    if min(len(one.points_px), len(other.points_px)) < _FEWEST_POINTS:
        return False
    pixel_mm = np.linalg.norm(one.image_to_reference[:3, :2], axis=0)
    apart_mm = np.linalg.norm((one.points_px[:, None] - other.points_px) * pixel_mm, axis=2)
    return bool(max(np.median(apart_mm.min(axis=0)), np.median(apart_mm.min(axis=1))) < within_mm)
