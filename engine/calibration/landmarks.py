"""Finds a phantom's pose from a recording in which a stylus touches its landmarks in order.

A touch is a second or more in which the tip stays put. Other rests may come between the touches: the touches are those
rests whose distances from each other match the landmarks'.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.calibration.pivot import LEAST_SWIVEL_DEG, tip_positions
from sonostream.engine.calibration.result import Calibration
from sonostream.engine.errors import SonostreamError

LARGEST_ERROR_MM = 1.5
_LEAST_LANDMARKS = 4
_LEAST_SPREAD_MM = 2.0
_TOUCH_S = 1.0
_STILL_MM = 1.5
_SAME_PLACE_MM = 4.0
_DISTANCE_MM = 8.0
_MOST_RESTS = 200
_KEPT_CHOICES = 500
_WRONG_TIP_MM = 1.0


@dataclass(frozen=True)
class PhantomCalibration:
    """A phantom's pose, and the tip that was used: the recording's own, if that contradicts the given one."""

    calibration: Calibration
    tip_mm: Array


def calibrate_phantom(poses: Array, times_s: Array, tip_mm: Array, landmarks: Array) -> PhantomCalibration:
    """`phantom_to_reference`, from the (n, 4, 4) poses of the stylus's marker in the reference frame."""
    require_landmarks(landmarks)
    swivelled_mm = _swivelled_tip(poses, times_s, tip_mm)
    rests = _rests(poses, times_s, swivelled_mm)
    places = np.array([tip_positions(rest, swivelled_mm).mean(axis=0) for rest in rests])
    touches = [rests[index] for index in _matching(places, landmarks)]
    means = np.array([touch.mean(axis=0) for touch in touches])

    fitted_mm = _fitting_tip(means, landmarks, swivelled_mm)
    errors_mm = _left_out_errors(means, landmarks, tip_mm, refit=False)
    refitted_errors_mm = _left_out_errors(means, landmarks, swivelled_mm, refit=True)
    if np.linalg.norm(fitted_mm - tip_mm) > _WRONG_TIP_MM and refitted_errors_mm.mean() < errors_mm.mean() / 2:
        tip_mm = fitted_mm
        errors_mm = refitted_errors_mm
    points = tip_positions(means, tip_mm)
    if errors_mm.mean() > LARGEST_ERROR_MM:
        raise SonostreamError(_explain(points, landmarks, errors_mm))
    calibration = Calibration(
        matrix=_rigid_fit(landmarks, points),
        errors_mm=errors_mm,
        coverage=drawn_flat(landmarks),
        used=len(landmarks),
        offered=len(landmarks),
    )
    return PhantomCalibration(calibration, tip_mm)


def require_landmarks(landmarks: Array) -> None:
    """Refuse landmarks that cannot fix a pose."""
    if len(landmarks) < _LEAST_LANDMARKS or _spreads_mm(landmarks)[1] < _LEAST_SPREAD_MM:
        raise SonostreamError(f"The phantom needs at least {_LEAST_LANDMARKS} landmarks, not all on one line.")


def count_touched(poses: Array, times_s: Array, tip_mm: Array, landmarks: Array) -> int:
    """How many of the first landmarks have been touched so far. Where the stylus lay at first is no touch."""
    swivelled_mm = _swivelled_tip(poses, times_s, tip_mm)
    places = np.array([tip_positions(rest, swivelled_mm).mean(axis=0) for rest in _rests(poses, times_s, swivelled_mm)])
    first_mm = tip_positions(poses[:1], swivelled_mm)
    if not len(places) or np.linalg.norm(places - first_mm, axis=1).max() < _SAME_PLACE_MM:
        return 0
    return len(_longest_matching(places[-_MOST_RESTS:], landmarks))


def drawn_flat(landmarks: Array) -> Array:
    """The landmarks as (n, 2) in a slanted view from above, in which those of a box do not hide each other."""
    x, y, z = landmarks.T
    return np.column_stack([x + 0.5 * y, -z - 0.7 * y])


def _spreads_mm(points: Array) -> Array:
    return np.linalg.svd(points - points.mean(axis=0), compute_uv=False) / np.sqrt(len(points))


def _swivelled_tip(poses: Array, times_s: Array, tip_mm: Array) -> Array:
    """The point about which the stylus swivels during the recording. The given tip, if it hardly does."""
    seconds = np.floor((times_s - times_s[0]) / _TOUCH_S)
    stretches = [part[:, :3] for part in np.split(poses, np.flatnonzero(np.diff(seconds)) + 1) if len(part) > 2]
    if not stretches:
        return tip_mm
    deviations = [stretch - stretch.mean(axis=0) for stretch in stretches]
    moments = np.array([np.einsum("nij,nik->jk", deviation, deviation) / len(deviation) for deviation in deviations])
    found_mm = tip_mm
    for still_mm in (8.0, 4.0, 2.0, 1.0, 1.0):
        tip = np.append(found_mm, 1)
        still = moments[moments @ tip @ tip < still_mm**2]
        if not len(still):
            return tip_mm
        total = still.sum(axis=0)
        if np.linalg.eigvalsh(total[:3, :3])[0] < np.radians(LEAST_SWIVEL_DEG) ** 2:
            return tip_mm
        found_mm = np.linalg.solve(total[:3, :3], -total[:3, 3])
    return found_mm


