"""What every view has: a title, a legend and a scale, which all lie outside its picture."""

from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QBrush, QColor, QMouseEvent, QPaintEvent
from PySide6.QtWidgets import QWidget

from sonostream.clients.monitor import colours, theme
from sonostream.clients.monitor.painting import CENTRE, RIGHT, Painter
from sonostream.clients.monitor.slicing import Shaft
from sonostream.clients.monitor.state import Notice
from sonostream.engine.arrays import Array

_HEADER = 28
_FOOTER = 24
_BARS_MM = (500, 200, 100, 50, 20, 10, 5, 2, 1)
_LONGEST_BAR = 80
_BESIDE = -40  # The top and bottom letters keep clear of a tool that runs down the middle.
_SHAFT_MM = 150.0
_AHEAD_MM = 80.0
_IN_PLANE_MM = 2.0
_NEAR_PLANE_MM = 10.0
_STAMPS = {"bad": colours.BAD, "warning": colours.WARNING}
_MARKS = {"scan": colours.BONE, "CT": colours.CT, "plan": colours.PLAN, "tool": colours.TOOL, "probe": colours.PROBE}


class PaneCaption(NamedTuple):
    """The words around a picture.

    legend: any of scan, CT, plan, tool and probe. Any other entry stands for the stripes of a misfit.
    units_per_mm: the picture's scale, or 0 if there is none.
    """

    title: str
    notice: Notice | None = None
    legend: tuple[str, ...] = ()
    units_per_mm: float = 0.0


class Pane(QWidget):
    """One view. A subclass paints its picture, and calls `redraw` when that has changed.

    title_clicked: the user wants it enlarged, or back in its place.
    """

    title_clicked = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._painted_caption: PaneCaption | None = None
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)

    def caption(self) -> PaneCaption:
        raise NotImplementedError

    def paint_picture(self, painter: Painter, box: QRectF) -> None:
        """Paint in a black box whose centre is the painter's origin."""
        raise NotImplementedError

    def redraw(self) -> None:
        """Paint the picture again soon, and the words only if they have changed."""
        if self.caption() == self._painted_caption:
            self.update(self._picture_pixels().toAlignedRect())
        else:
            self.update()

    def picture_size(self) -> tuple[float, float]:
        """The picture's width and height, in the painter's units."""
        size = self._picture_pixels().size() / theme.scale(self)
        return max(size.width(), 1), max(size.height(), 1)

    def from_centre(self, position: QPointF) -> Array:
        """Where a mouse position is, in the units of `paint_picture`."""
        offset = (position - self._picture_pixels().center()) / theme.scale(self)
        return np.array([offset.x(), offset.y()])

    def is_on_picture(self, event: QMouseEvent) -> bool:
        return self._picture_pixels().contains(event.position())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.position().y() < self._picture_pixels().top():
            self.title_clicked.emit()

    def paintEvent(self, event: QPaintEvent) -> None:
        width, height = self.picture_size()
        picture = self._picture_pixels()
        with Painter(self) as painter:
            if not picture.toAlignedRect().contains(event.rect()):
                self._painted_caption = self.caption()
                _paint_caption(painter, self._painted_caption)
            painter.translate(picture.center() / theme.scale(self))
            box = QRectF(-width / 2, -height / 2, width, height)
            painter.setRenderHint(Painter.RenderHint.Antialiasing, False)  # A smooth clip is many times slower.
            painter.setClipRect(box)
            painter.fillRect(box, QColor(colours.PICTURE_BACKGROUND))
            painter.setRenderHint(Painter.RenderHint.Antialiasing)
            self.paint_picture(painter, box)

    def _picture_pixels(self) -> QRectF:
        factor = theme.scale(self)
        return QRectF(self.rect()).adjusted(0, round(_HEADER * factor), 0, -round(_FOOTER * factor))


def paint_letters(painter: Painter, box: QRectF, letters: tuple[str, ...]) -> None:
    """Write the patient's directions at the left, right, top and bottom of a picture."""
    places = ((box.left() + 18, 0), (box.right() - 18, 0), (_BESIDE, box.top() + 13), (_BESIDE, box.bottom() - 13))
    for letter, (x, y) in zip(letters, places, strict=False):
        tile = QRectF(x - 18, y - 13, 36, 26)
        margin = 0 if len(letter) > 1 else 6
        painter.fillRect(tile.adjusted(margin, 0, -margin, 0), QColor(0, 0, 0, 190))
        painter.text(tile, letter, 20, align=CENTRE, bold=True)


