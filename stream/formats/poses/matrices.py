"""Turns a pose table's numbers into matrices in millimetres."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses.columns import Form
from sonostream.stream.formats.poses.options import PoseOptions

_UNIT_LENGTH_TOLERANCE = 0.02


def to_matrices(values: Array, form: Form, options: PoseOptions, unit_deg: float, rotation_names: str) -> Array:
    """(n, 4, 4) poses from (n, the form's numbers), in the table's unit of length.

    A quaternion whose length is not 1 gives NaN. rotation_names: the rotation's columns, for messages.
    """
    matrices = np.tile(np.eye(4), (len(values), 1, 1))
    if form == "matrix":
        matrices[:, : values.shape[1] // 4] = values.reshape(len(values), -1, 4)
        is_column_by_column = not matrices[:, :3, 3].any() and matrices[:, 3, :3].any()
        return matrices.transpose(0, 2, 1).copy() if is_column_by_column else matrices
    matrices[:, :3, 3] = values[:, :3]
    if form in ("quaternion", "numbered quaternion"):
        matrices[:, :3, :3] = _from_quaternions(values[:, 3:], form, options, rotation_names)
    else:
        matrices[:, :3, :3] = _from_angles(values[:, 3:] * unit_deg, form, options, rotation_names)
    return matrices


def span(positions: Array) -> float:
    """The longest side of the box round (n, 3) positions, leaving out strays."""
    return float(np.ptp(np.percentile(positions, [2, 98], axis=0), axis=0).max())


def may_be_metres(positions: Array) -> bool:
    """Whether positions are too near the origin, and too close together, for a sweep in millimetres."""
    distances = np.abs(positions).max(axis=1)
    return bool(0 < np.median(distances) < 10 and span(positions) < 2)


def find_placeholders(matrices: Array, reach_steps: float) -> Array:
    """Which of these consecutive poses are the identity although the tool was nowhere near the origin.

    Trackers write zeros or the identity for a hidden tool. But poses relative to the first one begin with the
    identity too, and there the tool's path leads through it: its neighbours lie within `reach_steps` usual steps.
    """
    is_identity = (matrices == np.eye(4)).all(axis=(1, 2))
    others = np.flatnonzero(~is_identity)
    if len(others) < 2 or not is_identity.any():
        return np.zeros(len(matrices), bool)
    positions = matrices[others, :3, 3]
    usual_step = np.percentile(np.linalg.norm(np.diff(positions, axis=0), axis=1), 75)
    is_far = np.linalg.norm(positions, axis=1) > reach_steps * usual_step
    following = np.searchsorted(others, np.arange(len(matrices)))
    next_is_far = is_far[np.minimum(following, len(others) - 1)]
    last_is_far = is_far[np.maximum(following - 1, 0)]
    return is_identity & (next_is_far | last_is_far)


def _from_quaternions(values: Array, form: Form, options: PoseOptions, names: str) -> Array:
    from scipy.spatial.transform import Rotation

    if form == "numbered quaternion" and not options.quaternion:
        raise SonostreamError(f"Which of {names} is w? Give --quaternion wxyz, or --quaternion xyzw.")
    is_unit = np.abs(np.linalg.norm(values, axis=1) - 1) < _UNIT_LENGTH_TOLERANCE
    if not is_unit.any():
        raise SonostreamError(f"Its columns {names} are not quaternions of length 1.")
    if form == "quaternion" or options.quaternion == "wxyz":
        values = values[:, [1, 2, 3, 0]]
    rotations = np.full((len(values), 3, 3), np.nan)
    rotations[is_unit] = Rotation.from_quat(values[is_unit]).as_matrix()
    return rotations


def _from_angles(degrees: Array, form: Form, options: PoseOptions, names: str) -> Array:
    from scipy.spatial.transform import Rotation

    order = options.euler
    if not order:
        raise SonostreamError(
            f"Its angles {names} need a convention. Give --euler with the axes in the order applied: xyz for fixed "
            "axes, which is the usual roll, pitch and yaw; capitals such as XYZ for moving axes; or rotvec."
        )
    if order == "rotvec":
        return np.asarray(Rotation.from_rotvec(degrees, degrees=True).as_matrix())
    if form == "Euler angles":
        if len(set(order)) < 3:
            raise SonostreamError(f"--euler {order} repeats an axis. Name the angles a1, a2 and a3, with --columns.")
        degrees = degrees[:, ["xyz".index(axis) for axis in order.lower()]]
    return np.asarray(Rotation.from_euler(order, degrees, degrees=True).as_matrix())
