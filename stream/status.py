"""The parts of a server's status. They are also its JSON output, and their form on the wire."""

from typing import Literal

import msgspec

from sonostream.engine.navigation.figures import TOLERANCE_MM, Landmark, LandmarkCheck, Screw
from sonostream.engine.registration.result import Registration

Origin = Literal["live", "replay"]
"""Where a probe's frames come from."""


class Counts(msgspec.Struct, frozen=True):
    """What became of a probe's frames. `received` is the sum of the others."""

    received: int
    compounded: int
    waiting: int
    skipped: dict[str, int]


class Details(msgspec.Struct, frozen=True):
    """How a probe is doing.

    problems: the latest message for each reason to skip a frame.
    tools: the status of each tracked transform.
    fill_holes: whether its configuration asks for the gaps in a saved intensity volume to be filled.
    """

    source: Origin
    paused: bool
    idle_s: float
    volume_bytes: int
    problems: dict[str, str]
    warning: str = ""
    latency_ms: float = 0.0
    tools: dict[str, str] = {}
    stylus_mm: list[float] | None = None
    fill_holes: bool = False


class LiveRegistration(msgspec.Struct, frozen=True):
    """The registration of one bone's CT to a growing volume.

    result: None until there is one, and `problem` says why.
    current: whether it takes in every frame so far.
    ct: an id that changes with the CT.
    age_s: the time since the result was found.
    locked: whether later results leave it as it is.
    image: an id that changes with the CT's picture, or "" if it has none.
    """

    probe: str | None
    result: Registration | None
    problem: str
    current: bool
    ct: str = ""
    bone: str = ""
    age_s: float | None = None
    locked: bool = False
    image: str = ""


class NavigationStatus(msgspec.Struct, frozen=True):
    """A case's plan and landmarks.

    chosen_screw: the one that is guided. With None, each tool is guided to the nearest.
    next_landmark: the one to touch next: one that has failed, or else the one that was checked longest ago.
    checks: the latest check of each landmark, in the order that they were made. A pass from before the last
        reset, or from before its tool was calibrated again, is left out.
    doubt: why trust is withdrawn, while a failed check stands.
    """

    screws: list[Screw] = []
    chosen_screw: str | None = None
    landmarks: list[Landmark] = []
    tolerance_mm: float = TOLERANCE_MM
    next_landmark: str | None = None
    checks: list[LandmarkCheck] = []
    doubt: str = ""


class HeldVolume(msgspec.Struct, frozen=True):
    """A 3-D scan of the case. shape: z, y, x."""

    number: int
    shape: tuple[int, int, int]


class CaseStatus(msgspec.Struct, frozen=True):
    """The current case, and whether it is safe on the disk.

    file: the recording, from the server's folder.
    problem: why the case or its recording is not being saved, if it is not.
    folder: the case's own, from the server's folder.
    unsaved_s: the age of the oldest change that is not on the disk yet.
    notes: what was found when the case was resumed, such as damage.
    """

    name: str
    id: str
    recording: bool
    file: str
    recorded_bytes: int
    problem: str
    folder: str = ""
    unsaved_s: float = 0.0
    notes: list[str] = []


class Scanner(msgspec.Struct, frozen=True):
    """An OpenIGTLink connection. streams: how many messages of each type and name have come."""

    address: str
    probe: str
    connected: bool
    problem: str
    damaged_messages: int
    streams: dict[str, int]


class ServiceStatus(msgspec.Struct, frozen=True):
    """A process or thread that works beside the frames. problem: why it last stopped, if it ever has."""

    running: bool
    restarts: int
    problem: str
