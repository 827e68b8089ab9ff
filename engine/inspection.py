"""What a feed holds, and whether its frames could be compounded."""

from collections import Counter, deque
from typing import Any

import numpy as np

from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Drop, Frame, Pose
from sonostream.engine.picture.locator import Located, Locator
from sonostream.engine.tracking.transforms import chains_from

_USABLE_SHARE = 0.9
_HELD_FRAMES = 30


class Inspection:
    def __init__(self, config: Config) -> None:
        self._config, self._locator = config, Locator(config)
        self._held: deque[Frame] = deque()
        self._tools: dict[str, Counter[str]] = {}
        self.fates: Counter[str] = Counter()
        self._problems: dict[str, str] = {}
        self._times_s: list[float] = []
        self._located: Located | None = None

    def add(self, event: Frame | Pose | Drop) -> None:
        if isinstance(event, Drop):
            self._note(UnusableFrameError(event.reason, event.message))
            return
        for name in event.transforms:
            self._tools.setdefault(name, Counter())[event.statuses.get(name, "OK")] += 1
        if isinstance(event, Pose):
            self._locator.poses.add(event)
        else:
            self._held.append(event)
            self._times_s.append(event.time_s)
        while self._held and (len(self._held) > _HELD_FRAMES or not self._locator.poses.is_behind(self._held[0])):
            self._judge(self._held.popleft())

    def report(self) -> dict[str, Any]:
        count = self.fates.total() + len(self._held)
        while self._held and not self.fates["usable"]:  # Otherwise their poses were only still on the way.
            self._judge(self._held.popleft())
        chain = chains_from(self._config.image_frame, (*self._tools, *self._config.transforms)).get(
            self._config.reference_frame
        )
        interval_s, grid = (
            float(np.median(np.diff(self._times_s))) if len(self._times_s) > 1 else 0,
            self._located and self._located.grid,
        )
        usable = self.fates["usable"] >= _USABLE_SHARE * self.fates.total()
        return {
            "frames": dict(self.fates),
            "rate_hz": round(1 / interval_s, 1) if interval_s > 0 else None,
            "image": grid
            and f"{grid.frame_shape[1]} x {grid.frame_shape[0]}, {'a fan' if grid.region.fan else 'linear'}",
            "pixel_mm": grid and grid.pixel_mm,
            "tools": {name: dict(statuses) for name, statuses in self._tools.items()},
            "chain": " then ".join(f"inverse({name})" if inverted else name for name, inverted in chain or ()),
            "problems": ["No frame arrived."] if not count else [] if usable else list(self._problems.values()),
        }

    def _judge(self, frame: Frame) -> None:
        try:
            self._located = self._locator.locate(frame)
        except UnusableFrameError as problem:
            self._note(problem)
        else:
            self._note(self._located.pose if isinstance(self._located.pose, UnusableFrameError) else None)

    def _note(self, problem: UnusableFrameError | None) -> None:
        self.fates[problem.reason if problem else "usable"] += 1
        if problem:
            self._problems[problem.reason] = str(problem)
