"""A client's socket to the server."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
import zmq

from sonostream.engine.errors import SonostreamError
from sonostream.stream.keys import ClientKey, read_keys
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


def parse_address(text: str, default_port: int) -> tuple[str, int]:
    """`HOST:PORT`, or just one of the two."""
    found = re.fullmatch(r"([\w.-]+)?(?::([0-9]{1,5}))?", f":{text}" if text.isdigit() else text.removeprefix("tcp://"))
    if found is None or not 0 < int(found[2] or default_port) < 65536:
        raise SonostreamError(f"{text!r} is not an address. Give HOST:PORT.")
    return found[1] or LOOPBACK, int(found[2] or default_port)


class Endpoint(msgspec.Struct, frozen=True):
    """A server's address, and this client's key if the server needs one."""

    address: str
    key: ClientKey | None = None


Where = str | Endpoint | None
"""A plain address takes its key from the file that SONOSTREAM_KEY names, if that is set."""


class Connection:
    """It reconnects by itself."""

    def __init__(self, server: Where) -> None:
        if not isinstance(server, Endpoint):
            key_file = os.environ.get("SONOSTREAM_KEY")
            server = Endpoint(str(server or LOOPBACK), read_keys(Path(key_file), ClientKey) if key_file else None)
        self.host, port = parse_address(server.address, DEFAULT_PORT)
        self.address, self._key = f"{self.host}:{port}", server.key
        self.socket: zmq.Socket = self.new_socket(zmq.DEALER)
        self.socket.set(zmq.IMMEDIATE, 1)  # Queue nothing for a server that is not there.
        self.socket.set(zmq.SNDHWM, 64)
        self.socket.set(zmq.LINGER, 200)
        try:
            self.socket.connect(f"tcp://{self.address}")
        except zmq.ZMQError as error:
            self.socket.close()
            raise SonostreamError(f"{server!r} is not a server's address: {error.strerror}.") from error

    def new_socket(self, kind: int) -> zmq.Socket:
        socket: zmq.Socket = zmq.Context.instance().socket(kind)
        if key := self._key:
            socket.set(zmq.CURVE_SERVERKEY, key.server.encode())
            socket.set(zmq.CURVE_PUBLICKEY, key.public.encode())
            socket.set(zmq.CURVE_SECRETKEY, key.secret.encode())
        return socket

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
        keyed = "it does not accept this key" if self._key else "it needs a --key"
        return NoServerError(f"No server is running at {self.address}, or {keyed}. `sonostream serve` starts one.")

    def close(self) -> None:
        self.socket.close()
