"""Tools, plans and landmark checks, in words."""

from collections.abc import Iterator

from sonostream.clients.descriptions import printable
from sonostream.engine.navigation.figures import Landmark, LandmarkCheck, Screw, Tool
from sonostream.stream.protocol import Navigation
from sonostream.stream.status import NavigationStatus


def tools(navigation: Navigation) -> str:
    """Each tool, with its figures or the reason that it has none."""
    lines = [line for name, tool in navigation.tools.items() for line in _tool_lines(name, tool)]
    return "\n".join(map(printable, lines)) or "No tool is tracked."


def plan(status: NavigationStatus) -> str:
    """The screws, and which of them is guided."""
    lines = [f"Screw {screw.name}{_place(screw)}" for screw in status.screws]
    if status.chosen_screw:
        lines.append(f"Tools are guided to {status.chosen_screw}.")
    elif len(lines) > 1:
        lines.append("Each tool is guided to the nearest.")
    return "\n".join(map(printable, lines))


def landmarks(status: NavigationStatus) -> str:
    """The landmarks, each with its latest check."""
    checks = {check.landmark.position_mm: check for check in status.checks}
    lines = []
    for landmark in status.landmarks:
        latest = checks.get(landmark.position_mm)
        lines.append(f"Landmark {landmark.name}{_place(landmark)}: {_verdict(latest) if latest else 'not checked'}")
    if status.doubt:
        lines.append(f"TRUST IS WITHDRAWN. {status.doubt}")
    return "\n".join(map(printable, lines))


def check(made: LandmarkCheck) -> str:
    """One check."""
    text = f"{made.landmark.name}, touched with {made.tool}: {_verdict(made)}. The limit is {made.tolerance_mm:g} mm."
    return printable(f"{text} {made.note}".strip())


def _verdict(made: LandmarkCheck) -> str:
    return f"{made.error_mm:.1f} mm, {'passed' if made.passed else 'FAILED'}"


def _place(markup: Screw | Landmark) -> str:
    if markup.bone is None:
        return ", NOT MARKED ON ANY BONE THAT IS REGISTERED"
    return f", on {markup.bone}" if markup.bone else ""


def _tool_lines(name: str, tool: Tool) -> Iterator[str]:
    facts = []
    if tool.tip_mm:
        facts.append("tip at " + ", ".join(f"{value:.1f}" for value in tool.tip_mm) + " mm")
    if tool.distance_mm is not None and tool.bone is None:
        side = "behind" if tool.distance_mm < 0 else "from"
        facts.append(f"{abs(tool.distance_mm):.1f} mm {side} the scanned bone")
    elif tool.distance_mm is not None:
        side = "inside" if tool.distance_mm < 0 else "from"
        facts.append(f"{abs(tool.distance_mm):.1f} mm {side} {tool.bone or 'the bone'}")
    yield f"{name}: {'; '.join(facts) or 'no tip'}"
    if guidance := tool.guidance:
        to_go_mm = round(guidance.depth_to_go_mm, 1)
        depth = f"{abs(to_go_mm):.1f} mm to go" if to_go_mm >= 0 else f"{-to_go_mm:.1f} mm PAST THE TARGET"
        yield f"  {guidance.screw}: entry {guidance.entry_error_mm:.1f} mm, angle {guidance.angle_deg:.1f}°, {depth}"
    if tool.problem:
        yield f"  {tool.problem}"
