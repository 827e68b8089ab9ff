"""Long jobs run in low-priority processes, since one busy Python thread would delay frames.

A worker is a client like any other. It proves itself with a token, which it reads from its standard input.
"""

import os
import secrets
import signal
import subprocess
import sys
import threading

import msgspec

from sonostream.engine.errors import SonostreamError
from sonostream.stream.connection import Endpoint


class Worker:
    """The server's side. module: one in this package, which is run with the given arguments."""

    def __init__(self, module: str, server: Endpoint, *arguments: str) -> None:
        self._token = secrets.token_hex(16)
        command = [sys.executable, "-P", "-m", f"sonostream.stream.server.{module}", *arguments]
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        )
        assert self._process.stdin is not None
        self._process.stdin.write(msgspec.json.encode((self._token, server)) + b"\n")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def knows(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(), self._token.encode())

    def stop(self) -> None:
        with self._process:
            self._process.kill()


def check_token(worker: Worker | None, token: str) -> None:
    if not (worker and worker.knows(token)):
        raise SonostreamError("Only the server's own worker may send this.")


def become_worker() -> tuple[str, Endpoint]:
    """The worker's side. Returns its token and its server, and ends the process when the server ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(10)
    token, server = msgspec.json.decode(sys.stdin.readline(), type=tuple[str, Endpoint])

    def end_with_server() -> None:
        sys.stdin.read()
        os._exit(0)

    threading.Thread(target=end_with_server, daemon=True).start()
    return token, server
