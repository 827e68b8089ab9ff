"""A server's status, for a terminal."""

import time
from contextlib import suppress

from sonostream.clients import descriptions
from sonostream.stream.connection import NoServerError
from sonostream.stream.control import Control
from sonostream.stream.protocol import Status


def describe(state: Status) -> str:
    recording = f"recording to {state.case.file}" if state.case.recording else "not recording"
    lines = [f"Case {state.case.name}: {state.case.problem or recording}"]
    lines += [
        f"Scanner {s.address}: {'connected' if s.connected else 'NOT CONNECTED'}. {s.problem}" for s in state.scanners
    ]
    for name, counts in state.probes.items():
        details = state.details[name]
        flow = f"NO FRAMES FOR {details.idle_s:.0f} s" if details.idle_s > 1 else f"latency {details.latency_ms:.1f} ms"
        lines.append(
            f"{name} ({details.source}{', PAUSED' * details.paused}, {flow}): "
            f"{counts.received} received, {counts.waiting} waiting"
        )
        lines.append(f"  {descriptions.fates(counts.compounded, counts.skipped, details.problems)}")
        lines += [f"  {descriptions.fields(details.tools)}"] * bool(details.tools)
        lines += [f"  WARNING: {details.warning}"] * bool(details.warning)
    lines += ["No probe has connected."] * (not state.probes)
    lines += [f"Volumes held: {', '.join(str(volume.number) for volume in state.volumes)}"] * bool(state.volumes)
    if live := state.registration:
        lines.append(descriptions.registration(live.result) if live.result else f"Not registered yet. {live.problem}")
    lines += [f"{state.rejected_messages} malformed messages were rejected."] * bool(state.rejected_messages)
    return "\n".join(lines)


def watch(control: Control) -> None:
    """Redraws in place on a terminal. Elsewhere it prints once a second."""
    from rich.live import Live
    from rich.text import Text

    with suppress(KeyboardInterrupt), Live(auto_refresh=False) as screen:
        while True:
            try:
                text = describe(control.status())
            except NoServerError as error:
                text = f"NO SERVER. {error}"
            if screen.console.is_terminal:
                screen.update(Text(text), refresh=True)
            else:
                print(text, end="\n\n", flush=True)
            time.sleep(0.5 if screen.console.is_terminal else 1)