def _rests(poses: Array, times_s: Array, tip_mm: Array) -> list[Array]:
    """The poses of each stay of the tip. Of two stays in a row at one place, the longer is kept."""
    tips = tip_positions(poses, tip_mm)
    stays: list[slice] = []
    start = 0
    total = tips[0].copy()
    for end in range(1, len(tips) + 1):
        if end < len(tips) and np.linalg.norm(tips[end] - total / (end - start)) < _STILL_MM:
            total += tips[end]
            continue
        if times_s[end - 1] - times_s[start] >= _TOUCH_S:
            stay = slice(start, end)
            if stays and np.linalg.norm(tips[stay].mean(axis=0) - tips[stays[-1]].mean(axis=0)) < _SAME_PLACE_MM:
                stay = max(stay, stays.pop(), key=lambda rows: rows.stop - rows.start)
            stays.append(stay)
        start = end
        total = tips[min(end, len(tips) - 1)].copy()
    return [poses[stay] for stay in stays]


def _matching(places: Array, landmarks: Array) -> tuple[int, ...]:
    """For each landmark in turn, the index of its place."""
    if not len(landmarks) <= len(places) <= _MOST_RESTS:
        raise SonostreamError(
            f"The tip rested at {len(places)} places, and the phantom has {len(landmarks)} landmarks. "
            "Hold the tip in each, in order, for two seconds."
        )
    chosen = _longest_matching(places, landmarks)
    if len(chosen) < len(landmarks):
        raise SonostreamError(
            f"No touch fits landmark {len(chosen) + 1}. Touch the landmarks in their order, and check that the "
            "configuration describes this phantom and this stylus."
        )
    return chosen


def _longest_matching(places: Array, landmarks: Array) -> tuple[int, ...]:
    """The indices of the places of as many of the first landmarks as have one. There must be at least one place."""
    apart_mm = np.linalg.norm(places[:, None] - places, axis=2)
    choices: list[tuple[float, tuple[int, ...]]] = [(0.0, (index,)) for index in range(len(places))]
    for number in range(1, len(landmarks)):
        wanted_mm = np.linalg.norm(landmarks[:number] - landmarks[number], axis=1)
        longer = []
        for cost, chosen in choices:
            misses_mm = np.abs(apart_mm[:, chosen] - wanted_mm).max(axis=1)
            fitting = (int(index) for index in np.flatnonzero(misses_mm < _DISTANCE_MM) if index > chosen[-1])
            longer += [(cost + misses_mm[index] ** 2, (*chosen, index)) for index in fitting]
        if not longer:
            break
        choices = sorted(longer)[:_KEPT_CHOICES]
    return choices[0][1]


def _rigid_fit(landmarks: Array, points: Array) -> Matrix:
    matrix = np.eye(4)
    rotation, _ = Rotation.align_vectors(points - points.mean(axis=0), landmarks - landmarks.mean(axis=0))
    matrix[:3, :3] = rotation.as_matrix()
    matrix[:3, 3] = points.mean(axis=0) - matrix[:3, :3] @ landmarks.mean(axis=0)
    return matrix


def _fitting_tip(means: Array, landmarks: Array, start_mm: Array) -> Array:
    """The tip that best fits the landmarks. It stays at the start in any direction that the touches do not hold."""
    rotations = means[:, :3, :3]
    design = (rotations - rotations.mean(axis=0)).reshape(-1, 3)
    damping = 0.05 * np.eye(3)
    tip_mm = start_mm
    for _ in range(30):
        points = tip_positions(means, tip_mm)
        misses = (transform_points(_rigid_fit(landmarks, points), landmarks) - points).ravel()
        wanted = np.concatenate([misses, damping @ (start_mm - tip_mm)])
        tip_mm = tip_mm + np.linalg.lstsq(np.vstack([design, damping]), wanted)[0]
    return tip_mm


def _left_out_errors(means: Array, landmarks: Array, tip_mm: Array, refit: bool) -> Array:
    """Each landmark's miss under a fit to the others. refit: whether the tip is fitted to them too."""
    errors_mm = []
    for index in range(len(landmarks)):
        others = np.arange(len(landmarks)) != index
        points = tip_positions(means, _fitting_tip(means[others], landmarks[others], tip_mm) if refit else tip_mm)
        expected = transform_points(_rigid_fit(landmarks[others], points[others]), landmarks)
        errors_mm.append(np.linalg.norm(expected[index] - points[index]))
    return np.array(errors_mm)


def _explain(points: Array, landmarks: Array, errors_mm: Array) -> str:
    mirrored = landmarks * [-1, 1, 1]
    mirrored_mm = np.linalg.norm(transform_points(_rigid_fit(mirrored, points), mirrored) - points, axis=1).mean()
    if mirrored_mm < errors_mm.mean() / 4:
        return "The touches fit the phantom's mirror image. Were the landmarks touched in the other direction?"
    return (
        f"The touches miss the landmarks by a mean {errors_mm.mean():.1f} mm, and landmark {errors_mm.argmax() + 1} by "
        f"{errors_mm.max():.1f} mm. Check the stylus's calibration, and that the phantom's marker is firm."
    )
