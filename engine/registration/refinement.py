"""The last fit, which allows for the errors that a scan's points share, and says how sure each pose then is.

Thousands of points do not average their errors away. Each patch of the scan shares one error, frames close in time
share the tracker's, and all frames share the calibration's. These are fitted beside the poses, each held near zero by
its likely size: generalised least squares, with Cauchy weights. What no fit can show stays in the covariance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sonostream.engine.arrays import Array, Matrix, cell_numbers, transform_points
from sonostream.engine.registration import limits
from sonostream.engine.registration.accuracy import Hold, PoseError
from sonostream.engine.registration.corrections import placed
from sonostream.engine.registration.evidence import lead, roughness_mm
from sonostream.engine.registration.field import DistanceField
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.poses import small_move
from sonostream.engine.registration.scan import Cloud

_STEPS = 3
_LEAST_HELD_SHARE = 0.02
_LEAST_ROUGHNESS_MM = 0.1
_PATCH_MM = 10.0
_WANDER_KNOTS = 7

# Standard deviations on each axis, in millimetres and in degrees. They grow with the scan's roughness.
_LEAST_CALIBRATION_ERROR = 0.2
_CALIBRATION_PER_ROUGHNESS = 1.0
_WANDER_PER_ROUGHNESS = 0.8
_PATCH_PER_ROUGHNESS = 1.0
_SLIP_MM = 1.5  # In place of the calibration's, when asking whether the probe's marker has slipped.
_LOOSE_POSE = np.array([0.5] * 3 + [20.0] * 3)  # Radians and millimetres. It only keeps the equations solvable.

# The scanned surface and the CT's also differ in shape, which moves a pose the more, the less firmly it is held.
_SHAPE_ERROR_MM = 0.07
_UNREFINED_SHAPE_ERROR_MM = 0.125
_SHAPE_PER_ROUGHNESS = 0.15
_CLOUD_SHIFT_MM = 0.28  # A cloud has a calibration's error too, but no frames to fit it by.


class Piece(NamedTuple):
    """A rigid part of the CT. pose: its `reference_to_ct`. own: a mask of the cloud's points that lie on it."""

    field: DistanceField
    pose: Matrix
    own: Array


class Refined(NamedTuple):
    """A piece's final `reference_to_ct`, and how far off that may be.

    miscalibrated_mm: how far the calibration shifts the image, if that is more than a sound calibration does.
    """

    pose: Matrix
    error: PoseError
    miscalibrated_mm: float | None = None


def refine(cloud: Cloud, pieces: Sequence[Piece]) -> list[Refined]:
    """Fit some pieces together, since they share the scan's errors. No point may belong to two.

    A pose stays as it was in three cases:

    - The scan shows no shared error. Fitting for one would only add noise.
    - The piece can nearly slide, as a shaft can. The least difference in shape would pass for a slide.
    - The calibration is plainly wrong. It must be made again, since it misplaces every image.
    """
    cloud = cloud.where(np.concatenate([np.flatnonzero(piece.own) for piece in pieces]))
    fit = _SharedFit(cloud, pieces)
    plain_mm = fit.distances_mm()
    for _ in range(_STEPS):
        fit.step()
    refined_mm = fit.distances_mm()
    gains = lead(cloud.points, refined_mm, plain_mm, _LEAST_ROUGHNESS_MM).exceeds(*limits.REFINEMENT_LEAD)
    are_held = [cloud.frames is not None and hold.least_share() > _LEAST_HELD_SHARE for hold in fit.holds]
    miscalibrated_mm = None
    if any(are_held) and limits.is_miscalibrated(fit.image_shift_mm(), refined_mm):
        miscalibrated_mm = fit.image_shift_mm()

    refined = []
    for index, piece in enumerate(pieces):
        hold = fit.holds[index]
        least_mm = _SHAPE_ERROR_MM if are_held[index] else _UNREFINED_SHAPE_ERROR_MM
        shape_variance = least_mm**2 + (_SHAPE_PER_ROUGHNESS * fit.roughness_mm) ** 2
        own = slice(6 * index, 6 * index + 6)
        covariance = fit.covariance[own, own] + shape_variance * np.linalg.inv(hold.information)
        covariance[3:, 3:] += _unfitted_shift(cloud, fit.roughness_mm)
        pose = fit.poses[index] if gains and are_held[index] and not miscalibrated_mm else piece.pose
        refined.append(Refined(pose, PoseError(hold.centre, covariance), miscalibrated_mm))
    return refined


