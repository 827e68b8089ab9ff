"""What a feed holds, and whether its frames could be compounded."""

from collections import Counter, deque
from typing import Any

import numpy as np

from sonostream.engine.config import Config
from sonostream.engine.events import Drop, Frame, Pose
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.screening import Screening
from sonostream.engine.tracking.pairing import ENDED

_USABLE_SHARE = 0.9
_HELD_FRAMES = 30
_ENOUGH_FRAMES = 30
_ENOUGH_TRAVEL_MM = 6.0
_MOST_FRAMES = 300


class Inspection:
    """Runs the pipeline's checks on a feed, without mapping or compounding it.

    grid: the layout of the latest frame that had one.
    """

    def __init__(self, config: Config) -> None:
        self._screening = Screening(config)
        self._held: deque[Frame] = deque()
        self._tools: dict[str, Counter[str]] = {}
        self._times_s: list[float] = []
        self._corners_mm: list[list[float]] = []
        self.grid: ScanGrid | None = None

    @property
    def fates(self) -> Counter[str]:
        """How many frames were `usable`, and how many were skipped for each reason."""
        return Counter(usable=self._screening.accepted) + self._screening.skipped

    @property
    def has_enough(self) -> bool:
        """Whether more frames would add little. Some faults show only once the probe has moved."""
        accepted = self._screening.accepted
        if self._screening.skipped["missing_transform"] >= _ENOUGH_FRAMES and not accepted:
            return True
        if accepted < _ENOUGH_FRAMES:
            return False
        return accepted >= _MOST_FRAMES or bool(np.ptp(self._corners_mm, axis=0).max() > _ENOUGH_TRAVEL_MM)

    def add(self, event: Frame | Pose | Drop) -> None:
        """Take in an event. As in the server, a frame is held until the poses after it have come."""
        if isinstance(event, Drop):
            self._screening.drop(event.reason, event.message)
            return
        for name in event.transforms:
            status = event.statuses.get(name, "OK")
            if status == "OK" and not np.isfinite(np.asarray(event.transforms[name])[..., -1]).all():
                status = "MISSING"
            if status != ENDED:
                self._tools.setdefault(name, Counter())[status] += 1
        if isinstance(event, Pose):
            self._screening.poses.add(event)
        else:
            self._held.append(event)
            self._times_s.append(event.time_s)
        while self._held and (len(self._held) > _HELD_FRAMES or not self._screening.poses.is_behind(self._held[0])):
            self._judge(self._held.popleft())

    def report(self) -> dict[str, Any]:
        """The findings, as plain data.

        ready: some frames could be compounded. problems: what spoils more than one frame in ten, or all of them.
        warnings: lesser faults.
        """
        screening = self._screening
        self._judge_held()
        fates = self.fates
        verdict = screening.verdict()
        problems = list(screening.problems.values())
        warnings = []
        if not fates:
            problems = ["No frame arrived."]
        elif verdict:
            problems = [verdict]
        elif screening.accepted >= _USABLE_SHARE * fates.total():
            warnings = problems
            problems = []
        ready = screening.accepted > 0 and not verdict
        if ready:
            warnings += [text for text in (*problems, screening.warning) if text and text not in warnings]
        return {
            "frames": dict(fates),
            "rate_hz": self._rate_hz(),
            "image": self._describe_image(),
            "pixel_mm": self.grid.pixel_mm if self.grid else None,
            "tools": {name: dict(statuses) for name, statuses in self._tools.items()},
            "chain": str(screening.route or ""),
            "ready": ready,
            "problems": problems,
            "warnings": list(dict.fromkeys(warnings)),
        }

    def _judge_held(self) -> None:
        """Judge the frames that still wait, but for the last few of a good feed, whose poses are on their way."""
        while self._held and (not self._screening.accepted or self._has_waited_out(self._held[0])):
            self._judge(self._held.popleft())

    def _has_waited_out(self, frame: Frame) -> bool:
        return self._times_s[-1] - frame.time_s > 0.5

    def _judge(self, frame: Frame) -> None:
        located, problem, _ = self._screening.screen(frame)
        self._screening.count(problem)
        if located is None:
            return
        self.grid = located.grid
        if problem is None and isinstance(located.pose, np.ndarray) and len(self._corners_mm) < _MOST_FRAMES:
            self._corners_mm.append(located.pose[:3, 3].tolist())

    def _rate_hz(self) -> float | None:
        if len(self._times_s) < 2:
            return None
        interval_s = float(np.median(np.diff(self._times_s)))
        return round(1 / interval_s, 1) if interval_s > 0 else None

    def _describe_image(self) -> str | None:
        if self.grid is None:
            return None
        rows, columns = self.grid.frame_shape
        return f"{columns} x {rows}, {'a fan' if self.grid.region.fan else 'linear'}"
