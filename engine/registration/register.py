"""Finds the pose, then judges it.

A fixed share of fitting points cannot decide trust, since a rough scan fits poorly even at the true pose.
So the best fit is compared with its rivals, and with the best fit of the scan's mirror image.
"""

import msgspec
import numpy as np

from sonostream.engine.arrays import Array, Matrix, cell_numbers, rigid_only, transform_points
from sonostream.engine.config import Rows
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.result import Registration, Weakest
from sonostream.engine.registration.scan import scan_points
from sonostream.engine.registration.search import NEAR_START_MM, search, search_around
from sonostream.engine.registration.target import Target, cost
from sonostream.engine.volume.boxes import SparseChannel
from sonostream.engine.volume.dense import Volume

FITTING_MM = 2.0
_MIRROR = np.array([-1.0, 1.0, 1.0])
_SAME_POSE_MM, _SAME_POSE_DEG = 5.0, 8.0
_NEAR_START_DEG = 50.0
_LEAST_SCALE_MM = 0.4
_TRACKING_ERROR_MM = 0.7  # Errors that a whole stretch of the scan shares, which its residuals do not show.
_PATCH_MM, _MOST_PATCHES = 25.0, 20

_WORST_RESIDUAL_MM = 2.5
_LEAST_RATIO = 1.12
_LEAST_SIGNIFICANCE = 3.0
_WORST_UNCERTAINTY_MM, _WORST_UNCERTAINTY_DEG = 4.0, 6.0


def register(scan: Volume | SparseChannel | Mesh, target: Target, start: Matrix | None = None) -> Registration:
    """start: a rough `ct_to_reference`. With it, only poses within 35 mm and 50 degrees are considered."""
    points = scan_points(scan)
    centre = np.median(points, axis=0)
    points, centring = points - centre, np.eye(4)
    centring[:3, 3] = centre
    near = None if start is None else (target.ct_to_target @ np.linalg.inv(start) @ centring)[:3]
    poses, mirrored = search(target, points, near), search(target, points * _MIRROR, near)
    flat = np.linalg.eigh(np.cov(points.T))[1][:, 0]
    flip = np.eye(4)
    flip[:3, :3] = (np.eye(3) - 2 * np.outer(flat, flat)) * _MIRROR  # A mirrored pose that lies much like this one.
    seeds, mirror_seeds = (
        np.array([poses[0], mirrored[0] @ np.linalg.inv(flip)]),
        np.array([mirrored[0], poses[0] @ flip]),
    )
    poses = search_around(target, points, poses, seeds, near)
    mirrored = search_around(target, points * _MIRROR, mirrored, mirror_seeds, near)
    if near is not None:
        allowed = (_angles_deg(poses, near) < _NEAR_START_DEG) & (
            np.linalg.norm(poses[:, :, 3] - near[:, 3], axis=1) < NEAR_START_MM
        )
        poses = np.concatenate([near[None], poses[allowed]])
        target.fit(poses[:1], points[:400], np.geomspace(8, 1, 20))

    roughness_mm = min(
        np.median(_distances(target, pose, points[:400])) for pose in (*poses, *mirrored * [*_MIRROR, 1])
    )
    scale_mm = max(float(roughness_mm), _LEAST_SCALE_MM)
    poses, mirrored = (
        _polished(target, poses, points, scale_mm),
        _polished(target, mirrored, points * _MIRROR, scale_mm),
    )
    best, mirror = poses[0], mirrored[0] * [*_MIRROR, 1]
    offsets = target.offsets(transform_points(best, points))
    residual_mm = float(np.median(offsets[:, 3]))
    weakest = _weakest(points, offsets[:, :3] @ best[:, :3], offsets[:, 3], scale_mm)

    shifts = np.array([np.linalg.norm(transform_points(pose - best, points[:200]), axis=1).mean() for pose in poses])
    rivals = poses[(shifts > max(_SAME_POSE_MM, 6 * scale_mm)) | (_angles_deg(poses, best) > _SAME_POSE_DEG)]
    own = cost(offsets[:, 3], scale_mm)
    rival_ratio, rival_clear = (
        _compare(points, own, cost(_distances(target, rivals[0], points), scale_mm)) if len(rivals) else (None, True)
    )
    mirror_ratio, mirror_clear = _compare(points, own, cost(_distances(target, mirror, points), scale_mm))
    if not mirror_clear and _holds_both_sides(target, points, best, mirror):
        mirror_clear = mirror_ratio > 1

    checks = {
        f"The fit is poor: half of the scan lies over {residual_mm:.1f} mm from the CT.": residual_mm
        <= _WORST_RESIDUAL_MM,
        "Another pose fits about as well. Scan more of the bone, and check that the CT shows it.": rival_clear,
        "The mirror image fits about as well or better. Check the side, and scan more of the bone.": mirror_clear,
        "The scan can slide or turn on the bone. Include an end or a prominence.": (
            weakest.uncertainty_mm <= _WORST_UNCERTAINTY_MM and weakest.uncertainty_deg <= _WORST_UNCERTAINTY_DEG
        ),
    }
    doubts = [doubt for doubt, passed in checks.items() if not passed]
    ct_to_reference = centring @ np.linalg.inv(np.vstack([best, [0, 0, 0, 1]])) @ target.ct_to_target
    return Registration(
        msgspec.convert(rigid_only(ct_to_reference, "The result").tolist(), Rows),
        not doubts,
        doubts,
        round(residual_mm, 3),
        round(float(np.mean(offsets[:, 3] <= FITTING_MM)), 3),
        weakest,
        rival_ratio and round(rival_ratio, 3),
        round(mirror_ratio, 3),
    )


