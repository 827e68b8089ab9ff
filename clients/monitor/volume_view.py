"""The bone so far, in 3-D, with the CT, the probe, the tools and the plan."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QImage, QMouseEvent, QWheelEvent

from sonostream.clients.monitor import colours
from sonostream.clients.monitor.camera import Camera
from sonostream.clients.monitor.painting import CENTRE, Painter, as_image, polygon
from sonostream.clients.monitor.pane import Pane, PaneCaption, paint_letters, paint_path, paint_tool
from sonostream.clients.monitor.pictures import MISFIT_MM, SurfaceRenderer
from sonostream.clients.monitor.slicing import Shaft, edge_letters, shafts
from sonostream.clients.monitor.state import MonitorState, Notice, Scenery
from sonostream.engine.arrays import Array, transform_points

_UNITS_PER_RADIAN = 120
_ZOOM_PER_WHEEL_UNIT = 1.0015
_REACH_RANGE_MM = (8, 1000)
_MOST_TRAIL_POINTS = 120
_DIAMOND = np.array([[0, -9], [9, 0], [0, 9], [-9, 0], [0, -9]])


class _Drawn(NamedTuple):
    """The last picture of the bone, and what it was made from."""

    scenery: Scenery
    size: tuple[float, float]
    camera: Camera
    renderer: SurfaceRenderer
    image: QImage
    pixel_mm: float


class VolumeView(Pane):
    """The 3-D view. It never turns by itself, and glides back only when the bone outgrows it.

    Drag to turn it, scroll to zoom, and double-click to look along the beam again.

    camera: the one on show, or None while there is no bone.
    """

    def __init__(self) -> None:
        super().__init__()
        self.state = MonitorState()
        self.camera: Camera | None = None
        self._goal: Camera | None = None
        self._is_users = False
        self._landmark: str | None = None
        self._drawn: _Drawn | None = None
        self._dragged_from = QPointF()

    def display(self, state: MonitorState, landmark: str | None) -> None:
        """Show a state. landmark: the one to touch."""
        earlier = self.state
        self.state = state
        before = self.camera
        if (state.case_id, state.probe) != (earlier.case_id, earlier.probe) or not len(state.scenery.points_mm):
            self._goal = None
        if self._goal is None:
            self._face_the_bone()
        elif state.scenery is not earlier.scenery and not self._is_users:
            self._goal = self._goal.keeping_in_sight(state.scenery.points_mm, self.picture_size())
        if self.camera and self._goal:
            self.camera = self.camera.glided(self._goal)
        is_same = state.status is earlier.status and state.frame_pose is earlier.frame_pose
        if not is_same or state.tools != earlier.tools or self.camera is not before or landmark != self._landmark:
            self._landmark = landmark
            self.redraw()

    def caption(self) -> PaneCaption:
        if self.camera is None:
            return PaneCaption("3-D")
        legend: tuple[str, ...] = ("scan", "probe")
        notice = None
        if self.state.scenery.residuals_mm is not None:
            legend = ("scan", "CT", f"over {MISFIT_MM:g} mm apart")
            notice = None if self.state.trusted_bones else Notice("NOT TRUSTED", "bad")
        return PaneCaption("3-D", notice, legend, 1 / self.camera.pixel_mm(self.picture_size()))

    def paint_picture(self, painter: Painter, box: QRectF) -> None:
        camera = self.camera
        if camera is None or self._goal is None:
            painter.text(box, "No bone yet", 16, colours.DIM, CENTRE)
            return
        scale = 1 / camera.pixel_mm(self.picture_size())
        drawn = self._picture(self._goal)
        size = np.array([drawn.image.width(), drawn.image.height()]) * drawn.pixel_mm * scale
        corner = camera.place(drawn.camera.centre_mm)[:2] * scale - size / 2
        painter.setRenderHint(Painter.RenderHint.Antialiasing, False)
        painter.drawImage(QRectF(*corner.tolist(), *size.tolist()), drawn.image)
        painter.setRenderHint(Painter.RenderHint.Antialiasing)

        self._paint_probe(painter, camera, scale)
        self._paint_plan(painter, camera, scale)
        for tip_mm, direction in shafts(self.state).values():
            seen = Shaft(camera.place(tip_mm), None if direction is None else camera.axes @ direction)
            paint_tool(painter, seen, scale, on_plane=False)
        for bone in self.state.trusted_bones.values():
            if bone.picture and bone.probe == self.state.probe:
                paint_letters(painter, box, edge_letters(camera.axes @ bone.ct_to_reference[:3, :3]))
                break

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        self._dragged_from = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        drag = self.from_centre(event.position()) - self.from_centre(self._dragged_from)
        self._dragged_from = event.position()
        if self.camera and self.is_on_picture(event):
            self._take_over(self.camera.turned(*drag / _UNITS_PER_RADIAN))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._face_the_bone()
        self.redraw()

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self.camera:
            reach_mm = self.camera.reach_mm / _ZOOM_PER_WHEEL_UNIT ** event.angleDelta().y()
            self._take_over(replace(self.camera, reach_mm=reach_mm.clip(*_REACH_RANGE_MM)))

    def _face_the_bone(self) -> None:
        points_mm = self.state.scenery.points_mm
        self._goal = Camera.facing(points_mm, self.state.typical_pose) if len(points_mm) else None
        self.camera = self._goal
        self._is_users = False

    def _take_over(self, camera: Camera) -> None:
        self._goal = camera
        self.camera = camera
        self._is_users = True
        self.redraw()

    def _picture(self, camera: Camera) -> _Drawn:
        """The picture of the bone. It is slow to make, so it is kept while only the tools move."""
        scenery = self.state.scenery
        size = self.picture_size()
        drawn = self._drawn
        if (
            drawn is None
            or drawn.camera is not camera
            or drawn.size != size
            or drawn.scenery.ct_mm is not scenery.ct_mm
        ):
            renderer = SurfaceRenderer(camera, scenery.spacing_mm, size, scenery.ct_mm)
        elif drawn.scenery is scenery:
            return drawn
        else:
            renderer = drawn.renderer
        pixels, pixel_mm = renderer.with_bone(scenery.points_mm, scenery.residuals_mm)
        self._drawn = _Drawn(
            scenery=scenery, size=size, camera=camera, renderer=renderer, image=as_image(pixels), pixel_mm=pixel_mm
        )
        return self._drawn

    def _paint_probe(self, painter: Painter, camera: Camera, scale: float) -> None:
        """The probe's plane and, until the sweep has done its work, its path."""
        state = self.state
        if not state.trusted_bones:
            trail_mm = state.trail_mm[:: len(state.trail_mm) // _MOST_TRAIL_POINTS + 1]
            painter.stroke(colours.DIM, 0)
            painter.drawPolyline(polygon(camera.place(trail_mm)[:, :2] * scale))
        if state.update and state.frame_pose is not None:
            outline_mm = transform_points(state.frame_pose, np.pad(state.update.outline_px, ((0, 0), (0, 1))))
            corners = camera.place(outline_mm)[:, :2] * scale
            painter.segments(np.stack([corners, np.roll(corners, 1, axis=0)], axis=1), colours.PROBE, 2)

    def _paint_plan(self, painter: Painter, camera: Camera, scale: float) -> None:
        bones = self.state.trusted_bones

        def seen(bone: str, points_mm: Array) -> Array:
            return camera.place(transform_points(bones[bone].ct_to_reference, points_mm))

        guided = {tool.guidance.screw for tool in self.state.tools.values() if tool.guidance}
        for screw in self.state.navigation.screws:
            if screw.bone in bones:
                path_mm = seen(screw.bone, np.array([screw.entry_mm, screw.target_mm]))
                if screw.name in guided or screw.name == self.state.navigation.chosen_screw:
                    paint_path(painter, path_mm, scale, on_plane=False)
                else:
                    painter.edged_line(path_mm[:, :2] * scale, colours.PLAN, 1.5)
        for landmark in self.state.navigation.landmarks:
            if landmark.name == self._landmark and landmark.bone in bones:
                corners = seen(landmark.bone, np.array(landmark.position_mm))[:2] * scale + _DIAMOND
                for ends in np.stack([corners[:-1], corners[1:]], axis=1):
                    painter.edged_line(ends, colours.PLAN, 2.5)
