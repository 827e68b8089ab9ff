"""Semi-local context: where an anatomy lies, given one that was found before it (the paper's section 2.2)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import LOG_SIZE, SHIFT, TURN, Box
from sonostream.engine.fetal.rotations import rotation_vector

_LEAST_VARIANCE = 1e-4


class Context(NamedTuple):
    """A Gaussian over steps, whose shifts are divided by the parent's size.

    mean: (7,), the step from the parent's box to the expected one.
    covariance: (7, 7), of the step from the expected box to the true one.
    """

    mean: Array
    covariance: Array

    @classmethod
    def fit(cls, pairs: Sequence[tuple[Box, Box]]) -> "Context":
        """Fit to pairs of a parent and its child."""
        from scipy.spatial.transform import Rotation

        steps = np.array([parent.step_to(child, parent.size) for parent, child in pairs])
        mean = steps.mean(axis=0)
        mean[TURN] = Rotation.from_rotvec(steps[:, TURN]).mean().as_rotvec()
        errors = np.array([parent.stepped(mean, parent.size).step_to(child, parent.size) for parent, child in pairs])
        return cls(mean, errors.T @ errors / len(errors) + _LEAST_VARIANCE * np.eye(7))

    def expected(self, parent: Box) -> Box:
        """The likeliest box."""
        return parent.stepped(self.mean, parent.size)


class _Prediction(NamedTuple):
    box: Box
    unit: float
    covariance: Array


class Expectation:
    """Equation 15: the mean over the parents of each one's log-density, which is 0 at best.

    box: the likeliest one, by the first parent.
    size_spread: the standard deviation of the log of its size.
    """

    def __init__(self, parents: Sequence[tuple[Context, Box]]) -> None:
        self._predictions = [
            _Prediction(context.expected(box), box.size, context.covariance) for context, box in parents
        ]
        first = self._predictions[0]
        self.box = first.box
        self.size_spread = float(np.sqrt(first.covariance[LOG_SIZE, LOG_SIZE].item()))

    def of_centres(self, centres: Array) -> Array:
        """The log-density of (n, 3) centres."""
        return self._mean([one.box.local(centres) / one.unit for one in self._predictions], SHIFT)

    def of_sizes(self, sizes: Array) -> Array:
        """The log-density of (n,) sizes."""
        return self._mean([np.log(sizes / one.box.size)[:, None] for one in self._predictions], LOG_SIZE)

    def of_axes(self, axes: Array) -> Array:
        """The log-density of (n, 3, 3) axes."""
        return self._mean([rotation_vector(one.box.axes @ axes.mT) for one in self._predictions], TURN)

    def _mean(self, errors: list[Array], part: slice) -> Array:
        squares = []
        for error, prediction in zip(errors, self._predictions, strict=True):
            precision = np.linalg.inv(prediction.covariance[part, part])
            squares.append(np.einsum("ni,ni->n", error @ precision, error))
        return np.asarray(-0.5 * np.mean(squares, axis=0))
