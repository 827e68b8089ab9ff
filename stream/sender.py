"""Sends frames to the server, and learns each one's fate.

A message is kept beyond its fate, until the server has saved the case with it. So a server that is killed and
resumed gets back whatever it had not saved yet.
"""

import logging
import time
import uuid
from collections import Counter
from enum import Enum, auto
from typing import Any, Self, cast

import numpy as np

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import as_builtins
from sonostream.engine.config import MAX_TRANSFORMS, Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Drop, Frame, Pose, Scan
from sonostream.engine.picture.pixels import check_layout
from sonostream.stream import protocol
from sonostream.stream.connection import Connection, NoServerError, Where
from sonostream.stream.outbox import MAX_BYTES, MAX_MESSAGES, Kept, Outbox
from sonostream.stream.parts import Part, flattened
from sonostream.stream.protocol import encode
from sonostream.stream.results import map_to_wire, volume_header
from sonostream.stream.status import Origin

_RETRY_S = 1.0
_STARTUP_S = 120.0  # A server that listens but does not answer yet is compiling its kernels.

log = logging.getLogger("sonostream")


class LinkState(Enum):
    """The state of a sender's link to the server."""

    CLOSED = auto()  # A hello is due.
    GREETING = auto()  # A hello has gone, and no welcome has come.
    OPEN = auto()
    ENDED = auto()  # A replay's case has ended. It sends nothing more.


_TRANSITIONS: dict[tuple[LinkState, str], LinkState] = {
    (LinkState.CLOSED, "hello"): LinkState.GREETING,
    (LinkState.CLOSED, "welcome"): LinkState.OPEN,
    (LinkState.GREETING, "welcome"): LinkState.OPEN,
    (LinkState.GREETING, "silence"): LinkState.CLOSED,
    (LinkState.OPEN, "silence"): LinkState.CLOSED,
    (LinkState.OPEN, "reopen"): LinkState.CLOSED,
    (LinkState.OPEN, "replay's case ended"): LinkState.ENDED,
}
"""Any other pair leaves the link as it is."""


