"""Three slices through the volume, side by side."""

from typing import Any

import numpy as np
import pyqtgraph as pg

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.follower import Choices
from sonostream.clients.monitor.pictures import BACKGROUND
from sonostream.clients.monitor.state import MonitorState, SlicePicture

_TITLES = ("Sagittal", "Coronal", "Axial")
_REACH_MM = 32


class _SliceView(pg.ViewBox):
    """One slice, centred on the cursor."""

    def __init__(self) -> None:
        super().__init__(lockAspect=True, enableMenu=False, enableMouse=False, border=theme.PANEL)
        self._image = pg.ImageItem(axisOrder="row-major")
        self._cursor = pg.ScatterPlotItem(symbol="+", size=14, pen=None, brush=theme.PROBE)
        self.addItem(self._image)
        self.addItem(self._cursor)

    def display(self, picture: SlicePicture, x_mm: float, y_mm: float) -> None:
        rows, columns, _ = picture.pixels.shape
        left_mm, bottom_mm = np.subtract(picture.corner_mm, picture.spacing_mm / 2)
        self._image.setImage(picture.pixels, autoLevels=False, levels=None)
        self._image.setRect(left_mm, bottom_mm, columns * picture.spacing_mm, rows * picture.spacing_mm)
        self._cursor.setData([x_mm], [y_mm])
        self.setRange(
            xRange=(x_mm - _REACH_MM, x_mm + _REACH_MM), yRange=(y_mm - _REACH_MM, y_mm + _REACH_MM), padding=0
        )

    def blank(self) -> None:
        self._image.clear()
        self._cursor.clear()


class SliceViews(pg.GraphicsLayoutWidget):
    """The slices across x, y and z. A click in one moves the other two there, and a double-click follows the probe."""

    def __init__(self, choices: Choices) -> None:
        super().__init__()
        self.setBackground(BACKGROUND)
        self.ci.setContentsMargins(0, 0, 2, 2)
        self.ci.layout.setVerticalSpacing(0)
        self._choices = choices
        self._state = MonitorState()
        self.views = [_SliceView() for _ in _TITLES]
        for column, (title, view) in enumerate(zip(_TITLES, self.views, strict=True)):
            self.addLabel(title, row=0, col=column, color=theme.DIM)
            self.addItem(view, row=1, col=column)
        self.scene().sigMouseClicked.connect(self._clicked)

    def display(self, state: MonitorState) -> None:
        if state.slices is self._state.slices:
            return
        self._state = state
        for axis, view in enumerate(self.views):
            if state.cursor_mm is None:
                view.blank()
            else:
                view.display(state.slices[axis], *np.delete(state.cursor_mm, axis).tolist())

    def _clicked(self, event: Any) -> None:
        cursor_mm = self._state.cursor_mm
        for axis, view in enumerate(self.views):
            if cursor_mm is None or not view.sceneBoundingRect().contains(event.scenePos()):
                continue
            if event.double():
                self._choices.cursor_mm = None
            else:
                clicked = view.mapSceneToView(event.scenePos())
                self._choices.cursor_mm = np.insert([clicked.x(), clicked.y()], axis, cursor_mm[axis])
