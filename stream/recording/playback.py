"""One probe's part of a recording, as a sweep."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Event, Frame, Pose
from sonostream.engine.tracking.pairing import PoseHistory
from sonostream.stream.formats.sweeps.sweep import Sweep
from sonostream.stream.recording.reader import Recording
from sonostream.stream.recording.records import Record


class RecordedSweep(Sweep):
    """Iterating gives every image since the last reset, with its poses attached. `events` gives the whole stream.

    until: seconds from the recording's start, `reset` for just before the last one, or `reset:N` for the Nth.
    """

    kind = "recording"

    def __init__(self, path: Path, probe: str | None = None, until: str | None = None) -> None:
        self._recording = Recording(path)
        self.model = self._recording.about.get("model", "default")
        index = self._index(until)
        frames = Counter(name for name, kind, _ in index if kind == "frame")
        if probe not in frames and (probe or len(frames) != 1):
            held = f"frames of {', '.join(frames)}. Choose one with --probe" if frames else "no frames"
            raise SonostreamError(f"{path} holds {held}.")
        self.probe = probe or next(iter(frames))
        own = [(kind, config) for name, kind, config in index if name == self.probe]
        resets = [n for n, (kind, _) in enumerate(own) if kind == "reset"]
        if until and until.startswith("reset"):
            number = until.partition(":")[2] or str(len(resets))
            if not (number.isdecimal() and 1 <= int(number) <= len(resets)):
                raise SonostreamError(f"--until is {until}, but {self.probe} was reset {len(resets)} times in {path}.")
            own = own[: resets[int(number) - 1]]
        self._count = len(own)
        self._since = max((n for n, (kind, config) in enumerate(own) if kind == "reset" or config), default=0)
        self._frames = sum(kind == "frame" for kind, _ in own[self._since :])
        self.config = next((config for _, config in reversed(own) if config), Config())
        notes = [f"{path} was not closed; every whole frame in it is used."] * self._recording.cut_off
        notes += [
            f"{self.probe} was reset {len(resets)} times. `--until reset` gives the volume before the last."
        ] * bool(resets and not until)
        self.warning = " ".join(notes)

    def __len__(self) -> int:
        return self._frames

    def times_s(self) -> Array:
        return np.array([frame.time_s for frame in self])

    def events(self) -> Iterator[Event]:
        return filter(None, (record.event() for record in self._records()))

    def poses(self) -> Iterator[Pose]:
        events = (event for event in self.events() if isinstance(event, Frame | Pose) and event.transforms)
        return (Pose(event.transforms, event.time_s, event.statuses) for event in events)

    def __iter__(self) -> Iterator[Frame]:
        poses = PoseHistory(self.config)
        for n, record in enumerate(self._records()):
            if isinstance(event := record.event(), Pose):
                poses.add(event)
            elif n >= self._since and (frame := record.image()):
                transforms, statuses = poses.for_frame(frame)
                yield replace(frame, transforms=transforms, statuses=statuses)

    def _records(self) -> Iterator[Record]:
        own = (stamped.record for stamped in self._recording.records() if stamped.record.probe == self.probe)
        return itertools.islice(own, self._count)

    def _index(self, until: str | None) -> list[tuple[str, str, Config | None]]:
        try:
            limit_s = math.inf if not until or until.startswith("reset") else float(until)
        except ValueError:
            raise SonostreamError(f"--until is {until}; give seconds, reset, or reset:N.") from None
        index, start_s = [], None
        shared: dict[tuple[str, str], tuple[str, str, Config | None]] = {}  # So that a frame costs one pointer.
        for record, time_s, _ in self._recording.records():
            start_s = start_s or time_s
            if time_s - start_s > limit_s:
                break
            entry = (record.probe, "frame" if record.frame else record.action or "", record.config)
            index.append(entry if record.config else shared.setdefault(entry[:2], entry))
        return index
