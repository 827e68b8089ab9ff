"""Semi-local context: where an anatomy lies, given one that was found before it (the paper's section 2.2)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import Box

POSITION, SIZE, TURN = slice(0, 3), slice(3, 4), slice(4, 7)


class Context(NamedTuple):
    """A Gaussian. Positions are divided by the size of the anatomy already found.

    mean: the step from the parent's box to the expected one. covariance: of the step from that to the true one.
    """

    mean: Array
    covariance: Array

    @classmethod
    def fit(cls, pairs: Sequence[tuple[Box, Box]]) -> "Context":
        """pairs: a parent and its child."""
        steps = np.array([parent.step_to(child, parent.size) for parent, child in pairs])
        mean = np.append(steps[:, :4].mean(axis=0), Rotation.from_rotvec(steps[:, TURN]).mean().as_rotvec())
        errors = np.array([parent.stepped(mean, parent.size).step_to(child, parent.size) for parent, child in pairs])
        return cls(mean, errors.T @ errors / len(errors) + 1e-4 * np.eye(7))


class Expectation:
    """Equation 15: the mean over the parents of each one's log-density, up to a constant."""

    def __init__(self, parents: Sequence[tuple[Context, Box]]) -> None:
        self._parts = [(box.stepped(context.mean, box.size), box.size, context.covariance) for context, box in parents]
        self.box = self._parts[0][0]
        self.size_spread = float(np.sqrt(self._parts[0][2][3, 3]))

    def of_centres(self, centres: Array) -> Array:
        return self._mean([box.local(centres) / unit for box, unit, _ in self._parts], POSITION)

    def of_sizes(self, sizes: Array) -> Array:
        return self._mean([np.log(sizes / box.size)[:, None] for box, _, _ in self._parts], SIZE)

    def of_axes(self, axes: Array) -> Array:
        return self._mean([Rotation.from_matrix(box.axes @ axes.mT).as_rotvec() for box, _, _ in self._parts], TURN)

    def _mean(self, errors: list[Array], part: slice) -> Array:
        squares = [
            np.sum(e @ np.linalg.inv(p[2][part, part]) * e, axis=1) for e, p in zip(errors, self._parts, strict=True)
        ]
        return np.asarray(-0.5 * np.mean(squares, axis=0))
