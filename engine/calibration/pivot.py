"""Finds a stylus's tip from poses in which it swivels about one point.

The tip is fixed in the marker's frame, and the pivot in the tracker's: rotation @ tip + position = pivot. Small random
samples find the poses that agree, so slips and the approach to the divot do no harm.
"""

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.calibration.result import Calibration, held_out_errors
from sonostream.engine.errors import SonostreamError

LEAST_POSES = 20
LEAST_SWIVEL_DEG = 3.0
LARGEST_ERROR_MM = 2.0
_AGREEMENT_MM = 2.0
_LARGEST_SLIP_MM = 4.0
_SLIP_IN_MEDIANS = 3.0
_LEAST_AGREEING_SHARE = 0.4
_LEAST_SPIN_DEG = 25.0
_LARGEST_WOBBLE_DEG = 2.0
_TRIALS = 300
_POSES_PER_TRIAL = 4
_MOST_TRIED_POSES = 2000


def calibrate_pivot(poses: Array) -> Calibration:
    """The tip's frame in the marker's, from (n, 4, 4) poses of the marker. Its x axis runs from marker to tip."""
    kept = pivoting_poses(poses)
    errors_mm = held_out_errors(len(kept), lambda fitted, tested: _misses_mm(kept[tested], _solve(kept[fitted])))
    if errors_mm.mean() > LARGEST_ERROR_MM:
        raise SonostreamError(
            f"The tip wanders by {errors_mm.mean():.1f} mm. Is the stylus bending, or its marker loose?"
        )
    tip_mm = _solve(kept)[:3]
    return Calibration(
        matrix=tip_frame(tip_mm),
        errors_mm=errors_mm,
        coverage=tilts_deg(kept, tip_mm, around=kept),
        used=len(kept),
        offered=len(poses),
    )


def pivoting_poses(poses: Array) -> Array:
    """Those of the poses that swivel about one point. It is an error if they are too few, or swivel too little."""
    if len(poses) < LEAST_POSES:
        raise SonostreamError(f"There are {len(poses)} valid poses; a pivot needs at least {LEAST_POSES}.")
    moving = _without_rests(poses)
    _require_swivel(moving)
    agrees = _agreeing(moving)
    if agrees.mean() < _LEAST_AGREEING_SHARE:
        raise SonostreamError(
            f"Only {agrees.mean():.0%} of the poses swivel about one point. Keep the tip in its divot, and the "
            "divot still. If they come from a table, check its units and the order of its columns."
        )
    kept = moving[agrees]
    _require_swivel(kept)
    return np.asarray(kept)


def with_shaft(tip_to_marker: Matrix, poses: Array) -> Matrix:
    """The tip's frame with its x axis along the shaft, from (n, 4, 4) poses in which the tool spins about that.

    The shaft is the direction that the spin leaves in place.
    """
    rotations = _without_rests(poses)[:, :3, :3]
    _, turns, directions = np.linalg.svd((rotations - rotations.mean(axis=0)).reshape(-1, 3), full_matrices=False)
    spin_deg, _, wobble_deg = np.degrees(turns / np.sqrt(len(rotations)))
    if spin_deg < _LEAST_SPIN_DEG:
        raise SonostreamError(f"The tool spins by only {spin_deg:.0f}°. Turn it at least half way round its shaft.")
    if wobble_deg > _LARGEST_WOBBLE_DEG:
        raise SonostreamError(
            f"The shaft wobbles by {wobble_deg:.1f}° as it spins. Spin it in a sleeve, and record only that."
        )
    tip_mm = tip_to_marker[:3, 3]
    matrix = tip_frame(np.copysign(1, directions[2] @ tip_mm) * directions[2])
    matrix[:3, 3] = tip_mm
    return matrix


