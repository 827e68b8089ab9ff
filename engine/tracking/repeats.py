"""Notices a tracker that repeats a pose, marked valid, although its marker has moved.

An exact repeat is no fault in itself. A slow tracker repeats each pose for a few frames, a simulated probe may stand
perfectly still, and a reference may be the identity for ever. So a repeat is refused only against other evidence.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.tracking.readings import IDENTITY, FlatMatrix, PointMm, position
from sonostream.engine.tracking.thumbnails import changed_share

_REMEMBERED_RUNS = 60
_RECENT_RUNS = 6
_ENOUGH_RUNS = 3
_LONGEST_LIVELY_RUN = 6
_MOVED_SHARE = 0.1
_FLICKER = 0.33
_DOUBTFUL_IMAGES = 3
_MOST_IMAGES = 7
_IN_PLACE_MM = 2.0
_TRACK_FRAMES = 4
_EXACT_MM = 0.02  # Less than a real tracker's jitter.
_SMOOTH_SHARE = 0.1  # Of a marker's last step. Had it stuck, the image's path would have bent by the whole step.


class Run(NamedTuple):
    """The frames in a row for which one transform has had exactly one value.

    image, centre_mm: the first frame's thumbnail and place. other_images: how many since have shown another view.
    earlier: the lengths of the latest runs before this one. values: the numbers of the last few of them.
    at_rest: there is evidence that the marker really is still.
    """

    numbers: FlatMatrix
    image: bytes
    centre_mm: PointMm
    earlier: tuple[int, ...] = ()
    frames: int = 1
    other_images: int = 0
    values: tuple[FlatMatrix, ...] = ()
    at_rest: bool = False


class RepeatState(msgspec.Struct, frozen=True):
    runs: dict[str, Run] = {}
    warning: str = ""
    ever_moved: bool = False
    stuck: bool = False
    track_mm: tuple[PointMm, ...] = ()


class StuckPoseGate:
    """Refuses frames whose pose is a stale copy.

    warning: a doubt about the latest frame, which may have been let through.
    """

    def __init__(self, state: RepeatState) -> None:
        self._runs = state.runs
        self.warning = state.warning
        self._ever_moved = state.ever_moved
        self._stuck = state.stuck
        self._track_mm = state.track_mm  # The centres of the latest frames.

    def state(self) -> RepeatState:
        return RepeatState(self._runs, self.warning, self._ever_moved, self._stuck, self._track_mm)

    @property
    def all_alike(self) -> bool:
        """Whether the probe's pose has never changed, although the image has."""
        return (self._stuck or bool(self.warning)) and not self._ever_moved

    def check(self, tracked: Mapping[str, FlatMatrix], image: bytes, centre_mm: PointMm) -> None:
        """Raise UnusableFrameError if a pose is stuck.

        tracked: the chain's tracked links, the probe's own first. image: the frame's `thumbnail`.
        """
        earlier_runs = self._runs
        self._runs = {}
        self.warning = ""
        self._track_mm = (*self._track_mm[1 - _TRACK_FRAMES :], centre_mm)
        stale = ""
        for index, (name, numbers) in enumerate(tracked.items()):
            is_probe = index == 0
            run = earlier_runs.get(name)
            if run is None:
                self._runs[name] = Run(numbers, image, centre_mm)
            elif numbers != run.numbers:
                self._runs[name] = _next_run(run, numbers, image, centre_mm)
                self._ever_moved = self._ever_moved or is_probe
            elif self._extend(name, run, is_probe, image, centre_mm):
                stale = stale or name
        if stale:
            self._stuck = True
            self.warning = _message(stale)
            raise UnusableFrameError("repeated_pose", self.warning)

    def _extend(self, name: str, run: Run, is_probe: bool, image: bytes, centre_mm: PointMm) -> bool:
        """Count one more repeat, and return whether it is a stale one."""
        frames = run.frames + 1
        at_rest = run.at_rest or (frames == 2 and not is_probe and _stopped_with_the_probe(run, self._track_mm))
        stopped = not at_rest and _has_stopped(run.earlier, frames)
        other_images = run.other_images
        if (is_probe or stopped) and changed_share(image, run.image, _FLICKER) > _MOVED_SHARE:
            other_images += 1
        self._runs[name] = run._replace(frames=frames, other_images=other_images, at_rest=at_rest)

        moved_mm = math.dist(centre_mm, run.centre_mm)
        if stopped:
            return other_images > 0 or moved_mm > _IN_PLACE_MM
        if not is_probe:
            return False
        if moved_mm > _IN_PLACE_MM and not run.earlier and run.numbers == IDENTITY:
            return False  # The probe is the origin, and the object moves past it.
        if other_images >= _DOUBTFUL_IMAGES and not run.earlier:
            self.warning = _message(name)
        return other_images >= _MOST_IMAGES and frames > 2 * max(run.earlier[-_RECENT_RUNS:], default=0)


def _next_run(run: Run, numbers: FlatMatrix, image: bytes, centre_mm: PointMm) -> Run:
    """The run that begins when a transform takes another value."""
    earlier = (*run.earlier[1 - _REMEMBERED_RUNS :], run.frames)
    values = (*run.values[1 - _RECENT_RUNS :], run.numbers)
    # Only a still marker whose pose is rounded keeps coming back to the very same numbers.
    flickers = values.count(numbers) >= (2 if len(values) == _RECENT_RUNS else 1)
    return Run(numbers, image, centre_mm, earlier, values=values, at_rest=flickers)


def _stopped_with_the_probe(run: Run, track_mm: tuple[PointMm, ...]) -> bool:
    """Whether the image kept its pace through a marker's first repeat, so that what moved both markers has stopped."""
    if not run.values or len(track_mm) < _TRACK_FRAMES:
        return False
    step_mm = math.dist(position(run.numbers), position(run.values[-1]))
    bends_mm = (
        math.dist(after, [2 * end - start for start, end in zip(before, middle, strict=True)])
        for before, middle, after in zip(track_mm, track_mm[1:], track_mm[2:], strict=False)
    )
    return max(bends_mm) < min(_SMOOTH_SHARE * step_mm, _EXACT_MM)


def _has_stopped(earlier: tuple[int, ...], frames: int) -> bool:
    """Whether a transform that changed every few frames, as a real tracker's does, has ceased to."""
    if len(earlier) < _ENOUGH_RUNS or max(earlier[-_RECENT_RUNS:]) > _LONGEST_LIVELY_RUN:
        return False
    longest_usual = max(length for length in earlier if length <= _LONGEST_LIVELY_RUN)
    return frames > 2 * longest_usual


def _message(name: str) -> str:
    return f"The tracker repeats one pose for {name} while the image changes. Is it stuck, or the marker hidden?"
