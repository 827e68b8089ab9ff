"""Whether a stretch of frames agrees with a registration, or has a pose of its own.

A short stretch always fits a little better on its own, since its frames share the tracker's and the bone model's
errors. So its own best pose is compared, not with the registration, but with the registration after a slight nudge.
Points here are in the CT's frame, at the registration's pose.
"""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.registration import limits
from sonostream.engine.registration.accuracy import Hold
from sonostream.engine.registration.evidence import FINE_SCALE_MM, lead, roughness_mm
from sonostream.engine.registration.field import DistanceField, cost
from sonostream.engine.registration.poses import (
    angles_deg,
    mean_shifts_mm,
    principal_axes,
    small_move,
    squared_motion,
    translation,
)
from sonostream.engine.registration.search import search, search_shifts

FEWEST_POINTS = 40
_POINTS = 600
_SEARCHING_POINTS = 100
_LEAST_ROUGHNESS_MM = 0.15
_SLIDES_MM = (-10, -4, 4, 10)
_LEAST_OFF_SHARE = 0.3  # With less off the CT, the bone cannot have moved far.
_LARGEST_TURN_DEG = 25.0
_LARGEST_MM = 100.0
_LIKELY_TURN_DEG = 18.0
_LIKELY_MM = 60.0
_TURN_COST = 0.15
_UNBEATEN_COST = 0.04
_STANDING_OUT_RATIO = 1.07
_MOST_PERCENT = 75
_MOST_STRAYING = 1.4  # Times as far as most of the whole scan lies from the CT.
_PROBING_POINTS = 300
_PROBED_DIRECTIONS = 2
_PROBED_MM = (4.5, 7.0, 10.0, 14.0, 20.0, 28.0, 40.0)
_RIVAL_MM = 8.0
_NUDGE_STIFFNESS = 0.3
_CHANCE_LEAD_PER_MM = 0.45  # Of roughness. About one sound stretch in a hundred gains more.
_MOST_LOST_SHARE = 0.12
_AS_GOOD_COST = 0.03
_BRIEF_FRAMES = 50
_AS_WELL_RATIO = 0.98


class OwnPose(NamedTuple):
    """Where a stretch fits the CT best, of the poses that a knock could have given it.

    move: takes its points there.
    apart_mm: how far that is from the registration's pose, on average. Along a shaft, it is the least that fits.
    strength: how much it gains there, as a multiple of what chance allows.
    is_decisive: whether it fits there clearly better than anywhere else that was tried.
    is_unbeaten: whether it fits there as the whole scan does, and no better in any pose at all.
    """

    move: Matrix
    apart_mm: float
    strength: float
    is_decisive: bool
    is_unbeaten: bool

    @property
    def knock_size(self) -> float:
        """How hard a knock the move would take. Most are under 1."""
        return float(np.hypot(self.apart_mm / _LIKELY_MM, angles_deg(self.move, np.eye(4)) / _LIKELY_TURN_DEG))


