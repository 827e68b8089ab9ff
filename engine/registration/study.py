"""Everything that is measured of a scan against a CT. `judgement.py` says what it means."""

from dataclasses import dataclass, field, replace

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.registration import limits
from sonostream.engine.registration.bumps import Bump, BumpWatch
from sonostream.engine.registration.candidates import find_layouts, find_mirrored, foreign
from sonostream.engine.registration.corrections import Correction
from sonostream.engine.registration.evidence import lead, roughness_mm
from sonostream.engine.registration.explanations import Explanation, explain
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.layout import FEWEST_POINTS, BoneLayout
from sonostream.engine.registration.leftovers import SecondFit, second_fit
from sonostream.engine.registration.pauses import LateFrames
from sonostream.engine.registration.poses import angles_deg, shifts_mm
from sonostream.engine.registration.scan import AnyScan, Cloud, sample
from sonostream.engine.registration.settling import settled
from sonostream.engine.registration.sharpness import sharpest_lag_s
from sonostream.engine.registration.splits import Split, split_in_time, splits
from sonostream.engine.registration.target import Target

_MOST_CORRECTIONS = 3
_FEWEST_FRAMES = 24
_SMEARED_MM = 0.8
_LEAST_LEFTOVER_SHARE = 0.06


@dataclass(frozen=True)
class Fit:
    """The layouts of a scan's own points.

    cloud: the points that belong to the CT's bones. left_out: the others.
    best: the layout that is reported. others: the rest, best first.
    """

    cloud: Cloud
    left_out: Cloud
    best: BoneLayout
    others: list[BoneLayout]


@dataclass(frozen=True)
class Study:
    """A scan's fit to a CT, and what its checks found.

    start: the user's rough `reference_to_ct`.
    mirrored: the best layout of the scan's mirror image.
    correction: the lag and the speed of sound that the fit allows for.
    fault: what explains the scan clearly better and cannot be corrected.
    bump: one that the frames prove. late_bump: one that a fit of the latest frames suggests.
    second_fit: where points that the fit does not explain fit the CT as well, in a pose of their own.
    unseen_moves: the largest bumps that the latest frames could not show, in the reference frame.
    first_frame: the frames before this one were left out, because of a bump.
    """

    target: Target
    start: Matrix | None
    fit: Fit
    mirrored: BoneLayout
    correction: Correction = field(default_factory=Correction)
    fault: Explanation | Split | None = None
    bump: Bump | None = None
    late_bump: Bump | None = None
    second_fit: SecondFit | None = None
    unseen_moves: list[Matrix] = field(default_factory=list)
    first_frame: int = 0

    def watch(self) -> BumpWatch:
        """A watch that holds frames against this fit."""
        return BumpWatch(self.target, self.fit.best, self.fit.cloud.points, self.correction)

    def is_brief(self) -> bool:
        """Whether so few frames show bone that any two parts of them fit apart by chance."""
        frames = self.fit.cloud.frames
        return frames is not None and int(np.count_nonzero(frames.counts)) < _FEWEST_FRAMES

    def moved_marker(self) -> Bump | None:
        """The bump that any check has found. One can pass for a slight error of scale, and a gross one for it."""
        if isinstance(self.fault, Explanation) and self.fault.lead.ratio > limits.GROSS_RATIO:
            return None
        if self.bump:
            return self.bump
        if self.is_brief():
            return None
        if isinstance(self.fault, Split) and self.fault.frame is not None:
            return Bump(self.fault.frame, self.fault.apart_mm)
        if self.second_fit and self.second_fit.frame is not None:
            return Bump(self.second_fit.frame, self.second_fit.apart_mm, self.second_fit.is_decisive)
        return self.late_bump


def study(scan: AnyScan, target: Target, start: Matrix | None = None) -> Study:
    """Fit a scan to a CT, and have it check itself. start: a rough `ct_to_reference`."""
    start = None if start is None else np.linalg.inv(start)
    cloud = sample(scan)
    plain_fit = _fit(target, cloud, start, seeds=[])
    fit, correction = _without_gross_lag(target, cloud, start, plain_fit)
    fault = _clearest_fault(target, fit, correction)
    for _ in range(_MOST_CORRECTIONS):
        if not (isinstance(fault, Explanation) and limits.is_correctable(fault)):
            break
        correction = fault.correction
        fit = _fit(target, cloud.corrected(correction), start, seeds=[fault.layout.poses[fault.layout.main_bone]])
        fault = _clearest_fault(target, fit, correction)
    if fit is not plain_fit and (split := _bump_instead(target, fit)):
        fit = plain_fit
        correction = Correction()
        fault = split
    found = Study(
        target=target,
        start=start,
        fit=fit,
        mirrored=find_mirrored(target, fit.cloud.points, fit.best),
        correction=correction,
        fault=fault,
    )
    if cloud.frames is not None:
        found = replace(found, bump=found.watch().check(cloud.frames))
    if not (found.bump or found.fault):
        found = replace(found, second_fit=second_fit(target, fit.cloud, fit.left_out, fit.best, correction))
    if cloud.frames is not None and not (found.fault or found.moved_marker()):
        late = LateFrames(target, fit.cloud, fit.best, correction)
        late_bump = late.bump()
        found = replace(found, late_bump=late_bump, unseen_moves=[] if late_bump else late.unseen_moves())
    return found


