"""A known bone outline in one frame: a label, or a simulator's truth."""

from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array

_STEEPEST = 6.0


@dataclass(frozen=True)
class Outline:
    """A bone's surface as points in order across the image, with NaN between bones.

    facing: for each point, whether the slope is under 60 degrees.
    """

    x: Array
    y: Array
    facing: Array

    @classmethod
    def from_rows(cls, rows: Array, facing: Array | None = None) -> "Outline":
        """An outline from each column's row, or NaN. Unless told otherwise, all of it faces the probe."""
        if facing is None:
            facing = np.isfinite(rows)
        return cls(x=np.arange(len(rows), dtype=float), y=rows.astype(float), facing=facing)

    def by_column(self, columns: int) -> tuple[Array, Array]:
        """For each whole x: the outline's y, or NaN, and whether it faces the probe there."""
        rows = np.full(columns, np.nan)
        facing = np.zeros(columns, bool)
        x0 = self.x[:-1]
        x1 = self.x[1:]
        y0 = self.y[:-1]
        y1 = self.y[1:]
        joined = np.flatnonzero(np.abs(y1 - y0) <= _STEEPEST * np.abs(x1 - x0))
        wanted = np.arange(columns)[:, None]
        share = (wanted - x0[joined]) / ((x1 - x0)[joined] + 1e-9)
        y = np.where((share >= 0) & (share <= 1), y0[joined] + share * (y1 - y0)[joined], np.inf)
        hit = np.isfinite(y).any(axis=1)
        if hit.any():
            rows[hit] = y[hit].min(axis=1)
            facing[hit] = (self.facing[:-1] & self.facing[1:])[joined[y[hit].argmin(axis=1)]]
        return rows, facing


def first_run_middles(marked: Array) -> Array:
    """For each column of a mask: the middle row of its first run of marked rows, or NaN."""
    first = marked.argmax(axis=0)
    rows_since_first = np.arange(1, len(marked) + 1)[:, None] - first
    in_first_run = marked & (np.cumsum(marked, axis=0) == rows_since_first)
    run = in_first_run.sum(axis=0)
    return np.where(run > 0, first + (run - 1) / 2, np.nan)
