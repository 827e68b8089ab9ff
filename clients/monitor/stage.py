"""The five views, each in a fixed place. Any one of them can fill the stage."""

from functools import partial

from PySide6.QtCore import QRectF
from PySide6.QtGui import QKeySequence, QResizeEvent, QShortcut
from PySide6.QtWidgets import QWidget

from sonostream.clients.monitor import theme
from sonostream.clients.monitor.follower import ViewChoices
from sonostream.clients.monitor.frame_view import FrameView, Overlay
from sonostream.clients.monitor.pane import Pane
from sonostream.clients.monitor.slice_view import SliceView
from sonostream.clients.monitor.slicing import SlicePlanner
from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.monitor.volume_view import VolumeView

# The left, top, width and height of the frame, the 3-D view and each slice, as shares of the stage.
_SCANNING = (
    (0, 0, 1 / 2, 0.58),
    (1 / 2, 0, 1 / 2, 0.58),
    (0, 0.58, 1 / 3, 0.42),
    (1 / 3, 0.58, 1 / 3, 0.42),
    (2 / 3, 0.58, 1 / 3, 0.42),
)
_NAVIGATING = (
    (0, 0.6, 1 / 3, 0.4),
    (1 / 3, 0.6, 1 / 3, 0.4),
    (0, 0, 1 / 2, 0.6),
    (1 / 2, 0, 1 / 2, 0.6),
    (2 / 3, 0.6, 1 / 3, 0.4),
)
_GAP = 6


class ViewStage(QWidget):
    """The views. The keys 1 to 5, or a click on its title, enlarge one, and Escape brings all back."""

    def __init__(self, choices: ViewChoices) -> None:
        super().__init__()
        self.frame_view = FrameView()
        self.volume_view = VolumeView()
        self.slice_views = [SliceView() for _ in range(3)]
        self.panes: list[Pane] = [self.frame_view, self.volume_view, *self.slice_views]
        self.planner = SlicePlanner(choices)
        self._places: tuple[tuple[float, ...], ...] = _SCANNING
        self._enlarged: Pane | None = None
        self._shown = MonitorState()
        self._volume_waits = False
        for number, pane in enumerate(self.panes, start=1):
            pane.setParent(self)
            pane.title_clicked.connect(partial(self.toggle_enlarged, pane))
            QShortcut(QKeySequence(str(number)), self).activated.connect(partial(self.toggle_enlarged, pane))
        QShortcut(QKeySequence("Esc"), self).activated.connect(partial(self.toggle_enlarged, None))
        for view in self.slice_views:
            view.picked.connect(self.planner.pin)

    def arrange(self, navigating: bool) -> None:
        """Give the large places to two slices, or else to the frame and the 3-D view."""
        self._places = _NAVIGATING if navigating else _SCANNING
        self.planner.keeps_ct = navigating
        self.toggle_enlarged(None)

    def toggle_enlarged(self, pane: Pane | None) -> None:
        self._enlarged = None if pane is self._enlarged else pane
        self._place_panes()

    def display(self, state: MonitorState, overlay: Overlay, tool: str | None, landmark: str | None) -> None:
        """Show a state. tool: the one at work. landmark: the one to touch."""
        if state.case_id != self._shown.case_id:
            self.planner.forget()
        earlier = self._shown
        self._shown = state
        self.frame_view.display(state, overlay)
        # While it is small, the 3-D view gives every other turn to the slices.
        is_small = self._places is _NAVIGATING and self._enlarged is None
        self._volume_waits = is_small and state.status is earlier.status and not self._volume_waits
        if not self._volume_waits:
            self.volume_view.display(state, landmark)
        if state.status is earlier.status and state.tools == earlier.tools and not self.planner.has_new_orders:
            return
        scenes = self.planner.scenes(state, tool)
        for number, view in enumerate(self.slice_views):
            view.display(scenes[number] if scenes else None)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._place_panes()

    def _place_panes(self) -> None:
        gap = _GAP * theme.scale(self)
        width = self.width() + gap
        height = self.height() + gap
        for pane, (left, top, across, down) in zip(self.panes, self._places, strict=True):
            place = QRectF(left * width, top * height, across * width - gap, down * height - gap)
            pane.setGeometry(self.rect() if pane is self._enlarged else place.toRect())
            pane.setVisible(self._enlarged in (None, pane))
