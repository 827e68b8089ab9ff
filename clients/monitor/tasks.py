"""Runs what the user asks for away from the window's thread."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from sonostream.clients.descriptions import error_text
from sonostream.engine.errors import SonostreamError
from sonostream.stream.control import Control
from sonostream.stream.formats.files.private import private_outputs
from sonostream.stream.protocol import Status

WhenDone = Callable[[Any], str | None]
"""Is given a task's result on the window's thread, and returns the message to show."""

_CASE_ENDED = "A new case has begun since you asked for that, so it was not done."
_MESSAGE_S = 20


class _Task(NamedTuple):
    """A task under way. case_id: the case that its result belongs to, if any."""

    future: Future[Any]
    when_done: WhenDone
    case_id: str | None


def require_case(control: Control, case_id: str) -> Status:
    """The server's status, if this is still its case. The server then refuses this control's orders in any other."""
    status = control.status()
    if status.case.id != case_id:
        raise SonostreamError(_CASE_ENDED)
    return status


class Tasks:
    """The user's tasks. Each acts only on the case that was on show when the user began it.

    connect: gives a control for one task.
    message: how the latest task went. Good news goes after a while.
    failed: whether that is an error.
    """

    def __init__(self, connect: Callable[[], AbstractContextManager[Control]]) -> None:
        self._case_on_show = ""
        self.message = ""
        self.failed = False
        self._connect = connect
        self._thread = ThreadPoolExecutor(1)
        self._urgent_thread = ThreadPoolExecutor(1)
        self._running: list[_Task] = []
        self._reported_at = 0.0
        self._message_case_id: str | None = None

    def start(
        self,
        description: str,
        case_id: str,
        work: Callable[[Control], Any],
        when_done: WhenDone = str,
        outlives_case: bool = False,
        urgent: bool = False,
    ) -> None:
        """Start a task on the server. It is refused if the case has ended.

        case_id: the case that was on show before any dialog opened, since it may change behind one.
        outlives_case: report its result even in the next case.
        urgent: do not wait behind a task such as reading a CT, since it is about this very moment.
        """

        def work_in_case() -> Any:
            with self._connect() as control:
                require_case(control, case_id)
                return work(control)

        self._submit(description, work_in_case, when_done, None if outlives_case else case_id, urgent)

    def start_here(self, description: str, work: Callable[[], Any], when_done: WhenDone = str) -> None:
        """Start a task that needs no server."""
        self._submit(description, work, when_done, self._case_on_show)

    def report_failure(self, text: str) -> None:
        """Show an error. It stays through a new case, since the user must not miss it."""
        self._report(text, case_id=None, failed=True)

    def poll(self, case_id: str) -> None:
        """Note which case is on show, and finish the tasks that are done. Call it on the window's thread."""
        self._case_on_show = case_id
        for task in [task for task in self._running if task.future.done()]:
            self._running.remove(task)
            self._finish(task)
        is_old_news = not (self.failed or self._running) and time.monotonic() - self._reported_at > _MESSAGE_S
        if is_old_news or self._message_case_id not in (None, case_id):
            self._report("", case_id=None)

    def wait(self, case_id: str) -> None:
        """As `poll`, but only once every task is done."""
        wait([task.future for task in self._running])
        self.poll(case_id)

    def close(self) -> None:
        """Wait for the tasks, so that no file is left unsaved."""
        self._thread.shutdown()
        self._urgent_thread.shutdown()

    def _submit(
        self, description: str, work: Callable[[], Any], when_done: WhenDone, case_id: str | None, urgent: bool = False
    ) -> None:
        def work_privately() -> Any:
            with private_outputs():
                return work()

        self._report(f"{description}...", case_id)
        thread = self._urgent_thread if urgent else self._thread
        self._running.append(_Task(thread.submit(work_privately), when_done, case_id))

    def _finish(self, task: _Task) -> None:
        if error := task.future.exception():
            self.report_failure(error_text(error))
        elif task.case_id in (None, self._case_on_show):
            self._report(task.when_done(task.future.result()) or "", task.case_id)

    def _report(self, text: str, case_id: str | None, failed: bool = False) -> None:
        self.message = text
        self.failed = failed
        self._message_case_id = case_id
        self._reported_at = time.monotonic()
