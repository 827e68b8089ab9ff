"""Decides where the three slices lie, and what each of them shows. There is no Qt here."""

from typing import Literal, NamedTuple

import numpy as np

from sonostream.clients.monitor.bones import BoneSurface, PlacedBone
from sonostream.clients.monitor.follower import ViewChoices
from sonostream.clients.monitor.sections import Section, ViewPlane, cross, patient_letters
from sonostream.clients.monitor.state import MonitorState, Notice, no_points
from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.navigation.figures import Guidance, Screw, Tool, ToolInCt
from sonostream.engine.volume.dense import Volume

Content = Literal["ct", "intensity", "coverage"]

_X, _Y, _Z = np.eye(3)
# As radiologists see them: the patient's left is on the right, and the front is at the top or the left.
_PATIENT_VIEWS = (("Axial", -_X, -_Y), ("Sagittal", -_Y, -_Z), ("Coronal", -_X, -_Z))
_AXIS_VIEWS = (("across x", _Y, _Z), ("across y", _X, _Z), ("across z", _X, _Y))
_TOOL_TITLES = ("Along {}", "Along {}, side on", "Down {}")
_STILL_MM = 18.0  # The view stays still while its point of interest is this near to its centre.
_MOST_PARALLEL = 0.9
_UPSIDE_DOWN = 0.3
_LOOK_AHEAD_MM = 14.0
_NEAR_PLANE_MM = 15.0


class Shaft(NamedTuple):
    """A tool as it is drawn. direction: the unit vector down its shaft, if that is known."""

    tip_mm: Array
    direction: Array | None


class SliceScene(NamedTuple):
    """Everything in one slice. Its plane's origin is the view's centre, and all points are in that plane's frame.

    letters: the patient's directions to the left, right, top and bottom, if they are known.
    picture, surfaces: the CT, to be cut.
    section: a slice of the ultrasound volume.
    scanned_mm: (n, 3), bone that the ultrasound found in this plane.
    path_mm: (2, 3), the plan's entry and target.
    is_aiming: the view looks down the tool, so the path's ends show how far it would miss them, whatever their depth.
    """

    title: str
    plane: ViewPlane
    notice: Notice | None = None
    letters: tuple[str, ...] = ()
    picture: Volume | None = None
    surfaces: tuple[BoneSurface, ...] = ()
    section: Section | None = None
    scanned_mm: Array = no_points()
    cursor_mm: Array | None = None
    path_mm: Array | None = None
    is_aiming: bool = False
    shafts: tuple[Shaft, ...] = ()


def shafts(state: MonitorState) -> dict[str, Shaft]:
    """Each tool that can be drawn, in the reference frame."""
    return {
        name: Shaft(np.array(tool.tip_mm), None if tool.direction is None else np.array(tool.direction))
        for name, tool in state.tools.items()
        if tool.tip_mm is not None
    }


def shafts_near(plane: ViewPlane, candidates: list[Shaft]) -> tuple[Shaft, ...]:
    """The tools whose tips are near enough to a plane to be drawn on it."""
    return tuple(shaft for shaft in candidates if abs(plane.place(shaft.tip_mm)[2]) < _NEAR_PLANE_MM)


def edge_letters(axes: Array) -> tuple[str, ...]:
    """The letters of a picture's left, right, top and bottom. axes: its right and its down, in RAS."""
    return tuple(patient_letters(direction) for direction in (-axes[0], axes[0], -axes[1], axes[1]))


