"""Plays frames at the pace that they were recorded."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from sonostream.engine.events import Frame, Pose, Scan

_Event = TypeVar("_Event")

_USUAL_INTERVAL_S = 1 / 30
_LONGEST_INTERVAL_S = 5.0


def paced(events: Iterable[_Event], speed: float | None = 1.0, poses_too: bool = False) -> Iterator[_Event]:
    """Yield each frame when it is due, and other events at once.

    speed: a multiple of the recorded pace, or None for no waiting.
    poses_too: also wait for each pose, as a feed without frames needs.

    Where timestamps are missing, repeat, go backwards or leap, the last good interval stands in.
    """
    due_at = 0.0
    interval_s = _USUAL_INTERVAL_S
    previous_s = None
    for event in events:
        if speed is not None and (isinstance(event, Frame | Scan) or (poses_too and isinstance(event, Pose))):
            if previous_s is None:
                due_at = time.monotonic()
            else:
                if 0 < event.time_s - previous_s <= _LONGEST_INTERVAL_S:
                    interval_s = event.time_s - previous_s
                due_at += interval_s / speed
                time.sleep(max(due_at - time.monotonic(), 0))
            previous_s = event.time_s
        yield event
