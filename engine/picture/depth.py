"""Follows the scanner's depth and zoom from the picture alone, and chooses the calibration that fits.

Most frames cost one comparison with the last. An abrupt change is looked into: the tissue may be the same at
another size, or the probe's face or the scale bar may have changed.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.jit import kernel
from sonostream.engine.picture.calibrations import Calibrations
from sonostream.engine.picture.magnification import Warp, find_warp, texture_likeness
from sonostream.engine.picture.marks import (
    Marks,
    is_same_lens,
    lens_magnification,
    magnification_between,
    read_lens,
    read_marks,
)
from sonostream.engine.picture.region_finder import RegionFit
from sonostream.engine.picture.ruler import find_ruler
from sonostream.engine.picture.thumbnail import DARK_SUM, FLAT_SPREAD, RUN, SHAPE, Thumbnail

_LOOK_EVERY = 10
"""Frames between looks while no calibration fits."""
_GRACE_FRAMES = 15
"""A feed's new calibration may come this much before the picture that it belongs to."""
_ABRUPT = 2.1
_SECTOR_CELLS = 150
"""A sector that is narrowed by a tenth blacks out more upper cells than this."""
_BLOCK = 4
_NOTE_EVERY = 12
_MOST_TURN_DEGREES = 40
_MOST_LEAP_MM = 40
"""Beyond these, two pictures show different tissue, however alike they look."""
_SAME_TEXTURE = 0.2
_MOST_SLIDE = 0.15


class DepthState(msgspec.Struct, frozen=True):
    """What a `DepthWatch` knows. The calibrated picture is the one that `index` was chosen for.

    index: in `Calibrations.depths`, or None until one is recognised.
    warp: from the calibrated picture to the present one. is_exact: the tissue gave it, and not only the marks.
    marks, sums: of the calibrated picture, as last seen. other_marks: of the present one, if it differs.
    usual_change: how much a frame has lately differed from the last, in its levels and in its outline.
    lens: the lens's echo as last read, steady or not.
    is_narrowed: the same tissue is shown in a narrower sector than the region that was learnt.
    pose, calibrated_pose: the last known of any live frame, and of the calibrated picture.
    """

    index: int | None = None
    warp: Warp = Warp()
    is_exact: bool = True
    marks: Marks | None = None
    sums: np.ndarray | None = None
    other_marks: Marks | None = None
    usual_change: tuple[float, float] | None = None
    lens: tuple[float, ...] | None = None
    is_narrowed: bool = False
    frames_since_look: int = 0
    grace_frames: int = 0
    pose: np.ndarray | None = None
    calibrated_pose: np.ndarray | None = None


class LiveFrame(NamedTuple):
    """A frame of live tissue, as it came.

    inside, fit: the cells and the fit of the region that has been learnt so far.
    may_choose: whether the configuration's calibration is in use, and not one that the feed carries.
    pose: `image_to_reference`, if it is known, under one calibration for all depths.
    """

    grey: Array
    thumbnail: Thumbnail
    inside: Array
    fit: RegionFit
    may_choose: bool
    pose: Matrix | None

    @property
    def has_speckle(self) -> bool:
        """Whether a fair part of it is tissue, and not water or a drawing."""
        speckled = (self.thumbnail.sums > DARK_SUM) & (self.thumbnail.spreads > FLAT_SPREAD)
        return bool(np.count_nonzero(speckled) > 0.05 * speckled.size)


