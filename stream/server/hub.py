"""The server's logic, without sockets or a clock: messages in, messages out."""

import logging
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Command, Drop, Event, Frame, Pose
from sonostream.engine.pipeline import Result
from sonostream.engine.pixels import check_layout
from sonostream.stream import protocol
from sonostream.stream.protocol import Part, ProtocolError, encode
from sonostream.stream.server.fetal_desk import FetalDesk
from sonostream.stream.server.probe import CREDIT, Entry, ProbeState
from sonostream.stream.server.readout import bricks_message, result_message
from sonostream.stream.server.registrar import Registrar
from sonostream.stream.server.roster import Roster

log = logging.getLogger("sonostream")


class Outlet(Protocol):
    address: str
    publish_port: int

    def reply(self, route: bytes, parts: Sequence[Part]) -> None: ...

    def wanted(self, topic: bytes) -> bool: ...

    def publish(self, topic: bytes, parts: Sequence[Part]) -> None: ...


class Hub:
    def __init__(self, outlet: Outlet, config: Config, model: BoneModel, fetal_model: Path | None = None) -> None:
        self._outlet, self._roster = outlet, Roster(config, model)
        self._id = uuid.uuid4().hex
        self._rejected = 0
        self.registrar = Registrar(outlet.address, self._roster)
        self.fetal = FetalDesk(outlet.address, fetal_model, outlet.reply, outlet.publish)

    @property
    def busy(self) -> bool:
        return any(probe.queue for probe in self._roster.probes.values())

    def receive(self, route: bytes, parts: Sequence[Part], now: float) -> None:
        request_id = 0
        try:
            message = _decode(parts)
            request_id = getattr(message, "id", 0)
            self._dispatch(route, message, parts[1:], now)
        except ProtocolError as error:
            self._rejected += 1
            if self._rejected.bit_count() == 1:  # Ever more rarely, so that a flood cannot fill the log.
                log.warning("Rejected message %d. %s", self._rejected, error)
            request_id = error.fields.get("id", 0) if isinstance(error.fields.get("id"), int) else 0
            self._outlet.reply(route, encode(protocol.Failure("malformed", str(error), id=request_id)))
        except SonostreamError as error:
            self._outlet.reply(route, encode(protocol.Failure("refused", str(error), id=request_id)))
        except Exception as error:  # A fault of ours must not cost the volume.
            log.exception("A message could not be handled.")
            self._outlet.reply(route, encode(protocol.Failure("refused", f"Internal error: {error!r}", id=request_id)))

    def step(self, now: float) -> None:
        """Give each probe one frame's worth of work, so that none starves another."""
        for probe in self._roster.probes.values():
            while probe.queue:
                entry, result = probe.step(now)
                self._announce(probe, entry, result)
                if isinstance(entry.event, Frame):
                    break

    def status(self, now: float, request_id: int = 0) -> protocol.Status:
        probes = self._roster.probes
        counts = {name: probe.counts() for name, probe in probes.items()}
        details = {name: probe.details(now) for name, probe in probes.items()}
        return protocol.Status(
            counts, details, self._rejected, self.registrar.state(), self.fetal.held(), id=request_id
        )

    def _dispatch(self, route: bytes, message: protocol.ToServer, arrays: Sequence[Part], now: float) -> None:
        reply, roster = self._outlet.reply, self._roster
        match message:
            case protocol.Numbered():
                self._enqueue(route, message, arrays, now)
            case protocol.Hello():
                session = roster.admit(message, route, now)
                compounded = roster.probes[session.probe].pipeline.compounded
                reply(
                    route,
                    encode(
                        protocol.Welcome(self._id, self._outlet.publish_port, CREDIT, session.received_seq, compounded)
                    ),
                )
                for fate in session.fates:
                    if fate.seq >= message.next_seq:
                        reply(route, encode(fate))
            case protocol.Bye():
                if leaving := roster.sessions.get(message.sender):
                    leaving.heard_at = float("-inf")
            case protocol.Greet():
                reply(route, encode(protocol.Welcome(self._id, self._outlet.publish_port, CREDIT, id=message.id)))
            case protocol.GetStatus():
                reply(route, encode(self.status(now, message.id)))
            case protocol.Do():
                roster.find(message.probe).add(Entry(Command(message.action), now, request=(route, message.id)))
            case protocol.GetBricks():
                reply(route, bricks_message(roster.find(message.probe), message))
            case _ if isinstance(message, protocol.FetalRequest):
                self.fetal.handle(route, message, arrays)
            case protocol.LoadCt():
                self.registrar.load(message, arrays[0] if arrays else b"")
                reply(route, encode(protocol.Done(id=message.id)))
            case protocol.GetCt():
                reply(route, self.registrar.ct_message(message.id))
            case protocol.PostRegistration():
                self.registrar.post(message)
                reply(route, encode(protocol.Done(id=message.id)))
            case protocol.GetLatest():
                probe = roster.find(message.probe)
                if probe.latest is None:
                    raise SonostreamError(f"Probe {probe.name} has no mapped frame yet.")
                reply(route, result_message(probe.name, *probe.latest, with_frame=True, request_id=message.id))

    def _enqueue(self, route: bytes, message: protocol.Numbered, arrays: Sequence[Part], now: float) -> None:
        session = self._roster.sessions.get(message.sender)
        if session is None or message.seq > session.received_seq + 1:
            cause = f"Message {session.received_seq + 1} is missing" if session else "This sender is unknown"
            self._outlet.reply(route, encode(protocol.Failure("reopen", f"{cause}. Send a hello, then resend.")))
            return
        session.route, session.heard_at = route, now
        if message.seq > session.received_seq:
            session.received_seq = message.seq
            self._roster.probes[session.probe].add(Entry(_event(message, arrays), now, session, message.seq))
        self._outlet.reply(route, encode(protocol.Received(message.seq)))

    def _announce(self, probe: ProbeState, entry: Entry, result: Result | None) -> None:
        if result and result.map:
            for kind in ("result", "frame"):
                if self._outlet.wanted(topic := f"{kind}/{probe.name}/".encode()):
                    self._outlet.publish(topic, result_message(probe.name, entry, result, kind == "frame"))
        if entry.session:
            fate = (
                protocol.Fate(entry.seq, result.fate, result.message) if result else protocol.Fate(entry.seq, "applied")
            )
            entry.session.fates.append(fate)
            self._outlet.reply(entry.session.route, encode(fate))
        if entry.request:
            self._outlet.reply(entry.request[0], encode(protocol.Done(probe.name, id=entry.request[1])))


def _decode(parts: Sequence[Part]) -> protocol.ToServer:
    """A frame whose header is wrong is still counted, if its sender and number can be read."""
    try:
        return protocol.decode_request(parts)
    except ProtocolError as error:
        if error.fields.get("type") != "frame":
            raise
        try:
            stand_in = {**error.fields, "type": "drop", "reason": "malformed", "message": str(error)}
            return msgspec.convert(stand_in, protocol.Dropped)
        except msgspec.ValidationError:
            raise error from None


def _event(message: protocol.Numbered, arrays: Sequence[Part]) -> Event:
    if isinstance(message, protocol.Dropped):
        return Drop(message.reason, " ".join(message.message.split())[:500])
    if isinstance(message, protocol.PoseHeader):
        return Pose(protocol.matrices(message.transforms), message.time_s, message.statuses)
    assert isinstance(message, protocol.FrameHeader)
    try:
        check_layout(message.shape, message.dtype)
        pixels = protocol.array_from(arrays[0] if arrays else b"", message.shape, message.dtype)
    except SonostreamError as error:
        return Drop("malformed", f"Frame {message.seq}: {error}")
    return Frame(pixels, protocol.matrices(message.transforms), message.time_s, message.statuses, message.image_valid)
