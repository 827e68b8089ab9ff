"""A server's status, for a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from sonostream.clients import descriptions
from sonostream.clients.cli import navigation_text, terminal
from sonostream.clients.descriptions import printable
from sonostream.engine.errors import SonostreamError
from sonostream.stream.connection import NoServerError
from sonostream.stream.protocol import Status
from sonostream.stream.status import CaseStatus, Counts, Details

_IDLE_S = 1.0


def describe(status: Status) -> str:
    """The whole status, with whatever is wrong in capitals."""
    lines = list(_case_lines(status.case))
    for name, service in status.services.items():
        if not service.running:
            lines.append(f"THE SERVICE {printable(name)} HAS STOPPED, and will be restarted. {service.problem}")
        elif service.restarts:
            lines.append(f"The service {printable(name)} was restarted {service.restarts} times. {service.problem}")
    for scanner in status.scanners:
        connected = "connected" if scanner.connected else "NOT CONNECTED"
        lines.append(f"Scanner {scanner.address}: {connected}. {printable(scanner.problem)}")
    for name, counts in status.probes.items():
        lines.extend(_probe_lines(name, counts, status.details[name]))
    if not status.probes:
        lines.append("No probe has connected.")
    if status.volumes:
        lines.append(f"3-D scans in the case: {status.volumes[-1].number}")
    for bone, live in status.registrations.items():
        if bone:
            lines.append(f"Bone {printable(bone)}:")
        if live.result:
            lines.append(descriptions.registration_age(live))
        lines.append(descriptions.registration(live.result) if live.result else f"Not registered yet. {live.problem}")
    lines += filter(None, [navigation_text.plan(status.navigation), navigation_text.landmarks(status.navigation)])
    if status.rejected_messages:
        lines.append(f"{status.rejected_messages} malformed messages were rejected.")
    return "\n".join(lines)


def watch(describe_now: Callable[[], str], interval_s: float = 0.5) -> None:
    """Shows a text until Ctrl-C. It redraws in place on a terminal, and elsewhere prints once a second."""
    from rich.live import Live
    from rich.text import Text

    console = terminal.console(sys.stdout)
    screen = Live(console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    with suppress(KeyboardInterrupt), screen:
        while True:
            try:
                text = describe_now()
            except NoServerError as error:
                text = f"NO SERVER. {error}"
            except SonostreamError as error:
                text = str(error)
            if console.is_terminal:
                screen.update(Text("\n".join(map(printable, text.split("\n")))), refresh=True)
                time.sleep(interval_s)
            else:
                print(text, end="\n\n", flush=True)
                time.sleep(1)


def _case_lines(case: CaseStatus) -> Iterator[str]:
    recording = f"recording to {case.file}" if case.recording else "not recording"
    yield f"Case {printable(case.name)}: kept in {case.folder}, {recording}"
    if case.problem:
        yield f"  {case.problem}"
    for note in case.notes:
        yield f"  NOTE: {printable(note)}"


def _probe_lines(name: str, counts: Counts, details: Details) -> Iterator[str]:
    facts: list[str] = [details.source]
    if details.paused:
        facts.append("PAUSED")
    if details.idle_s > _IDLE_S:
        facts.append(f"NO FRAMES FOR {details.idle_s:.0f} s")
    else:
        facts.append(f"latency {details.latency_ms:.1f} ms")
    yield f"{printable(name)} ({', '.join(facts)}): {counts.received} received, {counts.waiting} waiting"
    yield f"  {descriptions.fates(counts.compounded, counts.skipped, details.problems)}"
    if details.tools:
        yield f"  {printable(descriptions.fields(details.tools))}"
    if details.warning:
        yield f"  WARNING: {printable(details.warning)}"
