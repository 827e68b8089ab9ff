"""Plays frames at the pace that they were recorded."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from sonostream.engine.events import Frame

_Event = TypeVar("_Event")

_USUAL_INTERVAL_S = 1 / 30
_LONGEST_INTERVAL_S = 5.0


def paced(events: Iterable[_Event], speed: float | None = 1.0) -> Iterator[_Event]:
    """Yields each frame when it is due, and other events at once.

    speed: a multiple of the recorded pace, or None for no waiting.

    Where timestamps are missing, repeat, go backwards or leap, the last good interval stands in.
    """
    due_at, interval_s, previous_s = time.monotonic(), _USUAL_INTERVAL_S, None
    for frame in events:
        if not isinstance(frame, Frame):
            yield frame
            continue
        if speed is not None and previous_s is not None:
            if 0 < frame.time_s - previous_s <= _LONGEST_INTERVAL_S:
                interval_s = frame.time_s - previous_s
            due_at += interval_s / speed
            time.sleep(max(due_at - time.monotonic(), 0))
        elif previous_s is None:
            due_at = time.monotonic()
        previous_s = frame.time_s
        yield frame