class _SharedFit:
    """The unknowns are a small move for each piece, then the size of each of `_shared_errors`.

    cloud: the pieces' points, one piece after another.
    """

    def __init__(self, cloud: Cloud, pieces: Sequence[Piece]) -> None:
        self.poses = [piece.pose for piece in pieces]
        self.covariance = np.empty((0, 0))
        self._fields = [piece.field for piece in pieces]
        self._points = cloud.points
        ends = np.cumsum([np.count_nonzero(piece.own) for piece in pieces])
        self._rows = [slice(first, end) for first, end in zip([0, *ends[:-1]], ends, strict=True)]
        directions, distances_mm = self._offsets(cloud.points)
        self.holds = [Hold(cloud.points[own], directions[own], distances_mm[own]) for own in self._rows]
        self.roughness_mm = roughness_mm(distances_mm, _LEAST_ROUGHNESS_MM)
        self._errors, likely_sizes = _shared_errors(cloud, self.roughness_mm)
        self._sizes = np.zeros(len(likely_sizes))
        self._stiffness = np.concatenate([np.tile(_LOOSE_POSE, len(pieces)), likely_sizes]) ** -2
        self._patch = cell_numbers(cloud.points, _PATCH_MM)
        self._patch_sums = sparse.csr_array((np.ones(len(self._patch)), (self._patch, np.arange(len(self._patch)))))
        self._patch_shifts = np.zeros((self._patch.max() + 1, 3))

    def distances_mm(self) -> Array:
        """Each point's distance from its piece, with the calibration's and the tracker's errors undone."""
        return self._offsets(self._points + self._errors @ self._sizes)[1]

    def image_shift_mm(self) -> float:
        """How far the calibration shifts the image in its plane, if it need not be a sound one. It needs frames."""
        shift = slice(6 * len(self.poses), 6 * len(self.poses) + 2)
        held = np.linalg.inv(self.covariance[shift, shift])
        freed = held - np.diag(self._stiffness[shift] - _SLIP_MM**-2)
        return float(np.linalg.norm(np.linalg.solve(freed, held @ self._sizes[:2])))

    def step(self) -> None:
        """Take one Gauss-Newton step."""
        points = self._points + self._errors @ self._sizes
        directions, distances_mm = self._offsets(points)
        misfit = (distances_mm + np.sum(directions * self._patch_shifts[self._patch], axis=1)) / self.roughness_mm
        weights = np.maximum(1 - (misfit / 12) ** 2, 0) / (1 + (misfit / 2) ** 2) / self.roughness_mm**2

        moves = np.zeros((len(points), 6 * len(self.poses)))
        for index, (own, hold) in enumerate(zip(self._rows, self.holds, strict=True)):
            turns = np.cross(points[own] - hold.centre, directions[own])
            moves[own, 6 * index : 6 * index + 6] = np.hstack([turns, directions[own]])
        rows = np.hstack([moves, (directions[:, None] @ self._errors)[:, 0], distances_mm[:, None]])
        system, patch_response = self._without_patches(rows, directions, weights)
        self.covariance = np.linalg.inv(system[:-1, :-1] + np.diag(self._stiffness))
        so_far = np.append(np.zeros(moves.shape[1]), self._sizes)
        change = -self.covariance @ (system[:-1, -1] + self._stiffness * so_far)

        self._sizes += change[moves.shape[1] :]
        self._patch_shifts = -patch_response @ np.append(change, 1)
        for index, hold in enumerate(self.holds):
            self.poses[index] = self.poses[index] @ small_move(hold.centre, change[6 * index : 6 * index + 6])

    def _without_patches(self, rows: Array, directions: Array, weights: Array) -> tuple[Array, Array]:
        """The normal equations with each patch's shift solved for, and the (patches, 3, columns) solutions."""
        pulls = directions * weights[:, None]
        own = np.stack([self._patch_sums @ (pull[:, None] * directions) for pull in pulls.T], axis=1)
        own += np.eye(3) / (_PATCH_PER_ROUGHNESS * self.roughness_mm) ** 2
        coupling = np.stack([self._patch_sums @ (pull[:, None] * rows) for pull in pulls.T], axis=1)
        response = np.linalg.inv(own) @ coupling
        return rows.T @ (rows * weights[:, None]) - np.tensordot(coupling, response, ((0, 1), (0, 1))), response

    def _offsets(self, points: Array) -> tuple[Array, Array]:
        """Each point's unit direction away from its piece, in the reference frame, and its distance."""
        directions = np.empty_like(points)
        distances_mm = np.empty(len(points))
        for field, pose, own in zip(self._fields, self.poses, self._rows, strict=True):
            in_ct, distances_mm[own] = field.offsets(transform_points(pose, points[own]))
            directions[own] = in_ct @ pose[:3, :3]
        return directions, distances_mm


