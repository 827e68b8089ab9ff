"""Turns what was measured into a verdict, with a sentence for each doubt. It searches for no pose."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec
import numpy as np

from sonostream.engine.arrays import Array, Matrix, rigid_only, transform_points
from sonostream.engine.config import Rows
from sonostream.engine.registration import limits
from sonostream.engine.registration.accuracy import Hold
from sonostream.engine.registration.evidence import Lead, lead, roughness_mm
from sonostream.engine.registration.field import cost
from sonostream.engine.registration.findings import findings, of_calibration
from sonostream.engine.registration.layout import FEWEST_POINTS, BoneLayout
from sonostream.engine.registration.poses import angles_deg, mean_shift_mm, shifts_mm
from sonostream.engine.registration.refinement import Piece, Refined, refine
from sonostream.engine.registration.result import Movement, Registration, Weakest
from sonostream.engine.registration.rivals import Rivals
from sonostream.engine.registration.steps import after_last_pause
from sonostream.engine.registration.strain import find_strain
from sonostream.engine.registration.study import Study, is_near

_FITTING_MM = 2.0
_FEW_POINTS_SHARE = 0.15  # Of those on the bone that has most.
_PULLED_MM = 4.0
_BOUND_PER_EXPECTED = 1.7
_FEWEST_MOVED_POINTS = 80  # Fewer, as on a sliver at the CT's edge, fit better somewhere by chance.
_UNKNOWN = Weakest(direction=(1, 0, 0), uncertainty_mm=999.0, rotation_axis=(1, 0, 0), uncertainty_deg=180.0)
_NOT_REACHED = "The scan shows too little of this bone. Its pose is only that of its neighbour."
_UNCONFIRMED = (
    "Since the last pause, too little of this bone was scanned to show a bump of the marker. "
    "If it may have been touched, scan an end or a prominence again."
)
_STRAINED = (
    "Parts of the scan fit the CT in slightly different poses, as when joints have moved. "
    "The stated error allows for that. If the CT holds several bones, register each of them."
)
_PULLED = "Few points place this bone, far from where its neighbour puts it. They may be false echoes. Scan more of it."
_MIRROR = "The mirror image fits about as well or better. Check the side and the level, and scan more of the bone."
_RIVAL = "Another pose fits about as well. Scan more of the bone, and check that the CT shows it."


class Judgement:
    """The verdicts on one study. target_mm: the point of the CT at which the error is stated."""

    def __init__(self, study: Study, target_mm: Sequence[float] | None = None) -> None:
        self._study = study
        self._layout = study.fit.best
        self._points = study.fit.cloud.points
        self._target_mm = None if target_mm is None else np.array(target_mm, float)
        self._checks, self._faults, self._notes = findings(study)
        self._rivals = Rivals(study)
        self._rival = self._rivals.other_pose()
        self._mirror, self._mirror_is_clear = self._rivals.mirror_image()

    def as_one_piece(self) -> Registration:
        """One pose for all of the picked bones."""
        target = self._study.target
        picked = [index for index, bone in enumerate(target.bones) if bone.picked]
        seen = [bone for bone in picked if self.is_seen(bone)]
        if not seen:
            return self._of_bone(picked[0])
        if len(picked) == 1:
            return self._of_bone(seen[0])
        own = np.isin(self._layout.owner, picked)
        seeds = np.array([self._layout.poses[bone] for bone in seen])
        scale_mm = roughness_mm(self._layout.distances_mm[own])
        poses, distances = target.picked.fit(seeds, self._points[own], np.geomspace(4, 1.5 * scale_mm, 16))
        pose = poses[cost(distances, scale_mm).mean(axis=1).argmin()]
        piece = Piece(target.picked, pose, own)
        (refined,) = refine(self._study.fit.cloud, [piece])
        doubts = self._doubts_about_joints(self._moved_bones(seen, pose), seen)
        if all(map(self._is_pulled_by_few, seen)):
            doubts.append(_PULLED)
        return self._result(piece, refined, doubts)

    def of_each_bone(self) -> dict[str, Registration]:
        """A pose for each picked bone, by its name."""
        return {
            bone.name: msgspec.structs.replace(self._of_bone(index), movement=self._movement(index))
            for index, bone in enumerate(self._study.target.bones)
            if bone.picked
        }

    def is_seen(self, bone: int) -> bool:
        """Whether the scan holds enough of a bone to fit it."""
        near = self._layout.distances_mm < max(3.0, 2 * roughness_mm(self._layout.distances_mm))
        return int(np.sum((self._layout.owner == bone) & near)) >= FEWEST_POINTS

    @cached_property
    def _refined(self) -> dict[int, Refined]:
        """The final pose of each bone that the scan holds, and in any case of the one that it holds best."""
        bones = [bone for bone in self._layout.poses if self.is_seen(bone) or bone == self._layout.main_bone]
        return dict(zip(bones, refine(self._study.fit.cloud, [self._piece(bone) for bone in bones]), strict=True))

    @cached_property
    def _is_since_pause(self) -> Array:
        """Whether each point was scanned since the last pause."""
        cloud = self._study.fit.cloud
        if cloud.frames is None or cloud.frame is None:
            return np.ones(len(cloud.points), bool)
        return np.asarray(cloud.frame >= after_last_pause(cloud.frames))

    def _piece(self, bone: int) -> Piece:
        return Piece(self._study.target.bones[bone].field, self._layout.poses[bone], self._layout.owner == bone)

    def _of_bone(self, bone: int) -> Registration:
        if len(self._study.target.bones) == 1:
            return self._result(self._piece(bone), self._refined[bone], [])
        if not self.is_seen(bone):
            return self._unseen(bone)
        doubts = [_PULLED] if self._is_pulled_by_few(bone) else []
        return self._result(self._piece(bone), self._refined[bone], doubts, self._rivals.other_pose_at_joint(bone))

    def _is_pulled_by_few(self, bone: int) -> bool:
        """Whether a bone has left its neighbour's pose for a few points. A joint lets it reach false echoes too."""
        layout = self._layout
        counts = np.bincount(layout.owner)
        if counts[bone] >= _FEW_POINTS_SHARE * counts.max():
            return False
        neighbour = layout.poses[layout.parents.get(bone, layout.main_bone)]
        return mean_shift_mm(layout.poses[bone], neighbour, self._points[layout.owner == bone]) > _PULLED_MM

    def _result(
        self, piece: Piece, refined: Refined, doubts: list[str], joint_lead: Lead | None = None
    ) -> Registration:
        points = self._points[piece.own]
        directions, distances_mm = piece.field.offsets(transform_points(piece.pose, points))
        normals = directions @ piece.pose[:3, :3]
        weakest = Hold(points, normals, distances_mm).weakest()
        residual_mm = float(np.median(distances_mm))
        leads = [one for one in (self._rival and self._rival[0], joint_lead) if one]

        doubts = [*self._faults, *doubts, *self._doubts_about_fit(residual_mm, weakest, joint_lead)]
        checks = self._checks
        if refined.miscalibrated_mm and self._is_best_explanation(refined.miscalibrated_mm):
            checks, doubt = of_calibration(checks, refined.miscalibrated_mm)
            doubts.insert(0, doubt)
        fitting = distances_mm <= max(_FITTING_MM, residual_mm)
        ct_to_reference = rigid_only(np.linalg.inv(refined.pose), "The result")
        places = points[fitting]
        if self._target_mm is not None:
            places = transform_points(ct_to_reference, self._target_mm[None])
        expected_mm, bound_mm = refined.error.at(places)
        strain_mm = self._strain_mm(piece)
        expected_mm = float(np.hypot(expected_mm, strain_mm))
        bound_mm = float(np.hypot(bound_mm, _BOUND_PER_EXPECTED * strain_mm))
        unseen_mm = max((mean_shift_mm(move, np.eye(4), places) for move in self._study.unseen_moves), default=0.0)
        notes = self._notes
        if not doubts:
            notes = [*notes, *self._notes_on_pause(unseen_mm, piece.own)]
        if strain_mm and not doubts:
            notes.append(_STRAINED)
        return Registration(
            ct_to_reference=msgspec.convert(ct_to_reference.tolist(), Rows),
            trusted=not doubts,
            doubts=doubts,
            residual_mm=round(residual_mm, 3),
            fitting_share=round(float(np.mean(distances_mm <= _FITTING_MM)), 3),
            weakest=weakest,
            rival_ratio=round(min(leads).ratio, 3) if leads else None,
            mirror_ratio=round(self._mirror.ratio, 3),
            expected_error_mm=round(expected_mm, 2),
            error_bound_mm=round(bound_mm + unseen_mm, 2),
            target_mm=None if self._target_mm is None else tuple(self._target_mm.tolist()),
            notes=notes,
            checks=checks,
        )

    def _is_best_explanation(self, calibration_shift_mm: float) -> bool:
        """Any other fault passes for a wrong calibration, which in turn passes for a slight, late bump."""
        bump = self._study.late_bump
        if bump and bump.size_mm:
            return bump.size_mm < calibration_shift_mm
        return not self._faults

    def _strain_mm(self, piece: Piece) -> float:
        """The error to expect from parts of one piece that have moved slightly against each other."""
        in_ct = transform_points(piece.pose, self._points[piece.own])
        strain = find_strain(piece.field, in_ct)
        if strain is None:
            return 0.0
        if self._target_mm is None:
            return strain.error_mm(depth_mm=0)
        return strain.error_mm(depth_mm=np.linalg.norm(in_ct - self._target_mm, axis=1).min())

    def _notes_on_pause(self, unseen_mm: float, own: Array) -> list[str]:
        """What the latest frames leave open. own: a mask of the bone's points."""
        if unseen_mm:
            return [
                f"The latest frames could not show a bump of the marker of up to {unseen_mm:.0f} mm, so the error "
                "bound allows for one. To narrow it, scan an end or a prominence of this bone again."
            ]
        is_late = own & self._is_since_pause & (self._layout.distances_mm < _FITTING_MM)
        if self._is_since_pause.all() or np.count_nonzero(is_late) >= FEWEST_POINTS:
            return []
        return [_UNCONFIRMED]

    def _doubts_about_fit(self, residual_mm: float, weakest: Weakest, joint_lead: Lead | None) -> Iterator[str]:
        """Whether a pose fits poorly, or no better than another."""
        if residual_mm > limits.WORST_RESIDUAL_MM:
            yield f"The fit is poor: half of the scan lies over {residual_mm:.1f} mm from the CT."
        if self._rival and not self._rivals.is_clear(self._rival[0]):
            yield self._rival_doubt(self._rival[1])
        elif joint_lead and not self._rivals.is_clear(joint_lead):
            yield _RIVAL
        if not self._mirror_is_clear:
            yield _MIRROR
        if limits.can_slide(weakest):
            yield "The scan can slide or turn on the bone. Include an end or a prominence."

    def _unseen(self, bone: int) -> Registration:
        """The result for a bone that the scan does not reach. It takes the pose of the nearest that it does."""
        bones = self._study.target.bones
        nearest = min(self._refined, key=lambda other: float(np.linalg.norm(bones[other].centre - bones[bone].centre)))
        ct_to_reference = rigid_only(np.linalg.inv(self._refined[nearest].pose), "The result")
        return Registration(
            ct_to_reference=msgspec.convert(ct_to_reference.tolist(), Rows),
            trusted=False,
            doubts=[f"{_NOT_REACHED} The scan fits {self._names(self._layout)} best.", *self._faults],
            residual_mm=round(float(np.median(self._layout.distances_mm)), 3),
            fitting_share=0.0,
            weakest=_UNKNOWN,
            rival_ratio=None,
            mirror_ratio=round(self._mirror.ratio, 3),
            notes=self._notes,
            checks=self._checks,
        )

    def _rival_doubt(self, rival: BoneLayout) -> str:
        start = self._study.start
        if start is not None and not is_near(rival, start, self._points):
            return "Another pose, far from the starting pose, fits clearly better. Check the start."
        if np.mean(rival.owner == self._layout.owner) < 0.5:
            return (
                f"Another pose fits about as well: the scan cannot tell {self._names(self._layout)} from "
                f"{self._names(rival)}. Scan on to a bone that is unlike the others."
            )
        return _RIVAL

    def _names(self, layout: BoneLayout) -> str:
        """The bones that a layout puts the scan on."""
        counts = np.bincount(layout.owner, layout.distances_mm < 3)
        bones = np.flatnonzero(counts >= 0.25 * counts.max())
        return " and ".join(self._study.target.bones[bone].name or "the picked bone" for bone in bones)

    def _moved_bones(self, seen: list[int], pose: Matrix) -> dict[int, float]:
        """The bones that fit clearly better in their own pose than in this one, and how far from it they lie."""
        shifts = {}
        for bone in seen:
            own = self._layout.owner == bone
            points = self._points[own]
            if len(points) < _FEWEST_MOVED_POINTS:
                continue
            rigid_mm = self._study.target.whole.distances(transform_points(pose, points))
            if lead(points, self._layout.distances_mm[own], rigid_mm).exceeds(*limits.PART_LEAD):
                shifts[bone] = mean_shift_mm(self._layout.poses[bone], pose, points)
        return shifts

    def _doubts_about_joints(self, shifts: dict[int, float], seen: list[int]) -> list[str]:
        """The doubt about one pose for several bones, if they have moved enough to do harm."""
        if not shifts:
            return []
        bone = max(shifts, key=shifts.__getitem__)
        name = self._study.target.bones[bone].name
        if shifts[bone] <= limits.HARMLESS_BONE_SHIFT_MM and not any(map(self._has_swung, seen)):
            return []
        return [
            f"The bones have moved against each other since the CT: {name} lies {shifts[bone]:.1f} mm from where "
            "one pose for all puts it. Register each bone."
        ]

    def _has_swung(self, bone: int) -> bool:
        """Whether a bone has surely moved as a whole. A turn moves a vertebra's body more than its scanned back."""
        outline = self._study.target.bones[bone].outline
        own, base = (np.linalg.inv(self._refined[index].pose) for index in (bone, self._layout.main_bone))
        _, bound_mm = self._refined[bone].error.at(transform_points(own, outline))
        return mean_shift_mm(own, base, outline) > max(limits.HARMLESS_JOINT_MOVE_MM, 1.5 * bound_mm)

    def _movement(self, bone: int) -> Movement | None:
        if not self.is_seen(bone):
            return None
        bones = self._study.target.bones
        main = self._layout.main_bone
        own, base = (rigid_only(np.linalg.inv(self._refined[index].pose), "The result") for index in (bone, main))
        return Movement(
            against=bones[main].name,
            shift_mm=round(float(shifts_mm(own, base, bones[bone].centre)), 2),
            turn_deg=round(float(angles_deg(own, base)), 2),
        )
