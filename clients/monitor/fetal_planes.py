"""A finding's standard plane with calipers to drag, the two planes across it, and its growth chart."""

from collections.abc import Callable

import numpy as np
import pyqtgraph as pg

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.pictures import BACKGROUND
from sonostream.engine.arrays import Array
from sonostream.engine.fetal.findings import Finding, View
from sonostream.engine.fetal.growth import CHARTS
from sonostream.engine.volume.dense import Volume

_YELLOW = "#ffdd33"
_CENTILES = {"97th": 1.881, "50th": 0.0, "3rd": -1.881}


class FetalPlanes(pg.GraphicsLayoutWidget):
    """on_drag: is given every caliper's position, in millimetres, when one has been moved."""

    def __init__(self, on_drag: Callable[[Array], None]) -> None:
        super().__init__()
        self.setBackground(BACKGROUND)
        self._on_drag = on_drag
        self._view: View | None = None
        self.calipers: list[pg.TargetItem] = []
        places = ((0, 0, 2), (0, 1, 1), (1, 1, 1))
        self._boxes = [
            self.addViewBox(row, column, span, 1, lockAspect=True, invertY=True, enableMenu=False)
            for row, column, span in places
        ]
        self.images = [pg.ImageItem(axisOrder="row-major") for _ in places]
        for box, image in zip(self._boxes, self.images, strict=True):
            box.addItem(image)
        self.chart = self.addPlot(0, 2, 2, 1, enableMenu=False, labels={"bottom": "weeks", "left": "mm"})
        self.chart.hideButtons()
        for column, stretch in enumerate((6, 3, 3)):
            self.ci.layout.setColumnStretchFactor(column, stretch)

    def show_planes(self, finding: Finding | None, picture: Array | None, volume: Volume | None, head: bool) -> None:
        while self.calipers:
            self._boxes[0].removeItem(self.calipers.pop())
        for image in self.images:
            image.clear()
        if not (finding and finding.view and finding.axes and finding.center_mm and volume) or picture is None:
            return
        self._view = view = finding.view
        self.images[0].setImage(picture, levels=(0, 255))
        centre, axes, steps = np.array(finding.center_mm), np.array(finding.axes), np.linspace(-0.5, 0.5, 200)
        span_mm = view.shape[1] * np.linalg.norm(view.right_mm) * (1 if head else 0.6)
        for image, along in zip(self.images[1:], axes[:2], strict=True):
            across = volume.sample(centre + span_mm * (steps[:, None] * along - steps[:, None, None] * axes[2]))
            image.setImage(across, levels=np.percentile(across, (0.1, 99.9)) + np.array([0, 1e-6]))
        # Where no edge was seen the calipers start near the centre, for the user to place. No value comes of that.
        ends = list(finding.calipers_mm or centre + np.outer((-0.05, 0.05), axes[0]) * span_mm)
        ends += (
            list(finding.head.bpd_calipers_mm if finding.head else centre + np.outer((-0.05, 0.05), axes[1]) * span_mm)
            * head
        )
        for position in (np.array(ends) - view.corner_mm) @ np.linalg.pinv(
            np.array([view.right_mm, view.down_mm])
        ) + 0.5:
            caliper = pg.TargetItem(
                tuple(position), 22, "+", pen="black", brush=_YELLOW if finding.calipers_mm else theme.DIM
            )
            caliper.sigPositionChangeFinished.connect(self._dragged)
            self._boxes[0].addItem(caliper)
            self.calipers.append(caliper)
        for box in self._boxes:
            box.autoRange(padding=0.01)

    def show_chart(self, key: str, value_mm: float | None, weeks: float | None) -> None:
        self.chart.clear()
        if (chart := CHARTS.get(key)) is None:
            return
        ages = np.linspace(*chart.weeks, 40)
        for name, z in _CENTILES.items():
            values = [chart.value_mm(age, z) for age in ages]
            self.chart.plot(ages, values, pen=theme.DIM if z else theme.TEXT)
            self.chart.addItem(text := pg.TextItem(name, theme.DIM, anchor=(0, 0.5)))
            text.setPos(ages[-1], values[-1])
        self.chart.setXRange(ages[0], ages[-1] + 0.12 * np.ptp(ages))
        if value_mm and weeks:
            self.chart.plot([weeks], [value_mm], symbol="o", symbolSize=13, symbolBrush=_YELLOW)
        elif value_mm:
            self.chart.plot(chart.weeks, [value_mm] * 2, pen=_YELLOW)

    def _dragged(self) -> None:
        assert self._view is not None
        positions = np.array([(caliper.pos().x(), caliper.pos().y()) for caliper in self.calipers]) - 0.5
        ends_mm = self._view.corner_mm + positions @ np.array([self._view.right_mm, self._view.down_mm])
        if np.linalg.norm(ends_mm[1::2] - ends_mm[::2], axis=1).min() > 0.2:
            self._on_drag(ends_mm)
