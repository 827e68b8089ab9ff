"""Receives each frame's result as the server publishes it."""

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


class Subscriber:
    """Use it from one thread, in a `with` block. It finds a restarted server by itself.

    One that reads too slowly misses results; it never slows the server.
    frames: whether each update also carries the image.
    """

    def __init__(self, server: Where = None, probe: str | None = None, frames: bool = False) -> None:
        self.status: protocol.Status | None = None
        """The latest heartbeat, or None while the server is silent."""
        self.detection: tuple[int, Detection] | None = None
        """The latest answer to any client's fetal query, with its volume's number. `receive` updates both."""
        self._control = Control(server, timeout_s=1.0)
        self._socket: zmq.Socket = self._control.connection.new_socket(zmq.SUB)
        self._socket.set(zmq.RCVHWM, 16)
        self._socket.set(zmq.LINGER, 0)
        self._socket.subscribe(("frame/" if frames else "result/") + (f"{probe}/" if probe else ""))
        self._socket.subscribe("status")
        self._socket.subscribe("findings")
        self._endpoint = self._case = ""
        try:
            self._join()
            self._socket.poll(1000)  # The server answers a subscription, so no later result is missed.
        except BaseException:
            self.close()
            raise

    def receive(self, timeout_s: float | None = None) -> Update | None:
        """The next result, or None if none comes in time."""
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        while True:
            if self._socket.poll(int(1000 * min(max(deadline - time.monotonic(), 0), 0.25))):
                self._heard_at, parts = time.monotonic(), receive_parts(self._socket)[1:]
                message = protocol.decode_reply(parts)
                if isinstance(message, protocol.ResultHeader):
                    return Update.from_wire(message, parts[1:])
                if isinstance(message, protocol.FindingsHeader):
                    self.detection = message.volume, detection_from_wire(message, parts[1:])
                if isinstance(message, protocol.Status):
                    if self._case not in ("", message.case.id):
                        self.detection = None
                    self.status, self._case = message, message.case.id
                continue
            if time.monotonic() - self._heard_at > _SILENCE_S:
                self.status = None
                try:
                    self._join()
                except NoServerError:
                    self._heard_at = time.monotonic() - _SILENCE_S / 2
            if time.monotonic() >= deadline:
                return None

    def __iter__(self) -> Iterator[Update]:
        while update := self.receive():
            yield update

    def close(self) -> None:
        self._socket.close()
        self._control.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _join(self) -> None:
        welcome, _ = self._control.request(protocol.Greet(), protocol.Welcome)
        endpoint = f"tcp://{self._control.connection.host}:{welcome.publish_port}"
        if endpoint != self._endpoint:
            if self._endpoint:
                self._socket.disconnect(self._endpoint)
            self._socket.connect(endpoint)
        self._endpoint, self._heard_at = endpoint, time.monotonic()
