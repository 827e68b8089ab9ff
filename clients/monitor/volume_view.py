"""The bone so far, in 3-D, with the probe and the stylus."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF, QWheelEvent
from PySide6.QtWidgets import QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.pictures import MAX_RESIDUAL_MM, Camera, Rendering, residual_colours, surface_picture
from sonostream.clients.monitor.state import MonitorState, Scenery
from sonostream.engine.arrays import Array, transform_points

_PIXELS_PER_RADIAN = 120
_ZOOM_PER_WHEEL_UNIT = 1.0015
_ZOOM_RANGE = (0.3, 12)
_TRAIL_COLOUR = QColor(92, 200, 255, 110)
_PLANE_COLOUR = QColor(92, 200, 255, 35)
_STYLUS_COLOUR = QColor("#ff7ae0")


class _Drawn(NamedTuple):
    """The last rendering, and what it was made from."""

    scenery: Scenery
    size: tuple[int, int]
    camera: Camera
    rendering: Rendering


class VolumeView(QWidget):
    """The 3-D view. Drag to turn it, scroll to zoom, and double-click to look along the beam again."""

    def __init__(self) -> None:
        super().__init__()
        self.state = MonitorState()
        self._users_camera: Camera | None = None
        self._drawn: _Drawn | None = None
        self._dragged_from = QPointF()
        self.setMinimumSize(240, 150)

    def display(self, state: MonitorState) -> None:
        if state.case_id != self.state.case_id:
            self._look_through(None)
        self.state = state
        self.update()

    def camera(self) -> Camera:
        """The user's camera, or else one along the beam, which moves only when the bone changes."""
        if self._users_camera is not None:
            return self._users_camera
        if self._drawn is not None and self._drawn.scenery is self.state.scenery:
            return self._drawn.camera
        return Camera.facing(self.state.scenery.points_mm, self.state.last_pose)

    def paintEvent(self, event: QPaintEvent) -> None:
        rendering = self._rendering()
        height, width, _ = rendering.pixels.shape
        with QPainter(self) as painter:
            painter.drawImage(
                0, 0, QImage(rendering.pixels.data, width, height, 3 * width, QImage.Format.Format_RGB888)
            )
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if not len(self.state.scenery.points_mm):
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "No bone yet")
                return
            self._draw_tools(painter, rendering)
            if self.state.scenery.residuals_mm is not None:
                self._draw_legend(painter)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._dragged_from = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        drag = (event.position() - self._dragged_from) / _PIXELS_PER_RADIAN
        self._dragged_from = event.position()
        self._look_through(self.camera().turned(sideways=drag.x(), downwards=drag.y()))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._look_through(None)

    def wheelEvent(self, event: QWheelEvent) -> None:
        camera = self.camera()
        zoom = camera.zoom * _ZOOM_PER_WHEEL_UNIT ** event.angleDelta().y()
        self._look_through(replace(camera, zoom=float(np.clip(zoom, *_ZOOM_RANGE))))

    def _look_through(self, camera: Camera | None) -> None:
        self._users_camera = camera
        self._drawn = None
        self.update()

    def _rendering(self) -> Rendering:
        """The picture of the bone. It is slow to make, so it is kept while only the tools move."""
        scenery = self.state.scenery
        size = (max(self.width(), 2), max(self.height(), 2))
        if self._drawn is None or self._drawn.scenery is not scenery or self._drawn.size != size:
            camera = self.camera()
            rendering = surface_picture(
                scenery.points_mm, scenery.spacing_mm, camera, size, scenery.ct_mm, scenery.residuals_mm
            )
            self._drawn = _Drawn(scenery=scenery, size=size, camera=camera, rendering=rendering)
        return self._drawn.rendering

    def _draw_tools(self, painter: QPainter, rendering: Rendering) -> None:
        def polygon(points_mm: Array) -> QPolygonF:
            return QPolygonF([QPointF(x, y) for x, y in rendering.project(points_mm).tolist()])

        state = self.state
        painter.setPen(QPen(_TRAIL_COLOUR, 1))
        painter.drawPolyline(polygon(state.trail_mm))
        if state.live and state.update and state.update.image_to_reference is not None:
            outline_px = np.pad(state.update.outline_px, ((0, 0), (0, 1)))
            painter.setPen(QPen(QColor(theme.PROBE), 2))
            painter.setBrush(_PLANE_COLOUR)
            painter.drawPolygon(polygon(transform_points(state.update.image_to_reference, outline_px)))
        if state.stylus_mm is not None:
            painter.setPen(QPen(QColor("black"), 2))
            painter.setBrush(_STYLUS_COLOUR)
            painter.drawEllipse(polygon(state.stylus_mm[None]).first(), 7, 7)

    def _draw_legend(self, painter: QPainter) -> None:
        colours = residual_colours(np.linspace(0, MAX_RESIDUAL_MM, 30)).astype(int).tolist()
        for step, colour in enumerate(colours):
            painter.fillRect(22 + 3 * step, self.height() - 19, 3, 10, QColor(*colour))
        painter.setPen(QColor(theme.TEXT))
        painter.drawText(6, self.height() - 8, "0")
        painter.drawText(118, self.height() - 8, f"{MAX_RESIDUAL_MM:g} mm from the CT")