def tip_frame(tip_mm: Array) -> Matrix:
    """A frame at the tip whose x axis points away from the marker, as PLUS's does."""
    length_mm = np.linalg.norm(tip_mm)
    x = tip_mm / length_mm if length_mm > 0 else np.array([1.0, 0, 0])
    y = np.cross([0, 0, 1] if abs(x[2]) < 0.9 else [1, 0, 0], x)
    y /= np.linalg.norm(y)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([x, y, np.cross(x, y), tip_mm])
    return matrix


def tip_positions(poses: Array, tip_mm: Array) -> Array:
    """Where each of the marker's (n, 4, 4) poses puts the tip."""
    return poses[:, :3, :3] @ tip_mm + poses[:, :3, 3]


def swivel_deg(poses: Array) -> float:
    """The root-mean-square angle by which the marker's steadiest direction turns."""
    rotations = poses[:, :3, :3]
    deviations = (rotations - rotations.mean(axis=0)).reshape(-1, 3)
    return float(np.degrees(np.linalg.svd(deviations, compute_uv=False)[-1] / np.sqrt(len(poses))))


def _require_swivel(poses: Array) -> None:
    swivel = swivel_deg(poses)
    if len(poses) < LEAST_POSES or swivel < LEAST_SWIVEL_DEG:
        raise SonostreamError(
            f"There is too little motion: the stylus swivels by {swivel:.1f}° in its weakest direction, over "
            f"{len(poses)} distinct poses. Swing it round in a wide cone, not to and fro in one plane."
        )


def _without_rests(poses: Array) -> Array:
    """A stylus that lies still agrees with every tip, so only poses that have turned by a third of a degree count."""
    kept = [poses[0]]
    for pose in poses[1:]:
        if np.abs(pose[:3, :3] - kept[-1][:3, :3]).max() > 0.005:
            kept.append(pose)
    return np.array(kept)


def _agreeing(poses: Array) -> Array:
    """Which poses swivel about the point that most of them do."""
    rng = np.random.default_rng(0)
    tried = poses[:: len(poses) // _MOST_TRIED_POSES + 1]
    trials = [_solve(tried[rng.choice(len(tried), _POSES_PER_TRIAL, replace=False)]) for _ in range(_TRIALS)]
    best = min(trials, key=lambda trial: np.minimum(_misses_mm(tried, trial), _AGREEMENT_MM).sum())
    agrees = _misses_mm(poses, best) < _AGREEMENT_MM
    for _ in range(5):
        if agrees.sum() < _POSES_PER_TRIAL:
            break
        misses_mm = _misses_mm(poses, _solve(poses[agrees]))
        agrees = misses_mm < np.clip(_SLIP_IN_MEDIANS * np.median(misses_mm[agrees]), 0.1, _LARGEST_SLIP_MM)
    return agrees


def _solve(poses: Array) -> Array:
    """The tip and the pivot, as six numbers."""
    minus_identity = np.broadcast_to(-np.eye(3), (len(poses), 3, 3))
    design = np.concatenate([poses[:, :3, :3], minus_identity], axis=2).reshape(-1, 6)
    return np.linalg.lstsq(design, -poses[:, :3, 3].ravel())[0]


def _misses_mm(poses: Array, tip_and_pivot: Array) -> Array:
    return np.linalg.norm(tip_positions(poses, tip_and_pivot[:3]) - tip_and_pivot[3:], axis=1)


def tilts_deg(poses: Array, tip_mm: Array, around: Array) -> Array:
    """The shaft's two angles in each pose, from the middle of the cone that it sweeps in the poses `around`."""
    shaft = tip_frame(tip_mm)[:3, 0]
    swept = around[:, :3, :3] @ shaft
    # The middle of the extent, since the mean would follow a hand that lingers on one side.
    sideways = tip_frame(swept.mean(axis=0))[:3, 1:3]
    middle = np.percentile(swept @ sideways, [2, 98], axis=0).mean(axis=0)
    return np.degrees(np.arcsin(np.clip(poses[:, :3, :3] @ shaft @ sideways - middle, -1, 1)))