class DepthWatch:
    """Watches the live frames of one feed."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.calibrations = Calibrations(config)
        self.state = DepthState()

    @property
    def has_changed(self) -> bool:
        """Whether the picture is no longer the calibrated one."""
        return self.state.other_marks is not None

    def problem(self) -> UnusableFrameError | None:
        """Why no calibration fits the present picture, if none does."""
        if self.state.other_marks is None:
            return None
        if self.state.index is None:
            message = f"None of the configuration's depths fits the picture, which has {self.state.other_marks}."
            return UnusableFrameError("depth_changed", message)
        if self.state.warp.is_flipped:
            return UnusableFrameError("display_flipped", "The scanner's display has been flipped. Flip it back.")
        remedy = "Restore it, or give a calibration for it."
        if current := self.calibrations.depths[self.state.index]:
            remedy = f"Go back to {current.depth_mm:g} mm, or to another depth that has a calibration."
        size = f"The picture is now {self.state.warp.scale[1]:.0%} of its calibrated size."
        return UnusableFrameError("depth_changed", f"The imaging depth or zoom has changed. {size} {remedy}")

    def accept_picture(self) -> None:
        """Take the present picture, or one that follows shortly, as calibrated: the feed's calibration changed."""
        self.state = DepthState(self.state.index or 0, grace_frames=_GRACE_FRAMES)

    def see(self, frame: LiveFrame, before: Thumbnail | None) -> None:
        """Take in a live frame. before: the last one."""
        state = self.state
        now = frame.thumbnail
        earlier = before or now
        levels, outline = _changes(earlier.sums, now.sums)
        usual_levels, usual_outline = state.usual_change or (levels, outline)
        has_new_outline = outline > 2 * usual_outline + 12
        if has_new_outline or levels > _ABRUPT * usual_levels + 0.5 or self._is_due(frame.grey):
            if state.marks is None:
                self._begin(frame)
                self.state = replace(self.state, pose=frame.pose, calibrated_pose=frame.pose)
                return
            step = self._step(earlier, frame)
            if step and step.keeps_scale and not self.has_changed:
                self._renew_marks(frame, state.marks, has_new_outline and outline > _SECTOR_CELLS)
            else:
                self._look(frame, state.marks, step)
        elif state.marks and not self.has_changed and state.frames_since_look % _NOTE_EVERY == 0:
            self._note_marks(frame, state.marks)
        pose = state.pose if frame.pose is None else frame.pose
        if self.state.warp != state.warp or self.state.index != state.index:
            self.state = replace(self.state, pose=pose)
            return  # The picture changed, so this frame says nothing of how much is usual.
        self.state = replace(
            self.state,
            usual_change=(0.8 * usual_levels + 0.2 * levels, 0.8 * usual_outline + 0.2 * outline),
            frames_since_look=self.state.frames_since_look + 1,
            grace_frames=max(state.grace_frames - 1, 0),
            sums=state.sums if self.has_changed else now.sums,
            pose=pose,
            calibrated_pose=state.calibrated_pose if self.has_changed else pose,
        )

    def _step(self, earlier: Thumbnail, frame: LiveFrame) -> Warp | None:
        """The warp from the last live frame to this one, if they show the same tissue."""
        if _is_elsewhere(self.state.pose, frame):
            return None
        step = find_warp(earlier.sums, frame.thumbnail.sums, frame.inside)
        if step is None or step.keeps_scale or self.has_changed:
            return step
        if step.is_flipped:  # The other side of a bone mirrors this one too, but only in outline.
            is_same_tissue = texture_likeness(earlier.sums, frame.thumbnail.sums, frame.inside, step) > _SAME_TEXTURE
            return step if is_same_tissue else None
        # A depth that keeps the image's width does not move it sideways. Sloping layers can seem to do both.
        has_slid = step.scale[0] == 1 and abs(step.shift[0]) > _MOST_SLIDE
        return None if has_slid else step

    def _is_due(self, grey: Array) -> bool:
        """Whether to look although the picture changed no more than usual."""
        state = self.state
        if state.other_marks:
            return state.frames_since_look >= _LOOK_EVERY
        if state.marks is None:
            return True
        return state.marks.ruler is not None and not state.marks.ruler.is_shown(grey)

    def _note_marks(self, frame: LiveFrame, marks: Marks) -> None:
        """Keep the calibrated picture's marks up to date. A lens's echo counts once it is seen to be steady."""
        if not frame.has_speckle:
            return
        lens = read_lens(frame.grey, frame.fit.region)
        is_steady = is_same_lens(self.state.lens, lens)
        if not is_steady and lens_magnification(marks.lens, lens) not in (None, 1):
            self._look(frame, marks, step=None)  # The depth crept, or changed amid large steps of the probe.
            return
        if frame.fit.face_px and not self.state.is_narrowed:
            marks = replace(marks, face_px=frame.fit.face_px)
        self.state = replace(self.state, lens=lens, marks=replace(marks, lens=lens if is_steady else None))

    def _renew_marks(self, frame: LiveFrame, marks: Marks, has_new_outline: bool) -> None:
        """The tissue has kept its size, so whatever else has changed belongs to the calibrated picture."""
        if marks.ruler and not marks.ruler.is_shown(frame.grey):
            marks = replace(marks, ruler=find_ruler(frame.grey))
        is_narrowed = self.state.is_narrowed
        if has_new_outline:
            seen = read_marks(frame.grey, self._config, frame.has_speckle)
            learnt = replace(seen, face_px=frame.fit.face_px)
            is_narrowed = magnification_between(learnt, seen) not in (None, 1)
            marks = replace(marks, face_px=seen.face_px if is_narrowed else frame.fit.face_px)
        self.state = replace(self.state, marks=marks, is_narrowed=is_narrowed)

    def _begin(self, frame: LiveFrame) -> None:
        """Recognise the first picture."""
        state = self.state
        rows, columns = frame.grey.shape
        index = state.index
        if index is None and frame.may_choose and self.calibrations.have_marks:
            seen = read_marks(frame.grey, self._config, frame.has_speckle)
            index = self.calibrations.recognise(seen)
            if index is None:
                self.state = DepthState(other_marks=seen, usual_change=state.usual_change)
                return
        face_px = frame.fit.face_px if frame.has_speckle and not index else None
        marks = Marks((columns, rows), face_px, find_ruler(frame.grey))
        self.state = DepthState(index or 0, marks=marks, sums=frame.thumbnail.sums, grace_frames=state.grace_frames)

    def _look(self, frame: LiveFrame, calibrated: Marks, step: Warp | None) -> None:
        """Find out whether the picture's size has changed, and act on it. step: from the last live frame, if known."""
        state = self.state
        was_upside_down = state.other_marks is not None and state.other_marks.upside_down
        marks = read_marks(frame.grey, self._config, frame.has_speckle, was_upside_down)
        warp, is_exact = self._warp(frame, step, calibrated, marks)
        if warp.keeps_scale:
            calibrated = replace(calibrated, ruler=marks.ruler)
            self.state = replace(state, warp=Warp(), is_exact=True, marks=calibrated, other_marks=None)
            return
        index = state.index if state.grace_frames else None
        if index is None and frame.may_choose:
            index = self.calibrations.follow(state.index or 0, warp, is_exact, marks)
        if index is None:
            self.state = replace(state, warp=warp, is_exact=is_exact, other_marks=marks, frames_since_look=0)
            return
        marks = replace(marks, lens=None)
        self.state = DepthState(index, marks=marks, sums=frame.thumbnail.sums, usual_change=state.usual_change)

    def _warp(self, frame: LiveFrame, step: Warp | None, calibrated: Marks, marks: Marks) -> tuple[Warp, bool]:
        """The warp from the calibrated picture to this one, and whether it is exact."""
        state = self.state
        from_calibrated = magnification_between(calibrated, marks)
        other = state.other_marks
        from_last = magnification_between(other, marks) if other else from_calibrated
        marks_changed = from_last not in (None, 1)
        if other and is_same_lens(calibrated.lens, marks.lens) and not is_same_lens(calibrated.lens, other.lens):
            marks_changed = True
        if marks_changed and from_calibrated == 1:
            return Warp(), True
        if step and not step.keeps_scale:
            warp = state.warp.then(step)
            is_back = all(math.isclose(scale, 1, abs_tol=0.05) for scale in warp.scale) and self.has_changed
            return (Warp(), True) if is_back else (warp, state.is_exact)
        if marks_changed and from_calibrated and not step:
            return Warp((abs(from_calibrated), from_calibrated)), False
        if state.other_marks is None or state.sums is None or (step and state.is_exact):
            return state.warp, state.is_exact
        if _is_elsewhere(state.calibrated_pose, frame):
            return state.warp, False
        # A change that was missed, with the probe lifted, shows when it comes back to where it last was.
        if direct := find_warp(state.sums, frame.thumbnail.sums, frame.inside):
            return direct, True
        return state.warp, False