def study_since_bump(scan: AnyScan, target: Target, start: Matrix | None = None) -> Study:
    """As `study`, but if the reference marker has moved, of the frames since it last did."""
    found = study(scan, target, start)
    first = 0
    while isinstance(scan, FrameSurfaces) and (bump := found.moved_marker()) and bump.frame > 0:
        first += bump.frame
        found = replace(study(scan.where(slice(first, None)), target, start), first_frame=first)
    return found


def is_near(layout: BoneLayout, start: Matrix, points: Array) -> bool:
    """Whether a layout lies as near a rough pose as the user promises that the truth does."""
    pose = layout.poses[layout.main_bone]
    centre = np.median(points[layout.owner == layout.main_bone], axis=0)
    return bool(shifts_mm(pose, start, centre) < limits.START_MM and angles_deg(pose, start) < limits.START_DEG)


def _fit(target: Target, cloud: Cloud, start: Matrix | None, seeds: list[Matrix]) -> Fit:
    """Search, and if part of the scan is plainly something else, search again without it."""
    seeds = seeds if start is None else [start, *seeds]
    best, others = _chosen(target, cloud.points, find_layouts(target, cloud.points, seeds, thorough=True), start)
    left_out = foreign(cloud.points, best)
    own = cloud.where(~left_out)
    if left_out.mean() > _LEAST_LEFTOVER_SHARE:
        layouts = find_layouts(target, own.points, [*seeds, best.poses[best.main_bone]])
        best, others = _chosen(target, own.points, layouts, start)
    elif left_out.any():
        best, *others = (layout.where(~left_out) for layout in (best, *others))
    best = settled(target, own.points, best)
    best = best.refitted(target, own.points, np.full(6, 1.5 * roughness_mm(best.distances_mm)))
    return Fit(own, cloud.where(left_out), best, others)


def _chosen(
    target: Target, points: Array, layouts: list[BoneLayout], start: Matrix | None
) -> tuple[BoneLayout, list[BoneLayout]]:
    """The layout to report, and the others. It is near the start, and on a picked bone unless that is clearly wrong."""
    allowed = layouts
    if start is not None:
        allowed = [layout for layout in layouts if is_near(layout, start, points)]
        allowed = allowed or [BoneLayout.measured(target, points, dict.fromkeys(layouts[0].poses, start))]
    best = allowed[0]
    picked = np.array([bone.picked for bone in target.bones])
    for layout in allowed:
        if np.count_nonzero(picked[layout.owner] & (layout.distances_mm < 3)) >= FEWEST_POINTS:
            if not lead(points, best.distances_mm, layout.distances_mm).exceeds(*limits.CLEAR_LEAD):
                best = layout
            break
    return best, [layout for layout in layouts if layout is not best]


def _without_gross_lag(target: Target, cloud: Cloud, start: Matrix | None, plain: Fit) -> tuple[Fit, Correction]:
    """The fit with the lag undone that the scan shows by itself, if that is far better than the plain fit.

    A long lag smears a spine by half a level. The plain fit is then no place to start looking for it from.
    """
    if roughness_mm(plain.best.distances_mm) < _SMEARED_MM or not (lag_s := sharpest_lag_s(cloud)):
        return plain, Correction()
    correction = Correction(lag_s=lag_s)
    corrected = cloud.corrected(correction)
    fit = _fit(target, corrected, start, seeds=[])
    own_mm = fit.best.on(target, corrected.points).distances_mm
    if lead(cloud.points, own_mm, plain.best.on(target, cloud.points).distances_mm).exceeds(*limits.GROSS_LAG_LEAD):
        return fit, correction
    return plain, Correction()


def _bump_instead(target: Target, corrected: Fit) -> Split | None:
    """The bump that explains a scan better than its correction does, if any.

    In a sweep to and fro, a bump at the turn is much like a lag. The first fit may hide that, with some of its bones
    on the early frames and some on the late ones. So the corrected fit's joints are used.
    """
    cloud = corrected.cloud.corrected(Correction())
    assert cloud.frame is not None
    split = split_in_time(target.whole, cloud.frame, corrected.best.in_ct(cloud.points), corrected.best.distances_mm)
    return split if split and limits.outdoes_correction(split) else None


def _clearest_fault(target: Target, fit: Fit, correction: Correction) -> Explanation | Split | None:
    """Of the faults that matter, the one that explains most. One fault mimics others, but less well."""
    parts = splits(target.whole, fit.cloud, fit.best.in_ct(fit.cloud.points))
    faults: list[Explanation | Split] = [*explain(target, fit.cloud, [fit.best, *fit.others], correction), *parts]
    faults = list(filter(limits.matters, faults))
    if faults:  # A slight bump does little harm, but to correct it as if it were a lag would do more.
        faults += [split for split in parts if limits.is_clear(split)]
    return max(faults, key=limits.explanatory_power, default=None)
