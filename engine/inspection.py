"""What a feed holds, and whether its frames could be compounded."""

from collections import Counter, deque
from typing import Any

import numpy as np

from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Drop, Frame, Pose, Scan
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.screening import Screening
from sonostream.engine.tracking.pairing import ENDED, MAX_GAP_S
from sonostream.engine.tracking.readings import flattened, is_finite

_USABLE_SHARE = 0.9
_HELD_FRAMES = 30
_ENOUGH_UNPLACED = 30
_ENOUGH_FRAMES = 1000


class Inspection:
    """Runs the pipeline's checks on a feed, without mapping or compounding it.

    grid: the layout of the latest frame that had one.
    """

    def __init__(self, config: Config) -> None:
        self._screening = Screening(config)
        self._held: deque[Frame | Scan] = deque()
        self._tools: dict[str, Counter[str]] = {}
        self._times_s: list[float] = []
        self.grid: ScanGrid | None = None

    @property
    def fates(self) -> Counter[str]:
        """How many frames were `usable`, and how many were skipped for each reason."""
        return Counter(usable=self._screening.accepted) + self._screening.skipped

    @property
    def has_enough(self) -> bool:
        """Whether a quick look may stop here: a link is missing for good, or the sweep is a long one."""
        screening = self._screening
        if not screening.accepted and screening.skipped["missing_transform"] >= _ENOUGH_UNPLACED:
            return True
        return len(self._times_s) >= _ENOUGH_FRAMES

    def add(self, event: Frame | Scan | Pose | Drop) -> None:
        """Take in an event. As in the server, a frame is held until the poses after it have come."""
        if isinstance(event, Drop):
            self._screening.drop(event.reason, event.message)
            return
        if isinstance(event, Scan) and not self._screening.poses.tracks(event):
            return
        for name in event.transforms:
            status = event.statuses.get(name, "OK")
            if status == "OK" and not is_finite(flattened(event.transforms[name])):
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

    def _has_waited_out(self, frame: Frame | Scan) -> bool:
        return self._times_s[-1] - frame.time_s > MAX_GAP_S

    def _judge_scan(self, scan: Scan) -> None:
        try:
            self.grid, _, problem = self._screening.screen_scan(scan)
        except UnusableFrameError as error:
            problem = error.detached()
        self._screening.count(problem)

    def _judge(self, frame: Frame | Scan) -> None:
        if isinstance(frame, Scan):
            self._judge_scan(frame)
            return
        located, problem, _ = self._screening.screen(frame)
        self._screening.count(problem)
        if located is not None:
            self.grid = located.grid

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
