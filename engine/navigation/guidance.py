"""A tool against the patient: its distance to the bones, and its error against a planned path."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.navigation.anatomy import MarkedBones, RigidPiece
from sonostream.engine.navigation.distances import REACH_MM
from sonostream.engine.navigation.figures import Guidance, Screw, Tool, ToolInCt, as_point
from sonostream.engine.navigation.sides import doubt_about_side
from sonostream.engine.navigation.tracker import ToolPose
from sonostream.engine.registration.result import Registration
from sonostream.engine.volume.dense import Volume

_APPROACH_MM = 150.0  # A tool is guided while its tip is this near to the entry or the target.
_NEIGHBOURHOOD_MM = 2.0


class _Placed(NamedTuple):
    """A piece on the patient. Unless it is trusted, its pose is only rough. centre_mm: in the reference frame."""

    piece: RigidPiece
    reference_to_ct: Matrix
    trusted: bool
    centre_mm: Array


class PlacedBones:
    """The bones and the plan, each at its registered pose.

    A bone that is not trusted keeps a rough place, so that a tool at it gets no figures rather than its neighbour's.

    results: by bone. At least one is trusted.
    chosen_screw: with None, each tool is guided to the nearest.
    unsegmented: by the id of each CT whose bone was found by a threshold, its picture.
    """

    def __init__(
        self,
        anatomy: MarkedBones,
        results: Mapping[str, Registration],
        chosen_screw: str | None = None,
        unsegmented: Mapping[str, Volume] | None = None,
    ) -> None:
        self._placed = [placed for piece in anatomy.pieces if (placed := _place(piece, anatomy.pieces, results))]
        self._centres_mm = np.array([placed.centre_mm for placed in self._placed])
        self._radii_mm = np.array([placed.piece.surface.radius_mm for placed in self._placed])
        self._chosen_screw = chosen_screw
        self._unsegmented = unsegmented or {}
        self._screws: list[tuple[Screw, _Placed]] = []
        self._unplaced: list[str] = []
        for screw, piece in zip(anatomy.markups.screws, anatomy.screw_pieces, strict=True):
            if chosen_screw not in (None, screw.name):
                continue
            if own := next((placed for placed in self._placed if placed.piece is piece), None):
                self._screws.append((screw, own))
            else:
                self._unplaced.append(screw.name)
        self._paths_mm = np.array(
            [
                transform_points(np.linalg.inv(placed.reference_to_ct), np.array([screw.entry_mm, screw.target_mm]))
                for screw, placed in self._screws
            ]
        )

    def locate(self, pose: ToolPose) -> Tool:
        """Everything that can be vouched for of a tool at this pose."""
        problems = []
        followed = None
        guidance = None
        if guided := self._screw_for(pose):
            screw, placed = guided
            if placed.trusted:
                followed = placed
                guidance = guide(screw, _in_ct(pose, placed))
            elif screw.bone is None:
                problems.append(f"{screw.name} lies in a bone that is not registered.")
            else:
                problems.append(f"{screw.name} lies in {_called(placed)}, which is not trusted.")
        elif self._unplaced and not self._screws:
            problems.append(f"{self._unplaced[0]} was not planned on any bone that is registered.")

        nearest, distance_mm = self._nearest_bone(pose.tip_mm)
        if nearest and nearest.trusted:
            followed = followed or nearest
        if nearest and (problem := self._doubt_about_distance(pose, nearest, distance_mm)):
            problems.append(problem)
            nearest = None

        in_ct = None
        if followed:
            tip_mm, direction = _in_ct(pose, followed)
            in_ct = ToolInCt(followed.piece.bone or "", as_point(tip_mm), as_point(direction))
        return Tool(
            tip_mm=as_point(pose.tip_mm),
            direction=as_point(pose.direction),
            distance_mm=distance_mm if nearest else None,
            bone=nearest.piece.bone if nearest else None,
            in_ct=in_ct,
            guidance=guidance,
            problem=" ".join(problems),
        )

    def _screw_for(self, pose: ToolPose) -> tuple[Screw, _Placed] | None:
        """The chosen screw, or the nearest. Paths converge, so the tool's aim at the entry counts as well."""
        if not self._screws:
            return None
        if self._chosen_screw:
            return self._screws[0]
        to_ends_mm = self._paths_mm - pose.tip_mm
        if np.square(to_ends_mm).sum(axis=2).min() > _APPROACH_MM**2:
            return None
        to_entries_mm = to_ends_mm[:, 0]
        along = self._paths_mm[:, 1] - self._paths_mm[:, 0]
        along /= np.linalg.norm(along, axis=1, keepdims=True)
        off_path_mm = np.linalg.norm(to_entries_mm - along * (to_entries_mm * along).sum(axis=1)[:, None], axis=1)
        off_entry_mm = np.linalg.norm(to_entries_mm - np.outer(to_entries_mm @ pose.direction, pose.direction), axis=1)
        beyond_mm = np.maximum(-(to_ends_mm[:, 1] * along).sum(axis=1), 0)
        return self._screws[int(np.argmin(off_path_mm + off_entry_mm + beyond_mm))]

    def _nearest_bone(self, tip_mm: Array) -> tuple[_Placed | None, float]:
        """The piece with the nearest wall. One that a region has cut open seems to hold all that lies behind it."""
        nearest = None
        nearest_mm = REACH_MM
        at_least_mm = np.linalg.norm(self._centres_mm - tip_mm, axis=1) - self._radii_mm
        for index in np.argsort(at_least_mm):
            if at_least_mm[index] > abs(nearest_mm):
                break
            placed = self._placed[index]
            in_ct_mm = transform_points(placed.reference_to_ct, tip_mm[None])
            distance_mm = float(
                placed.piece.surface.distances_mm(in_ct_mm, reach_mm=abs(nearest_mm) + _NEIGHBOURHOOD_MM)[0]
            )
            if abs(distance_mm) < abs(nearest_mm):
                nearest = placed
                nearest_mm = distance_mm
        return nearest, nearest_mm

    def _doubt_about_distance(self, pose: ToolPose, nearest: _Placed, distance_mm: float) -> str:
        if nearest.piece.bone is None:
            return "The nearest bone is not one of those that are registered."
        if not nearest.trusted:
            return f"The nearest bone, {_called(nearest)}, is not trusted."
        if picture := self._unsegmented.get(nearest.piece.ct):
            return doubt_about_side(picture, _in_ct(pose, nearest).tip_mm, distance_mm)
        return ""


