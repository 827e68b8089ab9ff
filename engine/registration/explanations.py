"""Tries each fault that could explain a scan's misfit, at many sizes, with the pose fitted again for each.

A smaller scan has smaller distances whatever its shape, so distances are always taken back to the scan's own scale.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.registration.corrections import Correction, frame_interval_s
from sonostream.engine.registration.evidence import FINE_SCALE_MM, Lead, lead, roughness_mm
from sonostream.engine.registration.field import cost
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.layout import FEWEST_POINTS, BoneLayout
from sonostream.engine.registration.poses import mean_shift_mm, translation
from sonostream.engine.registration.scan import Cloud
from sonostream.engine.registration.target import Target

_COARSE_POINTS = 300
_FINE_POINTS = 1200


class Fault(Enum):
    LAG_S = auto()
    LAG_FRAMES = auto()
    SOUND_SPEED = auto()
    IMAGE_SCALE = auto()
    CT_SCALE = auto()
    DEPTH_OFFSET = auto()


def _both_ways(*sizes: float) -> Array:
    return np.array(sorted([0, *sizes, *(-size for size in sizes)]))


# A lag is counted in frames, a scale by its logarithm, and an offset in millimetres.
_SIZES = {
    Fault.LAG_S: _both_ways(1.5, 4, 7, 11, 16),
    Fault.LAG_FRAMES: _both_ways(1.5, 4, 7, 11, 16),
    Fault.SOUND_SPEED: _both_ways(0.04, 0.1),
    Fault.IMAGE_SCALE: _both_ways(0.05, 0.13, 0.24, 0.38, 0.55),
    Fault.CT_SCALE: _both_ways(0.03, 0.07, 0.12, 0.2),
    Fault.DEPTH_OFFSET: _both_ways(2, 5),
}


@dataclass(frozen=True)
class Explanation:
    """The size of one fault at which the scan fits best.

    factor: for a fault of scale, what the scan must be enlarged by. For any other, 1.
    correction: what places the frames with this fault and the earlier ones undone.
    lead: of the fit with the fault undone, over the one without.
    shift_mm: how far undoing it may move the CT, at the scanned bone.
    """

    fault: Fault
    factor: float
    correction: Correction
    lead: Lead
    shift_mm: float
    layout: BoneLayout


def explain(target: Target, cloud: Cloud, layouts: list[BoneLayout], correction: Correction) -> list[Explanation]:
    """The best size of each fault that this scan can show, from the one that explains most.

    cloud: placed by `correction`. layouts: of that cloud, best first.
    """
    faults = [Fault.CT_SCALE]
    if cloud.frames is not None:
        faults += [Fault.SOUND_SPEED, Fault.IMAGE_SCALE, Fault.DEPTH_OFFSET]
    if cloud.frames is not None and cloud.frames.can_show_lag():
        faults.append(Fault.LAG_S)
    if cloud.frames is not None and cloud.frames.has_own_times() and _is_uneven(cloud.frames):
        faults.append(Fault.LAG_FRAMES)
    coarse = _Refit(target, cloud, layouts, _COARSE_POINTS)
    fine = _Refit(target, cloud, layouts, _FINE_POINTS)
    plain = fine.fit(fine.cloud.points, 1.0, [layouts[0]], annealed=False)
    explanations = [_best_size(fault, coarse, fine, plain, correction) for fault in faults]
    return sorted(explanations, key=lambda explanation: explanation.layout.cost(fine.scale_mm))


def _is_uneven(frames: FrameSurfaces) -> bool:
    """Whether frames come so unevenly that a lag in frames differs from one in seconds."""
    return bool(np.abs(np.diff(frames.times_s) / frame_interval_s(frames) - 1).mean() > 0.05)


class _Refit:
    """Fits the first points of a cloud again, after they were moved. Each keeps the bone that it had."""

    def __init__(self, target: Target, cloud: Cloud, layouts: list[BoneLayout], count: int) -> None:
        best = layouts[0]
        count *= 1 if len(best.poses) == 1 else 2
        self.cloud = cloud.where(slice(count))
        self.starts = layouts[:8] if len(target.bones) == 1 else layouts[:1]
        self.scale_mm = roughness_mm(best.distances_mm, FINE_SCALE_MM)
        self._target = target
        self._owner = best.owner[:count]

    def fit(self, points: Array, factor: float, starts: list[BoneLayout], annealed: bool) -> BoneLayout:
        """The best layout of the moved points, with distances at the scan's own scale.

        starts: layouts of the points as they were, if annealed, or else of points moved much like these.
        """
        scales_mm = np.geomspace(4 if annealed else 2 * self.scale_mm, 1.5 * self.scale_mm, 10)
        poses = dict(starts[0].poses)
        distances_mm = np.full(len(points), np.inf)
        for bone in poses:
            own = self._owner == bone
            if np.count_nonzero(own) < FEWEST_POINTS:
                continue
            seeds = np.array([start.poses[bone] for start in starts])
            if annealed:
                seeds = seeds @ translation(np.mean(self.cloud.points[own] - points[own], axis=0))
            fitted, distances = self._target.bones[bone].field.fit(seeds, points[own], scales_mm)
            best = cost(distances / factor, self.scale_mm).mean(axis=1).argmin()
            poses[bone] = fitted[best]
            distances_mm[own] = distances[best] / factor
        return BoneLayout(poses, self._owner, distances_mm, starts[0].parents)


def _best_size(fault: Fault, coarse: _Refit, fine: _Refit, plain: BoneLayout, correction: Correction) -> Explanation:
    centre = coarse.cloud.points.mean(axis=0)

    def fitted(refit: _Refit, size: float, starts: list[BoneLayout], annealed: bool) -> BoneLayout:
        factor = _factor(fault, size)
        if fault is Fault.CT_SCALE:
            points = centre + factor * (refit.cloud.points - centre)
        else:
            points = refit.cloud.corrected(_with_fault(correction, fault, size, refit.cloud)).points
        return refit.fit(points, factor, starts, annealed)

    sizes = _SIZES[fault]
    layouts = [fitted(coarse, size, coarse.starts, annealed=True) for size in sizes]
    best = int(np.argmin([layout.cost(coarse.scale_mm) for layout in layouts]))
    step = float(np.gradient(sizes)[best]) / 2
    size, layout = _descend(
        lambda size, start: fitted(fine, size, [start], annealed=False), sizes[best], step, layouts[best], fine.scale_mm
    )
    main = plain.main_bone
    points = fine.cloud.points
    shift_mm = mean_shift_mm(layout.poses[main], plain.poses[main], points[plain.owner == main])
    if fault is Fault.IMAGE_SCALE:
        # The image may have been scaled about its corner. No fit can see the shift that this adds.
        shift_mm = float(np.hypot(shift_mm, size * _half_width_mm(fine.cloud)))
    return Explanation(
        fault=fault,
        factor=_factor(fault, size),
        correction=_with_fault(correction, fault, size, fine.cloud),
        lead=lead(points, layout.distances_mm, plain.distances_mm, FINE_SCALE_MM),
        shift_mm=shift_mm,
        layout=layout,
    )


def _half_width_mm(cloud: Cloud) -> float:
    """How far the middle of the probe's face lies from the image's first column."""
    assert cloud.frames is not None
    return float(cloud.frames.face_px[0, 0] * np.linalg.norm(cloud.frames.image_to_reference[0, :3, 0]))


def _descend(
    fitted: Callable[[float, BoneLayout], BoneLayout], size: float, step: float, start: BoneLayout, scale_mm: float
) -> tuple[float, BoneLayout]:
    """The size of least cost near this one, by parabolas through three sizes. A small gain is not followed up."""
    layout = fitted(size, start)
    for _ in range(3):
        below, above = (fitted(size + side * step, layout) for side in (-1, 1))
        low, middle, high = (one.cost(scale_mm) for one in (below, layout, above))
        curvature = low - 2 * middle + high
        move = np.clip((low - high) / (2 * curvature), -1.5, 1.5) if curvature > 0 else np.sign(low - high)
        moved = fitted(size + move * step, min((below, layout, above), key=lambda one: one.cost(scale_mm)))
        tried = [(size, layout), (size - step, below), (size + step, above), (size + move * step, moved)]
        size, layout = min(tried, key=lambda pair: pair[1].cost(scale_mm))
        if middle - layout.cost(scale_mm) < 0.03 and abs(size) < step:
            break
        step /= 2
    return float(size), layout


def _factor(fault: Fault, size: float) -> float:
    return 1.0 if fault in (Fault.LAG_S, Fault.LAG_FRAMES, Fault.DEPTH_OFFSET) else float(np.exp(size))


def _with_fault(correction: Correction, fault: Fault, size: float, cloud: Cloud) -> Correction:
    match fault:
        case Fault.LAG_S if cloud.frames is not None:
            return replace(correction, lag_s=correction.lag_s + size * frame_interval_s(cloud.frames))
        case Fault.LAG_FRAMES:
            return replace(correction, lag_frames=correction.lag_frames + size)
        case Fault.SOUND_SPEED:
            return replace(correction, depth_factor=correction.depth_factor * _factor(fault, size))
        case Fault.DEPTH_OFFSET:
            return replace(correction, depth_offset_mm=size)
        case Fault.IMAGE_SCALE:
            return replace(correction, image_factor=correction.image_factor * _factor(fault, size))
    return correction
