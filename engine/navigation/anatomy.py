"""The bones of a case's CTs as navigation needs them, and the bone that each screw and landmark belongs to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.navigation.distances import SignedSurface
from sonostream.engine.navigation.figures import Landmark, Screw
from sonostream.engine.registration.plan import CtPlan

SCREW_REACH_MM = 20.0
LANDMARK_REACH_MM = 15.0
_PATH_POINTS = 24
_DEEP_MM = 3.0
_SHALLOW_MM = 1.5


class RigidPiece(NamedTuple):
    """What moves as one.

    ct: the id of its CT.
    bone: the name of its registration. None for the bones that were not picked, which have none.
    """

    ct: str
    bone: str | None
    surface: SignedSurface


class MarkedBones(NamedTuple):
    """The pieces of every CT, with the screws and landmarks, each of which names its bone."""

    pieces: list[RigidPiece]
    screws: list[Screw]
    landmarks: list[Landmark]

    @classmethod
    def placing(cls, pieces: list[RigidPiece], screws: Sequence[Screw], landmarks: Sequence[Landmark]) -> "MarkedBones":
        """Find each screw's and each landmark's bone."""
        return cls(
            pieces,
            [replace(screw, bone=_bone_of_screw(pieces, screw)) for screw in screws],
            [replace(landmark, bone=_bone_of_landmark(pieces, landmark)) for landmark in landmarks],
        )

    def runs_backwards(self, screw: Screw) -> bool:
        """Whether a placed screw's entry lies deep in its bone, and its target does not."""
        piece = next(piece for piece in self.pieces if piece.bone == screw.bone)
        at_entry_mm, at_target_mm = piece.surface.distances_mm(np.array([screw.entry_mm, screw.target_mm]))
        return bool(at_entry_mm < -_DEEP_MM and at_target_mm > -_SHALLOW_MM)


def rigid_pieces(ct: str, name: str, plan: CtPlan, rows: Array) -> list[RigidPiece]:
    """Divide a CT's (n, 6) surface. name: that of its registration, unless each bone has its own."""
    names = [run.name for run in plan.bones] if plan.each_bone else [name]
    pieces = [RigidPiece(ct, bone, SignedSurface.of_bone(rows[plan.rows_of(bone, len(rows))])) for bone in names]
    if plan.rest_count:
        pieces.append(RigidPiece(ct, None, SignedSurface.of_bone(rows[-plan.rest_count :])))
    return pieces


def _bone_of_screw(pieces: list[RigidPiece], screw: Screw) -> str | None:
    """The bone that holds most of the path or, if none holds any, the nearest."""
    path_mm = np.linspace(screw.entry_mm, screw.target_mm, _PATH_POINTS)
    best = (0, math.inf)
    bone = None
    for piece in pieces:
        distances_mm = piece.surface.distances_mm(path_mm, 2 * SCREW_REACH_MM)
        rank = (-int(np.count_nonzero(distances_mm < 0)), float(distances_mm.min()))
        if rank[1] < SCREW_REACH_MM and rank < best:
            best = rank
            bone = piece.bone
    return bone


def _bone_of_landmark(pieces: list[RigidPiece], landmark: Landmark) -> str | None:
    nearest_mm = math.inf
    bone = None
    for piece in pieces:
        distance_mm = piece.surface.distances_mm(np.array([landmark.position_mm]), LANDMARK_REACH_MM)[0]
        if distance_mm < nearest_mm:
            nearest_mm = distance_mm
            bone = piece.bone
    return bone
