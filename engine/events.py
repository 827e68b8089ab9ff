"""The ordered stream of events of one probe.

The same events in the same order give the same volume, whether they come live, replayed or from a file.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import Config
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.volume.dense import Volume
from sonostream.engine.volume.page_batch import PageBatch

Action = Literal["pause", "resume", "reset"]

_NAMED_TRANSFORMS = 'transforms by name, such as {"ProbeToReference": matrix}'


@dataclass(frozen=True, slots=True)
class Frame:
    """One B-mode image.

    pixels: (rows, columns) or (rows, columns, 3 or 4), 8 or 16 bits. Rows run away from the probe.
    transforms: (4, 4) matrices by name, such as `ProbeToTracker`.
    statuses: the tracker's word on each transform. Only `OK`, or no word, makes it usable.
    bone_map: the sender's own map, to use in place of the model's: (rows, columns), uint8 where 255 is certain bone,
        or bool, or floats from 0 to 1.
    """

    pixels: Array
    transforms: Mapping[str, Matrix] = field(default_factory=dict)
    time_s: float = 0.0
    statuses: Mapping[str, str] = field(default_factory=dict)
    image_valid: bool = True
    bone_map: Array | None = None

    def __post_init__(self) -> None:
        check_kind(self.pixels, np.ndarray, "a frame's pixels as a NumPy array")
        check_kind(self.bone_map, np.ndarray | None, "a frame's bone map as a NumPy array")
        check_kind(self.transforms, Mapping, _NAMED_TRANSFORMS)

    def _repr_png_(self) -> bytes:
        from sonostream.engine.picture.pixels import GreyScale
        from sonostream.engine.previews import frame_preview

        return frame_preview(GreyScale()(self.pixels), caption=f"{self.time_s:.3f} s")


@dataclass(frozen=True, slots=True)
class Scan:
    """One 3-D ultrasound image. If it is tracked, it is mapped and compounded as a frame is.

    volume: to be compounded, its beam must run along +y.
    transforms, time_s, statuses, image_valid: as a frame's. The `Image` frame is its voxel indices.
    """

    volume: Volume
    transforms: Mapping[str, Matrix] = field(default_factory=dict)
    time_s: float = 0.0
    statuses: Mapping[str, str] = field(default_factory=dict)
    image_valid: bool = True

    def __post_init__(self) -> None:
        check_kind(self.volume, Volume, "a Volume, as read_scan gives")
        check_kind(self.transforms, Mapping, _NAMED_TRANSFORMS)


@dataclass(frozen=True, slots=True)
class Pose:
    """Transforms that arrive apart from the images, to be interpolated to later frames' times."""

    transforms: Mapping[str, Matrix]
    time_s: float
    statuses: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_kind(self.transforms, Mapping, _NAMED_TRANSFORMS)


@dataclass(frozen=True, slots=True)
class Configure:
    """An order to start again with an empty volume and this configuration.

    same_feed: the sender is the same, so the fixed transforms that it sent once as poses still hold.
    """

    config: Config
    same_feed: bool = False


@dataclass(frozen=True, slots=True)
class Restore:
    """The work done before a recording began, for a pipeline of the same configuration to go on from.

    state: a packed `PipelineState`.
    pages: call it for the volume's pages.
    surfaces: the bone points of its frames, for registration.
    """

    state: bytes
    pages: Callable[[], Iterator[PageBatch]]
    surfaces: FrameSurfaces | None = None


@dataclass(frozen=True, slots=True)
class Drop:
    """A frame that arrived but whose pixels never reach the pipeline."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Command:
    """An operator's order to pause, resume or reset.

    kept_frames: for a reset, how many of the latest frames keep their bone points, for registration.
    """

    action: Action
    kept_frames: int = 0


Event = Frame | Scan | Pose | Configure | Restore | Drop | Command
"""What a pipeline takes."""
