"""The units of a pose table, and how people spell them."""

import math
import re
from functools import lru_cache
from typing import Literal

Quantity = Literal["length", "angle", "time"]

UNITS: dict[Quantity, dict[str, float]] = {
    "length": {"mm": 1, "cm": 10, "m": 1000, "in": 25.4},
    "angle": {"deg": 1, "rad": math.degrees(1)},
    "time": {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
}
"""In millimetres, degrees and seconds."""

_SPELLINGS = {
    "mm": "millimet(er|re)s?",
    "cm": "centimet(er|re)s?",
    "m": "met(er|re)s?",
    "in": "inch(es)?",
    "deg": "degrees?|grad|°",
    "rad": "radians?",
    "s": "secs?|seconds?",
    "ms": "msecs?|millis(econds?)?",
    "us": "[µμ]s|usecs?|micros(econds?)?",
    "ns": "nsecs?|nanos(ecs?|econds?)?",
}


@lru_cache(maxsize=1024)
def unit_in(word: str) -> str | None:
    """The unit that a word such as `[Millimeters]` spells, if any."""
    word = word.lower().strip("()[] ")
    for unit, spellings in _SPELLINGS.items():
        if re.fullmatch(f"{unit}|{spellings}", word):
            return unit
    return None
