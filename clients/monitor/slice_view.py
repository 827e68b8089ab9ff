"""One slice, of the CT or of the ultrasound volume."""

import numpy as np
from PySide6.QtCore import QRectF, Signal
from PySide6.QtGui import QColor, QMouseEvent, QTransform, QWheelEvent

from sonostream.clients.monitor import colours
from sonostream.clients.monitor.painting import CENTRE, Painter, as_image
from sonostream.clients.monitor.pane import Pane, PaneCaption, paint_letters, paint_path, paint_tool
from sonostream.clients.monitor.sections import Section, cut_for_view
from sonostream.clients.monitor.slicing import Shaft, SliceScene
from sonostream.engine.navigation.ct_picture import WINDOW_HU

_LEAST_SPAN_MM = 50.0
_SPAN_MM_PER_UNIT = 0.17  # A larger view shows more, and shows it larger too.
_SCAN_ZOOM = 1.3
_ZOOM_PER_WHEEL_UNIT = 1.0015
_ZOOM_RANGE = (0.4, 5)
_VEIL = QColor(0, 0, 0, 140)
# The CT's own greys leave spongy bone too dark to be seen from afar.
_KNEES_HU = (-450, -150, 40, 300, 700, 1350)
_CT_GREYS = np.interp(np.linspace(*WINDOW_HU, 256), _KNEES_HU, (0, 12, 48, 135, 210, 255)).astype(np.uint8)
_CURSOR = np.array([[[-14, 0], [-5, 0]], [[5, 0], [14, 0]], [[0, -14], [0, -5]], [[0, 5], [0, 14]]])


class SliceView(Pane):
    """A slice. Scroll to zoom.

    picked: is given the point that was clicked, or None after a double-click.
    """

    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.scene: SliceScene | None = None
        self._zoom = 1.0

    def display(self, scene: SliceScene | None) -> None:
        if not _look_alike(scene, self.scene):
            self.scene = scene
            self.redraw()

    def units_per_mm(self) -> float:
        side = min(self.picture_size())
        zoom = self._zoom * (_SCAN_ZOOM if self.scene and self.scene.section else 1)
        return zoom * side / (_LEAST_SPAN_MM + _SPAN_MM_PER_UNIT * side)

    def caption(self) -> PaneCaption:
        scene = self.scene
        if scene is None:
            return PaneCaption("Slice")
        shown = {
            "plan": scene.path_mm is not None,
            "tool": bool(scene.shafts),
            "CT": bool(scene.surfaces),
            "scan": scene.section is not None or len(scene.scanned_mm) > 0,
        }
        return PaneCaption(scene.title, scene.notice, tuple(filter(shown.get, shown)), self.units_per_mm())

    def paint_picture(self, painter: Painter, box: QRectF) -> None:
        scene = self.scene
        if scene is None:
            painter.text(box, "Nothing to slice yet", 16, colours.DIM, CENTRE)
            return
        plane = scene.plane
        scale = self.units_per_mm()
        reach_mm = np.array([box.width(), box.height()]) / 2 / scale
        if scene.section:
            _paint_section(painter, scene.section, scale)
        elif scene.picture:
            for cut in cut_for_view(scene.picture, plane, reach_mm):
                _paint_section(painter, cut._replace(pixels=_CT_GREYS.take(cut.pixels)), scale)
        for surface in scene.surfaces:
            painter.segments(surface.outline(plane, reach_mm) * scale, colours.CT, 2 if scene.picture else 3)
        painter.dots(plane.place(scene.scanned_mm)[:, :2] * scale, colours.BONE, max(0.55 * scale, 1.5))
        if scene.path_mm is not None:
            paint_path(painter, plane.place(scene.path_mm), scale, on_plane=not scene.is_aiming)
        if scene.notice:
            painter.fillRect(box, _VEIL)
        if scene.cursor_mm is not None:
            for ends in plane.place(scene.cursor_mm)[:2] * scale + _CURSOR:
                painter.edged_line(ends, colours.PROBE, 2)
        for shaft in scene.shafts:
            direction = None if shaft.direction is None else plane.axes @ shaft.direction
            paint_tool(painter, Shaft(plane.place(shaft.tip_mm), direction), scale)
        paint_letters(painter, box, scene.letters)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        if self.scene is not None and self.is_on_picture(event):
            plane = self.scene.plane
            self.picked.emit(
                plane.origin_mm + self.from_centre(event.position()) / self.units_per_mm() @ plane.axes[:2]
            )

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.picked.emit(None)

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._zoom = float(np.clip(self._zoom * _ZOOM_PER_WHEEL_UNIT ** event.angleDelta().y(), *_ZOOM_RANGE))
        self.redraw()


def _paint_section(painter: Painter, section: Section, units_per_mm: float) -> None:
    (across_x, down_x, x), (across_y, down_y, y) = (section.to_plane * units_per_mm).tolist()
    painter.save()
    painter.setRenderHint(Painter.RenderHint.Antialiasing, False)
    painter.setTransform(QTransform(across_x, across_y, down_x, down_y, x, y).translate(-0.5, -0.5), combine=True)
    painter.drawImage(0, 0, as_image(section.pixels))
    painter.restore()


def _look_alike(first: object, second: object) -> bool:
    """Whether two scenes, or two of their parts, hold the same values. A CT must be the very same object."""
    if first is second:
        return True
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_look_alike, first, second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return isinstance(first, str) and first == second
