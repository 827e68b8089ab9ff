"""One probe's part of a recording, as a sweep."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Event, Frame, Pose, Restore, Scan
from sonostream.engine.navigation.figures import LandmarkCheck
from sonostream.engine.state import unpack_state
from sonostream.engine.tracking.pairing import PoseHistory
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.sweeps.sweep import Sweep
from sonostream.stream.recording.reader import Recording
from sonostream.stream.recording.records import Record
from sonostream.stream.storage.state import CaseState, NumberedSurfaces


class NoFramesError(SonostreamError):
    """A recording holds nothing to compound. It may still hold 3-D scans."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} holds no frames.")
        self.path = path


class SeveralProbesError(SonostreamError):
    """None of a recording's probes has been chosen."""


@dataclass(frozen=True)
class _Stretch:
    """A probe's stream up to some record.

    end: how many of the file's records come before that point.
    start: how many come before the volume last started again.
    frames: those between the two.
    earlier_pages: how much of the volume is from before the recording began.
    doubt: the probe's own, as when it was the replay of another recording.
    """

    config: Config = field(default_factory=Config)
    start: int = 0
    end: int = 0
    frames: int = 0
    earlier_pages: int = 0
    doubt: str = ""


@dataclass
class _ProbeIndex:
    """What one pass over a recording learns of a probe. before_resets: its stream just before each reset."""

    stretch: _Stretch = field(default_factory=_Stretch)
    before_resets: list[_Stretch] = field(default_factory=list)
    has_frames: bool = False
    is_configured: bool = False

    def add(self, record: Record, position: int) -> None:
        if record.reminder and not self.is_configured:
            self.stretch = replace(self.stretch, config=record.reminder)
            self.before_resets = [replace(stretch, config=record.reminder) for stretch in self.before_resets]
        self.is_configured |= bool(record.config or record.reminder)
        if record.frame or (record.scan and record.scan.placed):
            self.has_frames = True
            self.stretch = replace(self.stretch, frames=self.stretch.frames + 1)
        elif record.config:
            doubt = record.doubt if record.source else self.stretch.doubt
            self.stretch = _Stretch(record.config, start=position, doubt=doubt)
        elif record.tool_config:
            self.stretch = replace(self.stretch, config=record.tool_config)
        elif record.action == "reset":
            self.before_resets.append(replace(self.stretch, end=position))
            self.stretch = _Stretch(self.stretch.config, start=position, doubt=self.stretch.doubt)


