"""The server's logic, without sockets: messages in, messages out."""

import logging
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Command, Configure, Drop, Event, Frame
from sonostream.stream import protocol
from sonostream.stream.connection import Endpoint
from sonostream.stream.keys import ALLOWED, Role
from sonostream.stream.protocol import Part, ProtocolError, encode
from sonostream.stream.recording.records import Record
from sonostream.stream.server import intake, resume
from sonostream.stream.server.case import Case
from sonostream.stream.server.fetal_desk import FetalDesk
from sonostream.stream.server.probe import CREDIT, ProbeState
from sonostream.stream.server.readout import bricks_message, result_message
from sonostream.stream.server.registrar import Registrar
from sonostream.stream.server.roster import Roster
from sonostream.stream.server.sessions import Entry, Session, fate_of
from sonostream.stream.server.settings import Settings

log = logging.getLogger("sonostream")


class Outlet(Protocol):
    """endpoint: how the server's own workers reach it."""

    endpoint: Endpoint
    publish_port: int

    def reply(self, route: bytes, parts: Sequence[Part]) -> None: ...

    def wanted(self, topic: bytes) -> bool: ...

    def publish(self, topic: bytes, parts: Sequence[Part]) -> None: ...


class Hub:
    def __init__(self, outlet: Outlet, model: BoneModel, settings: Settings, now: float) -> None:
        self._outlet, self._model, self._settings = outlet, model, settings
        self._id, self._rejected = uuid.uuid4().hex, 0
        self._roster, self._case = Roster(settings.configs, model), Case(settings.case, settings.folder, model)
        self._registrar = Registrar(outlet.endpoint, self._roster)
        self._fetal = FetalDesk(outlet.endpoint, settings.fetal_model, outlet.reply, outlet.publish)
        self._owed: set[Session] = set()
        self._saving: list[tuple[tuple[bytes, int], str, list[Future[list[str]]]]] = []
        try:
            if settings.resume:
                self._resume(now)
            elif settings.record:
                self._start_recording()
        except BaseException:
            self._case.close()
            raise

    def receive(self, route: bytes, parts: Sequence[Part], now: float, role: Role = "operator") -> None:
        request_id = 0
        try:
            message = intake.decode(parts)
            request_id = getattr(message, "id", 0)
            if not isinstance(message, ALLOWED[role]):
                raise SonostreamError(f"A {role}'s key does not allow this.")
            self._dispatch(route, message, parts[1:], now)
        except ProtocolError as error:
            self._rejected += 1
            if self._rejected.bit_count() == 1:  # Ever more rarely, so that a flood cannot fill the log.
                log.warning("Rejected message %d. %s", self._rejected, error)
            request_id = error.fields.get("id", 0) if isinstance(error.fields.get("id"), int) else 0
            self._reply(route, protocol.Failure("malformed", str(error), id=request_id))
        except SonostreamError as error:
            self._reply(route, protocol.Failure("refused", str(error), id=request_id))
        except Exception as error:  # A fault of ours must not cost the volume.
            log.exception("A message could not be handled.")
            self._reply(route, protocol.Failure("refused", f"Internal error: {error!r}", id=request_id))

    def step(self, now: float, patient: bool = True) -> float:
        """Gives each probe one frame's work, so that none starves another. Returns how long the caller may sleep."""
        worked, stepped = False, []
        for probe in self._roster.probes.values():
            while entry := probe.take(now, patient):
                worked, was_frame = True, isinstance(entry.event, Frame)
                began = time.perf_counter()
                self._consume(probe, entry)
                if was_frame:
                    stepped.append(probe)
                    probe.note_latency(now - entry.arrived_at + time.perf_counter() - began)
                    break
        self._answer()
        if self._case.checkpoint_due:
            self._checkpoint()
        pending = self._case.continue_checkpoint() or self._owed or self._saving
        queued = any(probe.queue for probe in self._roster.probes.values())
        for probe in stepped if not queued else ():
            probe.pipeline.volume.prepare()
        return 0.0 if worked and queued else 0.001 if pending or queued else 0.05

    def status(self, now: float, request_id: int = 0) -> protocol.Status:
        self._fetal.watch()
        return protocol.Status(
            {name: probe.counts() for name, probe in self._roster.probes.items()},
            {name: probe.details(now) for name, probe in self._roster.probes.items()},
            self._rejected,
            self._case.state(),
            self._registrar.state(),
            self._fetal.held(),
            [scanner.state() for scanner in self._settings.scanners],
            id=request_id,
        )

    def close(self, now: float) -> bool:
        """Finishes the frames that were accepted, and saves the volumes. Returns whether all were saved."""
        self._end_case(now)
        saved = self._case.close()
        self._answer()
        return saved

    def _reply(self, route: bytes, message: protocol.Reply) -> None:
        self._outlet.reply(route, encode(message))

    def _dispatch(self, route: bytes, message: protocol.ToServer, arrays: Sequence[Part], now: float) -> None:
        roster, greeting = self._roster, (self._id, self._outlet.publish_port, CREDIT)
        match message:
            case protocol.Numbered():
                self._enqueue(route, message, arrays, now)
            case protocol.Hello():
                session = roster.admit(message, route, now)
                compounded = roster.probes[session.probe].pipeline.compounded
                self._reply(route, protocol.Welcome(*greeting, session.received_seq, compounded, self._case.id))
                for fate in session.fates:
                    if fate.seq >= message.next_seq:
                        self._reply(route, fate)
            case protocol.Bye():
                if leaving := roster.sessions.get(message.sender):
                    leaving.heard_at = float("-inf")
                    leaving.fates.clear()
            case protocol.Greet():
                self._reply(route, protocol.Welcome(*greeting, case=self._case.id, id=message.id))
            case protocol.GetStatus():
                self._reply(route, self.status(now, message.id))
            case protocol.Do():
                probe = roster.find(message.probe)
                keep = message.save or probe.source == "live"  # Only a replay can be made again.
                probe.add(Entry(Command(message.action), now, request=(route, message.id), save_first=keep))
            case protocol.NewCase():
                self._saving.append(((route, message.id), "", self._end_case(now)))
                self._begin_case(message.name)
            case protocol.GetBricks():
                self._outlet.reply(route, bricks_message(roster.find(message.probe), message))
            case protocol.GetLatest():
                probe = roster.find(message.probe)
                if probe.latest is None:
                    raise SonostreamError(f"Probe {probe.name} has no mapped frame yet.")
                self._outlet.reply(route, result_message(probe.name, *probe.latest, True, message))
            case protocol.GetCt():
                self._outlet.reply(route, self._registrar.ct_message(message.id))
            case protocol.SetRecording() | protocol.LoadCt() | protocol.PostRegistration():
                self._change(message, arrays[0] if arrays else b"")
                self._reply(route, protocol.Done(id=message.id))
            case _:
                self._fetal.handle(route, message, arrays)

    def _change(self, message: protocol.SetRecording | protocol.LoadCt | protocol.PostRegistration, part: Part) -> None:
        if isinstance(message, protocol.PostRegistration):
            self._registrar.post(message)
        elif isinstance(message, protocol.LoadCt):
            self._registrar.load(message, part)
            self._case.record(Record("", ct=message), part)
        elif not message.on:
            self._case.stop_recording()
        elif not self._case.state().recording:
            self._start_recording()

    def _enqueue(self, route: bytes, message: protocol.Numbered, arrays: Sequence[Part], now: float) -> None:
        session = self._roster.sessions.get(message.sender)
        if session is None or message.seq > session.received_seq + 1:
            cause = f"Message {session.received_seq + 1} is missing" if session else "This sender is unknown"
            self._reply(route, protocol.Failure("reopen", f"{cause}. Send a hello, then resend."))
            return
        session.route, session.heard_at, recording = route, now, self._case.recorder is not None
        if message.seq > session.received_seq:
            session.received_seq, event = message.seq, intake.to_event(message, arrays)
            entry = Entry(event, now, session, message, arrays[0] if isinstance(event, Frame) else b"", None, recording)
            session.expect(entry)
            self._roster.probes[session.probe].add(entry)
        if not recording:
            self._reply(route, protocol.Received(message.seq))

    def _consume(self, probe: ProbeState, entry: Entry) -> None:
        saving = (
            self._case.save(probe.name, probe.pipeline) if entry.save_first and entry.event == Command("reset") else []
        )
        result = probe.consume(entry)
        if result and result.map:
            for kind in ("result", "frame"):
                if self._outlet.wanted(topic := f"{kind}/{probe.name}/".encode()):
                    self._outlet.publish(topic, result_message(probe.name, entry, result, kind == "frame"))
        if entry.session and entry.message:
            entry.session.note_fate(entry, fate_of(entry.message.seq, result))
            self._owed.add(entry.session)
        if self._case.recorder:
            failed = Drop(result.fate, result.message) if result and result.fate == "error" else None
            entry.ticket = self._case.record(intake.to_record(probe.name, probe.source, entry, failed), entry.data)
        if entry.request:
            self._saving.append((entry.request, probe.name, saving))

    def _answer(self) -> None:
        for session in self._owed:
            for acknowledgement in session.due():
                self._reply(session.route, acknowledgement)
        self._owed = {session for session in self._owed if session.owes}
        for waiting in [waiting for waiting in self._saving if all(future.done() for future in waiting[2])]:
            self._saving.remove(waiting)
            (route, request_id), probe, futures = waiting
            if error := next(filter(None, (future.exception() for future in futures)), None):
                self._reply(route, protocol.Failure("refused", str(error), id=request_id))
            else:
                saved = [path for future in futures for path in future.result()]
                self._reply(route, protocol.Done(probe, saved, id=request_id))

    def _end_case(self, now: float) -> list[Future[list[str]]]:
        while any(probe.queue for probe in self._roster.probes.values()):
            self.step(now, patient=False)
        self._registrar.stop()
        self._fetal.clear()
        return [
            saving for name, probe in self._roster.probes.items() for saving in self._case.save(name, probe.pipeline)
        ]

    def _begin_case(self, name: str | None) -> None:
        was_recording = self._case.recorder is not None
        self._roster = Roster(self._settings.configs, self._model)
        self._registrar = Registrar(self._outlet.endpoint, self._roster)
        self._case.begin(name)
        log.info("The case %s begins.", self._case.name)
        if was_recording:
            self._start_recording()

    def _start_recording(self) -> None:
        self._case.start_recording()
        for name, probe in self._roster.probes.items():
            events: list[Event] = [Configure(probe.pipeline.config), *[Command("pause")] * probe.pipeline.paused]
            for event in events:
                self._case.record(intake.to_record(name, probe.source, Entry(event, 0), None))
        if ct := self._registrar.as_record():
            self._case.record(Record("", ct=ct.ct), ct.data)
        if self._roster.probes:
            self._checkpoint()  # The recording lacks the frames so far, but resuming should not.

    def _checkpoint(self) -> None:
        self._case.start_checkpoint(resume.state_of(self._roster, self._registrar.as_record()))

    def _resume(self, now: float) -> None:
        recording = resume.last_recording(self._case.lock(), self._settings.case)
        if recording.about["model"] != self._model.name:
            raise SonostreamError(
                f"{recording.path} was made with the model {recording.about['model']}. Give that --model."
            )
        end, ct = resume.resume(recording, self._roster, self._model, now)
        self._case.begin(recording.about["name"], recording.about["id"])
        self._case.start_recording((recording.path, end))
        if ct and ct.ct:
            self._registrar.load(ct.ct, ct.data)
        self._checkpoint()
