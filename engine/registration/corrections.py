"""Where a sweep's points would lie if its images were late, or were scaled otherwise than the calibration says."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.registration.frames import FrameSurfaces

ASSUMED_SOUND_SPEED_M_S = 1540.0
_ASSUMED_INTERVAL_S = 1 / 30


@dataclass(frozen=True)
class Correction:
    """A change to how frames are placed.

    lag_s, lag_frames: how late the images are. A late clock gives the first, and a queue of images the second.
    depth_factor: stretches each scan line from the probe's face, as a higher speed of sound does.
    depth_offset_mm: moves the whole image away from the probe, as a wrong calibration does.
    image_factor: enlarges the whole image about the middle of the probe's face, as a greater depth setting does.
    """

    lag_s: float = 0.0
    lag_frames: float = 0.0
    depth_factor: float = 1.0
    image_factor: float = 1.0
    depth_offset_mm: float = 0.0

    def whole_lag_s(self, frames: FrameSurfaces) -> float:
        """Both kinds of lag together."""
        return float(self.lag_s + self.lag_frames * frame_interval_s(frames))

    def unplaced_frames(self, frames: FrameSurfaces) -> int:
        """How many of the first images after a pause were taken before the poses began again."""
        return max(round(self.whole_lag_s(frames) / frame_interval_s(frames)), 0)

    def applied(self, frames: FrameSurfaces) -> FrameSurfaces:
        """The frames as they should have been."""
        if self == Correction():
            return frames
        return replace(
            frames,
            image_to_reference=self.poses(frames, np.arange(len(frames))),
            points_px=self.pixels(frames, frames.frame_of_point(), frames.points_px).astype(np.float32),
        )

    def poses(self, frames: FrameSurfaces, indices: Array) -> Array:
        """The true `image_to_reference` of the frames with these indices."""
        poses = frames.image_to_reference
        if not (self.lag_s or self.lag_frames):
            return np.asarray(poses[indices])
        if not frames.has_own_times():
            return np.asarray(_moves_back(frames, self.lag_s)[indices] @ poses[indices])
        times_s = rising_times_s(frames)
        places = np.interp(times_s[indices] - self.lag_s, times_s, np.arange(len(frames))) - self.lag_frames
        return _blended(poses, places)

    def pixels(self, frames: FrameSurfaces, indices: Array, points_px: Array) -> Array:
        """The true pixel positions of points, each in the frame with its index."""
        if self.depth_factor != 1:
            starts_px = line_starts_px(frames, indices, points_px)
            points_px = starts_px + self.depth_factor * (points_px - starts_px)
        if self.image_factor != 1:
            face_px = frames.face_px[indices]
            points_px = face_px + self.image_factor * (points_px - face_px)
        if self.depth_offset_mm:
            row_mm = np.linalg.norm(frames.image_to_reference[indices, :3, 1], axis=1)
            points_px = points_px + np.outer(self.depth_offset_mm / row_mm, (0, 1))
        return points_px


def _blended(poses: Array, places: Array) -> Array:
    """The poses at fractional indices. Neighbours differ by a degree or so, where blending matrices is exact enough."""
    places = np.clip(places, 0, len(poses) - 1)
    before = places.astype(int)
    after = np.minimum(before + 1, len(poses) - 1)
    return np.asarray(poses[before] + (places - before)[:, None, None] * (poses[after] - poses[before]))


def _moves_back(planes: FrameSurfaces, lag_s: float) -> Array:
    """For each plane of some 3-D scans, the move that takes the probe back to where it was a lag earlier.

    The probe is followed by the first plane of each scan. That is the same plane only in scans with the usual number.
    """
    firsts = np.append(0, np.flatnonzero(np.diff(planes.times_s)) + 1)
    counts = np.diff(firsts, append=len(planes))
    times_s = rising_times_s(planes.where(firsts))
    is_usual = counts == np.bincount(counts).argmax()
    track = plane_poses(planes.image_to_reference[firsts[is_usual]])
    then, now = (
        _blended(track, np.interp(at_s, times_s[is_usual], np.arange(len(track))))
        for at_s in (times_s - lag_s, times_s)
    )
    return np.repeat(then @ np.linalg.inv(now), counts, axis=0)


def plane_poses(image_to_reference: Array) -> Array:
    """(n, 4, 4): the rigid pose of each image's plane, without the pixel size."""
    left, _, right = np.linalg.svd(image_to_reference[:, :3, :2], full_matrices=False)
    poses = image_to_reference.copy()
    poses[:, :3, :2] = left @ right
    poses[:, :3, 2] = np.cross(poses[:, :3, 0], poses[:, :3, 1])
    return poses


def placed(poses: Array, points_px: Array) -> Array:
    """(n, 3) millimetres, for n pixel positions that each have their own `image_to_reference`."""
    return np.asarray(poses[:, :3, 0] * points_px[:, :1] + poses[:, :3, 1] * points_px[:, 1:] + poses[:, :3, 3])


def line_starts_px(frames: FrameSurfaces, indices: Array, points_px: Array) -> Array:
    """Where the scan line through each point leaves the probe."""
    face_px = frames.face_px[indices]
    apex_px = frames.apex_px[indices]
    straight_up = np.column_stack([points_px[:, 0], face_px[:, 1]])
    if np.isnan(apex_px).all():
        return straight_up
    pixel_mm = np.linalg.norm(frames.image_to_reference[indices, :3, :2], axis=1)
    face_radius_mm = np.linalg.norm((face_px - apex_px) * pixel_mm, axis=1, keepdims=True)
    radius_mm = np.linalg.norm((points_px - apex_px) * pixel_mm, axis=1, keepdims=True)
    on_arc = apex_px + (points_px - apex_px) * face_radius_mm / (radius_mm + 1e-9)
    return np.where(np.isnan(apex_px), straight_up, on_arc)


def frame_interval_s(frames: FrameSurfaces) -> float:
    """The usual time from one frame to the next."""
    intervals_s = np.diff(frames.times_s)
    intervals_s = intervals_s[intervals_s > 0]
    return float(np.median(intervals_s)) if len(intervals_s) else _ASSUMED_INTERVAL_S


def rising_times_s(frames: FrameSurfaces) -> Array:
    """The frames' times from zero, where a clock that stood still or went back is taken to have ticked as usual."""
    intervals_s = np.diff(frames.times_s)
    if not (intervals_s > 0).all():
        intervals_s = np.where(intervals_s > 0, intervals_s, frame_interval_s(frames))
    return np.concatenate([[0], np.cumsum(intervals_s)])
