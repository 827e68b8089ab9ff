"""Receives what the server publishes: each frame's result, the tools, or the senders' own events."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Self

import zmq

from sonostream.engine.events import Frame, Pose
from sonostream.stream import protocol
from sonostream.stream.connection import NoServerError, Where, receive_parts
from sonostream.stream.control import Control
from sonostream.stream.parts import Part
from sonostream.stream.results import NumberedDetection, Update, detection_from_wire, frame_from_wire, pose_from_wire

_SILENCE_S = 2.0
_POLL_S = 0.25
FRESH_S = 0.75  # The server publishes the tools at least four times a second.
_RAW_BACKLOG = 512
_TOOLS_BACKLOG = 1024


class _Subscription:
    """A socket on some topics and the heartbeat. It finds a restarted server by itself."""

    def __init__(self, server: Where, topics: Sequence[str], patience_s: float, backlog: int = 16) -> None:
        self.status: protocol.Status | None = None
        """The latest heartbeat, or None while the server is silent."""
        self.case = ""
        """The id of the case that the latest message came from."""
        self._topics = [*topics, "status"]
        self._backlog = backlog
        self._control = Control(server, timeout_s=patience_s)
        self._socket: zmq.Socket | None = None
        self._server_id = ""
        self._heard_at = 0.0
        try:
            # The server answers a subscription, so no later result is missed.
            self._join().poll(int(1000 * max(patience_s, 1)))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None
        self._control.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _messages(self, timeout_s: float | None) -> Iterator[tuple[protocol.ToClient, list[Part]]]:
        """Each message and its arrays, until the time is up and none waits."""
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while self._socket is not None:
            wait_s = min(max(deadline - time.monotonic(), 0), _POLL_S)
            if self._socket.poll(int(1000 * wait_s)):
                _, header, *arrays = receive_parts(self._socket)
                yield self._noted(protocol.decode_reply([header])), arrays
                continue
            if time.monotonic() - self._heard_at > _SILENCE_S:
                self._look_for_server()
            if time.monotonic() >= deadline:
                return

    def _noted(self, message: protocol.ToClient) -> protocol.ToClient:
        self._heard_at = time.monotonic()
        case = message.case.id if isinstance(message, protocol.Status) else getattr(message, "case", "")
        if case and case != self.case:
            self.case = case
            self._forget_case()
        if isinstance(message, protocol.Status):
            self.status = message
        return message

    def _forget_case(self) -> None:
        self.status = None

    def _look_for_server(self) -> None:
        self.status = None
        try:
            self._join()
        except NoServerError:
            self._heard_at = time.monotonic() - _SILENCE_S / 2

    def _join(self) -> zmq.Socket:
        """Subscribes to whichever server now answers. Its port and its token change when it restarts."""
        welcome, _ = self._control.request(protocol.Greet(), protocol.Welcome)
        if self._socket is None or welcome.server != self._server_id:
            self._control.status()  # A refusal says why. The publishing socket would only stay silent.
            if self._socket is not None:
                self._socket.close()
            self._socket = self._control.connection.subscriber_socket()
            self._socket.set(zmq.RCVHWM, self._backlog)
            self._socket.set(zmq.LINGER, 0)
            for topic in self._topics:
                self._socket.subscribe(topic)
            self._socket.connect(f"tcp://{self._control.connection.host}:{welcome.publish_port}")
            self._server_id = welcome.server
        self._heard_at = time.monotonic()
        return self._socket


class Subscriber(_Subscription):
    """A listener to the server's results. Use it from one thread, in a `with` block.

    It finds a restarted server by itself. One that reads too slowly misses results; it never slows the server.

    frames: whether each update also carries the image.
    patience_s: how long to wait for the server's greeting.
    """

    def __init__(
        self, server: Where = None, probe: str | None = None, frames: bool = False, patience_s: float = 1.0
    ) -> None:
        self.detection: NumberedDetection | None = None
        """The latest answer to any client's fetal query in this case, with its scan's number. `receive` updates it."""
        super().__init__(server, [_topic("frame" if frames else "result", probe), "findings"], patience_s)

    def receive(self, timeout_s: float | None = None) -> Update | None:
        """The next result, or None if none comes in time."""
        for message, arrays in self._messages(timeout_s):
            if isinstance(message, protocol.ResultHeader):
                return Update.from_wire(message, arrays)
            if isinstance(message, protocol.FindingsHeader):
                self.detection = NumberedDetection(message.volume, detection_from_wire(message, arrays))
        return None

    def __iter__(self) -> Iterator[Update]:
        while update := self.receive():
            yield update

    def _forget_case(self) -> None:
        super()._forget_case()
        self.detection = None


class ToolSubscriber(_Subscription):
    """A listener to the tools and their guidance. Use it from one thread, in a `with` block.

    Old guidance is worse than none, so a reader that falls behind is given only the newest.
    """

    def __init__(self, server: Where = None, probe: str | None = None, patience_s: float = 1.0) -> None:
        super().__init__(server, [_topic("navigation", probe)], patience_s, _TOOLS_BACKLOG)
        self._unread: dict[str, protocol.Navigation] = {}
        self._read_at = time.monotonic()

    def receive(self, timeout_s: float = FRESH_S) -> protocol.Navigation | None:
        """The next word on one probe's tools. None means that nothing is known, so show no guidance."""
        was_away = time.monotonic() - self._read_at > FRESH_S
        waiting = list(itertools.islice(self._messages(0), _TOOLS_BACKLOG))
        if len(waiting) == _TOOLS_BACKLOG:  # More old ones are on their way, so it subscribes afresh.
            was_away = True
            self._server_id = ""
            self._look_for_server()
        for message, _ in waiting:
            self._keep(message)
        if was_away:  # Even the last of them may be old.
            self._unread.clear()
        if not self._unread:
            for message, _ in self._messages(timeout_s):
                self._keep(message)
                if self._unread:
                    break
        self._read_at = time.monotonic()
        return self._unread.pop(next(iter(self._unread))) if self._unread else None

    def __iter__(self) -> Iterator[protocol.Navigation | None]:
        while self._socket is not None:
            yield self.receive()

    def _keep(self, message: protocol.ToClient) -> None:
        if isinstance(message, protocol.Navigation) and message.case == self.case:
            self._unread[message.probe] = message

    def _forget_case(self) -> None:
        super()._forget_case()
        self._unread.clear()


class RawSubscriber(_Subscription):
    """A listener to frames and poses as their senders sent them, whatever becomes of them. It needs no calibration.

    probe: after `receive`, the one that the event came from.
    """

    def __init__(self, server: Where = None, probe: str | None = None, patience_s: float = 1.0) -> None:
        self.probe = probe
        super().__init__(server, [_topic("raw", probe)], patience_s, _RAW_BACKLOG)

    def receive(self, timeout_s: float | None = None) -> Frame | Pose | None:
        """The next event, or None if none comes in time."""
        for message, arrays in self._messages(timeout_s):
            if isinstance(message, protocol.RawHeader):
                self.probe = message.probe
                if isinstance(message.event, protocol.PoseHeader):
                    return pose_from_wire(message.event)
                return frame_from_wire(message.event, arrays[0])
        return None


def _topic(kind: str, probe: str | None) -> str:
    return f"{kind}/{probe}/" if probe else f"{kind}/"