class RecordedSweep(Sweep):
    """A server's recording. Iterating gives every image since the last reset, with its poses attached.

    until: seconds from the recording's start, `reset` for just before the last one, or `reset:N` for the Nth.
    model, model_digest: the bone model that it was made with. Format 1 has no digest.
    began_mid_case: whether the volume also holds frames from before the recording began.
    doubt: why no registration to these frames may be trusted, if a landmark check shows that.
    """

    kind = "recording"

    def __init__(self, path: Path, probe: str | None = None, until: str | None = None) -> None:
        self.path = path
        self._recording = Recording(path)
        self.model = self._recording.about.model
        self.model_digest = self._recording.about.model_digest
        self._pages_found: Counter[str] = Counter()
        self._checks: list[tuple[int, LandmarkCheck]] = []  # Each with its record's position.
        indices = self._index(_limit_s(until))
        self.probe = _chosen_probe(path, indices, probe)
        index = indices[self.probe]
        self._stretch = index.stretch
        if until and until.startswith("reset"):
            self._stretch = index.before_resets[self._reset_number(until, len(index.before_resets)) - 1]
        self.config = self._stretch.config
        self.began_mid_case = self._stretch.earlier_pages > 0
        self.doubt = self._doubt()
        self.warning = " ".join(self._notes(resets=0 if until else len(index.before_resets)))

    def __len__(self) -> int:
        return self._stretch.frames

    def __iter__(self) -> Iterator[Frame]:
        poses = PoseHistory(self.config)
        for position, record in self._records():
            if record.probe != self.probe:
                continue
            if record.pose and isinstance(pose := record.event(), Pose):
                poses.add(pose)
            elif position >= self._stretch.start and (frame := record.image()):
                transforms, statuses = poses.for_frame(frame)
                yield replace(frame, transforms=transforms, statuses=statuses)

    def times_s(self) -> Array:
        return np.array([frame.time_s for frame in self])

    def events(self, earlier_work: bool = False) -> Iterator[Event]:
        """The probe's whole stream, pauses and resets included.

        earlier_work: also give what was done before the recording began, as a `Restore`.
        """
        earlier_frames = []
        for _, record in self._records():
            if record.probe == self.probe and (event := record.event()):
                yield event
            elif record.probe == self.probe and record.frames_file and earlier_work:
                earlier_frames.append(unpack_state(record.content(), NumberedSurfaces))
            elif record.state and earlier_work:
                state = unpack_state(record.content(), CaseState).probes.get(self.probe)
                if state:
                    pages = partial(self._recording.pages, self.probe, state.page_count)
                    frames = NumberedSurfaces.joined([*earlier_frames, state.surfaces.tail])
                    yield Restore(state.pipeline, pages, frames.surfaces)

    def poses(self) -> Iterator[Pose]:
        """Every transform in the stream, at its own time."""
        for event in self.events():
            if isinstance(event, Frame | Scan | Pose) and event.transforms:
                yield Pose(event.transforms, event.time_s, event.statuses)

    def _records(self) -> Iterator[tuple[int, Record]]:
        return enumerate(itertools.islice(self._recording.records(), self._stretch.end))

    def _index(self, limit_s: float) -> dict[str, _ProbeIndex]:
        indices: dict[str, _ProbeIndex] = {}
        start_s = None
        end = 0
        for position, record in enumerate(self._recording.records()):
            if record.pages:
                self._pages_found[record.probe] += record.pages
            if record.check:
                self._checks.append((position, record.check))
            if start_s is None and not record.about:
                start_s = record.at_s
            if position > end or (start_s is not None and record.at_s - start_s > limit_s):
                continue
            if record.state:
                case = unpack_state(record.content(), CaseState)
                self._checks += [(position, check) for check in case.navigation.checks]
                for name, state in case.probes.items():
                    index = indices.setdefault(name, _ProbeIndex())
                    index.stretch = replace(index.stretch, earlier_pages=state.page_count)
            elif record.probe:
                indices.setdefault(record.probe, _ProbeIndex()).add(record, position)
            end += 1
        for index in indices.values():
            index.stretch = replace(index.stretch, end=end)
        return indices

    def _doubt(self) -> str:
        """A failed check speaks against the calibration, unless it was answered before the sweep ends."""
        end = self._stretch.end
        answered = {number for position, check in self._checks if position < end for number in check.answers}
        for _, check in self._checks:
            if check.is_off and check.number not in answered:
                return (
                    f"A landmark check failed in the recording: {check.landmark.name} was {check.error_mm:.1f} mm off, "
                    "so its calibration may be wrong."
                )
        return self._stretch.doubt

    def _reset_number(self, until: str, resets: int) -> int:
        number = until.partition(":")[2] or str(resets)
        if not (number.isdecimal() and 1 <= int(number) <= resets):
            path = self._recording.path
            raise SonostreamError(f"--until is {until}, but {self.probe} was reset {resets} times in {path}.")
        return int(number)

    def _notes(self, resets: int) -> Iterator[str]:
        if self.doubt:
            yield self.doubt
        if self._recording.damage:
            yield self._recording.damage
        if self._recording.cut_off:
            yield f"{self._recording.path} was not closed; every whole frame in it is used."
        if self._pages_found[self.probe] < self._stretch.earlier_pages:
            yield "Part of the volume from before the recording began is missing from it."
        if resets:
            yield f"{self.probe} was reset {resets} times. `--until reset` gives the volume before the last."


def recorded_scans(path: Path) -> Iterator[Volume]:
    """The 3-D scans in a recording that no tracker placed, such as those of a fetus."""
    for record in Recording(path).records():
        if record.scan and record.scan.placed is None:
            yield record.scan.as_it_came(record.content()).volume


def _limit_s(until: str | None) -> float:
    if not until or until.startswith("reset"):
        return math.inf
    try:
        return float(until)
    except ValueError:
        raise SonostreamError(f"--until is {until}; give seconds, reset, or reset:N.") from None


def _chosen_probe(path: Path, indices: dict[str, _ProbeIndex], wanted: str | None) -> str:
    names = [name for name, index in indices.items() if index.has_frames or index.stretch.earlier_pages]
    if wanted in names:
        return wanted
    if wanted is None and len(names) == 1:
        return names[0]
    if not names:
        raise NoFramesError(path)
    raise SeveralProbesError(f"{path} holds frames of {', '.join(names)}. Choose one.")
