"""Tells live tissue from the other things that a scanner's screen shows."""

from typing import NamedTuple

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.geometry.region import PixelBox
from sonostream.engine.picture.layout import Layout
from sonostream.engine.picture.menus import find_menu
from sonostream.engine.picture.orientation import is_upside_down
from sonostream.engine.picture.text import without_text
from sonostream.engine.picture.thumbnail import RUN, SHAPE, Thumbnail, is_unchanged, lattice

UPSIDE_DOWN = (
    "The image is upside down, with the probe at the bottom. Flip the scanner's display, or correct the "
    "orientation where the frames are captured."
)
_MESSAGES = {
    "upside_down": UPSIDE_DOWN,
    "no_echoes": "The image shows no tissue: the probe is in air, or the screen is blank.",
    "covered_image": "A menu or a panel covers part of the image. Close it or, if it stays, leave it out with clip_px.",
}
_ORIENTATION_FRAMES = 4


class ScreenState(msgspec.Struct, frozen=True):
    """shown: the frame at which the picture last changed. live, text_lines: the last frame of live tissue."""

    shape: tuple[int, ...] = ()
    shown: Thumbnail | None = None
    live: Thumbnail | None = None
    text_lines: int = 0
    upside_down: bool = False


class Picture(NamedTuple):
    """A frame without its text. problem: why it is no live tissue, if so. hidden: the box that holds none."""

    grey: Array
    thumbnail: Thumbnail
    changed: bool
    problem: UnusableFrameError | None = None
    hidden: PixelBox | None = None


class Screen:
    """Reads the frames of one feed, all of one size."""

    def __init__(self) -> None:
        self.state = ScreenState()

    def read(self, grey: Array, layout: Layout, judge_orientation: bool = True) -> Picture:
        """Judge a frame. Until a layout has seen tissue, any frame shapes it, since the checks need a region."""
        state = self.state
        frame = without_text(grey, layout.inside)
        now = frame.thumbnail
        if not layout.live_frames:
            layout.learn(frame.grey)
        # A first frame is compared too, so that it alone prepares every kernel.
        changed = not is_unchanged(state.shown or now, now, layout.inside) or state.shown is None
        shown = now if changed else state.shown
        row_mm = layout.pixel_mm[1] * len(grey) / SHAPE[0]
        menu = find_menu(frame, state.live, state.text_lines, layout.inside, row_mm)
        hidden = (0, 0, grey.shape[1], grey.shape[0])
        if menu is not None:
            reason = "covered_image"
            hidden = _box(menu, grey)
        elif layout.air.is_empty(frame.grey, now):
            reason = "no_echoes"
        elif judge_orientation and self._is_upside_down(frame.grey, layout):
            reason = "upside_down"
        else:
            self.state = ScreenState(state.shape, shown, live=frame.as_shown, text_lines=len(frame.boxes))
            return Picture(frame.grey, now, changed)
        if reason == "upside_down":
            self.state = ScreenState(state.shape, shown, upside_down=True)
        else:
            self.state = msgspec.structs.replace(state, shown=shown)
        if reason == "upside_down" or (reason == "covered_image" and not layout.live_frames):
            layout.forget()
        return Picture(frame.grey, now, changed, UnusableFrameError(reason, _MESSAGES[reason]), hidden)

    def _is_upside_down(self, grey: Array, layout: Layout) -> bool:
        """Only the first frames are asked. A later flip is a change, which the depth watch sees."""
        if layout.live_frames >= _ORIENTATION_FRAMES or layout.has_given_face:
            return False
        return layout.fit.upside_down or is_upside_down(grey, layout.fit.region, was_before=self.state.upside_down)


def _box(cells: Array, grey: Array) -> PixelBox:
    """The pixels that these cells stand for, and those of the cells next to them."""
    y, x = lattice(grey.shape)
    y = y[cells.any(axis=1)]
    x = x[cells.any(axis=0)]
    reach_y, reach_x = np.ceil(np.divide(grey.shape, cells.shape)).astype(int).tolist()
    return int(x[0]) - 2 * reach_x, int(y[0]) - reach_y, int(x[-1]) + RUN + 2 * reach_x, int(y[-1]) + reach_y
