"""The bone so far, in 3-D, and three slices through it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF, QWheelEvent
from PySide6.QtWidgets import QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.pictures import (
    BACKGROUND,
    RESIDUAL_MM,
    Camera,
    Projection,
    residual_colours,
    surface_picture,
)
from sonostream.clients.monitor.state import Scenery, State
from sonostream.engine.arrays import Array, transform_points


class VolumeView(QWidget):
    """Drag to turn it, scroll to zoom, double-click to look along the beam again."""

    def __init__(self) -> None:
        super().__init__()
        self.state = State()
        self._camera: Camera | None = None
        self._drawn: tuple[Scenery, Camera | None, tuple[int, int], Camera, Array, Projection] | None = None
        self._dragged_from = QPointF()
        self.setMinimumSize(240, 150)

    def display(self, state: State) -> None:
        moved = state.status is not self.state.status or state.scenery is not self.state.scenery
        self.state = state
        if moved:
            self.update()

    def camera(self) -> Camera:
        if self._camera is None and self._drawn and self._drawn[:2] == (self.state.scenery, None):
            return self._drawn[3]
        latest = self.state.update
        return self._camera or Camera.facing(
            self.state.scenery.points_mm, latest.image_to_reference if latest else None
        )

    def paintEvent(self, event: QPaintEvent) -> None:
        state, size, drawn = self.state, (max(self.width(), 2), max(self.height(), 2)), self._drawn
        if drawn is None or drawn[0] is not state.scenery or drawn[1] is not self._camera or drawn[2] != size:
            scenery, camera = state.scenery, self.camera()
            picture = surface_picture(
                scenery.points_mm, scenery.spacing_mm, camera, size, scenery.ct_mm, scenery.residuals_mm
            )
            drawn = self._drawn = scenery, self._camera, size, camera, *picture
        with QPainter(self) as painter:
            painter.drawImage(0, 0, QImage(drawn[4].data, *size, 3 * size[0], QImage.Format.Format_RGB888))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if len(state.scenery.points_mm):
                self._draw_tools(painter, drawn[5])
                self._draw_legend(painter)
            else:
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "No bone yet")

    def _draw_tools(self, painter: QPainter, project: Projection) -> None:
        def line(points_mm: Array) -> QPolygonF:
            return QPolygonF([QPointF(x, y) for x, y in project(points_mm).tolist()])

        state = self.state
        painter.setPen(QPen(QColor(92, 200, 255, 110), 1))
        painter.drawPolyline(line(state.trail_mm))
        if state.live and state.update and state.update.image_to_reference is not None:
            painter.setPen(QPen(QColor(theme.LINE), 2))
            painter.setBrush(QColor(92, 200, 255, 35))
            painter.drawPolygon(
                line(
                    transform_points(state.update.image_to_reference, np.pad(state.update.outline_px, ((0, 0), (0, 1))))
                )
            )
        if state.details and state.details.stylus_mm:
            tip = line(np.array([state.details.stylus_mm])).first()
            painter.setPen(QPen(QColor("black"), 2))
            painter.setBrush(QColor("#ff7ae0"))
            painter.drawEllipse(tip, 7, 7)

    def _draw_legend(self, painter: QPainter) -> None:
        if self.state.scenery.residuals_mm is not None:
            for step, colour in enumerate(residual_colours(np.linspace(0, RESIDUAL_MM, 30)).astype(int).tolist()):
                painter.fillRect(22 + 3 * step, self.height() - 19, 3, 10, QColor(*colour))
            painter.setPen(QColor(theme.TEXT))
            painter.drawText(6, self.height() - 8, "0")
            painter.drawText(118, self.height() - 8, f"{RESIDUAL_MM:g} mm from the CT")

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._dragged_from = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        drag, self._dragged_from = event.position() - self._dragged_from, event.position()
        self._look(self.camera().turned(drag.x() / 120, drag.y() / 120))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._look(None)

    def wheelEvent(self, event: QWheelEvent) -> None:
        camera = self.camera()
        self._look(replace(camera, zoom=min(max(camera.zoom * 1.0015 ** event.angleDelta().y(), 0.3), 12)))

    def _look(self, camera: Camera | None) -> None:
        self._camera = camera
        self.update()


class SliceViews(pg.GraphicsLayoutWidget):
    """A click in one moves the other two there. A double-click lets them follow the probe again."""

    def __init__(self, move_cursor: Callable[[Array | None], None]) -> None:
        super().__init__()
        self.setBackground(BACKGROUND)
        self.ci.setContentsMargins(0, 0, 2, 2)
        self.ci.layout.setVerticalSpacing(0)
        self._move_cursor, self._shown = move_cursor, State()
        self.boxes, self.images, self._marks = [], [], []
        for column, name in enumerate(("Sagittal", "Coronal", "Axial")):
            self.addLabel(name, row=0, col=column, color=theme.DIM)
            self.boxes.append(
                box := self.addViewBox(
                    row=1, col=column, lockAspect=True, enableMenu=False, enableMouse=False, border="#232a35"
                )
            )
            self.images.append(pg.ImageItem(axisOrder="row-major"))
            self._marks.append(pg.ScatterPlotItem(symbol="+", size=14, pen=None, brush=theme.LINE))
            box.addItem(self.images[-1])
            box.addItem(self._marks[-1])
        self.scene().sigMouseClicked.connect(self._clicked)

    def display(self, state: State) -> None:
        if state.slices is self._shown.slices:
            return
        self._shown = state
        for axis, (box, image, mark) in enumerate(zip(self.boxes, self.images, self._marks, strict=True)):
            if not state.slices or state.cursor_mm is None:
                image.clear()
                mark.clear()
                continue
            (picture, corner_mm, spacing_mm), (x, y) = state.slices[axis], np.delete(state.cursor_mm, axis).tolist()
            image.setImage(picture, autoLevels=False, levels=None)
            image.setRect(
                *np.subtract(corner_mm, spacing_mm / 2), picture.shape[1] * spacing_mm, len(picture) * spacing_mm
            )
            mark.setData([x], [y])
            box.setRange(xRange=(x - 32, x + 32), yRange=(y - 32, y + 32), padding=0)

    def _clicked(self, event: pg.GraphicsScene) -> None:
        for axis, box in enumerate(self.boxes):
            if self._shown.cursor_mm is not None and box.sceneBoundingRect().contains(event.scenePos()):
                at = box.mapSceneToView(event.scenePos())
                self._move_cursor(
                    None if event.double() else np.insert([at.x(), at.y()], axis, self._shown.cursor_mm[axis])
                )
