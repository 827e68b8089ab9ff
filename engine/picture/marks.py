"""What a single picture says of the scanner's depth: the probe's face, its lens's echo, and the scale bar."""

import math

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.geometry.region import Region
from sonostream.engine.picture.orientation import is_upside_down
from sonostream.engine.picture.region_finder import RegionFinder
from sonostream.engine.picture.ruler import Ruler, find_ruler

SAME_FACE = 0.05
SAME_TICKS = 0.025

_LENS_SCALES = np.append(np.geomspace(0.45, 0.87, 24), np.geomspace(1.15, 2.2, 24))
"""The echoes span only a few rows, so a smaller change is lost in their jitter."""
_LENS_JITTER_PX = (0.0, -0.25, 0.25, -0.5, 0.5)
_SAME_LENS = 0.975
_CHANGED_LENS = 0.92
_LENS_SHARE = 0.44
"""Of the rows that are read. The rest hold skin, unless the picture has been enlarged."""

_Levels = tuple[float, ...]


class Marks(msgspec.Struct, frozen=True):
    """Whatever could not be seen is None.

    size_px: columns and rows. face_px: the face's first and last column.
    lens: the level of each of a linear image's first rows, where the lens gives the same echoes in every frame.
    """

    size_px: tuple[int, int]
    face_px: tuple[float, float] | None = None
    ruler: Ruler | None = None
    lens: tuple[float, ...] | None = None
    upside_down: bool = False

    @property
    def face_width_px(self) -> float | None:
        return self.face_px[1] - self.face_px[0] + 1 if self.face_px else None

    @property
    def tick_px(self) -> float | None:
        return self.ruler.tick_px if self.ruler else None

    def __str__(self) -> str:
        face = f"face_width_px {self.face_width_px:.0f}" if self.face_width_px else "no plain face"
        ticks = f"tick_px {self.tick_px:.1f}" if self.tick_px else "no scale bar"
        return f"{face} and {ticks}"


def read_marks(grey: Array, config: Config, has_speckle: bool, was_upside_down: bool = False) -> Marks:
    """The marks of one frame. Without speckle, the lit area is no guide to the probe's face."""
    size_px = (grey.shape[1], grey.shape[0])
    if not has_speckle:
        return Marks(size_px, ruler=find_ruler(grey))
    # The configuration's geometry holds for one depth only, so nothing but its clip rectangle is used.
    finder = RegionFinder(Config(clip_px=config.clip_px), grey.shape, (1.0, 1.0))
    finder.add(grey)
    fit = finder.fit
    upside_down = fit.upside_down or is_upside_down(grey, fit.region, was_upside_down)
    return Marks(size_px, fit.face_px, find_ruler(grey), read_lens(grey, fit.region), upside_down)


def read_lens(grey: Array, region: Region) -> _Levels | None:
    """The median level of each of a linear region's first rows."""
    left, top, right, bottom = region.box
    rows = len(grey) // 16
    if region.fan or rows < 16 or bottom - top < rows:
        return None
    quarter = (right - left) // 4
    levels = np.sort(grey[top : top + rows, left + quarter : right - quarter : quarter // 8 + 1], axis=1)
    return tuple(levels[:, levels.shape[1] // 2].astype(float).tolist())


def is_same_lens(old: _Levels | None, new: _Levels | None) -> bool:
    """Whether two readings show the same echoes of the lens, whatever the gain."""
    if old is None or new is None:
        return False
    return any(_lens_likeness(old, new, 1, offset) > _SAME_LENS for offset in _LENS_JITTER_PX)


def lens_magnification(old: _Levels | None, new: _Levels | None) -> float | None:
    """How much the lens's echoes have been stretched: exactly 1 if not at all, and None if that is not plain."""
    if old is None or new is None:
        return None
    echoes = np.array(old[: round(_LENS_SHARE * len(old))])
    slopes = np.diff(echoes)
    turns = np.count_nonzero(np.diff(np.sign(slopes[np.abs(slopes) > 4])))
    if turns < 3 or np.ptp(echoes) < 30:
        return None  # A single line could be skin, under more or less gel.
    unchanged = max(_lens_likeness(old, new, 1, offset) for offset in _LENS_JITTER_PX)
    if unchanged > _CHANGED_LENS:
        return 1.0 if unchanged > _SAME_LENS else None
    # The face may be the first row's middle or its upper edge.
    trials = [(scale, offset) for scale in _LENS_SCALES for offset in (0, (scale - 1) / 2)]
    best, scale = max((_lens_likeness(old, new, scale, offset), scale) for scale, offset in trials)
    return float(scale) if best > _SAME_LENS else None


def _lens_likeness(old: _Levels, new: _Levels, scale: float, offset: float) -> float:
    """The correlation of the new levels with the old ones, stretched and then moved down by some rows."""
    rows = np.arange(min(max(round(_LENS_SHARE * len(old) * scale), 6), len(new)))
    first = np.interp((rows - offset) / scale, np.arange(len(old)), old)
    second = np.array(new[: len(rows)])
    first -= first.sum() / len(rows)
    second -= second.sum() / len(rows)
    return float(first @ second) / math.sqrt((first @ first) * (second @ second) + 1e-9)


def magnification_between(old: Marks, new: Marks) -> float | None:
    """How much larger the new picture is: exactly 1 if the marks agree, -1 if it turned over, None if unknown."""
    if old.upside_down != new.upside_down and (old.face_px or new.face_px):
        return -1.0
    agree = False
    if old.face_px and new.face_px and old.face_width_px and new.face_width_px:
        ratio = new.face_width_px / old.face_width_px
        # Lost contact narrows one side. A change of depth moves both alike.
        drift_px = abs(sum(new.face_px) - sum(old.face_px)) / 2
        agree = math.isclose(ratio, 1, abs_tol=SAME_FACE)
        if not agree and drift_px < 0.15 * abs(new.face_width_px - old.face_width_px):
            return ratio
    if old.tick_px and new.tick_px:
        ratio = new.tick_px / old.tick_px
        if not math.isclose(ratio, 1, abs_tol=SAME_TICKS):
            return ratio
        return 1.0
    # An image that fills its window keeps its width at any depth.
    return lens_magnification(old.lens, new.lens) or (1.0 if agree else None)
