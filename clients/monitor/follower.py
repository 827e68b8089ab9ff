"""Everything that the monitor remembers of one probe in one case. A new case or probe gets a new follower."""

import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonostream.clients.monitor.mirror import SurfaceMirror
from sonostream.clients.monitor.sections import Section
from sonostream.clients.monitor.slices import fetch_slices
from sonostream.clients.monitor.state import STALE_S, MonitorState, Rates, registrations_for
from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Channel
from sonostream.stream.connection import NoServerError
from sonostream.stream.control import Control
from sonostream.stream.protocol import Status
from sonostream.stream.results import Update
from sonostream.stream.status import Counts

REFRESH_S = 0.25
_SLICE_INTERVAL_S = 0.45
_CUE_INTERVAL_S = 0.06
HISTORY_S = 60
_TRAIL_POINTS = 600
_FRAMES_PER_TRAIL_POINT = 3


@dataclass
class ViewChoices:
    """What the user wants to see. The window sets these, and the feed's thread reads them.

    probe: by default a live one, or else whichever sent a frame last.
    cue: show this cue's own map instead of the bone map.
    cursor_mm: where to slice. By default, at the bone under the probe.
    slice_channel: None while the slices show the CT.
    """

    probe: str | None = None
    cue: str | None = None
    cursor_mm: Array | None = None
    slice_channel: Channel | None = "intensity"


class _Slicing(NamedTuple):
    """The slices last fetched, and what they were fetched for."""

    pictures: tuple[Section, ...]
    cursor_mm: Array
    chosen_cursor_mm: Array | None
    channel: Channel | None
    version: tuple[str, int]
    fetched_at: float


