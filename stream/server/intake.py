"""Takes in what senders send. What is malformed gets a fate too, so that nothing is ever left waiting."""

from collections.abc import Sequence

import msgspec

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Drop, Frame, Pose, Scan
from sonostream.stream import protocol, results
from sonostream.stream.cases.case import Case, Phase
from sonostream.stream.cases.handover import FROZEN_FROM_BEFORE, scan_image
from sonostream.stream.cases.probes import CREDIT, ProbeQueue
from sonostream.stream.cases.sessions import Queued, Session
from sonostream.stream.parts import Part, ProtocolError
from sonostream.stream.protocol import encode
from sonostream.stream.server.access import Caller
from sonostream.stream.server.outlet import Outlet
from sonostream.stream.server.publishing import publish_raw

MAX_UNSAVED_BYTES = 512 << 20
_MOST_QUEUED = 20_000
_MOST_DEFERRED_HELLOS = 256
_LONGEST_MESSAGE = 500


class _Malformed(protocol.Numbered, frozen=True, tag="malformed"):
    """A stand-in for a numbered message whose header is wrong. is_pose: it stood for no image."""

    problem: str
    is_pose: bool


def decode(parts: Sequence[Part]) -> protocol.ToServer | _Malformed:
    """A message's header. A numbered one that is wrong still takes its place, if its sender and number can be read."""
    try:
        return protocol.decode_request(parts)
    except ProtocolError as error:
        kind = error.fields.get("type")
        if kind not in ("frame", "scan", "pose", "drop"):
            raise
        stand_in = {**error.fields, "type": "malformed", "problem": str(error), "is_pose": kind == "pose"}
        try:
            return msgspec.convert(stand_in, _Malformed)
        except msgspec.ValidationError:
            raise error from None


class Intake:
    """The server's side of every sender's link. While a case ends, it takes nothing in.

    server_id: changes on a restart.
    """

    def __init__(self, outlet: Outlet, server_id: str) -> None:
        self._outlet = outlet
        self._server_id = server_id
        self._deferred: dict[bytes, tuple[protocol.Hello, Caller]] = {}
        self._turned_away: set[bytes] = set()

    def welcome(self, case: Case, now: float) -> protocol.Welcome:
        age_s = now - case.opened_at
        return protocol.Welcome(self._server_id, self._outlet.publish_port, CREDIT, case=case.info.id, case_age_s=age_s)

    def hello(self, case: Case, hello: protocol.Hello, caller: Caller, now: float) -> None:
        if case.phase is not Phase.OPEN:
            if len(self._deferred) < _MOST_DEFERRED_HELLOS:
                self._deferred[caller.route] = hello, caller
            return
        session = case.roster.admit(hello, caller.owner, caller.route, now)
        welcome = msgspec.structs.replace(
            self.welcome(case, now),
            received_seq=session.received_seq,
            compounded=case.roster.probes[session.probe].pipeline.compounded,
            releases=session.keeps,
        )
        self._reply(caller.route, welcome)
        for fate in session.fates:
            if fate.seq >= hello.next_seq:
                self._reply(caller.route, fate)
        if session.keeps and session.released_seq >= hello.next_seq:
            session.release_owed = True
            case.owed.add(session)

    def numbered(self, case: Case, message: protocol.Numbered, part: Part, caller: Caller, now: float) -> None:
        session = self._session(case, message.sender, caller)
        if session is None:
            return
        probe = case.roster.probes[session.probe]
        if message.seq > session.received_seq + 1:
            self._ask_to_reopen(caller.route, f"Message {session.received_seq + 1} is missing.")
            return
        if len(probe.queue) >= _MOST_QUEUED:
            self._ask_to_reopen(caller.route, "Too many messages are waiting.")
            return
        session.route = caller.route
        session.heard_at = now
        recording = case.recorder.is_on
        if message.seq > session.received_seq:
            case.mark_used()
            queued = Queued(None, now, session=session, message=message, receipt_owed=recording)
            _fill(queued, case, probe, message, part)
            session.expect(queued)
            publish_raw(self._outlet, case, probe.name, queued)
            probe.add(queued)
        if not recording:
            self._reply(caller.route, protocol.Received(message.seq))

    def sync(self, case: Case, sender: str, caller: Caller) -> None:
        session = self._session(case, sender, caller)
        if session is None:
            return

        def tell(problem: str) -> None:
            session.release_owed = session.keeps
            case.owed.add(session)

        case.saver.save_soon(tell)

    def bye(self, case: Case, sender: str, caller: Caller) -> None:
        session = case.roster.sessions.get(sender)
        if session and _is_own(session, caller):
            session.leave()

    def acknowledge(self, case: Case) -> None:
        """Sends every acknowledgement that is due."""
        for session in case.owed:
            for acknowledgement in session.due():
                self._reply(session.route, acknowledgement)
        case.owed = {session for session in case.owed if session.owes}

    def reopen(self, case: Case, now: float) -> None:
        """Turns to the senders that were put off while a case ended. This one is open."""
        for route in self._turned_away - self._deferred.keys():
            self._ask_to_reopen(route, "The server was changing its case.")
        deferred = list(self._deferred.values())
        self._turned_away.clear()
        self._deferred.clear()
        for hello, caller in deferred:
            try:
                self.hello(case, hello, caller, now)
            except SonostreamError as error:
                self._reply(caller.route, protocol.Failure("refused", str(error)))

    def _session(self, case: Case, sender: str, caller: Caller) -> Session | None:
        """The sender's session, if its messages can be taken in. Otherwise it will be asked to send them again."""
        session = case.roster.sessions.get(sender)
        if session is None or not _is_own(session, caller):
            self._ask_to_reopen(caller.route, "This sender is unknown.")
            return None
        if case.phase is not Phase.OPEN:
            self._turned_away.add(session.route)
            return None
        return session

    def _ask_to_reopen(self, route: bytes, cause: str) -> None:
        self._reply(route, protocol.Failure("reopen", f"{cause} Send a hello, then resend."))

    def _reply(self, route: bytes, message: protocol.Reply) -> None:
        if route:  # A sender that was restored from the disk has none until it says hello.
            self._outlet.reply(route, encode(message))


