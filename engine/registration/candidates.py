"""Finds the layouts that fit a scan best, and the points that belong to no bone of the CT."""

from collections.abc import Iterator, Sequence

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.registration.evidence import roughness_mm
from sonostream.engine.registration.field import cost
from sonostream.engine.registration.layout import BoneLayout, articulate
from sonostream.engine.registration.poses import mean_shift_mm, principal_axes, translation
from sonostream.engine.registration.scan import FEWEST_POINTS, groups, neighbours
from sonostream.engine.registration.search import search, search_around
from sonostream.engine.registration.target import Target

MIRROR = np.diag([-1.0, 1.0, 1.0, 1.0])
GAP_MM = 7.0  # Between parts of a scan that are taken to be separate.
_FAR_APART_MM = 120.0
_ARTICULATED = 3
_PART_POINTS = 800
_SAME_START_MM = 12.0
_ASTRAY_MM = 3.0
_MUCH_ASTRAY = 0.15
_TIGHT_MM = 0.45


def find_layouts(
    target: Target, points: Array, seeds: Sequence[Matrix] = (), thorough: bool = False
) -> list[BoneLayout]:
    """The best distinct layouts, best first.

    seeds: poses that are worth trying, as `reference_to_ct`.
    thorough: if much of the scan is left unexplained, search for its parts too. A pose that fits one bone of two
        exactly is lost, in a search for both, to one that lies between them.
    """
    place = groups(points, _FAR_APART_MM)
    layouts = _search_part(target, points, place == 0, seeds)
    if not thorough or np.mean(astray(points, layouts[0].distances_mm)) <= _MUCH_ASTRAY:
        return layouts
    scale_mm = roughness_mm(layouts[0].distances_mm)
    if len(layouts[0].poses) > 1:  # A bone two joints from the first may have been out of reach.
        layouts += [articulate(target, points, pose) for pose in list(layouts[0].poses.values())[1:3]]
    for part in _parts(points, place):
        own = points[part][:_PART_POINTS]
        best = _search_part(target, own, np.ones(len(own), bool), (), rivals=False)[0]
        scale_mm = min(scale_mm, roughness_mm(best.distances_mm))
        layouts.append(best.on(target, points))
        if len(target.bones) > 1:
            layouts.append(articulate(target, points, best.poses[best.main_bone]))
    return sorted(layouts, key=lambda layout: layout.cost(scale_mm))


def find_mirrored(target: Target, points: Array, best: BoneLayout) -> BoneLayout:
    """The best layout of the scan's mirror image, whose points are those that `MIRROR` gives."""
    pose = best.poses[best.main_bone]
    centre = np.median(points, axis=0)
    seeds = []
    for axis in principal_axes(points)[:2]:
        reflection = np.eye(4)
        reflection[:3, :3] -= 2 * np.outer(axis, axis)
        seeds.append(pose @ translation(centre) @ reflection @ translation(-centre) @ MIRROR)
    mirrored = transform_points(MIRROR, points)
    return _search_part(target, mirrored, groups(points, _FAR_APART_MM) == 0, seeds, rivals=False)[0]


def ranked(layouts: list[BoneLayout]) -> list[BoneLayout]:
    """Best first, at the roughness of the tightest."""
    scale_mm = min(roughness_mm(layout.distances_mm) for layout in layouts)
    return sorted(layouts, key=lambda layout: layout.cost(scale_mm))


def astray(points: Array, distances_mm: Array) -> Array:
    """Whether each point lies in a patch that is far from the CT. Single strays among fitting points do not."""
    limit_mm = max(_ASTRAY_MM, 3 * min(roughness_mm(distances_mm), 1.5))
    far = distances_mm > limit_mm
    if far.mean() < 0.02:
        return np.zeros(len(points), bool)
    return np.asarray(far[neighbours(points)].mean(axis=1) > 0.6)


def foreign(points: Array, layout: BoneLayout) -> Array:
    """Whether each point belongs to something that the CT does not hold, such as a neighbouring bone.

    Leaving out whatever does not fit would flatter any pose. So points are left out only as whole separate parts
    of the scan, or where the others fit too tightly for chance.
    """
    far = astray(points, layout.distances_mm)
    if not far.any():
        return far
    group = groups(points, GAP_MM)
    left_out = (np.bincount(group, far) / np.bincount(group) > 0.75)[group]
    near_mm = layout.distances_mm[~far]
    if len(near_mm) and np.median(near_mm) < _TIGHT_MM and np.mean(near_mm > 1.5) < 0.15:
        left_out |= far
    if np.count_nonzero(~left_out) < max(FEWEST_POINTS, 0.1 * len(points)):
        return np.zeros(len(points), bool)
    return np.asarray(left_out)


