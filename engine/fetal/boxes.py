"""The paper's box: a position, a size and an orientation."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.fetal.anatomy import Anatomy
from sonostream.engine.fetal.findings import HeadPose
from sonostream.engine.fetal.measurements import as_point
from sonostream.engine.fetal.rotations import angles_deg, rotation_matrix, rotation_vector

SHIFT = slice(0, 3)
LOG_SIZE = slice(3, 4)
TURN = slice(4, 7)
"""The parts of a step, which is the seven numbers that lead from one box to another."""


@dataclass(frozen=True)
class Box:
    """Where an anatomy lies.

    axes: rows are the measuring direction, the other direction in the plane, and the plane's normal. They are
        left-handed for a head seen in a mirror, which lets one model serve both hemispheres.
    size: the length of its line; for the head, its length.
    """

    centre: Array
    axes: Array
    size: float

    @classmethod
    def from_calipers(cls, first: Array, second: Array, normal: Array) -> "Box":
        """The box of a line, in the plane that holds it and is nearest to having this normal."""
        size = float(np.linalg.norm(second - first))
        along = (second - first) / size
        across = np.cross(normal, along)
        across /= np.linalg.norm(across)
        return cls((first + second) / 2, np.array([along, across, np.cross(along, across)]), size)

    @classmethod
    def from_pose(cls, head: HeadPose) -> "Box":
        """The inverse of `as_pose`."""
        return cls(np.array(head.center_mm), np.array(head.axes), head.length_mm)

    def as_pose(self) -> HeadPose:
        """A head's box, as findings report it."""
        front, left, top = (as_point(axis, 6) for axis in self.axes)
        return HeadPose(as_point(self.centre), (front, left, top), round(self.size, 2))

    @property
    def calipers(self) -> Array:
        """(2, 3), the ends of its line."""
        return self.centre + np.outer([-0.5, 0.5], self.axes[0] * self.size)

    def local(self, points: Array) -> Array:
        """(..., 3) points along its axes, from its centre."""
        return (points - self.centre) @ self.axes.T

    def mirrored(self, axis: int = 1) -> "Box":
        """The same box with one axis reversed."""
        axes = self.axes.copy()
        axes[axis] *= -1
        return replace(self, axes=axes)

    def resized(self, size: float) -> "Box":
        return Box(self.centre, self.axes, size)

    def moved(self, matrix: Matrix) -> "Box":
        """The box in another frame. matrix: a rotation or reflection, one scale, and a shift."""
        scale = float(np.linalg.norm(matrix[:3, 0]))
        return Box(transform_points(matrix, self.centre), self.axes @ matrix[:3, :3].T / scale, self.size * scale)

    def step_to(self, other: "Box", unit: float) -> Array:
        """The step to another box, in this one's frame: the shift over `unit`, the log of the size ratio, the turn.

        The turn is the relative rotation's vector. The paper's equation 16 jumps at 180 degrees.
        """
        shift = self.local(other.centre) / unit
        turn = rotation_vector(self.axes @ other.axes.T)
        return np.concatenate([shift, [math.log(other.size / self.size)], turn])

    def stepped(self, step: Array, unit: float) -> "Box":
        """The inverse of `step_to`."""
        centre = self.centre + unit * step[SHIFT] @ self.axes
        axes = rotation_matrix(step[TURN]).T @ self.axes
        return Box(centre, axes, self.size * math.exp(step[LOG_SIZE].item()))

    def angle_deg(self, other: "Box") -> float:
        """The angle of the rotation to another box."""
        return float(angles_deg(self.axes, other.axes))


Annotation = dict[str, list[Box]]
"""A volume's true boxes, by anatomy. The head's points to the front and the top.

An empty list means that the anatomy cannot be seen, and a missing key that nobody looked for it.
"""


def as_seen_from(head: Box, anatomy: Anatomy, boxes: Iterable[Box]) -> Box | None:
    """An anatomy's box with its axes fixed by the head's. Of a pair, the one on the side of the head's second axis."""
    for box in boxes:
        if anatomy.paired and head.local(box.centre)[1] <= 0:
            continue
        along = box.axes[0] * math.copysign(1, head.axes @ box.axes[0] @ anatomy.direction)
        normal = box.axes[2] * math.copysign(1, head.axes @ box.axes[2] @ anatomy.normal)
        axes = np.array([along, box.axes[1], normal])
        axes[1] *= np.sign(np.linalg.det(axes @ head.axes))  # The head's handedness.
        return replace(box, axes=axes)
    return None
