"""What the monitor knows at one moment, and what that means. No Qt."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.findings import Detection
from sonostream.stream.protocol import Counts, Details, Status
from sonostream.stream.results import Update

STALE_S = 1.0
Mood = Literal["good", "warning", "bad"]


def no_points() -> Array:
    return np.empty((0, 3), np.float32)


class Slice(NamedTuple):
    """picture: (rows, columns, 3) uint8. corner_mm: its first pixel, along its columns' and its rows' axis."""

    picture: Array
    corner_mm: tuple[float, float]
    spacing_mm: float


class Rates(NamedTuple):
    time_s: float
    frames_hz: float
    latency_ms: float
    skipped_hz: dict[str, float]


@dataclass(frozen=True, eq=False)
class Scenery:
    """ct_mm: the registered CT's surface. residuals_mm: each bone point's distance from it."""

    points_mm: Array = field(default_factory=no_points)
    spacing_mm: float = 1.0
    ct_mm: Array = field(default_factory=no_points)
    residuals_mm: Array | None = None


@dataclass(frozen=True)
class State:
    """status: None while there is no server, and `problem` says why. slices: across x, y and z, through `cursor_mm`."""

    status: Status | None = None
    problem: str = ""
    probe: str | None = None
    update: Update | None = None
    cues: tuple[str, ...] = ()
    scenery: Scenery = field(default_factory=Scenery)
    trail_mm: Array = field(default_factory=no_points)
    cursor_mm: Array | None = None
    slices: tuple[Slice, ...] = ()
    history: tuple[Rates, ...] = ()
    detection: tuple[int, Detection] | None = None
    unmapped: bool = False
    """Frames are arriving, but none has given a picture for a while."""

    @property
    def counts(self) -> Counts | None:
        return self.status.probes.get(self.probe or "") if self.status else None

    @property
    def details(self) -> Details | None:
        return self.status.details.get(self.probe or "") if self.status else None

    @property
    def live(self) -> bool:
        """Whether the frame on show is the one that the probe sees now."""
        return bool(self.details and self.details.idle_s <= STALE_S and self.update and not self.unmapped)

    def headline(self) -> tuple[str, Mood]:
        if self.status is None:
            return ("NO SERVER", "bad") if self.problem else ("CONNECTING", "warning")
        if not (self.counts and self.details and self.counts.received):
            return "WAITING FOR FRAMES", "warning"
        if self.details.idle_s > STALE_S:
            return f"NO FRAMES FOR {self.details.idle_s:.0f} s", "warning"
        if self.details.paused:
            return "PAUSED", "warning"
        if self.update is None or self.unmapped or self.update.fate != "compounded":
            return "NOT COMPOUNDING", "bad"
        return self.details.source.upper(), "good"

    def alarms(self) -> list[str]:
        if (status := self.status) is None:
            return [self.problem] * bool(self.problem)
        found = [status.case.problem, *(scanner.problem for scanner in status.scanners)]
        found += [f"{name}: {details.warning}" for name, details in status.details.items() if details.warning]
        if self.details and self.headline()[0] == "NOT COMPOUNDING":
            found += (
                [self.update.message]
                if self.update and not self.unmapped
                else list(self.details.problems.values())[-1:]
            )
        if status.registration and (result := status.registration.result) and not result.trusted:
            found.append(f"REGISTRATION NOT TRUSTED. {result.doubts[0]}")
        return list(filter(None, found))

    def stylus_gap_mm(self) -> float | None:
        """From the tip to the scanned bone's surface, which lies about 0.75 mm inside the nearest likely voxel."""
        if not (self.details and self.details.stylus_mm and len(self.scenery.points_mm)):
            return None
        offsets = self.scenery.points_mm - np.array(self.details.stylus_mm, np.float32)
        distances = np.linalg.norm(offsets, axis=1)
        around = np.linalg.norm(offsets - offsets[distances.argmin()], axis=1) < 1.3 + self.scenery.spacing_mm
        return float(np.linalg.norm(offsets[around].mean(axis=0)))
