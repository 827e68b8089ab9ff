"""A plane with calipers to drag, and the two planes across it, in which it is moved and tilted."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QMouseEvent, QWheelEvent
from PySide6.QtWidgets import QGridLayout, QWidget

from sonostream.clients.fetal.pictures import ellipse_points
from sonostream.clients.fetal.review import Review, Structure, view_normal
from sonostream.clients.monitor import colours, painting
from sonostream.clients.monitor.fetal_canvas import PlaneCanvas, PlanePose
from sonostream.engine.arrays import Array
from sonostream.engine.fetal import views
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.findings import Finding, View

_REACH = 16  # How near the pointer must be to take hold, in the painter's units.
_TREMOR = 2  # A drag begins only beyond this.
_CROSS = 9
_STEP_MM = 0.5
_WHEEL_NOTCH = 120
_HANDLE_AT = 0.38  # Of a cross plane's width, from its middle.
_LEAST_SHOWN = 0.7  # The share of its length that a line must keep when it is laid on another plane.
# Where calipers wait to be placed, in picture widths from the centre.
_UNPLACED_LINE = ((-0.06, 0), (0.06, 0))
_UNPLACED_HEAD = ((-0.2, 0), (0.2, 0), (0, -0.15), (0, 0.15))


class _CaliperCanvas(PlaneCanvas):
    """The plane that is measured on."""

    def __init__(self, planes: "FetalPlanes") -> None:
        super().__init__()
        self._planes = planes
        self._held: int | None = None
        self._grip = np.zeros(2)
        self._has_moved = False

    def draw_over(self, painter: painting.Painter) -> None:
        planes = self._planes
        ends = self.position_of(np.array(planes.calipers))
        is_measured = planes.is_on_finding and not planes.unplaced
        if len(ends) == 4:
            painter.stroke(colours.PLAN if is_measured else colours.DIM, 1.5, Qt.PenStyle.DotLine)
            painter.drawPolyline(painting.polygon(ellipse_points(ends)))
        elif not is_measured:
            painter.edged_line(ends, colours.DIM, 1, Qt.PenStyle.DashLine)
        for index, end in enumerate(ends):
            if index in planes.unplaced or not (planes.is_on_finding or planes.unplaced):
                painter.ring(end, _CROSS - 2, colours.TEXT, 1.5)
                continue
            for arm in np.eye(2) * _CROSS:
                painter.edged_line(np.array([end - arm, end + arm]), colours.PLAN, 1.5)
        self.draw_scale_bar(painter)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.view is None or event.button() != Qt.MouseButton.LeftButton:
            return
        grips = self.position_of(np.array(self._planes.calipers)) - self.pointer(event)
        nearest = int(np.linalg.norm(grips, axis=1).argmin())
        if np.linalg.norm(grips[nearest]) <= _REACH:
            self._planes.on_touch()
            self._held = nearest
            self._grip = grips[nearest]
            self._has_moved = False

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._held is None:
            return
        position = self.pointer(event) + self._grip
        if np.linalg.norm(position - self.position_of(self._planes.calipers[self._held])) >= _TREMOR:
            self._has_moved = True
        if self._has_moved:
            self._planes.calipers[self._held] = self.point_at(position)
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        held = self._held
        self._held = None
        if held is not None and self._has_moved:  # A mere click vouches for nothing.
            self._planes.caliper_moved(held)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if self.view is not None:
            self._planes.centre_on(self.point_at(self.pointer(event)))

    def wheelEvent(self, event: QWheelEvent) -> None:
        notches = event.angleDelta().y() / _WHEEL_NOTCH
        if self.view is None or self._held is not None:
            return
        if self._planes.can_move and not event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            assert self._planes.pose is not None
            self._planes.move_to(self._planes.pose.shifted(notches * _STEP_MM))
        else:
            self.zoom(1.25**notches, self.pointer(event))

    def let_go(self) -> None:
        """End a drag, since the calipers that it began on are gone."""
        self._held = None


class _CrossCanvas(PlaneCanvas):
    """A plane across the measured one, which shows in it as a line. It stays still while that line is dragged."""

    def __init__(self, planes: "FetalPlanes", axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.grabbed: tuple[PlanePose, Array] | None = None
        self._planes = planes
        self._is_tilting = False

    def handles_mm(self) -> Array:
        """The line's two ends, by which the plane is tilted."""
        pose = self._planes.pose
        assert pose is not None and self.view is not None
        along = pose.axes[self.axis]
        middle_mm = views.to_reference(self.view, (np.array(self.view.shape[::-1]) - 1) / 2)
        middle_mm = pose.centre_mm + along * ((middle_mm - pose.centre_mm) @ along)
        return np.asarray(middle_mm + np.outer((-1, 1), along) * _HANDLE_AT * pose.width_mm)

    def draw_over(self, painter: painting.Painter) -> None:
        ends = self.position_of(self.handles_mm())
        painter.edged_line(ends, colours.PROBE, 1, Qt.PenStyle.DashLine)
        for end in ends:
            painter.ring(end, 5, colours.PROBE, 1.5)
        assert self._planes.pose is not None
        x, y = self.position_of(self._planes.pose.centre_mm).tolist()
        painter.plate(QRectF(x - 2, y - 2, 4, 4), colours.PLAN)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.view is None or self._planes.pose is None:
            return
        self._planes.on_touch()
        pointer = self.pointer(event)
        self._is_tilting = np.linalg.norm(self.position_of(self.handles_mm()) - pointer, axis=1).min() <= _REACH
        self.grabbed = (self._planes.pose, self.point_at(pointer))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.grabbed is None or self.view is None:
            return
        pose, start_mm = self.grabbed
        point_mm = self.point_at(self.pointer(event))
        if not self._is_tilting:
            self._planes.move_to(pose.shifted(float((point_mm - start_mm) @ pose.axes[2])))
            return
        before = start_mm - pose.centre_mm
        after = point_mm - pose.centre_mm
        hinge = view_normal(self.view)
        self._planes.move_to(pose.turned(hinge * np.arctan2(np.cross(before, after) @ hinge, before @ after)))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.grabbed = None
        self._planes.cut_planes()


