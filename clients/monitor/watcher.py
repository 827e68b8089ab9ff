"""Keeps up with whichever case a server has, and chooses which of its probes to show."""

from contextlib import suppress
from dataclasses import replace

from sonostream.clients.monitor.follower import ProbeFollower, ViewChoices
from sonostream.clients.monitor.state import FLOWING_S, MonitorState
from sonostream.engine.errors import SonostreamError
from sonostream.engine.navigation.figures import Tool
from sonostream.stream.control import Control
from sonostream.stream.protocol import Navigation, Status
from sonostream.stream.results import NumberedDetection, Update


class CaseWatcher:
    """Makes the monitor's state from the answers of one control. Use it from one thread.

    state: it is replaced whole, so that any thread may read it.
    """

    def __init__(self, control: Control, choices: ViewChoices) -> None:
        self.state = MonitorState()
        self._control = control
        self._choices = choices
        self._follower: ProbeFollower | None = None
        self._probe_of_earlier_case: str | None = None

    def refresh(self, jumped: bool = False) -> None:
        """Catch up once with the counts, the volume and the last frame. jumped: as a follower's."""
        status = self._control.status()
        if self.state.case_id not in ("", status.case.id):
            self._forget_case(status)
        probe = self._probe_to_show(status)
        if probe is None:
            self._follower = None
            state = MonitorState(status=status, case_id=status.case.id, awaited_probe=self._choices.probe)
        else:
            state = self._follower_of(status.case.id, probe).refresh(status, jumped)
            if self._control.status().case.id != status.case.id:
                return  # Some of what was fetched may be the next case's.
        if self._choices.probe == self._probe_of_earlier_case:
            state = replace(state, awaited_probe=None)
        self.state = state

    def take(self, update: Update) -> None:
        """Show a frame, if it is of the case and the probe on show."""
        follower = self._follower
        if follower is not None and update.case == self.state.case_id and update.probe == follower.probe:
            follower.take(update)
            self.state = replace(self.state, update=follower.update)

    def lose(self, problem: str) -> None:
        """Note that the server cannot be followed. Its last pictures stay."""
        self._follower = None
        self.state = replace(self.state, status=None, problem=problem)

    def fetch_tools(self) -> dict[str, Tool]:
        """Ask for the tools of every probe."""
        details = self.state.status.details if self.state.status else {}
        answers = [self._control.navigation(probe) for probe in details]
        return tools_of(answers, self.state)

    def fetch_detection(self) -> NumberedDetection | None:
        """Ask for the latest answer to a fetal query, with its volume's number."""
        if self.state.status and self.state.status.volumes:
            with suppress(SonostreamError):  # There has been no query.
                return self._control.findings()
        return None

    def _forget_case(self, status: Status) -> None:
        self.state = MonitorState(status=status, case_id=status.case.id)
        self._follower = None
        self._probe_of_earlier_case = self._choices.probe
        self._choices.cursor_mm = None

    def _follower_of(self, case_id: str, probe: str) -> ProbeFollower:
        if self._follower is None or self._follower.probe != probe:
            if self._follower is not None:
                self._choices.cursor_mm = None
            self._follower = ProbeFollower(self._control, case_id, probe, self._choices)
        return self._follower

    def _probe_to_show(self, status: Status) -> str | None:
        """The chosen probe. One that was chosen in an earlier case is not waited for, since it may never return."""
        chosen = self._choices.probe
        if chosen is not None:
            if chosen != self._probe_of_earlier_case:
                return chosen if chosen in status.probes else None
            if chosen in status.probes and status.probes[chosen].received:
                return chosen
        return max(status.probes, key=lambda name: self._priority(status, name), default=None)

    def _priority(self, status: Status, probe: str) -> tuple[bool, bool, bool, float]:
        """A live probe that is sending comes first. Among equals, the one on show stays."""
        details = status.details[probe]
        has_frames = status.probes[probe].received > 0
        sending = has_frames and details.idle_s < FLOWING_S
        live = has_frames and details.source == "live"
        stays = probe == self.state.probe and (sending or live)
        return sending and live, stays, has_frames, -details.idle_s


def tools_of(reports: list[Navigation], state: MonitorState) -> dict[str, Tool]:
    """The tools of the probe on show, and of senders that bring only poses.

    Another probe's are left out, since a recording's stylus must never pass for the one in the surgeon's hand.
    """
    tools: dict[str, Tool] = {}
    for report in reports:
        if report.case != state.case_id or not (report.probe == state.probe or _is_tracker(report.probe, state)):
            continue
        for name, tool in report.tools.items():
            if name not in tools or tool.tip_mm is not None:
                tools[name] = tool
    return tools


def _is_tracker(probe: str, state: MonitorState) -> bool:
    """Whether a probe brings only poses, and is live or replayed as the probe on show is."""
    if state.status is None or probe not in state.status.probes or state.status.probes[probe].received:
        return False
    return state.details is None or state.details.source == state.status.details[probe].source
