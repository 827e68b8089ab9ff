"""What every calibration gives, and how its error is measured."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array, Matrix

_FOLDS = 5


@dataclass(frozen=True)
class Calibration:
    """A fitted transform, with the evidence for it.

    errors_mm: (n,), each from a sample that the transform was not fitted to.
    coverage: (n, 2), where each of those samples lay: a tilt, a landmark's place or a pixel.
    used, offered: how many poses, landmarks or frames were fitted, and how many there were.
    lag_s: how much later than the poses the images were found to be. The fit and its errors allow for that.
    """

    matrix: Matrix
    errors_mm: Array
    coverage: Array
    used: int
    offered: int
    lag_s: float = 0.0

    @property
    def error_mm(self) -> float:
        """The mean distance."""
        return float(self.errors_mm.mean())


def held_out_errors(count: int, errors_of: Callable[[Array, Array], Array]) -> Array:
    """Each sample's error under a fit to the others. `errors_of(fitted, tested)` takes two arrays of indices.

    Samples that follow each other are much alike, so whole stretches are held out.
    """
    indices = np.arange(count)
    stretches = np.array_split(indices, min(_FOLDS, count))
    return np.concatenate([errors_of(np.setdiff1d(indices, tested), tested) for tested in stretches])
