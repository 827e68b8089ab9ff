"""Tells live tissue from the other things that a scanner's screen shows."""

from typing import NamedTuple

import msgspec

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.geometry.region import PixelBox
from sonostream.engine.picture.air import EmptyFrame
from sonostream.engine.picture.body import CellBox
from sonostream.engine.picture.layout import Layout
from sonostream.engine.picture.menus import find_menu
from sonostream.engine.picture.orientation import is_upside_down
from sonostream.engine.picture.pop_ups import find_pop_up, is_still_open
from sonostream.engine.picture.speckle import is_same_but_degraded
from sonostream.engine.picture.text import Cleaned, without_text
from sonostream.engine.picture.thumbnail import SHAPE, Thumbnail, is_unchanged

UPSIDE_DOWN = (
    "The image is upside down, with the probe at the bottom. Flip the scanner's display, or correct the "
    "orientation where the frames are captured."
)
NO_ECHOES = "The image shows no tissue: the probe is in air, or the screen is blank."
_MESSAGES = {
    "upside_down": UPSIDE_DOWN,
    "no_echoes": NO_ECHOES,
    "covered_image": "A menu or a panel covers part of the image. Close it or, if it stays, leave it out with clip_px.",
}
_ORIENTATION_FRAMES = 4


class ScreenState(msgspec.Struct, frozen=True):
    """What a `Screen` remembers of frames of one shape.

    shown: the frame at which the picture last changed. live, text_lines: of the last frame of live tissue.
    upside_down, pop_up, empty: of the last frame.
    """

    shape: tuple[int, ...] = ()
    shown: Thumbnail | None = None
    live: Thumbnail | None = None
    text_lines: int = 0
    upside_down: bool = False
    pop_up: CellBox | None = None
    empty: EmptyFrame | None = None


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

    def read(self, grey: Array, layout: Layout, judge_orientation: bool = True, is_frozen: bool = False) -> Picture:
        """Judge a frame. Until a layout has seen tissue, any frame shapes it, since the checks need a region.

        is_frozen: whether the last picture is known to be frozen.
        """
        state = self.state
        frame = without_text(grey, layout.inside)
        now = frame.thumbnail
        if not layout.live_frames:
            layout.learn(frame.grey)
        # A first frame is compared too, so that it alone prepares every kernel.
        earlier = state.shown or now
        is_degraded = is_same_but_degraded(earlier, now, layout.inside, is_frozen)
        changed = not (is_unchanged(earlier, now, layout.inside) or is_degraded) or state.shown is None
        shown = now if changed else state.shown
        pop_up = self._pop_up(frame, layout)
        row_mm = layout.pixel_mm[1] * len(grey) / SHAPE[0]
        menu = find_menu(frame, state.live, state.text_lines, layout.inside, row_mm) or pop_up
        empty = None
        hidden = (0, 0, grey.shape[1], grey.shape[0])
        if menu is not None:
            reason = "covered_image"
            hidden = _in_pixels(menu, grey.shape)
        elif empty := layout.air.judge(frame.grey, now, state.empty):
            reason = "no_echoes"
        elif judge_orientation and self._is_upside_down(frame.grey, layout):
            reason = "upside_down"
        else:
            self.state = ScreenState(state.shape, shown, live=frame.as_shown, text_lines=len(frame.boxes))
            return Picture(frame.grey, now, changed)
        if reason == "upside_down":
            self.state = ScreenState(state.shape, shown, upside_down=True)
        else:
            self.state = msgspec.structs.replace(state, shown=shown, pop_up=pop_up, empty=empty)
        if reason == "upside_down" or (reason == "covered_image" and not layout.live_frames):
            layout.forget()
        return Picture(frame.grey, now, changed, UnusableFrameError(reason, _MESSAGES[reason]), hidden)

    def _pop_up(self, frame: Cleaned, layout: Layout) -> CellBox | None:
        """The rectangle that is open over the image. Text alone is none, since it is erased."""
        state = self.state
        if state.pop_up and is_still_open(state.pop_up, frame.as_shown.sums, layout.inside):
            return state.pop_up
        if state.pop_up or (len(frame.boxes) != state.text_lines and max(len(frame.boxes), state.text_lines) <= 2):
            return None
        return find_pop_up((state.live or frame.as_shown).sums, frame.as_shown.sums, layout.inside)

    def _is_upside_down(self, grey: Array, layout: Layout) -> bool:
        """Only the first frames are asked. A later flip is a change, which the depth watch sees."""
        if layout.live_frames >= _ORIENTATION_FRAMES or layout.has_given_face:
            return False
        return layout.fit.upside_down or is_upside_down(grey, layout.fit.region, was_before=self.state.upside_down)


def _in_pixels(cells: CellBox, frame_shape: tuple[int, ...]) -> PixelBox:
    """The pixels that a box of cells stands for, with two more cells on each side."""
    left, top, right, bottom = cells
    across = frame_shape[1] / SHAPE[1]
    down = frame_shape[0] / SHAPE[0]
    return int((left - 2) * across), int((top - 2) * down), int((right + 2) * across), int((bottom + 2) * down)