def _is_elsewhere(earlier: Matrix | None, frame: LiveFrame) -> bool:
    """Whether the probe is known to have turned or moved far since an earlier pose."""
    if earlier is None or frame.pose is None:
        return False
    old_axes = earlier[:3, :2] / np.linalg.norm(earlier[:3, :2], axis=0)
    axes = frame.pose[:3, :2] / np.linalg.norm(frame.pose[:3, :2], axis=0)
    has_turned = np.sum(old_axes * axes, axis=0).min() < math.cos(math.radians(_MOST_TURN_DEGREES))
    rows, columns = frame.grey.shape
    leap_mm = np.linalg.norm((frame.pose - earlier) @ (columns / 2, rows / 2, 0, 1))
    return bool(has_turned or leap_mm > _MOST_LEAP_MM)


@kernel
def _changes(old_sums: Array, sums: Array) -> tuple[float, float]:
    """The mean change of level in blocks of cells, and the count of upper cells that lit up or went black."""
    total = flipped = np.int32(0)
    differences = np.empty(SHAPE[1], np.int16)
    for band in range(SHAPE[0] // _BLOCK):
        differences[:] = 0
        is_upper = band < SHAPE[0] // _BLOCK // 2
        for row in range(band * _BLOCK, (band + 1) * _BLOCK):
            for column in range(SHAPE[1]):
                old = old_sums[row, column]
                new = sums[row, column]
                differences[column] += new - old
                has_flipped = (min(old, new) < 3 * RUN) & (max(old, new) > 2 * DARK_SUM)
                flipped = np.int32(flipped + (is_upper & has_flipped))
        for column in range(0, SHAPE[1], _BLOCK):
            block = differences[column] + differences[column + 1] + differences[column + 2] + differences[column + 3]
            total = np.int32(total + abs(block))
    return float(total) / (sums.size * RUN), float(flipped)
