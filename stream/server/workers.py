"""A case's two workers, from the server's side: when they run, what they are asked, and what they report."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sonostream.engine.errors import SonostreamError
from sonostream.engine.state import unpack_state
from sonostream.stream import protocol
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.scans import split_pictures
from sonostream.stream.cases.sessions import Answer
from sonostream.stream.protocol import encode
from sonostream.stream.recording.records import QueryAnswered, Record, Registered, TrustWithdrawn
from sonostream.stream.server.outlet import Outlet
from sonostream.stream.services.messages import FetalQuery, FetalReport, RegistrationReport
from sonostream.stream.services.processes import Worker
from sonostream.stream.services.supervisor import Supervisor
from sonostream.stream.status import LiveRegistration

_MOST_QUERIES = 8
_REGISTRATION = "registration"
_FETAL = "fetal"

NewWorker = Callable[[str, object], Worker]
"""Makes a worker, which is not started yet, from its module's name and its setup."""


class _Asked(NamedTuple):
    """A fetal query that waits for the worker. run: how many times the worker had been started by then."""

    volume: int
    answer: Answer
    run: int


class CaseWorkers:
    """The registration worker and the fetal worker of one case. Each starts when it is first needed."""

    def __init__(
        self, case: Case, supervisor: Supervisor, new_worker: NewWorker, outlet: Outlet, fetal_model: Path | None
    ) -> None:
        self._case = case
        self._supervisor = supervisor
        self._outlet = outlet
        self._registration = new_worker(_REGISTRATION, "")
        self._fetal = new_worker(_FETAL, str(fetal_model or ""))
        self._asked: deque[_Asked] = deque()

    @property
    def are_asked(self) -> bool:
        """Whether someone waits for an answer."""
        return bool(self._asked)

    def ask(self, request: protocol.Detect, answer: Answer, now: float) -> None:
        volume = self._case.scans.find(request.volume)
        if len(self._asked) >= _MOST_QUERIES:
            raise SonostreamError(f"{_MOST_QUERIES} queries are already waiting. Try again shortly.")
        self._supervisor.add(_FETAL, self._fetal, now)
        self._fetal.send(FetalQuery(volume, request.keywords, request.weeks, request.follow, request.plane))
        self._asked.append(_Asked(volume, answer, self._supervisor.starts(_FETAL)))

    def step(self, now: float) -> None:
        """Starts the workers that the case needs, and takes in their reports."""
        if self._case.registrations.cts and _REGISTRATION not in self._supervisor:
            self._supervisor.add(_REGISTRATION, self._registration, now)
        if self._case.scans.expects_query and _FETAL not in self._supervisor:
            self._supervisor.add(_FETAL, self._fetal, now)
        while report := self._registration.report():
            self._take_registration(unpack_state(report, RegistrationReport))
        while self._asked and not self._supervisor.is_in_run(_FETAL, self._asked[0].run):
            self._refuse(self._asked.popleft(), "The detection worker stopped. See the server's log, and ask again.")
        while self._asked and (report := self._fetal.report()):
            self._take_findings(self._asked.popleft(), unpack_state(report, FetalReport))

    def registrations(self) -> dict[str, LiveRegistration]:
        """Each bone's registration, for the status."""
        for claim in self._case.registrations.unclaimed():
            self._case.happen(Record(registration=claim))
        problem = ""
        if _REGISTRATION in self._supervisor and self._registration.failure():
            problem = "The registration worker stopped, and is being started again."
        self._case.navigator.worker_problem = problem
        return self._case.navigator.registrations()

    def stop(self) -> None:
        while self._asked:
            self._refuse(self._asked.popleft(), "The case has ended.")
        self._supervisor.remove(_REGISTRATION)
        self._supervisor.remove(_FETAL)

    def _take_registration(self, report: RegistrationReport) -> None:
        registrations = self._case.registrations
        probe = self._case.roster.probes.get(report.probe)
        if probe is None or probe.epoch != report.epoch:
            return  # The volume that it registered is gone.
        epoch = probe.pipeline.epoch
        if report.drift and not registrations.doubt_about(probe):
            self._case.happen(Record(withdrawal=TrustWithdrawn(probe.name, epoch, report.drift, report.drift_frame)))
            self._case.saver.save_soon()
        if report.version < 0:
            return
        registered = Registered(
            bone=report.bone,
            surface=report.surface,
            probe=probe.name,
            epoch=epoch,
            version=report.version,
            result=report.result,
            problem=report.problem,
            bones=report.bones,
            at_s=time.time(),
        )
        self._case.happen(Record(registration=registered))

    def _take_findings(self, asked: _Asked, report: FetalReport) -> None:
        if report.result is None:
            self._refuse(asked, report.problem)
            return
        found = QueryAnswered(asked.volume, report.result)
        self._case.happen(Record(findings=found), report.pictures)
        header = protocol.FindingsHeader(asked.volume, report.result, self._case.info.id)
        pictures = split_pictures(found, report.pictures)
        self._outlet.publish(b"findings", [*encode(header), *pictures])
        self._case.saver.save_soon()
        asked.answer(header, *pictures)

    def _refuse(self, asked: _Asked, cause: str) -> None:
        asked.answer(protocol.Failure("refused", cause))
