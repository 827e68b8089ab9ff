"""Searches the CT for the bone that a fit leaves unexplained.

A neighbouring bone fits the CT less tightly than the scan does, or as well in many places. Bone that fits tightly in
one other pose is the CT's own, and either it or the marker has moved.
"""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.registration import limits
from sonostream.engine.registration.candidates import astray, find_layouts
from sonostream.engine.registration.corrections import Correction
from sonostream.engine.registration.evidence import lead, roughness_mm
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.layout import FEWEST_POINTS, BoneLayout
from sonostream.engine.registration.poses import mean_shift_mm
from sonostream.engine.registration.runs import FrameRuns
from sonostream.engine.registration.scan import Cloud
from sonostream.engine.registration.steps import has_break
from sonostream.engine.registration.target import Target

_LEAST_SHARE = 0.06
_STRAY_SHARE = 0.25  # Less than this, and far away, is a patch that the tracker misplaced.
_STRAY_MM = 300.0
_OFF_MM = 3.0
_FEWEST_FRAMES = 15
_FEWEST_UNDECIDED_FRAMES = 50
_POINTS = 1000


class SecondFit(NamedTuple):
    """A second pose that part of a scan has.

    apart_mm: from the first.
    is_decisive: whether that part fits there clearly better than anywhere else.
    frame: where the two parts divide in time, if they do.
    """

    apart_mm: float
    is_decisive: bool
    frame: int | None = None


def second_fit(
    target: Target, own: Cloud, left_out: Cloud, best: BoneLayout, correction: Correction
) -> SecondFit | None:
    """The second pose of a scan's last or first frames, or else of all that `best` does not explain."""
    if own.frames is not None and (found := _of_either_end(target, correction.applied(own.frames), best)):
        return found
    far = astray(own.points, best.distances_mm)
    points = np.concatenate([left_out.points, own.points[far]])
    share = len(points) / (len(own.points) + len(left_out.points))
    if share < _LEAST_SHARE or len(points) < 2 * FEWEST_POINTS:
        return None
    found = _searched(target, points, best)
    if found is None or not found.is_decisive or (found.apart_mm > _STRAY_MM and share < _STRAY_SHARE):
        return None
    return found


def _of_either_end(target: Target, frames: FrameSurfaces, best: BoneLayout) -> SecondFit | None:
    """The second pose of a run of frames off the CT, paused ones too, that lasts to the end or from the start."""
    points = frames.points_mm()
    frame = frames.frame_of_point()
    step = len(points) // 50_000 + 1
    is_off = best.on(target, points[::step]).distances_mm > _OFF_MM
    surplus = np.append(0, np.cumsum(np.bincount(frame[::step], is_off - 0.6, len(frames))))
    last_start = len(frames) - int(surplus[::-1].argmin())
    first_end = int(surplus.argmax())
    for run, parting in ((frame >= last_start, last_start), (frame < first_end, first_end)):
        shown = np.unique(frame[run])
        if len(shown) < _FEWEST_FRAMES or run.all() or not (found := _searched(target, points[run], best)):
            continue
        parting = int(frame[frame >= parting][0])
        if found.is_decisive:
            return found._replace(frame=parting)
        if len(shown) >= _FEWEST_UNDECIDED_FRAMES and has_break(frames, parting):
            runs = FrameRuns(target, frames, best)
            stretch = runs.stretch(shown)
            if stretch and (own := stretch.own_pose(anywhere=True)) and runs.is_moved_bone(shown, own):
                return SecondFit(own.apart_mm, is_decisive=False, frame=parting)
    return None


def _searched(target: Target, points: Array, first: BoneLayout) -> SecondFit | None:
    """Where these points fit the CT as tightly as the scan does in its first layout, if anywhere."""
    points = np.random.default_rng(0).permutation(points)[:_POINTS]
    best, *others = find_layouts(target, points)
    if np.median(best.distances_mm) > 1.3 * roughness_mm(first.distances_mm, least_mm=0) + 0.05:
        return None
    pose = best.poses[best.main_bone]
    apart_mm = mean_shift_mm(pose, first.poses[first.main_bone], points)
    if apart_mm < limits.HARMLESS_SHIFT_MM:  # Only paused frames had reached that bone, so it had no pose of its own.
        return None
    rival = next((one for one in others if mean_shift_mm(one.poses[one.main_bone], pose, points) > 8), None)
    return SecondFit(
        apart_mm=apart_mm,
        is_decisive=rival is None or lead(points, best.distances_mm, rival.distances_mm).exceeds(*limits.CLEAR_LEAD),
    )
