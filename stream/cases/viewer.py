"""A finished case at any of its moments, answered in this process as a server would have answered then."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from sonostream.engine.arrays import Array
from sonostream.engine.bone.models import BoneModel, load_model
from sonostream.engine.errors import SonostreamError
from sonostream.stream import protocol
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.restoring import Rebuilder
from sonostream.stream.cases.sessions import Queued, Session
from sonostream.stream.cases.timeline import Span, Timeline
from sonostream.stream.cases.viewing import LateRegistrar, blank_case, lacks_registrations, viewed
from sonostream.stream.control import Control
from sonostream.stream.parts import Part
from sonostream.stream.recording.records import Record
from sonostream.stream.server import readout
from sonostream.stream.storage.finding import case_at

_Reply = TypeVar("_Reply", bound=protocol.Reply)

_REGISTER_EVERY_S = 2.0  # Of the case's time, where the recording holds no results.
_READING_S = 0.001


class CaseViewer(Control):
    """A case's folder or recording, read-only. It answers every question that `Control` asks, and needs no server.

    Use it from one thread, in a `with` block. It shows nothing until the first `seek`, or the first question, which
    goes to the end.

    model: the bone model, if its file has moved.
    duration_s: 0 for a case that was not recorded, of which only the end is known.
    moments: when CTs were loaded, trust came and went, and landmarks were checked.
    time_s: the moment that it shows, from the start of the recording.
    """

    def __init__(self, path: str | Path, model: BoneModel | str | None = None) -> None:
        self._stored = case_at(Path(path))
        self._model = model if isinstance(model, BoneModel) else load_model(model or self._stored.info.model_source)
        self._timeline = Timeline(self._stored)
        self.duration_s = self._timeline.duration_s
        self.moments = self._timeline.moments
        self.time_s = 0.0
        self._joined_case = self._stored.info.id
        self._seen_case = self._stored.info.id
        self._closing = ExitStack()
        self._case: Case | None = None
        self._playback: _Playback | None = None
        self._registrar = LateRegistrar()
        self._registered_s = -math.inf

    def seek(self, time_s: float, budget_s: float | None = None) -> bool:
        """Goes to a moment, and returns whether it is there. Going back takes in the frames again from the start.

        budget_s: stop after about this long. Call it again to go on.
        """
        time_s = min(max(time_s, 0.0), self.duration_s)
        if self._is_saved_end(time_s):
            self._show_saved_end()
            return True
        span = self._timeline.span_at(time_s)
        if self._playback is None or self._playback.span is not span or time_s < self.time_s:
            self._start(span)
        assert self._playback is not None
        is_end = time_s == self.duration_s
        deadline = time.monotonic() + (math.inf if budget_s is None else budget_s)
        if not self._playback.advance(math.inf if is_end else self._timeline.start_s + time_s, deadline):
            self.time_s = min(self._playback.reached_s - self._timeline.start_s, time_s)
            return False
        self.time_s = time_s
        if lacks_registrations(span.recording) and (is_end or time_s - self._registered_s >= _REGISTER_EVERY_S):
            self._registrar.register(self._playback.case)
            self._registered_s = time_s
        return True

    def request(
        self, request: protocol.Request, expected: type[_Reply], *arrays: Array, patience_s: float = 0
    ) -> tuple[_Reply, list[Part]]:
        if isinstance(request, protocol.Change):
            raise SonostreamError("This case is finished, so nothing in it can change.")
        if self._case is None:
            self.seek(self.duration_s)
        assert self._case is not None
        reply, parts = self._answer(self._case, request)
        if isinstance(reply, protocol.Failure):
            raise SonostreamError(reply.message)
        assert isinstance(reply, expected)
        return reply, parts

    def close(self) -> None:
        self._closing.close()
        self._case = None
        self._playback = None

    def _now(self) -> float:
        """The server's clock at the moment on show."""
        if self._playback is None:
            return self._stored.saved_at
        return self._timeline.start_s + self.time_s

    def _is_saved_end(self, time_s: float) -> bool:
        """A folder's last save is read at once, and holds what was done after the recording stopped."""
        return time_s == self.duration_s and (self._stored.latest is not None or not self._timeline.spans)

    def _show_saved_end(self) -> None:
        if self._playback or self._case is None:
            self.close()
            self._case = self._closing.enter_context(viewed(self._stored, self._model))
            self._case.registrations.wall_clock = self._now
            for probe in self._case.roster.probes.values():
                probe.frame_at = self._now()
        self.time_s = self.duration_s

    def _start(self, span: Span) -> None:
        self.close()
        self._case = blank_case(self._stored, self._model)
        self._closing.callback(self._case.close, finished=False)
        self._case.registrations.wall_clock = self._now
        self._playback = _Playback(self._case, span)
        self._registered_s = -math.inf

    def _answer(self, case: Case, request: protocol.Request) -> tuple[protocol.Reply, list[Part]]:
        if isinstance(request, protocol.Greet):
            return protocol.Welcome(server="", publish_port=0, credit=0, case=case.info.id), []
        if isinstance(request, protocol.GetStatus):
            return readout.status_message(case, case.navigator.registrations(), self._now()), []
        assert isinstance(request, readout.Question)
        answers: list[tuple[protocol.Reply, list[Part]]] = []
        readout.answer_question(case, request, lambda reply, *parts: answers.append((reply, list(parts))), self._now())
        while not answers:  # It is being read from a file.
            time.sleep(_READING_S)
            case.go_on(self._now())
        return answers[0]


class _Playback:
    """One recording on its way into a case. reached_s: the server's clock at the last record that was taken in."""

    def __init__(self, case: Case, span: Span) -> None:
        self.case = case
        self.span = span
        self.reached_s = span.start_s
        self._rebuilder = Rebuilder(case, span.recording)
        self._records: Iterator[Record] = span.recording.records()
        self._next = next(self._records, None)

    def advance(self, until_s: float, deadline: float) -> bool:
        """Takes in the records up to a time of the server's clock. Returns False if the deadline came first."""
        while self._next is not None and self._next.at_s <= until_s:
            self._take(self._next)
            self._next = next(self._records, None)
            if self._next is None:
                self.case.note(self.span.recording.damage)
            elif time.monotonic() > deadline:
                return False
        return True

    def _take(self, record: Record) -> None:
        self.reached_s = max(self.reached_s, record.at_s)
        result = self._rebuilder.take(record, now=record.at_s, heard_at=record.at_s)
        probe = self.case.roster.probes.get(record.probe)
        if probe is None or result is None:
            return
        probe.frame_at = record.at_s
        if result.map:
            time_s = record.scan.time_s if record.scan else 0.0
            header = record.frame or protocol.FrameHeader(record.sender, record.seq, shape=(), time_s=time_s)
            session = Session(record.sender, record.probe, record.owner)
            probe.latest = Queued(None, record.at_s, session=session, message=header), result
