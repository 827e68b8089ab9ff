"""What the monitor knows at one moment, and what it should say about that. There is no Qt here."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.findings import Detection
from sonostream.stream.protocol import Status
from sonostream.stream.results import Update
from sonostream.stream.status import Counts, Details

STALE_S = 1.0
"""A frame older than this is no longer live."""
FLOWING_S = 2.0
"""A probe that sent a frame this recently still counts as sending."""
_BAND_MM = 1.3  # About how thick the layer of likely bone voxels is.

Severity = Literal["good", "idle", "warning", "bad"]


def no_points() -> Array:
    """An empty (0, 3) array of points."""
    return np.empty((0, 3), np.float32)


def in_words(reason: str) -> str:
    """A reason for skipping a frame, such as `invalid_pose`, as it is shown."""
    return reason.replace("_", " ")


class Notice(NamedTuple):
    """Something to tell the operator, and how serious it is. detail: the cause, or what to do."""

    text: str
    severity: Severity
    detail: str = ""


class SlicePicture(NamedTuple):
    """One slice through the volume.

    pixels: (rows, columns, 3) uint8.
    corner_mm: where the first pixel lies, along the columns' axis and the rows' axis.
    """

    pixels: Array
    corner_mm: tuple[float, float]
    spacing_mm: float


class Rates(NamedTuple):
    """How a probe fared during about one second. skipped_hz: by reason."""

    time_s: float
    frames_hz: float
    latency_ms: float
    skipped_hz: dict[str, float]


@dataclass(frozen=True, eq=False)
class Scenery:
    """What the 3-D view draws.

    points_mm: (n, 3), the voxels that are likely to be bone.
    ct_mm: (m, 3), the registered CT's surface.
    residuals_mm: (n,), each bone point's distance from the CT.
    """

    points_mm: Array = field(default_factory=no_points)
    spacing_mm: float = 1.0
    ct_mm: Array = field(default_factory=no_points)
    residuals_mm: Array | None = None


@dataclass(frozen=True)
class MonitorState:
    """One case, and one of its probes, at one moment.

    status: None while there is no server, and `problem` says why.
    case_id: the case that everything here belongs to. It outlasts a lost server, and is empty before the first.
    probe: the probe on show.
    awaited_probe: one that the user chose, and that the server does not have yet.
    update: the probe's latest frame.
    cues: the cues whose own maps can be shown.
    unmapped: frames are arriving, but none has given a picture for a while.
    last_pose: `image_to_reference` of the last frame that had one.
    trail_mm: (n, 3), where the probe's face has been.
    slices: across x, y and z, through `cursor_mm`.
    detection: the latest answer to any client's fetal query, with its volume's number.
    """

    status: Status | None = None
    problem: str = ""
    case_id: str = ""
    probe: str | None = None
    awaited_probe: str | None = None
    update: Update | None = None
    cues: tuple[str, ...] = ()
    unmapped: bool = False
    scenery: Scenery = field(default_factory=Scenery)
    last_pose: Array | None = None
    trail_mm: Array = field(default_factory=no_points)
    cursor_mm: Array | None = None
    slices: tuple[SlicePicture, ...] = ()
    history: tuple[Rates, ...] = ()
    detection: tuple[int, Detection] | None = None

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
    def has_frames(self) -> bool:
        """Whether the probe on show has sent any frame."""
        return self.counts is not None and self.counts.received > 0

    @property
    def live(self) -> bool:
        """Whether the frame on show is the one that the probe sees now."""
        if self.details is None or self.update is None:
            return False
        return self.details.idle_s <= STALE_S and not self.unmapped

    @property
    def stylus_mm(self) -> Array | None:
        """The stylus's tip, while it is tracked."""
        if self.details is None or self.details.stylus_mm is None:
            return None
        tip_mm = np.array(self.details.stylus_mm, np.float32)
        return tip_mm if np.isfinite(tip_mm).all() else None

    def headline(self) -> Notice:
        """Whether frames are going into the volume, in a few words."""
        if self.status is None:
            return Notice("NO SERVER", "bad") if self.problem else Notice("CONNECTING", "warning")
        if self.details is None or not self.has_frames:
            return Notice("WAITING FOR FRAMES", "warning")
        if self.details.idle_s > STALE_S:
            return Notice(f"NO FRAMES FOR {self.details.idle_s:.0f} s", "warning")
        if self.details.paused:
            return Notice("PAUSED", "warning")
        if self._skipping:
            return Notice("NOT COMPOUNDING", "bad")
        return Notice(self.details.source.upper(), "good")

    def alarms(self) -> list[Notice]:
        """Everything that is wrong, the most serious first."""
        if self.status is None:
            return [Notice(self.problem, "warning")] if self.problem else []
        alarms = [Notice(self.status.case.problem, "bad")]
        alarms += [Notice(text, "warning") for text in self._warnings(self.status)]
        return [alarm for alarm in alarms if alarm.text]

    def stylus_gap_mm(self) -> float | None:
        """The distance from the stylus's tip to the scanned bone, whose surface is the middle of the likely voxels."""
        tip_mm = self.stylus_mm
        points_mm = self.scenery.points_mm
        if tip_mm is None or not len(points_mm):
            return None
        nearest_mm = nearest_point(points_mm, tip_mm)
        nearby = np.linalg.norm(points_mm - nearest_mm, axis=1) < _BAND_MM + self.scenery.spacing_mm
        return float(np.linalg.norm(points_mm[nearby].mean(axis=0) - tip_mm))

    @property
    def _skipping(self) -> bool:
        """Whether frames are arriving, and being skipped for a reason other than a pause."""
        details = self.details
        if details is None or not self.has_frames or details.idle_s > STALE_S or details.paused:
            return False
        return self.update is None or self.unmapped or self.update.fate != "compounded"

    def _warnings(self, status: Status) -> list[str]:
        warnings = [scanner.problem for scanner in status.scanners]
        if self._skipping:
            warnings.append(self._cause_of_skipping())
        for registration in status.registrations.values():
            if registration.result and not registration.result.trusted:
                bone = f" for {registration.bone}" if registration.bone else ""
                warnings.append(f"REGISTRATION NOT TRUSTED{bone}. {registration.result.doubts[0]}")
        for name, service in status.services.items():
            if not service.running:
                warnings.append(f"The {name} service has stopped, and will be restarted. {service.problem}")
        warnings += [f"{name}: {details.warning}" for name, details in status.details.items() if details.warning]
        return warnings + status.case.notes

    def _cause_of_skipping(self) -> str:
        if self.update and not self.unmapped:
            return self.update.message
        problems = list(self.details.problems.values()) if self.details else []
        return problems[-1] if problems else ""


def nearest_point(points_mm: Array, target_mm: Array) -> Array:
    """The one of the (n, 3) points that is nearest to the target."""
    return np.asarray(points_mm[np.linalg.norm(points_mm - target_mm, axis=1).argmin()])
