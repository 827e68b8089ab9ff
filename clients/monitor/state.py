"""What the monitor knows at one moment. There is no Qt here."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from sonostream.clients.monitor.bones import PlacedBone
from sonostream.clients.monitor.sections import Section
from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.navigation.figures import Tool
from sonostream.stream.protocol import Status
from sonostream.stream.results import NumberedDetection, Update
from sonostream.stream.status import Counts, Details, LiveRegistration, NavigationStatus

STALE_S = 1.0
"""A frame older than this is no longer live."""
FLOWING_S = 2.0
"""A probe that sent a frame this recently still counts as sending."""
UNTRUSTED = "The registration is not trusted."

Severity = Literal["good", "idle", "warning", "bad"]
Page = Literal["scan", "navigate", "fetal"]


def no_points() -> Array:
    """An empty (0, 3) array of points."""
    return np.empty((0, 3), np.float32)


def registrations_for(status: Status, probe: str | None) -> list[LiveRegistration]:
    """The registrations that bear on a probe. That of a recording, played to another, says nothing of this patient."""
    recordings = {name for name, details in status.details.items() if details.source == "replay" and name != probe}
    return [live for live in status.registrations.values() if live.probe not in recordings]


class Notice(NamedTuple):
    """Something to tell the operator, and how serious it is. detail: the cause, or what to do."""

    text: str
    severity: Severity
    detail: str = ""


class Rates(NamedTuple):
    """How a probe fared during about one second."""

    frames_hz: float
    latency_ms: float
    skipped_hz: float


@dataclass(frozen=True, eq=False)
class Scenery:
    """What the 3-D view draws.

    points_mm: (n, 3), the voxels that are likely to be bone.
    ct_mm: (m, 3), the registered CT's surface.
    residuals_mm: (n,), each bone point's distance from the CT.
    epoch: changes when the volume starts again.
    """

    points_mm: Array = field(default_factory=no_points)
    spacing_mm: float = 1.0
    ct_mm: Array = field(default_factory=no_points)
    residuals_mm: Array | None = None
    epoch: str = ""


@dataclass(frozen=True)
class MonitorState:
    """One case, and one of its probes, at one moment.

    status: None while there is no server, and `problem` says why.
    silent_s: how long ago the server gave that status.
    case_id: the case that everything here belongs to. It outlasts a lost server, and is empty before the first.
    probe: the probe on show.
    awaited_probe: one that the user chose, and that the server does not have yet.
    update: the probe's latest frame.
    cues: the cues whose own maps can be shown.
    skip_reason: why the latest frames all stayed out of the volume, if they did.
    unmapped: frames are arriving, but none has given a picture for a while.
    typical_pose: `image_to_reference` of a frame that showed bone. It stays as the sweep goes on.
    trail_mm: (n, 3), where the probe's face has been.
    slices: of the volume across x, y and z, through `cursor_mm`. Each lies in the plane of the other two axes.
    bones: those that have a registration, by name.
    reported_tools: the server's latest word on each tool. Draw `tools`.
    detection: the latest answer to any client's fetal query, with its volume's number.
    held: the frames come from a recording that the user has paused, or that has ended.
    review: this is a finished case, and no server's.
    """

    status: Status | None = None
    problem: str = ""
    silent_s: float = 0.0
    case_id: str = ""
    probe: str | None = None
    awaited_probe: str | None = None
    update: Update | None = None
    cues: tuple[str, ...] = ()
    skip_reason: str = ""
    unmapped: bool = False
    scenery: Scenery = field(default_factory=Scenery)
    typical_pose: Matrix | None = None
    trail_mm: Array = field(default_factory=no_points)
    cursor_mm: Array | None = None
    slices: tuple[Section, ...] = ()
    bones: dict[str, PlacedBone] = field(default_factory=dict)
    reported_tools: dict[str, Tool] = field(default_factory=dict)
    history: tuple[Rates, ...] = ()
    detection: NumberedDetection | None = None
    held: bool = False
    review: bool = False

    @property
    def counts(self) -> Counts | None:
        """The counts of the probe on show."""
        if self.status is None or self.probe is None:
            return None
        return self.status.probes.get(self.probe)

    @property
    def details(self) -> Details | None:
        """The details of the probe on show."""
        if self.status is None or self.probe is None:
            return None
        return self.status.details.get(self.probe)

    @property
    def navigation(self) -> NavigationStatus:
        """The plan and the landmarks."""
        return self.status.navigation if self.status else NavigationStatus()

    @property
    def registrations(self) -> list[LiveRegistration]:
        """Those that bear on the probe on show."""
        return registrations_for(self.status, self.probe) if self.status else []

    @property
    def has_frames(self) -> bool:
        """Whether the probe on show has sent any frame."""
        return self.counts is not None and self.counts.received > 0

    @property
    def idle_s(self) -> float:
        """How long it is since the probe is known to have sent a frame."""
        return self.details.idle_s + self.silent_s if self.details else np.inf

    @property
    def flowing(self) -> bool:
        """Whether frames are arriving."""
        return self.has_frames and self.idle_s <= STALE_S

    @property
    def live(self) -> bool:
        """Whether the frame on show is the one that the probe sees now, or saw where a recording is held."""
        if self.status is None or self.update is None:
            return False
        return self.held or (self.flowing and not self.unmapped)

    @property
    def frame_pose(self) -> Matrix | None:
        """The `image_to_reference` of the frame on show, if it is live and the server believed that pose."""
        if self.update is None or not self.live or self.update.fate not in ("compounded", "paused"):
            return None
        return self.update.image_to_reference

    @cached_property
    def trusted_bones(self) -> dict[str, PlacedBone]:
        """The bones that may guide. Without a server, nothing watches for a bump, so there is none."""
        if self.status is None:
            return {}
        return {name: bone for name, bone in self.bones.items() if bone.trusted}

    @cached_property
    def tools(self) -> dict[str, Tool]:
        """Each tool, by name. The status and the tools are separate messages, and either can take guidance away."""
        if self.status is None:
            return {}
        tools = {}
        for name, tool in sorted(self.reported_tools.items()):
            if tool.in_ct:
                is_vouched_for = tool.in_ct.bone in self.trusted_bones
            else:
                is_vouched_for = not self.bones or (bool(self.trusted_bones) and not tool.problem)
            tools[name] = tool if is_vouched_for else Tool(problem=tool.problem or UNTRUSTED)
        return tools
