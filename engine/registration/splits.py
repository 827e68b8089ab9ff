"""Fits two parts of a scan apart: early and late frames, two beam directions, or two sides.

One rigid scan of one rigid bone gains little from that. Points here are in the CT's frame, at the pose under test.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.registration.candidates import GAP_MM
from sonostream.engine.registration.evidence import FINE_SCALE_MM, Lead, lead, roughness_mm
from sonostream.engine.registration.field import DistanceField, cost
from sonostream.engine.registration.poses import mean_shift_mm, principal_axes, translation
from sonostream.engine.registration.scan import Cloud, groups

_POINTS = 1500
_FEWEST_POINTS = 40
_SEARCHING_POINTS = 250
_TIME_SHARES = (0.12, 0.3, 0.5, 0.7, 0.88)
_LEAST_BEAM_ANGLE_DEG = 12.0


class Divide(Enum):
    TIME = auto()
    BEAM = auto()
    PLACE = auto()


@dataclass(frozen=True)
class Split:
    """What two parts gain from poses of their own.

    lead, shift_mm: of the part that gains more clearly, and how far it moves.
    overall_ratio: the lead over the whole scan, at the scale of an `Explanation`'s.
    apart_mm: how far the two poses disagree.
    roughness_mm: of the scan, with both poses.
    frame: for a split in time, the first frame of the later part.
    """

    divide: Divide
    lead: Lead
    shift_mm: float
    overall_ratio: float
    apart_mm: float
    roughness_mm: float
    frame: int | None = None


def splits(field: DistanceField, cloud: Cloud, points_in_ct: Array) -> list[Split]:
    """The best split of each kind that this scan allows."""
    cloud = cloud.where(slice(_POINTS))
    points_in_ct = points_in_ct[:_POINTS]
    parts = _Parts(field, points_in_ct, field.distances(points_in_ct))
    found = [parts.best(Divide.PLACE, _sides(parts.points))]
    beams = cloud.beams()
    if beams is not None and cloud.frame is not None:
        found += [parts.best(Divide.BEAM, _beam_halves(beams)), parts.in_time(cloud.frame)]
    return [split for split in found if split]


def split_in_time(field: DistanceField, frame: Array, points_in_ct: Array, rival_mm: Array) -> Split | None:
    """The best split into early and late frames, with its leads over another fit that has these distances."""
    return _Parts(field, points_in_ct[:_POINTS], rival_mm[:_POINTS]).in_time(frame[:_POINTS])


def _sides(points: Array) -> Iterator[Array]:
    group = groups(points, GAP_MM)
    yield from (group == number for number in (0, 1) if 0.1 < np.mean(group == number) < 0.9)
    _, across, along = principal_axes(points) @ points.T
    yield across > np.median(across)
    yield from (along > np.percentile(along, percent) for percent in (25, 50, 75))


def _beam_halves(beams: Array) -> Iterator[Array]:
    leaning = beams @ principal_axes(beams)[2]
    if 2 * np.degrees(leaning.std()) > _LEAST_BEAM_ANGLE_DEG:
        yield leaning > leaning.mean()


class _Parts:
    """Fits the parts of some points apart. distances_mm: of the fit that a split is compared with."""

    def __init__(self, field: DistanceField, points: Array, distances_mm: Array) -> None:
        self.points = points
        self._field = field
        self._distances_mm = distances_mm
        self._scale_mm = roughness_mm(self._distances_mm, FINE_SCALE_MM)
        slides = np.concatenate([principal_axes(points) * mm for mm in (5, -5)])
        self._seeds = np.array([np.eye(4), *map(translation, slides)])

    def best(self, divide: Divide, masks: Iterator[Array]) -> Split | None:
        """The split that gains most, of those into a mask and the rest."""
        tried = [(mask, self._poses(mask)) for mask in masks if self._divides(mask)]
        if not tried:
            return None
        return self._split(divide, *min(tried, key=lambda pair: self._cost(*pair)))

    def in_time(self, frame: Array) -> Split | None:
        """The best split into early and late frames. Given two poses, the best moment is found exactly."""
        in_order = np.argsort(frame, kind="stable")
        tried = []
        for share in _TIME_SHARES:
            late = frame >= np.quantile(frame, share)
            if self._divides(late):
                poses = self._poses(late)
                early_costs, late_costs = (cost(self._under(pose), self._scale_mm) for pose in poses)
                first = frame[in_order[np.cumsum((early_costs - late_costs)[in_order]).argmin()]] + 1
                tried.append((frame >= first if self._divides(frame >= first) else late, poses))
        if not tried:
            return None
        late, poses = min(tried, key=lambda pair: self._cost(*pair))
        return self._split(Divide.TIME, late, self._poses(late, poses), int(frame[late].min()))

    def _divides(self, mask: Array) -> bool:
        return _FEWEST_POINTS <= int(mask.sum()) <= len(mask) - _FEWEST_POINTS

    def _poses(self, second: Array, known: tuple[Matrix, Matrix] | None = None) -> tuple[Matrix, Matrix]:
        """The best pose of the points outside the mask, and of those in it."""
        poses = []
        for index, part in enumerate((~second, second)):
            points = self.points[part]
            seeds = self._field.fit(self._seeds, points[:64], np.geomspace(6, 1, 8))[0]
            seeds = np.array([known[index] if known else np.eye(4), *seeds])
            count = None if known else _SEARCHING_POINTS
            fitted, distances = self._field.fit(seeds, points[:count], np.full(6, 1.5 * self._scale_mm))
            poses.append(fitted[cost(distances, self._scale_mm).mean(axis=1).argmin()])
        return poses[0], poses[1]

    def _under(self, pose: Matrix) -> Array:
        return self._field.distances(transform_points(pose, self.points))

    def _distances(self, second: Array, poses: tuple[Matrix, Matrix]) -> Array:
        return np.where(second, self._under(poses[1]), self._under(poses[0]))

    def _cost(self, second: Array, poses: tuple[Matrix, Matrix]) -> float:
        return float(cost(self._distances(second, poses), self._scale_mm).mean())

    def _split(self, divide: Divide, second: Array, poses: tuple[Matrix, Matrix], frame: int | None = None) -> Split:
        distances_mm = self._distances(second, poses)
        parts = [self.points[part] for part in (~second, second)]
        leads = [
            lead(self.points[part], distances_mm[part], self._distances_mm[part], FINE_SCALE_MM)
            for part in (~second, second)
        ]
        clearer = int(leads[1].ratio > leads[0].ratio)
        return Split(
            divide=divide,
            lead=leads[clearer],
            shift_mm=mean_shift_mm(poses[clearer], np.eye(4), parts[clearer]),
            overall_ratio=lead(self.points, distances_mm, self._distances_mm, FINE_SCALE_MM).ratio,
            apart_mm=min(mean_shift_mm(poses[0], poses[1], part) for part in parts),
            roughness_mm=roughness_mm(distances_mm),
            frame=frame,
        )
