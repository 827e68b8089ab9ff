"""Whether anything else fits the scan about as well: another pose, another level, or the mirror image."""

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.registration import limits
from sonostream.engine.registration.candidates import MIRROR, astray
from sonostream.engine.registration.evidence import LEAST_SCALE_MM, Lead, lead, roughness_mm
from sonostream.engine.registration.field import cost
from sonostream.engine.registration.layout import BoneLayout, joint_starts, within_joint
from sonostream.engine.registration.poses import angles_deg, mean_shift_mm
from sonostream.engine.registration.scan import neighbours
from sonostream.engine.registration.study import Study, is_near

_MOST_COMPARED = 4
_FINISHING_STEPS = 16
_ARRIVED_MM = 1.0
_PATCH_POINTS = 9
_SCATTERED = 0.8
_LEVEL_TURN_DEG = 30.0
_WIDER_THAN_A_VERTEBRA_MM = 100.0
_TIGHT_MM = 0.3
_WARPED_MM = 0.5
_WARPED_RATIO = 1.3
_SHORT_CT_WARPED_MM = 0.35
_SHORT_CT_WARPED_RATIO = 1.35
_SHORT_CT_RADIUS_MM = 55.0  # It holds two vertebrae at most.


class Rivals:
    """Compares a study's best layout with others.

    Scatter adds to every fit's distances alike, and so hides a lead. Where a scan has much, fits are compared by how
    far each small patch lies from the CT as a whole.
    """

    def __init__(self, study: Study) -> None:
        self._study = study
        self._points = study.fit.cloud.points
        self._best = study.fit.best
        self._patches: Array | None = None
        self._best_mm = self._best.distances_mm
        if roughness_mm(self._best_mm) > LEAST_SCALE_MM:
            self._patches = neighbours(self._points, _PATCH_POINTS)
            by_patch_mm = self._misfit_mm(self._best, self._points)
            if np.median(by_patch_mm) < _SCATTERED * np.median(self._best_mm):
                self._best_mm = by_patch_mm
            else:
                self._patches = None

    def is_clear(self, own_lead: Lead) -> bool:
        """Whether a lead is enough to rule the other fit out."""
        is_scattered = self._patches is not None
        return own_lead.exceeds(*limits.CLEAR_LEAD) or (is_scattered and own_lead.exceeds(*limits.STEADY_LEAD))

    def other_pose(self) -> tuple[Lead, BoneLayout] | None:
        """The least lead over a layout that puts the scan elsewhere, and that layout.

        A layout far from the user's start counts only if it is clearly the better.
        """
        study = self._study
        points = self._points
        best = self._best
        main = best.main_bone
        found = []
        for other in study.fit.others:
            pose = other.poses.get(main, other.poses[other.main_bone])
            if not _differs(pose, best.poses[main], points[best.owner == main], best.distances_mm):
                continue
            other_mm = self._misfit_mm(other, points)
            own_lead = lead(points, self._best_mm, other_mm)
            if self._is_unfinished(other, own_lead):
                continue
            if study.start is not None and not is_near(other, study.start, points):
                if not lead(points, other_mm, self._best_mm).exceeds(*limits.CLEAR_LEAD):
                    continue
            elif _is_another_level(best, other):
                # Such a shift takes part of the scan off the CT's end. That tells of the CT's length, not of the level.
                shared = ~astray(points, other.distances_mm)
                if shared.mean() > 0.3:
                    own_lead = min(own_lead, lead(points[shared], self._best_mm[shared], other_mm[shared]))
            found.append((own_lead, other))
            if len(found) == _MOST_COMPARED:
                break
        return min(found, key=lambda pair: (self.is_clear(pair[0]), pair[0].ratio), default=None)

    def other_pose_at_joint(self, bone: int) -> Lead | None:
        """The lead of one bone's pose over the best other pose that its joint allows."""
        best = self._best
        target = self._study.target
        own = best.owner == bone
        points = self._points[own]
        field = target.bones[bone].field
        scale_mm = roughness_mm(best.distances_mm[own])

        def differ(poses: Array) -> Array:
            return np.array([_differs(pose, best.poses[bone], points, best.distances_mm[own]) for pose in poses])

        starts = joint_starts(best.poses[bone][None], transform_points(best.poses[bone], points).mean(axis=0), 32)
        poses = field.fit(starts, points[:100], np.geomspace(3, 1.5 * scale_mm, 10))[0]
        poses = poses[differ(poses)][:16]
        if not len(poses):
            return None
        poses, distances = field.fit(poses, points[:600], np.full(16, 1.5 * scale_mm))
        allowed = differ(poses)
        if (parent := best.parents.get(bone)) is not None:
            allowed &= within_joint(poses, best.poses[parent], target.joint(bone, parent))
        if not allowed.any():
            return None
        rival = poses[allowed][cost(distances[allowed], scale_mm).mean(axis=1).argmin()]
        rival_mm = field.distances(transform_points(rival, self._points))
        other = BoneLayout(best.poses | {bone: rival}, best.owner, rival_mm, best.parents)
        return lead(points, self._best_mm[own], self._misfit_mm(other, self._points)[own])

    def mirror_image(self) -> tuple[Lead, bool]:
        """The lead over the scan's mirror image, and whether it is enough.

        A bone of the midline is nearly its own mirror image, so a small lead must do. Not so for a vertebra, unless
        the fit is tight: another level fits it about as well as its mirror image, and the CT may not hold that level.
        """
        study = self._study
        mirrored_mm = self._misfit_mm(study.mirrored, transform_points(MIRROR, self._points))
        own_lead = lead(self._points, self._best_mm, mirrored_mm)
        residual_mm = float(np.median(self._best.distances_mm))
        if self.is_clear(own_lead) and not self._is_warped(residual_mm, own_lead):
            return own_lead, True
        width_mm = _width_across_midline_mm(study)
        if width_mm is not None and width_mm <= _WIDER_THAN_A_VERTEBRA_MM:
            return own_lead, own_lead.ratio > 1 and residual_mm < _TIGHT_MM
        if self.is_clear(own_lead) or width_mm is None:
            return own_lead, self.is_clear(own_lead)
        if len(study.target.bones) > 1:  # Left and right bones change places, and may be copies of each other.
            return own_lead, own_lead.significance > -limits.CLEAR_LEAD[1] or own_lead.ratio > 0.98
        return own_lead, own_lead.ratio > 1

    def _is_warped(self, residual_mm: float, mirror_lead: Lead) -> bool:
        """Whether a smooth scan lies as loosely as it would on another level. One or two levels match most easily."""
        if self._patches is not None:
            return False
        outline = np.concatenate([bone.outline for bone in self._study.target.bones])
        if np.linalg.norm(outline - outline.mean(axis=0), axis=1).max() < _SHORT_CT_RADIUS_MM:
            return residual_mm > _SHORT_CT_WARPED_MM and mirror_lead.ratio <= _SHORT_CT_WARPED_RATIO
        return residual_mm > _WARPED_MM and mirror_lead.ratio <= _WARPED_RATIO

    def _is_unfinished(self, other: BoneLayout, own_lead: Lead) -> bool:
        """Whether a layout is only the best one, stopped short. A fit creeps along a shaft, and a search is brief."""
        if self.is_clear(own_lead) or not own_lead.exceeds(*limits.STEADY_LEAD):
            return False
        best = self._best
        main = best.main_bone
        if main not in other.poses:
            return False
        scales_mm = np.full(_FINISHING_STEPS, 1.5 * roughness_mm(best.distances_mm))
        finished = other.refitted(self._study.target, self._points, scales_mm)
        return mean_shift_mm(finished.poses[main], best.poses[main], self._points[best.owner == main]) < _ARRIVED_MM

    def _misfit_mm(self, layout: BoneLayout, points: Array) -> Array:
        if self._patches is None:
            return layout.distances_mm
        offsets = layout.offsets(self._study.target, points)
        return np.asarray(np.linalg.norm(np.median(offsets[self._patches], axis=1), axis=1))