def _distances(target: Target, pose: Array, points: Array) -> Array:
    return target.offsets(transform_points(pose, points))[:, 3]


def _angles_deg(poses: Array, other: Array) -> Array:
    return np.degrees(np.arccos(np.clip((np.einsum("nij,ij->n", poses[:, :, :3], other[:, :3]) - 1) / 2, -1, 1)))


def _polished(target: Target, poses: Array, points: Array, scale_mm: float) -> Array:
    """Fitted to every point, best first."""
    target.fit(poses, points, np.full(20, 1.5 * scale_mm))
    return poses[np.argsort(target.fit(poses, points, np.array([scale_mm])))]


def _compare(points: Array, own: Array, other: Array) -> tuple[float, bool]:
    """How many times larger the other fit's distances are, and whether that is clear.

    Neighbouring points share their errors, so the evidence is counted by patch.
    """
    patches = cell_numbers(points, _PATCH_MM / 2.5)
    gap = float(np.mean(other - own))
    error = np.linalg.norm(np.bincount(patches, other - own - gap)) / len(points)
    ratio = float(np.exp(gap / 2))
    return ratio, bool(ratio >= _LEAST_RATIO and gap >= _LEAST_SIGNIFICANCE * error)


def _holds_both_sides(target: Target, points: Array, pose: Array, mirror: Array) -> bool:
    """Whether the mirrored fit merely reflects a midline bone, such as a whole pelvis, onto itself.

    A shaft is nearly symmetric too, but about a plane along its length.
    """
    linear = mirror[:, :3] @ pose[:, :3].T
    some = target.points[::20]
    from_scan = np.linalg.norm(some - pose[:, 3], axis=1)
    nearby = some[from_scan <= from_scan.min() + np.percentile(np.linalg.norm(points, axis=1), 90)]
    reflected = (nearby - pose[:, 3]) @ linear.T + mirror[:, 3]
    across = np.linalg.eigh(linear + linear.T)[1][:, 0]
    wide = np.std(some @ across) > 0.6 * some.std(axis=0).max()
    return bool(wide and np.trace(linear) > 0.9 and np.percentile(target.offsets(reflected)[:, 3], 80) < 4)


def _weakest(points: Array, normals: Array, distances: Array, scale_mm: float) -> Weakest:
    weights = 1 / (1 + (distances / (2 * scale_mm)) ** 4)
    rows = np.hstack([np.cross(points, normals), normals])
    information = rows.T @ (rows * weights[:, None]) / weights.sum() + 1e-9 * np.eye(6)
    shares = np.bincount(cell_numbers(points, _PATCH_MM), weights) / weights.sum()
    patches = min(1 / np.sum(shares**2), _MOST_PATCHES)
    covariance = np.linalg.inv(information) * (_TRACKING_ERROR_MM**2 + (1.5 * np.median(distances)) ** 2) / patches
    (turns, axes), (slides, directions) = np.linalg.eigh(covariance[:3, :3]), np.linalg.eigh(covariance[3:, 3:])
    return Weakest(
        tuple(directions[:, 2].round(3).tolist()),
        round(float(np.sqrt(slides[2])), 2),
        tuple(axes[:, 2].round(3).tolist()),
        round(float(np.degrees(np.sqrt(turns[2]))), 2),
    )
