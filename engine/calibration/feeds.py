"""Turns a feed's events, live or recorded, into what the calibrations take: a tool's poses, and posed frames."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.calibration.chains import Chain
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.names import TransformName, parsed
from sonostream.engine.tracking.pairing import PoseHistory

_SAME_MOMENT_S = 0.25
_MOST_HELD_FRAMES = 15


class _Followed:
    """The valid values of one transform."""

    def __init__(self, name: TransformName, config: Config) -> None:
        self.chain = Chain(name, config)
        self.poses: list[Matrix] = []
        self.times_s: list[float] = []
        self.is_tracked = False

    def add(self, pose: Pose) -> None:
        matrix = self.chain.at(pose)
        self.is_tracked = matrix is not None
        if matrix is not None:
            self.poses.append(matrix)
            self.times_s.append(pose.time_s)


class ToolFeed:
    """One tool's poses in the reference frame. A moment's transforms may come together, or each in its own event.

    needs_reference: otherwise the tracker's frame serves, where the reference marker is mostly hidden.
    """

    def __init__(self, tool: str, config: Config, needs_reference: bool) -> None:
        self._tool = tool
        self._config = config
        self._needs_reference = needs_reference
        self._latest: dict[str, Frame | Pose] = {}
        self._in_reference = _Followed(TransformName(tool, config.reference_frame), config)
        self._in_tracker: _Followed | None = None

    def add(self, event: Frame | Pose) -> None:
        self._latest |= dict.fromkeys(event.transforms, event)
        own = [name for text in event.transforms if (name := parsed(text)) and name.start == self._tool]
        if not own:
            return
        recent = {text: last for text, last in self._latest.items() if abs(event.time_s - last.time_s) < _SAME_MOMENT_S}
        moment = Pose(
            transforms={text: last.transforms[text] for text, last in recent.items()},
            time_s=event.time_s,
            statuses={text: last.statuses.get(text, "OK") for text, last in recent.items()},
        )
        self._in_tracker = self._in_tracker or _Followed(own[0], self._config)
        self._in_tracker.add(moment)
        self._in_reference.add(moment)

    def __len__(self) -> int:
        return len(self._chosen.poses)

    @property
    def latest(self) -> Matrix:
        """The last valid pose. There must be one."""
        return self._chosen.poses[-1]

    @property
    def problem(self) -> str:
        """Why the tool is not tracked just now, or an empty string."""
        if self._in_tracker is None:
            return f"There is no pose named {self._tool}To... Seen: {', '.join(self._latest) or 'none'}."
        return "" if self._chosen.is_tracked else self._chosen.chain.problem

    def poses(self) -> tuple[Array, Array]:
        """The valid (n, 4, 4) poses so far, and their times. It is an error if there are none."""
        if not self._chosen.poses:
            raise SonostreamError(f"There is no valid pose of {self._tool}. {self.problem}")
        return np.array(self._chosen.poses), np.array(self._chosen.times_s)

    @property
    def _chosen(self) -> _Followed:
        if self._needs_reference or self._in_tracker is None:
            return self._in_reference
        return (
            self._in_reference if 2 * len(self._in_reference.poses) >= len(self._in_tracker.poses) else self._in_tracker
        )


class FrameFeed:
    """Gives each frame the poses of its moment. A frame is held back for a while, for poses that come after it."""

    def __init__(self, config: Config) -> None:
        self._lag_s = config.lag_s
        self._history = PoseHistory(config)
        self._held: deque[Frame] = deque()
        self._posed_until_s = math.inf

    def add(self, event: Frame | Pose) -> list[Frame]:
        """Take an event, and return the frames that are now ready."""
        if isinstance(event, Pose):
            self._history.add(event)
            self._posed_until_s = event.time_s
        else:
            self._held.append(event)
        if len(self._held) > _MOST_HELD_FRAMES:
            self._posed_until_s = math.inf  # The poses have stopped.
        return self.until(self._posed_until_s)

    def until(self, time_s: float = math.inf) -> list[Frame]:
        """The held frames from before this time, on the poses' clock."""
        ready = []
        while self._held and not self._held[0].time_s - self._lag_s >= time_s:
            frame = self._held.popleft()
            if self._history:
                transforms, statuses = self._history.for_frame(frame)
                frame = replace(frame, transforms=transforms, statuses=statuses)
            ready.append(frame)
        return ready
