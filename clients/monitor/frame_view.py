"""The live frame in true proportions, with its map, its surface line and the imaged region."""

from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QHBoxLayout, QSlider, QVBoxLayout, QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.pictures import BACKGROUND, frame_picture
from sonostream.clients.monitor.state import MonitorState
from sonostream.stream.results import Update

_BONE_MAP = {None: "bone map"}
_STALE_OPACITY = 0.55
_LINE_BREAK_MM = 2.5  # Surface points farther apart than this are not joined.


class _Overlay(NamedTuple):
    """How a frame is drawn."""

    opacity: float
    threshold: float
    live: bool


class FrameView(QWidget):
    """The latest frame. One that is no longer live is dimmed and says so.

    shown: the frame on show.
    cue: the list of maps. Its current data is a cue's name, or None for the bone map.
    """

    def __init__(self) -> None:
        super().__init__()
        self.shown: Update | None = None
        self._overlay: _Overlay | None = None

        self.cue = theme.drop_down()
        theme.set_items(self.cue, _BONE_MAP)
        self._opacity = QSlider(Qt.Orientation.Horizontal)
        self._opacity.setValue(70)
        self._threshold = QSlider(Qt.Orientation.Horizontal)
        self._threshold.setValue(10)
        controls = QHBoxLayout()
        controls.addWidget(self.cue)
        controls.addWidget(theme.TextLabel("Opacity", colour=theme.DIM))
        controls.addWidget(self._opacity)
        controls.addWidget(theme.TextLabel("Threshold", colour=theme.DIM))
        controls.addWidget(self._threshold)

        self._image = pg.ImageItem(axisOrder="row-major")
        self._region = pg.PlotCurveItem(pen=pg.mkPen(theme.PROBE))
        self._surface = pg.PlotCurveItem(pen=pg.mkPen("white"))
        self.stamp = pg.TextItem("NOT LIVE", "black", anchor=(0.5, 0), fill=theme.WARNING)
        self.stamp.setFont(QFont(self.font().family(), 18))
        plot = pg.PlotWidget(background=BACKGROUND, enableMenu=False)
        plot.setAspectLocked(True)
        plot.invertY(True)
        plot.hideButtons()
        plot.setLabel("left", "mm")
        plot.addItem(self._image)
        for item in (self._region, self._surface, self.stamp):
            plot.addItem(item, ignoreBounds=True)

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(controls)
        layout.addWidget(plot, stretch=1)

    def display(self, state: MonitorState) -> None:
        if state.cues:
            theme.set_items(self.cue, {**_BONE_MAP, **{cue: cue for cue in state.cues}})
        overlay = _Overlay(
            opacity=self._opacity.value() / 100, threshold=self._threshold.value() / 100, live=state.live
        )
        if state.update is self.shown and overlay == self._overlay:
            return
        self.shown = state.update
        self._overlay = overlay
        for item in (self._image, self._region, self._surface):
            item.setVisible(self.shown is not None)
        self.stamp.setVisible(self.shown is not None and not state.live)
        if self.shown is not None:
            self._draw(self.shown, overlay)

    def _draw(self, update: Update, overlay: _Overlay) -> None:
        picture = frame_picture(update, overlay.opacity, overlay.threshold)
        width_mm = picture.shape[1] * update.pixel_mm[0]
        height_mm = picture.shape[0] * update.pixel_mm[1]
        self._image.setImage(picture, autoLevels=False, levels=None, opacity=1.0 if overlay.live else _STALE_OPACITY)
        self._image.setRect(0, 0, width_mm, height_mm)
        self.stamp.setPos(width_mm / 2, height_mm * 0.85)

        closed_outline_px = np.vstack([update.outline_px, update.outline_px[:1]])
        region_mm = (closed_outline_px + 0.5) * update.pixel_mm
        self._region.setData(*region_mm.T)
        surface_mm = (update.surface_px + 0.5) * update.pixel_mm
        to_next_mm = np.linalg.norm(np.diff(surface_mm, axis=0, append=np.inf), axis=1)
        self._surface.setData(*surface_mm.T, connect=to_next_mm < _LINE_BREAK_MM)
