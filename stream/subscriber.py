"""Receives each frame's result as the server publishes it."""

import math
import time
from collections.abc import Iterator
from typing import Self

import zmq

from sonostream.engine.fetal.findings import Detection
from sonostream.stream import protocol
from sonostream.stream.connection import NoServerError, Where, receive_parts
from sonostream.stream.control import Control
from sonostream.stream.results import Update, detection_from_wire

_SILENCE_S = 2.0
_POLL_S = 0.25


class Subscriber:
    """A listener to the server's results. Use it from one thread, in a `with` block.

    It finds a restarted server by itself. One that reads too slowly misses results; it never slows the server.

    frames: whether each update also carries the image.
    patience_s: how long to wait for the server's greeting.
    """

    def __init__(
        self, server: Where = None, probe: str | None = None, frames: bool = False, patience_s: float = 1.0
    ) -> None:
        self.status: protocol.Status | None = None
        """The latest heartbeat, or None while the server is silent."""
        self.detection: tuple[int, Detection] | None = None
        """The latest answer to any client's fetal query in this case, with its scan's number."""
        self.case = ""
        """The id of the case that the latest message came from. `receive` updates all three."""
        results = "frame/" if frames else "result/"
        self._topics = [f"{results}{probe}/" if probe else results, "status", "findings"]
        self._control = Control(server, timeout_s=patience_s)
        self._socket: zmq.Socket | None = None
        self._server_id = ""
        self._heard_at = 0.0
        try:
            self._join().poll(1000)  # The server answers a subscription, so no later result is missed.
        except BaseException:
            self.close()
            raise

    def receive(self, timeout_s: float | None = None) -> Update | None:
        """The next result, or None if none comes in time."""
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while self._socket is not None:
            wait_s = min(max(deadline - time.monotonic(), 0), _POLL_S)
            if self._socket.poll(int(1000 * wait_s)):
                if update := self._take(receive_parts(self._socket)[1:]):
                    return update
                continue
            if time.monotonic() - self._heard_at > _SILENCE_S:
                self._look_for_server()
            if time.monotonic() >= deadline:
                break
        return None

    def __iter__(self) -> Iterator[Update]:
        while update := self.receive():
            yield update

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None
        self._control.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, parts: list[protocol.Part]) -> Update | None:
        self._heard_at = time.monotonic()
        message = protocol.decode_reply(parts)
        if isinstance(message, protocol.ResultHeader):
            self._follow_case(message.case)
            return Update.from_wire(message, parts[1:])
        if isinstance(message, protocol.FindingsHeader):
            self._follow_case(message.case)
            self.detection = message.volume, detection_from_wire(message, parts[1:])
        elif isinstance(message, protocol.Status):
            self._follow_case(message.case.id)
            self.status = message
        return None

    def _follow_case(self, case: str) -> None:
        if case and case != self.case:
            self.case = case
            self.status = None
            self.detection = None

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
            self._socket.set(zmq.RCVHWM, 16)
            self._socket.set(zmq.LINGER, 0)
            for topic in self._topics:
                self._socket.subscribe(topic)
            self._socket.connect(f"tcp://{self._control.connection.host}:{welcome.publish_port}")
            self._server_id = welcome.server
        self._heard_at = time.monotonic()
        return self._socket
