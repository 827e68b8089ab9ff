"""The server's logic, without sockets: messages in, messages out. It holds one case, and replaces it whole."""

import gc
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Command, Configure, Frame, Scan
from sonostream.stream import protocol
from sonostream.stream.cases.case import Case, Phase
from sonostream.stream.cases.opening import Opener
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.roster import OPERATOR
from sonostream.stream.cases.sessions import Answer
from sonostream.stream.parts import Part, ProtocolError
from sonostream.stream.protocol import encode
from sonostream.stream.server import changes, intake, navigating, readout
from sonostream.stream.server.access import Access, Caller
from sonostream.stream.server.outlet import Outlet
from sonostream.stream.server.publishing import ToolPublisher, publish_result
from sonostream.stream.server.settings import Settings
from sonostream.stream.server.workers import CaseWorkers, NewWorker
from sonostream.stream.services.supervisor import Supervisor
from sonostream.stream.storage.archive import Archive

IDLE_S = 0.05
_WAITING_S = 0.001

log = logging.getLogger("sonostream")


class Hub:
    """One server's case, and everything that acts on it. One thread calls it.

    last_heartbeat: the latest status that was published, which any thread may read.
    """

    def __init__(
        self, outlet: Outlet, access: Access, new_worker: NewWorker, model: BoneModel, settings: Settings, now: float
    ) -> None:
        self.supervisor = Supervisor()
        self.last_heartbeat: protocol.Status | None = None
        self._outlet = outlet
        self._access = access
        self._new_worker = new_worker
        self._settings = settings
        self._intake = intake.Intake(outlet, server_id=uuid.uuid4().hex)
        self._rejected = 0
        self._has_garbage = False
        self._archive = Archive(settings.folder, outlet.port)
        self._opener = Opener(self._archive, model, settings.configs)
        open_case = self._opener.resumed if settings.resume else self._opener.first
        try:
            self._adopt(open_case(settings.case, settings.record, now))
        except BaseException:
            self._archive.close()
            raise

    def receive(self, route: bytes, parts: Sequence[Part], now: float, public_key: str = "") -> None:
        """Takes one message. public_key: the one that its connection proved, if the server has keys."""
        answer = partial(self._answer, route, 0)
        try:
            message = intake.decode(parts)
            answer = partial(self._answer, route, getattr(message, "id", 0))
            caller = self._access.admit(message, route, public_key)
            self._dispatch(message, _content(message, parts[1:]), caller, answer, now)
        except ProtocolError as error:
            self._rejected += 1
            if self._rejected.bit_count() == 1:  # Ever more rarely, so that a flood cannot fill the log.
                log.warning("Rejected message %d. %s", self._rejected, error)
            if isinstance(request_id := error.fields.get("id"), int):
                answer = partial(self._answer, route, request_id)
            answer(protocol.Failure("malformed", str(error)))
        except SonostreamError as error:
            answer(protocol.Failure("refused", str(error)))
        except Exception as error:  # A fault of ours must not cost the volume.
            log.exception("A message could not be handled.")
            answer(protocol.Failure("refused", f"Internal error: {error!r}"))

    def step(self, now: float) -> float:
        """Processes one frame of each probe, so that none starves another. Returns how long the caller may sleep."""
        if self._has_garbage:
            self._has_garbage = False
            gc.collect()  # An ended case refers to itself, and full collections are otherwise rare.
        case = self.case
        probes = list(case.roster.probes.values())
        stepped = [probe for probe in probes if self._work_on(probe, now)]
        self._intake.acknowledge(case)
        if case.phase is Phase.OPEN:
            self._workers.step(now)
        self._tools.publish(now, only_news=True)
        saving_wait_s = case.step(now)
        self._intake.acknowledge(case)
        if any(probe.queue for probe in probes):
            return 0.0 if stepped else _WAITING_S
        for probe in stepped:
            probe.pipeline.volume.prepare()
        wait_s = _WAITING_S if case.owed or self._workers.are_asked else IDLE_S
        return wait_s if saving_wait_s is None else min(wait_s, saving_wait_s)

    def status(self, now: float) -> protocol.Status:
        return replace(
            readout.status_message(self.case, self._workers.registrations(), now),
            rejected_messages=self._rejected,
            scanners=[scanner.status() for scanner in self._settings.scanners],
            services=self.supervisor.status(),
        )

    def heartbeat(self, now: float) -> None:
        """Restarts any service that has stopped, and publishes the status and the tools."""
        self.supervisor.check(now)
        try:
            self.last_heartbeat = self.status(now)
        except Exception:  # A fault of ours must not stop the frames. Monitors show that the server is silent.
            log.exception("The status could not be made.")
            return
        self._outlet.publish(b"status", encode(self.last_heartbeat))
        self._tools.publish(now, only_news=False)

    def close(self, clock: Callable[[], float], finished: bool = True) -> str:
        """Finishes what was accepted, and saves the case. Returns why it could not be saved, or "".

        finished: whether the user meant to end the case.
        """
        problems = []
        try:
            for scanner in self._settings.scanners:
                scanner.stop()
            while self.case.phase is not Phase.OPEN:
                time.sleep(self.step(clock()))
            changes.end_case(self.case, lambda saved, problem, now: problems.append(problem))
            while not problems:
                time.sleep(self.step(clock()))
            self.last_heartbeat = self.status(clock())
        finally:
            self._workers.stop()
            self.supervisor.close()
            self.case.close(finished=finished and problems == [""])
            self._archive.close()
        return problems[0]

    def _adopt(self, case: Case) -> None:
        self.case = case
        self._tools = ToolPublisher(self._outlet, case)
        self._reading: set[bytes] = set()
        case.roster.reserved |= {scanner.probe: OPERATOR for scanner in self._settings.scanners}
        self._workers = CaseWorkers(case, self.supervisor, self._new_worker, self._outlet, self._settings.fetal_model)

    def _answer(self, route: bytes, request_id: int, reply: protocol.Reply, *parts: Part) -> None:
        self._outlet.reply(route, [*encode(replace(reply, id=request_id)), *parts])

    def _dispatch(self, message: protocol.Message, part: Part, caller: Caller, answer: Answer, now: float) -> None:
        case = self.case
        match message:
            case protocol.Numbered():
                self._intake.numbered(case, message, part, caller, now)
            case protocol.Sync():
                self._intake.sync(case, message.sender, caller)
            case protocol.Bye():
                self._intake.bye(case, message.sender, caller)
            case _ if not self._outlet.has_room(caller.route):
                raise SonostreamError("This client has too many replies that it has not read.")
            case protocol.Hello():
                self._intake.hello(case, message, caller, now)
            case protocol.Request(case=str(meant)) if meant != case.info.id:
                raise SonostreamError("The case that this was meant for has ended, and a new case has begun.")
            case protocol.Greet():
                answer(self._intake.welcome(case, now))
            case protocol.GetStatus():
                answer(self.status(now))
            case protocol.Change():
                self._change(message, part, answer, now)
            case protocol.GetVolume() | protocol.GetFindings():
                self._read_file(message, caller.route, answer, now)
            case _:
                assert isinstance(message, readout.Question)
                readout.answer_question(case, message, answer, now)

    def _read_file(self, question: readout.Question, route: bytes, answer: Answer, now: float) -> None:
        """Answers from a file, one at a time for each client, since a reply counts as unread only once it is sent."""
        if route in self._reading:
            raise SonostreamError("This client has too many replies that it has not read.")

        def answer_once(reply: protocol.Reply, *parts: Part) -> None:
            self._reading.discard(route)
            answer(reply, *parts)

        readout.answer_question(self.case, question, answer_once, now)
        self._reading.add(route)

    def _change(self, request: protocol.Change, part: Part, answer: Answer, now: float) -> None:
        case = self.case
        if case.phase is not Phase.OPEN:
            raise SonostreamError("The case is ending, so nothing in it can change.")
        match request:
            case protocol.GiveCommand():
                changes.queue_command(case, request, answer, now)
            case protocol.LoadCt():
                changes.load_ct(case, request, part, answer)
            case protocol.LoadCtImage():
                changes.load_ct_image(case, request, part, answer)
            case protocol.Calibrate():
                changes.calibrate(case, request, answer, now)
            case protocol.LoadPlan():
                navigating.load_plan(case, request, answer)
            case protocol.ChooseScrew():
                navigating.choose_screw(case, request.screw, answer)
            case protocol.LoadLandmarks():
                navigating.load_landmarks(case, request, answer)
            case protocol.CheckLandmark():
                navigating.check_landmark(case, request, answer)
            case protocol.LockRegistration():
                changes.lock_registration(case, request.locked, answer)
            case protocol.PutVolume():
                changes.store_volume(case, request, part, answer)
            case protocol.SetRecording():
                changes.set_recording(case, request.on, self._archive, answer)
            case protocol.Detect():
                self._workers.ask(request, answer, now)
            case protocol.NewCase():
                changes.end_case(case, partial(self._begin_next_case, request.name, answer))

    def _begin_next_case(self, name: str | None, answer: Answer, saved: list[str], problem: str, now: float) -> None:
        """The last case is saved, or could not be. It ends only if the next one is safely on the disk."""
        last = self.case
        self._intake.acknowledge(last)
        try:
            if problem:
                raise SonostreamError(problem)
            following = self._opener.next(name, last, now)
        except Exception as error:  # Whatever it was, the last case must open again.
            if not isinstance(error, SonostreamError):
                log.exception("The next case could not begin.")
            last.change_phase("not saved")
            answer(protocol.Failure("refused", f"{error} The case {last.info.name} goes on, and nothing was cleared."))
        else:
            last.change_phase("saved")
            self._workers.stop()
            last.close(finished=True)
            following.roster.reserved = last.roster.owners_of_live_probes()
            self._adopt(following)
            self._has_garbage = True
            self.heartbeat(now)
            answer(protocol.Done(saved=saved, case=following.info.id))
        self._intake.reopen(self.case, now)

    def _work_on(self, probe: ProbeQueue, now: float) -> bool:
        """Takes in the probe's events up to and including one frame. Returns whether there was one."""
        case = self.case
        while queued := probe.take(now, patient=case.phase is Phase.OPEN):
            if isinstance(queued.event, Command | Configure):
                changes.carry_out_command(case, probe, queued, now)
                continue
            is_frame = isinstance(queued.event, Frame | Scan)
            began = time.perf_counter()
            case.consume(probe, queued, now, publish=partial(publish_result, self._outlet, case, probe.name, queued))
            if is_frame:
                probe.note_latency(now - queued.arrived_at + time.perf_counter() - began)
                return True
        return False


def _content(message: protocol.Message, arrays: Sequence[Part]) -> Part:
    """A message's array. A frame's own bone map is put behind its pixels, so that the two stay together."""
    if isinstance(message, protocol.FrameHeader) and message.has_map:
        return b"".join(arrays[:2])
    return arrays[0] if arrays else b""
