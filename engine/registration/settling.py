"""Gives each bone of a chosen layout a second, finer search for its pose.

Bones are first placed while their neighbours' points are not yet known, and at the roughness of one pose for all.
That is enough for a well-scanned bone. One with few points can end on false echoes, or on its neighbour's.
"""

import numpy as np

from sonostream.engine.arrays import Array, Matrix, cell_numbers, transform_points
from sonostream.engine.registration.evidence import FINE_SCALE_MM, roughness_mm
from sonostream.engine.registration.field import cost
from sonostream.engine.registration.layout import FEWEST_POINTS, BoneLayout, joint_starts, within_joint
from sonostream.engine.registration.poses import angles_deg, shifts_mm
from sonostream.engine.registration.target import Target

_REACH_MM = 8.0
_STARTS = 128
_SEARCHING_POINTS = 80
_POINTS = 400
_PATCH_MM = 6.0
_LIKELY_TURN_DEG = 8.0
_LIKELY_SHIFT_MM = 3.0


def settled(target: Target, points: Array, layout: BoneLayout) -> BoneLayout:
    """The layout with each bone in its likeliest pose, given its neighbour's and the points that no other explains."""
    scale_mm = roughness_mm(layout.distances_mm, FINE_SCALE_MM)
    for bone, parent in layout.parents.items():
        others = {other: pose for other, pose in layout.poses.items() if other != bone}
        is_free = BoneLayout.measured(target, points, others).distances_mm > 3 * scale_mm
        pose = _likeliest_pose(target, bone, parent, layout, points[is_free], scale_mm)
        layout = BoneLayout.measured(target, points, layout.poses | {bone: pose}, layout.parents)
    return layout


def _likeliest_pose(
    target: Target, bone: int, parent: int, layout: BoneLayout, points: Array, scale_mm: float
) -> Matrix:
    """The fit's evidence counts by patch, so the joint's likely movement matters only for a bone that has few."""
    field = target.bones[bone].field
    neighbour = layout.poses[parent]
    seeds = np.array([layout.poses[bone], neighbour])
    nearest_mm = np.min([field.distances(transform_points(seed, points)) for seed in seeds], axis=0, initial=np.inf)
    points = points[nearest_mm < _REACH_MM][:_POINTS]
    if len(points) < FEWEST_POINTS:
        return layout.poses[bone]
    starts = joint_starts(neighbour[None], transform_points(neighbour, points).mean(axis=0), _STARTS, spread=0.6)
    poses, distances = field.fit(starts, points[:_SEARCHING_POINTS], np.geomspace(2, 1.5 * scale_mm, 10))
    poses = poses[np.argsort(cost(distances, scale_mm).mean(axis=1))[:14]]
    poses = field.fit(np.concatenate([seeds, poses]), points, np.full(8, 1.5 * scale_mm))[0]
    poses = np.concatenate([seeds, poses])
    distances = field.fit(poses, points, np.empty(0))[1]

    joint = target.joint(bone, parent)
    shift_mm = shifts_mm(poses, neighbour, transform_points(np.linalg.inv(neighbour), joint.centre))
    strain = np.hypot(angles_deg(poses, neighbour) / _LIKELY_TURN_DEG, shift_mm / _LIKELY_SHIFT_MM)
    patches = cell_numbers(points, _PATCH_MM).max() + 1
    costs = patches * cost(distances, scale_mm).mean(axis=1) + strain**2 / 2
    return np.asarray(poses[np.where(within_joint(poses, neighbour, joint), costs, np.inf).argmin()])
