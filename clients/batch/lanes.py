"""Where a batch's jobs run. Locally each lane is a process of its own, so that a crash fails only its own input."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib.util import find_spec
from typing import Any

from sonostream.engine.errors import SonostreamError

_CLUSTER_LANES = 1024


def _become_lane() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Which lets the job remove its drafts.

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


class Lanes:
    """count: how many jobs may be under way. Nothing starts until the first job does."""

    def __init__(self, count: int | None, scheduler: str | None, tell: Callable[[str], None]) -> None:
        if scheduler and not find_spec("distributed"):
            raise SonostreamError('--scheduler needs Dask. In the project\'s folder, run: pip install ".[cluster]"')
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.count = count or (_CLUSTER_LANES if scheduler else cores)
        self._scheduler, self._tell = scheduler, tell
        self._client: Any = None
        self._lanes: dict[Executor, Future[Any]] = {}

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._scheduler:
            self._client = self._client or self._connect(self._scheduler)
            future: Future[Any] = self._client.get_executor(pure=False).submit(work, *arguments)
            return future
        if lane := next((lane for lane, last in self._lanes.items() if last.done()), None):
            try:
                self._lanes[lane] = lane.submit(work, *arguments)
                return self._lanes[lane]
            except BrokenProcessPool:
                del self._lanes[lane]
        lane = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _become_lane)
        self._lanes[lane] = lane.submit(work, *arguments)
        return self._lanes[lane]

    def close(self) -> None:
        if self._client:
            self._client.close()
        if not all(last.done() for last in self._lanes.values()):
            for process in multiprocessing.active_children():
                process.terminate()
        for lane in self._lanes:
            lane.shutdown(wait=False)

    def _connect(self, address: str) -> Any:
        from distributed import Client

        try:
            client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SonostreamError(f"Cannot reach a Dask scheduler at {address}. {error}") from error
        self._tell("" if client.nthreads() else "Waiting for the cluster's first worker.")
        return client