def paint_tool(painter: Painter, shaft: Shaft, units_per_mm: float, on_plane: bool = True) -> None:
    """Draw a tool, and a dotted line ahead of it. shaft: rightwards, downwards and away from the picture's centre.

    on_plane: the picture is a slice, so only the part of the shaft that lies in it is thick.
    """
    tip_mm, direction = shaft
    is_in_plane = not on_plane or abs(tip_mm[2]) <= _IN_PLANE_MM
    if direction is not None:

        def ends(first_mm: float, last_mm: float) -> Array:
            return np.asarray((tip_mm[:2] + np.outer([first_mm, last_mm], direction[:2])) * units_per_mm)

        if is_in_plane:
            painter.edged_line(ends(0, _AHEAD_MM), colours.TOOL, 1.5, Qt.PenStyle.DotLine)
        painter.edged_line(ends(-_SHAFT_MM, 0), colours.TOOL, 1.5)
        thick_mm = (
            _stretch_within(_IN_PLANE_MM, tip_mm[2], direction[2], (-_SHAFT_MM, 0)) if on_plane else (-_SHAFT_MM, 0)
        )
        if thick_mm[0] < thick_mm[1]:
            painter.edged_line(ends(*thick_mm), colours.TOOL, 5)
    painter.ring(tip_mm[:2] * units_per_mm, 2.5 if is_in_plane else 5, colours.TOOL, 5 if is_in_plane else 1.5)


def paint_path(painter: Painter, path_mm: Array, units_per_mm: float, on_plane: bool = True) -> None:
    """Draw a planned path, dashed, from a large ring at its entry to a small one at its target.

    path_mm: (2, 3), those two points, as the shaft of `paint_tool` is given.
    on_plane: the picture is a slice. A path on another level could look like a hit in it, so it is bold only where
        it lies in the slice, thin where it is near, and left out beyond.
    """
    entry_mm, target_mm = path_mm if on_plane else path_mm * (1, 1, 0)
    course_mm = target_mm - entry_mm
    for reach_mm, width in ((_NEAR_PLANE_MM, 2), (_IN_PLANE_MM, 4.5)):
        shares = _stretch_within(reach_mm, entry_mm[2], course_mm[2], (0, 1))
        if shares[0] < shares[1]:
            ends = (entry_mm[:2] + np.outer(shares, course_mm[:2])) * units_per_mm
            painter.edged_line(ends, colours.PLAN, width, Qt.PenStyle.DashLine)
    for end_mm, radius in ((entry_mm, 13), (target_mm, 8)):
        if abs(end_mm[2]) <= _NEAR_PLANE_MM:
            painter.ring(end_mm[:2] * units_per_mm, radius, colours.PLAN, 3 if abs(end_mm[2]) <= _IN_PLANE_MM else 1.5)


def _stretch_within(reach_mm: float, depth_mm: float, slope: float, whole: tuple[float, float]) -> tuple[float, float]:
    """The part of a line's `whole` stretch that is this near to a slice. It is empty if it ends before it begins.

    depth_mm, slope: how far behind the slice the line is at zero, and how fast that grows along it.
    """
    slope = slope or 1e-9
    first, last = sorted(((-reach_mm - depth_mm) / slope, (reach_mm - depth_mm) / slope))
    return max(first, whole[0]), min(last, whole[1])


def _paint_caption(painter: Painter, caption: PaneCaption) -> None:
    box = painter.box
    painter.fillRect(box.adjusted(-1, -1, 1, 1), QColor(colours.PANEL))
    title = QRectF(8, 0, box.width() - 36, _HEADER)
    painter.stroke(colours.DIM, 1.5)
    painter.drawRect(QRectF(box.right() - 22, 8, 14, 12))
    if notice := caption.notice:
        fill = _STAMPS.get(notice.severity, colours.BACKGROUND)
        width = min(painter.text_width(notice.text, 18, bold=True) + 16, title.width())
        stamp = QRectF(title.right() - width, 2, width, _HEADER - 4)
        painter.plate(stamp, fill)
        painter.text(stamp, notice.text, 18, theme.ink_on(fill), CENTRE, bold=True)
        title.setRight(stamp.left() - 4)
    painter.text(title, caption.title, 18, keep_end=True)

    footer = QRectF(8, box.bottom() - _FOOTER, box.width() - 16, _FOOTER)
    if caption.units_per_mm:
        footer.setRight(_paint_scale(painter, footer, caption.units_per_mm))
    for entry in caption.legend:
        if painter.text_width(entry, 14) + 18 > footer.width():
            break
        swatch = QRectF(footer.left(), footer.center().y() - 6, 12, 12)
        painter.fillRect(swatch, QColor(_MARKS.get(entry, colours.BAD)))
        if entry not in _MARKS:
            painter.fillRect(swatch, QBrush(QColor("black"), Qt.BrushStyle.BDiagPattern))
        footer.setLeft(footer.left() + 17)
        footer.setLeft(footer.left() + painter.text(footer, entry, 14, colours.DIM) + 12)


def _paint_scale(painter: Painter, footer: QRectF, units_per_mm: float) -> float:
    """Draw a bar of a round length at the right. Returns where it begins."""
    bar_mm = next((length for length in _BARS_MM if length * units_per_mm <= _LONGEST_BAR), _BARS_MM[-1])
    right = footer.right() - painter.text(footer, f"{bar_mm} mm", 14, align=RIGHT) - 6
    left = right - bar_mm * units_per_mm
    middle = footer.center().y()
    painter.stroke(colours.TEXT, 2)
    painter.drawLines(
        [QLineF(left, middle, right, middle), *(QLineF(x, middle - 5, x, middle + 5) for x in (left, right))]
    )
    return left - 6