class Sender:
    """A scanner's end of the wire. Use it from one thread, in a `with` block.

    A `live` sender never waits: if the server falls behind, the oldest frames are dropped and counted.
    A `replay` sender waits for credit and loses nothing. Both resend after a lost connection.

    doubt: why no registration to these frames may be trusted, as when a recording's landmark check failed.
    fates: how many frames met each fate.
    problems: the latest message for each reason to skip one.
    already_compounded: the frames that the probe's volume held when this sender joined it.
    """

    def __init__(
        self,
        config: Config | None = None,
        server: Where = None,
        probe: str | None = None,
        source: Origin = "live",
        timeout_s: float = 10.0,
        doubt: str = "",
    ) -> None:
        check_kind(config, Config | None, "a Config, as read_config gives")
        self.probe = probe or source
        self.fates: Counter[str] = Counter()
        self.problems: dict[str, str] = {}
        self._id = uuid.uuid4().hex
        self._origin = source
        self._timeout_s = timeout_s
        self._config = as_builtins(config)
        self._doubt = doubt
        self._last_poses: dict[str, tuple[int, Pose]] = {}  # By transform, with its message's number.
        self._outbox = Outbox()
        self._link = LinkState.CLOSED
        self._welcome: protocol.Welcome | None = None
        self._sent_seq = 0
        self._settled_seq = 0  # Every fate up to here is counted.
        self._answered_seq = 0  # The same, by the server that runs now. It is lower after a resume.
        self._sync_asked = False
        self._poses_lost = False
        self._heard_at = time.monotonic()
        self._retry_at = 0.0
        self._connection = Connection(server)
        try:
            self.already_compounded = self._first_welcome().compounded
        except BaseException:
            self._connection.close()
            raise

    @property
    def case(self) -> str:
        """The id of the case that its frames go to."""
        return self._welcome.case if self._welcome else ""

    def send(self, event: Frame | Scan | Pose | Drop) -> int:
        """Sends an event, and returns its number. The pixels are copied, so their buffer may be reused."""
        check_kind(event, Frame | Scan | Pose | Drop, "a Frame, a Scan or a Pose")
        if self._answered_seq == self._outbox.last_seq:
            self._start_listening()
        if self._origin == "replay":
            self._wait_for_room()
        self._keep(event)
        seq = self._outbox.last_seq
        self._pump(0)
        if self._origin == "live":
            self._make_room()
        return seq

    def poll(self) -> None:
        """Takes in acknowledgements and resends, for a sender that has nothing to send just now."""
        self._pump(0)

    def flush(self) -> None:
        """Waits until the server has dealt with everything sent."""
        self._heard_at = time.monotonic()
        while self._answered_seq < self._outbox.last_seq:
            self._wait(self._timeout_s)

    def close(self) -> None:
        """Leaves at once. Leaving a `with` block first waits until everything is dealt with and saved."""
        self._connection.try_send(encode(protocol.Bye(self._id)))
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.flush()
                self._wait_until_saved()
        finally:
            self.close()

    def _first_welcome(self) -> protocol.Welcome:
        if not self._connection.writable(self._timeout_s):
            raise self._connection.silence()
        while self._welcome is None:
            self._wait(_STARTUP_S if self._connection.writable(0) else self._timeout_s)
        return self._welcome

    def _keep(self, event: Frame | Scan | Pose | Drop) -> None:
        parts = self._encoded(event, self._outbox.last_seq + 1)
        if len(parts[0]) > protocol.MAX_HEADER_BYTES:  # The server could not tell which message it had refused.
            raise SonostreamError(f"The transforms and statuses take over {protocol.MAX_HEADER_BYTES:,} bytes.")
        self._outbox.add(Kept(parts, is_pose=isinstance(event, Pose), kept_at=time.monotonic()))
        if isinstance(event, Pose):
            self._remember(event)

    def _remember(self, pose: Pose) -> None:
        for name, matrix in pose.transforms.items():
            if name in self._last_poses or len(self._last_poses) < MAX_TRANSFORMS:
                alone = Pose({name: np.array(matrix)}, pose.time_s, {name: pose.statuses.get(name, "OK")})
                self._last_poses[name] = self._outbox.last_seq, alone

    def _repeat_last_poses(self) -> None:
        """A calibration is often sent only once. The server tells it from a tracked pose, which is stale by now."""
        for seq, pose in list(self._last_poses.values()):
            if seq <= self._outbox.released_seq:
                self._keep(pose)

    def _encoded(self, event: Frame | Scan | Pose | Drop, seq: int) -> list[Part]:
        if isinstance(event, Drop):
            return encode(protocol.Dropped(self._id, seq, reason=cast(Any, event.reason), message=event.message))
        common: dict[str, Any] = {
            "sender": self._id,
            "seq": seq,
            "time_s": float(event.time_s),
            "transforms": flattened(event.transforms),
            "statuses": dict(event.statuses),
        }
        if isinstance(event, Pose):
            return encode(protocol.PoseHeader(**common))
        common["image_valid"] = bool(event.image_valid)
        if isinstance(event, Scan):
            volume = volume_header(event.volume)
            scan = protocol.ScanHeader(
                shape=volume.shape, dtype=volume.dtype, voxel_to_reference=volume.voxel_to_reference, **common
            )
            return encode(scan, event.volume.voxels)
        shape = event.pixels.shape
        dtype = event.pixels.dtype.name
        check_layout(shape, dtype)
        if event.bone_map is None:
            return encode(protocol.FrameHeader(shape=shape, dtype=dtype, **common), event.pixels)
        return encode(
            protocol.FrameHeader(shape=shape, dtype=dtype, has_map=True, **common), event.pixels, map_to_wire(event)
        )

    def _wait_for_room(self) -> None:
        """A replay's way to stay within its credit and its memory."""
        assert self._welcome is not None
        self._raise_if_ended()
        while self._outbox.last_seq - self._answered_seq >= self._welcome.credit or self._outbox.is_full:
            self._wait(self._timeout_s)

    def _make_room(self) -> None:
        """A live sender's way to stay within its memory: it gives up what matters least, oldest first."""
        outbox = self._outbox
        while outbox.is_full:
            oldest_seq = outbox.released_seq + 1
            image_seq = outbox.oldest_image
            if oldest_seq <= self._settled_seq:
                self._release(oldest_seq)
            elif image_seq and image_seq < outbox.last_seq and len(outbox) <= MAX_MESSAGES:
                outbox.replace_oldest_image(encode(protocol.Dropped(self._id, image_seq)))
            else:
                self._poses_lost |= outbox[oldest_seq].is_pose
                self._settle(protocol.Fate(oldest_seq, "overload", "The server was away for too long."))
                self._release(oldest_seq)

    def _wait_until_saved(self) -> None:
        try:
            while len(self._outbox) and self._link is not LinkState.ENDED:
                self._ask_for_sync()
                self._wait(self._timeout_s)
        except NoServerError:
            log.warning("The server went away. It may not have saved the last second of frames.")
        except SonostreamError:
            if self._link is not LinkState.ENDED:
                raise

    def _ask_for_sync(self) -> None:
        if self._link is LinkState.OPEN and not self._sync_asked and self._answered_seq > self._outbox.released_seq:
            self._sync_asked = self._connection.try_send(encode(protocol.Sync(self._id)))

    def _wait(self, patience_s: float) -> None:
        self._raise_if_ended()
        self._pump(0.05)
        if time.monotonic() - self._heard_at > patience_s:
            raise self._connection.silence()

    def _raise_if_ended(self) -> None:
        if self._link is LinkState.ENDED:
            raise SonostreamError("The server has begun a new case, or restarted without --resume. The replay stopped.")

    def _change_link(self, cause: str) -> None:
        self._link = _TRANSITIONS.get((self._link, cause), self._link)

    def _start_listening(self) -> None:
        self._heard_at = time.monotonic()
        self._retry_at = self._heard_at + _RETRY_S

    def _pump(self, timeout_s: float) -> None:
        """Sends what can be sent, and takes in the replies. It waits at most this long for the first."""
        self._transmit()
        while answer := self._connection.receive(timeout_s):
            timeout_s = 0
            self._start_listening()
            self._handle(answer[0])
        expects_reply = len(self._outbox) or self._link is LinkState.GREETING
        if expects_reply and time.monotonic() >= self._retry_at:
            self._change_link("silence")
        self._transmit()

    def _transmit(self) -> None:
        if self._link is LinkState.CLOSED:
            self._say_hello()
        while self._link is LinkState.OPEN and self._sent_seq < self._outbox.last_seq:
            if not self._connection.try_send(self._outbox[self._sent_seq + 1].parts):
                return
            self._sent_seq += 1
        if self._outbox.size_bytes > MAX_BYTES // 2 or len(self._outbox) > MAX_MESSAGES // 2:
            self._ask_for_sync()

    def _say_hello(self) -> None:
        if not self._connection.writable(0):
            return
        hello = protocol.Hello(
            sender=self._id,
            probe=self.probe,
            source=self._origin,
            next_seq=self._outbox.released_seq + 1,
            config=self._config,
            keeps=True,
            token=self._connection.token(),
            doubt=self._doubt,
        )
        if self._connection.try_send(encode(hello)):
            self._change_link("hello")
            self._retry_at = time.monotonic() + _RETRY_S

    def _handle(self, reply: protocol.ToClient) -> None:
        match reply:
            case protocol.Welcome():
                self._open(reply)
            case protocol.Fate():
                self._settle(reply)
                if not (self._welcome and self._welcome.releases):
                    self._release(self._settled_seq)
            case protocol.Released():
                self._sync_asked = False
                self._release(min(reply.seq, self._settled_seq))
            case protocol.Failure(code="reopen"):
                self._change_link("reopen")
            case protocol.Failure():
                raise SonostreamError(f"The server refused: {reply.message}")

    def _open(self, welcome: protocol.Welcome) -> None:
        self._change_link("welcome")
        if self._welcome and self._welcome.case != welcome.case:
            self._join_new_case(began_by=time.monotonic() - welcome.case_age_s)
        self._welcome = welcome
        self._sync_asked = False
        self._sent_seq = max(welcome.received_seq, self._outbox.released_seq)
        self._answered_seq = min(self._settled_seq, self._sent_seq)
        if self._poses_lost:
            self._repeat_last_poses()
        self._poses_lost = False

    def _join_new_case(self, began_by: float) -> None:
        """Frames from before it may show another patient, so they are never resent."""
        if self._origin == "replay":
            self._change_link("replay's case ended")
            self._raise_if_ended()
        self._release(self._settled_seq)
        while (seq := self._outbox.oldest_image) and self._outbox[seq].kept_at <= began_by:
            dropped = protocol.Dropped(self._id, seq, "earlier_case", "The frame is from before this case began.")
            self._outbox.replace_oldest_image(encode(dropped))
        self._poses_lost = True

    def _settle(self, fate: protocol.Fate) -> None:
        """Counts a fate once. Fates come in order, so any that was skipped over was lost with a connection."""
        seq = min(fate.seq, self._outbox.last_seq)
        self._answered_seq = max(self._answered_seq, seq)
        while self._settled_seq < seq:
            self._settled_seq += 1
            if not self._outbox[self._settled_seq].is_pose:
                self.fates[fate.fate if self._settled_seq == fate.seq else "unknown"] += 1
        if fate.message:
            self.problems[fate.fate] = fate.message

    def _release(self, through_seq: int) -> None:
        self._outbox.release(through_seq)
        self._sent_seq = max(self._sent_seq, self._outbox.released_seq)
        self._answered_seq = max(self._answered_seq, self._outbox.released_seq)