class FrameStretch:
    """The points of some consecutive frames.

    scan_distances_mm: those of the whole scan from the CT, which show how tightly its bone should fit.
    frame_count: the more frames the points come from, the slighter a difference between two fits can be told.
    """

    def __init__(self, field: DistanceField, points: Array, scan_distances_mm: Array, frame_count: int = 1) -> None:
        self._as_good_cost = _AS_GOOD_COST * float(np.clip(_BRIEF_FRAMES / frame_count, 0.15, 1))
        self.points = np.random.default_rng(0).permutation(points)[:_POINTS]
        self._field = field
        self._roughness_mm = roughness_mm(scan_distances_mm, _LEAST_ROUGHNESS_MM)
        self._most_mm = max(float(np.percentile(scan_distances_mm, _MOST_PERCENT)), self._roughness_mm)
        self._scale_mm = max(self._roughness_mm, FINE_SCALE_MM)
        self._tolerance_mm = max(1.2, 3 * self._roughness_mm)
        self._held_mm = self._nudged_mm(self.points)

    @property
    def off_share(self) -> float:
        """The share of the points that the registration does not explain."""
        return float(np.mean(self._held_mm > self._tolerance_mm))

    @property
    def shows_the_ct(self) -> bool:
        """Whether enough of the points lie on the CT to tell anything of its pose."""
        return int(np.sum(self._held_mm < self._tolerance_mm)) >= max(FEWEST_POINTS, 0.2 * len(self.points))

    def is_near_miss(self) -> bool:
        """Whether much of the stretch is off the CT, but too near it to be another bone."""
        if self.off_share <= _LEAST_OFF_SHARE:
            return False
        return bool(np.median(self._held_mm[self._held_mm > self._tolerance_mm]) < limits.NEIGHBOUR_MM)

    def own_pose(self, anywhere: bool = False) -> OwnPose | None:
        """The best pose that a knock could have given the points, unless it only fits some other bone to the CT.

        Of poses that fit as well, as along a shaft, it is the nearest.

        anywhere: search the whole CT if much lies off it. Otherwise only a move of up to about 15 mm is found.
        """
        field = self._field
        moves = [translation(axis * mm) for axis in principal_axes(self.points) for mm in _SLIDES_MM]
        starts = field.fit(np.array([np.eye(4), *moves]), self.points[:_SEARCHING_POINTS], np.geomspace(4, 1, 8))[0]
        if anywhere and self.off_share > _LEAST_OFF_SHARE:
            starts = np.vstack([starts, search_shifts(field, self.points, _LARGEST_MM), search(field, self.points)])
        poses, distances = field.fit(np.array([np.eye(4), *starts]), self.points, np.full(10, 1.5 * self._scale_mm))
        costs = cost(distances, self._scale_mm).mean(axis=1)
        shifts_mm = mean_shifts_mm(poses, np.eye(4), self.points[:_SEARCHING_POINTS])
        turns_deg = angles_deg(poses, np.eye(4))
        is_knock = (shifts_mm < _LARGEST_MM) & (turns_deg < _LARGEST_TURN_DEG)
        if not is_knock.any():
            return None
        best = np.where(is_knock, costs + _TURN_COST * (turns_deg / _LIKELY_TURN_DEG) ** 2, np.inf).argmin()
        own_mm = distances[best]
        is_tight = roughness_mm(own_mm, least_mm=0) < 1.2 * self._roughness_mm + 0.03
        # After a bump, the new pose explains what the old one did too. A neighbour's pose gives that up.
        lost = (self._held_mm < self._tolerance_mm) & (own_mm > self._tolerance_mm)
        if not is_tight or lost.mean() > _MOST_LOST_SHARE:
            return None
        differs = mean_shifts_mm(poses, poses[best], self.points[:_SEARCHING_POINTS]) > _RIVAL_MM
        rival_mm = distances[np.where(differs, costs, np.inf).argmin()] if differs.any() else self._held_mm
        gain = lead(self.points, own_mm, self._held_mm, FINE_SCALE_MM).ratio - 1
        all_fits = np.percentile(own_mm, _MOST_PERCENT) < _MOST_STRAYING * self._most_mm
        # False echoes fit in no pose, so it is also enough to fit much better than in any other.
        stands_out = all_fits or lead(self.points, own_mm, rival_mm, FINE_SCALE_MM).ratio > _STANDING_OUT_RATIO
        return OwnPose(
            move=poses[best],
            apart_mm=float(shifts_mm[costs < costs[best] + self._as_good_cost].min()),
            strength=gain / (_CHANCE_LEAD_PER_MM * self._roughness_mm),
            is_decisive=lead(self.points, own_mm, rival_mm).exceeds(*limits.CLEAR_LEAD),
            is_unbeaten=bool(stands_out and costs[is_knock].min() < costs.min() + _UNBEATEN_COST),
        )

    def unseen_moves(self, least_strength: float) -> list[Matrix]:
        """The slides and turns after which the points that are on the CT lie about as tightly on it as before.

        Each is the first size that would be noticed, in a direction where the smallest would not.

        least_strength: what a move must lose to be noticed, as an `OwnPose` counts it.
        """
        points = self.points[self._held_mm < self._tolerance_mm][:_PROBING_POINTS]
        held_mm = self._nudged_mm(points)
        hold = Hold(points, *self._field.offsets(points))
        noticed_ratio = 1 + least_strength * _CHANCE_LEAD_PER_MM * self._roughness_mm
        loosest = hold.loosest_moves(_PROBED_DIRECTIONS)
        moves = []
        for direction in (*loosest, *-loosest):
            for size_mm in _PROBED_MM:
                move = small_move(hold.centre, size_mm * direction)
                if angles_deg(move, np.eye(4)) > _LARGEST_TURN_DEG:
                    break
                moved_mm = self._nudged_mm(transform_points(move, points))
                if lead(points, held_mm, moved_mm, FINE_SCALE_MM).ratio > noticed_ratio:
                    break
            if size_mm > _PROBED_MM[0]:
                moves.append(move)
        return moves

    def fits_as_well(self, move: Matrix) -> bool:
        """Whether the points lie on the CT after one given move, and no less tightly than without it."""
        moved_mm = self._nudged_mm(transform_points(move, self.points))
        is_tight = roughness_mm(moved_mm, least_mm=0) < 1.5 * self._roughness_mm
        return is_tight and lead(self.points, moved_mm, self._held_mm, FINE_SCALE_MM).ratio > _AS_WELL_RATIO

    def _nudged_mm(self, points: Array) -> Array:
        """The distances after the move that fits best while each point is also held in its place, as by a spring."""
        centre = points.mean(axis=0)
        arms = points - centre
        springs = _NUDGE_STIFFNESS * squared_motion(arms) + 1e-6 * np.eye(6)
        turn_and_shift = np.zeros(6)
        move = np.eye(4)
        for _ in range(4):
            directions, distances_mm = self._field.offsets(transform_points(move, points))
            weights = 1 / (1 + (distances_mm / (2 * self._scale_mm)) ** 2)
            weights /= weights.sum()
            rows = np.hstack([np.cross(arms, directions), directions])
            slope = rows.T @ (weights * distances_mm) + springs @ turn_and_shift
            turn_and_shift -= np.linalg.solve(rows.T @ (rows * weights[:, None]) + springs, slope)
            move = small_move(centre, turn_and_shift)
        return self._field.distances(transform_points(move, points))
