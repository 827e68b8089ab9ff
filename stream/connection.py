"""A client's socket to the server."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
import zmq

from sonostream.engine.errors import SonostreamError
from sonostream.stream.account import find_token
from sonostream.stream.keys import ClientKey, read_keys
from sonostream.stream.parts import Part
from sonostream.stream.protocol import DEFAULT_PORT, ToClient, decode_reply

LOOPBACK = "127.0.0.1"


class NoServerError(SonostreamError):
    """The server is not running, not ready, or out of reach."""


class Endpoint(msgspec.Struct, frozen=True):
    """A server's address, and how this client proves itself there. Without either, it looks for its account's token."""

    address: str
    key: ClientKey | None = None
    token: str | None = None


Where = str | Endpoint | None
"""A plain address takes its key from the file that SONOSTREAM_KEY names, if that is set."""


def receive_parts(socket: zmq.Socket) -> list[Part]:
    """The next message, uncopied, or no parts if none waits."""
    try:
        return [part.buffer for part in socket.recv_multipart(zmq.NOBLOCK, copy=False)]
    except zmq.Again:
        return []


def parse_address(text: str, default_port: int) -> tuple[str, int]:
    """The host and port in `HOST:PORT`, or in just one of the two."""
    full = f":{text}" if text.isdigit() else text.removeprefix("tcp://")
    found = re.fullmatch(r"(?P<host>[\w.-]+)?(?::(?P<port>[0-9]{1,5}))?", full)
    if found is None or not 0 < int(found["port"] or default_port) < 65536:
        raise SonostreamError(f"{text!r} is not an address. Give HOST:PORT.")
    return found["host"] or LOOPBACK, int(found["port"] or default_port)


class Connection:
    """A socket for requests and frames, which reconnects by itself."""

    def __init__(self, server: Where) -> None:
        if not isinstance(server, Endpoint):
            key_file = os.environ.get("SONOSTREAM_KEY")
            key = read_keys(Path(key_file), ClientKey) if key_file else None
            server = Endpoint(str(server or LOOPBACK), key)
        self._endpoint = server
        self.host, self._port = parse_address(server.address, DEFAULT_PORT)
        self.address = f"{self.host}:{self._port}"
        self.socket: zmq.Socket = self._new_socket(zmq.DEALER)
        self.socket.set(zmq.IMMEDIATE, 1)  # Queue nothing for a server that is not there.
        self.socket.set(zmq.SNDHWM, 64)
        self.socket.set(zmq.LINGER, 200)
        try:
            self.socket.connect(f"tcp://{self.address}")
        except zmq.ZMQError as error:
            self.socket.close()
            raise SonostreamError(f"{server.address!r} is not a server's address: {error.strerror}.") from error

    def token(self) -> str:
        """The server's token, if this client may have it. It is read afresh, since it changes on a restart."""
        if self._endpoint.key:
            return ""
        if self._endpoint.token is not None:
            return self._endpoint.token
        return find_token(self.host, self._port)

    def subscriber_socket(self) -> zmq.Socket:
        """An unconnected SUB socket that the server will let in."""
        socket = self._new_socket(zmq.SUB)
        if token := self.token():
            socket.set(zmq.PLAIN_USERNAME, b"token")
            socket.set(zmq.PLAIN_PASSWORD, token.encode())
        return socket

    def writable(self, timeout_s: float) -> bool:
        """Whether a server takes messages, or does within this time."""
        return bool(self.socket.poll(int(timeout_s * 1000), zmq.POLLOUT))

    def try_send(self, parts: Sequence[Part]) -> bool:
        """Sends without waiting, and returns whether it could."""
        try:
            self.socket.send_multipart(parts, zmq.NOBLOCK, copy=False)  # `encode` has copied already.
        except zmq.Again:
            return False
        return True

    def receive(self, timeout_s: float) -> tuple[ToClient, list[Part]] | None:
        """The next reply and its arrays, or None if none comes in time."""
        if not self.socket.poll(int(max(timeout_s, 0) * 1000)):
            return None
        parts = receive_parts(self.socket)
        return decode_reply(parts), parts[1:]

    def silence(self) -> NoServerError:
        """The error that explains why no reply came."""
        if self.writable(0):
            return NoServerError(f"The server at {self.address} does not answer. It may still be starting.")
        keyed = "it does not accept this key" if self._endpoint.key else "it needs a --key"
        return NoServerError(f"No server is running at {self.address}, or {keyed}. `sonostream serve` starts one.")

    def close(self) -> None:
        self.socket.close()

    def _new_socket(self, kind: int) -> zmq.Socket:
        socket: zmq.Socket = zmq.Context.instance().socket(kind)
        if key := self._endpoint.key:
            socket.set(zmq.CURVE_SERVERKEY, key.server.encode())
            socket.set(zmq.CURVE_PUBLICKEY, key.public.encode())
            socket.set(zmq.CURVE_SECRETKEY, key.secret.encode())
        return socket