def guide(screw: Screw, tool: ToolPose) -> Guidance:
    """How a tool, given in the CT, lies against a screw's path."""
    to_entry_mm = screw.entry_mm - tool.tip_mm
    to_target_mm = screw.target_mm - tool.tip_mm
    along = to_target_mm - to_entry_mm
    along /= math.hypot(*along)
    entry_offset_mm = (to_entry_mm @ tool.direction) * tool.direction - to_entry_mm
    target_offset_mm = (to_target_mm @ tool.direction) * tool.direction - to_target_mm
    return Guidance(
        screw=screw.name,
        entry_error_mm=math.hypot(*entry_offset_mm),
        angle_deg=math.degrees(math.acos(min(max(float(along @ tool.direction), -1), 1))),
        depth_to_go_mm=float(to_target_mm @ along),
        target_error_mm=math.hypot(*target_offset_mm),
        tip_to_target_mm=math.hypot(*to_target_mm),
        entry_offset_mm=as_point(entry_offset_mm),
        target_offset_mm=as_point(target_offset_mm),
    )


def _place(piece: RigidPiece, pieces: list[RigidPiece], results: Mapping[str, Registration]) -> _Placed | None:
    """A piece at its own pose if that is trusted, or else at that of the nearest trusted bone of its CT."""
    own = None if piece.bone is None else results.get(piece.bone)
    result = own
    if not (own and own.trusted):
        neighbours = [
            (math.dist(other.surface.centre, piece.surface.centre), other.bone)
            for other in pieces
            if other.ct == piece.ct and other.bone is not None and other.bone in results and results[other.bone].trusted
        ]
        if neighbours:
            result = results[min(neighbours)[1]]
    if result is None:
        return None
    ct_to_reference = np.array(result.ct_to_reference)
    centre_mm = transform_points(ct_to_reference, piece.surface.centre)
    return _Placed(piece, np.linalg.inv(ct_to_reference), bool(own and own.trusted), centre_mm)


def _in_ct(pose: ToolPose, placed: _Placed) -> ToolPose:
    matrix = placed.reference_to_ct
    return ToolPose(transform_points(matrix, pose.tip_mm), matrix[:3, :3] @ pose.direction)


def _called(placed: _Placed) -> str:
    return placed.piece.bone or "the CT"
