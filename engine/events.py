"""The ordered stream of events that the pipeline consumes.

The same events in the same order give the same volume, whether they come live, replayed or from a file.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import Config

Action = Literal["pause", "resume", "reset"]


@dataclass(frozen=True, slots=True)
class Frame:
    """One B-mode image.

    pixels: (rows, columns) or (rows, columns, 3 or 4), 8 or 16 bits. Rows run away from the probe.
    transforms: (4, 4) matrices by name, such as `ProbeToTracker`.
    statuses: the tracker's word on each transform. Only `OK`, or no word, makes it usable.
    """

    pixels: Array
    transforms: Mapping[str, Matrix] = field(default_factory=dict)
    time_s: float = 0.0
    statuses: Mapping[str, str] = field(default_factory=dict)
    image_valid: bool = True


@dataclass(frozen=True, slots=True)
class Pose:
    """Transforms that arrive apart from the images, to be interpolated to later frames' times."""

    transforms: Mapping[str, Matrix]
    time_s: float
    statuses: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Configure:
    """Start again with an empty volume and this configuration."""

    config: Config


@dataclass(frozen=True, slots=True)
class Drop:
    """A frame that arrived but whose pixels never reach the pipeline."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Command:
    action: Action


Event = Frame | Pose | Configure | Drop | Command
