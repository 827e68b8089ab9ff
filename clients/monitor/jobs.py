"""Runs what the user asks for off the window's thread, one job at a time."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from sonostream.engine.errors import SonostreamError
from sonostream.stream.control import Control


class Jobs:
    """message: how the latest went. failed: whether it did not."""

    def __init__(self, server: str | None) -> None:
        self.message, self.failed = "", False
        self._server, self._thread = server, ThreadPoolExecutor(1)
        self._running: list[tuple[Future[Any], Callable[[Any], str | None]]] = []

    def start(self, doing: str, work: Callable[[Control], Any], then: Callable[[Any], str | None] = str) -> None:
        """then: is given the result on the window's thread, and returns the message to show."""

        def run() -> Any:
            with Control(self._server) as control:
                return work(control)

        self.message, self.failed = f"{doing}...", False
        self._running.append((self._thread.submit(run), then))

    def poll(self) -> None:
        while self._running and self._running[0][0].done():
            future, then = self._running.pop(0)
            try:
                self.message, self.failed = then(future.result()) or "", False
            except (SonostreamError, OSError) as error:
                self.message, self.failed = str(error), True

    def close(self) -> None:
        self._thread.shutdown()
