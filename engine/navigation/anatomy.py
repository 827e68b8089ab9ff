"""The bones of a case's CTs as navigation needs them, and the bone that each screw and landmark belongs to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.navigation.distances import SignedSurface
from sonostream.engine.navigation.figures import Anchor, Markups, Screw, as_point
from sonostream.engine.registration.plan import CtPlan

MARKUP_REACH_MM = 10.0
_CUT_OFF = "outside the region"
_PATH_POINTS = 24
_DEEP_MM = 3.0
_SHALLOW_MM = 1.5
_ANCHOR_POINTS = 32
_ANCHOR_REACH_MM = 15.0
_ANCHOR_FIT_MM = 1.2
_ANCHOR_SHARE = 0.7


class RigidPiece(NamedTuple):
    """What moves as one.

    ct: the id of its CT.
    bone: the name of its registration. None for the bones that were not picked, which have none.
    """

    ct: str
    bone: str | None
    surface: SignedSurface


class MarkedBones(NamedTuple):
    """The pieces of every CT, and the markups, each of which names its bone and has its anchor.

    screw_pieces: the piece of each screw, even if that was not picked. None for one that is astray.
    astray: the names of those that lie at no bone at all, or were marked on another CT.
    """

    pieces: list[RigidPiece]
    markups: Markups
    screw_pieces: list[RigidPiece | None]
    astray: list[str]

    def runs_backwards(self, screw: Screw) -> bool:
        """Whether a screw's entry lies deep in its bone, and its target does not."""
        piece = next(piece for piece in self.pieces if piece.bone == screw.bone)
        at_entry_mm, at_target_mm = piece.surface.distances_mm(np.array([screw.entry_mm, screw.target_mm]))
        return bool(at_entry_mm < -_DEEP_MM and at_target_mm > -_SHALLOW_MM)


def rigid_pieces(ct: str, name: str, plan: CtPlan, rows: Array) -> list[RigidPiece]:
    """Divide a CT's (n, 6) surface. name: that of its registration, unless each bone has its own."""
    picked, rest = np.split(rows, [len(rows) - plan.rest_count])
    cut_off = _cut_off_parts(plan, rest)
    pieces = []
    if plan.each_bone:
        for run in plan.bones:
            own = [cut_off[run.name]] if run.name in cut_off else []
            surface = SignedSurface.of_bone(rows[plan.rows_of(run.name, len(rows))], own)
            pieces.append(RigidPiece(ct, run.name, surface))
    else:
        pieces.append(RigidPiece(ct, name, SignedSurface.of_bone(picked, list(cut_off.values()))))
    if len(rest):
        pieces.append(RigidPiece(ct, None, SignedSurface.of_bone(rest, [picked])))
    return pieces


def mark_bones(pieces: list[RigidPiece], markups: Markups) -> MarkedBones:
    """Find each screw's and each landmark's bone. One that has no anchor yet is taken to be marked on these CTs."""
    astray = []

    def place(name: str, path_mm: Array, known: Sequence[Anchor], anchors: list[Anchor]) -> RigidPiece | None:
        piece = _piece_of(pieces, path_mm)
        anchor = next((anchor for anchor in known if anchor.point_mm == as_point(path_mm[0])), None)
        if piece and anchor is None:
            anchor = _anchor(piece.surface, path_mm)
        if anchor:
            anchors.append(anchor)
        if piece is None or anchor is None or not _holds(anchor, pieces):
            astray.append(name)
            return None
        return piece

    screws = []
    screw_pieces = []
    screw_anchors: list[Anchor] = []
    for screw in markups.screws:
        path_mm = np.linspace(screw.entry_mm, screw.target_mm, _PATH_POINTS)
        piece = place(screw.name, path_mm, markups.screw_anchors, screw_anchors)
        screws.append(replace(screw, bone=piece.bone if piece else None))
        screw_pieces.append(piece)
    landmarks = []
    landmark_anchors: list[Anchor] = []
    for landmark in markups.landmarks:
        piece = place(landmark.name, np.array([landmark.position_mm]), markups.landmark_anchors, landmark_anchors)
        landmarks.append(replace(landmark, bone=piece.bone if piece else None))
    placed = replace(
        markups, screws=screws, landmarks=landmarks, screw_anchors=screw_anchors, landmark_anchors=landmark_anchors
    )
    return MarkedBones(pieces, placed, screw_pieces, astray)


def _cut_off_parts(plan: CtPlan, rest: Array) -> dict[str, Array]:
    """The rows that a region has cut off each bone, by the bone's name. `Surface.within` names them."""
    parts = np.split(rest, np.cumsum([run.count for run in plan.rest], dtype=int))
    return {
        run.name.removesuffix(_CUT_OFF).strip(): part
        for run, part in zip(plan.rest, parts, strict=False)
        if run.name.endswith(_CUT_OFF)
    }


def _piece_of(pieces: list[RigidPiece], path_mm: Array) -> RigidPiece | None:
    """The piece that holds most of a path's points or, if none holds any, the nearest."""
    if not pieces:
        return None
    distances_mm = np.array([piece.surface.distances_mm(path_mm, reach_mm=4 * MARKUP_REACH_MM) for piece in pieces])
    # A piece that a region has cut open seems to hold whatever lies behind it, so only the nearest wall counts.
    own_mm = np.where(np.abs(distances_mm) == np.abs(distances_mm).min(axis=0), distances_mm, np.inf)
    best = np.lexsort((own_mm.min(axis=1), -(own_mm < 0).sum(axis=1)))[0]
    return pieces[int(best)] if own_mm[best].min() < MARKUP_REACH_MM else None


def _anchor(surface: SignedSurface, path_mm: Array) -> Anchor:
    """The surface round the place where a path first meets it, or comes nearest."""
    distances_mm = surface.distances_mm(path_mm)
    meets = np.flatnonzero(distances_mm <= max(distances_mm.min(), 0))[0]
    around_mm = surface.points_around(path_mm[meets], abs(distances_mm[meets]) + _ANCHOR_REACH_MM)
    chosen_mm = around_mm[:: math.ceil(len(around_mm) / _ANCHOR_POINTS)]
    return Anchor(as_point(path_mm[0]), [as_point(point_mm) for point_mm in chosen_mm.round(2)])


def _holds(anchor: Anchor, pieces: list[RigidPiece]) -> bool:
    """Whether the CTs have a surface where the anchor has it. Another segmentation of the same CT does."""
    points_mm = np.array(anchor.surface_mm)
    apart_mm = np.abs([piece.surface.distances_mm(points_mm, reach_mm=_DEEP_MM) for piece in pieces]).min(axis=0)
    return bool(np.mean(apart_mm < _ANCHOR_FIT_MM) >= _ANCHOR_SHARE)