class SlicePlanner:
    """The slices of one case. They follow the tool at work, or else the probe, and stay put when both are gone.

    content: what the user wants to see. The CT is shown only once it has a registration.
    along_tool: whether the CT is cut along the tool, and not along its own axes.
    keeps_ct: whether the CT stays, with no guidance, while it is not trusted. Otherwise the ultrasound returns.
    """

    def __init__(self, choices: ViewChoices) -> None:
        self.content: Content = "ct"
        self.along_tool = False
        self.keeps_ct = False
        self._choices = choices
        self.forget()

    @property
    def has_new_orders(self) -> bool:
        """Whether the user has changed something since the last `scenes`."""
        return self._last_orders != (self.content, self.along_tool, self.keeps_ct)

    def forget(self) -> None:
        """Start afresh, as for a new case."""
        self._bone: PlacedBone | None = None
        self._focus_mm: Array | None = None  # In that bone's CT, as are the next two.
        self._direction: Array | None = None
        self._sideways = -_X
        self._is_along_plan = False
        self._screw: Screw | None = None
        self._chosen_screw: str | None = None
        self._is_pinned = False
        self._followed_cursor_mm: Array | None = None
        self._centre_mm: Array | None = None
        self._shows_ct = False
        self._last_orders: tuple[Content, bool, bool] | None = None

    def pin(self, point_mm: Array | None) -> None:
        """Slice at a point of the slices on show, until a tool is at work. None follows the probe again."""
        self._last_orders = None
        if self._shows_ct:
            self._is_pinned = point_mm is not None
            self._followed_cursor_mm = None
            if point_mm is not None:
                self._focus_mm = point_mm
        else:
            self._choices.cursor_mm = point_mm

    def scenes(self, state: MonitorState, tool: str | None) -> list[SliceScene]:
        """The three slices, or none if there is nothing to cut. tool: the one at work."""
        self._last_orders = (self.content, self.along_tool, self.keeps_ct)
        usable = state.trusted_bones or (state.bones if self.keeps_ct else {})
        shows_ct = self.content == "ct" and bool(usable)
        if shows_ct != self._shows_ct:
            self._centre_mm = None
        self._shows_ct = shows_ct
        if not shows_ct:
            self._choices.slice_channel = "coverage" if self.content == "coverage" else "intensity"
            return self._ultrasound_scenes(state)
        self._choices.slice_channel = None
        self._follow(state, usable, tool)
        return self._ct_scenes(state, tool)

    def _follow(self, state: MonitorState, usable: dict[str, PlacedBone], tool: str | None) -> None:
        at_work = state.tools[tool] if tool else Tool()
        if at_work.in_ct:
            self._follow_tool(state, at_work.in_ct, at_work.guidance)
            return
        if self._bone is not None and self._bone.name in state.bones:
            self._use_bone(state.bones[self._bone.name])
        else:
            self._use_bone(next(iter(usable.values())))
        self._follow_plan(state, usable)
        is_held = self._is_pinned or (self.along_tool and self._direction is not None) or not state.trusted_bones
        has_moved = state.cursor_mm is not self._followed_cursor_mm
        if state.cursor_mm is not None and (self._focus_mm is None or (has_moved and not is_held)):
            self._follow_probe(state.cursor_mm, usable)

    def _follow_tool(self, state: MonitorState, in_ct: ToolInCt, guidance: Guidance | None) -> None:
        self._use_bone(state.bones[in_ct.bone])
        self._focus_mm = np.array(in_ct.tip_mm)
        self._direction = np.array(in_ct.direction)
        self._is_along_plan = False
        self._is_pinned = False
        self._followed_cursor_mm = state.cursor_mm
        self._screw = _screw_named(state, guidance.screw if guidance else None)
        self._chosen_screw = state.navigation.chosen_screw

    def _follow_plan(self, state: MonitorState, usable: dict[str, PlacedBone]) -> None:
        """With no tool, slices along the tool go along a planned path: the first, or one that has just been chosen."""
        navigation = state.navigation
        if self._screw not in navigation.screws:
            self._screw = None
        has_no_axis = self._direction is None or (self._is_along_plan and self._screw is None)
        if not self.along_tool or not (has_no_axis or navigation.chosen_screw not in (None, self._chosen_screw)):
            return
        self._chosen_screw = navigation.chosen_screw
        for screw in navigation.screws:
            if navigation.chosen_screw in (None, screw.name) and screw.bone in usable:
                self._use_bone(usable[screw.bone])
                path_mm = np.subtract(screw.target_mm, screw.entry_mm)
                self._focus_mm = np.array(screw.entry_mm)
                self._direction = path_mm / np.linalg.norm(path_mm)
                self._is_along_plan = True
                self._screw = screw
                return

    def _follow_probe(self, cursor_mm: Array, usable: dict[str, PlacedBone]) -> None:
        in_ct = {
            name: transform_points(np.linalg.inv(bone.ct_to_reference), cursor_mm) for name, bone in usable.items()
        }
        nearest = min(usable, key=lambda name: usable[name].surface.distances_mm(in_ct[name][None])[0])
        self._use_bone(usable[nearest])
        self._focus_mm = in_ct[nearest]
        self._followed_cursor_mm = cursor_mm

    def _use_bone(self, bone: PlacedBone) -> None:
        if self._bone is not None and self._bone.ct != bone.ct:
            self._focus_mm = None
            self._direction = None
            self._centre_mm = None
            self._is_pinned = False
        self._bone = bone

    def _ct_scenes(self, state: MonitorState, tool: str | None) -> list[SliceScene]:
        bone = self._bone
        if bone is None or self._focus_mm is None:
            return []
        is_trusted = bone.name in state.trusted_bones
        # A picture shows the neighbours, and its outline tells which bone's pose is in use.
        drawn = state.trusted_bones.values() if is_trusted and bone.picture is None else [bone]
        surfaces = tuple(other.surface for other in drawn if other.ct == bone.ct)
        reference_to_ct = np.linalg.inv(bone.ct_to_reference)
        others = [_moved(shaft, reference_to_ct) for name, shaft in shafts(state).items() if name != tool]
        scenes = []
        for title, plane in self._ct_planes(self._focus_mm, has_picture=bone.picture is not None):
            is_aiming = self.along_tool and self._direction is not None and plane.axes[2] @ self._direction > 0.99
            scene = SliceScene(title, plane, picture=bone.picture, surfaces=surfaces, is_aiming=bool(is_aiming))
            if bone.picture:
                scene = scene._replace(letters=edge_letters(plane.axes))
            if not is_trusted:
                scenes.append(scene._replace(notice=Notice("NO GUIDANCE", "bad")))
                continue
            if self._screw and self._screw.bone == bone.name and (tool or self.along_tool):
                scene = scene._replace(path_mm=np.array([self._screw.entry_mm, self._screw.target_mm]))
            if tool:
                scene = scene._replace(shafts=(Shaft(self._focus_mm, self._direction), *shafts_near(plane, others)))
            elif self.along_tool and self._direction is not None:
                scene = scene._replace(notice=None if self._is_along_plan else Notice("NO TOOL", "warning"))
            elif bone.probe == state.probe:
                scene = scene._replace(cursor_mm=self._focus_mm, scanned_mm=_scanned_in(plane, bone, state))
            scenes.append(scene)
        return scenes

    def _ct_planes(self, focus_mm: Array, has_picture: bool) -> list[tuple[str, ViewPlane]]:
        if not self.along_tool or self._direction is None:
            if has_picture:
                return self._steady_planes(focus_mm, _PATIENT_VIEWS, "{}")
            return self._steady_planes(focus_mm, _AXIS_VIEWS, "CT {}")
        direction = self._direction
        if abs(self._sideways @ direction) > _MOST_PARALLEL:
            self._sideways = np.eye(3)[np.abs(direction).argmin()]
        if cross(direction, self._sideways) @ _Z > _UPSIDE_DOWN:
            self._sideways = -self._sideways  # Looking down the tool, the head is at the top.
        first = ViewPlane.spanned(focus_mm + _LOOK_AHEAD_MM * direction, self._sideways, direction)
        right, down, sight = first.axes
        planes = (first, ViewPlane.spanned(first.origin_mm, sight, down), ViewPlane.spanned(focus_mm, right, -sight))
        axis = "the tool"
        if self._is_along_plan:
            axis = self._screw.name if self._screw else "the plan"
        return [(title.format(axis), plane) for title, plane in zip(_TOOL_TITLES, planes, strict=True)]

    def _steady_planes(
        self, focus_mm: Array, views: tuple[tuple[str, Array, Array], ...], title: str
    ) -> list[tuple[str, ViewPlane]]:
        """Planes through a point, whose views move only as far as keeps it in sight."""
        if self._centre_mm is None:
            self._centre_mm = focus_mm
        self._centre_mm = np.clip(self._centre_mm, focus_mm - _STILL_MM, focus_mm + _STILL_MM)
        planes = []
        for name, right, down in views:
            normal = np.abs(cross(right, down))
            origin_mm = self._centre_mm + normal * (focus_mm - self._centre_mm)
            planes.append((title.format(name), ViewPlane.spanned(origin_mm, right, down)))
        return planes

    def _ultrasound_scenes(self, state: MonitorState) -> list[SliceScene]:
        if state.cursor_mm is None or not state.slices:
            return []
        title = "Coverage {} of the marker" if self.content == "coverage" else "Scan {} of the marker"
        scenes = []
        planes = self._steady_planes(state.cursor_mm, _AXIS_VIEWS, title)
        for (name, plane), section in zip(planes, state.slices, strict=True):
            to_plane = section.to_plane.copy()
            to_plane[:, 2] -= plane.axes[:2] @ plane.origin_mm
            scene = SliceScene(
                title=name,
                plane=plane,
                section=section._replace(to_plane=to_plane),
                cursor_mm=state.cursor_mm,
                shafts=shafts_near(plane, list(shafts(state).values())),
            )
            scenes.append(scene)
        return scenes


def _screw_named(state: MonitorState, name: str | None) -> Screw | None:
    return next((screw for screw in state.navigation.screws if screw.name == name), None)


def _moved(shaft: Shaft, rigid: Matrix) -> Shaft:
    direction = None if shaft.direction is None else rigid[:3, :3] @ shaft.direction
    return Shaft(transform_points(rigid, shaft.tip_mm), direction)


def _scanned_in(plane: ViewPlane, bone: PlacedBone, state: MonitorState) -> Array:
    """The scanned bone that lies in a plane of a CT, in that CT's frame."""
    in_reference = plane.moved(bone.ct_to_reference)
    normal = in_reference.axes[2].astype(np.float32)
    points_mm = state.scenery.points_mm
    in_plane = np.abs(points_mm @ normal - in_reference.origin_mm @ normal) < state.scenery.spacing_mm / 2
    return transform_points(np.linalg.inv(bone.ct_to_reference), points_mm[in_plane])