class FetalPlanes(QWidget):
    """The pictures of one structure. Moving the plane changes no measurement; only placing calipers does.

    on_place: is given the calipers, as (n, 3) millimetres, and their plane, once the user has moved them.
    on_touch: is called when the user takes hold of a caliper or of the plane.
    on_move: is called when the plane has moved.
    calipers: where each is, in millimetres.
    unplaced: the indices of those that still wait for the user. No value comes of them.
    is_on_finding: the plane is the structure's own.
    """

    def __init__(
        self, on_place: Callable[[Array, View], None], on_touch: Callable[[], None], on_move: Callable[[], None]
    ) -> None:
        super().__init__()
        self.on_touch = on_touch
        self.pose: PlanePose | None = None
        self.calipers: list[Array] = []
        self.unplaced: set[int] = set()
        self.is_on_finding = False
        self._on_place = on_place
        self._on_move = on_move
        self._review: Review | None = None
        self._finding: Finding | None = None
        self._is_head = False
        self.main = _CaliperCanvas(self)
        self.crosses = (_CrossCanvas(self, axis=0), _CrossCanvas(self, axis=1))

        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.addWidget(self.main, 0, 0, 2, 1)
        self._grid.setColumnStretch(0, 2)
        for row, cross in enumerate(self.crosses):
            self._grid.addWidget(cross, row, 1)
        self.clear_planes()

    @property
    def can_move(self) -> bool:
        return self._review is not None and not self._review.is_flat

    def clear_planes(self) -> None:
        """Remove the pictures and the calipers."""
        self._review = None
        self.pose = None
        self.calipers = []
        self._let_go()
        for canvas in (self.main, *self.crosses):
            canvas.show_picture(None)

    def show_structure(self, review: Review, structure: Structure) -> None:
        """Show a structure on its own plane. One that has none is shown on the plane that is there, or the middle."""
        is_same_scan = review is self._review
        self._review = review
        self._finding = finding = review.finding(structure)
        self._is_head = structure.key == HEAD
        self._let_go()
        self.is_on_finding = finding.found and finding.view is not None
        if finding.found and finding.view and finding.center_mm:
            self.pose = PlanePose(finding.view, np.array(finding.center_mm))
        elif not is_same_scan or self.pose is None:
            self.pose = self.named_pose("axial")
        if not is_same_scan:
            self.main.fit()
        self._grid.setColumnStretch(1, int(self.can_move))
        for cross in self.crosses:
            cross.setVisible(self.can_move)
        self._lay_calipers()
        self.cut_planes()

    def named_pose(self, name: str) -> PlanePose:
        """The head's axial, midsagittal or coronal plane. Without a head, the scan's own axes stand for its."""
        review = self._review
        assert review is not None
        if head := review.detection.result.head_pose:
            return PlanePose(views.head_views(head)[name], review.middle_mm())
        axis = {"axial": 2, "midsagittal": 0, "coronal": 1}[name]
        view = review.view_through(review.middle_mm(), review.scan.voxel_to_reference[:3, axis])
        return PlanePose(view, review.middle_mm())

    def move_to(self, pose: PlanePose) -> None:
        """Show another plane."""
        self.on_touch()
        self.pose = pose
        self.is_on_finding = False
        self._lay_calipers()
        self.cut_planes()
        self._on_move()

    def centre_on(self, point_mm: Array) -> None:
        """Pass the cross planes through a point of the plane, and bring unplaced calipers there."""
        assert self.pose is not None
        self.pose = PlanePose(self.pose.view, point_mm)
        if len(self.unplaced) == len(self.calipers):
            self._lay_calipers()
        self.cut_planes()

    def caliper_moved(self, index: int) -> None:
        assert self.pose is not None
        self.unplaced.discard(index)
        self.main.update()
        if not self.unplaced:
            self._on_place(np.array(self.calipers), self.pose.view)

    def cut_planes(self) -> None:
        """Draw each plane afresh, but for a cross plane that is being dragged in."""
        if self._review is None or self.pose is None:
            return
        self.main.show_picture(self.pose.view, self._review.picture(self.pose.view))
        for cross in self.crosses:
            if self.can_move and cross.grabbed is None:
                view = self.pose.across(cross.axis)
                cross.show_picture(view, self._review.picture(view))
            cross.update()

    def _lay_calipers(self) -> None:
        """Put the finding's calipers on the plane or, if it has none or they lie across it, unplaced ones."""
        assert self.pose is not None and self._finding is not None
        if measurements := self._finding.measurements:
            own_mm = np.array(measurements[0].calipers_mm)
            ends_mm = self.pose.nearest(own_mm)
            shares = np.linalg.norm(ends_mm[1::2] - ends_mm[::2], axis=1)
            shares /= np.linalg.norm(own_mm[1::2] - own_mm[::2], axis=1)
            if shares.min() > _LEAST_SHOWN:
                self.calipers = list(ends_mm)
                self.unplaced = set()
                return
        offsets = _UNPLACED_HEAD if self._is_head else _UNPLACED_LINE
        offsets_mm = np.array(offsets) @ self.pose.axes[:2] * self.pose.width_mm
        self.calipers = list(self.pose.nearest(self.pose.centre_mm) + offsets_mm)
        self.unplaced = set(range(len(self.calipers)))

    def _let_go(self) -> None:
        self.main.let_go()
        for cross in self.crosses:
            cross.grabbed = None
