"""The engineering panel's plots. Importing pyqtgraph is slow, so this is imported when the panel first opens."""

import numpy as np
import pyqtgraph as pg

from sonostream.clients.monitor import colours, theme
from sonostream.clients.monitor.follower import HISTORY_S
from sonostream.clients.monitor.state import Rates

_TITLES = ("{:.0f} frames a second", "{:.1f} ms latency", "{:.0f} skipped a second")
_LEAST_RANGE = 10


class RatePlots(pg.GraphicsLayoutWidget):
    """The last minute of the frame rate, the latency and the skipped frames. curves: one for each."""

    def __init__(self) -> None:
        super().__init__()
        self.setBackground(colours.BACKGROUND)
        self.ci.setContentsMargins(0, 0, 0, 10)
        self._plots = [self.addPlot(enableMenu=False) for _ in _TITLES]
        self.curves = [plot.plot(pen=pg.mkPen(colours.TEXT, width=2)) for plot in self._plots]
        for plot in self._plots:
            plot.hideButtons()
            plot.setMouseEnabled(x=False, y=False)
            plot.setXRange(-HISTORY_S, 0, padding=0)
            plot.getAxis("bottom").setTicks([[(-50, "50 s"), (-25, "25 s ago")]])
            plot.getAxis("left").setStyle(maxTickLevel=0)

    def display(self, history: tuple[Rates, ...]) -> None:
        font = theme.font(self, 9)
        title_size = f"{theme.font(self, 10).pixelSize()}px"
        series = np.reshape(history, (-1, len(_TITLES))).T
        for plot, curve, title, values in zip(self._plots, self.curves, _TITLES, series, strict=True):
            curve.setData(np.arange(1 - len(values), 1), values)
            plot.setYRange(0, values.max(initial=_LEAST_RANGE))
            plot.setTitle(title.format(values[-1] if len(values) else 0), color=colours.TEXT, size=title_size)
            for side in ("left", "bottom"):
                plot.getAxis(side).setTickFont(font)
