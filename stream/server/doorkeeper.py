"""Answers ZeroMQ's question, at each handshake, of whether to let a client in (its ZAP protocol).

pyzmq's own authenticator needs tornado on Windows, where this needs only a thread.
"""

import threading

import zmq
from zmq.utils import z85

from sonostream.stream.server.access import Access

REQUESTS = b"requests"
RESULTS = b"results"
_ADDRESS = "inproc://zeromq.zap.01"


class Doorkeeper:
    """It must exist before the sockets are bound, and ends with their context."""

    def __init__(self, context: zmq.Context, access: Access) -> None:
        self._access = access
        self._socket = context.socket(zmq.REP)
        self._socket.linger = 0
        self._socket.bind(_ADDRESS)
        threading.Thread(target=self._run, name="doorkeeper", daemon=True).start()

    def _run(self) -> None:
        try:
            while True:
                version, request_id, domain, _, _, mechanism, *credentials = self._socket.recv_multipart()
                user = self._user(domain, mechanism, credentials)
                code = b"200" if user else b"400"
                self._socket.send_multipart([version, request_id, code, b"", user, b""])
        except zmq.ContextTerminated:
            self._socket.close()

    def _user(self, domain: bytes, mechanism: bytes, credentials: list[bytes]) -> bytes:
        """The id that the client's messages will carry, or b"" to keep it out."""
        if mechanism == b"CURVE":
            public_key: bytes = z85.encode(credentials[0])
            if self._access.may_connect(public_key.decode(), to_results=domain == RESULTS):
                return public_key
        elif mechanism == b"PLAIN" and self._access.is_token(credentials[1].decode(errors="replace")):
            return b"token"
        return b""
