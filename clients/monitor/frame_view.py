"""The live frame in true proportions, with the bone that was found in it, the CT's outline and any tool."""

from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QLineF, QRectF

from sonostream.clients.monitor import colours
from sonostream.clients.monitor.headline import frame_notice
from sonostream.clients.monitor.painting import CENTRE, RIGHT, Painter, as_image, polygon, tinted
from sonostream.clients.monitor.pane import Pane, PaneCaption, paint_tool
from sonostream.clients.monitor.pictures import map_opacities
from sonostream.clients.monitor.sections import ViewPlane
from sonostream.clients.monitor.slicing import Shaft, shafts, shafts_near
from sonostream.clients.monitor.state import MonitorState
from sonostream.engine.arrays import Array, transform_points
from sonostream.stream.results import Update

_DIMMED = 0.45
_RULER = 34
_LEAST_TICK_GAP = 26
_LINE_BREAK_MM = 2.5  # Surface points farther apart than this are not joined.
_MOST_LINE_POINTS = 100


class Overlay(NamedTuple):
    """How a frame's map is drawn. threshold: the least probability that is shown."""

    opacity: float = 0.6
    threshold: float = 0.1


class FrameView(Pane):
    """The latest frame. One that is no longer live is dimmed and says so, and has no outline or tool."""

    def __init__(self) -> None:
        super().__init__()
        self._state = MonitorState()
        self._overlay = Overlay()

    @property
    def shown(self) -> Update | None:
        """The frame on show."""
        return self._state.update

    def display(self, state: MonitorState, overlay: Overlay) -> None:
        earlier = self._state
        self._state = state
        is_same = state.update is earlier.update and state.bones is earlier.bones and overlay == self._overlay
        self._overlay = overlay
        tools_moved = state.frame_pose is not None and state.tools != earlier.tools
        if tools_moved or not is_same or frame_notice(state) != frame_notice(earlier):
            self.redraw()

    def caption(self) -> PaneCaption:
        if self.shown is None:
            return PaneCaption("Ultrasound")
        legend = ("scan", "CT") if self._state.trusted_bones else ("scan",)
        return PaneCaption("Ultrasound", frame_notice(self._state), legend, self._units_per_mm(self.shown))

    def ct_outline_mm(self) -> Array:
        """Strokes along the trusted CT, as (n, 2, 2) ends, right of the frame's centre and below it."""
        outlines = [np.empty((0, 2, 2))]
        if self.shown is not None and (plane := self._plane()):
            for bone in self._state.trusted_bones.values():
                if bone.probe == self._state.probe:
                    in_ct = plane.moved(np.linalg.inv(bone.ct_to_reference))
                    outlines.append(bone.surface.outline(in_ct, _size_mm(self.shown) / 2))
        return np.concatenate(outlines)

    def paint_picture(self, painter: Painter, box: QRectF) -> None:
        update = self.shown
        if update is None or update.grey is None:
            painter.text(box, "No frame", 16, colours.DIM, CENTRE)
            return
        scale = self._units_per_mm(update)
        width, height = (_size_mm(update) * scale).tolist()
        frame = QRectF(-width / 2, -height / 2, width, height)
        painter.translate(_RULER / 2, 0)
        _paint_ruler(painter, frame, scale)
        painter.setOpacity(1 if self._state.live or self._state.review else _DIMMED)
        painter.setRenderHint(Painter.RenderHint.Antialiasing, False)
        painter.drawImage(frame, as_image(update.grey))
        pixel = np.multiply(update.pixel_mm, scale)
        first_pixel = np.array([frame.left(), frame.top()]) + pixel / 2
        self._paint_map(painter, update, first_pixel, pixel)
        painter.setRenderHint(Painter.RenderHint.Antialiasing)
        painter.stroke(colours.PROBE, 0)
        painter.drawPolygon(polygon(first_pixel + update.outline_px * pixel))
        painter.segments(first_pixel + _surface_line_px(update) * pixel, colours.BONE, 2.5)
        painter.segments(self.ct_outline_mm() * scale, colours.CT, 3)
        if plane := self._plane():
            for tip_mm, direction in shafts_near(plane, list(shafts(self._state).values())):
                in_plane = None if direction is None else plane.axes @ direction
                paint_tool(painter, Shaft(plane.place(tip_mm), in_plane), scale)

    def _paint_map(self, painter: Painter, update: Update, first_pixel: Array, pixel: Array) -> None:
        """Only the rows that show something are drawn, since blending is slow."""
        opacities = map_opacities(update, *self._overlay)
        used = np.flatnonzero(opacities.any(axis=1))
        if not len(used):
            return
        first_row = max(used[0] - 1, 0)
        opacities = opacities[first_row : used[-1] + 2]
        cell = pixel * update.map_step_px
        corner = first_pixel + pixel * update.map_origin_px + cell * [-0.5, first_row - 0.5]
        size = cell * opacities.shape[::-1]
        painter.drawImage(QRectF(*corner.tolist(), *size.tolist()), tinted(opacities, colours.BONE))

    def _units_per_mm(self, update: Update) -> float:
        width, height = self.picture_size()
        return float(np.min([max(width - _RULER - 2, 1), max(height - 2, 1)] / _size_mm(update)))

    def _plane(self) -> ViewPlane | None:
        """The frame's plane in the reference frame, with its origin at the frame's centre."""
        pose = self._state.frame_pose
        if pose is None or self.shown is None or self.shown.grey is None:
            return None
        rows, columns = self.shown.grey.shape
        centre_mm = transform_points(pose, np.array([(columns - 1) / 2, (rows - 1) / 2, 0]))
        return ViewPlane.spanned(centre_mm, right=pose[:3, 0], down=pose[:3, 1])


def _size_mm(update: Update) -> Array:
    assert update.grey is not None
    return np.multiply(update.grey.shape[::-1], update.pixel_mm)


def _surface_line_px(update: Update) -> Array:
    """The bone's surface as (n, 2, 2) ends of short lines."""
    points_px = update.surface_px[:: len(update.surface_px) // _MOST_LINE_POINTS + 1]
    lengths_mm = np.linalg.norm(np.diff(points_px, axis=0) * update.pixel_mm, axis=1)
    return np.asarray(np.stack([points_px[:-1], points_px[1:]], axis=1)[lengths_mm < _LINE_BREAK_MM])


def _paint_ruler(painter: Painter, frame: QRectF, units_per_mm: float) -> None:
    """Mark the millimetres below the frame's top, beside it."""
    step_mm = next((step for step in (5, 10, 20, 50) if step * units_per_mm >= _LEAST_TICK_GAP), 100)
    for depth_mm in range(step_mm, int((frame.height() - 8) / units_per_mm) + 1, step_mm):
        y = frame.top() + depth_mm * units_per_mm
        painter.text(QRectF(frame.left() - _RULER, y - 10, _RULER - 8, 20), str(depth_mm), 13, colours.DIM, RIGHT)
        painter.drawLine(QLineF(frame.left() - 6, y, frame.left() - 1, y))