def _parts(points: Array, place: Array) -> Iterator[Array]:
    """Masks of parts of the scan that may each lie on one bone: its separate parts, or else its halves."""
    for group in (place, groups(points, GAP_MM)):
        large = [group == number for number in range(3) if np.mean(group == number) > 0.1]
        if len(large) > 1:
            yield from (part for part in large if np.count_nonzero(part) >= FEWEST_POINTS)
            return
    if len(points) < 4 * FEWEST_POINTS:
        return
    for axis in principal_axes(points)[1:]:
        along = points @ axis
        yield along <= np.percentile(along, 40)
        yield along >= np.percentile(along, 60)


def _search_part(
    target: Target, points: Array, part: Array, seeds: Sequence[Matrix], rivals: bool = True
) -> list[BoneLayout]:
    """Layouts of all the points, from a search for some of them. rivals: whether more than the best is wanted."""
    some = points[part] if np.count_nonzero(part) >= FEWEST_POINTS else points
    poses = search(target.whole, some)
    poses = search_around(target.whole, some, np.array([poses[0], *seeds]), poses)
    if rivals and target.picked is not target.whole:
        poses = np.concatenate([poses[:1], search(target.picked, some)[:1], poses[1:]])
    if len(target.bones) == 1:
        return ranked(_rigid_layouts(target, points, np.array([*seeds, *poses])))
    starts = _unlike([*poses[:2], *seeds, *poses[2:]], some)[: _ARTICULATED + len(seeds) if rivals else 2]
    layouts = ranked([articulate(target, points, pose) for pose in starts])
    if rivals:
        layouts = _with_other_levels(target, points, layouts)
    scales_mm = np.full(10, 1.5 * roughness_mm(layouts[0].distances_mm))
    return ranked([layout.refitted(target, points, scales_mm) for layout in layouts[:3]]) + layouts[3:]


def _rigid_layouts(target: Target, points: Array, poses: Array) -> list[BoneLayout]:
    field = target.whole
    if np.ptp(points, axis=0).max() > 4 * _FAR_APART_MM:  # A small turn at one end is a long way at the other.
        poses = np.concatenate([poses, field.fit(poses, points[:400], np.geomspace(20, 1, 12))[0]])
    poses, distances = field.fit(poses, points[:400], np.array([1.0]))
    scale_mm = min(roughness_mm(own) for own in distances)
    poses, distances = field.fit(poses, points[:800], np.full(8, 1.5 * scale_mm))
    best = np.argsort(cost(distances, scale_mm).mean(axis=1))[:16]
    poses, distances = field.fit(poses[best], points, np.full(12, 1.5 * scale_mm))
    owner = np.zeros(len(points), int)
    return [BoneLayout({0: pose}, owner, own.astype(float), {}) for pose, own in zip(poses, distances, strict=True)]


def _with_other_levels(target: Target, points: Array, layouts: list[BoneLayout]) -> list[BoneLayout]:
    """Adds the layouts that put the scan on the next bones of like size, until the best has both its neighbours."""
    for _ in range(4):
        best = layouts[0]
        tried = [layout.poses[layout.main_bone] for layout in layouts]
        for pose in _level_shifts(target, best):
            if all(mean_shift_mm(pose, other, points[:100]) > _SAME_START_MM for other in tried):
                start = target.whole.fit(pose[None], points[:400], np.geomspace(4, 1, 8))[0][0]
                layouts = ranked([*layouts, articulate(target, points, start)])
        if layouts[0] is best:
            break
    return layouts


def _level_shifts(target: Target, layout: BoneLayout) -> list[Matrix]:
    main = target.bones[layout.main_bone]
    alike = [
        bone
        for bone in target.bones
        if bone is not main and np.allclose(np.log(bone.spreads_mm / main.spreads_mm), 0, atol=0.4)
    ]
    alike.sort(key=lambda bone: float(np.linalg.norm(bone.centre - main.centre)))
    return [translation(bone.centre - main.centre) @ layout.poses[layout.main_bone] for bone in alike[:2]]


def _unlike(poses: Sequence[Matrix], points: Array) -> list[Matrix]:
    """The first of each group of poses that joints could turn into one another."""
    kept: list[Matrix] = []
    for pose in poses:
        if all(mean_shift_mm(pose, other, points[:100]) > _SAME_START_MM for other in kept):
            kept.append(pose)
    return kept
