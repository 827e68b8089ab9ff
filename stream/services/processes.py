"""Long jobs run in low-priority processes, since one busy Python thread would delay frames.

A worker reads the case as any client does. Its orders and its reports go over its standard input and output, which
nobody else can reach.
"""

import os
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Generic, Protocol, TypeVar

from sonostream.engine.errors import SonostreamError
from sonostream.engine.state import pack_state, unpack_state
from sonostream.stream.connection import Endpoint
from sonostream.stream.services.supervisor import Service

_Setup = TypeVar("_Setup")
_Order = TypeVar("_Order")

_LENGTH_BYTES = 4
_NICENESS = 10


class Worker(Service, Protocol):
    """A service that takes orders and gives reports."""

    def send(self, order: object) -> None:
        """Gives it an order, without waiting."""

    def report(self) -> bytes | None:
        """The next report of its current run, packed, if one has come."""


class WorkerProcess:
    """The server's side of a worker.

    module: one in this package.
    grace_s: how long it may take to end by itself.
    """

    def __init__(self, module: str, setup: object, server: Endpoint, grace_s: float = 0.0) -> None:
        self._module = module
        self._setup = setup
        self._server = server
        self._grace_s = grace_s
        self._process: subprocess.Popen[bytes] | None = None
        self._reports: deque[bytes] = deque()

    def start(self) -> None:
        command = [sys.executable, "-P", "-m", f"{__package__}.{self._module}"]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._reports = deque()
        threading.Thread(target=_collect, args=(self._process.stdout, self._reports.append), daemon=True).start()
        self.send(self._server)
        self.send(self._setup)

    def stop(self) -> None:
        process = self._process
        if process is None or process.stdin is None:
            return
        with suppress(OSError):
            process.stdin.close()
        try:
            process.wait(self._grace_s)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    def failure(self) -> str:
        if self._process is None:
            return "It has not started."
        code = self._process.poll()
        if code is None:
            return ""
        if code < 0:
            return f"It was killed by signal {-code}."
        return f"It ended with exit code {code}. The server's log has its error."

    def send(self, order: object) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError, ValueError):  # It has died, which the supervisor will notice.
                _write(self._process.stdin, order)

    def report(self) -> bytes | None:
        return self._reports.popleft() if self._reports else None


class Post(Generic[_Setup]):
    """The worker's side. It ends the process when the server does.

    server: how to reach the server as a client.
    before_ending: what to do first.
    """

    def __init__(self, setup_kind: type[_Setup]) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server decides when its workers end.
        if sys.platform != "win32":
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            os.nice(_NICENESS)
        self.before_ending: Callable[[], None] = lambda: None
        self._reports = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # So that no library's printing can spoil a report.
        self._orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        self.server = self.order(Endpoint)
        self.setup = self.order(setup_kind)

    def order(self, kind: type[_Order]) -> _Order:
        """Waits for the next order."""
        return unpack_state(self._orders.get(), kind)

    def report(self, report: object) -> None:
        _write(self._reports, report)

    def _listen(self) -> None:
        try:
            _collect(open(sys.stdin.fileno(), "rb", closefd=False), self._orders.put)  # noqa: SIM115
            self.before_ending()
        finally:
            os._exit(0)


def run_worker(main: Callable[[], None]) -> None:
    """Runs a worker's main function. An error that is meant for the user goes to the log without a traceback."""
    try:
        main()
    except SonostreamError as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        os._exit(1)


def _write(pipe: IO[bytes], message: object) -> None:
    content = pack_state(message)
    pipe.write(len(content).to_bytes(_LENGTH_BYTES, "big") + content)
    pipe.flush()


def _collect(pipe: IO[bytes], take: Callable[[bytes], None]) -> None:
    """Passes on each whole message until the pipe closes."""
    with pipe:
        while length := int.from_bytes(pipe.read(_LENGTH_BYTES), "big"):
            content = pipe.read(length)
            if len(content) == length:
                take(content)
