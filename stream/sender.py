"""Sends frames to the server, and learns each one's fate."""

import time
import uuid
from collections import Counter, deque
from typing import Any, Self, cast

import msgspec
import numpy as np

from sonostream.engine.arrays import Matrix
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Drop, Frame, Pose
from sonostream.engine.picture.pixels import check_layout
from sonostream.stream import protocol
from sonostream.stream.connection import Connection, Where
from sonostream.stream.protocol import Part, Source, encode

_CALIBRATIONS = ("ImageToProbe", "ImageToTransducer", "TransducerToProbe")  # Often sent only once.
_RETRY_S = 1.0
_STARTUP_S = 120.0  # A server that listens but does not answer yet is compiling its kernels.
_MAX_HELD_BYTES = 128 << 20


class Sender:
    """A scanner's end of the wire. Use it from one thread, in a `with` block.

    A `live` sender never waits: if the server falls behind, the oldest frames are dropped and counted.
    A `replay` sender waits for credit and loses nothing. Both resend after a lost connection.

    fates: how many frames met each fate. problems: the latest message for each reason to skip one.
    """

    def __init__(
        self,
        config: Config | None = None,
        server: Where = None,
        probe: str | None = None,
        source: Source = "live",
        timeout_s: float = 10.0,
    ) -> None:
        self.probe = probe or source
        self.fates: Counter[str] = Counter()
        self.problems: dict[str, str] = {}
        self._calibrations: dict[str, Matrix] = {}
        self._id, self._source, self._timeout_s = uuid.uuid4().hex, source, timeout_s
        self._config = msgspec.to_builtins(config)
        self._outbox: dict[int, list[Part]] = {}  # Everything whose fate is not yet known, by number.
        self._with_pixels: deque[int] = deque()
        self._held_bytes = self._last_seq = self._sent_seq = self._settled_seq = 0
        self._welcome: protocol.Welcome | None = None
        self._open = False
        self._heard_at, self._retry_at = time.monotonic(), 0.0
        self._connection = Connection(server)
        try:
            if not self._connection.writable(timeout_s):
                raise self._connection.silence()
            while self._welcome is None:
                self._wait(_STARTUP_S if self._connection.writable(0) else timeout_s)
        except BaseException:
            self._connection.close()
            raise
        self.already_compounded: int = self._welcome.compounded
        """The frames that the probe's volume held when this sender joined it."""

    def send(self, event: Frame | Pose | Drop) -> int:
        """Returns the event's sequence number. The pixels are copied, so their buffer may be reused."""
        parts = self._encoded(event, self._last_seq + 1)
        if not self._outbox:
            self._heard_at = time.monotonic()
            self._retry_at = self._heard_at + _RETRY_S
        while self._source == "replay" and self._welcome and len(self._outbox) >= self._welcome.credit:
            self._wait(self._timeout_s)
        self._last_seq += 1
        self._outbox[self._last_seq] = parts
        if len(parts) > 1:
            self._with_pixels.append(self._last_seq)
            self._held_bytes += len(parts[1])
        self._pump(0)
        while self._source == "live" and self._held_bytes > _MAX_HELD_BYTES:
            oldest = self._release_oldest_pixels()
            self._outbox[oldest] = encode(protocol.Dropped(self._id, oldest))
        return self._last_seq

    def poll(self) -> None:
        """Take in acknowledgements and resend, for a sender that has nothing to send just now."""
        self._pump(0)

    def flush(self) -> None:
        """Wait until the server has dealt with everything sent."""
        self._heard_at = time.monotonic()
        while self._outbox:
            self._wait(self._timeout_s)

    def close(self) -> None:
        self._connection.try_send(encode(protocol.Bye(self._id)))
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.flush()
        finally:
            self.close()

    def _encoded(self, event: Frame | Pose | Drop, seq: int) -> list[Part]:
        if isinstance(event, Drop):
            return encode(protocol.Dropped(self._id, seq, cast(Any, event.reason), event.message))
        time_s, transforms, statuses = (float(event.time_s), protocol.flattened(event.transforms), dict(event.statuses))
        if isinstance(event, Pose):
            self._calibrations |= {name: np.array(m) for name, m in event.transforms.items() if name in _CALIBRATIONS}
            return encode(protocol.PoseHeader(self._id, seq, time_s, transforms, statuses))
        shape, dtype = event.pixels.shape, event.pixels.dtype.name
        check_layout(shape, dtype)
        header = protocol.FrameHeader(
            self._id, seq, shape, dtype, time_s, transforms, statuses, bool(event.image_valid)
        )
        return encode(header, event.pixels)

    def _wait(self, patience_s: float) -> None:
        self._pump(0.05)
        if time.monotonic() - self._heard_at > patience_s:
            raise self._connection.silence()

    def _pump(self, timeout_s: float) -> None:
        self._transmit()
        while reply := self._connection.receive(timeout_s):
            self._heard_at, timeout_s = time.monotonic(), 0
            self._retry_at = self._heard_at + _RETRY_S
            self._handle(reply[0])
        if (self._outbox or not self._open) and time.monotonic() >= self._retry_at:
            hello = protocol.Hello(self._id, self.probe, self._source, self._settled_seq + 1, self._config)
            self._open = False
            if self._connection.try_send(encode(hello)):
                self._retry_at = time.monotonic() + _RETRY_S
        self._transmit()

    def _transmit(self) -> None:
        while self._open and self._sent_seq < self._last_seq:
            if not self._connection.try_send(self._outbox[self._sent_seq + 1]):
                return
            self._sent_seq += 1

    def _handle(self, reply: protocol.ToClient) -> None:
        match reply:
            case protocol.Welcome():
                if self._welcome and self._welcome.case != reply.case:
                    self._join_new_case()
                self._welcome, self._open = reply, True
                self._sent_seq = max(reply.received_seq, self._settled_seq)
            case protocol.Fate():
                self._settle(reply)
            case protocol.Failure(code="reopen"):
                self._open, self._retry_at = False, 0.0
            case protocol.Failure():
                raise SonostreamError(f"The server refused: {reply.message}")

    def _join_new_case(self) -> None:
        """Frames from before it may show another patient, so they are never resent."""
        if self._source == "replay":
            raise SonostreamError("The server has begun a new case, or restarted without --resume. The replay stopped.")
        while self._with_pixels:
            seq = self._release_oldest_pixels()
            self._outbox[seq] = encode(
                protocol.Dropped(self._id, seq, "earlier_case", "The frame is from before this case began.")
            )
        if self._calibrations:
            self._last_seq += 1
            self._outbox[self._last_seq] = self._encoded(Pose(self._calibrations, 0.0), self._last_seq)

    def _settle(self, fate: protocol.Fate) -> None:
        """Fates come in order, so any that was skipped over was lost with a connection."""
        while self._settled_seq < min(fate.seq, self._last_seq):
            self._settled_seq += 1
            if self._with_pixels and self._with_pixels[0] == self._settled_seq:
                self._release_oldest_pixels()
            del self._outbox[self._settled_seq]
            if fate.fate != "applied":
                self.fates[fate.fate if self._settled_seq == fate.seq else "unknown"] += 1
        self._sent_seq = max(self._sent_seq, self._settled_seq)
        if fate.message:
            self.problems[fate.fate] = fate.message

    def _release_oldest_pixels(self) -> int:
        seq = self._with_pixels.popleft()
        self._held_bytes -= len(self._outbox[seq][1])
        return seq