def _is_own(session: Session, caller: Caller) -> bool:
    """Only a hello carries the token, so later messages are known by their connection. A restored sender has none."""
    return bool(session.route) and (caller.route == session.route or caller.owner == session.owner)


def _fill(queued: Queued, case: Case, probe: ProbeQueue, message: protocol.Numbered, part: Part) -> None:
    """Gives a queued message its event, and its pixels if they may be kept."""
    if isinstance(message, _Malformed) and message.is_pose:
        queued.fate = protocol.Fate(message.seq, "malformed", message.problem)
        return
    event = queued.event = _event(message, part)
    if not isinstance(event, Frame | Scan):
        return
    image = event.pixels if isinstance(event, Frame) else scan_image(event)
    if isinstance(event, Scan) and probe.waiting_bytes + case.saver.attachment_bytes > MAX_UNSAVED_BYTES:
        queued.event = Drop("overload", "3-D scans came faster than the disk could take them.")
    elif probe.origin == "live" and case.handover.is_from_before(probe.name, image, probe.last_image):
        queued.event = FROZEN_FROM_BEFORE
    else:
        queued.data = part
        probe.last_image = image


def _event(message: protocol.Numbered, part: Part) -> Frame | Scan | Pose | Drop:
    try:
        match message:
            case protocol.FrameHeader():
                return results.frame_from_wire(message, part)
            case protocol.ScanHeader():
                return results.scan_from_wire(message, part)
            case protocol.PoseHeader():
                return results.pose_from_wire(message)
            case protocol.Dropped():
                return Drop(message.reason, _one_line(message.message))
    except SonostreamError as error:
        return Drop("malformed", f"Frame {message.seq}: {error}")
    assert isinstance(message, _Malformed)
    return Drop("malformed", _one_line(message.problem))


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_LONGEST_MESSAGE]
