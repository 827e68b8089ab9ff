"""Chooses the one large state, and lists the lesser warnings.

What matters most wins: a lost server, then lost trust, the tools, a case that is not being saved, and last the frames.
"""

from sonostream.clients.monitor import registration_text, words
from sonostream.clients.monitor.state import MonitorState, Notice
from sonostream.engine.navigation.figures import Tool
from sonostream.stream.status import LiveRegistration

_SILENT_S = 2.0


def headline(state: MonitorState, tool: str | None) -> Notice:
    """The state that the banner shows. tool: the one at work."""
    if state.review:
        return _of_review(state)
    status = state.status
    if status is None:
        return Notice("NO SERVER", "bad", state.problem) if state.problem else Notice("CONNECTING", "idle")
    if state.silent_s > _SILENT_S:
        return Notice("NO SERVER", "bad", "The server has stopped answering.")
    trust = _of_trust(state)
    if trust and trust.severity == "bad":
        return trust
    if trust and (guiding := _of_tools(state, trust, tool)):
        return guiding
    if status.case.problem:
        return Notice("NOT SAVING", "bad", status.case.problem)
    frames = _of_frames(state)
    if trust is None:
        return frames
    is_replay_over = state.details is not None and state.details.source == "replay" and not state.flowing
    if frames.severity == "warning" and trust.severity != "warning" and not is_replay_over:
        return frames
    return trust


def frame_notice(state: MonitorState) -> Notice | None:
    """What is amiss with the frame on show, if anything."""
    if state.update is None:
        return None
    if not state.live:
        return Notice("EARLIER FRAME", "idle") if state.review else Notice("NOT LIVE", "warning")
    if state.skip_reason:
        return Notice(words.reason(state.skip_reason).label.upper(), "warning")
    return None


def warnings(state: MonitorState) -> list[str]:
    """Everything else that is wrong, the most serious first."""
    status = state.status
    if status is None:
        return []
    texts = [status.case.problem]
    by_doubt: dict[str, list[LiveRegistration]] = {}
    for live in status.registrations.values():
        if doubts := registration_text.doubts(live):
            by_doubt.setdefault(doubts[0], []).append(live)
    texts += [f"Not trusted: {registration_text.names(bones)}. {doubt}" for doubt, bones in by_doubt.items()]
    for name, tool in state.reported_tools.items():
        if tool.tip_mm is not None and tool.problem and state.trusted_bones:
            texts.append(words.tool_problem(name, tool.problem))
    texts += [scanner.problem for scanner in status.scanners]
    for name, service in status.services.items():
        if not service.running:
            texts.append(f"The {name} service has stopped, and will be restarted. {service.problem}")
    for name, details in status.details.items():
        if details.warning:
            texts.append(f"Probe {name}: {words.plain(details.warning)}")
    return [text for text in (*texts, *status.case.notes) if text]


def _of_review(state: MonitorState) -> Notice:
    if state.status is None:
        return Notice("CANNOT SHOW THE CASE", "bad", state.problem) if state.problem else Notice("OPENING", "idle")
    trust = _of_trust(state)
    if trust is None:
        return Notice("REVIEW", "idle", "This is a finished case. No CT was in use at this moment.")
    severity = "idle" if trust.severity == "good" else trust.severity  # Green would pass for a live patient's.
    return Notice(f"REVIEW: {trust.text}", severity, trust.detail)


def _of_trust(state: MonitorState) -> Notice | None:
    """Whether the CT may be believed. None without a CT."""
    registrations = registration_text.by_urgency(state.registrations)
    if not registrations:
        return None
    trusted = registration_text.trusted(registrations)
    doubted = [live for live in registrations if registration_text.doubts(live)]
    if not (trusted or doubted):
        if state.navigation.doubt:
            return Notice("NOT TRUSTED", "bad", state.navigation.doubt)
        return Notice("NOT REGISTERED", "idle", registrations[0].problem or "Sweep the bone to register the CT.")
    if not trusted:
        return Notice("NOT TRUSTED", "bad", registration_text.doubts(doubted[0])[0])
    if doubted:
        detail = f"Not trusted: {registration_text.names(doubted)}. Trusted: {registration_text.names(trusted)}."
        return Notice("PARTLY TRUSTED", "warning", detail)
    return Notice("TRUSTED", "good", _what_to_expect(state, trusted))


def _what_to_expect(state: MonitorState, trusted: list[LiveRegistration]) -> str:
    """Only a landmark can reveal a calibration that is rigidly wrong, so the lack of a check is said too."""
    error = registration_text.expected_error(trusted)
    if any(check.passed for check in state.navigation.checks):
        return error
    return f"{error} No landmark has been checked.".strip()


def _of_tools(state: MonitorState, trust: Notice, at_work: str | None) -> Notice | None:
    """Whether a tool is being guided. None while the probe is at work instead."""
    tools = state.tools
    if at_work and (in_ct := tools[at_work].in_ct):
        if caution := _caution(at_work, tools[at_work], in_ct.bone):
            return Notice("CAUTION", "warning", caution)
        in_use = [live for live in state.registrations if live.bone == in_ct.bone]
        if registration_text.widened_bound_mm(in_use):
            return Notice("CAUTION", "warning", _what_to_expect(state, in_use))
        if tools[at_work].guidance is None:
            return Notice("NAVIGATING", trust.severity, trust.detail)
        # Other levels may never have been scanned. The strip names them.
        return Notice("NAVIGATING", "good", _what_to_expect(state, in_use))
    is_scanning = state.flowing and not state.skip_reason
    if state.navigation.screws and state.trusted_bones and tools and not (is_scanning or state.held):
        problems = (words.tool_problem(name, tool.problem) for name, tool in tools.items() if tool.problem)
        return Notice("NO GUIDANCE", "warning", " ".join(problems) or "No tool is near the plan.")
    return None


def _caution(name: str, tool: Tool, shown_by: str) -> str:
    """Why a tool that is shown may still mislead. shown_by: the bone whose pose places it in the CT."""
    if tool.problem:
        return words.tool_problem(name, tool.problem)
    is_inside = tool.distance_mm is not None and tool.distance_mm < 0
    if tool.guidance and is_inside and tool.bone != shown_by:
        return f"The tip is inside {tool.bone}, but {tool.guidance.screw} is planned in {shown_by}."
    return ""


def _of_frames(state: MonitorState) -> Notice:
    details = state.details
    if details is None or not state.has_frames:
        awaited = f"The probe {state.awaited_probe} has sent none." if state.awaited_probe else ""
        return Notice("WAITING FOR FRAMES", "idle", awaited)
    if state.held:
        return Notice("REPLAY PAUSED", "idle", "Space plays the recording.")
    if not state.flowing:
        return Notice("NO FRAMES", "warning", f"The last one came {state.idle_s:.0f} s ago.")
    if details.paused:
        return Notice("PAUSED", "warning", words.reason("paused").advice)
    if state.skip_reason:
        label, advice = words.reason(state.skip_reason)
        if state.skip_reason == "invalid_pose":
            advice = words.lost_markers(details.tools) or advice
        return Notice(label.upper(), "warning", advice)
    return Notice(details.source.upper(), "good", "Frames are going into the volume. No CT is loaded.")
