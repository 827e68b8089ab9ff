"""The monitor's two pictures: the frame and the volume."""

from dataclasses import replace

import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QImage, QMouseEvent, QPainter, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from sonostream.clients.monitor.feed import State
from sonostream.clients.monitor.pictures import BACKGROUND, Camera, frame_picture, surface_picture
from sonostream.stream.results import Update


class FrameView(pg.PlotWidget):
    """The frame and its map, in millimetres. An old frame is dimmed, so that it cannot pass for a live one."""

    def __init__(self) -> None:
        super().__init__(background=BACKGROUND, enableMenu=False)
        self.image = pg.ImageItem(axisOrder="row-major")
        self.shown: Update | None = None
        self.addItem(self.image)
        self.setAspectLocked(True)
        self.invertY(True)
        self.hideButtons()
        self.setLabel("left", "mm")
        self.setLabel("bottom", "mm")
        self.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)

    def display(self, update: Update | None, live: bool) -> None:
        self.image.setOpacity(1.0 if live else 0.6)
        if update is self.shown:
            return
        self.shown = update
        if update is None:
            self.image.clear()
            return
        picture = frame_picture(update)
        self.image.setImage(picture, autoLevels=False, levels=None)
        self.image.setRect(0, 0, picture.shape[1] * update.pixel_mm[0], picture.shape[0] * update.pixel_mm[1])


class VolumeView(QWidget):
    """The bone so far. Drag to turn it, scroll to zoom, double-click to follow the probe's view again."""

    def __init__(self) -> None:
        super().__init__()
        self.state = State()
        self._camera: Camera | None = None
        self._dragged_from = QPointF()

    def display(self, state: State) -> None:
        if state.points_mm is not self.state.points_mm:
            self.update()
        self.state = state

    def camera(self) -> Camera:
        latest = self.state.update
        return self._camera or Camera.facing(self.state.points_mm, latest.image_to_reference if latest else None)

    def paintEvent(self, event: QPaintEvent) -> None:
        width, height = max(self.width(), 2), max(self.height(), 2)
        picture = surface_picture(self.state.points_mm, self.state.spacing_mm, self.camera(), (width, height))
        with QPainter(self) as painter:
            painter.drawImage(0, 0, QImage(picture.data, width, height, 3 * width, QImage.Format.Format_RGB888))
            if not len(self.state.points_mm):
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "No bone yet")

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
