"""The few large numbers, as text. There is no Qt here."""

from typing import NamedTuple

from sonostream.clients.monitor import registration_text, words
from sonostream.clients.monitor.state import MonitorState, Severity
from sonostream.engine.navigation.figures import Tool

NOTHING = "\N{EN DASH}"
TOOL_ROWS = 3


class Figure(NamedTuple):
    """One row of a card. caption: small words under its label. severity: gives it a sign."""

    label: str
    value: str = ""
    unit: str = ""
    caption: str = ""
    severity: Severity | None = None


class Card(NamedTuple):
    """Some figures under a title. aside: small words beside the title."""

    title: str
    figures: tuple[Figure, ...]
    aside: str = ""


def guidance_card(state: MonitorState, tool: str | None) -> Card:
    """How the tool at work lies against the plan."""
    guidance = state.tools[tool].guidance if tool else None
    if guidance is None:
        blanks = tuple(Figure(label, NOTHING) for label in ("Entry", "Angle", "To go"))
        if state.status and not state.navigation.screws:
            return Card("No plan", blanks)
        return Card(state.navigation.chosen_screw or "Plan", blanks, aside="no guidance")
    depth = Figure("To go", _number(guidance.depth_to_go_mm), "mm")
    if round(guidance.depth_to_go_mm, 1) < 0:
        depth = Figure("Past", _number(-guidance.depth_to_go_mm), "mm", severity="warning")
    entry = Figure("Entry", _number(guidance.entry_error_mm), "mm")
    angle = Figure("Angle", _number(guidance.angle_deg), "deg")
    return Card(guidance.screw, (entry, angle, depth), aside=tool or "")


def tools_card(state: MonitorState, active: str | None) -> Card:
    """Each tool's distance from the bone, which is negative inside it. Of too many, the tracked ones are listed."""
    tools = state.tools

    def rank(name: str) -> tuple[bool, bool, bool]:
        reported = state.reported_tools[name]
        return name != active, reported.tip_mm is None, _is_uncalibrated(reported)

    listed = sorted(tools, key=rank)[:TOOL_ROWS]
    figures = tuple(_tool_figure(state, name) for name in sorted(listed))
    if not tools:
        return Card("No tools" if state.status else "Tools", ())
    return Card("Tip to bone", figures, aside=f"{len(listed)} of {len(tools)}" if len(tools) > TOOL_ROWS else "")


def landmark_card(state: MonitorState, to_touch: str | None, check_refused: bool) -> Card:
    """The landmark to touch next, and the last check. The live distance is left out, or the hand would steer to it."""
    if state.status is None:
        return Card("Landmarks", ())
    title = f"Touch {to_touch}" if to_touch else "No landmarks"
    aside = "F9" if to_touch else ""
    if state.review and to_touch:
        title = "Last landmark check"
        aside = ""
    if check_refused:
        return Card(title, (Figure("Not checked", caption="see the line below", severity="warning"),), aside)
    checks = state.navigation.checks
    if not checks:
        return Card(title, (Figure("", caption="none checked yet"),) if to_touch else (), aside)
    failed = [check for check in checks if check.is_off] if state.navigation.doubt else []
    check = (failed or checks)[-1]
    verdict = words.check_verdict(check)
    figure = Figure(verdict.text, _number(check.error_mm), "mm", check.landmark.name, verdict.severity)
    return Card(title, (figure,), aside)


def registration_card(state: MonitorState, tool: str | None) -> Card:
    """The registration of the bone that the tool is at, or else the worst."""
    registrations = registration_text.by_urgency(state.registrations)
    if not registrations:
        return Card("No CT" if state.status else "Registration", ())
    trusted = registration_text.trusted(registrations)
    in_ct = state.tools[tool].in_ct if tool else None
    in_use = [live for live in trusted if in_ct and live.bone == in_ct.bone] or trusted
    if bound_mm := registration_text.widened_bound_mm(in_use):
        figure = Figure("Off by up to", f"{bound_mm:.0f}", "mm", "if marker moved", "warning")
    elif in_use:
        error_mm = registration_text.worst_error_mm(in_use)
        caption = in_use[0].bone if len(in_use) == 1 else f"{len(in_use)} bones"
        value = "" if error_mm is None else f"{error_mm:.1f}"
        figure = Figure("Trusted", value, "mm" if value else "", caption or "expected error", "good")
    elif registration_text.doubts(registrations[0]):
        figure = Figure("NOT TRUSTED", severity="bad")
    else:
        figure = Figure("Not registered", severity="idle")
    aside = f"{len(trusted)} of {len(registrations)}" if len(registrations) > 1 else ""
    if any(live.locked for live in registrations):
        aside = f"locked {aside}".strip()
    return Card("Registration", (figure,), aside)


def _tool_figure(state: MonitorState, name: str) -> Figure:
    tool = state.tools[name]
    if tool.distance_mm is None:
        return Figure(name, NOTHING, caption=_why_no_distance(state, name))
    is_inside = round(tool.distance_mm, 1) < 0
    if tool.bone is not None:
        caption = f"{'inside' if is_inside else 'outside'} {tool.bone or 'the CT bone'}"
    else:
        caption = "behind the scan" if is_inside else "above the scan"
    sign = "\N{MINUS SIGN}" if is_inside else "+"
    return Figure(name, sign + _number(abs(tool.distance_mm)), "mm", caption)


def _why_no_distance(state: MonitorState, name: str) -> str:
    """A few words. The server's own sentence is among the warnings, or in the engineering panel."""
    tool = state.tools[name]
    if state.reported_tools[name].tip_mm is None:
        return "not calibrated" if _is_uncalibrated(tool) else "not tracked"
    if state.registrations and not state.bones:
        return "CT not registered"
    if tool.problem:
        return "uncertain here" if tool.in_ct else "not trusted"
    return "far from the bone"


def _is_uncalibrated(tool: Tool) -> bool:
    return tool.tip_mm is None and "no calibration" in tool.problem


def _number(value: float) -> str:
    """At most three digits, with tenths where they fit."""
    return f"{abs(value):.1f}" if abs(value) < 99.95 else f"{abs(value):.0f}"
