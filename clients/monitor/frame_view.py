"""The live frame in true proportions, with its map, its surface line and the imaged region."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QSlider, QVBoxLayout, QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.pictures import BACKGROUND, frame_picture
from sonostream.clients.monitor.state import State
from sonostream.stream.results import Update

BONE_MAP = "bone map"


class FrameView(QWidget):
    """A frame that is not the current one is dimmed and says so."""

    def __init__(self) -> None:
        super().__init__()
        self.shown: Update | None = None
        self._look: tuple[int, int, bool] | None = None
        self.plot = pg.PlotWidget(background=BACKGROUND, enableMenu=False)
        self.plot.setAspectLocked(True)
        self.plot.invertY(True)
        self.plot.hideButtons()
        self.plot.setLabel("left", "mm")
        self.image, self.stamp = (
            pg.ImageItem(axisOrder="row-major"),
            pg.TextItem("NOT LIVE", "black", anchor=(0.5, 0), fill=theme.WARNING),
        )
        self.stamp.setFont(QFont(self.font().family(), 18))
        self.outline, self.line = pg.PlotCurveItem(pen=pg.mkPen(theme.LINE)), pg.PlotCurveItem(pen=pg.mkPen("white"))
        for item in (self.image, self.outline, self.line, self.stamp):
            self.plot.addItem(item, ignoreBounds=item is not self.image)
        self.cue, self.opacity, self.threshold = (
            QComboBox(),
            QSlider(Qt.Orientation.Horizontal),
            QSlider(Qt.Orientation.Horizontal),
        )
        self.cue.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.cue.addItem(BONE_MAP)
        self.opacity.setValue(70)
        self.threshold.setValue(10)
        controls, layout = QHBoxLayout(), QVBoxLayout(self)
        for widget in (
            self.cue,
            theme.label("Opacity", colour=theme.DIM),
            self.opacity,
            theme.label("Threshold", colour=theme.DIM),
            self.threshold,
        ):
            controls.addWidget(widget)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(controls)
        layout.addWidget(self.plot, 1)

    def display(self, state: State) -> None:
        if state.cues and tuple(map(self.cue.itemText, range(1, self.cue.count()))) != state.cues:
            self.cue.clear()
            self.cue.addItems([BONE_MAP, *state.cues])
        update, look = state.update, (self.opacity.value(), self.threshold.value(), state.live)
        if update is self.shown and look == self._look:
            return
        self.shown, self._look = update, look
        for item in (self.image, self.outline, self.line):
            item.setVisible(update is not None)
        self.stamp.setVisible(update is not None and not state.live)
        if update is None:
            return
        picture = frame_picture(update, look[0] / 100, look[1] / 100)
        width_mm, height_mm = np.multiply(picture.shape[1::-1], update.pixel_mm)
        self.image.setImage(picture, autoLevels=False, levels=None, opacity=1.0 if state.live else 0.55)
        self.image.setRect(0, 0, width_mm, height_mm)
        self.stamp.setPos(width_mm / 2, height_mm * 0.85)
        self.outline.setData(*((np.vstack([update.outline_px, update.outline_px[:1]]) + 0.5) * update.pixel_mm).T)
        surface = (update.surface_px + 0.5) * update.pixel_mm
        self.line.setData(*surface.T, connect=np.linalg.norm(np.diff(surface, axis=0, append=np.inf), axis=1) < 2.5)
