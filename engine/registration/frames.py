"""The bone that each frame of a sweep showed, with the frame's pose and time. It needs no kernel.

A volume forgets which frame saw what. With the frames kept apart, a lag, a wrong scale or a moved marker shows.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.geometry.region import Region

if TYPE_CHECKING:
    from sonostream.engine.pipeline import Result

_MOST_POINTS_PER_FRAME = 48
_FEWEST_SCANS = 6


class FrameSurface(NamedTuple):
    """One frame's bone. The fields are one frame's share of those of `FrameSurfaces`."""

    time_s: float
    image_to_reference: Matrix
    points_px: Array
    face_px: tuple[float, float]
    apex_px: tuple[float, float] = (np.nan, np.nan)
    paused: bool = False


def frame_surface(result: "Result", time_s: float) -> FrameSurface | None:
    """What registration keeps of a frame that was compounded or paused. Any other frame gives None.

    A frame without bone is kept too, because a lag is undone with the poses of its neighbours.
    """
    if result.fate not in ("compounded", "paused") or result.map is None or result.image_to_reference is None:
        return None
    points_px = result.map.surface_px()
    step = max(-(-len(points_px) // _MOST_POINTS_PER_FRAME), 1)
    face_px, apex_px = beam_geometry(result.map.grid.region)
    return FrameSurface(
        time_s=time_s,
        image_to_reference=result.image_to_reference,
        points_px=points_px[::step].astype(np.float32),
        face_px=face_px,
        apex_px=apex_px,
        paused=result.fate == "paused",
    )


def beam_geometry(region: Region) -> tuple[tuple[float, float], tuple[float, float]]:
    """The `face_px` and `apex_px` of an imaged region."""
    if region.fan is None:
        left, top, right, _ = region.box
        return ((left + right - 1) / 2, top - 0.5), (np.nan, np.nan)
    x, y = region.to_pixels(np.array(0.5), np.array(0.0))
    return (float(x), float(y)), region.fan.apex_px


class FrameSurfaces(msgspec.Struct, frozen=True):
    """The bone of many frames, in the order that they came. `pack_state` stores it.

    times_s: (frames,).
    image_to_reference: (frames, 4, 4).
    face_px: (frames, 2), the middle of the probe's face.
    apex_px: (frames, 2), where the scan lines meet. NaN for a linear probe, whose lines run down the columns.
    paused: (frames,) bool. A paused frame is not fitted, but can show that the marker has moved.
    counts: (frames,), how many of the points each frame has.
    points_px: (points, 2) float32, x and y, frame after frame.
    """

    times_s: Array
    image_to_reference: Array
    face_px: Array
    apex_px: Array
    paused: Array
    counts: Array
    points_px: Array

    @classmethod
    def of(cls, frames: Sequence[FrameSurface]) -> "FrameSurfaces":
        """Single frames as one batch."""
        return cls(
            times_s=np.array([frame.time_s for frame in frames], float),
            image_to_reference=np.array([frame.image_to_reference for frame in frames], float).reshape(-1, 4, 4),
            face_px=np.array([frame.face_px for frame in frames], np.float32).reshape(-1, 2),
            apex_px=np.array([frame.apex_px for frame in frames], np.float32).reshape(-1, 2),
            paused=np.array([frame.paused for frame in frames], bool),
            counts=np.array([len(frame.points_px) for frame in frames], np.int32),
            points_px=np.concatenate([np.empty((0, 2)), *(frame.points_px for frame in frames)], dtype=np.float32),
        )

    @classmethod
    def joined(cls, batches: Sequence["FrameSurfaces"]) -> "FrameSurfaces":
        """Several batches as one."""
        fields = zip(*(msgspec.structs.astuple(batch) for batch in (cls.of([]), *batches)), strict=True)
        return cls(*(np.concatenate(arrays) for arrays in fields))

    def __len__(self) -> int:
        return len(self.times_s)

    def __iter__(self) -> Iterator[FrameSurface]:
        for index, points_px in enumerate(np.split(self.points_px, np.cumsum(self.counts))[:-1]):
            yield FrameSurface(
                time_s=float(self.times_s[index]),
                image_to_reference=self.image_to_reference[index],
                points_px=points_px,
                face_px=tuple(self.face_px[index].tolist()),
                apex_px=tuple(self.apex_px[index].tolist()),
                paused=bool(self.paused[index]),
            )

    def where(self, chosen: Array | slice) -> "FrameSurfaces":
        """The frames that a mask, a slice or an array of indices picks. They keep their order."""
        kept = np.zeros(len(self), bool)
        kept[chosen] = True
        return FrameSurfaces(
            times_s=self.times_s[kept],
            image_to_reference=self.image_to_reference[kept],
            face_px=self.face_px[kept],
            apex_px=self.apex_px[kept],
            paused=self.paused[kept],
            counts=self.counts[kept],
            points_px=self.points_px[np.repeat(kept, self.counts)],
        )

    def moved_from(self, first: int, move: Matrix) -> "FrameSurfaces":
        """The same frames, with those from this index on moved in the reference frame."""
        poses = self.image_to_reference.copy()
        poses[first:] = move @ poses[first:]
        return msgspec.structs.replace(self, image_to_reference=poses)

    def has_own_times(self) -> bool:
        """Whether frames came one by one. The planes of a 3-D scan share one time."""
        return 2 * int(np.count_nonzero(np.diff(self.times_s))) >= len(self) - 1

    def can_show_lag(self) -> bool:
        """Whether there are enough frames, or 3-D scans, with times of their own to follow the probe's motion."""
        return self.has_own_times() or int(np.count_nonzero(np.diff(self.times_s))) + 1 >= _FEWEST_SCANS

    def frame_of_point(self) -> Array:
        """(points,): the index of each point's frame."""
        return np.repeat(np.arange(len(self)), self.counts)

    def points_mm(self) -> Array:
        """(points, 3): every point in the reference frame."""
        matrices = self.image_to_reference[self.frame_of_point(), :3]
        x_px, y_px = self.points_px.T
        return np.asarray(matrices[..., 0] * x_px[:, None] + matrices[..., 1] * y_px[:, None] + matrices[..., 3])
