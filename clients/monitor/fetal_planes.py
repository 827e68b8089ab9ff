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
_Z_SCORES = {"97th": 1.881, "50th": 0.0, "3rd": -1.881}
_CROSS_PLANE_PIXELS = 200
_LEAST_LENGTH_MM = 0.2


class _PlaneView(pg.ViewBox):
    """One grey picture with square pixels."""

    def __init__(self) -> None:
        super().__init__(lockAspect=True, invertY=True, enableMenu=False)
        self.image = pg.ImageItem(axisOrder="row-major")
        self.addItem(self.image)


class FetalPlanes(pg.GraphicsLayoutWidget):
    """The pictures of one finding.

    on_drag: is given every caliper's position, as (n, 3) millimetres, when the user has moved one.
    """

    def __init__(self, on_drag: Callable[[Array], None]) -> None:
        super().__init__()
        self.setBackground(BACKGROUND)
        self.calipers: list[pg.TargetItem] = []
        self._on_drag = on_drag
        self._view: View | None = None
        self._standard_plane = _PlaneView()
        self._cross_planes = (_PlaneView(), _PlaneView())
        self.addItem(self._standard_plane, row=0, col=0, rowspan=2)
        for row, plane in enumerate(self._cross_planes):
            self.addItem(plane, row=row, col=1)
        self._chart = self.addPlot(row=0, col=2, rowspan=2, enableMenu=False, labels={"bottom": "weeks", "left": "mm"})
        self._chart.hideButtons()
        for column, stretch in enumerate((6, 3, 3)):
            self.ci.layout.setColumnStretchFactor(column, stretch)

    def clear_planes(self) -> None:
        """Remove the pictures and the calipers."""
        while self.calipers:
            self._standard_plane.removeItem(self.calipers.pop())
        for plane in (self._standard_plane, *self._cross_planes):
            plane.image.clear()

    def show_planes(self, finding: Finding, picture: Array, volume: Volume, is_head: bool) -> None:
        """Show a finding that has a plane. picture: that plane, as (rows, columns) uint8."""
        assert finding.view is not None
        self.clear_planes()
        self._view = finding.view
        self._standard_plane.image.setImage(picture, levels=(0, 255))
        span_mm = finding.view.shape[1] * float(np.linalg.norm(finding.view.right_mm))
        if not is_head:
            span_mm *= 0.6
        self._show_cross_planes(finding, volume, span_mm)
        colour = _YELLOW if finding.calipers_mm else theme.DIM
        self._add_calipers(_caliper_ends_mm(finding, span_mm, is_head), finding.view, colour)
        for plane in (self._standard_plane, *self._cross_planes):
            plane.autoRange(padding=0.01)

    def show_chart(self, key: str, value_mm: float | None, weeks: float | None) -> None:
        """Show an anatomy's growth chart. The value is a point if the age is known, and otherwise a line."""
        self._chart.clear()
        chart = CHARTS.get(key)
        if chart is None:
            return
        ages = np.linspace(*chart.weeks, 40)
        for name, z_score in _Z_SCORES.items():
            values_mm = [chart.value_mm(age, z_score) for age in ages]
            self._chart.plot(ages, values_mm, pen=theme.DIM if z_score else theme.TEXT)
            label = pg.TextItem(name, theme.DIM, anchor=(0, 0.5))
            label.setPos(ages[-1], values_mm[-1])
            self._chart.addItem(label)
        self._chart.setXRange(ages[0], ages[-1] + 0.12 * np.ptp(ages))
        if value_mm and weeks:
            self._chart.plot([weeks], [value_mm], symbol="o", symbolSize=13, symbolBrush=_YELLOW)
        elif value_mm:
            self._chart.plot(chart.weeks, [value_mm, value_mm], pen=_YELLOW)

    def _show_cross_planes(self, finding: Finding, volume: Volume, span_mm: float) -> None:
        """Each holds the standard plane's normal, and one of its two axes."""
        *in_plane, normal = np.array(finding.axes)
        steps_mm = np.linspace(-span_mm / 2, span_mm / 2, _CROSS_PLANE_PIXELS)
        for plane, along in zip(self._cross_planes, in_plane, strict=True):
            points_mm = np.array(finding.center_mm) + steps_mm[:, None] * along - steps_mm[:, None, None] * normal
            pixels = volume.sample(points_mm)
            darkest, brightest = np.percentile(pixels, (0.1, 99.9))
            plane.image.setImage(pixels, levels=(darkest, brightest + 1e-6))

    def _add_calipers(self, ends_mm: Array, view: View, colour: str) -> None:
        ends_px = (ends_mm - view.corner_mm) @ np.linalg.pinv(_pixel_steps_mm(view)) + 0.5
        for position in ends_px:
            caliper = pg.TargetItem(tuple(position), size=22, symbol="+", pen="black", brush=colour)
            caliper.sigPositionChangeFinished.connect(self._dragged)
            self._standard_plane.addItem(caliper)
            self.calipers.append(caliper)

    def _dragged(self) -> None:
        assert self._view is not None
        ends_px = np.array([(caliper.pos().x(), caliper.pos().y()) for caliper in self.calipers]) - 0.5
        ends_mm = self._view.corner_mm + ends_px @ _pixel_steps_mm(self._view)
        lengths_mm = np.linalg.norm(ends_mm[1::2] - ends_mm[::2], axis=1)
        if lengths_mm.min() > _LEAST_LENGTH_MM:
            self._on_drag(ends_mm)


def _pixel_steps_mm(view: View) -> Array:
    return np.array([view.right_mm, view.down_mm])


def _caliper_ends_mm(finding: Finding, span_mm: float, is_head: bool) -> Array:
    """The measurement's two ends and, for a head, the BPD's two.

    Where no edge was seen they start near the centre, for the user to place. No value comes of that.
    """

    def unplaced(axis: int) -> Array:
        return np.array(finding.center_mm) + np.outer((-0.05, 0.05), np.array(finding.axes)[axis]) * span_mm

    ends_mm = np.array(finding.calipers_mm) if finding.calipers_mm else unplaced(axis=0)
    if not is_head:
        return ends_mm
    bpd_ends_mm = np.array(finding.head.bpd_calipers_mm) if finding.head else unplaced(axis=1)
    return np.vstack([ends_mm, bpd_ends_mm])