class ProbeFollower:
    """Keeps up with one probe's frames, volume, slices and rates.

    update: the frame to show.
    """

    def __init__(self, control: Control, case_id: str, probe: str, choices: ViewChoices) -> None:
        self.probe = probe
        self.update: Update | None = None
        self._control = control
        self._case_id = case_id
        self._choices = choices
        self._mirror = SurfaceMirror()
        self._rates = _RateHistory()
        self._trail: deque[Array] = deque(maxlen=_TRAIL_POINTS)
        self._slicing: _Slicing | None = None
        self._typical_pose: Matrix | None = None
        self._place_mm: Array | None = None  # The bone last seen or, before there is any, the middle of the frame.
        self._counts: Counts | None = None
        self._skip_reason = ""
        self._cues: tuple[str, ...] = ()
        self._requested_cue: str | None = None
        self._requested_at = 0.0
        self._new_frame_at = time.monotonic()

    def refresh(self, status: Status, jumped: bool = False) -> MonitorState:
        """Fetch what has changed on the server, and return the state to show.

        jumped: the frames since the last call were not given to `take`, as after a seek.
        """
        counts = status.probes[self.probe]
        details = status.details[self.probe]
        if self._mirror.pull(self._control, self.probe, *registrations_for(status, self.probe)) or jumped:
            self._recall_sweep()
        if jumped:
            self.update = None
        if not counts.received:
            self.update = None
        elif self._must_request_frame(details.idle_s):
            self._request_frame()
        if counts.compounded:
            self._refresh_slices()
        else:
            self._slicing = None
        self._note_skipping(counts)
        self._rates.add(counts, details.latency_ms)

        picture_age_s = time.monotonic() - self._new_frame_at
        return MonitorState(
            status=status,
            case_id=status.case.id,
            probe=self.probe,
            update=self.update,
            cues=self._cues,
            skip_reason=self._skip_reason,
            unmapped=details.idle_s <= STALE_S and picture_age_s > STALE_S + details.idle_s,
            scenery=self._mirror.scenery,
            typical_pose=self._typical_pose,
            trail_mm=np.reshape(self._trail, (-1, 3)),
            cursor_mm=self._slicing.cursor_mm if self._slicing else None,
            slices=self._slicing.pictures if self._slicing else (),
            bones=self._mirror.bones,
            history=tuple(self._rates.seconds),
        )

    def take(self, update: Update) -> None:
        """Take in a frame that the server has published."""
        placed = update.fate == "compounded"
        if placed and update.image_to_reference is not None and update.seq % _FRAMES_PER_TRAIL_POINT == 0:
            face_px = update.outline_px[: len(update.outline_px) // 2].mean(axis=0)
            self._trail.append(transform_points(update.image_to_reference, np.append(face_px, 0)))
        if self.update and update.sender == self.update.sender and update.seq < self.update.seq:
            return  # A later one has been fetched meanwhile.
        if self._choices.cue is None:
            self._show(update)
        elif time.monotonic() - self._requested_at > _CUE_INTERVAL_S:  # A cue's map is never published.
            self._request_frame()

    def _recall_sweep(self) -> None:
        """Start from the frames that the server has kept, so that the views need no tracked probe to begin with."""
        frames = self._control.surfaces(self.probe).frames
        self._trail.clear()
        self._slicing = None
        self._counts = None
        with_bone = np.flatnonzero(frames.counts)
        self._typical_pose = _most_typical(frames.image_to_reference[with_bone]) if len(with_bone) else None
        self._place_mm = None
        for frame in frames.where(slice(-_TRAIL_POINTS * _FRAMES_PER_TRAIL_POINT, None, _FRAMES_PER_TRAIL_POINT)):
            if not frame.paused:
                self._trail.append(transform_points(frame.image_to_reference, np.append(frame.face_px, 0)))
        for frame in frames.where(with_bone[-1:]):
            self._place_mm = _middle_mm(frame.points_px, frame.image_to_reference)

    def _note_skipping(self, counts: Counts) -> None:
        """Frames count as skipped once a whole refresh has none compounded, so that one alone flashes nothing."""
        earlier = self._counts
        self._counts = counts
        if earlier is None:
            fate = self.update.fate if self.update else next(reversed(counts.skipped), "compounded")
            self._skip_reason = "" if fate == "compounded" else fate
        elif counts.compounded != earlier.compounded:
            self._skip_reason = ""
        elif rises := _new_skips(earlier, counts):
            self._skip_reason = max(rises, key=rises.__getitem__)

    def _must_request_frame(self, idle_s: float) -> bool:
        """Only a requested frame names the cues, and the last frame of a feed that has stopped may have been missed."""
        if self.update is None or not self._cues or self._requested_cue != self._choices.cue:
            return True
        return REFRESH_S < idle_s < STALE_S

    def _request_frame(self) -> None:
        self._requested_cue = self._choices.cue
        self._requested_at = time.monotonic()
        try:
            update = self._control.latest(self.probe, self._requested_cue)
        except NoServerError:
            raise
        except SonostreamError:  # No frame has a map. The counts say why.
            self.update = None
            return
        self._cues = tuple(update.cues)
        if update.case == self._case_id:
            self._show(update)

    def _show(self, update: Update) -> None:
        if self.update is None or (update.sender, update.seq) != (self.update.sender, self.update.seq):
            self._new_frame_at = time.monotonic()
        pose = update.image_to_reference
        if pose is not None and update.fate in ("compounded", "paused"):
            if len(update.surface_px):
                self._place_mm = _middle_mm(update.surface_px, pose)
                if self._typical_pose is None:
                    self._typical_pose = pose
            elif self._typical_pose is None:
                self._place_mm = transform_points(pose, np.append(update.outline_px.mean(axis=0), 0))
        self.update = update

    def _refresh_slices(self) -> None:
        chosen_mm = self._choices.cursor_mm
        channel = self._choices.slice_channel
        last = self._slicing
        if last and last.chosen_cursor_mm is chosen_mm and last.channel == channel:
            too_soon = time.monotonic() - last.fetched_at < _SLICE_INTERVAL_S
            if too_soon or last.version == self._mirror.version:
                return
        cursor_mm = self._place_mm if chosen_mm is None else chosen_mm
        if cursor_mm is None:
            return
        pictures: tuple[Section, ...] = ()
        if channel:
            bone = self._mirror.bricks_through(cursor_mm)
            pictures = fetch_slices(self._control, self.probe, cursor_mm, channel, bone)
        self._slicing = _Slicing(
            pictures=pictures,
            cursor_mm=cursor_mm,
            chosen_cursor_mm=chosen_mm,
            channel=channel,
            version=self._mirror.version,
            fetched_at=time.monotonic(),
        )


def _most_typical(poses: Array) -> Matrix:
    """The one of some (n, 4, 4) poses whose beam is nearest to their mean."""
    beams = poses[:, :3, 1] / np.linalg.norm(poses[:, :3, 1], axis=1, keepdims=True)
    return np.asarray(poses[(beams @ beams.mean(axis=0)).argmax()])


def _middle_mm(surface_px: Array, image_to_reference: Matrix) -> Array:
    return transform_points(image_to_reference, np.append(surface_px[len(surface_px) // 2], 0))


def _new_skips(earlier: Counts, later: Counts) -> dict[str, int]:
    """How many more frames were skipped, for each reason that has any. A reset takes the counts back to zero."""
    rises = {reason: count - earlier.skipped.get(reason, 0) for reason, count in later.skipped.items()}
    return {reason: rise for reason, rise in rises.items() if rise > 0}


class _RateHistory:
    """Turns a probe's running counts into rates, for each second of the last minute."""

    def __init__(self) -> None:
        self.seconds: deque[Rates] = deque(maxlen=HISTORY_S)
        self._counts: Counts | None = None
        self._counted_at = 0.0

    def add(self, counts: Counts, latency_ms: float) -> None:
        now = time.monotonic()
        if self._counts is not None:
            elapsed_s = now - self._counted_at
            if elapsed_s < 1:
                return
            frames = max(counts.received - self._counts.received, 0)
            rates = Rates(
                frames_hz=frames / elapsed_s,
                latency_ms=latency_ms if frames else 0.0,
                skipped_hz=sum(_new_skips(self._counts, counts).values()) / elapsed_s,
            )
            self.seconds.append(rates)
        self._counts = counts
        self._counted_at = now
