"""The paper's box: a position, a size and an orientation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.fetal.anatomy import ANATOMIES
from sonostream.engine.fetal.findings import HeadPose
from sonostream.engine.fetal.measurements import as_point


@dataclass(frozen=True)
class Box:
    """size: the measurement; for the head, its length.

    axes: rows are the measuring direction, the other direction in the plane, and the plane's normal. They are
    left-handed for a head seen in a mirror, which lets one model serve both hemispheres.
    """

    centre: Array
    axes: Array
    size: float

    @classmethod
    def from_calipers(cls, first: Array, second: Array, normal: Array) -> "Box":
        size = float(np.linalg.norm(second - first))
        along = (second - first) / size
        across = np.cross(normal, along)
        across /= np.linalg.norm(across)
        return cls((first + second) / 2, np.array([along, across, np.cross(along, across)]), size)

    @property
    def calipers(self) -> Array:
        return self.centre + np.outer([-0.5, 0.5], self.axes[0] * self.size)

    def as_pose(self) -> HeadPose:
        """A head's box, as findings report it."""
        front, left, top = (as_point(axis, 6) for axis in self.axes)
        return HeadPose(as_point(self.centre), (front, left, top), round(self.size, 2))

    def local(self, points: Array) -> Array:
        return (points - self.centre) @ self.axes.T

    def mirrored(self) -> "Box":
        return replace(self, axes=self.axes * [[1], [-1], [1]])

    def moved(self, matrix: Matrix) -> "Box":
        """matrix: a rotation or reflection, one scale, and a shift."""
        scale = float(np.linalg.norm(matrix[:3, 0]))
        return Box(transform_points(matrix, self.centre), self.axes @ matrix[:3, :3].T / scale, self.size * scale)

    def step_to(self, other: "Box", unit: float) -> Array:
        """Seven numbers, in this box's frame: the shift over `unit`, the log of the size ratio, the turn.

        The turn is the relative rotation's vector. The paper's equation 16 jumps at 180 degrees.
        """
        turn = Rotation.from_matrix(self.axes @ other.axes.T).as_rotvec()
        return np.concatenate([self.local(other.centre) / unit, [np.log(other.size / self.size)], turn])

    def stepped(self, step: Array, unit: float) -> "Box":
        """The inverse of `step_to`."""
        axes = Rotation.from_rotvec(step[4:]).as_matrix().T @ self.axes
        return Box(self.centre + unit * step[:3] @ self.axes, axes, self.size * float(np.exp(step[3])))

    def angle_deg(self, other: "Box") -> float:
        return float(np.degrees(np.arccos(np.clip((np.sum(self.axes * other.axes) - 1) / 2, -1, 1))))


Annotation = dict[str, list[Box]]
"""The boxes that can be seen in a volume, by anatomy. The head's points to the front and the top."""


def as_seen_from(head: Box, key: str, annotation: Annotation) -> Box | None:
    """An anatomy's box with its axes fixed by the head's. Of a pair, the one on the head's second axis."""
    anatomy = ANATOMIES[key]
    for box in annotation.get(key, ()):
        if not anatomy.paired or head.local(box.centre)[1] > 0:
            along = box.axes[0] * np.sign(head.axes @ box.axes[0] @ anatomy.direction)
            normal = box.axes[2] * np.sign(box.axes[2] @ head.axes[2])
            return replace(
                box, axes=np.array([along, np.cross(normal, along) * np.linalg.det(head.axes).round(), normal])
            )
    return None


def uniform_rotations(count: int) -> Array:
    """(count, 3, 3), from unit quaternions spread evenly on a super-Fibonacci spiral."""
    s = np.arange(count) + 0.5
    inner, outer = np.sqrt(s / count), np.sqrt(1 - s / count)
    alpha, beta = 2 * np.pi * s / np.sqrt(2), 2 * np.pi * s / 1.533751168755204
    quaternions = np.column_stack(
        [inner * np.sin(alpha), inner * np.cos(alpha), outer * np.sin(beta), outer * np.cos(beta)]
    )
    return np.asarray(Rotation.from_quat(quaternions).as_matrix())