def _shared_errors(cloud: Cloud, scan_roughness_mm: float) -> tuple[Array, Array]:
    """(n, 3, errors): how each error of the calibration and the tracker moves each point; and their likely sizes.

    The first two shift the image in its plane. A shift out of it is left out, since the beam's thickness mimics one.
    """
    if cloud.frames is None or cloud.frame is None:
        return np.zeros((len(cloud.points), 3, 0)), np.zeros(0)
    across, down, out = _image_axes(cloud.frames, cloud.frame)
    arms = cloud.points - placed(cloud.frames.image_to_reference[cloud.frame], cloud.frames.face_px[cloud.frame])
    of_calibration = [across, down, *(np.radians(np.cross(axis, arms)) for axis in (across, down, out))]
    progress = cloud.frame / len(cloud.frames) * (_WANDER_KNOTS - 1)
    nearness = np.maximum(1 - np.abs(progress[:, None] - np.arange(_WANDER_KNOTS)), 0)
    of_tracker = [np.outer(knot, axis) for knot in nearness.T for axis in np.eye(3)]
    sizes = [_calibration_error(scan_roughness_mm), _WANDER_PER_ROUGHNESS * scan_roughness_mm]
    return np.stack([*of_calibration, *of_tracker], axis=2), np.repeat(sizes, [len(of_calibration), len(of_tracker)])


def _unfitted_shift(cloud: Cloud, scan_roughness_mm: float) -> Array:
    """The (3, 3) covariance of the shift that the rest of the calibration's error gives the whole scan."""
    if cloud.frames is None or cloud.frame is None:
        return _CLOUD_SHIFT_MM**2 * np.eye(3)
    shift = _calibration_error(scan_roughness_mm) * _image_axes(cloud.frames, cloud.frame)[2].mean(axis=0)
    return np.outer(shift, shift)


def _calibration_error(scan_roughness_mm: float) -> float:
    return float(np.hypot(_LEAST_CALIBRATION_ERROR, _CALIBRATION_PER_ROUGHNESS * scan_roughness_mm))


def _image_axes(frames: FrameSurfaces, indices: Array) -> tuple[Array, Array, Array]:
    """The (n, 3) unit directions across, down and out of the images with these indices."""
    in_plane = frames.image_to_reference[indices, :3, :2]
    across, down = (in_plane / np.linalg.norm(in_plane, axis=1, keepdims=True)).transpose(2, 0, 1)
    return across, down, np.cross(across, down)
