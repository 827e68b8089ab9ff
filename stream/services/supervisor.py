"""The one life cycle of everything that works beside the frames: it is started, watched, reported and restarted."""

import logging
from dataclasses import dataclass
from typing import Protocol

from sonostream.stream.status import ServiceStatus

_FIRST_DELAY_S = 0.25
_LONGEST_DELAY_S = 30.0
_STEADY_S = 60.0  # One that ran this long starts again at once.

log = logging.getLogger("sonostream")


class Service(Protocol):
    """A process or a thread. It can be started again after it has stopped."""

    def start(self) -> None:
        """Starts it, without waiting."""

    def stop(self) -> None:
        """Ends it and frees what it holds, even if it has already stopped."""

    def failure(self) -> str:
        """Why it is not running, or "" while it is."""


@dataclass
class _Watched:
    """A service and its history. restart_at: when it is due to start, or None while it runs."""

    service: Service
    starts: int = 0
    started_at: float = 0.0
    restart_at: float | None = 0.0
    delay_s: float = _FIRST_DELAY_S
    problem: str = ""


class Supervisor:
    """Keeps services running, by name. One that keeps failing is restarted ever more slowly."""

    def __init__(self) -> None:
        self._watched: dict[str, _Watched] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._watched

    def add(self, name: str, service: Service, now: float) -> None:
        """Starts a service now, unless it is running."""
        watched = self._watched.setdefault(name, _Watched(service))
        self._notice_failure(name, watched, now)
        if watched.restart_at is not None:
            self._start(name, watched, now)

    def remove(self, name: str) -> None:
        """Stops a service for good, if there is one of this name."""
        if watched := self._watched.pop(name, None):
            watched.service.stop()

    def starts(self, name: str) -> int:
        """How many times a service has been started, which names its current run."""
        return self._watched[name].starts

    def is_in_run(self, name: str, run: int) -> bool:
        """Whether a service has gone on since `starts` gave this number."""
        watched = self._watched[name]
        return watched.starts == run and watched.restart_at is None

    def check(self, now: float) -> None:
        """Notes the services that have stopped, and restarts those that are due."""
        for name, watched in self._watched.items():
            self._notice_failure(name, watched, now)
            if watched.restart_at is not None and now >= watched.restart_at:
                self._start(name, watched, now)

    def status(self) -> dict[str, ServiceStatus]:
        return {
            name: ServiceStatus(watched.restart_at is None, restarts=watched.starts - 1, problem=watched.problem)
            for name, watched in self._watched.items()
        }

    def close(self) -> None:
        for name in list(self._watched):
            self.remove(name)

    def _notice_failure(self, name: str, watched: _Watched, now: float) -> None:
        if watched.restart_at is None and (failure := watched.service.failure()):
            watched.service.stop()
            self._note_failure(name, watched, failure, now)

    def _note_failure(self, name: str, watched: _Watched, failure: str, now: float) -> None:
        if now - watched.started_at > _STEADY_S:
            watched.delay_s = _FIRST_DELAY_S
        watched.problem = failure
        watched.restart_at = now + watched.delay_s
        log.error("The service %s stopped, and will be restarted. %s", name, failure)
        watched.delay_s = min(2 * watched.delay_s, _LONGEST_DELAY_S)

    def _start(self, name: str, watched: _Watched, now: float) -> None:
        watched.starts += 1
        watched.started_at = now
        watched.restart_at = None
        try:
            watched.service.start()
        except (OSError, RuntimeError) as error:  # The system has no more processes, threads or memory.
            self._note_failure(name, watched, f"It could not start: {error}.", now)
