"""Decides which tool is at work: the one that the slices follow, and whose figures are shown large."""

import math

from sonostream.clients.monitor.state import MonitorState

_SWITCH_MM = 15.0
_NEAR_TARGET_MM = 200.0
_WAIT_S = 3.0


class ToolAtWork:
    """The tool at work is the nearest to the bone, and stays so until another is clearly nearer.

    While it is hidden for a moment there is none, so that another tool's figures cannot pass for its own.
    """

    def __init__(self) -> None:
        self._last: str | None = None
        self._seen_at = -math.inf

    def choose(self, state: MonitorState, now: float) -> str | None:
        """The tool's name. now: on any steady clock."""
        distances_mm = {}
        for name, tool in state.tools.items():
            if tool.in_ct and tool.distance_mm is not None:
                distances_mm[name] = tool.distance_mm
            elif tool.in_ct and tool.guidance and tool.guidance.tip_to_target_mm < _NEAR_TARGET_MM:
                distances_mm[name] = tool.guidance.tip_to_target_mm
        if self._last in distances_mm:
            distances_mm[self._last] -= _SWITCH_MM
        elif self._last in state.tools and now - self._seen_at < _WAIT_S:
            return None
        if not distances_mm:
            return None
        self._last = min(distances_mm, key=distances_mm.__getitem__)
        self._seen_at = now
        return self._last
