"""A plane that can be moved through a volume, and a widget that shows one."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from sonostream.clients.fetal.review import view_normal
from sonostream.clients.monitor import colours, painting, theme
from sonostream.engine.arrays import Array
from sonostream.engine.fetal import views
from sonostream.engine.fetal.findings import View
from sonostream.engine.fetal.measurements import as_point

_BAR_MM = 10
_MOST_ZOOM = 8.0
_CROSS_SHAPE = (216, 288)


@dataclass(frozen=True)
class PlanePose:
    """A plane's picture, and the point in it that the cross planes pass through and that it tilts about."""

    view: View
    centre_mm: Array

    @property
    def axes(self) -> Array:
        """Rows are the picture's right, its down and its normal."""
        in_plane = np.array([self.view.right_mm, self.view.down_mm]) / views.pixel_size_mm(self.view)
        return np.vstack([in_plane, view_normal(self.view)])

    @property
    def width_mm(self) -> float:
        return self.view.shape[1] * views.pixel_size_mm(self.view)

    def shifted(self, distance_mm: float) -> "PlanePose":
        """The plane moved along its normal."""
        shift_mm = distance_mm * self.axes[2]
        view = replace(self.view, corner_mm=as_point(self.view.corner_mm + shift_mm, 6))
        return PlanePose(view, self.centre_mm + shift_mm)

    def turned(self, rotation_vector: Array) -> "PlanePose":
        """The plane turned about its centre."""
        from scipy.spatial.transform import Rotation

        steps_mm = [self.view.corner_mm - self.centre_mm, self.view.right_mm, self.view.down_mm]
        corner, right, down = Rotation.from_rotvec(rotation_vector).apply(steps_mm)
        view = View(self.view.shape, as_point(self.centre_mm + corner, 6), as_point(right, 6), as_point(down, 6))
        return PlanePose(view, self.centre_mm)

    def nearest(self, points_mm: Array) -> Array:
        """The points of the plane that are nearest to these."""
        return views.to_reference(self.view, views.to_pixels(self.view, points_mm))

    def across(self, axis: int) -> View:
        """The plane through the centre that holds the normal, and the picture's right (0) or its down (1)."""
        pixel_mm = self.width_mm / _CROSS_SHAPE[1]
        right = self.axes[axis] * pixel_mm
        down = self.axes[2] * pixel_mm
        middle_mm = views.to_reference(self.view, (np.array(self.view.shape[::-1]) - 1) / 2)
        middle_mm = self.centre_mm + self.axes[axis] * ((middle_mm - self.centre_mm) @ self.axes[axis])
        corner_mm = middle_mm - right * (_CROSS_SHAPE[1] - 1) / 2 - down * (_CROSS_SHAPE[0] - 1) / 2
        return View(_CROSS_SHAPE, as_point(corner_mm, 6), as_point(right, 6), as_point(down, 6))


class PlaneCanvas(QWidget):
    """One grey picture with square pixels. Positions on it are in the painter's units."""

    def __init__(self) -> None:
        super().__init__()
        self.view: View | None = None
        self._image = QImage()
        self._zoom = 1.0
        self._offset = np.zeros(2)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # A click here ends the typing of an age.

    def show_picture(self, view: View | None, pixels: Array | None = None) -> None:
        self.view = view
        self._image = QImage() if pixels is None else painting.as_image(pixels)
        self.update()

    def zoom(self, factor: float, about: Array) -> None:
        """Enlarge the picture, keeping one position where it is. It never gets smaller than the widget."""
        zoom = float(np.clip(self._zoom * factor, 1, _MOST_ZOOM))
        from_middle = about - self._size() / 2
        self._offset = from_middle - (from_middle - self._offset) * zoom / self._zoom
        self._zoom = zoom
        if zoom == 1:
            self.fit()
        self.update()

    def fit(self) -> None:
        self._zoom = 1.0
        self._offset = np.zeros(2)

    def position_of(self, points_mm: Array) -> Array:
        assert self.view is not None
        return self._corner() + (views.to_pixels(self.view, points_mm) + 0.5) * self._pixel()

    def point_at(self, position: Array) -> Array:
        assert self.view is not None
        return views.to_reference(self.view, (position - self._corner()) / self._pixel() - 0.5)

    def pointer(self, event: QMouseEvent | QWheelEvent) -> Array:
        """Where the pointer is, kept within the widget."""
        position = np.array([event.position().x(), event.position().y()]) / theme.scale(self)
        return np.asarray(position.clip(0, self._size()))

    def paintEvent(self, event: QPaintEvent) -> None:
        with painting.Painter(self) as painter:
            painter.fillRect(painter.box, QColor(colours.PICTURE_BACKGROUND))
            if self.view is not None:
                size = np.array(self.view.shape[::-1]) * self._pixel()
                painter.drawImage(QRectF(*self._corner().tolist(), *size.tolist()), self._image)
                self.draw_over(painter)

    def draw_over(self, painter: painting.Painter) -> None:
        """Draw what lies on the picture."""

    def draw_scale_bar(self, painter: painting.Painter) -> None:
        assert self.view is not None
        length = _BAR_MM / views.pixel_size_mm(self.view) * self._pixel()
        y = painter.box.height() - 12
        painter.edged_line(np.array([[10, y], [10 + length, y]]), colours.TEXT, 2)
        painter.text(QRectF(10, y - 22, 80, 18), f"{_BAR_MM} mm", 13)

    def _size(self) -> Array:
        return np.array([self.width(), self.height()]) / theme.scale(self)

    def _pixel(self) -> float:
        assert self.view is not None
        return self._zoom * float((self._size() / self.view.shape[::-1]).min())

    def _corner(self) -> Array:
        assert self.view is not None
        return (self._size() - np.array(self.view.shape[::-1]) * self._pixel()) / 2 + self._offset
