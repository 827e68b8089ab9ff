"""A layout: a pose for each of a CT's bones, and the scan's points shared among them.

Bones are placed one after another, from the one that the scan fits best. Each starts from its neighbour's pose,
and may leave it only as far as a joint allows.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.registration.evidence import roughness_mm
from sonostream.engine.registration.field import cost
from sonostream.engine.registration.poses import angles_deg, moves_about, shifts_mm
from sonostream.engine.registration.target import Joint, Target

FEWEST_POINTS = 24
_JOINT_TURN_DEG = 35.0
_JOINT_SHIFT_MM = 14.0
_REACH_MM = 10.0
_REACH_PER_MM = 0.35  # A bone's far end swings farther than its joint.
_TOUCHING_MM = 8.0
_LEAST_GAIN = 0.05
_MOST_BONES = 16
_PLACING_POINTS = 1200
_STARTS = 96
_PLACING_SCALES_MM = np.array([6, 4, 3, 2, 2, 1.5, 1, 1, 1])


@dataclass(frozen=True)
class BoneLayout:
    """One way to lay a CT on a scan's points.

    poses: `reference_to_ct` for each bone that the scan reaches, by the bone's index in the target.
    owner: (n,), the bone that each point is nearest to. distances_mm: (n,), how near.
    parents: for each bone but the first, the neighbour that it was placed from.
    """

    poses: dict[int, Matrix]
    owner: Array
    distances_mm: Array
    parents: dict[int, int]

    @classmethod
    def measured(
        cls, target: Target, points: Array, poses: dict[int, Matrix], parents: dict[int, int] | None = None
    ) -> "BoneLayout":
        """Share the points among bones in these poses."""
        distances = _distances(target, points, poses)
        owner = np.array(list(poses))[distances.argmin(axis=0)]
        return cls(poses, owner, distances.min(axis=0), parents or {})

    @property
    def main_bone(self) -> int:
        """The bone with the most points that fit."""
        return int(np.bincount(self.owner, 1 / (1 + self.distances_mm**2)).argmax())

    def cost(self, scale_mm: float) -> float:
        return float(cost(self.distances_mm, scale_mm).mean())

    def in_ct(self, points: Array) -> Array:
        """The points in the CT's frame, each by its own bone's pose. That undoes any movement of the joints."""
        moved = np.empty_like(points)
        for bone, pose in self.poses.items():
            own = self.owner == bone
            moved[own] = transform_points(pose, points[own])
        return moved

    def offsets(self, target: Target, points: Array) -> Array:
        """(n, 3): how each point lies from its bone's surface, in the points' own frame."""
        offsets = np.zeros_like(points)
        for bone, pose in self.poses.items():
            own = self.owner == bone
            directions, distances_mm = target.bones[bone].field.offsets(transform_points(pose, points[own]))
            offsets[own] = directions @ pose[:3, :3] * distances_mm[:, None]
        return offsets

    def refitted(self, target: Target, points: Array, scales_mm: Array) -> "BoneLayout":
        """Fit each bone to its own points, and share them out again."""
        poses = dict(self.poses)
        for bone, pose in self.poses.items():
            own = self.owner == bone
            if np.count_nonzero(own & (self.distances_mm < 3 * scales_mm[0])) < FEWEST_POINTS:
                continue
            fitted = target.bones[bone].field.fit(pose[None], points[own], scales_mm)[0]
            parent = self.parents.get(bone)
            if parent is None or within_joint(fitted, poses[parent], target.joint(bone, parent))[0]:
                poses[bone] = fitted[0]
        return BoneLayout.measured(target, points, poses, self.parents)

    def where(self, chosen: Array) -> "BoneLayout":
        """The same poses, with some of the points."""
        return BoneLayout(self.poses, self.owner[chosen], self.distances_mm[chosen], self.parents)

    def on(self, target: Target, points: Array) -> "BoneLayout":
        """The same poses, with other points."""
        return BoneLayout.measured(target, points, self.poses, self.parents)


def articulate(target: Target, points: Array, pose: Matrix) -> BoneLayout:
    """Give each bone its own pose, starting from one for them all."""
    some = points[:_PLACING_POINTS]
    waiting = dict.fromkeys(_bones_in_reach(target, transform_points(pose, some)), pose)
    joint_fit = BoneLayout.measured(target, some, waiting)
    scale_mm = min(roughness_mm(joint_fit.distances_mm), 1.5)
    placed: dict[int, Matrix] = {}
    parents: dict[int, int] = {}
    unclaimed = np.ones(len(some), bool)
    bone = joint_fit.main_bone
    seeds = pose[None]
    joint = Joint(target.bones[bone].centre, gap_mm=10.0)
    while True:
        del waiting[bone]
        placed[bone] = _place(target, bone, some[unclaimed], seeds, joint, waiting, scale_mm)
        if not waiting:
            break
        unclaimed &= _distances(target, some, {bone: placed[bone]})[0] > 1 + scale_mm
        pairs = [(one, other) for one in waiting for other in placed]
        bone, parent = min(pairs, key=lambda pair: target.joint(*pair).gap_mm)
        parents[bone] = parent
        seeds = np.array([placed[parent], pose])
        joint = target.joint(bone, parent)
    layout = _with_true_joints(target, some, BoneLayout.measured(target, some, placed, parents), scale_mm)
    return layout.refitted(target, some, np.full(6, 1.5 * roughness_mm(layout.distances_mm))).on(target, points)


def _with_true_joints(target: Target, points: Array, layout: BoneLayout, scale_mm: float) -> BoneLayout:
    """Bones may touch without a joint, as knees do. So where three touch in a ring, each tries both others."""
    for bone, other in itertools.product(layout.parents, layout.poses):
        parent = layout.parents[bone]
        if other in (bone, parent):
            continue
        joint = target.joint(bone, other)
        if max(joint.gap_mm, target.joint(parent, other).gap_mm) > _TOUCHING_MM:
            continue
        rest = {one: pose for one, pose in layout.poses.items() if one != bone}
        unclaimed = _distances(target, points, rest).min(axis=0) > 1 + scale_mm
        pose = _place(target, bone, points[unclaimed], layout.poses[other][None], joint, {}, scale_mm)
        tried = BoneLayout.measured(target, points, layout.poses | {bone: pose}, layout.parents | {bone: other})
        if tried.cost(scale_mm) < layout.cost(scale_mm) - _LEAST_GAIN:
            layout = tried
    return layout


def within_joint(poses: Array, neighbour: Matrix, joint: Joint) -> Array:
    """Whether a joint lets a bone have each of these poses, given its neighbour's."""
    in_reference = transform_points(np.linalg.inv(neighbour), joint.centre)
    shifted = shifts_mm(poses, neighbour, in_reference) > _JOINT_SHIFT_MM + joint.gap_mm / 2
    return np.asarray(~shifted & (angles_deg(poses, neighbour) <= _JOINT_TURN_DEG))


