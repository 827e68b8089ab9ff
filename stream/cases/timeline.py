"""When a stored case was recorded, and the moments at which something notable happened in it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from sonostream.engine.errors import SonostreamError
from sonostream.stream.recording.reader import Recording
from sonostream.stream.recording.records import Record
from sonostream.stream.storage.finding import StoredCase, recording_files


class Span(NamedTuple):
    """One recording, with the server's clock at its first record and its last."""

    recording: Recording
    start_s: float
    end_s: float


class Notable(NamedTuple):
    """Something that happened. time_s: from the start of the first recording."""

    time_s: float
    text: str


class Timeline:
    """The recordings of a case, in order. Making one reads them through, without their pixels being unpacked."""

    def __init__(self, stored: StoredCase) -> None:
        self.spans: list[Span] = []
        self.moments: list[Notable] = []
        self._trusted: dict[str, bool] = {}
        for path in recording_files(stored.path) if stored.folder else [stored.path]:
            with suppress(SonostreamError):  # The case's notes name a recording that cannot be read.
                self._read(Recording(path))

    @property
    def start_s(self) -> float:
        """The server's clock at the first record."""
        return self.spans[0].start_s if self.spans else 0.0

    @property
    def duration_s(self) -> float:
        return self.spans[-1].end_s - self.start_s if self.spans else 0.0

    def span_at(self, time_s: float) -> Span:
        """The last recording that had begun by this time."""
        return [span for span in self.spans if span.start_s - self.start_s <= max(time_s, 0)][-1]

    def _read(self, recording: Recording) -> None:
        start_s = None
        end_s = -math.inf
        for record in recording.records():
            if start_s is None:
                start_s = record.at_s
            end_s = max(end_s, record.at_s)
            time_s = end_s - (self.start_s if self.spans else start_s)
            self.moments += [Notable(time_s, text) for text in self._news(record)]
        if start_s is not None:
            self.spans.append(Span(recording, start_s, end_s))

    def _news(self, record: Record) -> Iterator[str]:
        if record.ct:
            for bone in (record.ct.bone, *(run.name for run in record.ct.plan.bones)):
                self._trusted.pop(bone, None)
            yield f"The CT of {record.ct.bone} was loaded." if record.ct.bone else "A CT was loaded."
        elif record.registration:
            registered = record.registration
            results = {registered.bone: registered.result} if registered.result else registered.bones
            for bone, result in results.items():
                if result.trusted != self._trusted.get(bone, False):
                    verdict = "became trusted" if result.trusted else "was no longer trusted"
                    yield f"The fit of {bone or 'the CT'} {verdict}."
                self._trusted[bone] = result.trusted
        elif record.withdrawal:
            yield f"Trust was withdrawn. {record.withdrawal.doubt}"
        elif record.check:
            verdict = "passed" if record.check.passed else "FAILED"
            yield f"The check of {record.check.landmark.name} {verdict}, at {record.check.error_mm:.1f} mm."
        elif record.action == "reset":
            self._trusted.clear()
            yield f"{record.probe} was reset."
        elif record.tool_config or (record.config and not record.source):
            yield f"{record.probe} was given a new calibration."
        elif record.lock is not None:
            yield "The registration was locked." if record.lock else "The registration was unlocked."
