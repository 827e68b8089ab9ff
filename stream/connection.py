"""A client's socket to the server."""

import re
from collections.abc import Sequence

import zmq

from sonostream.engine.errors import SonostreamError
from sonostream.stream.protocol import DEFAULT_PORT, Part, ToClient, decode_reply

LOOPBACK = "127.0.0.1"


class NoServerError(SonostreamError):
    """The server is not running, not ready, or out of reach."""


def receive_parts(socket: zmq.Socket) -> list[Part]:
    """The next message, uncopied, or no parts if none waits."""
    try:
        return [part.buffer for part in socket.recv_multipart(zmq.NOBLOCK, copy=False)]
    except zmq.Again:
        return []


class Connection:
    """server: `HOST:PORT`, or just one of the two. It reconnects by itself."""

    def __init__(self, server: str | None) -> None:
        text = str(server or LOOPBACK).removeprefix("tcp://")
        found = re.fullmatch(r"([\w.-]+)?(?::([0-9]{1,5}))?", f":{text}" if text.isdigit() else text)
        if found is None or not 0 < int(found[2] or DEFAULT_PORT) < 65536:
            raise SonostreamError(f"{server!r} is not a server's address. Give HOST:PORT.")
        self.host = found[1] or LOOPBACK
        self.address = f"{self.host}:{found[2] or DEFAULT_PORT}"
        self.socket: zmq.Socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.set(zmq.IMMEDIATE, 1)  # Queue nothing for a server that is not there.
        self.socket.set(zmq.SNDHWM, 64)
        self.socket.set(zmq.LINGER, 200)
        try:
            self.socket.connect(f"tcp://{self.address}")
        except zmq.ZMQError as error:
            self.socket.close()
            raise SonostreamError(f"{server!r} is not a server's address: {error.strerror}.") from error

    def writable(self, timeout_s: float) -> bool:
        return bool(self.socket.poll(int(timeout_s * 1000), zmq.POLLOUT))

    def try_send(self, parts: Sequence[Part]) -> bool:
        try:
            self.socket.send_multipart(parts, zmq.NOBLOCK, copy=False)  # `encode` has copied already.
        except zmq.Again:
            return False
        return True

    def receive(self, timeout_s: float) -> tuple[ToClient, list[Part]] | None:
        if not self.socket.poll(int(max(timeout_s, 0) * 1000)):
            return None
        parts = receive_parts(self.socket)
        return decode_reply(parts), parts[1:]

    def silence(self) -> NoServerError:
        if self.writable(0):
            return NoServerError(f"The server at {self.address} does not answer. It may still be starting.")
        return NoServerError(f"No server is running at {self.address}. Start one with `sonostream serve`.")

    def close(self) -> None:
        self.socket.close()
