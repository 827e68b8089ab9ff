"""Decodes a file's next frames on another core, while this one works on the last."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_AHEAD = 4

_Item = TypeVar("_Item")


def usable_cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """The same items in the same order, none of which may be None. An error is raised where its item was due."""
    if usable_cores() == 1:  # The threads would only take turns.
        yield from items
        return
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, items, None) for _ in range(_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, items, None))
            yield item