def joint_starts(seeds: Array, pivot: Array, count: int = _STARTS, spread: float = 1.0) -> Array:
    """The seeds, and poses that a joint at this point of the CT could take them to. spread: scales its moves."""
    rng = np.random.default_rng(0)
    moves = moves_about(pivot, rng.normal(0, 9 * spread, (count, 3)), rng.normal(0, 2.5 * spread, (count, 3)))
    moves[: len(seeds)] = np.eye(4)
    return np.asarray(moves @ np.resize(seeds, (count, 4, 4)))


def _place(
    target: Target,
    bone: int,
    points: Array,
    seeds: Array,
    joint: Joint,
    waiting: dict[int, Matrix],
    scale_mm: float,
) -> Matrix:
    """The best pose of one bone. The first seed is its neighbour's pose, which it keeps if it finds too few points."""
    if len(points) < FEWEST_POINTS:
        return np.asarray(seeds[0])
    field = target.bones[bone].field
    own_mm = np.min([field.distances(transform_points(seed, points)) for seed in seeds], axis=0)
    arms_mm = np.linalg.norm(transform_points(seeds[0], points) - joint.centre, axis=1)
    in_reach = own_mm < _REACH_MM + _REACH_PER_MM * arms_mm
    if waiting:
        in_reach &= own_mm < _distances(target, points, waiting).min(axis=0) + 2
    points = points[in_reach]
    if len(points) < FEWEST_POINTS:
        return np.asarray(seeds[0])
    starts = joint_starts(seeds, joint.centre)
    swing_mm = float(np.median(own_mm[in_reach]))
    if swing_mm > _PLACING_SCALES_MM[0]:
        starts = field.fit(starts, points[:64], np.geomspace(swing_mm, _PLACING_SCALES_MM[0], 4))[0]
    poses, distances = field.fit(starts, points[:64], _PLACING_SCALES_MM)
    allowed = within_joint(poses, seeds[0], joint)
    best = np.argsort(cost(distances, scale_mm).mean(axis=1) + 100 * ~allowed)[:8]
    poses, distances = field.fit(poses[best], points[:300], np.full(8, 1.5 * scale_mm))
    allowed = within_joint(poses, seeds[0], joint)
    if not allowed.any():
        return np.asarray(seeds[0])
    return np.asarray(poses[allowed][cost(distances[allowed], scale_mm).mean(axis=1).argmin()])


def _bones_in_reach(target: Target, points_in_ct: Array) -> list[int]:
    """The bones that some of the points are near, and those of their picked neighbours that could swing to any."""
    some = points_in_ct[:200]
    distances = np.array([bone.outline_tree.query(some, distance_upper_bound=150)[0] for bone in target.bones])
    swings_mm = np.array([_REACH_MM + 2 * _REACH_PER_MM * bone.spreads_mm[2] for bone in target.bones])
    nearly_nearest = distances <= distances.min(axis=0) + 5
    counts = (nearly_nearest & (distances < swings_mm[:, None])).sum(axis=1)
    most_first = np.argsort(-counts, kind="stable")[:_MOST_BONES]
    return [int(bone) for bone in most_first if counts[bone] >= 2] or [int(distances.min(axis=1).argmin())]


def _distances(target: Target, points: Array, poses: dict[int, Matrix]) -> Array:
    """(bones, points)."""
    return np.array(
        [target.bones[bone].field.distances(transform_points(pose, points)) for bone, pose in poses.items()]
    )