def _differs(pose: Matrix, other: Matrix, points: Array, distances_mm: Array) -> bool:
    """Whether two poses are more than one blurred by the scan's roughness."""
    limit_mm = max(limits.SAME_POSE_MM, 6 * roughness_mm(distances_mm))
    return bool(mean_shift_mm(pose, other, points[:200]) > limit_mm or angles_deg(pose, other) > limits.SAME_POSE_DEG)


def _is_another_level(best: BoneLayout, other: BoneLayout) -> bool:
    """Whether the other layout gives the points to other bones, which lie the same way round."""
    turn_deg = angles_deg(other.poses[other.main_bone], best.poses[best.main_bone])
    return bool(turn_deg < _LEVEL_TURN_DEG and np.mean(best.owner == other.owner) < 0.3)


def _width_across_midline_mm(study: Study) -> float | None:
    """The CT's width, if the mirrored fit merely reflects it onto itself.

    A shaft is nearly symmetric too, but it is narrow across that plane.
    """
    best = study.fit.best
    main = best.main_bone
    pose = best.poses[main]
    mirrored = study.mirrored
    mirror_main = int(np.bincount(mirrored.owner[best.owner == main]).argmax())
    reflection = mirrored.poses[mirror_main] @ MIRROR @ np.linalg.inv(pose)
    linear = reflection[:3, :3]
    across = np.linalg.eigh(linear + linear.T)[1][:, 0]
    bone = study.target.bones[main].outline
    scanned = transform_points(pose, study.fit.cloud.points[best.owner == main])
    centre = np.median(scanned, axis=0)
    from_scan_mm = np.linalg.norm(bone - centre, axis=1)
    nearby = bone[from_scan_mm <= from_scan_mm.min() + np.percentile(np.linalg.norm(scanned - centre, axis=1), 90)]
    is_symmetric = np.percentile(study.target.whole.distances(transform_points(reflection, nearby)), 80) < 4
    both_sides = np.concatenate([bone, study.target.bones[mirror_main].outline]) @ across
    is_wide = both_sides.std() > 0.6 * study.target.bones[main].spreads_mm[2]
    if is_symmetric and is_wide and (np.trace(linear) > 0.9 or mirror_main != main):
        return float(np.ptp(both_sides))
    return None
