"""Small operations on rigid poses, which are (4, 4) or stacks of them."""

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, Matrix, transform_points


def moves_about(pivot: Array, turns_deg: Array, shifts_mm: Array) -> Array:
    """(n, 4, 4): each turns about the pivot by one of the (n, 3) rotation vectors, and then shifts."""
    moves = np.tile(np.eye(4), (len(turns_deg), 1, 1))
    moves[:, :3, :3] = Rotation.from_rotvec(turns_deg, degrees=True).as_matrix()
    moves[:, :3, 3] = pivot - moves[:, :3, :3] @ pivot + shifts_mm
    return moves


def translation(shift_mm: Array) -> Matrix:
    """The pose that only shifts."""
    matrix = np.eye(4)
    matrix[:3, 3] = shift_mm
    return matrix


def angles_deg(poses: Array, other: Matrix) -> Array:
    """The angle between each pose and another."""
    trace = np.einsum("...ij,ij->...", poses[..., :3, :3], other[:3, :3])
    return np.asarray(np.degrees(np.arccos(np.clip((trace - 1) / 2, -1, 1))))


def shifts_mm(poses: Array, other: Matrix, point: Array) -> Array:
    """How far from the other pose each pose puts one point."""
    return np.asarray(np.linalg.norm((poses - other)[..., :3, :] @ np.append(point, 1), axis=-1))


def mean_shift_mm(pose: Matrix, other: Matrix, points: Array) -> float:
    """How far apart two poses put the points, on average."""
    return float(np.linalg.norm(transform_points(pose - other, points), axis=1).mean())


def mean_shifts_mm(poses: Array, other: Matrix, points: Array) -> Array:
    """The same for each of (n, 4, 4) poses."""
    apart = (poses - other)[:, :3]
    return np.asarray(np.linalg.norm(apart[:, :, :3] @ points.T + apart[:, :, 3:], axis=1).mean(axis=1))


def principal_axes(points: Array) -> Array:
    """Three unit rows, from the direction in which the points spread least to the one in which they spread most."""
    return np.asarray(np.linalg.eigh(np.cov(points.T))[1].T)


def squared_motion(arms: Array) -> Array:
    """The (6, 6) form that gives (n, 3) points' mean squared motion under a small turn about zero and a shift."""
    spread = arms.T @ arms / len(arms)
    form = np.eye(6)
    form[:3, :3] = np.trace(spread) * np.eye(3) - spread
    form[:3, 3:] = np.cross(np.eye(3), arms.mean(axis=0))
    form[3:, :3] = form[:3, 3:].T
    return form


def small_move(centre: Array, turn_and_shift: Array) -> Matrix:
    """The pose that turns about a centre by the first three numbers, in radians, and shifts by the other three."""
    return np.asarray(moves_about(centre, np.degrees(turn_and_shift[None, :3]), turn_and_shift[3:])[0])
