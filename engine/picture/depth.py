"""Follows the scanner's depth and zoom from the picture alone, and chooses the calibration that fits.

Most frames cost one comparison with the last. An abrupt change is looked into: the tissue may be the same at
another size, or the probe's face or the scale bar may have changed.
"""

import math

import msgspec
import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.jit import kernel
from sonostream.engine.picture.calibrations import Calibrations
from sonostream.engine.picture.magnification import Warp, find_warp
from sonostream.engine.picture.marks import Marks, lens_magnification, magnification_between, read_lens, read_marks
from sonostream.engine.picture.region_finder import RegionFit
from sonostream.engine.picture.ruler import find_ruler
from sonostream.engine.picture.thumbnail import DARK_SUM, FLAT_SPREAD, RUN, SHAPE, Thumbnail

_LOOK_EVERY = 10
"""Frames between looks while no calibration fits."""
_GRACE_FRAMES = 15
"""A feed's new calibration may come this much before the picture that it belongs to."""
_ABRUPT = 2.1
_BLOCK = 4
_LENS_EVERY = 24


class DepthState(msgspec.Struct, frozen=True):
    """What a `DepthWatch` knows. The calibrated picture is the one that `index` was chosen for.

    index: in `Calibrations.depths`, or None until one is recognised.
    warp: from the calibrated picture to the present one. is_exact: the tissue gave it, and not only the marks.
    marks, sums: of the calibrated picture, as last seen. other_marks: of the present one, if it differs.
    usual_change: how much a frame has lately differed from the last, in its levels and in its outline.
    lens: the lens's echo as last read, steady or not.
    """

    index: int | None = None
    warp: Warp = Warp()
    is_exact: bool = True
    marks: Marks | None = None
    sums: np.ndarray | None = None
    other_marks: Marks | None = None
    usual_change: tuple[float, float] | None = None
    lens: tuple[float, ...] | None = None
    frames_since_look: int = 0
    grace_frames: int = 0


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
        if current := self.calibrations.depth(self.state.index):
            remedy = f"Go back to {current.depth_mm:g} mm, or to another depth that has a calibration."
        size = f"The picture is now {self.state.warp.scale[1]:.0%} of its calibrated size."
        return UnusableFrameError("depth_changed", f"The imaging depth or zoom has changed. {size} {remedy}")

    def accept_picture(self) -> None:
        """Take the present picture, or one that follows shortly, as calibrated: the feed's calibration changed."""
        self.state = DepthState(self.state.index or 0, grace_frames=_GRACE_FRAMES)

    def see(
        self,
        grey: Array,
        now: Thumbnail,
        before: Thumbnail | None,
        inside: Array,
        fit: RegionFit,
        may_choose: bool,
    ) -> None:
        """Take in a live frame.

        before: the last live frame. inside, fit: of the region that has been learnt so far.
        may_choose: whether the configuration's calibration is in use, and not one that the feed carries.
        """
        earlier = before or now
        levels, outline, has_speckle = _changes(earlier.sums, now.sums, now.spreads)
        state = self.state
        usual_levels, usual_outline = state.usual_change or (levels, outline)
        is_abrupt = levels > _ABRUPT * usual_levels + 0.5 or outline > 2 * usual_outline + 12
        if state.other_marks:
            is_due = state.frames_since_look >= _LOOK_EVERY
        else:
            is_due = state.marks is None or not (state.marks.ruler is None or state.marks.ruler.is_shown(grey))
        if is_abrupt or is_due:
            if state.marks is None:
                self._begin(grey, now, has_speckle, may_choose)
                return
            self._look(grey, now.sums, earlier.sums, inside, has_speckle, may_choose)
            if self.state.warp != state.warp or self.state.index != state.index:
                return  # The picture changed, so this frame says nothing of how much is usual.
        self.state = replace(
            self.state,
            usual_change=(0.8 * usual_levels + 0.2 * levels, 0.8 * usual_outline + 0.2 * outline),
            frames_since_look=self.state.frames_since_look + 1,
            grace_frames=max(state.grace_frames - 1, 0),
            sums=state.sums if self.has_changed else now.sums,
        )
        if has_speckle and not self.has_changed:
            self._note_marks(grey, fit)

    def _note_marks(self, grey: Array, fit: RegionFit) -> None:
        """Keep the calibrated picture's marks up to date. A lens's echo counts once it is seen to be steady."""
        state = self.state
        assert state.marks is not None
        marks = state.marks
        if fit.face_px not in (None, marks.face_px):
            marks = replace(marks, face_px=fit.face_px)
            self.state = replace(state, marks=marks)
        if state.frames_since_look % _LENS_EVERY == 1:
            lens = read_lens(grey, fit.region)
            steady = lens if lens_magnification(state.lens, lens, search=False) == 1 else None
            self.state = replace(state, lens=lens, marks=replace(marks, lens=steady))

    def _begin(self, grey: Array, now: Thumbnail, has_speckle: bool, may_choose: bool) -> None:
        """Recognise the first picture."""
        state = self.state
        index = state.index
        marks = Marks((grey.shape[1], grey.shape[0]), ruler=find_ruler(grey))
        if index is None and may_choose and self.calibrations.have_marks:
            marks = read_marks(grey, self._config, has_speckle)
            index = self.calibrations.recognise(marks)
            if index is None:
                self.state = DepthState(other_marks=marks, usual_change=state.usual_change)
                return
        self.state = DepthState(
            index or 0,
            marks=replace(marks, lens=None, upside_down=False),
            sums=now.sums,
            grace_frames=state.grace_frames,
        )

    def _look(
        self, grey: Array, sums: Array, before: Array, inside: Array, has_speckle: bool, may_choose: bool
    ) -> None:
        """Find out whether the picture's size has changed, and act on it."""
        state = self.state
        assert state.marks is not None and state.index is not None
        step = find_warp(before, sums, inside)
        if step and step.keeps_scale and state.other_marks is None:
            if state.marks.ruler and not state.marks.ruler.is_shown(grey):
                self.state = replace(state, marks=replace(state.marks, ruler=find_ruler(grey)))
            return
        was_upside_down = state.other_marks is not None and state.other_marks.upside_down
        marks = read_marks(grey, self._config, has_speckle, was_upside_down)
        warp, is_exact = self._warp(step, marks, sums, inside)
        if warp.keeps_scale:
            calibrated = replace(state.marks, ruler=marks.ruler)
            self.state = replace(state, warp=Warp(), is_exact=True, marks=calibrated, other_marks=None)
            return
        index = state.index if state.grace_frames else None
        if index is None and may_choose:
            index = self.calibrations.follow(state.index, warp, is_exact, marks)
        if index is None:
            self.state = replace(state, warp=warp, is_exact=is_exact, other_marks=marks, frames_since_look=0)
        else:
            self.state = DepthState(index, marks=replace(marks, lens=None), sums=sums, usual_change=state.usual_change)

    def _warp(self, step: Warp | None, marks: Marks, sums: Array, inside: Array) -> tuple[Warp, bool]:
        """The warp from the calibrated picture to this one, and whether it is exact."""
        state = self.state
        assert state.marks is not None
        from_calibrated = magnification_between(state.marks, marks)
        from_last = magnification_between(state.other_marks, marks) if state.other_marks else from_calibrated
        marks_changed = from_last not in (None, 1)
        if marks_changed and from_calibrated == 1:
            return Warp(), True
        if step and not step.keeps_scale:
            warp = state.warp.then(step)
            is_back = all(math.isclose(scale, 1, abs_tol=0.05) for scale in warp.scale) and state.other_marks
            return (Warp(), True) if is_back else (warp, state.is_exact)
        if marks_changed and from_calibrated and not step:
            return Warp((abs(from_calibrated), from_calibrated)), False
        if state.other_marks is None or state.sums is None or (step and state.is_exact):
            return state.warp, state.is_exact
        # A change that was missed, with the probe lifted, shows when it comes back to where it last was.
        if direct := find_warp(state.sums, sums, inside):
            return direct, True
        return state.warp, False


@kernel
def _changes(old_sums: Array, sums: Array, spreads: Array) -> tuple[float, float, bool]:
    """The mean change of level in blocks of cells, the count of upper cells that lit up or went black, and
    whether a fair part of the frame is speckled."""
    total = flipped = speckled = np.int32(0)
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
                speckled = np.int32(speckled + ((new > DARK_SUM) & (spreads[row, column] > FLAT_SPREAD)))
        for column in range(0, SHAPE[1], _BLOCK):
            block = differences[column] + differences[column + 1] + differences[column + 2] + differences[column + 3]
            total = np.int32(total + abs(block))
    return float(total) / (sums.size * RUN), float(flipped), int(speckled) > 0.05 * sums.size
