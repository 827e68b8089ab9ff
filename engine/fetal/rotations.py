"""Rotations as matrices and vectors. A search makes thousands, and scipy takes ten times as long for each."""

import math

import numpy as np

from sonostream.engine.arrays import Array

_SPIRAL = 1.533751168755204  # The root of x^4 = x + 4.


def rotation_matrix(vector: Array) -> Array:
    """The (3, 3) rotation about a vector, by its length in radians."""
    x, y, z = vector.tolist()
    angle = math.hypot(x, y, z)
    if angle < 1e-12:
        return np.eye(3)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) / angle
    return np.asarray(np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * (cross @ cross))


def rotation_vector(matrices: Array) -> Array:
    """The inverse of `rotation_matrix`, from (..., 3, 3) to (..., 3)."""
    sines = (matrices[..., [2, 0, 1], [1, 2, 0]] - matrices[..., [1, 2, 0], [2, 0, 1]]) / 2
    sine = np.sqrt((sines * sines).sum(axis=-1, keepdims=True))
    cosine = (matrices.trace(axis1=-2, axis2=-1)[..., None] - 1) / 2
    if (cosine < -0.99).any():  # Near half a turn, the sines no longer give the axis.
        from scipy.spatial.transform import Rotation

        return np.asarray(Rotation.from_matrix(matrices).as_rotvec())
    return np.asarray(sines * np.arctan2(sine, cosine) / np.maximum(sine, 1e-300))


def angles_deg(axes: Array, other: Array) -> Array:
    """The angle of the rotation between each of (..., 3, 3) sets of axes and one other."""
    cosines = (np.einsum("...ij,ij->...", axes, other) - 1) / 2
    return np.asarray(np.degrees(np.arccos(np.clip(cosines, -1, 1))))


def uniform_rotations(count: int) -> Array:
    """(count, 3, 3), from unit quaternions spread evenly on a super-Fibonacci spiral."""
    from scipy.spatial.transform import Rotation

    place = np.arange(count) + 0.5
    inner = np.sqrt(place / count)
    outer = np.sqrt(1 - place / count)
    alpha = 2 * np.pi * place / np.sqrt(2)
    beta = 2 * np.pi * place / _SPIRAL
    quaternions = [inner * np.sin(alpha), inner * np.cos(alpha), outer * np.sin(beta), outer * np.cos(beta)]
    return np.asarray(Rotation.from_quat(np.column_stack(quaternions)).as_matrix())
