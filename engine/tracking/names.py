"""The name of a transform, which says the two coordinate frames that it joins."""

import re
from functools import lru_cache
from typing import NamedTuple

from sonostream.engine.errors import SonostreamError

_TO = re.compile(r"(?<=.)To(?=[^a-z])")


class TransformName(NamedTuple):
    """`ProbeToTracker` takes points from its `start`, Probe, to its `end`, Tracker."""

    start: str
    end: str

    def __str__(self) -> str:
        return f"{self.start}To{self.end}"

    @classmethod
    def parse(cls, text: str) -> "TransformName":
        """Split a name at its one `To` that no small letter follows, as in `StylusToolToTracker`."""
        name = parsed(text)
        if name is None:
            raise SonostreamError(f"{text!r} is not a transform name such as ProbeToTracker.")
        return name


@lru_cache(maxsize=1024)
def parsed(text: str) -> TransformName | None:
    """The transform name that this text is, or None. Recordings carry other fields among their transforms."""
    parts = _TO.split(text)
    if len(parts) != 2:
        return None
    return TransformName(start=parts[0], end=parts[1])
