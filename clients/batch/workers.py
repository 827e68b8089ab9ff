"""The workers that run a batch's jobs: processes on this machine, or a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib.util import find_spec
from typing import Any, Protocol

from sonostream.clients.read_ahead import usable_cores
from sonostream.engine.errors import SonostreamError

_CLUSTER_CAPACITY = 1024


class BatchWorkers(Protocol):
    """Something that runs jobs. Nothing starts until the first job does.

    capacity: how many jobs may be under way at once.
    """

    capacity: int

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start calling the function."""

    def close(self) -> None:
        """Stop the workers, and with them any job that is still running."""


class LocalWorkers:
    """Processes on this machine, by default one for each core.

    Each process has a pool of its own. In a shared pool, one crash would fail every job that was running.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = capacity or usable_cores()
        self._latest_jobs: dict[ProcessPoolExecutor, Future[Any]] = {}

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        idle_pools = [pool for pool, job in self._latest_jobs.items() if job.done()]
        for pool in idle_pools:
            try:
                self._latest_jobs[pool] = pool.submit(function, *arguments)
                return self._latest_jobs[pool]
            except BrokenProcessPool:
                del self._latest_jobs[pool]
        pool = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"), initializer=_prepare_process)
        self._latest_jobs[pool] = pool.submit(function, *arguments)
        return self._latest_jobs[pool]

    def close(self) -> None:
        if not all(job.done() for job in self._latest_jobs.values()):
            for process in multiprocessing.active_children():
                process.terminate()
        for pool in self._latest_jobs:
            pool.shutdown()  # A pool that is still closing as Python exits prints a traceback.


class ClusterWorkers:
    """The workers of a Dask cluster.

    address: its scheduler's.
    tell: shows the user a note.
    """

    def __init__(self, address: str, capacity: int | None, tell: Callable[[str], None]) -> None:
        if not find_spec("distributed"):
            raise SonostreamError('A cluster needs Dask. In the project\'s folder, run: pip install ".[cluster]"')
        self.capacity = capacity or _CLUSTER_CAPACITY
        self._address = address
        self._tell = tell
        self._client: Any = None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._client is None:
            self._connect()
        future: Future[Any] = self._client.get_executor(pure=False).submit(function, *arguments)
        return future

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _connect(self) -> None:
        from distributed import Client

        try:
            self._client = Client(self._address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SonostreamError(f"Cannot reach a Dask scheduler at {self._address}. {error}") from error
        if not self._client.nthreads():
            self._tell("Waiting for the cluster's first worker.")


def _prepare_process() -> None:
    """Leave Ctrl-C to the batch, and make this worker end when the batch does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # An exception lets the job remove its drafts.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
